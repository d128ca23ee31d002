"""Small array operations that several stages share."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray


def divide(numerator: NDArray, denominator: Any) -> NDArray:
    """Divide by something non-negative; where it is zero, so is the numerator, and the result."""
    return numerator / np.where(denominator > 0, denominator, 1).astype(numerator.dtype)


def norm(vectors: NDArray) -> NDArray:
    """Length along the last axis."""
    return np.sqrt(np.einsum("...d,...d->...", vectors, vectors))


def unit(vectors: NDArray) -> NDArray:
    """Scale the last axis to length one; zero vectors stay zero."""
    return divide(vectors, norm(vectors)[..., None])


def rms(vectors: NDArray) -> float:
    """Root mean square length of the rows."""
    return float(np.sqrt(np.mean(norm(vectors).astype(np.float64) ** 2)))


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> NDArray:
    """Draw at most `size` distinct rows, in ascending order."""
    return np.arange(n_rows) if n_rows <= size else np.sort(rng.choice(n_rows, size, replace=False))


def edge_matrix(targets: NDArray, values: NDArray, n_columns: int | None = None) -> sp.csr_matrix:
    """Sparse matrix whose row i holds `values[i]` in columns `targets[i]`; both are (n, k). Square by default."""
    n, k = targets.shape
    return sp.csr_matrix((values.flatten(), targets.flatten(), np.arange(n + 1) * k), shape=(n, n_columns or n))


def row_sums(matrix: sp.spmatrix) -> NDArray:
    """Sum each row of a sparse matrix."""
    return np.asarray(matrix.sum(axis=1)).ravel()


def row_normalized(affinity: sp.spmatrix) -> sp.csr_matrix:
    """Eq. 1: divide each row by its sum."""
    sums = row_sums(affinity)
    return sp.csr_matrix(sp.diags(divide(np.ones_like(sums), sums)) @ affinity)
