"""A neighbour graph as a table with a row for each cell."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import edge_matrix, norm, row_sums
from ..compute.runtime import SERIAL, Runtime


@dataclass(frozen=True)
class Graph:
    """Each cell's `neighbors` and the `lengths` of the edges to them, both (n, k), nearest first.

    A cell with fewer than k neighbours lists itself in the spare places, at infinite length.
    """

    neighbors: NDArray
    lengths: NDArray

    @property
    def present(self) -> NDArray:
        """Which places hold an edge."""
        return np.isfinite(self.lengths)

    @property
    def radius(self) -> NDArray:
        """Length of each cell's longest edge."""
        return self.lengths.max(axis=1, where=self.present, initial=0)

    def matrix(self) -> sp.csr_matrix:
        """Return the (n, n) matrix that holds a one for each edge."""
        return edge_matrix(self.neighbors, self.present.astype(np.float32))

    def average(self, values: NDArray, n_times: int = 1) -> NDArray:
        """Mean of `values` (n, d) over each cell and its neighbours, taken `n_times`."""
        edges = self.matrix()
        counts = (1 + row_sums(edges))[:, None]
        for _ in range(n_times):
            values = (values + edges @ values) / counts
        return values


def nearest_first(neighbors: NDArray, lengths: NDArray, k: int | None = None) -> Graph:
    order = np.argsort(lengths, axis=1, kind="stable")[:, :k]
    return Graph(np.take_along_axis(neighbors, order, 1), np.take_along_axis(lengths, order, 1))


def graph_from_matrix(connectivities: sp.spmatrix, k: int, cells: NDArray | None = None) -> Graph:
    """Take the edges of someone else's graph, or of some `cells` in it, all of length one.

    Only hubs lose any, their weakest: in a batch-balanced graph the weak edges are the ones that join the batches.
    """
    cells = np.arange(connectivities.shape[0]) if cells is None else cells
    edges = sp.csr_matrix(connectivities)[cells].tocoo()
    kept = (cells[edges.row] != edges.col) & (edges.data > 0)
    order = np.lexsort((-edges.data[kept], edges.row[kept]))
    rows, columns, n = edges.row[kept][order], edges.col[kept][order], edges.shape[0]
    degree = np.bincount(rows, minlength=n)
    width = max(1, min(degree.max(), max(k, int(np.quantile(degree, 0.9)))))
    place = np.arange(len(rows)) - (np.cumsum(degree) - degree)[rows]
    fits = place < width
    neighbors = np.repeat(cells.astype(np.int32)[:, None], width, axis=1)
    lengths = np.full((n, width), np.inf, dtype=np.float32)
    neighbors[rows[fits], place[fits]], lengths[rows[fits], place[fits]] = columns[fits], 1
    return Graph(neighbors, lengths)


def remeasured(graph: Graph, points: NDArray, run: Runtime = SERIAL) -> Graph:
    """Measure the same edges between `points`."""

    def measure(rows: slice) -> NDArray:
        steps = points.take(graph.neighbors[rows], axis=0)
        return norm(np.subtract(steps, points[rows, None], out=steps))

    lengths = run.map_rows(measure, len(points), "measuring edges", 256)
    lengths[~graph.present] = np.inf
    return nearest_first(graph.neighbors, lengths)


def shared_share(graph: Graph, run: Runtime = SERIAL) -> NDArray:
    """For each edge, the share of the neighbourhood, the cell included, that its two ends have in common: (n, k)."""
    n, k = graph.neighbors.shape
    circle = np.column_stack([np.arange(n, dtype=np.int32), graph.neighbors])
    counted = np.column_stack([np.ones(n, dtype=bool), graph.present])
    slots = min(n, 2**14)  # ids beyond this share a slot, which miscounts one edge in twenty by one
    slot = (circle % slots).astype(np.uint16)
    slot[~counted] = slots

    def count(rows: slice) -> NDArray:
        start = np.arange(rows.stop - rows.start)[:, None] * (slots + 1)
        marked = np.zeros(len(start) * (slots + 1), dtype=np.uint8)
        marked[start + slot[rows]] = counted[rows]
        hits = marked.take(slot.take(graph.neighbors[rows], axis=0).reshape(len(start), -1) + start)
        return np.einsum("nkj->nk", hits.reshape(-1, k, k + 1).astype(np.float32))

    shared = run.map_rows(count, n, "comparing neighbourhoods", max(1, min(256, 2**18 // k**2)))
    return np.maximum(shared, 1) / counted.sum(axis=1, keepdims=True, dtype=np.float32)
