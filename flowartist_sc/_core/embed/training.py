"""Train xi and psi together, and finish psi on the cells' drift."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor

from ..compute.arrays import divide, rms
from ..compute.runtime import Runtime
from ..graph.cycles import Cycle
from ..graph.kernel import Walk
from ..settings import Settings
from . import losses
from .networks import Embedder, VectorField
from .optimizer import History, minimize, one_cycle
from .targets import ELONGATED, Targets

HOPS_PER_BATCH = 64
PURE_RING_GAIN = 20  # the phases of a pure ring are known well enough to be kept closely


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


def _standardised(ring: NDArray, membership: NDArray) -> NDArray:
    """Prepare a batch of a cycle for `losses.cycle_loss`."""
    weights = divide(membership, membership.sum())
    ring = ring - weights @ ring
    ring = weights * ring / (np.sqrt(weights @ np.abs(ring) ** 2) or 1)
    return np.array([weights, ring.real, ring.imag])


def _ring_weight(cycle: Cycle) -> float:
    return cycle.membership.mean() * (1 + PURE_RING_GAIN * cycle.is_pure)


def _loss_weights(settings: Settings, targets: Targets) -> dict[str, float]:
    """Weigh the losses, and leave out those that are not worth their time."""
    paths, ring_weights = targets.paths, [_ring_weight(cycle) for cycle in targets.course.cycles]
    weights = {
        "distance": settings.distance_weight,
        "neighbors": settings.neighbor_weight,
        "flow": settings.flow_weight,
        "clearance": settings.clearance_weight * min(1, paths.stretch),
        "cycles": settings.ring_weight * sum(ring_weights),
        "continuity": settings.continuity_weight * paths.elongation * (paths.elongation > ELONGATED[0]),
        "smoothness": settings.smoothness_weight,
    }
    return {name: weight for name, weight in weights.items() if weight or name in ("distance", "flow")}


def _manifold_distances(
    targets: Targets, kind: str, rng: np.random.Generator
) -> Callable[[NDArray, NDArray], tuple[NDArray, NDArray]]:
    """Return D_manifold of Eq. 4: given cells and their neighbours, some reference cells and the distances to them."""
    anchors, paths = targets.anchors, targets.paths
    if kind == "geodesic":
        return lambda cells, _: (anchors.cells[paths.landmarks], paths.table[anchors.home[cells]])
    coordinates = targets.diffusion.coordinates()
    coordinates = anchors.weights @ (coordinates / rms(coordinates - coordinates.mean(axis=0)))

    def diffusion_distances(cells: NDArray, neighbors: NDArray) -> tuple[NDArray, NDArray]:
        references = np.concatenate([neighbors.ravel(), rng.integers(len(coordinates), size=neighbors.size)])
        return references, cdist(coordinates[cells], coordinates[references])

    return diffusion_distances


def train_together(
    xi: Embedder,
    psi: VectorField,
    features: NDArray,
    walk: Walk,
    targets: Targets,
    settings: Settings,
    rng: np.random.Generator,
    run: Runtime,
) -> History:
    """Train both networks in place, on batches of centres, their flow neighbours, reference cells and hops."""
    batches, walk = _batches(len(features), settings.batch_size, rng), walk.tempered(settings.layout_beta_share)
    manifold_distances, weights = (
        _manifold_distances(targets, settings.distances, rng),
        _loss_weights(settings, targets),
    )
    stress = losses.relative_stress if settings.stress == "relative" else losses.raw_stress
    repulsion, hops = settings.repulsion_for(len(features), targets.paths.elongation), targets.paths.hops
    n_hops = HOPS_PER_BATCH if "continuity" in weights else 0
    rings = [(targets.anchors.weights @ ring, members[targets.anchors.home]) for ring, members in targets.course.cycles]
    sizes = np.array([_ring_weight(cycle) for cycle in targets.course.cycles])

    def cycle_loss(centers: Tensor, cells: NDArray) -> Tensor:
        each = (
            losses.cycle_loss(centers, run.tensor(_standardised(ring[cells], members[cells])))
            for ring, members in rings
        )
        return torch.stack([*each]) @ run.tensor(sizes / sizes.sum())

    def next_losses() -> dict[str, Tensor]:
        cells = next(batches)
        neighbors = flow_neighbors(walk, cells, settings.n_flow_neighbors, rng)
        references, distances = manifold_distances(cells, neighbors)
        groups = [cells, neighbors.ravel(), references, *hops[rng.integers(len(hops), size=n_hops)].T]
        placed = xi(run.tensor(features.take(np.concatenate(groups), axis=0)))
        centers, ahead, far, hop_starts, hop_ends = placed.split([len(group) for group in groups])
        steps = ahead.view(*neighbors.shape, -1) - centers[:, None]
        drawn, target = losses.distances(centers, far), run.tensor(distances)
        # Through Fourier features psi's gradient would ripple the map. Their wavelengths follow the map's size.
        seen = placed.detach() / _radius(centers.detach()) if settings.n_frequencies else placed
        field = psi(seen[: len(cells)])

        terms: dict[str, Callable[[], Tensor]] = {
            "distance": lambda: stress(drawn, target),
            "neighbors": lambda: losses.neighbor_loss(centers, steps, repulsion),
            "flow": lambda: (
                losses.plain_flow_loss(steps, field)
                if settings.flow_loss == "plain"
                else losses.contrastive_flow_loss(centers, steps, field)
            ),
            "clearance": lambda: losses.clearance_loss(drawn, target),
            "cycles": lambda: cycle_loss(centers, cells),
            "continuity": lambda: losses.continuity_loss(hop_ends - hop_starts),
            "smoothness": lambda: losses.smoothness_loss(
                field, psi(seen[len(cells) :][: neighbors.size]).view(steps.shape)
            ),
        }
        return {name: terms[name]() for name in weights}

    n_steps, peak = settings.steps_for(len(features), targets.paths.elongation), settings.learning_rate
    rates = one_cycle(peak, n_steps) if settings.anneal else np.full(n_steps, peak)
    return minimize(next_losses, weights, [*xi.parameters(), *psi.parameters()], rates, run, "training the map")


def fit_field(psi: VectorField, positions: NDArray, arrows: NDArray, rng: np.random.Generator, run: Runtime) -> History:
    """Train psi in place to give `arrows` at `positions`."""
    inputs, targets, batches = run.tensor(positions), run.tensor(arrows), _batches(len(positions), 256, rng)

    def next_losses() -> dict[str, Tensor]:
        cells = run.tensor(next(batches))
        return {"field": losses.plain_flow_loss(targets[cells, None], psi(inputs[cells]))}

    rates = one_cycle(2e-2, int(120 * max(1, len(positions) / 20_000) ** 0.5))
    return minimize(next_losses, {"field": 1.0}, list(psi.parameters()), rates, run, "training the field")
