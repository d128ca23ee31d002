"""The spaces that the kernel works in: phase space says who is near whom, flow space which way is ahead."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .arrays import norm, rms, unit
from .kernel import Walk, edge_cosines, flashlight_walk
from .neighbors import graph_from_matrix, neighbor_graph, probe, remeasured
from .runtime import Runtime
from .settings import Settings

PHASE_DIMENSIONS = 16
MOST_PHASE_FROM_SPLICING = 0.55
EXPRESSION = ("positions", "unsmoothed")


@dataclass(frozen=True)
class Space:
    """The cells as the kernel sees them.

    `points` (n, p) join the `parts` named in `transforms`, each times its matrix. `parts` are what `projection.project`
    returns, and perhaps the expression "averaged" over a user's graph.
    """

    parts: dict[str, NDArray]
    transforms: dict[str, NDArray]
    points: NDArray
    flow_positions: NDArray
    walk: Walk
    phase_weight: float


def phase_points(parts: Mapping[str, NDArray], transforms: Mapping[str, NDArray]) -> NDArray:
    """Join the transformed parts; a velocity enters as its direction alone."""
    return np.column_stack(
        [(unit(parts[name]) if name == "heading" else parts[name]) @ transforms[name] for name in sorted(transforms)]
    )


def _scaled(part: NDArray, factor: float = 1) -> NDArray:
    return np.eye(part.shape[1], dtype=np.float32) * np.float32(factor)


def _expression_transforms(parts: Mapping[str, NDArray], unsmoothed_weight: float) -> dict[str, NDArray]:
    """Smoothed expression beads up, and rings break between the beads: join it with the unsmoothed."""
    transforms = {"positions": _scaled(parts["positions"])}
    if "unsmoothed" in parts:
        factor = unsmoothed_weight * rms(parts["positions"]) / rms(parts["unsmoothed"])
        transforms["unsmoothed"] = _scaled(parts["unsmoothed"], factor)
    return transforms


def estimate_phase_weight(directions: NDArray, neighbor_directions: NDArray, rng: np.random.Generator) -> float:
    """How much velocities tell neighbours apart: near zero if all agree, and if none agree beyond chance.

    It is high when some neighbours agree closely with a cell while the rest do not, as where two streams overlap.
    """
    agreement = np.einsum("nd,nkd->nk", directions, neighbor_directions)
    shape = max((directions.shape[1] - 1) / 2, 1e-3)  # cosines with random directions have a beta distribution
    accidental = (2 * rng.beta(shape, shape, agreement.shape) - 1) * norm(directions)[:, None]
    best, by_chance = (np.sort(cosines, axis=1)[:, -5:].mean() for cosines in (agreement, accidental))
    beyond_chance = np.clip(2 * (best - by_chance) / (1.001 - by_chance), 0, 1)
    return float(2.8 * beyond_chance * best**2 * (best - agreement.mean()))


def _heading_transform(
    geometry: NDArray, parts: Mapping[str, NDArray], settings: Settings, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, float]:
    """Return the matrix that turns unit velocities into phase-space coordinates, and its weight."""
    cells, near = probe(geometry, 2 * settings.n_neighbors, rng, run)  # wider, to see streams that nearly touch
    heading = parts["heading"]
    directions = unit(heading[cells])
    weight = settings.phase_weight
    if weight is None:
        weight = estimate_phase_weight(directions, unit(heading[near.neighbors]), rng)
        if "spliced" in parts:  # velocities from neighbour averages cannot tell overlapping streams apart
            weight = min(weight, MOST_PHASE_FROM_SPLICING)
    radius = np.median(near.lengths[:, : settings.n_neighbors][:, -1])
    axes = np.linalg.svd(directions, full_matrices=False)[2][:PHASE_DIMENSIONS].T
    return (axes * weight * radius).astype(np.float32), weight


def build_space(
    projected: Mapping[str, NDArray],
    connectivities: sp.spmatrix | None,
    settings: Settings,
    rng: np.random.Generator,
    run: Runtime,
    stretched: NDArray | None = None,
) -> Space:
    """Find each cell's neighbours and weigh them by the flashlight kernel.

    A user's `connectivities` (n, n) or "representation" decides who is near whom. Velocities then have no
    say unless `phase_weight` is set, since they differ between batches too. `stretched` (n, 2) are coordinates to
    add to those of expression, in units of their spread.
    """
    parts, graph = dict(projected), None
    if settings.kernel == "adaptive":  # a neighbourhood that holds most of a small sample has no direction
        settings = replace(settings, n_neighbors=min(settings.n_neighbors, max(4, len(parts["flow"]) // 6)))
    transforms = _expression_transforms(parts, settings.unsmoothed_weight)
    integrated = connectivities is not None or "representation" in parts
    if connectivities is not None:
        # Averages over neighbours from every batch no longer show the cell's own batch.
        graph = graph_from_matrix(connectivities, settings.n_neighbors)
        parts["averaged"] = graph.average(phase_points(parts, transforms), 2)
        transforms = {"averaged": _scaled(parts["averaged"])}
    elif integrated:
        transforms = {"representation": _scaled(parts["representation"])}

    if stretched is not None:
        # The cell's own counts place it best: its neighbours so far were chosen with little regard to these axes.
        name = list(transforms)[-1]
        axes = np.linalg.lstsq(parts[name], stretched)[0]
        scale = rms(stretched) * rms(phase_points(parts, transforms)) / rms(parts[name] @ axes)
        transforms[name] = np.column_stack([transforms[name], scale * axes]).astype(np.float32)

    weight = 0.0
    if settings.phase_weight or (settings.phase_weight is None and not integrated):
        geometry = phase_points(parts, transforms)
        transforms["heading"], weight = _heading_transform(geometry, parts, settings, rng, run)
    points = phase_points(parts, transforms)
    graph = neighbor_graph(points, settings.n_neighbors, rng, run) if graph is None else remeasured(graph, points, run)

    # Unless averaged, a step to another batch would mostly point along the batch effect.
    flow_positions = graph.average(parts["flow"]) if integrated else parts["flow"]
    if integrated and "spliced" in parts:
        parts["spliced"] = graph.average(parts["spliced"])
    cosines = edge_cosines(flow_positions, parts["heading"], graph, run)
    walk = flashlight_walk(graph, cosines, parts["speed"] * norm(parts["heading"]), settings, run)
    return Space(parts, transforms, points, flow_positions, walk, weight)
