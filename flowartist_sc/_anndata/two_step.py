"""A two-step map as nested dicts of plain arrays, and the reading of new observations' views."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._core.compute.arrays import sample_rows
from .._core.compute.blocks import take_rows
from .._core.compute.runtime import Runtime
from .._core.expression.components import Reduction
from .._core.expression.scores import project_view
from .._core.multiway.two_step import Step, TwoStepMap
from .features import find_matrix, reading
from .keys import match_genes, read_uns
from .layers import Place
from .query import adapted, check_shared_genes, missing_genes, reference_genes

FORMAT_VERSION = 1


def two_step_record(
    adata: AnnData, places: Sequence[Place], reductions: Sequence[Reduction], model: TwoStepMap
) -> dict[str, Any]:
    """Store the map with the names of what it reads. Views are numbered, since files hold no lists of dicts."""
    views = {
        str(index): {
            "key": place.key,
            "width": place.read(adata).shape[1],
            "reduction": asdict(reduction),
            "step": asdict(step),
            **({} if place.slot == "obsm" else {"genes": np.asarray(adata.var_names, dtype=object)}),
        }
        for index, (place, reduction, step) in enumerate(zip(places, reductions, model.first, strict=True))
    }
    return {"format_version": FORMAT_VERSION, "views": views, "second_step": asdict(model.second)}


def read_two_step(adata: AnnData, key: str) -> tuple[TwoStepMap, list[Mapping[str, Any]]]:
    """Rebuild a stored map, and list what is known of its views."""
    found = [name for name, value in adata.uns.items() if isinstance(value, Mapping) and "second_step" in value]
    if key not in found:
        msg = f"The reference has no two-step map in `uns[{key!r}]` (found {found}). Run `tl.two_step_diffmap` on it."
        raise KeyError(msg)
    record = read_uns(adata, key)
    if int(record["format_version"]) > FORMAT_VERSION:
        msg = f"`uns[{key!r}]` was written in a newer format than this flowartist_sc reads. Upgrade flowartist_sc."
        raise ValueError(msg)
    views = [record["views"][str(index)] for index in range(len(record["views"]))]
    return TwoStepMap([Step(**view["step"]) for view in views], Step(**record["second_step"])), views


def _on_query_genes(query: AnnData, place: Place, reduction: Reduction, genes: pd.Index, run: Runtime) -> Reduction:
    columns = match_genes(genes, query.var_names)[reduction.columns]
    check_shared_genes(query, genes[reduction.columns], columns)
    missing_genes(query, genes, [reduction])
    rows = sample_rows(query.n_obs, 256, np.random.default_rng(0))
    reduction, _ = adapted(reduction, columns, take_rows([place.read(query)], rows, run)[0], place)
    return replace(reduction, gain=1.0) if 1 / 1.2 < reduction.gain < 1.2 else reduction


def read_query_view(query: AnnData, view: Mapping[str, Any], key: str, run: Runtime) -> NDArray:
    """Reduce one view of new observations as the reference's was; genes are matched by name."""
    place, reduction = find_matrix(query, key, "reps"), Reduction(**view["reduction"])
    if "genes" in view and place.slot != "obsm":
        reduction = _on_query_genes(query, place, reduction, reference_genes(view), run)
    elif (width := place.read(query).shape[1]) != view["width"]:
        msg = f"{place} has {width} columns in the query, but had {view['width']} in the reference. Compute it alike."
        raise ValueError(msg)
    with reading(query, place):
        return project_view(place.read(query), reduction, run).values
