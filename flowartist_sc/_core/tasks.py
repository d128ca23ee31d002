"""Slabs of rows as dask tasks. dask is optional, so it is imported only once a matrix turns out to need it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .matrices import Derived, Matrix, is_dask, sources
from .runtime import row_slices

TASK_VALUES = 2**25


def needs_dask(*matrices: Matrix) -> bool:
    """Whether any of the matrices is a dask array, or derived from one."""
    return any(map(is_dask, sources(*matrices)))


def on_cluster(matrix: Matrix) -> bool:
    """Whether work on the matrix would run on a `distributed` cluster."""
    if not needs_dask(matrix):
        return False
    import dask

    return dask.config.get("scheduler", None) == "dask.distributed"


@contextmanager
def sending_arrays() -> Iterator[None]:
    """Send arrays to a cluster inside the tasks, though it advises scattering: that would lose them with a worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _slabs(matrix: Matrix, heights: tuple[int, ...]) -> list[Any]:
    if isinstance(matrix, Derived):  # dask fills in the chunks inside a dataclass
        parts = zip(*(_slabs(part, heights) for part in matrix.matrices.values()), strict=True)
        return [replace(matrix, matrices=dict(zip(matrix.matrices, slabs, strict=True))) for slabs in parts]
    if is_dask(matrix):
        return matrix.rechunk({0: heights}).to_delayed().tolist()
    return [matrix[start:stop] for start, stop in pairwise(np.cumsum([0, *heights]))]


def _tasks(work: Callable[..., Any], matrices: Sequence[Matrix]) -> tuple[list[Any], tuple[int, ...]]:
    """Return a task for each slab, and their heights.

    Slabs follow the stored chunks, so that each is read once, except those too tall to hold with all their genes.
    """
    import dask

    lazy = next(filter(is_dask, sources(*matrices)))
    most = max(1, TASK_VALUES // lazy.shape[1])
    heights = tuple(part.stop - part.start for height in lazy.chunks[0] for part in row_slices(height, most))
    task = dask.delayed(work, traverse=False)
    return [task(*slabs) for slabs in zip(*(_slabs(matrix, heights) for matrix in matrices), strict=True)], heights


def compute_slabs(work: Callable[..., Any], matrices: Sequence[Matrix]) -> list[Any]:
    """Call `work` with the same rows of all `matrices`, slab by slab. A dask array comes as a list of its chunks."""
    import dask

    with sending_arrays():
        return list(dask.compute(*_tasks(work, matrices)[0]))


def converted(work: Callable[[Matrix], Any], matrix: Matrix, dtype: type) -> Matrix:
    """Return the dask array, shaped like `matrix`, whose chunks `work` makes of its slabs."""
    import dask.array as da

    tasks, heights = _tasks(work, [matrix])
    shapes = [(height, matrix.shape[1]) for height in heights]
    return da.concatenate([da.from_delayed(task, shape, dtype) for task, shape in zip(tasks, shapes, strict=True)])
