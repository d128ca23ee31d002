"""Pass over gene-sized matrices in row blocks: dense, sparse, on disk or in dask."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .arrays import row_slices, stack
from .matrices import Derived, Matrix, OnDemand, dense, row_major, sources
from .runtime import Runtime
from .tasks import chunk_tasks, compute_chunks, needs_dask

BLOCK_VALUES = 2**18  # a block and its temporaries stay in the processor's cache
CHUNK_ROWS = 2048
CHUNKS = 24  # slicing rows from a CSC matrix scans all of it, so that is done no more often than this


def _on_chunks(function: Callable[..., Any], *chunks: Matrix) -> Any:
    return function(*map(row_major, chunks))


def _block_height(matrices: Sequence[Matrix]) -> int:
    return max(64, BLOCK_VALUES // max(int(np.prod(matrix.shape[1:])) for matrix in matrices))


def map_chunks(function: Callable[..., Any], matrices: Sequence[Matrix], run: Runtime, label: str) -> list[Any]:
    """Call `function` with the same chunk of rows of all `matrices`, as stored: in threads, or else as dask tasks."""
    work, n_rows = partial(_on_chunks, function), matrices[0].shape[0]
    if needs_dask(*matrices):
        return compute_chunks(work, matrices)
    by_column = any(getattr(matrix, "format", None) == "csc" for matrix in sources(*matrices))
    height, block = min(n_rows / CHUNKS, np.inf if by_column else CHUNK_ROWS), _block_height(matrices)
    slices = row_slices(n_rows, block * int(np.ceil(height / block)))
    return run.map(lambda rows: work(*(matrix[rows] for matrix in matrices)), slices, label)


def in_blocks(function: Callable[..., Any], *chunks: Matrix) -> Any:
    """Call `function` with small dense blocks of the `chunks`, here and now, and stack what it returns."""
    slices = row_slices(chunks[0].shape[0], _block_height(chunks))
    return stack([function(*(dense(chunk[rows]) for chunk in chunks)) for rows in slices])


def map_blocks(function: Callable[..., Any], matrices: Sequence[Matrix], run: Runtime, label: str) -> Any:
    """Call `function` with small dense blocks of the same rows of all `matrices`, and stack what it returns."""
    return stack(map_chunks(partial(in_blocks, function), matrices, run, label))


def materialized(matrix: Matrix, run: Runtime, label: str, convert: Callable[..., Any] = np.float32) -> Matrix:
    """Compute and `convert` a derived matrix: to a dask array if it derives from one, or else to a dense one."""
    compute, dtype = partial(_on_chunks, partial(in_blocks, convert)), convert(np.zeros((1, 1), np.float32)).dtype
    if needs_dask(matrix):
        return chunk_tasks(compute, [matrix], dtype.type)
    stored = np.empty(matrix.shape, dtype)
    map_chunks(lambda chunk, target: np.copyto(target, compute(chunk)), [matrix, stored], run, label)
    return stored


def _chosen_rows(chosen: NDArray, *chunks: Matrix) -> tuple[NDArray, ...]:
    return tuple(dense(chunk[np.flatnonzero(chosen)]) for chunk in chunks)


def take_rows(matrices: Sequence[Matrix], rows: NDArray, run: Runtime) -> Sequence[NDArray]:
    """Read the given rows (ascending) of each matrix, in one pass. The result may be the matrix itself."""
    chosen = np.zeros(matrices[0].shape[0], dtype=bool)
    chosen[rows] = True
    is_near = [all(isinstance(m, np.ndarray | OnDemand) or sp.issparse(m) for m in sources(each)) for each in matrices]
    near, far = ([each for each, flag in zip(matrices, is_near, strict=True) if flag == side] for side in (True, False))
    taken = run.map(
        lambda matrix: matrix if chosen.all() and isinstance(matrix, np.ndarray) else matrix[rows], near, "sampling"
    )
    in_memory = (materialized(each, run, "sampling") if isinstance(each, Derived) else dense(each) for each in taken)
    on_disk = iter(stack(map_chunks(_chosen_rows, [chosen, *far], run, "sampling")) if far else ())
    return [next(in_memory if flag else on_disk) for flag in is_near]


def row_numbers(matrix: Matrix) -> NDArray:
    """Return a column to pass along with the `matrix`, so that a fault in a block can be traced to its cell."""
    return np.arange(matrix.shape[0], dtype=np.float64)
