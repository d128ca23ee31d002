"""The multislice kernel of M-PHATE (Gigante, Charles, Krishnaswamy and Mishne, 2019), as a sparse matrix."""

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray

from ..compute.arrays import edge_matrix, row_slices
from ..compute.runtime import Runtime
from ..graph.edges import Graph
from ..graph.neighbors import BLOCK_PAIRS, distinct_rows, neighbor_graph
from .diffusion import alpha_decay
from .tracks import Tracks

SMALLEST_AFFINITY = 1e-4


def _without_edges(n: int, k: int) -> Graph:
    return Graph(np.repeat(np.arange(n, dtype=np.int32)[:, None], k, axis=1), np.full((n, k), np.inf, np.float32))


def _within_slices(
    points: NDArray, slices: NDArray, k: int, rng: np.random.Generator, run: Runtime
) -> tuple[Graph, NDArray]:
    """Link each row to the k nearest of its slice. Also return the first row of the slice that it coincides with."""
    members = np.split(np.argsort(slices, kind="stable"), np.cumsum(np.bincount(slices))[:-1])
    graph, twin = _without_edges(len(points), min(k, max(map(len, members)))), np.arange(len(points))
    for rows in run.track(members, len(members), "linking within slices"):
        first, sets = distinct_rows(points[rows])
        twin[rows] = rows[first[sets]]
        if len(first) > 1:
            found = neighbor_graph(points[rows], k, rng, run)
            width = found.neighbors.shape[1]
            graph.neighbors[rows, :width], graph.lengths[rows, :width] = rows[found.neighbors], found.lengths
    return graph, twin


def _along_tracks(points: NDArray, tracks: Tracks, k: int, run: Runtime) -> Graph:
    """Link each row to the k nearest of its entity in other slices.

    There may be as many tracks as rows, so those of equal size are searched together, as one batch.
    """
    order, sizes = np.argsort(tracks.entities, kind="stable"), np.bincount(tracks.entities)
    starts, graph = np.cumsum(sizes) - sizes, _without_edges(len(points), min(k, sizes.max()))

    def search(task: tuple[NDArray, slice]) -> None:
        members, part = task  # (tracks, size), and the members of each that are looked up now
        positions, slices = torch.from_numpy(points[members]).double(), torch.from_numpy(tracks.slices[members])
        distances = torch.cdist(positions[:, part], positions)
        distances.masked_fill_(slices[:, part, None] == slices[:, None], torch.inf)
        lengths, found = (array.numpy() for array in distances.topk(min(k, members.shape[1]), largest=False))
        rows, width = members[:, part], found.shape[2]
        others = np.take_along_axis(members[:, None], found, axis=2)
        graph.neighbors[rows, :width] = np.where(np.isfinite(lengths), others, rows[..., None])
        graph.lengths[rows, :width] = lengths

    tasks = []
    for size in np.unique(sizes[sizes > 1]).tolist():
        members = order[starts[sizes == size, None] + np.arange(size)]
        batches = row_slices(len(members), max(1, BLOCK_PAIRS // (size * max(size, points.shape[1]))))
        tasks += [(members[batch], part) for batch in batches for part in row_slices(size, max(1, BLOCK_PAIRS // size))]
    run.map(search, tasks, "linking along tracks")
    return graph


def _reach(graph: Graph, k: int) -> NDArray:
    """Distance to each row's k-th neighbour, or to its last if it has fewer."""
    return Graph(graph.neighbors[:, :k], graph.lengths[:, :k]).radius


def _affinities(graph: Graph, bandwidth: NDArray | float, decay: float) -> sp.csr_matrix:
    values = alpha_decay(graph.lengths, bandwidth, decay)
    matrix = edge_matrix(graph.neighbors, values * (values >= SMALLEST_AFFINITY))
    matrix.eliminate_zeros()
    return matrix


def multislice_kernel(
    points: NDArray,
    tracks: Tracks,
    rng: np.random.Generator,
    run: Runtime,
    *,
    intraslice_knn: int,
    interslice_knn: int,
    decay: float,
    epsilon: float | None,
    max_neighbors: int,
) -> tuple[sp.csr_matrix, float]:
    """Return (K + K^T) / 2 with its unit diagonal, and the `epsilon` that was used.

    K is exp(-(d / sigma_i)^decay) within a slice, exp(-(d / epsilon)^2) along a track, and zero otherwise. Rows that
    coincide within a slice count once, or their bandwidth would be zero, and are tied to the first of them.
    """
    within, twin = _within_slices(points, tracks.slices, max_neighbors, rng, run)
    along = _along_tracks(points, tracks, max_neighbors, run)
    if epsilon is None:
        epsilon = float(_reach(along, interslice_knn)[along.present[:, 0]].mean())
    kernel = _affinities(within, _reach(within, intraslice_knn)[:, None], decay) + _affinities(along, epsilon, 2)
    ties = edge_matrix(twin[:, None], np.ones((len(twin), 1), np.float32))
    kernel = ((kernel + kernel.T) * np.float32(0.5)).maximum(ties + ties.T > 0)
    return sp.csr_matrix(kernel.maximum(sp.identity(len(twin), np.float32)), dtype=np.float32), epsilon
