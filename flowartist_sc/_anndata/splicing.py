"""Choose genes and average their counts over neighbours, without touching the user's object."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import edge_matrix, sample_rows
from .._core.blocks import take_rows
from .._core.counts import Counts, depth_scale, empty_cells, normalized_genes, tally
from .._core.dataset import SAMPLE_CELLS, Reduced, fit_representation, fitting_rows
from .._core.matrices import Matrix, dense
from .._core.moments import BYTES_PER_VALUE, moments, neighbor_weights
from .._core.neighbors import Graph, neighbor_graph
from .._core.projection import fit_geometry, project
from .._core.runtime import Runtime, require_memory
from .._core.tasks import on_cluster
from .._core.values import COUNTS, Values, read_values
from .._lazy import importing_quietly
from . import layers
from .pairs import Pair

MIN_SHARED_COUNTS = 20
MOST_DROPLETS = 0.2
N_GENES = 2000
N_NEIGHBORS = 30
PROBED_VALUES = 2 * 10**6
SEED = 0  # the estimate is a property of the counts, and the same for every seed of the map


class UnusableCountsError(ValueError):
    """The counts are too few, or are not counts."""


@dataclass(frozen=True)
class Neighborhood:
    """Who is near whom, if the user says so: a `graph`, or else a `representation`.

    `is_chosen` if an argument says so, and not the object.
    """

    graph: sp.spmatrix | None = None
    representation: Matrix | None = None
    is_chosen: bool = False


@dataclass(frozen=True)
class Selection:
    """A `pair` with its `spliced` and `unspliced` counts, the `genes` worth reading, and a `sample` of the spliced."""

    pair: Pair
    spliced: Counts
    unspliced: Counts
    genes: NDArray
    sample: sp.csr_array


def _most_variable(sample: sp.csr_array) -> NDArray:
    n_cells, n_genes = sample.shape
    # On sparse cells, scanpy would first compile for seconds.
    few = dense(sample[fitting_rows(n_cells, n_genes, np.random.default_rng(SEED))])
    with importing_quietly(), warnings.catch_warnings(action="ignore"):
        import scanpy as sc

        found = sc.pp.highly_variable_genes(AnnData(np.log1p(few)), n_top_genes=N_GENES, inplace=False)
    return found["highly_variable"].to_numpy()


def pair_values(
    adata: AnnData, pair: Pair, samples: list[Matrix], rows: NDArray, run: Runtime, *, counts: bool | None
) -> list[Values]:
    """Say what both matrices hold, from `samples` of their `rows`. Averages are read beside their counts."""
    few = slice(None, None, 1 + min(len(rows) * adata.n_vars // PROBED_VALUES, len(rows) // 32))
    roles = {"spliced": pair.spliced[0], "unspliced": pair.unspliced}
    raw = {role: found.read(adata) for role, place in roles.items() if (found := layers.find_unsmoothed(adata, place))}
    beside = take_rows(raw, rows[few], run) if raw else {}
    return [
        read_values(
            dense(sample[few]),
            from_splicing=True,
            counts=counts,
            smoothed=pair.smoothed,
            beside=beside.get(role),
            role=role,
        )
        for role, sample in zip(roles, samples, strict=True)
    ]


def _refuse_other_scales(pair: Pair, values: list[Values]) -> None:
    for place, found in zip((pair.spliced[0], pair.unspliced), values, strict=True):
        if found.kind != "counts":
            looks = "rescaled gene by gene" if found.is_rescaled else "log-transformed"
            msg = (
                f"{place} looks {looks}, which would give wrong velocities. Put counts in the layers 'spliced' and "
                "'unspliced', or pass `counts=True` if these are counts."
            )
            raise UnusableCountsError(msg)


def select_genes(
    adata: AnnData, pair: Pair, run: Runtime, *, wanted: NDArray | None = None, is_counts: bool | None = None
) -> Selection:
    """Check and total the counts, and choose the most variable of the genes that have enough, and those `wanted`."""
    matrices = {role: place.read(adata) for role, place in pair.places.items()}
    if not (pair.smoothed or all(map(on_cluster, matrices.values()))):
        require_memory(
            2 * BYTES_PER_VALUE * adata.n_obs * min(adata.n_vars, N_GENES),
            f"Estimating velocities for {adata.n_obs:,} cells",
            "Keep fewer genes, or use dask layers on a cluster.",
        )
    rows = sample_rows(adata.n_obs, max(SAMPLE_CELLS), np.random.default_rng(SEED))
    found = tally(matrices, rows, run)
    too_little = f"Too little signal to estimate velocities from {pair}"
    if np.count_nonzero(found.shared.all(axis=0)) < 2:
        msg = f"{too_little}: fewer than two genes have both kinds of counts in any cell."
        raise UnusableCountsError(msg)
    values = pair_values(adata, pair, list(found.samples), rows, run, counts=is_counts)
    _refuse_other_scales(pair, values)

    empty = empty_cells(found.totals[:, 0], values[0])
    if (droplets := np.mean(empty & (found.totals[:, 0] > 0))) > MOST_DROPLETS or empty.mean() > 0.9:
        msg = (
            f"{max(droplets, empty.mean()):.0%} of the cells in {pair.spliced[0]} look like empty droplets. "
            "Remove them, as `sc.pp.filter_cells` does."
        )
        raise UnusableCountsError(msg)
    *terms, young = matrices.values()
    spliced, unspliced = (
        Counts(parts, totals, depth_scale(totals, kind, empty))
        for parts, totals, kind in zip((terms, [young]), found.totals.T, values, strict=True)
    )

    shared = np.array([1 / kind.molecule for kind in values]) @ found.shared
    genes = np.flatnonzero(shared > 0 if pair.smoothed else shared >= MIN_SHARED_COUNTS)
    if len(genes) < 2:
        msg = f"{too_little}: {len(genes)} genes have {MIN_SHARED_COUNTS} counts in cells with both."
        raise UnusableCountsError(msg)
    sample = sp.csr_array(sp.diags_array(spliced.scale[rows]) @ found.samples[0])[~empty[rows]]
    if len(genes) > N_GENES:
        variable = _most_variable(sample[:, genes])
        genes = genes[variable if wanted is None else variable | wanted[genes]]
    return Selection(pair, spliced, unspliced, genes, sample[:, genes])


def reduce_spliced(selection: Selection, run: Runtime) -> Reduced:
    """Return the principal components of the unsmoothed spliced counts."""
    reduction = fit_geometry(dense(selection.sample), np.arange(len(selection.genes)), COUNTS, seed=SEED)
    spliced = selection.spliced.normalized(selection.genes)
    return Reduced(reduction, project({"unsmoothed": spliced}, {"unsmoothed": reduction}, run))


def averaging_neighbors(expression: NDArray, near: Neighborhood, run: Runtime) -> Graph | sp.csr_matrix:
    """Find the cells that are near by the user's word, or else in the components of `expression`."""
    if near.graph is not None:
        return sp.csr_matrix(near.graph)
    points, role, rng = expression, "representation", np.random.default_rng(SEED)
    if near.representation is not None:
        rows = sample_rows(len(points), max(SAMPLE_CELLS), rng)
        reduction = fit_representation(take_rows({role: near.representation}, rows, run)[role], rows, SEED)
        points = project({role: near.representation}, {role: reduction}, run)[role]
    # Averaging over most of a small sample would erase it.
    return neighbor_graph(points, min(N_NEIGHBORS - 1, max(2, len(points) // 6)), rng, run)


def averaging_graph(graph: Graph | sp.csr_matrix) -> sp.csr_matrix:
    """Link each cell with its neighbours, and with the cells whose neighbour it is."""
    if not isinstance(graph, Graph):
        return graph
    edges = edge_matrix(graph.neighbors, np.ones_like(graph.lengths))
    return edges + edges.T


def averages(selection: Selection, genes: NDArray, graph: Graph | sp.csr_matrix, run: Runtime) -> list[Matrix]:
    """Average both kinds of counts of some genes over each cell's neighbours. Empty cells stay empty, and apart."""
    filled = sp.diags((selection.spliced.scale > 0).astype(np.float32))
    weights = neighbor_weights(filled @ averaging_graph(graph) @ filled)
    kinds = selection.spliced, selection.unspliced
    return [moments(kind.normalized(genes), kind.bound, weights, run) for kind in kinds]


def some_genes(matrix: Matrix, genes: NDArray, scale: float = 1) -> Matrix:
    """Return some columns, without computing them."""
    return normalized_genes([matrix], genes, scale)
