"""Each cell's own drift on a map, and how much of it chance would give."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from .arrays import divide, norm, unit
from .blocks import Matrix, map_blocks
from .cellflow import Evidence
from .kernel import TUNE, unit_steps
from .neighbors import Graph
from .projection import Reduction
from .runtime import Runtime


def expression_gradients(layout: NDArray, flow_positions: NDArray, graph: Graph, run: Runtime) -> NDArray:
    """How expression changes along each axis of the map, over each cell's neighbours: (n, c, d) in flow space.

    Its product with a velocity is, to first order in beta, the flashlight walk's mean step minus that of a walk blind
    to velocity. Without that subtraction arrows lean towards dense regions and turn back at tips.
    """
    on_device = run.tensor(flow_positions)
    gradients = np.empty((*layout.shape, flow_positions.shape[1]), dtype=np.float32)

    def fill(rows: slice) -> tuple[()]:
        neighbors, present = graph.neighbors[rows], np.isfinite(graph.lengths[rows, :, None])
        count = present.sum(axis=1, keepdims=True)
        steps = layout[neighbors] - layout[rows, None]
        lengths = norm(steps)[..., None]
        steps = divide(
            steps, lengths + TUNE["soft"] * divide(lengths.sum(axis=1, keepdims=True), count)
        )  # long jumps must not rule
        steps = divide((steps - divide(steps.sum(axis=1, keepdims=True), count)) * present, count)
        changes = unit_steps(on_device, rows, run.tensor(neighbors))
        gradients[rows] = (run.tensor(steps.transpose(0, 2, 1)) @ changes).cpu().numpy()
        return ()

    run.map_rows(fill, len(layout), "following expression along the map", 256)
    return gradients


def _outer_products(terms: NDArray) -> NDArray:
    return np.einsum("nag,nbg->nab", terms, terms)


def _sign_flip_covariance(flow: Reduction, blocks: dict[str, NDArray]) -> NDArray:
    gradients = blocks["gradients"]
    by_gene = (gradients.reshape(-1, gradients.shape[2]) @ flow.loadings.T).reshape(*gradients.shape[:2], -1)
    by_gene *= unit(flow.gene_velocities(blocks["positions"], blocks["velocities"]))[:, None]
    return _outer_products(by_gene)


def evidence_from_genes(
    gradients: NDArray, heading: NDArray, flow: Reduction, positions: Matrix, velocities: Matrix, run: Runtime
) -> Evidence:
    """Return the drift, and its covariance if each gene's velocity had a random sign."""
    matrices = {"positions": positions, "velocities": velocities, "gradients": gradients}
    covariance = map_blocks(partial(_sign_flip_covariance, flow), matrices, run, "weighing the evidence")
    return Evidence(np.einsum("ncd,nd->nc", gradients, heading), covariance, len(flow.columns))


def evidence_from_coordinates(gradients: NDArray, heading: NDArray) -> Evidence:
    """Return the drift, and its covariance if the velocities were turned at random: coordinates have no genes."""
    dimensions = heading.shape[1]
    covariance = _outer_products(gradients) * (norm(heading) ** 2 / dimensions)[:, None, None]
    return Evidence(np.einsum("ncd,nd->nc", gradients, heading), covariance, dimensions)
