"""The forms that a gene-sized matrix can take, and how to get plain rows out of each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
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


@dataclass(frozen=True)
class Derived:
    """A matrix that takes no memory. Made an array, it is `function(*matrices)`, which must treat each row alone."""

    function: Callable[..., NDArray]
    matrices: Sequence[Matrix]
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.matrices[0].shape[0], self.n_columns

    def mapped(self, change: Callable[[Matrix], Matrix]) -> Self:
        """Derive the same from changed matrices."""
        return replace(self, matrices=[change(matrix) for matrix in self.matrices])

    def __getitem__(self, rows: slice | NDArray) -> Self:
        return self.mapped(lambda matrix: matrix[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return self.function(*self.matrices)


class OnDemand(ABC):
    """A matrix whose rows are computed when they are asked for, which is too slow to do for all."""

    shape: tuple[int, int]

    @abstractmethod
    def __getitem__(self, rows: NDArray) -> NDArray: ...


def _scaled_sum(genes: NDArray, scale: NDArray, *terms: Matrix) -> NDArray:
    def columns(block: Matrix) -> NDArray:
        if sp.issparse(block) and len(genes) < block.shape[1] / 2:
            return dense(block[:, genes])
        return dense(block) if len(genes) == block.shape[1] else dense(block).take(genes, axis=1)

    return np.multiply(reduce(add, map(columns, terms)), scale, dtype=np.float32)


def some_genes(terms: Sequence[Matrix], genes: NDArray, scale: NDArray | float = 1) -> Derived:
    """Return some columns (ascending) of the sum of `terms`, with each row times its `scale`."""
    column = np.broadcast_to(scale, terms[0].shape[0]).astype(np.float32)[:, None]
    return Derived(partial(_scaled_sum, genes), [column, *terms], len(genes))


def sources(*matrices: Matrix) -> list[Matrix]:
    """List the stored matrices behind some that may be derived."""
    return [
        source
        for matrix in matrices
        for source in (sources(*matrix.matrices) if isinstance(matrix, Derived) else [matrix])
    ]


class _Strips:
    """Chunks that lie side by side. Joining only the rows that are asked for spares a slow copy of them all."""

    def __init__(self, strips: list[Matrix]) -> None:
        self.strips = [row_major(strip) for strip in strips]
        self.shape = (strips[0].shape[0], sum(strip.shape[1] for strip in strips))

    def __getitem__(self, rows: slice | NDArray) -> NDArray:
        return np.concatenate([dense(strip[rows]) for strip in self.strips], axis=1)


def row_major(chunk: Matrix) -> Matrix:
    """Make a chunk of rows, or a list of its strips that lie side by side, quick to slice by rows."""
    if isinstance(chunk, Derived):
        return chunk.mapped(row_major)
    if isinstance(chunk, list):
        return _Strips(chunk) if len(chunk) > 1 else row_major(chunk[0])
    return chunk.tocsr() if sp.issparse(chunk) else chunk
