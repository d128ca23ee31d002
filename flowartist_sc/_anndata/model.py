"""A model as nested dicts of plain arrays, and the matching of new cells' layers and genes to it."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._core.matrices import Matrix, dense, is_dask
from .._core.model import Frame, Model
from .._core.projection import LARGEST_LOG, Reduction, are_whole
from . import layers
from .layers import Place
from .read import Source

MIN_SHARED_GENES = 0.5


def model_to_dict(model: Model, source: Source) -> dict[str, Any]:
    """Store the model with the names of the layers and genes that it reads."""
    places = {role: {"slot": place.slot, "key": place.key} for role, place in source.places.items()}
    genes = {} if source.genes is None else {"genes": np.asarray(source.genes, dtype=object)}
    widths = {role: matrix.shape[1] for role, matrix in source.dataset.matrices.items()}
    return {**asdict(model), "places": places, "widths": widths, "estimated": source.estimated, **genes}


def model_from_dict(stored: Mapping[str, Any]) -> Model:
    """Rebuild the model."""
    reductions = {name: Reduction(**arrays) for name, arrays in stored["reductions"].items()}
    return Model(
        reductions, stored["transforms"], stored["anchors"], stored["xi"], stored["psi"], Frame(**stored["frame"])
    )


def match_genes(wanted: pd.Index, available: pd.Index) -> NDArray:
    """Return the column of each wanted gene, or -1. Repeated names are matched only if the order was kept."""

    def numbered(genes: pd.Index) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([genes, genes.to_series().groupby(level=0).cumcount()])

    wanted, available = wanted.astype(str), available.astype(str)
    columns = numbered(available).get_indexer(numbered(wanted))
    if (np.diff(columns[columns >= 0]) < 0).any():
        columns[wanted.isin(available[available.duplicated()]) | wanted.duplicated(keep=False)] = -1
    return columns


def _query_places(query: AnnData, stored: Mapping[str, Any]) -> dict[str, Place]:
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
        substitutes = (*layers.SMOOTHED, "spliced", "mature", "X") if stored["reductions"][role]["log"] else ()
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


def _first_rows(matrix: Matrix) -> NDArray:
    return dense(matrix[:64].compute() if is_dask(matrix) else matrix[:64])


def _adapted(reduction: Reduction, columns: NDArray, matrix: Matrix, place: Place) -> Reduction:
    """Match the genes, and bring counts to the reference's depth if they are raw or were scaled to another."""
    adapted = reduction.matched(columns, equalize_depth=False)
    if not reduction.log:
        return adapted
    sample = _first_rows(matrix)[:, adapted.columns]
    raw = are_whole(sample)
    if not raw and sample.max() <= LARGEST_LOG < adapted.mean_counts.max():
        msg = f"The query's {place} looks log-transformed, but the reference's values were counts. Give it counts."
        raise ValueError(msg)
    depth = np.median(sample.sum(axis=1)) / adapted.mean_counts.sum()
    return replace(adapted, equalize_depth=raw or not 1 / 1.5 < depth < 1.5)


def read_query(
    query: AnnData, stored: Mapping[str, Any], model: Model
) -> tuple[dict[str, Place], dict[str, Reduction], pd.Index]:
    """Return where the query's matrices are, the reductions adapted to its genes, and the genes that it lacks."""
    places, reductions, missing = _query_places(query, stored), {}, pd.Index([], dtype=object)
    genes = pd.Index(np.asarray(stored.get("genes", []), dtype=object))
    columns = match_genes(genes, query.var_names)
    for name, reduction in model.reductions.items():
        role = "positions" if name == "flow" else name
        if role not in places or (name == "flow" and "velocities" not in places):
            continue
        matrix = places[role].read(query)
        if role == "representation" or "genes" not in stored:
            if matrix.shape[1] != (width := int(stored["widths"][role])):
                msg = f"{places[role]} has {matrix.shape[1]} columns in the query, but had {width} in the reference."
                raise ValueError(msg)
            reductions[name] = reduction
            continue
        found = columns[reduction.columns]
        lacking = genes[reduction.columns[found < 0]]
        if np.mean(found >= 0) < MIN_SHARED_GENES:
            if name == "flow":
                continue  # velocities are then borrowed from the reference
            msg = (
                f"The query has only {np.sum(found >= 0)} of the reference's {len(found)} genes. It lacks "
                f"{lacking[:3].tolist()}, ... and has {query.var_names[:3].tolist()}, ...; use the same `var_names`."
            )
            raise ValueError(msg)
        reductions[name] = _adapted(reduction, found, matrix, places[role])
        missing = missing.union(lacking.unique())
    return places, reductions, missing
