"""The tips of a graph's branches: peaks of the distance from its root, ranked by 0-dimensional persistence."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree

from ..compute.arrays import diffused, divide, row_sums
from .hodge import Edges

MIN_DEPTH = 0.012  # of a branch, as a share of the longest way
SMOOTHING_STEPS = 4


def backbone(affinity: sp.spmatrix) -> Edges:
    """Keep the edges that are stronger than usual at one of their ends, and enough others to keep the graph whole."""
    edges = Edges(affinity + affinity.T)
    usual = divide(edges.incidence.T @ edges.values, row_sums(edges.incidence.T))
    is_strong = edges.values > np.minimum(usual[edges.start], usual[edges.end])
    return Edges((edges.matrix(is_strong) + (minimum_spanning_tree(edges.matrix(-edges.values)) != 0)).astype(float))


def _basins(edges: Edges, values: NDArray) -> NDArray:
    """Label the nodes by the local maximum of the `values` (m,) that they climb to."""
    order = values.argsort()
    ranks = order.argsort()
    highest = ranks.copy()
    np.maximum.at(highest, edges.start, ranks[edges.end])
    np.maximum.at(highest, edges.end, ranks[edges.start])
    steps = sp.csr_matrix((np.ones(len(values)), (np.arange(len(values)), order[highest])), (len(values),) * 2)
    return connected_components(steps, directed=False)[1]


def summits(edges: Edges, values: NDArray, min_prominence: float) -> NDArray:
    """Label the nodes (m,) of each peak of the `values` above the pass that leads to another, and the rest -1.

    A peak that rises by less than `min_prominence` above its pass belongs to its neighbour.
    """
    basins = _basins(edges, values)
    tops = np.full(basins.max() + 1, -np.inf)
    np.maximum.at(tops, basins, values)

    across = basins[edges.start] != basins[edges.end]
    start, end = edges.start[across], edges.end[across]
    passes = np.minimum(values[start], values[end])
    order = np.argsort(-passes)
    pairs = np.sort([basins[start], basins[end]], axis=0).T[order]
    highest = np.sort(np.unique(pairs, axis=0, return_index=True)[1])

    # Lower a water level. A peak's summit is complete when it meets another that stands out too.
    owner, labels, is_open = np.arange(len(tops)), np.full(len(values), -1), np.ones(len(tops), bool)
    for pair, level in zip(pairs[highest], passes[order][highest], strict=True):
        lower, higher = sorted(owner[pair], key=tops.__getitem__)
        if lower != higher and tops[lower] - level >= min_prominence:
            for peak in (lower, higher):
                labels[is_open[peak] & (owner[basins] == peak) & (values > level)] = peak
                is_open[peak] = False
        owner[owner == lower] = higher
    return labels


def way_from_root(lengths: Edges, strong: Edges, time: NDArray) -> NDArray:
    """Return the length (m,) of the shortest path from each population's earliest node, as a share of the longest."""
    graph = lengths.matrix(lengths.values)
    populations, by_time = connected_components(graph, directed=False)[1], time.argsort()
    roots = by_time[np.unique(populations[by_time], return_index=True)[1]]
    way = diffused(strong.walk, dijkstra(graph, directed=False, indices=roots, min_only=True), SMOOTHING_STEPS)
    return divide(way, way.max())


def dead_ends(affinity: sp.spmatrix, lengths: Edges, time: NDArray) -> NDArray:
    """Label the nodes (m,) of the branches that lead nowhere, and the rest -1.

    Velocities fade where cells have arrived, so a tip need not be later than its base. One that is clearly earlier is a
    second root.
    """
    strong = backbone(affinity)
    way, time = way_from_root(lengths, strong, time), divide(time, np.ptp(time))
    labels = summits(strong, way, MIN_DEPTH)
    for label in np.unique(labels[labels >= 0]):
        inside = labels == label
        depth = way[inside] - way[inside].mean()
        labels[inside & (depth @ time[inside] < -0.5 * depth @ depth)] = -1
    return labels
