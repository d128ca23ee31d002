"""Steady-state velocities by scVelo's recipe and deterministic model, without touching the user's object."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import divide, edge_matrix, sample_rows
from .._core.blocks import take_rows
from .._core.counts import Tally, normalized_genes, tally
from .._core.dataset import SAMPLE_CELLS, Dataset, Reduced, fit_representation, fitting_rows
from .._core.matrices import Derived, Matrix, dense
from .._core.moments import BYTES_PER_VALUE, moments, neighbor_weights
from .._core.neighbors import neighbor_graph
from .._core.projection import LARGEST_LOG, fit_geometry, project
from .._core.runtime import Runtime, require_memory
from .._core.tasks import on_cluster
from .._logging import warn
from . import layers
from .layers import Place

MIN_SHARED_COUNTS = 20
N_GENES = 2000
N_NEIGHBORS = 30


@dataclass(frozen=True)
class Estimate:
    """The core's `dataset`, on some `genes` of the object."""

    dataset: Dataset
    genes: NDArray


def _find_spliced(adata: AnnData) -> list[Place]:
    """Find the matrices that add up to the spliced counts: velocyto's, kb-python's or alevin-fry's."""
    if spliced := layers.find(adata, "spliced"):
        return [spliced]
    if mature := layers.find(adata, "mature"):
        return [mature, *filter(None, [layers.find(adata, "ambiguous")])]
    return [*filter(None, [layers.find(adata, "X")])]


def _find_pair(adata: AnnData) -> tuple[list[Place], Place, bool]:
    """Return the spliced and unspliced matrices, and whether they are smoothed already."""
    for spliced_key, unspliced_key in (("Ms", "Mu"), ("M_s", "M_u")):
        if spliced_key in adata.layers and unspliced_key in adata.layers:
            return [Place("layers", spliced_key)], Place("layers", unspliced_key), True
    spliced, unspliced = _find_spliced(adata), layers.find(adata, "unspliced", "nascent")
    if not spliced or unspliced is None:
        msg = (
            f"No velocities, and no spliced and unspliced counts to estimate them from ({layers.inventory(adata)}). "
            "Add the layers 'spliced' and 'unspliced', or name your velocities with `vkey`."
        )
        raise KeyError(msg)
    return spliced, unspliced, False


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


def _usable_genes(counts: Tally, origin: str, *, is_smoothed: bool) -> NDArray:
    genes = np.flatnonzero(counts.shared > 0 if is_smoothed else counts.shared >= MIN_SHARED_COUNTS)
    if len(genes) < 2 or np.median(counts.spliced.depth) == 0:
        msg = (
            f"Too little signal to estimate velocities from {origin}: {len(genes)} genes have {MIN_SHARED_COUNTS} "
            f"counts in cells with both, and the median cell has {np.median(counts.spliced.depth):.0f} spliced counts."
        )
        raise ValueError(msg)
    return genes


def _most_variable(sample: sp.csr_array, rng: np.random.Generator) -> NDArray:
    n_cells, n_genes = sample.shape
    few = dense(sample[fitting_rows(n_cells, n_genes, rng)])  # on sparse cells, scanpy would first compile for seconds
    with _quiet_scvelo():
        import scanpy as sc

        found = sc.pp.highly_variable_genes(AnnData(np.log1p(few)), n_top_genes=N_GENES, inplace=False)
    return found["highly_variable"].to_numpy()


