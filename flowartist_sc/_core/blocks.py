"""Pass over gene-sized matrices in row blocks: dense, sparse, on disk or in dask."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .matrices import Matrix, dense, n_rows, row_major, sources
from .runtime import Runtime, row_slices, stack
from .tasks import compute_slabs, needs_dask, slab_tasks

BLOCK_VALUES = 2**18  # a block and its temporaries stay in the processor's cache
SLAB_ROWS = 2048
SLABS = 24  # slicing rows from a CSC matrix scans all of it, so that is done no more often than this


def _on_slabs(function: Callable[[dict[str, Matrix]], Any], names: list[str], *slabs: Matrix) -> Any:
    return function({name: row_major(slab) for name, slab in zip(names, slabs, strict=True)})


def _slab_height(matrices: Mapping[str, Matrix]) -> int:
    by_column = any(getattr(matrix, "format", None) == "csc" for matrix in sources(*matrices.values()))
    height, block = min(n_rows(matrices) / SLABS, np.inf if by_column else SLAB_ROWS), _block_height(matrices)
    return block * int(np.ceil(height / block))


def map_slabs(
    function: Callable[[dict[str, Matrix]], Any], matrices: Mapping[str, Matrix], run: Runtime, label: str
) -> list[Any]:
    """Apply `function` to the same rows of all `matrices`, slab by slab: in threads, or else as dask tasks."""
    work = partial(_on_slabs, function, list(matrices))
    if needs_dask(*matrices.values()):
        return compute_slabs(work, list(matrices.values()))
    slices = row_slices(n_rows(matrices), _slab_height(matrices))
    return run.map(lambda rows: work(*(matrix[rows] for matrix in matrices.values())), slices, label)


def _block_height(matrices: Mapping[str, Matrix]) -> int:
    return max(64, BLOCK_VALUES // max(int(np.prod(matrix.shape[1:])) for matrix in matrices.values()))


def in_blocks(function: Callable[[dict[str, NDArray]], Any], slabs: dict[str, Matrix]) -> Any:
    """Apply `function` to small dense blocks of the `slabs`, here and now, and stack what it returns."""
    slices = row_slices(n_rows(slabs), _block_height(slabs))
    return stack([function({name: dense(slab[rows]) for name, slab in slabs.items()}) for rows in slices])


def map_blocks(
    function: Callable[[dict[str, NDArray]], Any], matrices: Mapping[str, Matrix], run: Runtime, label: str
) -> Any:
    """Apply `function` to small dense blocks of the same rows of all `matrices`, and stack what it returns."""
    return stack(map_slabs(partial(in_blocks, function), matrices, run, label))


def _dense_slab(slab: Matrix) -> NDArray:
    return in_blocks(lambda blocks: blocks["values"], {"values": row_major(slab)})


def materialized(matrix: Matrix, run: Runtime, label: str) -> Matrix:
    """Turn a derived matrix into one that can be stored: a dask array if it derives from one, or else dense."""
    if needs_dask(matrix):
        return slab_tasks(_dense_slab, [matrix], np.float32)
    stored = np.empty(matrix.shape, np.float32)

    def fill(slabs: dict[str, Matrix]) -> None:
        slabs["stored"][:] = _dense_slab(slabs["derived"])

    map_slabs(fill, {"derived": matrix, "stored": stored}, run, label)
    return stored


def _chosen_rows(slabs: dict[str, Matrix]) -> dict[str, NDArray]:
    rows = np.flatnonzero(slabs.pop("chosen"))
    return {name: dense(slab[rows]) for name, slab in slabs.items()}


def take_rows(matrices: Mapping[str, Matrix], rows: NDArray, run: Runtime) -> dict[str, NDArray]:
    """Read the given rows (ascending) of each matrix, in one pass. The result may be the matrix itself."""
    chosen = np.zeros(n_rows(matrices), dtype=bool)
    chosen[rows] = True
    if all(isinstance(matrix, np.ndarray) or sp.issparse(matrix) for matrix in matrices.values()):
        taken = run.map(
            lambda matrix: dense(matrix if chosen.all() else matrix[rows]), [*matrices.values()], "sampling"
        )
        return dict(zip(matrices, taken, strict=True))
    return stack(map_slabs(_chosen_rows, {**matrices, "chosen": chosen}, run, "sampling"))
