"""Small array operations that several stages share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray


def divide(numerator: NDArray, denominator: Any) -> NDArray:
    """Divide by something non-negative; where it is zero, so is the numerator, and the result."""
    return numerator / np.where(denominator > 0, denominator, 1).astype(numerator.dtype)


def dot(first: NDArray, second: NDArray) -> NDArray:
    """Inner product along the last axis."""
    return np.einsum("...d,...d->...", first, second)


def norm(vectors: NDArray) -> NDArray:
    """Length along the last axis."""
    return np.sqrt(dot(vectors, vectors))


def exact_product(block: NDArray, matrix: NDArray) -> NDArray:
    """Multiply in double precision. In single, a row's rounding would depend on its block, and so on the storage."""
    return np.matmul(block, matrix, dtype=np.float64).astype(np.float32)


def unit(vectors: NDArray) -> NDArray:
    """Scale the last axis to length one; zero vectors stay zero."""
    return divide(vectors, norm(vectors)[..., None])


def rms(vectors: NDArray) -> float:
    """Root mean square length of the rows."""
    return float(np.sqrt(np.mean(norm(vectors).astype(np.float64) ** 2)))


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> NDArray:
    """Draw at most `size` distinct rows, in ascending order."""
    return np.arange(n_rows) if n_rows <= size else np.sort(rng.choice(n_rows, size, replace=False))


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Cut `n_rows` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def stack(blocks: Sequence[Any]) -> Any:
    """Join row blocks: arrays into an array, and tuples or dicts of arrays into one of their kind."""
    first = blocks[0]
    if isinstance(first, dict):
        return {key: stack([block[key] for block in blocks]) for key in first}
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(stack(column) for column in zip(*blocks, strict=True))
    return None if first is None else sp.vstack(blocks) if sp.issparse(first) else np.concatenate(blocks)


def edge_matrix(targets: NDArray, values: NDArray, n_columns: int | None = None) -> sp.csr_matrix:
    """Sparse matrix whose row i holds `values[i]` in columns `targets[i]`; both are (n, k). Square by default."""
    n, k = targets.shape
    return sp.csr_matrix((values.flatten(), targets.flatten(), np.arange(n + 1) * k), shape=(n, n_columns or n))


def membership(labels: NDArray, n_groups: int | None = None) -> sp.csr_matrix:
    """Return the indicator matrix (groups, n); a label of -1 belongs to none."""
    entries = (labels >= 0).astype(np.float32)[:, None]
    return edge_matrix(labels.clip(0)[:, None], entries, n_groups or labels.max() + 1).T.tocsr()


def group_means(labels: NDArray, values: NDArray, n_groups: int | None = None) -> NDArray:
    """Average the rows of `values` over each group."""
    return row_normalized(membership(labels, n_groups)) @ values


def row_sums(matrix: sp.spmatrix) -> NDArray:
    """Sum each row of a sparse matrix."""
    return np.asarray(matrix.sum(axis=1)).ravel()


def diffused(walk: sp.csr_matrix, values: NDArray, n_steps: int) -> NDArray:
    """Average `values` over where `n_steps` of the `walk` lead."""
    for _ in range(n_steps):
        values = walk @ values
    return values


def undirected_walk(edges: sp.spmatrix) -> sp.csr_matrix:
    """Return the random walk that steps along the `edges` either way."""
    return row_normalized(edges + edges.T)


def row_normalized(affinity: sp.spmatrix) -> sp.csr_matrix:
    """Eq. 1: divide each row by its sum."""
    sums = row_sums(affinity)
    return sp.csr_matrix(sp.diags(divide(np.ones_like(sums), sums)) @ affinity)
