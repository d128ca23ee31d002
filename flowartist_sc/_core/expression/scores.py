"""Apply the fitted components to every cell, in one pass over the layers."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import exact_product, norm, unit
from ..compute.blocks import map_blocks, row_numbers
from ..compute.matrices import Matrix
from ..compute.runtime import Runtime
from .components import Reduction
from .faults import check_values
from .signature import signature, witness_genes

# The descriptions of a cell that can say who is near whom. These names are part of the stored format.
View = Literal["positions", "unsmoothed", "representation", "averaged", "heading", "spliced"]
EXPRESSION: tuple[View, ...] = ("positions", "unsmoothed")


class Scores(NamedTuple):
    """The cells' `values` (n, d) in one view.

    In expression they also have the root mean square of their genes' `z_scores` (n,), and in counts their `total` (n,).
    """

    values: NDArray
    z_scores: NDArray | None = None
    total: NDArray | None = None

    def of(self, cells: NDArray) -> "Scores":
        """Keep some cells."""
        return Scores(self.values[cells], *(None if column is None else column[cells] for column in self[1:]))


class FlowSpace(NamedTuple):
    """The cells' `positions` (n, d) among the velocity genes, and their unit velocity there, the `heading` (n, d).

    `speed` (n,) is the velocity's length over those genes, and `signature` (n,) a checksum of it.
    """

    positions: NDArray
    heading: NDArray
    speed: NDArray
    signature: NDArray


def _scores(view: View, reduction: Reduction, block: NDArray, rows: NDArray) -> Scores:
    check_values(view, block, reduction.columns, rows, counts=reduction.log)
    genes = reduction.gene_positions(block)
    values = exact_product(genes, reduction.loadings)
    if view not in EXPRESSION:
        return Scores(values)
    genes /= reduction.spread + 0.1 * (reduction.spread.mean() or 1)
    z_scores = norm(genes) / np.float32(genes.shape[1] ** 0.5)
    return Scores(values, z_scores, reduction.at_depth(block).sum(axis=1) if reduction.log else None)


def _flow_space(flow: Reduction, positions: NDArray, velocities: NDArray, rows: NDArray, is_filled: Any) -> FlowSpace:
    check_values("positions", positions, flow.columns, rows, counts=flow.log)
    check_values("velocities", velocities, flow.columns, rows, counts=False)
    rates = flow.gene_velocities(positions, velocities)
    rates *= is_filled
    return FlowSpace(
        exact_product(flow.gene_positions(positions), flow.loadings),
        exact_product(unit(rates * flow.weights), flow.loadings),
        norm(rates),
        signature(velocities, witness_genes(flow.columns)),
    )


def _project_block(
    reductions: Mapping[View, Reduction], flow: Reduction | None, rows: NDArray, *blocks: NDArray
) -> tuple[dict[View, Scores], FlowSpace | None]:
    by_view = dict(zip(reductions, blocks, strict=False))
    scores = {view: _scores(view, reductions[view], block, rows) for view, block in by_view.items()}
    if flow is None:
        return scores, None
    total = scores["unsmoothed"].total if "unsmoothed" in scores else None
    is_filled = True if total is None else total[:, None] > 0  # an empty cell's velocity is only its neighbours'
    return scores, _flow_space(flow, by_view["positions"], blocks[-1], rows, is_filled)


def project_views(
    matrices: Mapping[View, Matrix],
    reductions: Mapping[View, Reduction],
    run: Runtime,
    flow: Reduction | None = None,
    velocities: Matrix = None,
) -> tuple[dict[View, Scores], FlowSpace]:
    """Return the scores of each view that has a reduction; with a `flow` reduction, also the cells' flow space."""
    read = [matrices[view] for view in reductions] + ([] if flow is None else [velocities])
    return map_blocks(partial(_project_block, reductions, flow), [row_numbers(read[0]), *read], run, "reducing genes")


def project_view(matrix: Matrix, reduction: Reduction, run: Runtime, view: View = "positions") -> Scores:
    """Return the scores of one matrix."""
    return project_views({view: matrix}, {view: reduction}, run)[0][view]
