"""Counts averaged over each cell's neighbours, as in scVelo's first moments.

An average needs other cells' rows, so those of all cells are computed once and kept. They are kept in half precision,
which rounds by 0.05%: far less than the noise of the counts. Large data need only the averages of a sample.
"""

import math
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray

from ..compute.arrays import row_normalized, row_slices
from ..compute.blocks import map_chunks, materialized
from ..compute.matrices import Derived, Matrix, OnDemand, dense
from ..compute.runtime import Runtime
from ..compute.sparse import sparse_product
from ..compute.tasks import TASK_VALUES, needs_dask, sending_arrays
from ..graph.edges import Graph

STRIP_GENES = 32  # one cache line for each cell
LARGEST_HALF = 2**15


def neighbor_weights(
    graph: sp.spmatrix, cells: NDArray | slice = slice(None), filled: NDArray | None = None
) -> sp.csr_matrix:
    """Give each of some `cells` and its neighbours in `graph`, either way, the same weight. Only `filled` cells mix."""
    graph, itself = sp.csr_matrix(graph), sp.identity(graph.shape[0], np.float32, "csr")[cells]
    edges = graph[cells] + graph[:, cells].T
    if filled is not None:
        edges = sp.diags(filled[cells].astype(np.float32)) @ edges @ sp.diags(filled.astype(np.float32))
    return row_normalized(((edges + itself) > 0).astype(np.float32))


def neighbor_means(graph: Graph | sp.csr_matrix, values: NDArray) -> NDArray:
    """Average a few columns of `values` over each cell and its neighbours."""
    return graph.average(values) if isinstance(graph, Graph) else neighbor_weights(graph) @ values


def _partial_sums(weights: sp.csr_matrix, counts: Matrix) -> tuple[NDArray, NDArray]:
    """Return which averages a chunk of `counts` enters, by its `weights` (chunk, averages), and what it adds."""
    read, entered = np.flatnonzero(np.diff(weights.indptr)), np.unique(weights.indices)
    return entered, sparse_product(weights[read].T.tocsr()[entered], dense(counts[read]))


class SampledMoments(OnDemand):
    """The averages of `counts` over a `graph`. Those of the `sample` are kept; others take a pass over the counts."""

    def __init__(self, counts: Matrix, graph: sp.csr_matrix, filled: NDArray, sample: NDArray, run: Runtime) -> None:
        self.shape, self.sample = counts.shape, sample
        self._counts, self._graph, self._filled, self._run = counts, graph, filled, run
        self._kept = self._averages(sample)

    def _averages(self, cells: NDArray) -> NDArray:
        weights, averages = (
            neighbor_weights(self._graph, cells, self._filled).T.tocsr(),
            np.zeros((len(cells), self.shape[1]), np.float32),
        )
        for entered, sums in map_chunks(_partial_sums, [weights, self._counts], self._run, "averaging over neighbours"):
            averages[entered] += sums
        return averages

    def __getitem__(self, cells: NDArray) -> NDArray:
        return (
            self._kept[np.searchsorted(self.sample, cells)]
            if np.isin(cells, self.sample).all()
            else self._averages(cells)
        )


def _to_halves(unit: float, block: NDArray) -> NDArray:
    return torch.from_numpy(block / unit).half().numpy()  # numpy converts twenty times more slowly


def _from_halves(unit: float, halves: NDArray) -> NDArray:
    return torch.from_numpy(np.require(halves, requirements="W")).float().mul_(unit).numpy()


def _in_dask(halves: Matrix, weights: sp.csr_matrix) -> Matrix:
    import dask.array

    strips = halves.rechunk((-1, STRIP_GENES))
    shared = dask.delayed(weights, traverse=False)
    averages = dask.array.map_blocks(sparse_product, shared, strips, meta=np.empty((0, 0), np.float16))
    with sending_arrays():
        return averages.rechunk((max(1, TASK_VALUES // (4 * halves.shape[1])), -1)).persist()


def moments(counts: Matrix, bound: float, weights: sp.csr_matrix, run: Runtime) -> Matrix:
    """Return `weights @ counts`, for counts up to `bound`. If they are in dask, so is the result."""
    unit = 2.0 ** math.ceil(math.log2(bound / LARGEST_HALF))  # a power of two adds no rounding of its own
    halves = materialized(counts, run, "normalising", partial(_to_halves, unit))

    def average(genes: slice) -> None:
        halves[:, genes] = sparse_product(weights, halves[:, genes], run.device)

    if needs_dask(counts):
        halves = _in_dask(halves, weights)
    else:
        run.map(average, row_slices(counts.shape[1], STRIP_GENES), "averaging over neighbours")
    return Derived(partial(_from_halves, unit), [halves], counts.shape[1])
