"""Our estimate of the velocities from counts or their averages, and the core's dataset on it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import sample_rows
from .._core.blocks import take_rows
from .._core.dataset import Dataset, Reduced
from .._core.matrices import Derived, Matrix, dense
from .._core.motion import Splicing, fit_splicing
from .._core.neighbors import Graph
from .._core.resting import FITTING_CELLS, MIN_GENES, RestingModel
from .._core.runtime import Runtime
from .._core.values import COUNTS
from . import layers
from .guards import has_changed
from .keys import read_uns
from .layers import Place
from .pairs import LABELLED_MOMENTS, Pair, find_counts, find_labelled, find_moments
from .splicing import SEED, Neighborhood, Selection, averages, averaging_neighbors, reduce_spliced, some_genes

MODE = "flowartist"  # marks our estimate in `uns[f"{vkey}_params"]`


@dataclass(frozen=True)
class Estimate:
    """The resting model on the averages of a `selection` of genes.

    If the averages are our own, it has the `graph` behind them and the `unsmoothed` counts' components.
    """

    selection: Selection
    splicing: Splicing
    graph: Graph | sp.csr_matrix | None = None
    unsmoothed: Reduced | None = None

    @property
    def velocities(self) -> Matrix:
        """The velocities of the selected genes, not yet computed."""
        return Derived(partial(_velocities, self.splicing.model), self.splicing.matrices, len(self.selection.genes))


def _velocities(model: RestingModel, spliced: Matrix, unspliced: Matrix) -> NDArray:
    return model.velocities(dense(spliced), dense(unspliced))


def find_pair(adata: AnnData, near: Neighborhood) -> Pair:
    """Find the counts to estimate from. Averages that the object has come first, unless the user chooses neighbours."""
    splicing = [find_moments(adata), find_counts(adata)]
    labelled = [find_moments(adata, LABELLED_MOMENTS), find_labelled(adata)]
    for pair in [*splicing[::-1], *labelled[::-1]] if near.is_chosen else [*splicing, *labelled]:
        if pair:
            return pair
    msg = (
        f"No velocities, and no spliced and unspliced counts to estimate them from ({layers.inventory(adata)}). "
        "Add the layers 'spliced' and 'unspliced', or 'total' and 'new', or name your velocities with `vkey`."
    )
    raise KeyError(msg)


def estimate(
    adata: AnnData, selection: Selection, near: Neighborhood, run: Runtime, stored: Pair | None = None
) -> Estimate:
    """Average the counts, unless they are averages or those are `stored`, and fit the resting model."""
    pair, graph = selection.pair, None
    unsmoothed = None if pair.smoothed else reduce_spliced(selection, run)
    if unsmoothed and not stored:
        graph = averaging_neighbors(unsmoothed.parts["unsmoothed"], near, run)
        smoothed = averages(selection, selection.genes, graph, run)
    elif pair.smoothed:
        smoothed = [kind.normalized(selection.genes) for kind in (selection.spliced, selection.unspliced)]
    else:
        smoothed = [some_genes(place.read(adata), selection.genes) for place in (stored or pair).places.values()]
    rows = sample_rows(adata.n_obs, FITTING_CELLS, np.random.default_rng(SEED))
    sample = take_rows({"spliced": smoothed[0], "unspliced": smoothed[1]}, rows, run)
    splicing = fit_splicing(smoothed[0], smoothed[1], rows, sample)
    if splicing is None:
        msg = f"Too little signal to estimate velocities from {pair}: under {MIN_GENES} genes have enough counts."
        raise ValueError(msg)
    return Estimate(selection, splicing, graph, unsmoothed)


def estimated_dataset(
    adata: AnnData,
    found: Estimate,
    near: Neighborhood,
    places: dict[str, Place],
    *,
    subset: NDArray | None,
    velocities: Place | None = None,
) -> Dataset:
    """Return the dataset of an estimate, perhaps with its stored `velocities`, and note its matrices in `places`."""
    pair, genes = found.selection.pair, found.selection.genes
    places.setdefault("positions", pair.spliced[0])
    matrices = {
        "positions": found.splicing.spliced,
        "velocities": some_genes(velocities.read(adata), genes) if velocities else found.velocities,
    }
    if near.representation is not None:
        matrices["representation"] = near.representation
    if not pair.smoothed:
        places["unsmoothed"] = pair.spliced[0]
    elif place := layers.find_unsmoothed(adata, pair.spliced[0]):
        matrices["unsmoothed"], places["unsmoothed"] = some_genes(place.read(adata), genes), place
    modelled = np.isin(np.arange(len(genes)), found.splicing.model.genes)
    flow_genes = modelled if subset is None else subset[genes]
    return Dataset(matrices, flow_genes, near.graph, True, None, found.unsmoothed, found.splicing, held=COUNTS)


def intact_layers(adata: AnnData, vkey: str) -> set[str]:
    """Name the layers that `tl.velocity` wrote under `vkey`, and that nobody has replaced since."""
    params = read_uns(adata, f"{vkey}_params", {})
    if params.get("mode") != MODE:
        return set()
    written, genes = [str(key) for key in params["written"]], np.asarray(params["witness_genes"])
    if f"{vkey}_signature" not in adata.obsm:
        return set(written)
    signatures = zip(written, np.asarray(adata.obsm[f"{vkey}_signature"]).T, strict=True)
    return {key for key, stored in signatures if not has_changed(adata, Place("layers", key), genes, stored)}


def stored_pairs(adata: AnnData, vkey: str) -> tuple[Pair, Pair] | None:
    """Return the source and the averages of an estimate that `tl.velocity` stored, if the object still has them."""
    params, intact = read_uns(adata, f"{vkey}_params", {}), intact_layers(adata, vkey)
    if not intact or len(intact) < len(params["written"]):
        return None
    smoothed = find_moments(adata, ((str(params["xkey"]), str(params["ukey"])),))
    counts = find_counts(adata) or find_labelled(adata) if len(intact) > 1 else None
    return smoothed and (counts or smoothed, smoothed)


def stored_integration(adata: AnnData, vkey: str) -> dict[str, Any]:
    """Return the `use_rep` or `neighbors_key` that a stored estimate was made with, if the object still has it."""
    params = read_uns(adata, f"{vkey}_params", {})
    chosen = {key: params[key] for key in ("use_rep", "neighbors_key") if key in params and params.get("mode") == MODE}
    known = {False, *adata.obsm, *(key.removeprefix("X_") for key in adata.obsm), *adata.uns}
    return {key: value for key, value in chosen.items() if value in known}
