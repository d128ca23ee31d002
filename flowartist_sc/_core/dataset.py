"""The input of the method, and its reduction to the space that the kernel works in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .arrays import sample_rows, unit
from .blocks import take_rows
from .matrices import Matrix
from .motion import Splicing
from .projection import FLOW_DIMENSIONS, Reduction, check_values, fit_flow, fit_geometry, project
from .runtime import Runtime
from .settings import Settings
from .spaces import Space, build_space
from .values import COORDINATES, Kind, Values, read_values

SAMPLE_CELLS = (1000, 4000)
SAMPLE_VALUES = 10**7
PROBE_CELLS = 1000


@dataclass(frozen=True)
class Reduced:
    """A `reduction`, and the `parts` that `projection.project` made with it."""

    reduction: Reduction
    parts: dict[str, NDArray]


@dataclass(frozen=True)
class Dataset:
    """The `matrices` "positions", "velocities", and perhaps "unsmoothed" and "representation", with cells as rows.

    `flow_genes` marks the columns whose velocity counts. The representation, or else `connectivities`, decides who is
    near whom. `from_splicing` vouches that these are RNA counts, or were; `counts` overrides the guess. Whoever
    has reduced the `unsmoothed` matrix already passes that on, and it is not read again. With `splicing`, the evidence
    for the arrows comes from those counts. `smoothed` says that the positions are averages over neighbours, and `held`
    what they hold, if that is known.
    """

    matrices: dict[str, Matrix]
    flow_genes: NDArray
    connectivities: sp.spmatrix | None = None
    from_splicing: bool = False
    counts: bool | None = None
    unsmoothed: Reduced | None = None
    splicing: Splicing | None = None
    smoothed: bool = False
    held: Values | None = None

    @property
    def flow_matrices(self) -> dict[str, Matrix]:
        """The positions and velocities alone."""
        return {role: self.matrices[role] for role in ("positions", "velocities")}

    @property
    def n_cells(self) -> int:
        """Number of rows."""
        return self.matrices["positions"].shape[0]


class Probe(NamedTuple):
    """A few `cells`, and their unit velocities over the genes of the flow: `rates` (cells, genes)."""

    cells: NDArray
    rates: NDArray


@dataclass(frozen=True)
class Prepared:
    """A dataset, the `kind` of its positions, the `reductions` fitted to it and the `space` that they lead to."""

    dataset: Dataset
    kind: Kind
    reductions: dict[str, Reduction]
    space: Space
    probe: Probe


def _varying(sample: NDArray) -> NDArray:
    """Mark the columns that take more than one value; a gene that is NaN throughout takes none."""
    return np.fmax.reduce(sample, axis=0) > np.fmin.reduce(sample, axis=0)


def _moving_genes(velocities: NDArray) -> NDArray:
    """Mark the genes with a velocity. One that is NaN in some cells stays, or one NaN cell would remove them all."""
    return np.fmax.reduce(np.abs(velocities), axis=0) > 0


def fitting_rows(n_cells: int, n_genes: int, rng: np.random.Generator) -> NDArray:
    """Sample the cells that components are fitted on."""
    return sample_rows(n_cells, int(np.clip(SAMPLE_VALUES // n_genes, *SAMPLE_CELLS)), rng)


def fit_representation(sample: NDArray, rows: NDArray, seed: int) -> Reduction:
    """Centre and rotate a user's representation; only a very wide one loses anything."""
    columns = np.arange(sample.shape[1])
    check_values("representation", sample, columns, rows, counts=False)
    return fit_geometry(sample, columns, COORDINATES, seed=seed, n_axes=FLOW_DIMENSIONS)


def _fit_reductions(
    dataset: Dataset, settings: Settings, rng: np.random.Generator, run: Runtime
) -> tuple[Kind, dict[str, Reduction], Probe]:
    rows, seed = fitting_rows(dataset.n_cells, len(dataset.flow_genes), rng), int(rng.integers(2**31))
    samples = take_rows(dataset.matrices, rows, run)
    positions, velocities = samples["positions"], samples["velocities"]
    unsmoothed = samples.get("unsmoothed")
    held = dataset.held or read_values(
        positions,
        from_splicing=dataset.from_splicing,
        counts=dataset.counts,
        smoothed=dataset.smoothed,
        beside=unsmoothed,
    )
    kind = held.kind

    varying = _varying(positions)
    check_values("positions", positions, np.flatnonzero(varying), rows, counts=kind == "counts")
    check_values("velocities", velocities, np.flatnonzero(varying), rows, counts=False)
    if not varying.any():
        msg = "All cells have the same position: there is nothing to map."
        raise ValueError(msg)
    flow_genes = dataset.flow_genes & varying
    if not (moving := flow_genes & _moving_genes(velocities)).any():
        msg = f"There is no velocity to draw: it is zero or NaN in all {flow_genes.sum()} selected genes that vary."
        raise ValueError(msg)
    # A gene without velocity was not fitted; a coordinate without velocity stands still.
    flow_columns = np.flatnonzero(flow_genes if kind == "coordinates" else moving)

    fits: dict[str, Callable[[], Reduction]] = {
        "positions": lambda: fit_geometry(positions, np.flatnonzero(varying), held, seed=seed),
        "flow": lambda: fit_flow(positions, velocities, flow_columns, held, balance=settings.balance_genes, seed=seed),
    }
    if "representation" in samples:
        fits["representation"] = lambda: fit_representation(samples["representation"], rows, seed)
    if (
        kind != "coordinates"
        and unsmoothed is not None
        and np.isfinite(unsmoothed).all()
        and _varying(unsmoothed).any()
    ):
        raw = read_values(unsmoothed, from_splicing=dataset.from_splicing, role="unsmoothed", lenient=True)
        fits["unsmoothed"] = lambda: fit_geometry(unsmoothed, np.flatnonzero(_varying(unsmoothed)), raw, seed=seed)
    reductions = dict(zip(fits, run.map(lambda fit: fit(), list(fits.values()), "fitting components"), strict=True))
    few = slice(None, None, 1 + len(rows) // PROBE_CELLS)
    return kind, reductions, Probe(rows[few], unit(reductions["flow"].gene_velocities(positions[few], velocities[few])))


def prepare(dataset: Dataset, settings: Settings, rng: np.random.Generator, run: Runtime) -> Prepared:
    """Reduce the genes, find neighbours and weigh them: everything before the embedding."""
    if dataset.unsmoothed or not settings.unsmoothed_weight:
        matrices = {role: matrix for role, matrix in dataset.matrices.items() if role != "unsmoothed"}
        dataset = replace(dataset, matrices=matrices)
    kind, reductions, probe = _fit_reductions(dataset, settings, rng, run)
    needed = {role: matrix for role, matrix in dataset.matrices.items() if role in ("velocities", *reductions)}
    if splicing := dataset.splicing:
        parts = project(
            {**needed, "spliced": splicing.spliced}, {**reductions, "spliced": splicing.model.geometry}, run
        )
    else:
        parts = project(needed, reductions, run)
    if dataset.unsmoothed and settings.unsmoothed_weight:
        reductions["unsmoothed"], parts = dataset.unsmoothed.reduction, parts | dataset.unsmoothed.parts
    return Prepared(dataset, kind, reductions, build_space(parts, dataset.connectivities, settings, rng, run), probe)
