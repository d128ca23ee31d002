"""Turn what a user brings into the core's dataset."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import check_flag
from .._core.cellflow import Judge
from .._core.dataset import Dataset
from .._core.matrices import is_dask
from .._core.projection import BadValueError
from .._core.runtime import Runtime
from .._core.values import UnclearValuesError
from .._logging import warn
from . import layers
from .audit import find_audit
from .estimate import estimate, estimated_dataset, find_pair, stored_integration, stored_pairs
from .keys import VELOCITY, names
from .layers import Place
from .splicing import Neighborhood, select_genes

MIN_CELLS = 10


@dataclass(frozen=True)
class Request:
    """The arguments that say what to read; `tl.flowartist` describes them."""

    vkey: str = VELOCITY
    xkey: str | None = None
    use_rep: str | Literal[False] | None = None
    neighbors_key: str | None = None
    gene_subset: str | Sequence[Any] | NDArray | None = None
    counts: bool | None = None
    audit: bool | None = None

    def __post_init__(self) -> None:
        check_flag("counts", self.counts)
        check_flag("audit", self.audit)

    @classmethod
    def from_params(cls, params: Any) -> "Request":
        """Repeat the request of a stored result."""
        repeated = {field.name: params[field.name] for field in fields(cls) if field.name in params}
        if params.get("estimated_velocities"):
            repeated.pop("xkey", None)
        return cls(**repeated)

    def as_integrated(self, adata: AnnData) -> "Request":
        """Keep batches together as the object's own neighbours do, unless an argument says who is near whom."""
        if self.use_rep is not None or self.neighbors_key is not None:
            return self
        return replace(self, **stored_integration(adata, self.vkey) or layers.find_integration(adata))


@dataclass(frozen=True)
class Source:
    """A `dataset`, the `places` that its matrices came from, and the names of their `genes`, unless in `obsm`.

    Velocities are `estimated` if we made them just now.
    """

    dataset: Dataset
    places: dict[str, Place]
    genes: pd.Index | None
    estimated: bool = False

    @property
    def judge(self) -> Judge:
        """What the arrows' confidence rests on."""
        splicing = self.dataset.splicing
        return "velocities" if splicing is None else "audit" if splicing.is_audit else "counts"

    def chosen_genes(self) -> NDArray:
        """Return the selection of genes in a form that can be stored: names, or for `obsm` a mask."""
        chosen = self.dataset.flow_genes
        return chosen if self.genes is None else np.asarray(self.genes[chosen], dtype=object)


@contextmanager
def naming_bad_values(
    adata: AnnData, places: dict[str, Place], genes: pd.Index | None, *, counts_guessed: bool = False
) -> Iterator[None]:
    """Turn the core's row and column numbers into the user's names."""
    try:
        yield
    except UnclearValuesError as error:
        msg = (
            f"Cannot tell whether {places.get(error.args[0], error.args[0])} holds counts or their logarithms. Pass "
            "`counts=True` or `counts=False`, or keep the unsmoothed counts in the object."
        )
        raise ValueError(msg) from None
    except BadValueError as error:
        role, what, row, column = error.args
        place = places.get(role, f"The {role} matrix")
        by_name = genes is not None and role != "representation"
        feature = f"gene {genes[column]!r}" if genes is not None and by_name else f"column {column}"
        remedy = "Mend or remove such entries"
        if counts_guessed and "negative" in what and role in ("positions", "spliced"):
            remedy += ", or pass `counts=False` if these are not counts"
        msg = f"{place} holds {what}, at cell {adata.obs_names[row]!r} and {feature}. {remedy}."
        raise ValueError(msg) from None


def _chosen_genes(adata: AnnData, subset: Any, columns: pd.Index) -> NDArray:
    """Read `gene_subset`: a column of `var`, a mask, or names."""
    if isinstance(subset, str) and subset in adata.var.columns:
        return layers.flagged_genes(adata, subset)
    if (
        isinstance(subset, pd.Series)
        and subset.dtype == bool
        and subset.index.is_unique
        and subset.index.isin(columns).all()
    ):
        subset = subset.index[subset]  # by name, since it may be in another order
    values = np.array([subset] if isinstance(subset, str) else list(subset))
    if values.dtype == bool:
        if len(values) != len(columns) or not values.any():
            msg = f"`gene_subset` must mark some of {len(columns)} genes, but marks {values.sum()} of {len(values)}."
            raise ValueError(msg)
        return values
    unknown = pd.Index(values).difference(columns).tolist()
    if not (chosen := columns.isin(values)).any():
        msg = f"`gene_subset` names no gene of this object: {unknown[:5]} are not among {columns[:5].tolist()}, ..."
        raise KeyError(msg)
    if unknown:
        warn(f"{len(unknown)} names in `gene_subset` are not in `var_names` and are left out: {unknown[:5]}.")
    return chosen


