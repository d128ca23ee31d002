"""Choose genes and average their counts over neighbours, without touching the user's object."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import edge_matrix, sample_rows
from .._core.blocks import take_rows
from .._core.counts import Counts, Tally, normalized_genes, tally
from .._core.dataset import SAMPLE_CELLS, Reduced, fit_representation, fitting_rows
from .._core.matrices import Matrix, dense
from .._core.moments import BYTES_PER_VALUE, moments, neighbor_weights
from .._core.neighbors import Graph, neighbor_graph
from .._core.projection import LARGEST_LOG, fit_geometry, project
from .._core.runtime import Runtime, require_memory
from .._core.tasks import on_cluster
from .pairs import Pair

MIN_SHARED_COUNTS = 20
N_GENES = 2000
N_NEIGHBORS = 30
SEED = 0  # the estimate is a property of the counts, and the same for every seed of the map


@dataclass(frozen=True)
class Neighborhood:
    """Who is near whom, if the user says so: a `graph`, or else a `representation`."""

    graph: sp.spmatrix | None = None
    representation: Matrix | None = None


@dataclass(frozen=True)
class Selection:
    """A `pair` of counts with their `totals`, the `genes` that are worth reading, and the `rows` that were sampled."""

    pair: Pair
    totals: Tally
    genes: NDArray
    rows: NDArray

    @property
    def sample(self) -> NDArray:
        """The sampled spliced counts of the genes, at equal depth."""
        return dense(self.totals.normalized_sample(self.rows)[:, self.genes])


def _most_variable(sample: sp.csr_array) -> NDArray:
    n_cells, n_genes = sample.shape
    # On sparse cells, scanpy would first compile for seconds.
    few = dense(sample[fitting_rows(n_cells, n_genes, np.random.default_rng(SEED))])
    with warnings.catch_warnings(action="ignore"):
        import scanpy as sc

        found = sc.pp.highly_variable_genes(AnnData(np.log1p(few)), n_top_genes=N_GENES, inplace=False)
    return found["highly_variable"].to_numpy()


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
    totals = tally(matrices, rows, run)
    if not (pair.smoothed or totals.spliced.raw or is_counts) and totals.largest <= LARGEST_LOG:
        msg = (
            f"{pair.spliced[0]} looks log-transformed, which would give wrong velocities. "
            "Put spliced counts in `layers['spliced']`, or pass `counts=True` if these are counts."
        )
        raise ValueError(msg)
    genes = np.flatnonzero(totals.shared > 0 if pair.smoothed else totals.shared >= MIN_SHARED_COUNTS)
    if len(genes) < 2 or np.median(totals.spliced.depth) == 0:
        msg = (
            f"Too little signal to estimate velocities from {pair}: {len(genes)} genes have {MIN_SHARED_COUNTS} "
            f"counts in cells with both, and the median cell has {np.median(totals.spliced.depth):.0f} spliced counts."
        )
        raise ValueError(msg)
    if len(genes) > N_GENES:
        variable = _most_variable(totals.normalized_sample(rows)[:, genes])
        genes = genes[variable if wanted is None else variable | wanted[genes]]
    return Selection(pair, totals, genes, rows)


def reduce_spliced(selection: Selection, run: Runtime) -> Reduced:
    """Return the principal components of the unsmoothed spliced counts."""
    reduction = fit_geometry(selection.sample, np.arange(len(selection.genes)), kind="counts", seed=SEED)
    spliced = selection.totals.spliced.normalized(selection.genes)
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


def averages(totals: Tally, genes: NDArray, graph: Graph | sp.csr_matrix, run: Runtime) -> list[Matrix]:
    """Average the spliced and the unspliced counts of some genes over each cell's neighbours."""
    weights = neighbor_weights(averaging_graph(graph))
    kinds: tuple[Counts, Counts] = (totals.spliced, totals.unspliced)
    return [moments(kind.normalized(genes), kind.bound, weights, run) for kind in kinds]


def some_genes(matrix: Matrix, genes: NDArray) -> Matrix:
    """Return some columns, without computing them."""
    return normalized_genes([matrix], genes, np.ones(matrix.shape[0]))
