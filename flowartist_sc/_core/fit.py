"""The whole method: from a prepared dataset to a map, its field, and a model that takes new cells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .anchors import anchor_diffusion_map, anchor_edge_lengths, choose_anchors
from .arrays import divide, rms
from .cellflow import CellFlow, Evidence, pooled_arrows
from .dataset import Prepared
from .distances import DiffusionDistances, Distances, geodesics
from .drift import evidence_from_coordinates, evidence_from_genes, expression_gradients
from .kernel import TUNE
from .model import Frame, Model
from .networks import VectorField, new_embedder, new_field
from .runtime import Runtime
from .settings import Settings
from .training import History, fit_field, train_together

SCALING_AXES = 8


@dataclass(frozen=True)
class Fit:
    """The cells' `flow`, the `history` of the losses, and the `model` if the map was learned too."""

    flow: CellFlow
    history: History
    model: Model | None = None


def _evidence(prepared: Prepared, layout: NDArray, run: Runtime) -> Evidence:
    space, matrices = prepared.space, prepared.dataset.matrices
    gradients = expression_gradients(layout, space.flow_positions, space.walk.graph, run)
    if prepared.kind == "coordinates":
        return evidence_from_coordinates(gradients, space.parts["heading"])
    flow = prepared.reductions["flow"]
    return evidence_from_genes(
        gradients, space.parts["heading"], flow, matrices["positions"], matrices["velocities"], run
    )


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


def fit_map(prepared: Prepared, settings: Settings, rng: np.random.Generator, run: Runtime) -> Fit:
    """Learn the map and its field together."""
    space, walk, n_components = prepared.space, prepared.space.walk, settings.n_components
    anchors = choose_anchors(space.points, rng, run, TUNE["anch"])
    centroids = anchors.centroids(space.points)
    diffusion_rng, path_rng = rng.spawn(2)
    diffusion, paths = run.map(
        lambda stage: stage(),
        [
            lambda: anchor_diffusion_map(
                walk, anchors, settings.n_eigenvectors, diffusion_rng, renormalize=settings.renormalize, tolerance=1e-2
            ),
            lambda: geodesics(anchor_edge_lengths(walk, anchors, centroids), anchors, centroids, path_rng),
        ],
        "diffusing",
    )

    gains, graph_features = [_gain(space.points, 1, TUNE["white"])], np.empty((len(anchors.cells), 0), dtype=np.float32)
    if settings.graph_input:
        blocks = diffusion.coordinates(time=4), paths.classical_scaling(SCALING_AXES)
        gains += [_gain(blocks[0], TUNE["wdiff"]), _gain(blocks[1], TUNE["wmds"])]
        graph_features = np.column_stack(blocks).astype(np.float32)
    features = np.column_stack([space.points, anchors.weights @ graph_features])
    shortcut = np.zeros((features.shape[1], n_components))
    if settings.graph_input:
        shortcut[-len(gains[-1]) :] = np.eye(len(gains[-1]), n_components)

    distances: Distances = paths
    if settings.distances == "diffusion":
        coordinates = diffusion.coordinates()
        distances = DiffusionDistances(anchors.weights @ (coordinates / rms(coordinates - coordinates.mean(axis=0))))
    xi = new_embedder(np.concatenate(gains), shortcut, rng).to(run.device)
    psi = new_field(n_components, settings.n_frequencies, rng).to(run.device)
    history = train_together(xi, psi, features, walk, distances, settings, rng, run)

    placed = xi.evaluate(features, run)
    del features
    center = placed.mean(axis=0)
    radius = rms(placed - center) or 1.0
    field_scale = radius if settings.n_frequencies or settings.finish_field else 1.0
    evidence = _evidence(prepared, placed / field_scale, run)
    if settings.finish_field:
        arrows, field_history = _finished(psi, placed / field_scale, evidence, rng, run)
        history |= field_history
    else:
        arrows = psi.evaluate(placed / field_scale, run)

    rotation = _upright(placed - center, arrows)
    frame = Frame(center, rotation * Frame.RADIUS / radius, field_scale, divide(rotation, rms(arrows)))
    confidence = evidence.confidence(arrows)
    flow = CellFlow(frame.positions(placed), frame.arrows(arrows), confidence, evidence.transformed(rotation))
    stored = {name: part[anchors.cells] for name, part in space.parts.items() if name not in ("flow", "speed")}
    stored |= {"graph": graph_features, "confidence": anchors.centroids(confidence)}
    return Fit(flow, history, Model(prepared.reductions, space.transforms, stored, xi.arrays(), psi.arrays(), frame))


def fit_field_on(
    layout: NDArray, prepared: Prepared, settings: Settings, rng: np.random.Generator, run: Runtime
) -> Fit:
    """Learn only the field, on a layout that is given."""
    centred = layout - layout.mean(axis=0)
    radius = rms(centred)
    evidence = _evidence(prepared, centred / radius, run)
    psi = new_field(layout.shape[1], settings.n_frequencies, rng).to(run.device)
    arrows, history = _finished(psi, centred / radius, evidence, rng, run)
    in_layout_units = divide(arrows, rms(arrows)) * radius / Frame.RADIUS
    return Fit(CellFlow(layout, in_layout_units, evidence.confidence(arrows), evidence), history)