def _own_graph(
    expression: NDArray, representation: Matrix | None, rows: NDArray, rng: np.random.Generator, run: Runtime
) -> sp.csr_matrix:
    """Link cells that are near in the user's `representation`, or else in the components of `expression`."""
    points, role = expression, "representation"
    if representation is not None:
        sample = take_rows({role: representation}, rows, run)[role]
        reduction = fit_representation(sample, rows, int(rng.integers(2**31)))
        points = project({role: representation}, {role: reduction}, run)[role]
    # Averaging over most of a small sample would erase it.
    graph = neighbor_graph(points, min(N_NEIGHBORS - 1, max(2, len(points) // 6)), rng, run)
    edges = edge_matrix(graph.neighbors, np.ones_like(graph.lengths))
    return edges + edges.T


def _reduced(spliced: Matrix, sample: NDArray, rng: np.random.Generator, run: Runtime) -> Reduced:
    reduction = fit_geometry(sample, np.arange(sample.shape[1]), kind="counts", seed=int(rng.integers(2**31)))
    return Reduced(reduction, project({"unsmoothed": spliced}, {"unsmoothed": reduction}, run))


def _residuals(gamma: NDArray, Ms: Matrix, Mu: Matrix) -> NDArray:
    return dense(Mu) - gamma * dense(Ms)


def _steady_state(smoothed: dict[str, Matrix], rows: NDArray, run: Runtime) -> tuple[Matrix, NDArray]:
    """Fit scVelo's model to some `rows` of Ms and Mu. Return the velocities of all cells, and its choice of genes."""
    sample = take_rows(smoothed, rows, run)
    private = AnnData(shape=sample["Ms"].shape, layers=sample)
    with _quiet_scvelo() as scvelo:
        scvelo.tl.velocity(private, mode="deterministic")
    # scVelo writes no column whose values are all the same, so the ratios are read from its velocities.
    explained = (sample["Mu"] - private.layers["velocity"]).sum(axis=0, dtype=np.float64)
    gamma = divide(explained, sample["Ms"].sum(axis=0, dtype=np.float64)).astype(np.float32)
    chosen = np.broadcast_to(private.var.get("velocity_genes", True), len(gamma))
    return Derived(partial(_residuals, gamma), smoothed, len(gamma)), chosen


def estimate_velocities(
    adata: AnnData,
    subset: NDArray | None,
    graph: sp.spmatrix | None,
    places: dict[str, Place],
    rng: np.random.Generator,
    run: Runtime,
    *,
    is_counts: bool | None,
) -> Estimate:
    """Filter and normalise the counts, smooth them and fit the steady state.

    `places` may hold a "representation" to find neighbours in, and takes note of what else is read.
    """
    given = {role: place.read(adata) for role, place in places.items()}
    spliced_places, unspliced_place, is_smoothed = _find_pair(adata)
    read = {**dict(zip(("positions", "ambiguous"), spliced_places, strict=False)), "unspliced": unspliced_place}
    places |= read
    origin = f"{' + '.join(map(str, spliced_places))} and {unspliced_place}"
    matrices = {role: place.read(adata) for role, place in read.items()}
    if not (is_smoothed or all(map(on_cluster, matrices.values()))):
        require_memory(
            2 * BYTES_PER_VALUE * adata.n_obs * min(adata.n_vars, N_GENES),
            f"Estimating velocities for {adata.n_obs:,} cells",
            "Keep fewer genes, or use dask layers on a cluster.",
        )
    rows = sample_rows(adata.n_obs, max(SAMPLE_CELLS), rng)
    counts = tally(matrices, rows, run)
    if not (is_smoothed or counts.spliced.raw or is_counts) and counts.largest <= LARGEST_LOG:
        msg = (
            f"{spliced_places[0]} looks log-transformed, which would give wrong velocities. "
            "Put spliced counts in `layers['spliced']`, or pass `counts=True` if these are counts."
        )
        raise ValueError(msg)

    genes = _usable_genes(counts, origin, is_smoothed=is_smoothed)
    sample = sp.csr_array(sp.diags_array(counts.spliced.scale[rows]) @ counts.sample)
    if len(genes) > N_GENES:
        genes = genes[_most_variable(sample[:, genes], rng) | (False if subset is None else subset[genes])]
    kinds = {"Ms": counts.spliced, "Mu": counts.unspliced}
    smoothed, reduced = {key: kind.normalized(genes) for key, kind in kinds.items()}, None
    if not is_smoothed:
        given["unsmoothed"], places["unsmoothed"] = smoothed["Ms"], spliced_places[0]
        reduced = _reduced(smoothed["Ms"], dense(sample[:, genes]), rng, run)
        expression, representation = reduced.parts["unsmoothed"], given.get("representation")
        weights = neighbor_weights(_own_graph(expression, representation, rows, rng, run) if graph is None else graph)
        smoothed = {key: moments(smoothed[key], kind.bound, weights, run) for key, kind in kinds.items()}
    elif place := layers.find_unsmoothed(adata, spliced_places[0]):
        given["unsmoothed"] = normalized_genes([place.read(adata)], genes, np.ones(adata.n_obs))
        places["unsmoothed"] = place

    velocities, chosen = _steady_state(smoothed, rows, run)
    chosen = chosen if subset is None else subset[genes]
    warn(f"Found no velocities: estimated steady-state velocities for {chosen.sum()} genes from {origin}.")
    matrices = {"positions": smoothed["Ms"], "velocities": velocities, **given}
    return Estimate(Dataset(matrices, chosen, graph, True, is_counts, reduced), genes)
