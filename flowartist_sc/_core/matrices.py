"""The forms that a gene-sized matrix can take, and how to get plain rows out of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Matrix = Any  # cells x genes; anything whose rows can be sliced


def is_dask(matrix: Matrix) -> bool:
    """Whether the matrix is a dask array, without importing dask."""
    return hasattr(matrix, "__dask_graph__")


def dense(block: Matrix) -> NDArray:
    """Turn a block into a floating-point array."""
    block = block.toarray() if sp.issparse(block) else np.asarray(block)
    return block.astype(np.float64 if block.dtype == np.float64 else np.float32, copy=False)


def n_rows(matrices: Mapping[str, Matrix]) -> int:
    """Return the height that the matrices share."""
    return next(iter(matrices.values())).shape[0]


@dataclass(frozen=True)
class Derived:
    """A matrix that takes no memory. Made an array, it is `function(**matrices)`, which must treat each row alone."""

    function: Callable[..., NDArray]
    matrices: dict[str, Matrix]
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return n_rows(self.matrices), self.n_columns

    def mapped(self, change: Callable[[Matrix], Matrix]) -> Self:
        """Derive the same from changed matrices."""
        return replace(self, matrices={name: change(matrix) for name, matrix in self.matrices.items()})

    def __getitem__(self, rows: slice | NDArray) -> Self:
        return self.mapped(lambda matrix: matrix[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return self.function(**self.matrices)


def sources(*matrices: Matrix) -> list[Matrix]:
    """List the stored matrices behind some that may be derived."""
    return [
        source
        for matrix in matrices
        for source in (sources(*matrix.matrices.values()) if isinstance(matrix, Derived) else [matrix])
    ]


class _Strips:
    """Chunks that lie side by side. Joining only the rows that are asked for spares a slow copy of them all."""

    def __init__(self, strips: list[Matrix]) -> None:
        self.strips = [row_major(strip) for strip in strips]
        self.shape = (strips[0].shape[0], sum(strip.shape[1] for strip in strips))

    def __getitem__(self, rows: slice | NDArray) -> NDArray:
        return np.concatenate([dense(strip[rows]) for strip in self.strips], axis=1)


def row_major(slab: Matrix) -> Matrix:
    """Make a slab, or a list of chunks that lie side by side, quick to slice by rows."""
    if isinstance(slab, Derived):
        return slab.mapped(row_major)
    if isinstance(slab, list):
        return _Strips(slab) if len(slab) > 1 else row_major(slab[0])
    return slab.tocsr() if sp.issparse(slab) else slab
