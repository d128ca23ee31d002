"""The whole method, step by step. docs/method.md has the same steps in words."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compute.arrays import divide, rms
from .compute.runtime import Runtime
from .embed.model import MapTransform, Model, Reference
from .embed.networks import new_embedder, new_field
from .embed.optimizer import History
from .embed.orientation import upright
from .embed.targets import find_targets, hidden_cycle, hidden_motion
from .embed.training import fit_field, train_together
from .expression.scores import Scores, View
from .flow.cellflow import CellFlow, pooled_arrows
from .flow.cells import CellGraph, VelocityData, connect_cells, reduce_genes
from .flow.drift import gather_evidence
from .settings import Settings


class LearnedFlow(NamedTuple):
    """The cells' `flow`, the `cell_graph` behind it, the losses' `history`, and the `model` if the map was learned."""

    flow: CellFlow
    cell_graph: CellGraph
    history: History
    model: Model | None = None


def build_graph(data: VelocityData, settings: Settings, rng: np.random.Generator, run: Runtime) -> CellGraph:
    """Take the steps that need no map."""
    return connect_cells(data, reduce_genes(data, settings, rng, run), settings, rng, run)


def learn_map(data: VelocityData, settings: Settings, rng: np.random.Generator, run: Runtime) -> LearnedFlow:
    """Learn the map and its field together."""
    # 1. Reduce the genes to components.
    components = reduce_genes(data, settings, rng, run)

    # 2, 3. Find neighbours, and weigh the edges by the flashlight kernel (Eq. 3): the walk P_d (Eq. 1).
    cell_graph = connect_cells(data, components, settings, rng, run)

    # 4. Find what the map should keep: the diffusion map of P_sd (Eq. 2), distances along the flow, and cycles.
    targets = find_targets(cell_graph, settings, rng, run)
    if (hidden := hidden_motion(cell_graph, targets, settings)) is not None:
        cell_graph = connect_cells(data, components, settings, rng, run, settings.cycle_weight * hidden)
        targets = find_targets(cell_graph, settings, rng, run)
        targets.course.cycles.append(hidden_cycle(cell_graph.space, hidden, targets.anchors))
        if settings.repulsion is None:  # the width of a stretched ring is noise, and needs no room
            settings = replace(settings, repulsion=settings.repulsion_for(len(hidden)) * (1 - 0.98 * rms(hidden)))
    space, anchors = cell_graph.space, targets.anchors

    # 5. Train the embedder xi and the field psi together (Eqs. 4 and 5).
    blocks = targets.graph_features(settings)
    graph_features = np.column_stack(blocks).astype(np.float32)
    features = np.ascontiguousarray(np.column_stack([space.points, anchors.weights @ graph_features]))
    xi = new_embedder([space.points[anchors.cells], *blocks], settings.n_components, rng).to(run.device)
    psi = new_field(settings.n_components, settings.n_frequencies, rng).to(run.device)
    history = train_together(xi, psi, features, cell_graph.walk, targets, settings, rng, run)
    placed = xi.evaluate(features, run)
    center = placed.mean(axis=0)
    radius = rms(placed - center) or 1.0
    field_scale = radius if settings.n_frequencies or settings.finish_field else 1.0
    layout = placed / field_scale

    # 6, 7. Measure each cell's drift and the evidence for it, and finish psi on that drift.
    evidence = gather_evidence(cell_graph, layout, anchors, run)
    if settings.finish_field:
        history |= fit_field(psi, layout, pooled_arrows(layout, evidence.drift), rng, run)
    arrows = psi.evaluate(layout, run)
    confidence = evidence.confidence(arrows)

    # 8. Turn the map upright, and keep what new cells need.
    rotation = upright(
        placed - center, arrows, space.views["positions"].values, components.reductions["positions"].loadings
    )
    to_map = MapTransform(center, rotation * MapTransform.RADIUS / radius, field_scale, divide(rotation, rms(arrows)))
    flow = CellFlow(to_map.positions(placed), to_map.arrows(arrows), confidence, evidence.transformed(rotation))
    views: dict[View, Scores] = {
        view: scores.of(anchors.cells) for view, scores in space.views.items() if view != "spliced"
    }
    reference = Reference(views, graph_features, anchors.centroids(confidence), targets.course.dead_ends)
    networks = xi.arrays(), psi.arrays()
    model = Model(components.reductions, components.flow_reduction, space.transforms, reference, *networks, to_map)
    return LearnedFlow(replace(flow, dead_ends=targets.course.dead_ends[anchors.home]), cell_graph, history, model)


def learn_field(
    layout: NDArray, data: VelocityData, settings: Settings, rng: np.random.Generator, run: Runtime
) -> LearnedFlow:
    """Learn only the field, on a layout that is given: steps 1 to 3, 6 and 7."""
    cell_graph, centred = build_graph(data, settings, rng, run), layout - layout.mean(axis=0)
    scaled = centred / rms(centred)
    evidence = gather_evidence(cell_graph, scaled, cell_graph.anchors(rng, run), run)
    psi = new_field(layout.shape[1], settings.n_frequencies, rng).to(run.device)
    history = fit_field(psi, scaled, pooled_arrows(scaled, evidence.drift), rng, run)
    arrows = psi.evaluate(scaled, run)
    in_layout_units = divide(arrows, rms(arrows)) * rms(centred) / MapTransform.RADIUS
    return LearnedFlow(CellFlow(layout, in_layout_units, evidence.confidence(arrows), evidence), cell_graph, history)
