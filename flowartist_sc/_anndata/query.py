"""Read new cells as their reference was read."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._core.compute.matrices import Matrix, some_genes
from .._core.compute.runtime import Runtime
from .._core.embed.model import Model
from .._core.embed.novelty import at_reference_depth
from .._core.expression.components import Reduction
from .._core.expression.scores import View
from .._core.expression.values import ValueHints, Values, read_values
from .._logging import warn
from . import layers
from .keys import match_genes
from .layers import Place

MIN_SHARED_GENES = 0.5


class Query(NamedTuple):
    """The `views` of new cells, their `velocities` if they have any, and the `places` that these came from."""

    views: dict[View, Matrix]
    velocities: Matrix
    places: dict[str, Place]


def _places(query: AnnData, stored: Mapping[str, Any]) -> dict[str, Place]:
    """Find the reference's matrices in the query, as far as it has them."""
    wanted = {role: Place(str(place["slot"]), str(place["key"])) for role, place in stored["places"].items()}
    read = {*stored["reductions"], "velocities"}
    if stored["estimated"] and wanted["positions"].key not in layers.SMOOTHED:
        read.remove("positions")  # the reference smoothed its counts in private
    found = {
        role: place
        for role, place in wanted.items()
        if role in read and layers.find(query, place.key, slot="obsm" if place.slot == "obsm" else "layers")
    }
    role = "unsmoothed" if "unsmoothed" in read else "positions"
    if "genes" in stored and not found.keys() & {"positions", "unsmoothed"}:
        # Counts can stand in for smoothed counts and the reverse, but not for values that were logged or rescaled.
        substitutes = (*layers.SMOOTHED, "spliced", "mature", "total", "X") if stored["reductions"][role]["log"] else ()
        if place := layers.find(query, *substitutes):
            found[role] = place
    if "positions" not in found:
        found.pop("velocities", None)
    if not found:
        expected = " or ".join(
            dict.fromkeys(str(wanted[role]) for role in ("positions", "unsmoothed") if role in wanted)
        )
        msg = f"The query needs {expected}, as the reference had ({layers.inventory(query)})."
        raise KeyError(msg)
    return found


def find_query(query: AnnData, stored: Mapping[str, Any]) -> Query:
    """Find the query's matrices. kb-python's `ambiguous` counts are spliced, unless the reference left them out."""
    places = _places(query, stored)
    matrices = {role: place.read(query) for role, place in places.items()}
    own = {str(place["key"]) for place in stored["places"].values()}
    if "ambiguous" in query.layers and ("ambiguous" in own or "mature" not in own):
        for role in (role for role, place in places.items() if place.key == "mature"):
            terms = [matrices[role], Place("layers", "ambiguous").read(query)]
            matrices[role] = some_genes(terms, np.arange(query.n_vars))
    return Query(
        {view: matrices[view] for view in get_args(View) if view in matrices}, matrices.get("velocities"), places
    )


def adapted(reduction: Reduction, columns: NDArray, sample: NDArray, place: Place) -> tuple[Reduction, Values | None]:
    """Match a reduction to the `columns` of a query, and bring counts to the reference's depth. Say what they hold."""
    reduction = reduction.matched(columns)
    if not reduction.log:
        return reduction, None
    sample, smoothed = sample[:, reduction.columns], place.key in layers.SMOOTHED
    values = read_values(sample, ValueHints(from_splicing=True, smoothed=smoothed), lenient=True)
    if values.kind == "expression" and reduction.mean_counts.max() > sample.mean(axis=0).max():
        msg = f"The query's {place} looks log-transformed, but the reference's values were counts. Give it counts."
        raise ValueError(msg)
    totals = sample.sum(axis=1)
    gain = reduction.mean_counts.sum() / np.median(totals[totals > 0]) if totals.any() else 1
    return replace(reduction, equalize_depth=reduction.equalize_depth or values.is_raw, gain=float(gain)), values


def match_views(
    query: AnnData, found: Query, samples: Mapping[View, NDArray], stored: Mapping[str, Any], model: Model, run: Runtime
) -> tuple[dict[View, Reduction], dict[View, Values]]:
    """Return the reductions of the query's views, adapted to its genes and depth, and what its counts hold."""
    reductions, genes = {}, reference_genes(stored)
    values: dict[View, Values] = {}
    for view, sample in samples.items():
        reduction, place = model.reductions[view], found.places[view]
        if view == "representation" or genes.empty:
            if sample.shape[1] != (expected := int(stored["widths"][view])):
                msg = f"{place} has {sample.shape[1]} columns in the query, but had {expected} in the reference."
                raise ValueError(msg)
        else:
            columns = match_genes(genes, query.var_names)[reduction.columns]
            check_shared_genes(query, genes[reduction.columns], columns)
            reduction, held = adapted(reduction, columns, sample, place)
            values |= {view: held} if held else {}
        reductions[view] = at_reference_depth(model, view, reduction, sample, run)
    return reductions, values


def match_flow(query: AnnData, stored: Mapping[str, Any], flow: Reduction, positions: Reduction) -> Reduction | None:
    """Read velocities at the depth of their `positions`; `None` if too few genes have any."""
    if (genes := reference_genes(stored)).empty:
        return flow
    columns = match_genes(genes, query.var_names)[flow.columns]
    if np.mean(columns >= 0) < MIN_SHARED_GENES:
        return None
    return replace(flow.matched(columns), equalize_depth=positions.equalize_depth, gain=positions.gain)


def reference_genes(stored: Mapping[str, Any]) -> pd.Index:
    """Return the genes of a stored model; none if it reads `obsm`."""
    return pd.Index(np.asarray(stored.get("genes", []), dtype=object))


def check_shared_genes(query: AnnData, genes: pd.Index, columns: NDArray) -> None:
    """Refuse a query that has too few of the `genes`, which are in these `columns` of it, or at -1."""
    if np.mean(columns >= 0) < MIN_SHARED_GENES:
        msg = (
            f"The query has only {np.sum(columns >= 0)} of the reference's {len(genes)} genes. It lacks "
            f"{genes[columns < 0][:3].tolist()}, ... and has {query.var_names[:3].tolist()}, ...; "
            "use the same `var_names`."
        )
        raise ValueError(msg)


def missing_genes(query: AnnData, genes: pd.Index, reductions: Iterable[Reduction]) -> pd.Index:
    """Warn of the `genes` that the `reductions` read and the query lacks, and return them."""
    columns = np.unique(np.concatenate([np.empty(0, int), *(each.columns for each in reductions if len(genes))]))
    if len(missing := genes[columns[match_genes(genes, query.var_names)[columns] < 0]].unique().sort_values()):
        warn(
            f"The query lacks {len(missing)} of the reference's genes, such as {missing[:5].tolist()}; using the rest."
        )
    return missing
