"""The whole method: from a prepared dataset to a map, its field, and a model that takes new cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .anchors import Anchors, anchor_diffusion_map, anchor_edge_lengths, choose_anchors
from .arrays import divide, rms
from .cellflow import CellFlow, Evidence, pooled_arrows
from .dataset import Prepared
from .diffusion import DiffusionMap
from .distances import DiffusionDistances, Distances, Geodesics, geodesics
from .drift import gather_evidence
from .model import Frame, Model
from .networks import Embedder, VectorField, new_embedder, new_field
from .optimizer import History
from .runtime import Runtime
from .settings import Settings
from .spaces import Space
from .training import fit_field, train_together

SCALING_AXES = 8


@dataclass(frozen=True)
class Fit:
    """The cells' `flow`, the `history` of the losses, and the `model` if the map was learned too."""

    flow: CellFlow
    history: History
    model: Model | None = None


def _gain(block: NDArray, weight: float, whitening: float = 0) -> NDArray:
    """Factors that give a block of xi's inputs a set size, and even out its columns by the power `whitening`."""
    spread = np.sqrt(np.einsum("nd,nd->d", block, block, dtype=np.float64) / len(block))
    gain = (spread + 0.02 * np.linalg.norm(spread) + 1e-300) ** -whitening
    return divide(2 * weight * gain, np.linalg.norm(spread * gain))


def _upright(layout: NDArray, arrows: NDArray) -> NDArray:
    """Return the rotation that lays the long axis flat, with the net flow to the right and the heavier tail up."""
    axes = np.linalg.eigh(np.cov(layout.T))[1][:, ::-1]
    lean = ((layout @ axes) ** 3).mean(axis=0)
    lean[0] = arrows.mean(axis=0) @ axes[:, 0]
    return axes * np.where(lean < 0, -1, 1)


def _finished(
    psi: VectorField, layout: NDArray, evidence: Evidence, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, History]:
    history = fit_field(psi, layout, pooled_arrows(layout, evidence.drift), rng, run)
    return psi.evaluate(layout, run), history


def _global_structure(
    space: Space, anchors: Anchors, settings: Settings, rng: np.random.Generator, run: Runtime
) -> tuple[DiffusionMap, Geodesics]:
    """Compute the anchors' diffusion map and shortest paths, side by side."""
    centroids, (diffusion_rng, path_rng) = anchors.centroids(space.points), rng.spawn(2)
    stages: list[Callable[[], Any]] = [
        lambda: anchor_diffusion_map(
            space.walk,
            anchors,
            settings.n_eigenvectors,
            diffusion_rng,
            renormalize=settings.renormalize,
            tolerance=1e-2,
        ),
        lambda: geodesics(anchor_edge_lengths(space.walk, anchors, centroids), anchors, centroids, path_rng),
    ]
    diffusion, paths = run.map(lambda stage: stage(), stages, "diffusing")
    return diffusion, paths


def _start_embedder(
    points: NDArray, diffusion: DiffusionMap, paths: Geodesics, settings: Settings, rng: np.random.Generator
) -> tuple[Embedder, NDArray]:
    """Return xi, and the anchors' graph features that it reads after their points. With those it starts as the MDS."""
    gain, c = _gain(points, 1, whitening=0.5), settings.n_components
    if settings.graph_input:
        blocks = [diffusion.coordinates(time=4), np.roll(paths.classical_scaling(SCALING_AXES), -c, axis=1)]
        gain = np.concatenate([gain, _gain(blocks[0], 1.5), _gain(blocks[1], 1)])
    else:
        blocks = [np.zeros((len(paths.table), c))]
        gain = np.concatenate([gain, np.zeros(c)])
    return new_embedder(gain, c, rng), np.column_stack(blocks).astype(np.float32)


def fit_map(prepared: Prepared, settings: Settings, rng: np.random.Generator, run: Runtime) -> Fit:
    """Learn the map and its field together."""
    # A map must hold a cell near those behind it too, so it follows a gentler walk than the one that is exported.
    space = replace(prepared.space, walk=prepared.space.walk.tempered(settings.layout_beta_share))
    anchors = choose_anchors(space.points, rng, run)
    diffusion, paths = _global_structure(space, anchors, settings, rng, run)
    distances: Distances = paths
    if settings.distances == "diffusion":
        coordinates = diffusion.coordinates()
        distances = DiffusionDistances(anchors.weights @ (coordinates / rms(coordinates - coordinates.mean(axis=0))))

    xi, graph_features = _start_embedder(space.points, diffusion, paths, settings, rng)
    xi, psi = xi.to(run.device), new_field(settings.n_components, settings.n_frequencies, rng).to(run.device)
    features = np.ascontiguousarray(np.column_stack([space.points, anchors.weights @ graph_features]))
    history = train_together(xi, psi, features, space.walk, distances, paths, settings, rng, run)

    placed = xi.evaluate(features, run)
    del features
    center = placed.mean(axis=0)
    radius = rms(placed - center) or 1.0
    field_scale = radius if settings.n_frequencies or settings.finish_field else 1.0
    evidence = gather_evidence(prepared, placed / field_scale, anchors, run)
    if settings.finish_field:
        arrows, field_history = _finished(psi, placed / field_scale, evidence, rng, run)
        history |= field_history
    else:
        arrows = psi.evaluate(placed / field_scale, run)

    rotation = _upright(placed - center, arrows)
    frame = Frame(center, rotation * Frame.RADIUS / radius, field_scale, divide(rotation, rms(arrows)))
    confidence = evidence.confidence(arrows)
    flow = CellFlow(frame.positions(placed), frame.arrows(arrows), confidence, evidence.transformed(rotation))
    stored = {
        name: part[anchors.cells] for name, part in space.parts.items() if name not in ("flow", "speed", "spliced")
    }
    stored |= {"graph": graph_features, "confidence": anchors.centroids(confidence)}
    return Fit(flow, history, Model(prepared.reductions, space.transforms, stored, xi.arrays(), psi.arrays(), frame))


def fit_field_on(
    layout: NDArray, prepared: Prepared, settings: Settings, rng: np.random.Generator, run: Runtime
) -> Fit:
    """Learn only the field, on a layout that is given."""
    centred = layout - layout.mean(axis=0)
    radius = rms(centred)
    evidence = gather_evidence(prepared, centred / radius, choose_anchors(prepared.space.points, rng, run), run)
    psi = new_field(layout.shape[1], settings.n_frequencies, rng).to(run.device)
    arrows, history = _finished(psi, centred / radius, evidence, rng, run)
    in_layout_units = divide(arrows, rms(arrows)) * radius / Frame.RADIUS
    return Fit(CellFlow(layout, in_layout_units, evidence.confidence(arrows), evidence), history)
