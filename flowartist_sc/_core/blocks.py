"""Pass over gene-sized matrices in row blocks: dense, sparse, on disk or in dask."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .runtime import Runtime, row_slices, stack

Matrix = Any  # cells x genes; anything whose rows can be sliced
BLOCK_VALUES = 2**18  # a block and its temporaries stay in the processor's cache
TASK_VALUES = 2**25
SLABS = 24  # slicing rows from a CSC matrix scans all of it, so that is done a fixed number of times


def is_dask(matrix: Matrix) -> bool:
    """Whether the matrix is a dask array, without importing dask."""
    return hasattr(matrix, "__dask_graph__")


def dense(block: Matrix) -> NDArray:
    """Turn a block into a floating-point array."""
    block = block.toarray() if sp.issparse(block) else np.asarray(block)
    return block.astype(np.float64 if block.dtype == np.float64 else np.float32, copy=False)


class _Strips:
    """Chunks that lie side by side. Joining only the rows that are asked for spares a slow copy of them all."""

    def __init__(self, strips: list[Matrix]) -> None:
        self.strips = [_row_major(strip) for strip in strips]
        self.shape = (strips[0].shape[0], sum(strip.shape[1] for strip in strips))

    def __getitem__(self, rows: slice | NDArray) -> NDArray:
        return np.concatenate([dense(strip[rows]) for strip in self.strips], axis=1)


def _row_major(slab: Matrix) -> Matrix:
    if isinstance(slab, list):
        return _Strips(slab) if len(slab) > 1 else _row_major(slab[0])
    return slab.tocsr() if sp.issparse(slab) else slab


def _dask_slabs(matrix: Matrix, heights: tuple[int, ...]) -> list[Any]:
    if is_dask(matrix):
        return matrix.rechunk({0: heights}).to_delayed().tolist()
    return [matrix[start:stop] for start, stop in pairwise(np.cumsum([0, *heights]))]


def _task_heights(matrix: Matrix) -> tuple[int, ...]:
    """Keep the stored chunks, so that each is read once, but cut those too tall to hold with all their genes."""
    most = max(1, TASK_VALUES // matrix.shape[1])
    return tuple(part.stop - part.start for height in matrix.chunks[0] for part in row_slices(height, most))


def _on_slabs(function: Callable[[dict[str, Matrix]], Any], names: list[str], *slabs: Matrix) -> Any:
    return function({name: _row_major(slab) for name, slab in zip(names, slabs, strict=True)})


def map_slabs(
    function: Callable[[dict[str, Matrix]], Any], matrices: Mapping[str, Matrix], run: Runtime, label: str
) -> list[Any]:
    """Apply `function` to the same rows of all `matrices`, slab by slab: in threads, or else as dask tasks."""
    work = partial(_on_slabs, function, list(matrices))
    if lazy := [matrix for matrix in matrices.values() if is_dask(matrix)]:
        import dask

        heights, task = _task_heights(lazy[0]), dask.delayed(work, traverse=False)
        slabs = zip(*(_dask_slabs(matrix, heights) for matrix in matrices.values()), strict=True)
        return list(dask.compute(*(task(*slab) for slab in slabs)))
    n_rows, block = next(iter(matrices.values())).shape[0], _block_height(matrices)
    slices = row_slices(n_rows, block * -(-n_rows // (block * SLABS)))
    return run.map(lambda rows: work(*(matrix[rows] for matrix in matrices.values())), slices, label)


def _block_height(matrices: Mapping[str, Matrix]) -> int:
    return max(64, BLOCK_VALUES // max(int(np.prod(matrix.shape[1:])) for matrix in matrices.values()))


def _in_blocks(function: Callable[[dict[str, NDArray]], Any], slabs: dict[str, Matrix]) -> Any:
    slices = row_slices(next(iter(slabs.values())).shape[0], _block_height(slabs))
    return stack([function({name: dense(slab[rows]) for name, slab in slabs.items()}) for rows in slices])


def map_blocks(
    function: Callable[[dict[str, NDArray]], Any], matrices: Mapping[str, Matrix], run: Runtime, label: str
) -> Any:
    """Apply `function` to small dense blocks of the same rows of all `matrices`, and stack what it returns."""
    return stack(map_slabs(partial(_in_blocks, function), matrices, run, label))


def _chosen_rows(slabs: dict[str, Matrix]) -> dict[str, NDArray]:
    rows = np.flatnonzero(slabs.pop("chosen"))
    return {name: dense(slab[rows]) for name, slab in slabs.items()}


def take_rows(matrices: Mapping[str, Matrix], rows: NDArray, run: Runtime) -> dict[str, NDArray]:
    """Read the given rows (ascending) of each matrix, in one pass. The result may be the matrix itself."""
    chosen = np.zeros(next(iter(matrices.values())).shape[0], dtype=bool)
    chosen[rows] = True
    if all(isinstance(matrix, np.ndarray) or sp.issparse(matrix) for matrix in matrices.values()):
        taken = run.map(
            lambda matrix: dense(matrix if chosen.all() else matrix[rows]), [*matrices.values()], "sampling"
        )
        return dict(zip(matrices, taken, strict=True))
    return stack(map_slabs(_chosen_rows, {**matrices, "chosen": chosen}, run, "sampling"))
