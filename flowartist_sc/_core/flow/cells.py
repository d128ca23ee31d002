"""The input of the method, and its first three steps: components, neighbours and the directed walk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import norm, unit
from ..compute.blocks import take_rows
from ..compute.matrices import Matrix
from ..compute.runtime import Runtime
from ..expression.components import Reduction, fit_flow, fit_geometry, fit_representation, fitting_rows
from ..expression.faults import check_values
from ..expression.scores import FlowSpace, Scores, View, project_view, project_views
from ..expression.values import Kind, ValueHints, read_values
from ..graph.anchors import Anchors, choose_anchors
from ..graph.edges import Graph
from ..graph.kernel import Walk, edge_cosines, flashlight_walk
from ..graph.phase_space import PhaseSpace, phase_space
from ..settings import Settings
from ..velocity.inputs import Neighborhood
from ..velocity.moments import SampledMoments, neighbor_means
from ..velocity.votes import Splicing
from .extension import extended, regressed

PROBE_CELLS = 1000


class VelocityData(NamedTuple):
    """The cells' `positions` and `velocities`, with cells as rows, and the `flow_genes` whose velocity counts.

    The `hints` are about the positions, which may be averages of the `unsmoothed` expression.
    Whoever has the `unsmoothed_scores` already passes them on. The neighbourhood, `near`, decides who is near whom.
    With `splicing`, the evidence for the arrows comes from those counts. Our own estimate has its `averaging_graph`.
    """

    positions: Matrix
    velocities: Matrix
    flow_genes: NDArray
    hints: ValueHints = ValueHints()
    unsmoothed: Matrix = None
    unsmoothed_scores: tuple[Reduction, Scores] | None = None
    near: Neighborhood = Neighborhood()
    splicing: Splicing | None = None
    averaging_graph: Graph | sp.csr_matrix | None = None

    @property
    def views(self) -> dict[View, Matrix]:
        """The matrices that can say who is near whom."""
        views: dict[View, Matrix] = {"positions": self.positions, "unsmoothed": self.unsmoothed}
        views["representation"] = self.near.representation
        return {view: matrix for view, matrix in views.items() if matrix is not None}


class Probe(NamedTuple):
    """A few `cells`, and their unit velocities over the genes of the flow: `rates` (cells, genes)."""

    cells: NDArray
    rates: NDArray


class Components(NamedTuple):
    """The `kind` of the positions, the reductions that were fitted, and what they make of every cell.

    If only a sample of the cells has velocities of its own, those are the `anchors`.
    """

    kind: Kind
    reductions: dict[View, Reduction]
    flow_reduction: Reduction
    views: dict[View, Scores]
    flow: FlowSpace
    probe: Probe
    anchors: Anchors | None


@dataclass(frozen=True)
class CellGraph:
    """The cells' `data`, their `components`, their phase `space`, and the `walk` on its graph.

    Velocities are compared with the steps between `flow_positions` (n, d), and the counts' votes with those between
    `spliced_positions` (n, d).
    """

    data: VelocityData
    components: Components
    space: PhaseSpace
    flow_positions: NDArray
    spliced_positions: NDArray
    walk: Walk
    fixed_anchors: Anchors | None = None

    @property
    def heading(self) -> NDArray:
        """Each cell's unit velocity (n, d) among the `flow_positions`."""
        return self.components.flow.heading

    def anchors(self, rng: np.random.Generator, run: Runtime) -> Anchors:
        """Choose the cells that stand for all."""
        return self.fixed_anchors or choose_anchors(self.space.points, rng, run)

    def gene_rates(self, cells: NDArray, run: Runtime) -> NDArray:
        """Read the unit velocities of some `cells` (ascending) over the genes of the flow."""
        positions, velocities = take_rows([self.data.positions, self.data.velocities], cells, run)
        return unit(self.components.flow_reduction.gene_velocities(positions, velocities))


def _varying(sample: NDArray) -> NDArray:
    """Return the columns that take more than one value; a gene that is NaN throughout takes none."""
    return np.flatnonzero(np.fmax.reduce(sample, axis=0) > np.fmin.reduce(sample, axis=0))


def flow_columns(positions: NDArray, velocities: NDArray, rows: NDArray, flow_genes: NDArray, kind: Kind) -> NDArray:
    """Check a sample of these `rows`, and return the columns in which velocities are compared with steps."""
    varying = _varying(positions)
    check_values("positions", positions, varying, rows, counts=kind == "counts")
    check_values("velocities", velocities, varying, rows, counts=False)
    if not len(varying):
        msg = "All cells have the same position: there is nothing to map."
        raise ValueError(msg)
    chosen = varying[flow_genes[varying]]
    moves = np.fmax.reduce(np.abs(velocities), axis=0)[chosen] > 0  # a gene that is NaN in some cells stays
    if not moves.any():
        msg = f"There is no velocity to draw: it is zero or NaN in all {len(chosen)} selected genes that vary."
        raise ValueError(msg)
    # A gene without velocity was not fitted; a coordinate without velocity stands still.
    return chosen if kind == "coordinates" else chosen[moves]


