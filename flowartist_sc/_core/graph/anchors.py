"""A few thousand cells that stand for all, so that eigenvectors and shortest paths cost the same at any size."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import (
    divide,
    edge_matrix,
    group_means,
    membership,
    norm,
    row_normalized,
    row_slices,
    sample_rows,
    undirected_walk,
)
from ..compute.runtime import Runtime
from .diffusion import DiffusionMap, diffusion_map, symmetrized
from .edges import Graph
from .kernel import Walk
from .neighbors import interpolation

N_ANCHORS = 4000
LONGEST_EDGE = 6  # in typical edges, which keeps outliers within the picture
SHARED_POWER = 0.3
LENGTH_POWER = 0.8  # gives slow stretches, where cells crowd, a little more room


@dataclass(frozen=True)
class Anchors:
    """The anchors' `cells` (m,), each cell's `home` anchor (n,), and `weights` (n, m) that spread their values to all.

    In small data every cell is its own anchor.
    """

    cells: NDArray
    home: NDArray
    weights: sp.csr_matrix

    def merged(self, neighbors: NDArray, values: NDArray) -> sp.csr_matrix:
        """Sum `values` (n, k) on the edges to `neighbors` (n, k) over the cells of each pair of anchors: (m, m)."""
        return sp.csr_matrix(membership(self.home) @ edge_matrix(self.home[neighbors], values, len(self.cells)))

    def centroids(self, points: NDArray) -> NDArray:
        """Mean of `points` over the cells of each anchor."""
        return group_means(self.home, points)

    def walk(self, graph: Graph) -> sp.csr_matrix:
        """Return the walk (m, m) that takes any edge of the cells' `graph`, either way."""
        return undirected_walk(self.merged(graph.neighbors, graph.present.astype(np.float32)))


def choose_anchors(points: NDArray, rng: np.random.Generator, run: Runtime, n_anchors: int | None = None) -> Anchors:
    """Sample anchors among the `points`."""
    return attach(points, sample_rows(len(points), n_anchors or N_ANCHORS, rng), run)


def attach(points: NDArray, cells: NDArray, run: Runtime) -> Anchors:
    """Take some `cells` for anchors, and attach every cell to those nearest."""
    if len(cells) == len(points):
        return Anchors(cells, cells, sp.identity(len(cells), np.float32, "csr"))
    weights = interpolation(points, points[cells], run)
    home = weights.indices[weights.indptr[:-1]]
    home[cells] = np.arange(len(cells))  # also where two anchors are duplicates
    return Anchors(cells, home, weights)


def anchor_diffusion_map(
    walk: Walk, anchors: Anchors, n_components: int, rng: np.random.Generator, *, renormalize: bool, tolerance: float
) -> DiffusionMap:
    """Compute the directed diffusion map of the anchors, from the steps of all their cells."""
    steps = anchors.merged(walk.graph.neighbors, walk.probabilities)
    affinity = symmetrized(steps if renormalize else row_normalized(steps))
    return diffusion_map(affinity, n_components, rng, renormalize=renormalize, tolerance=tolerance)


def anchor_edge_lengths(walk: Walk, anchors: Anchors, centroids: NDArray) -> sp.csr_matrix:
    """Lengths (m, m) of the edges between anchors, for shortest paths.

    An edge between cells that share few neighbours counts as longer: it holds the graph together, but is no short cut.
    """
    neighbors, present = walk.graph.neighbors, walk.graph.present.astype(np.float32)
    n_edges = anchors.merged(neighbors, present)
    reliability = sp.coo_matrix(
        anchors.merged(neighbors, present * walk.shared**SHARED_POWER).multiply(n_edges.power(-1))
    )
    starts, ends = reliability.coords
    blocks = row_slices(len(starts), 2**14)
    lengths = np.concatenate([norm(centroids[starts[block]] - centroids[ends[block]]) for block in blocks])
    typical = np.median(lengths) or lengths.mean()
    relative = np.minimum(divide(lengths, typical) ** LENGTH_POWER, LONGEST_EDGE)
    lengths = typical * (relative / reliability.data + 1e-6)
    return sp.csr_matrix((lengths, (starts, ends)), shape=reliability.shape)
