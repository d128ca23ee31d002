"""Pass over gene-sized matrices in row blocks: dense, sparse, on disk or in dask."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .runtime import Runtime, row_slices, stack

Matrix = Any  # cells x genes; anything whose rows can be sliced
BLOCK_VALUES = 2**18  # a block and its temporaries stay in the processor's cache
SLAB_ROWS = 2048
TASK_VALUES = 2**25
SLABS = 24  # slicing rows from a CSC matrix scans all of it, so that is done no more often than this


def is_dask(matrix: Matrix) -> bool:
    """Whether the matrix is a dask array, without importing dask."""
    return hasattr(matrix, "__dask_graph__")


def on_cluster(matrix: Matrix) -> bool:
    """Whether the matrix is a dask array whose tasks would run on a `distributed` cluster."""
    if not is_dask(matrix):
        return False
    import dask

    return dask.config.get("scheduler", None) == "dask.distributed"


@contextmanager
def sending_arrays() -> Iterator[None]:
    """Send arrays to a cluster inside the tasks, though it advises scattering: that would lose them with a worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def dense(block: Matrix) -> NDArray:
    """Turn a block into a floating-point array."""
    block = block.toarray() if sp.issparse(block) else np.asarray(block)
    return block.astype(np.float64 if block.dtype == np.float64 else np.float32, copy=False)


def _n_rows(matrices: Mapping[str, Matrix]) -> int:
    return next(iter(matrices.values())).shape[0]


def _by_column(matrices: Mapping[str, Matrix]) -> bool:
    return any(getattr(matrix, "format", None) == "csc" for matrix in matrices.values())


class _Strips:
    """Chunks that lie side by side. Joining only the rows that are asked for spares a slow copy of them all."""

    def __init__(self, strips: list[Matrix]) -> None:
        self.strips = [_row_major(strip) for strip in strips]
        self.shape = (strips[0].shape[0], sum(strip.shape[1] for strip in strips))

    def __getitem__(self, rows: slice | NDArray) -> NDArray:
        return np.concatenate([dense(strip[rows]) for strip in self.strips], axis=1)


