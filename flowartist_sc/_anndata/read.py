"""Turn what a user brings into the core's data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import check_choice
from .._core.compute.matrices import is_dask, some_genes
from .._core.compute.runtime import Runtime
from .._core.expression.values import COUNTS, ValueHints
from .._core.flow.cellflow import Judge
from .._core.flow.cells import VelocityData
from .._core.velocity.estimate import estimate, select_genes
from .._core.velocity.inputs import Neighborhood
from .._logging import warn
from . import layers
from .audit import find_audit
from .errors import naming_bad_values
from .keys import MIN_CELLS, VELOCITY, names
from .layers import Place
from .pairs import find_pair
from .store_estimate import stored_integration, stored_pairs


@dataclass(frozen=True)
class InputKeys:
    """The arguments that say what to read; `tl.flowartist` describes them."""

    vkey: str = VELOCITY
    xkey: str | None = None
    use_rep: str | Literal[False] | None = None
    neighbors_key: str | None = None
    gene_subset: str | Sequence[Any] | NDArray | None = None
    counts: bool | None = None
    audit: bool | None = None

    def __post_init__(self) -> None:
        check_choice("counts", self.counts, (True, False, None))
        check_choice("audit", self.audit, (True, False, None))

    @classmethod
    def from_params(cls, params: Any) -> "InputKeys":
        """Repeat the request of a stored result."""
        repeated = {field.name: params[field.name] for field in fields(cls) if field.name in params}
        if params.get("estimated_velocities"):
            repeated.pop("xkey", None)
        return cls(**repeated)

    def as_integrated(self, adata: AnnData) -> "InputKeys":
        """Keep batches together as the object's own neighbours do, unless an argument says who is near whom."""
        if self.use_rep is not None or self.neighbors_key is not None:
            return self
        return replace(self, **stored_integration(adata, self.vkey) or layers.find_integration(adata))


@dataclass(frozen=True)
class LoadedData:
    """The `data`, the `places` that its matrices came from, and the names of their `genes`, unless in `obsm`.

    Velocities are `estimated` if we made them just now.
    """

    data: VelocityData
    places: dict[str, Place]
    genes: pd.Index | None
    estimated: bool = False

    @property
    def judge(self) -> Judge:
        """What the arrows' confidence rests on."""
        splicing = self.data.splicing
        return "velocities" if splicing is None else "audit" if splicing.is_audit else "counts"

    def chosen_genes(self) -> NDArray:
        """Return the selection of genes in a form that can be stored: names, or for `obsm` a mask."""
        chosen = self.data.flow_genes
        return chosen if self.genes is None else np.asarray(self.genes[chosen], dtype=object)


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


def read_neighborhood(adata: AnnData, keys: InputKeys) -> tuple[Neighborhood, dict[str, Place]]:
    """Read who is near whom, if the user says so, and return the place of a representation."""
    if adata.n_obs < MIN_CELLS:
        msg = f"A map needs at least {MIN_CELLS} cells, but there are {adata.n_obs}."
        raise ValueError(msg)
    if keys.use_rep and keys.neighbors_key is not None:
        msg = "`use_rep` and `neighbors_key` both say who is near whom. Pass only one."
        raise ValueError(msg)
    is_chosen, keys = bool(keys.use_rep or keys.neighbors_key), keys.as_integrated(adata)
    if keys.use_rep:
        place = layers.find_representation(adata, keys.use_rep)
        return Neighborhood(representation=place.read(adata), is_chosen=is_chosen), {"representation": place}
    graph = None if keys.neighbors_key is None else _connectivities(adata, keys.neighbors_key)
    return Neighborhood(graph, is_chosen=is_chosen), {}


def _estimated_data(
    adata: AnnData, keys: InputKeys, near: Neighborhood, places: dict[str, Place], stored: Place | None, run: Runtime
) -> LoadedData:
    """Estimate the velocities, or read those that `tl.velocity` has `stored` just as if we had."""
    subset = None if keys.gene_subset is None else _chosen_genes(adata, keys.gene_subset, adata.var_names)
    pair, smoothed = (stored and stored_pairs(adata, stored.key)) or (find_pair(adata, near), None)
    places |= pair.places | {"positions": (smoothed or pair).spliced[0]} | ({"velocities": stored} if stored else {})
    with naming_bad_values(adata, places, adata.var_names):
        counts, averages = (
            pair.read(adata),
            [place.read(adata) for place in smoothed.places.values()] if smoothed else [],
        )
        selection = select_genes(counts, run, wanted=subset, is_counts=keys.counts)
        _, splicing, graph, scores = estimate(counts, selection, near, run, averages)
    genes, raw = selection.genes, layers.find_unsmoothed(adata, pair.spliced[0]) if pair.smoothed else pair.spliced[0]
    places |= {"unsmoothed": raw} if raw else {}
    data = VelocityData(
        splicing.spliced,
        some_genes([stored.read(adata)], genes) if stored else splicing.velocities,
        np.isin(np.arange(len(genes)), splicing.model.genes) if subset is None else subset[genes],
        ValueHints(from_splicing=True, known=COUNTS),
        some_genes([raw.read(adata)], genes) if raw and pair.smoothed else None,
        scores,
        near,
        splicing,
        graph,
    )
    if not stored:
        others = [key for key in names(adata.layers) if "velo" in key.lower()]
        hint = f" To draw one of the layers {others}, pass it as `vkey`." if others else ""
        warn(f"Found no velocities: estimated them for {data.flow_genes.sum()} genes from {pair}.{hint}")
    return LoadedData(data, places, adata.var_names[genes], estimated=not stored)


def _given_data(
    adata: AnnData, keys: InputKeys, near: Neighborhood, places: dict[str, Place], velocities: Place, run: Runtime
) -> LoadedData:
    place = layers.find_positions(adata, velocities, keys.xkey)
    positions, raw, in_obsm = place.read(adata), layers.find_unsmoothed(adata, place), velocities.slot == "obsm"
    places |= {"positions": place, "velocities": velocities} | ({"unsmoothed": raw} if raw else {})
    columns = pd.RangeIndex(positions.shape[1]) if in_obsm else adata.var_names
    if keys.gene_subset is not None:
        flow_genes = _chosen_genes(adata, keys.gene_subset, columns)
    else:
        flow_genes = np.ones(len(columns), dtype=bool) if in_obsm else layers.velocity_genes(adata, velocities)
    with naming_bad_values(adata, places, adata.var_names, counts_guessed=True):
        splicing = find_audit(adata, places, near, run, audit=keys.audit, counts=keys.counts)
    hints, unsmoothed = layers.value_hints(adata, place, keys.counts), raw and raw.read(adata)
    data = VelocityData(positions, velocities.read(adata), flow_genes, hints, unsmoothed, None, near, splicing)
    return LoadedData(data, places, None if in_obsm else columns)


def load_data(adata: AnnData, keys: InputKeys, run: Runtime) -> LoadedData:
    """Find positions and velocities, and estimate them from counts if need be."""
    near, places = read_neighborhood(adata, keys)
    velocities = layers.find_velocities(adata, keys.vkey, keys.xkey)
    if velocities is None and keys.xkey not in (None, *layers.SMOOTHED, "spliced"):
        msg = f"No velocities to go with `xkey={keys.xkey!r}` ({layers.inventory(adata)}). Pass `vkey` too."
        raise KeyError(msg)
    stored = velocities and stored_pairs(adata, velocities.key)
    if velocities is None or (stored and keys.xkey in (None, stored[1].spliced[0].key)):
        return _estimated_data(adata, keys, near, places, velocities, run)
    return _given_data(adata, keys, near, places, velocities, run)
