"""A fitted flow on a few thousand nodes: its graph, and the flow along each edge. Time, cycles and fates start here."""

from itertools import combinations

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial import KDTree

from ..compute.arrays import (
    diffused,
    group_means,
    membership,
    norm,
    rms,
    row_normalized,
    row_sums,
    sample_rows,
    undirected_walk,
    unit,
)
from ..graph.hodge import Edges
from .cellflow import CellFlow
from .field import MIN_CONFIDENCE

N_NODES = 4000
CONFIDENCE_STEPS, BLEND_STEPS = 5, 3
MOVING_SHARE = 0.1  # of a population's cells must be confident
MOST_POPULATIONS = 50


class Skeleton:
    """The cells of a `flow`, merged along the edges of their `transitions` (n, n).

    Attributes
    ----------
    home
        (n,) each cell's node.
    affinity, edges
        The nodes' undirected graph: (m, m) strengths, and its edges with their lengths on the map.
    flow
        (e,) how far each edge leads along the arrows, as far as those have confidence.
    populations
        (m,) the connected part that each node belongs to, or -1 if it shows no flow.
    """

    def __init__(self, flow: CellFlow, transitions: sp.csr_matrix) -> None:
        self._walk = undirected_walk(transitions + 1e-9 * sp.identity(transitions.shape[0]))
        self.home = _nodes(self._walk)
        members = membership(self.home)
        self.sizes, self.steps = row_sums(members), sp.csr_matrix(members @ transitions @ members.T)
        self.affinity = self.steps + self.steps.T
        confidence = np.nan_to_num(np.asarray(flow.confidence))
        self.confidence = diffused(row_normalized(self.affinity), self.of(confidence), CONFIDENCE_STEPS)
        self.positions = self.of(flow.positions)
        self.directions = (
            unit(self.of(flow.arrows)) * np.interp(self.confidence, [0, 2 * MIN_CONFIDENCE], [0, 1])[:, None]
        )

        parts = connected_components(self.affinity, directed=False)[1]
        moves = group_means(parts[self.home], self.confidence[self.home] > MIN_CONFIDENCE) > MOVING_SHARE
        self.populations = np.where(moves[parts], parts, -1)
        self.edges = Edges(self.affinity + self._bridges())
        self.edges.values = norm(self.edges.gradient @ self.positions) + 1e-9 * rms(self.positions)
        self.flow = self.edges.flow(self.positions, self.directions) / 2
        joined = connected_components(self.edges.matrix(self.edges.values), directed=False)[1]
        self.populations = np.where(moves[parts], joined, -1)

    def of(self, values: NDArray) -> NDArray:
        """Average the cells' `values` over each node."""
        return group_means(self.home, values)

    def at_cells(self, values: NDArray) -> NDArray:
        """Give the nodes' `values` to their cells, and blend them where a node has several."""
        return diffused(self._walk, values[self.home], BLEND_STEPS * (len(self.home) > len(self.sizes)))

    def _bridges(self) -> sp.csr_matrix:
        """Join moving populations that lie end to end on the map, with one flowing out of the other."""
        labels, sizes = np.unique(self.populations[self.populations >= 0], return_counts=True)
        pieces = [np.flatnonzero(self.populations == label) for label in labels[np.argsort(-sizes)[:MOST_POPULATIONS]]]
        gaps, ends = np.zeros((len(pieces),) * 2), {}
        for (a, first), (b, second) in combinations(enumerate(pieces), 2):
            distances, twins = KDTree(self.positions[second]).query(self.positions[first])
            ends[a, b] = pair = [first[distances.argmin()], second[twins[distances.argmin()]]]
            along = self.directions[pair] @ unit(np.diff(self.positions[pair], axis=0))[0]
            gaps[a, b] = distances.min() * (along.min() > 0.3 or along.max() < -0.3)
        pairs = np.array(
            [ends[pair] for pair in zip(*minimum_spanning_tree(gaps).nonzero(), strict=True)], int
        ).reshape(-1, 2)
        return sp.csr_matrix((np.ones(len(pairs)), tuple(pairs.T)), self.affinity.shape)


def _nodes(walk: sp.csr_matrix) -> NDArray:
    """Give each cell to the seed that is fewest edges away. Every connected part has one."""
    if walk.shape[0] <= N_NODES:
        return np.arange(walk.shape[0])
    firsts = np.unique(connected_components(walk, connection="strong")[1], return_index=True)[1]
    seeds = np.union1d(firsts, sample_rows(walk.shape[0], N_NODES, np.random.default_rng(0)))
    lengths = sp.csr_matrix((2 - walk.data, walk.indices, walk.indptr))  # the stronger edge breaks a tie
    return np.searchsorted(seeds, dijkstra(lengths, indices=seeds, min_only=True, return_predecessors=True)[2])
