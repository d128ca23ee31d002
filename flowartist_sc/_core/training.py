"""Train xi and psi together, and finish psi on the cells' drift."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import losses
from .cycles import Cycle
from .distances import Distances, Geodesics
from .kernel import Walk
from .networks import Embedder, VectorField
from .optimizer import History, minimize, one_cycle
from .runtime import Runtime
from .settings import Settings

HOPS_PER_BATCH = 64


def _batches(n_cells: int, size: int, rng: np.random.Generator) -> Iterator[NDArray]:
    """Deal out the cells in random order, again and again."""
    size = min(size, n_cells)
    while True:
        yield from rng.permutation(n_cells)[: n_cells - n_cells % size].reshape(-1, size)


def flow_neighbors(walk: Walk, cells: NDArray, n_best: int, rng: np.random.Generator) -> NDArray:
    """Return the `n_best` likeliest next cells (cells, j), as in the paper; for 0, one drawn from the walk."""
    probabilities = walk.probabilities[cells]
    if n_best:
        places = np.argsort(-probabilities, axis=1)[:, :n_best]
    else:
        cumulative = np.sqrt(probabilities).cumsum(axis=1)  # flattened, or neighbourhoods curl up into beads
        places = (cumulative < rng.random((len(cells), 1)) * cumulative[:, -1:]).sum(axis=1, keepdims=True)
    return walk.graph.neighbors[cells[:, None], places]


def _radius(points: Tensor) -> float:
    return float(torch.linalg.vector_norm(points - points.mean(dim=0))) / len(points) ** 0.5 or 1.0


def _flow_loss(kind: str, centers: Tensor, steps: Tensor, field: Tensor) -> Tensor:
    if kind == "contrastive":
        return losses.contrastive_flow_loss(centers, steps, field)
    return losses.scaled_flow_loss(steps, field) if kind == "scaled" else losses.plain_flow_loss(steps, field)


def _loss_weights(settings: Settings, paths: Geodesics, cycles: list[Cycle]) -> dict[str, float]:
    """Weigh the losses, and leave out those that are not worth their time."""
    weights = {
        "distance": settings.distance_weight,
        "neighbors": settings.neighbor_weight,
        "flow": settings.flow_weight,
        "clearance": settings.clearance_weight * min(1, paths.stretch),
        "cycles": settings.ring_weight * bool(cycles),
        "continuity": settings.continuity_weight * paths.thinness * (paths.thinness > 0.1),
        "smoothness": settings.smoothness_weight,
    }
    return {name: weight for name, weight in weights.items() if weight or name in ("distance", "flow")}


def train_together(
    xi: Embedder,
    psi: VectorField,
    features: NDArray,
    walk: Walk,
    distances: Distances,
    paths: Geodesics,
    cycles: list[Cycle],
    settings: Settings,
    rng: np.random.Generator,
    run: Runtime,
) -> History:
    """Train both networks in place, on batches of centres, their flow neighbours, reference cells and hops."""
    batches = _batches(len(features), settings.batch_size, rng)
    stress = losses.relative_stress if settings.stress == "relative" else losses.raw_stress
    weights = _loss_weights(settings, paths, cycles)
    n_steps, peak = settings.steps_for(len(features), paths.thinness), settings.learning_rate
    repulsion = settings.repulsion_for(len(features))
    n_hops = HOPS_PER_BATCH if "continuity" in weights else 0
    rings = [
        run.tensor(paths.anchors.weights @ np.column_stack([cycle.ring.real, cycle.ring.imag, cycle.membership]))
        for cycle in cycles
    ]

    def next_losses() -> dict[str, Tensor]:
        cells = next(batches)
        neighbors = flow_neighbors(walk, cells, settings.n_flow_neighbors, rng)
        references, target = distances.batch(cells, neighbors, rng)
        groups = [cells, neighbors.ravel(), references, *paths.hops[rng.integers(len(paths.hops), size=n_hops)].T]
        placed = xi(run.tensor(features.take(np.concatenate(groups), axis=0)))
        centers, ahead, far, hop_starts, hop_ends = placed.split([len(group) for group in groups])
        steps = ahead.view(*neighbors.shape, -1) - centers[:, None]
        # Waves in psi would ripple the map, and must keep their length relative to it as it grows.
        seen = placed.detach() / _radius(centers.detach()) if settings.n_frequencies else placed
        field = psi(seen[: len(cells)])

        drawn, wanted = losses.distances(centers, far), run.tensor(target)
        terms = {"distance": stress(drawn, wanted)}
        if "clearance" in weights:
            terms["clearance"] = losses.clearance_loss(drawn, wanted)
        if "cycles" in weights:
            in_batch = (ring[run.tensor(cells)] for ring in rings)
            each = [rows[:, 2].mean() * losses.cycle_loss(centers, rows[:, :2], rows[:, 2]) for rows in in_batch]
            terms["cycles"] = torch.stack(each).sum()
        if "neighbors" in weights:
            terms["neighbors"] = losses.neighbor_loss(centers, steps, repulsion)
        terms["flow"] = _flow_loss(settings.flow_loss, centers, steps, field)
        if n_hops:
            terms["continuity"] = losses.continuity_loss(hop_ends - hop_starts)
        if "smoothness" in weights:
            field_ahead = psi(seen[len(cells) : len(cells) + neighbors.size])
            terms["smoothness"] = losses.smoothness_loss(field, field_ahead.view(steps.shape))
        return terms

    rates = one_cycle(peak, n_steps) if settings.anneal else np.full(n_steps, peak)
    parameters = [*xi.parameters(), *psi.parameters()]
    return minimize(next_losses, weights, parameters, rates, run, "training the map")


def fit_field(psi: VectorField, positions: NDArray, arrows: NDArray, rng: np.random.Generator, run: Runtime) -> History:
    """Train psi in place to give `arrows` at `positions`."""
    inputs, targets, batches = run.tensor(positions), run.tensor(arrows), _batches(len(positions), 256, rng)

    def next_losses() -> dict[str, Tensor]:
        cells = run.tensor(next(batches))
        return {"field": losses.plain_flow_loss(targets[cells, None], psi(inputs[cells]))}

    rates = one_cycle(2e-2, int(120 * max(1, len(positions) / 20_000) ** 0.5))
    return minimize(next_losses, {"field": 1.0}, list(psi.parameters()), rates, run, "training the field")
