"""A few thousand cells that stand for all, so that eigenvectors and shortest paths cost the same at any size."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .arrays import edge_matrix, norm, row_normalized, sample_rows
from .diffusion import DiffusionMap, diffusion_map, symmetrized
from .kernel import TUNE, Walk
from .neighbors import interpolation
from .runtime import Runtime

N_ANCHORS = 4000


@dataclass(frozen=True)
class Anchors:
    """The anchors' `cells` (m,), each cell's `home` anchor (n,), and `weights` (n, m) that spread their values to all.

    In small data every cell is its own anchor.
    """

    cells: NDArray
    home: NDArray
    weights: sp.csr_matrix

    @property
    def are_all_cells(self) -> bool:
        """Whether nothing was merged."""
        return len(self.cells) == len(self.home)

    def merged(self, neighbors: NDArray, values: NDArray) -> sp.csr_matrix:
        """Sum `values` (n, k) on the edges to `neighbors` (n, k) over the cells of each pair of anchors: (m, m)."""
        return sp.csr_matrix(self._membership() @ edge_matrix(self.home[neighbors], values, len(self.cells)))

    def centroids(self, points: NDArray) -> NDArray:
        """Mean of `points` over the cells of each anchor."""
        return row_normalized(self._membership()) @ points

    def _membership(self) -> sp.csr_matrix:
        return edge_matrix(self.home[:, None], np.ones((len(self.home), 1), np.float32), len(self.cells)).T.tocsr()


def choose_anchors(points: NDArray, rng: np.random.Generator, run: Runtime, n_anchors: int = N_ANCHORS) -> Anchors:
    """Sample anchors, and attach every cell to those nearest."""
    cells = sample_rows(len(points), n_anchors, rng)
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
    k = walk.shared.shape[1]
    detour = walk.shared ** -np.float32(TUNE["jac"]) * np.where(np.arange(k) < k / 2, 1, TUNE["far"]).astype(np.float32)
    present = walk.graph.present.astype(np.float32)
    counts, ease = (anchors.merged(walk.graph.neighbors, values) for values in (present, present / detour))
    ease = sp.coo_matrix(ease.multiply(counts.power(-1)))
    lengths = np.concatenate(
        [
            norm(centroids[ease.row[at : at + 2**14]] - centroids[ease.col[at : at + 2**14]])
            for at in range(0, ease.nnz + 1, 2**14)
        ]
    )
    return sp.csr_matrix((lengths / ease.data + 1e-6 * lengths.mean(), (ease.row, ease.col)), shape=ease.shape)
