"""Chunks of rows as dask tasks. dask is optional, so it is imported only once a matrix turns out to need it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np

from .arrays import row_slices
from .matrices import Derived, Matrix, is_dask, row_major, sources

TASK_VALUES = 2**25


def needs_dask(*matrices: Matrix) -> bool:
    """Whether any of the matrices is a dask array, or derived from one."""
    return any(map(is_dask, sources(*matrices)))


@contextmanager
def sending_arrays() -> Iterator[None]:
    """Send arrays to a cluster inside the tasks, though it advises scattering: that would lose them with a worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _heights(lazy: Matrix) -> tuple[int, ...]:
    """Follow the stored chunks, so that each is read once, but cut those too tall to hold with all their genes."""
    most = max(1, TASK_VALUES // lazy.shape[1])
    return tuple(part.stop - part.start for height in lazy.chunks[0] for part in row_slices(height, most))


def _derived(function: Callable[..., Any], n_columns: int, *chunks: Matrix) -> Derived:
    return Derived(function, chunks, n_columns)


def _chunks(matrix: Matrix, heights: tuple[int, ...], dependencies: list[Matrix]) -> list[Any]:
    """Return each chunk as an argument of a dask task, and add the dask arrays behind it to the `dependencies`."""
    if isinstance(matrix, Derived):
        build = partial(_derived, matrix.function, matrix.n_columns)
        return _calls(build, matrix.matrices, heights, dependencies)
    if is_dask(matrix):
        if matrix.chunks[0] != heights:
            matrix = matrix.map_blocks(row_major, meta=np.empty((0, 0), matrix.dtype)).rechunk({0: heights})
        dependencies.append(matrix)
        return matrix.__dask_keys__()
    return [matrix[start:stop] for start, stop in pairwise(np.cumsum([0, *heights]))]


def _calls(
    work: Callable[..., Any], matrices: Iterable[Matrix], heights: tuple[int, ...], dependencies: list[Matrix]
) -> list[tuple]:
    return [
        (work, *chunks) for chunks in zip(*(_chunks(each, heights, dependencies) for each in matrices), strict=True)
    ]


def chunk_tasks(work: Callable[..., Any], matrices: Sequence[Matrix], dtype: type = object) -> Matrix:
    """Return a dask array as wide as the first matrix, whose chunks `work` makes from the same rows of all `matrices`.

    `work` gets a chunk of a dask array as a list of its strips. The graph is written out because `dask.delayed` takes
    a time that grows with the square of the chunks.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    dependencies: list[Matrix] = []
    name, heights = f"flowartist-{uuid4().hex}", _heights(next(filter(is_dask, sources(*matrices))))
    layer = {(name, index, 0): call for index, call in enumerate(_calls(work, matrices, heights, dependencies))}
    graph = HighLevelGraph.from_collections(name, layer, dependencies)
    return da.Array(graph, name, (heights, matrices[0].shape[1:2] or (1,)), meta=np.empty((0, 0), dtype))


def compute_chunks(work: Callable[..., Any], matrices: Sequence[Matrix]) -> list[Any]:
    """Run the `chunk_tasks`, and return whatever each gives."""
    import dask

    with sending_arrays():
        return list(dask.compute(*chunk_tasks(work, matrices).to_delayed().ravel()))
