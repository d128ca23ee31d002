"""Two-step diffusion maps (2sDM): a map of each view, then a map of those maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import row_normalized, sample_rows
from ..compute.runtime import Runtime
from ..graph.neighbors import nearest, neighbor_graph
from .diffusion import diffusion_coordinates, gaussian_affinity

N_LANDMARKS = 5000


@dataclass(frozen=True)
class Step:
    """One diffusion map: the landmarks' `points` (m, d), and their `coordinates` (m, c) after `time` steps."""

    points: NDArray
    coordinates: NDArray
    time: int
    n_neighbors: int

    def extend(self, queries: NDArray, run: Runtime) -> NDArray:
        """Nystrom extension: the mean coordinates after one more step of the walk, from each query to the landmarks."""
        found = nearest(queries, self.points, min(int(self.n_neighbors), len(self.points)), run)
        return row_normalized(gaussian_affinity(found, len(self.points))) @ self.coordinates


@dataclass(frozen=True)
class TwoStepMap:
    """The `first` step of each view, and the `second`."""

    first: list[Step]
    second: Step

    def extend(self, views: Sequence[NDArray], run: Runtime) -> NDArray:
        """Place observations. The fitted ones are placed this way too, so that old and new are treated alike."""
        return self.second.extend(_joined(self.first, views, run), run)


def _joined(steps: Sequence[Step], views: Sequence[NDArray], run: Runtime) -> NDArray:
    return np.column_stack([step.extend(view, run) for step, view in zip(steps, views, strict=True)])


def fit_two_step(
    views: Sequence[NDArray],
    rng: np.random.Generator,
    run: Runtime,
    *,
    n_components: int,
    n_view_components: int,
    n_neighbors: int,
    time: int,
) -> TwoStepMap:
    """Fit both steps on a sample of the rows. Every view's map has the same size, whatever its units and width.

    After a short `time` a view's coordinates weigh about equally, so that what recurs in many views outweighs what is
    strong in one. The second map then diffuses for long enough to leave only that.
    """
    rows = sample_rows(len(views[0]), N_LANDMARKS, rng)
    landmarks = [view[rows] for view in views]
    k = min(n_neighbors, max(3, len(rows) // 5))  # a neighbourhood of most of the data would blur everything

    def fit(points: NDArray, size: int, steps: int | None) -> Step:
        return Step(points, *diffusion_coordinates(neighbor_graph(points, k, rng, run), size, rng, steps), k)

    first = [fit(points, n_view_components, time) for points in landmarks]
    return TwoStepMap(first, fit(_joined(first, landmarks, run), n_components, None))
