"""Steady-state velocities by scVelo's moments and deterministic model, without touching the user's object."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import divide, edge_matrix
from .._core.blocks import Matrix, dense, is_dask, map_blocks, take_rows
from .._core.dataset import fit_representation, fitting_rows
from .._core.neighbors import neighbor_graph
from .._core.projection import LARGEST_LOG, are_whole, check_values, fit_geometry, project
from .._core.runtime import Runtime, require_memory, row_slices
from .._logging import warn
from . import layers
from .layers import Place

MIN_SHARED_COUNTS = 20
N_GENES = 2000
N_NEIGHBORS = 30
CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Estimate:
    """The core's `matrices`, on some `genes` of the object, and which of those are `flow_genes`."""

    matrices: dict[str, Matrix]
    genes: NDArray
    flow_genes: NDArray


class Columns:
    """Some columns of a sum of matrices, with each row scaled; rows are computed when they are asked for."""

    def __init__(self, terms: list[Matrix], columns: NDArray, scale: NDArray) -> None:
        self.terms, self.columns, self.scale = terms, columns, scale.astype(np.float32)[:, None]
        self.shape = (len(scale), len(columns))

    def __getitem__(self, rows: slice) -> NDArray:
        return sum(dense(term[rows][:, self.columns]) for term in self.terms) * self.scale[rows]

    def genes(self, chunk: NDArray) -> NDArray:
        """Return all rows of some of the columns."""
        return sum(dense(term[:, self.columns[chunk]]) for term in self.terms) * self.scale


def find_spliced(adata: AnnData) -> list[Place]:
    """Find the matrices that add up to the spliced counts: velocyto's, kb-python's or alevin-fry's."""
    if spliced := layers.find(adata, "spliced"):
        return [spliced]
    if mature := layers.find(adata, "mature"):
        return [mature, *filter(None, [layers.find(adata, "ambiguous")])]
    return [Place("X")] if adata.X is not None else []


def _find_pair(adata: AnnData) -> tuple[list[Place], Place, bool]:
    """Return the spliced and unspliced matrices, and whether they are smoothed already."""
    for spliced_key, unspliced_key in (("Ms", "Mu"), ("M_s", "M_u")):
        if spliced_key in adata.layers and unspliced_key in adata.layers:
            return [Place("layers", spliced_key)], Place("layers", unspliced_key), True
    spliced, unspliced = find_spliced(adata), layers.find(adata, "unspliced", "nascent")
    if not spliced or unspliced is None:
        msg = (
            f"No velocities, and no spliced and unspliced counts to estimate them from ({layers.inventory(adata)}). "
            "Add the layers 'spliced' and 'unspliced', or name your velocities with `vkey`."
        )
        raise KeyError(msg)
    return spliced, unspliced, False


def _block_totals(blocks: dict[str, NDArray]) -> dict[str, NDArray]:
    rows = blocks.pop("rows")
    for role, block in blocks.items():
        check_values(role, block, np.arange(block.shape[1]), rows, counts=True)
    unspliced = blocks.pop("unspliced")
    spliced = np.sum(list(blocks.values()), axis=0)
    return {
        "spliced": spliced.sum(axis=1),
        "unspliced": unspliced.sum(axis=1),
        "shared": ((spliced + unspliced) * (spliced * unspliced > 0)).sum(axis=0)[None],
        "largest": spliced.max()[None],
        "whole": np.array([[are_whole(spliced), are_whole(unspliced)]]),
    }


def _depth_scale(totals: NDArray, *, raw: bool) -> NDArray:
    """Bring raw counts to the median depth; leave alone what the user has normalised."""
    return divide(np.full_like(totals, np.median(totals[totals > 0])), totals) if raw else np.ones_like(totals)


@contextmanager
def _quiet_scvelo() -> Iterator[Any]:
    """Import scVelo and keep it silent. The import changes the warning filters and Python's random state."""
    random_state = random.getstate()
    with warnings.catch_warnings():
        import scvelo

        warnings.simplefilter("ignore")
        verbosity, scvelo.settings.verbosity = scvelo.settings.verbosity, 0
        try:
            yield scvelo
        finally:
            scvelo.settings.verbosity = verbosity
            random.setstate(random_state)


def _most_variable(sample: NDArray) -> NDArray:
    import scanpy as sc

    found = sc.pp.highly_variable_genes(AnnData(np.log1p(sample)), n_top_genes=N_GENES, inplace=False)
    return found["highly_variable"].to_numpy()


