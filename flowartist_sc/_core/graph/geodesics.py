"""Shortest paths along the graph: our D_manifold in Eq. 4."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from ..compute.arrays import divide, norm
from .anchors import Anchors

N_LANDMARKS = 64
N_PATHS = 512


@dataclass(frozen=True)
class Geodesics:
    """Shortest paths along the graph, in a `table` from each anchor to the `landmarks` among them.

    `hops` (h, 2) are the pairs of cells that follow each other on a sample of the paths. `previous`
    (landmarks, m) holds the anchor before each on its path from a landmark, and is negative where there is none.
    `stretch` is the weight of the time in the table.
    """

    anchors: Anchors
    landmarks: NDArray
    table: NDArray
    hops: NDArray
    previous: NDArray
    stretch: float = 0

    @property
    def elongation(self) -> float:
        """From 0 to 1: paths take many hops along a thin trajectory, and few across clusters."""
        return min(1.0, len(self.hops) / N_PATHS / 50) ** 2

    def stretched(self, time: NDArray, weight: float) -> "Geodesics":
        """Add the anchors' `time` (m,) as one more axis, on which they lie `weight` apart on average.

        Sister branches have the same times, so between them the delay also counts the way back to their fork.
        """
        here, there = time[:, None], time[self.landmarks]
        to_fork = (np.minimum(here, there) - _least_along_paths(time, self.previous).T).clip(0)
        delays = (np.abs(here - there) + 2 * to_fork) * (self.previous.T >= 0)
        table = np.hypot(self.table, weight * divide(delays, delays.mean()))
        return replace(self, table=(table / table.mean()).astype(np.float32), stretch=weight)

    def classical_scaling(self, n_components: int) -> NDArray:
        """Lay out the anchors (m, n_components) by landmark MDS, in the units of the table."""
        squared = self.table.astype(np.float64) ** 2
        centred = squared - squared.mean(axis=0) - squared.mean(axis=1, keepdims=True) + squared.mean()
        axes, spread, _ = np.linalg.svd(centred, full_matrices=False)
        layout = (axes * np.sqrt(spread))[:, :n_components]
        layout = np.pad(layout, [(0, 0), (0, n_components - layout.shape[1])])
        return layout / cdist(layout, layout[self.landmarks]).mean()


def _least_along_paths(values: NDArray, previous: NDArray) -> NDArray:
    """Return the least of `values` (m,) on the path to each node, in each tree of shortest paths (trees, m)."""
    ancestors = np.where(previous < 0, np.arange(len(values)), previous)
    least = np.minimum(values, values[ancestors])
    while not np.array_equal(further := np.take_along_axis(ancestors, ancestors, axis=1), ancestors):
        least, ancestors = np.minimum(least, np.take_along_axis(least, ancestors, axis=1)), further
    return least


def _hops(previous: NDArray, rng: np.random.Generator) -> NDArray:
    """List the hops (h, 2) of some shortest paths. Edges through a bottleneck, which are few, come up often."""
    tree, node = (rng.integers(size, size=N_PATHS) for size in previous.shape)
    hops = []
    while len(node):
        step = previous[tree, node]
        hops.append(np.column_stack([node, step])[step >= 0])
        tree, node = tree[step >= 0], step[step >= 0]
    return np.concatenate(hops)


def spread_landmarks(coordinates: NDArray) -> NDArray:
    """Choose rows of the `coordinates` (m, k) by farthest-point sampling, so that every rare branch has some."""
    landmarks = [norm(coordinates).argmax()]
    gaps = cdist(coordinates, coordinates[landmarks])[:, 0]
    while len(landmarks) < N_LANDMARKS and gaps.any():
        landmarks.append(gaps.argmax())
        gaps = np.minimum(gaps, cdist(coordinates, coordinates[landmarks[-1:]])[:, 0])
    return np.array(landmarks)


def geodesics(
    edge_lengths: sp.spmatrix, anchors: Anchors, centroids: NDArray, landmarks: NDArray, rng: np.random.Generator
) -> Geodesics:
    """Measure the paths from the `landmarks` to all anchors.

    No path joins separate populations. They keep their straight-line distance plus a gap at right angles to it, so
    that the map sets them side by side instead of across each other. That distance is bounded,
    or far populations would shrink to dots.
    """
    table, previous = dijkstra(edge_lengths.maximum(edge_lengths.T), indices=landmarks, return_predecessors=True)
    table = table.T
    joined = np.isfinite(table)
    span = table[joined].max() or 1.0
    straight = span * np.tanh(cdist(centroids, centroids[landmarks]) / span)
    table = np.where(joined, table, np.hypot(straight, 0.8 * span))
    hops = anchors.cells[_hops(previous, rng)]
    return Geodesics(anchors, landmarks, (table / table.mean()).astype(np.float32), hops, previous)