def reduce_genes(data: VelocityData, settings: Settings, rng: np.random.Generator, run: Runtime) -> Components:
    """Fit principal components to a sample of the cells, and apply them to all."""
    matrices = data.views
    if data.unsmoothed_scores or not settings.unsmoothed_weight:
        matrices.pop("unsmoothed", None)
    rows, seed = fitting_rows(data.positions.shape[0], len(data.flow_genes), rng), int(rng.integers(2**31))
    if is_sampled := isinstance(data.positions, SampledMoments):
        rows = data.positions.sample
    velocities, *sampled = take_rows([data.velocities, *matrices.values()], rows, run)
    samples = dict(zip(matrices, sampled, strict=True))
    positions, raw = samples["positions"], samples.get("unsmoothed")
    held = read_values(positions, data.hints, beside=raw)
    columns = flow_columns(positions, velocities, rows, data.flow_genes, held.kind)

    fits: dict[View, Callable[[], Reduction]] = {}
    if held.kind != "coordinates" and raw is not None and np.isfinite(raw).all() and len(genes := _varying(raw)):
        raw_held = read_values(raw, ValueHints(data.hints.from_splicing), lenient=True)
        fits["unsmoothed"] = partial(fit_geometry, raw, genes, raw_held, seed=seed)
    if "representation" in samples:
        fits["representation"] = partial(fit_representation, samples["representation"], rows, seed)
    fits["positions"] = partial(fit_geometry, positions, _varying(positions), held, seed=seed)
    flow_fit = partial(fit_flow, positions, velocities, columns, held, balance=settings.balance_genes, seed=seed)
    calls: list[Callable[[], Reduction]] = [*fits.values(), flow_fit]
    *fitted, flow_reduction = run.map(lambda fit: fit(), calls, "fitting components")
    reductions = dict(zip(fits, fitted, strict=True))

    applied, splicing, anchors = dict(reductions), data.splicing, None
    if is_sampled and data.unsmoothed_scores:
        views = {
            view: project_view(matrices[view], applied[view], run, view) for view in applied.keys() - {"positions"}
        }
        own, flow = project_views(
            {"positions": positions}, {"positions": applied["positions"]}, run, flow_reduction, velocities
        )
        averaged = neighbor_means(data.averaging_graph, data.unsmoothed_scores[1].values)
        views["positions"], flow, anchors = extended(own["positions"], flow, rows, averaged, run)
    else:
        if splicing and len(rows) == data.positions.shape[0]:
            matrices["spliced"], applied["spliced"] = splicing.spliced, splicing.model.geometry
        views, flow = project_views(matrices, applied, run, flow_reduction, data.velocities)
    if splicing and "spliced" not in views:
        basis = np.column_stack([views["positions"].values, flow.positions])
        views["spliced"] = Scores(regressed(basis, splicing.fitted, splicing.model.landmarks))
    views["heading"] = Scores(flow.heading)
    if data.unsmoothed_scores and settings.unsmoothed_weight:
        reductions["unsmoothed"], views["unsmoothed"] = data.unsmoothed_scores
    few = slice(None, None, 1 + len(rows) // PROBE_CELLS)
    probe = Probe(rows[few], unit(flow_reduction.gene_velocities(positions[few], velocities[few])))
    return Components(held.kind, reductions, flow_reduction, views, flow, probe, anchors)


def connect_cells(
    data: VelocityData,
    components: Components,
    settings: Settings,
    rng: np.random.Generator,
    run: Runtime,
    stretched: NDArray | None = None,
) -> CellGraph:
    """Find each cell's neighbours in phase space, and weigh the edges by the flashlight kernel."""
    anchors, flow, known = components.anchors if stretched is None else None, components.flow, None
    if anchors and isinstance(data.averaging_graph, Graph) and settings.n_neighbors == Settings.n_neighbors:
        known = data.averaging_graph  # large data do without a second search
    space = phase_space(components.views, data.near.graph, settings, rng, run, stretched, known)
    positions = [flow.positions, components.views["spliced"].values if data.splicing else flow.positions[:, :0]]
    if "positions" not in space.transforms:  # unless averaged, a step to another batch would follow the batch effect
        positions = [space.graph.average(each) for each in positions]
    cosines = edge_cosines(positions[0], flow.heading, space.graph, run)
    walk = flashlight_walk(space.graph, cosines, flow.speed * norm(flow.heading), settings, run)
    return CellGraph(data, components, space, positions[0], positions[1], walk, anchors)
