"""Read new cells as their reference was read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._core.counts import normalized_genes
from .._core.matrices import Matrix
from .._core.model import Model
from .._core.projection import Reduction
from .._core.values import Values, read_values
from . import layers
from .keys import match_genes
from .layers import Place

MIN_SHARED_GENES = 0.5


@dataclass(frozen=True)
class Query:
    """The `matrices` of new cells by their role, and the `places` that they came from."""

    places: dict[str, Place]
    matrices: dict[str, Matrix]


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
            matrices[role] = normalized_genes(terms, np.arange(query.n_vars))
    return Query(places, matrices)


def adapted(reduction: Reduction, columns: NDArray, sample: NDArray, place: Place) -> tuple[Reduction, Values | None]:
    """Match a reduction to the `columns` of a query, and bring counts to the reference's depth. Say what they hold."""
    reduction = reduction.matched(columns)
    if not reduction.log:
        return reduction, None
    sample, smoothed = sample[:, reduction.columns], place.key in layers.SMOOTHED
    values = read_values(sample, from_splicing=True, smoothed=smoothed, lenient=True)
    if values.kind == "expression" and reduction.mean_counts.max() > sample.mean(axis=0).max():
        msg = f"The query's {place} looks log-transformed, but the reference's values were counts. Give it counts."
        raise ValueError(msg)
    totals = sample.sum(axis=1)
    gain = reduction.mean_counts.sum() / np.median(totals[totals > 0]) if totals.any() else 1
    return replace(reduction, equalize_depth=reduction.equalize_depth or values.is_raw, gain=float(gain)), values


def match_query(
    query: AnnData, found: Query, samples: Mapping[str, NDArray], stored: Mapping[str, Any], model: Model
) -> tuple[dict[str, Reduction], dict[str, Values], pd.Index]:
    """Return the reductions adapted to the query, what its counts hold, and the genes that it lacks."""
    reductions, missing = {}, pd.Index([], dtype=object)
    values: dict[str, Values] = {}
    genes = pd.Index(np.asarray(stored.get("genes", []), dtype=object))
    columns = match_genes(genes, query.var_names)
    for name, reduction in sorted(model.reductions.items(), key=lambda item: item[0] == "flow"):
        role = "positions" if name == "flow" else name
        if role not in found.places or (name == "flow" and "velocities" not in found.places):
            continue
        place = found.places[role]
        if role == "representation" or "genes" not in stored:
            if (width := samples[role].shape[1]) != (expected := int(stored["widths"][role])):
                msg = f"{place} has {width} columns in the query, but had {expected} in the reference."
                raise ValueError(msg)
            reductions[name] = reduction
            continue
        matched = columns[reduction.columns]
        lacking = genes[reduction.columns[matched < 0]]
        if np.mean(matched >= 0) < MIN_SHARED_GENES:
            if name == "flow":
                continue  # velocities are then borrowed from the reference
            msg = (
                f"The query has only {np.sum(matched >= 0)} of the reference's {len(matched)} genes. It lacks "
                f"{lacking[:3].tolist()}, ... and has {query.var_names[:3].tolist()}, ...; use the same `var_names`."
            )
            raise ValueError(msg)
        if name == "flow":  # the same cells as the positions, though on fewer genes
            like = reductions["positions"]
            reductions[name] = replace(reduction.matched(matched), equalize_depth=like.equalize_depth, gain=like.gain)
        else:
            reductions[name], held = adapted(reduction, matched, samples[role], place)
            values |= {name: held} if held else {}
        missing = missing.union(lacking.unique())
    return reductions, values, missing
