"""Phase space says who is near whom: expression, joined with the direction of the velocity."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import norm, rms, unit
from ..compute.runtime import Runtime
from ..expression.scores import Scores, View
from ..settings import Settings
from .edges import Graph, graph_from_matrix, remeasured
from .neighbors import neighbor_graph, probe

PHASE_DIMENSIONS = 16
FEW_CELLS = 900
PHASE_GAIN, MOST_PHASE_FROM_SPLICING = 2.8, 0.55


class PhaseSpace(NamedTuple):
    """The cells' `points` (n, p), which join the `views` named in `transforms`, and their neighbour `graph`."""

    views: dict[View, Scores]
    transforms: dict[View, NDArray]
    points: NDArray
    graph: Graph
    phase_weight: float


def phase_points(views: Mapping[View, Scores], transforms: Mapping[View, NDArray]) -> NDArray:
    """Join the views, each times its matrix; a velocity enters as its direction alone."""
    values = (
        (unit(views[view].values) if view == "heading" else views[view].values, view) for view in sorted(transforms)
    )
    return np.column_stack([each @ transforms[view] for each, view in values])


def identity(scores: Scores, factor: float = 1) -> NDArray:
    """Return the transform that only scales a view."""
    return np.eye(scores.values.shape[1], dtype=np.float32) * np.float32(factor)


def estimate_phase_weight(directions: NDArray, neighbor_directions: NDArray, rng: np.random.Generator) -> float:
    """How much velocities tell neighbours apart: near zero if all agree, and if none agree beyond chance.

    It is high when some neighbours agree closely with a cell while the rest do not, as where two streams overlap.
    """
    cosines = np.einsum("nd,nkd->nk", directions, neighbor_directions)
    shape = max((directions.shape[1] - 1) / 2, 1e-3)  # cosines with random directions have a beta distribution
    random_cosines = (2 * rng.beta(shape, shape, cosines.shape) - 1) * norm(directions)[:, None]
    best, best_by_chance = (np.sort(each, axis=1)[:, -5:].mean() for each in (cosines, random_cosines))
    beyond_chance = np.clip(2 * (best - best_by_chance) / (1.001 - best_by_chance), 0, 1)
    disagreement = best - cosines.mean()
    return float(PHASE_GAIN * beyond_chance * best**2 * disagreement)


def _heading_transform(
    points: NDArray, views: Mapping[View, Scores], settings: Settings, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, float]:
    """Return the matrix that turns unit velocities into phase-space coordinates, and its weight."""
    cells, near = probe(points, 2 * settings.n_neighbors, rng, run)  # wider, to see streams that nearly touch
    heading, weight = views["heading"].values, settings.phase_weight
    directions = unit(heading[cells])
    if weight is None:
        weight = estimate_phase_weight(directions, unit(heading[near.neighbors]), rng)
        if "spliced" in views:  # velocities from neighbour averages cannot tell overlapping streams apart
            weight = min(weight, MOST_PHASE_FROM_SPLICING)
    radius = np.median(near.lengths[:, : settings.n_neighbors][:, -1])
    axes = np.linalg.svd(directions, full_matrices=False)[2][:PHASE_DIMENSIONS].T
    return (axes * weight * radius).astype(np.float32), weight


def phase_space(
    views: Mapping[View, Scores],
    connectivities: sp.spmatrix | None,
    settings: Settings,
    rng: np.random.Generator,
    run: Runtime,
    stretched: NDArray | None = None,
    graph: Graph | None = None,
) -> PhaseSpace:
    """Join the views, and find each cell's neighbours, unless a `graph` has them.

    A user's `connectivities` (n, n) or representation decides who is near whom. Velocities then have no say unless
    `phase_weight` is set, since they differ between batches too. `stretched` (n, 2) are coordinates to add to those of
    expression, in units of their spread.
    """
    views, positions = dict(views), views["positions"]
    if settings.kernel == "adaptive":  # a neighbourhood that holds most of a small sample has no direction
        settings = replace(settings, n_neighbors=min(settings.n_neighbors, max(4, len(positions.values) // 6)))
    transforms: dict[View, NDArray] = {"positions": identity(positions)}
    if unsmoothed := views.get("unsmoothed"):  # smoothed expression alone beads up, and rings break between the beads
        blur = np.clip(FEW_CELLS / len(positions.values), 1, 5) ** 0.7  # among few cells, averages lose more detail
        factor = settings.unsmoothed_weight * blur * rms(positions.values) / rms(unsmoothed.values)
        transforms["unsmoothed"] = identity(unsmoothed, factor)
    if connectivities is not None:
        # Averages over neighbours from every batch no longer show the cell's own batch.
        graph = graph_from_matrix(connectivities, settings.n_neighbors)
        views["averaged"] = Scores(graph.average(phase_points(views, transforms), 2))
        transforms = {"averaged": identity(views["averaged"])}
    elif "representation" in views:
        transforms = {"representation": identity(views["representation"])}

    if stretched is not None:
        # The cell's own counts place it best: its neighbours so far were chosen with little regard to these axes.
        own = list(transforms)[-1]
        axes = np.linalg.lstsq(views[own].values, stretched)[0]
        scale = rms(stretched) * rms(phase_points(views, transforms)) / rms(views[own].values @ axes)
        transforms[own] = np.column_stack([transforms[own], scale * axes]).astype(np.float32)

    weight = 0.0
    if settings.phase_weight or (settings.phase_weight is None and "positions" in transforms):
        transforms["heading"], weight = _heading_transform(phase_points(views, transforms), views, settings, rng, run)
    points = phase_points(views, transforms)
    graph = neighbor_graph(points, settings.n_neighbors, rng, run) if graph is None else remeasured(graph, points, run)
    return PhaseSpace(views, transforms, points, graph, weight)