def _connectivities(adata: AnnData, key: str) -> sp.csr_matrix:
    entry = adata.uns.get(key, {})
    prefix = "" if key == "neighbors" else f"{key}_"
    stored = entry.get("connectivities_key", f"{prefix}connectivities") if hasattr(entry, "get") else None
    if stored not in adata.obsp:
        graphs = [name for name, value in adata.uns.items() if hasattr(value, "get") and "connectivities_key" in value]
        msg = f"No neighbour graph {key!r}: `uns` has the graphs {graphs}, and `obsp` has {names(adata.obsp)}."
        raise KeyError(msg)
    matrix = adata.obsp[stored]
    matrix = sp.csr_matrix(matrix.compute() if is_dask(matrix) else matrix)
    if np.count_nonzero(matrix.data > 0) <= np.count_nonzero(matrix.diagonal()):
        msg = f"`obsp[{stored!r}]` links no cells. Compute the neighbours again, or leave out `neighbors_key`."
        raise ValueError(msg)
    return matrix


def read_neighborhood(adata: AnnData, request: Request) -> tuple[Neighborhood, dict[str, Place]]:
    """Read who is near whom, if the user says so, and return the place of a representation."""
    if adata.n_obs < MIN_CELLS:
        msg = f"A map needs at least {MIN_CELLS} cells, but there are {adata.n_obs}."
        raise ValueError(msg)
    if request.use_rep and request.neighbors_key is not None:
        msg = "`use_rep` and `neighbors_key` both say who is near whom. Pass only one."
        raise ValueError(msg)
    is_chosen, request = bool(request.use_rep or request.neighbors_key), request.as_integrated(adata)
    if request.use_rep:
        place = layers.find_representation(adata, request.use_rep)
        return Neighborhood(representation=place.read(adata), is_chosen=is_chosen), {"representation": place}
    graph = None if request.neighbors_key is None else _connectivities(adata, request.neighbors_key)
    return Neighborhood(graph, is_chosen=is_chosen), {}


def _estimated_source(
    adata: AnnData, request: Request, near: Neighborhood, places: dict[str, Place], stored: Place | None, run: Runtime
) -> Source:
    """Estimate the velocities, or read those that `tl.velocity` has `stored` just as if we had."""
    subset = None if request.gene_subset is None else _chosen_genes(adata, request.gene_subset, adata.var_names)
    pair, smoothed = (stored and stored_pairs(adata, stored.key)) or (find_pair(adata, near), None)
    places |= pair.places
    with naming_bad_values(adata, places, adata.var_names):
        selection = select_genes(adata, pair, run, wanted=subset, is_counts=request.counts)
        found = estimate(adata, selection, near, run, smoothed)
    if stored and smoothed:
        places |= {"velocities": stored, "positions": smoothed.spliced[0]}
    dataset = estimated_dataset(adata, found, near, places, subset=subset, velocities=stored)
    if not stored:
        others = [key for key in names(adata.layers) if "velo" in key.lower()]
        hint = f" To draw one of the layers {others}, pass it as `vkey`." if others else ""
        warn(f"Found no velocities: estimated them for {dataset.flow_genes.sum()} genes from {pair}.{hint}")
    return Source(dataset, places, adata.var_names[selection.genes], estimated=not stored)


def _given_source(
    adata: AnnData, request: Request, near: Neighborhood, places: dict[str, Place], velocities: Place, run: Runtime
) -> Source:
    positions = layers.find_positions(adata, velocities, request.xkey)
    places |= {"positions": positions, "velocities": velocities}
    if unsmoothed := layers.find_unsmoothed(adata, positions):
        places["unsmoothed"] = unsmoothed
    matrices = {role: place.read(adata) for role, place in places.items()}
    in_obsm = velocities.slot == "obsm"
    columns = pd.RangeIndex(matrices["positions"].shape[1]) if in_obsm else adata.var_names
    if request.gene_subset is not None:
        flow_genes = _chosen_genes(adata, request.gene_subset, columns)
    else:
        flow_genes = np.ones(len(columns), dtype=bool) if in_obsm else layers.velocity_genes(adata, velocities)
    from_splicing = not in_obsm and not layers.SPLICING.isdisjoint(adata.layers)
    counts = False if in_obsm and request.counts is None else request.counts
    with naming_bad_values(adata, places, adata.var_names, counts_guessed=True):
        splicing = find_audit(adata, places, near, run, audit=request.audit, counts=request.counts)
    dataset = Dataset(
        matrices,
        flow_genes,
        near.graph,
        from_splicing,
        counts,
        splicing=splicing,
        smoothed=positions.key in layers.AVERAGES,
    )
    return Source(dataset, places, None if in_obsm else columns)


def read_source(adata: AnnData, request: Request, run: Runtime) -> Source:
    """Find positions and velocities, and estimate them from counts if need be."""
    near, places = read_neighborhood(adata, request)
    velocities = layers.find_velocities(adata, request.vkey, request.xkey)
    if velocities is None and request.xkey not in (None, *layers.SMOOTHED, "spliced"):
        msg = f"No velocities to go with `xkey={request.xkey!r}` ({layers.inventory(adata)}). Pass `vkey` too."
        raise KeyError(msg)
    stored = velocities and stored_pairs(adata, velocities.key)
    if velocities is None or (stored and request.xkey in (None, stored[1].spliced[0].key)):
        return _estimated_source(adata, request, near, places, velocities, run)
    return _given_source(adata, request, near, places, velocities, run)
