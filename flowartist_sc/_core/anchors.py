"""A few thousand cells that stand for all, so that eigenvectors and shortest paths cost the same at any size."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .arrays import divide, edge_matrix, membership, norm, row_normalized, sample_rows
from .diffusion import DiffusionMap, diffusion_map, symmetrized
from .kernel import Walk
from .neighbors import Graph, interpolation
from .runtime import Runtime, row_slices

N_ANCHORS = 4000
LONGEST_EDGE = 6  # in typical edges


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
        return sp.csr_matrix(self._membership() @ edge_matrix(self.home[neighbors], values, len(self.cells)))

    def centroids(self, points: NDArray) -> NDArray:
        """Mean of `points` over the cells of each anchor."""
        return row_normalized(self._membership()) @ points

    def walk(self, graph: Graph) -> sp.csr_matrix:
        """Return the walk (m, m) that takes any edge of the cells' `graph`, either way."""
        edges = self.merged(graph.neighbors, graph.present.astype(np.float32))
        return row_normalized(edges + edges.T)

    def _membership(self) -> sp.csr_matrix:
        return membership(self.home, len(self.cells)).T.tocsr()


def choose_anchors(points: NDArray, rng: np.random.Generator, run: Runtime, n_anchors: int | None = None) -> Anchors:
    """Sample anchors, and attach every cell to those nearest."""
    cells = sample_rows(len(points), n_anchors or N_ANCHORS, rng)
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

    Edges to the farther half of a neighbourhood, and between cells that share few neighbours, count as longer:
    they still hold the graph together, but are no short cuts.
    """
    k, present = walk.shared.shape[1], walk.graph.present.astype(np.float32)
    ease = present * walk.shared**0.3 / np.where(np.arange(k) < k / 2, 1, 1.3).astype(np.float32)
    counts, total_ease = (anchors.merged(walk.graph.neighbors, values) for values in (present, ease))
    edges = sp.coo_matrix(total_ease.multiply(counts.power(-1)))
    blocks = row_slices(edges.nnz, 2**14)
    lengths = np.concatenate([norm(centroids[edges.row[block]] - centroids[edges.col[block]]) for block in blocks])
    typical = np.median(lengths) or lengths.mean()
    # The power gives slow stretches, where cells crowd, a little more room; the cap keeps outliers within the picture.
    lengths = typical * (np.minimum(divide(lengths, typical) ** 0.8, LONGEST_EDGE) / edges.data + 1e-6)
    return sp.csr_matrix((lengths, (edges.row, edges.col)), shape=edges.shape)
