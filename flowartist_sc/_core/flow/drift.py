"""Each cell's own drift on a map, and how much of it chance would give."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import diffused, divide, dot, norm, unit
from ..compute.blocks import map_blocks
from ..compute.runtime import Runtime
from ..expression.components import Reduction
from ..graph.anchors import Anchors
from ..graph.edges import Graph
from ..graph.kernel import steps_to
from ..velocity.votes import motion_on_map
from .cells import CellGraph
from .evidence import Evidence

TIP_STEPS = 20


def expression_gradients(
    layout: NDArray, flow_positions: NDArray, graph: Graph, cells: NDArray, run: Runtime
) -> NDArray:
    """How expression changes along each axis of the map, over the neighbours of some `cells`: (cells, c, d).

    Its product with a velocity is, in effect, the flashlight walk's mean step minus that of a walk blind
    to velocity. Without that subtraction arrows lean towards dense regions and turn back at tips.
    """
    on_device = run.tensor(flow_positions)
    gradients = np.empty((len(cells), layout.shape[1], flow_positions.shape[1]), dtype=np.float32)

    def fill(block: slice) -> tuple[()]:
        rows = cells[block]
        neighbors, present = graph.neighbors[rows], np.isfinite(graph.lengths[rows, :, None])
        count = present.sum(axis=1, keepdims=True)
        steps = layout[neighbors] - layout[rows, None]
        lengths = norm(steps)[..., None]
        steps = divide(steps, lengths + divide(lengths.sum(axis=1, keepdims=True), count))  # long jumps must not rule
        steps = divide((steps - divide(steps.sum(axis=1, keepdims=True), count)) * present, count)
        changes, sizes = steps_to(on_device, run.tensor(rows), run.tensor(neighbors))
        covariance = (run.tensor(steps.transpose(0, 2, 1)) @ changes).cpu().numpy()
        gradients[block] = divide(covariance, sizes.mean(dim=1).cpu().numpy()[:, None, None])
        return ()

    run.map_rows(fill, len(cells), "following expression along the map", 256)
    return gradients


def _outer_products(terms: NDArray) -> NDArray:
    return np.einsum("nag,nbg->nab", terms, terms)


def _support_by_gene(
    flow: Reduction, positions: NDArray, velocities: NDArray, gradients: NDArray
) -> tuple[NDArray, NDArray]:
    terms = (gradients.reshape(-1, gradients.shape[2]) @ flow.loadings.T).reshape(*gradients.shape[:2], -1)
    # Only the gradient carries the genes' weights here: with both weighted, a few quiet genes would hold every vote.
    terms *= unit(flow.gene_velocities(positions, velocities))[:, None]
    return terms.sum(axis=2), _outer_products(terms)


def _estimated_drift(drift: NDArray, votes: NDArray, graph: Graph, anchors: Anchors) -> NDArray:
    """Average two readings of our estimate: its `drift` weighs genes by their swing, its `votes` by their noise.

    The very end of a trajectory has no loop to close, so a faint drift that opposes its surroundings yields to them.
    """
    sizes = graph.average(norm(np.stack([drift, votes], axis=1)), 2)
    drift = (drift + votes * divide(*sizes.T)[:, None]) / 2
    near = anchors.centroids(graph.average(drift))
    wide = diffused(anchors.walk(graph), near, TIP_STEPS)
    yields = (dot(near, wide) < 0) & (norm(wide) > norm(near) / 2)
    return np.where(yields[anchors.home, None], wide[anchors.home], drift)


def gather_evidence(cell_graph: CellGraph, layout: NDArray, anchors: Anchors, run: Runtime) -> Evidence:
    """Measure each cell's drift on `layout`, and its support against a null.

    The support is that of the counts, if the velocities come from splicing, and otherwise that of the velocities. The
    null gives each gene a random sign, which takes one more pass over the layers. Coordinates are turned at random.
    """
    flow = cell_graph.components.flow_reduction
    heading = cell_graph.heading
    gradients = expression_gradients(
        layout, cell_graph.flow_positions, cell_graph.walk.graph, np.arange(len(layout)), run
    )
    drift = np.einsum("ncd,nd->nc", gradients, heading)
    if splicing := cell_graph.data.splicing:
        chance = norm(gradients.reshape(len(layout), -1)) / np.sqrt(len(flow.columns))
        chance = np.maximum(chance, cell_graph.walk.graph.average(norm(drift)[:, None])[:, 0] / 2)
        gradients = expression_gradients(
            layout, cell_graph.spliced_positions, cell_graph.walk.graph, anchors.cells, run
        )
        counted = motion_on_map(splicing, gradients, cell_graph.walk.graph, anchors, run)
        if not splicing.is_audit:
            drift = _estimated_drift(drift, counted.own, cell_graph.walk.graph, anchors)
        n_genes = len(splicing.model.genes)
        return Evidence(drift, counted.support, counted.null_covariance, n_genes, counted.motion, chance)
    if cell_graph.components.kind == "coordinates":
        covariance = _outer_products(gradients) * (norm(heading) ** 2 / heading.shape[1])[:, None, None]
        return Evidence(drift, drift, covariance, heading.shape[1])
    matrices = [cell_graph.data.positions, cell_graph.data.velocities, gradients]
    support, covariance = map_blocks(partial(_support_by_gene, flow), matrices, run, "weighing the evidence")
    return Evidence(drift, support, covariance, len(flow.columns))