def _own_graph(matrix: Matrix, role: str, rows: NDArray, rng: np.random.Generator, run: Runtime) -> sp.csr_matrix:
    sample, seed = take_rows({role: matrix}, rows, run)[role], int(rng.integers(2**31))
    if role == "representation":
        reduction = fit_representation(sample, rows, seed)
    else:
        reduction = fit_geometry(sample, np.arange(sample.shape[1]), kind="counts", seed=seed)
    points = project({role: matrix}, {role: reduction}, run)[role]
    # Averaging over most of a small sample would erase it.
    graph = neighbor_graph(points, min(N_NEIGHBORS - 1, max(2, len(points) // 6)), rng, run)
    edges = edge_matrix(graph.neighbors, np.ones_like(graph.lengths))
    return edges + edges.T


def _steady_state(
    scvelo: Any, spliced: Columns, unspliced: Columns, graph: sp.spmatrix | None, run: Runtime
) -> tuple[NDArray, NDArray, NDArray]:
    """Return Ms, the velocities and scVelo's choice of genes. Genes are independent, so they go a chunk at a time."""
    n_cells, n_genes = spliced.shape
    smoothed, velocities = np.empty(spliced.shape, np.float32), np.empty(spliced.shape, np.float32)
    neighbors = AnnData(
        shape=(n_cells, 0), uns={"neighbors": {}}, obsp={} if graph is None else {"connectivities": graph}
    )

    def fit(chunk: NDArray) -> NDArray:
        moments = {"Ms": spliced.genes(chunk), "Mu": unspliced.genes(chunk)}
        if graph is not None:
            moments = {key: scvelo.utils.get_moments(neighbors, layer=values) for key, values in moments.items()}
        private = AnnData(shape=(n_cells, len(chunk)), layers=moments)
        scvelo.tl.velocity(private, mode="deterministic")
        columns = slice(chunk[0], chunk[-1] + 1)
        smoothed[:, columns], velocities[:, columns] = moments["Ms"], private.layers["velocity"]
        return np.broadcast_to(private.var.get("velocity_genes", True), len(chunk))  # no column means that all passed

    n_chunks = len(row_slices(n_genes, max(32, CHUNK_VALUES // n_cells)))
    chosen = np.concatenate(run.map(fit, np.array_split(np.arange(n_genes), n_chunks), "estimating velocities"))
    return smoothed, velocities, chosen


def _in_memory(matrix: Matrix) -> Matrix:
    if is_dask(matrix):
        return matrix.compute()
    return matrix if sp.issparse(matrix) or isinstance(matrix, np.ndarray) else matrix[:]


def estimate_velocities(
    adata: AnnData,
    subset: NDArray | None,
    representation: Matrix | None,
    graph: sp.spmatrix | None,
    places: dict[str, Place],
    rng: np.random.Generator,
    run: Runtime,
    *,
    surely_counts: bool,
) -> Estimate:
    """Filter and normalise the counts, smooth them and fit the steady state. Notes in `places` what was read."""
    spliced_places, unspliced_place, is_smoothed = _find_pair(adata)
    read = {**dict(zip(("positions", "ambiguous"), spliced_places, strict=False)), "unspliced": unspliced_place}
    places |= read
    origin = f"{' + '.join(map(str, spliced_places))} and {unspliced_place}"
    require_memory(
        8 * adata.n_obs * min(adata.n_vars, N_GENES),
        f"Estimating velocities for {adata.n_obs:,} cells",
        "Keep fewer genes, or store velocities in a layer, which can be read out of core.",
    )
    matrices = {role: _in_memory(place.read(adata)) for role, place in read.items()}
    totals = map_blocks(_block_totals, {**matrices, "rows": np.arange(adata.n_obs, dtype=float)}, run, "counting")
    raw_spliced, raw_unspliced = totals["whole"].all(axis=0)
    if not (is_smoothed or raw_spliced or surely_counts) and totals["largest"].max() <= LARGEST_LOG:
        msg = (
            f"{spliced_places[0]} looks log-transformed, which would give wrong velocities. "
            "Put spliced counts in `layers['spliced']`, or pass `counts=True` if these are counts."
        )
        raise ValueError(msg)

    shared = totals["shared"].sum(axis=0)
    genes = np.flatnonzero(shared > 0 if is_smoothed else shared >= MIN_SHARED_COUNTS)
    if len(genes) < 2 or np.median(totals["spliced"]) == 0:
        msg = (
            f"Too little signal to estimate velocities from {origin}: {len(genes)} genes have {MIN_SHARED_COUNTS} "
            f"counts in cells with both, and the median cell has {np.median(totals['spliced']):.0f} spliced counts."
        )
        raise ValueError(msg)
    unspliced_matrix = matrices.pop("unspliced")
    scale = _depth_scale(totals["spliced"], raw=raw_spliced)
    spliced, rows = Columns(list(matrices.values()), genes, scale), fitting_rows(adata.n_obs, len(genes), rng)

    with _quiet_scvelo() as scvelo:
        if len(genes) > N_GENES:
            sample = Columns([term[rows] for term in spliced.terms], genes, scale[rows])[:]
            genes = genes[_most_variable(sample) | (False if subset is None else subset[genes])]
            spliced = Columns(spliced.terms, genes, scale)
        unspliced = Columns([unspliced_matrix], genes, _depth_scale(totals["unspliced"], raw=raw_unspliced))
        if is_smoothed:
            graph = None
        elif graph is None:
            role, matrix = ("unsmoothed", spliced) if representation is None else ("representation", representation)
            graph = _own_graph(matrix, role, rows, rng, run)
        smoothed, velocities, chosen = _steady_state(scvelo, spliced, unspliced, graph, run)

    result: dict[str, Matrix] = {"positions": smoothed, "velocities": velocities}
    if not is_smoothed:
        result["unsmoothed"], places["unsmoothed"] = spliced, spliced_places[0]
    elif place := layers.find_unsmoothed(adata, spliced_places[0]):
        result["unsmoothed"] = Columns([_in_memory(place.read(adata))], genes, np.ones(adata.n_obs))
        places["unsmoothed"] = place
    chosen = chosen if subset is None else subset[genes]
    warn(f"Found no velocities: estimated steady-state velocities for {chosen.sum()} genes from {origin}.")
    return Estimate(result, genes, chosen)