class _Derived:
    """A `function` of the same rows of some `matrices`. Rows are computed when they are made an array."""

    def __init__(self, function: Callable[..., NDArray], matrices: Mapping[str, Matrix], n_columns: int) -> None:
        self.function, self.matrices, self.shape = function, matrices, (_n_rows(matrices), n_columns)
        self.format = "csc" if _by_column(matrices) else None

    def __getitem__(self, rows: slice | NDArray) -> Self:
        kept = {name: _row_major(matrix[rows]) for name, matrix in self.matrices.items()}
        return type(self)(self.function, kept, self.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return self.function(**self.matrices)


def _row_major(slab: Matrix) -> Matrix:
    if isinstance(slab, list):
        return _Strips(slab) if len(slab) > 1 else _row_major(slab[0])
    return slab.tocsr() if sp.issparse(slab) else slab


def _on_slabs(function: Callable[[dict[str, Matrix]], Any], names: list[str], *slabs: Matrix) -> Any:
    return function({name: _row_major(slab) for name, slab in zip(names, slabs, strict=True)})


def _dask_slabs(matrix: Matrix, heights: tuple[int, ...]) -> list[Any]:
    if is_dask(matrix):
        return matrix.rechunk({0: heights}).to_delayed().tolist()
    return [matrix[start:stop] for start, stop in pairwise(np.cumsum([0, *heights]))]


def _dask_tasks(
    function: Callable[[dict[str, Matrix]], Any], matrices: Mapping[str, Matrix]
) -> tuple[list[Any], tuple[int, ...]]:
    """Return a task for each slab, and their heights.

    Slabs follow the stored chunks, so that each is read once, except those too tall to hold with all their genes.
    """
    import dask

    lazy = next(matrix for matrix in matrices.values() if is_dask(matrix))
    most = max(1, TASK_VALUES // lazy.shape[1])
    heights = tuple(part.stop - part.start for height in lazy.chunks[0] for part in row_slices(height, most))
    task = dask.delayed(partial(_on_slabs, function, list(matrices)), traverse=False)
    slabs = zip(*(_dask_slabs(matrix, heights) for matrix in matrices.values()), strict=True)
    return [task(*slab) for slab in slabs], heights


def map_slabs(
    function: Callable[[dict[str, Matrix]], Any], matrices: Mapping[str, Matrix], run: Runtime, label: str
) -> list[Any]:
    """Apply `function` to the same rows of all `matrices`, slab by slab: in threads, or else as dask tasks."""
    if any(map(is_dask, matrices.values())):
        import dask

        with sending_arrays():
            return list(dask.compute(*_dask_tasks(function, matrices)[0]))
    n_rows, block = _n_rows(matrices), _block_height(matrices)
    height = n_rows / SLABS if _by_column(matrices) else min(n_rows / SLABS, SLAB_ROWS)
    work, slices = (
        partial(_on_slabs, function, list(matrices)),
        row_slices(n_rows, block * int(np.ceil(height / block))),
    )
    return run.map(lambda rows: work(*(matrix[rows] for matrix in matrices.values())), slices, label)


def _block_height(matrices: Mapping[str, Matrix]) -> int:
    return max(64, BLOCK_VALUES // max(int(np.prod(matrix.shape[1:])) for matrix in matrices.values()))


def _in_blocks(function: Callable[[dict[str, NDArray]], Any], slabs: dict[str, Matrix]) -> Any:
    slices = row_slices(_n_rows(slabs), _block_height(slabs))
    return stack([function({name: dense(slab[rows]) for name, slab in slabs.items()}) for rows in slices])


def map_blocks(
    function: Callable[[dict[str, NDArray]], Any], matrices: Mapping[str, Matrix], run: Runtime, label: str
) -> Any:
    """Apply `function` to small dense blocks of the same rows of all `matrices`, and stack what it returns."""
    return stack(map_slabs(partial(_in_blocks, function), matrices, run, label))


def _derive_slab(function: Callable[..., NDArray], n_columns: int, slabs: dict[str, Matrix]) -> NDArray:
    return _in_blocks(lambda blocks: blocks["derived"], {"derived": _Derived(function, slabs, n_columns)})


def derived(function: Callable[..., NDArray], matrices: Mapping[str, Matrix], n_columns: int) -> Matrix:
    """Return a matrix that takes no memory: its rows are `function(**rows of matrices)`, in single precision.

    The rows come as they are stored, perhaps sparse. The result is a dask array if any of the matrices is one.
    """
    if not any(map(is_dask, matrices.values())):
        return _Derived(function, matrices, n_columns)
    import dask.array as da

    tasks, heights = _dask_tasks(partial(_derive_slab, function, n_columns), matrices)
    chunks = (da.from_delayed(task, (n, n_columns), np.float32) for task, n in zip(tasks, heights, strict=True))
    return da.concatenate(list(chunks))


def _chosen_rows(slabs: dict[str, Matrix]) -> dict[str, NDArray]:
    rows = np.flatnonzero(slabs.pop("chosen"))
    return {name: dense(slab[rows]) for name, slab in slabs.items()}


def take_rows(matrices: Mapping[str, Matrix], rows: NDArray, run: Runtime) -> dict[str, NDArray]:
    """Read the given rows (ascending) of each matrix, in one pass. The result may be the matrix itself."""
    chosen = np.zeros(_n_rows(matrices), dtype=bool)
    chosen[rows] = True
    if all(isinstance(matrix, np.ndarray) or sp.issparse(matrix) for matrix in matrices.values()):
        taken = run.map(
            lambda matrix: dense(matrix if chosen.all() else matrix[rows]), [*matrices.values()], "sampling"
        )
        return dict(zip(matrices, taken, strict=True))
    return stack(map_slabs(_chosen_rows, {**matrices, "chosen": chosen}, run, "sampling"))
