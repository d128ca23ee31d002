"""Put new cells on a saved map."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from .._anndata.calls import working_on
from .._anndata.errors import naming_bad_values
from .._anndata.features import name_list
from .._anndata.guards import check_free
from .._anndata.keys import NAME, match_genes, read_groups, read_layout
from .._anndata.model import model_from_dict
from .._anndata.query import adapted, find_query, match_flow, match_views, missing_genes, reference_genes
from .._anndata.store import ANSWERS, check_writable, read_record, record_keys, reference_movement, writable, write_flow
from .._core.compute.blocks import take_rows
from .._core.embed.novelty import cell_novelty, extra_noise, group_novelty, nearest_label
from .._core.expression.components import fitting_rows
from .._core.expression.scores import EXPRESSION, Scores, project_views

OUTLIER_NOVELTY = 1.15


def project(
    query: AnnData,
    reference: AnnData,
    *,
    key: str = NAME,
    labels: str | Sequence[str] = (),
    device: str | torch.device | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Place new cells on the map of a reference, without training.

    Genes are matched by name. The query needs one of the reference's expression layers, normalised in the same way, or
    raw spliced counts; it needs no velocities.

    Parameters
    ----------
    query
        The new cells.
    reference
        A result of `tl.flowartist`. Any subset of it will do. If its map was flipped or turned, new cells follow.
    key
        The `key_added` of that result.
    labels
        Columns of the reference's `obs`, to transfer from each cell's 15 nearest reference cells on the map.
    device, copy
        As for `tl.flowartist`.

    Returns
    -------
    `None`, or a copy of the query. Writes:

    `obsm["X_flowartist"]`, `obsm["velocity_flowartist"]`, `obs["flowartist_confidence"]`
        Positions, and the reference's field and confidence there.
    `obs["flowartist_novelty"]`
        Distance from the reference, where 1 is as far as its own most isolated cells lie from the rest.
    `obs["flowartist_outlier"]`
        Whether that exceeds 1.15. Such a cell has a position, but it means little, and its confidence is 0.
    `obs[f"flowartist_{label}"]`, `obs[f"flowartist_{label}_certainty"]`
        For each of the `labels`, the commonest among those cells and its share. Outliers get none.
    `uns["flowartist"]`
        The reference's record, with the `missing_genes`.
    """
    check_writable(query, copy=copy)
    record = read_record(reference, key)
    if "model" not in record:
        msg = f"`uns[{key!r}]` holds only a field. New cells can be placed on a map from `tl.flowartist`."
        raise ValueError(msg)
    if not query.n_obs:
        msg = "The query has no cells."
        raise ValueError(msg)
    groups = {label: read_groups(reference, label) for label in (name_list("labels", labels) if len(labels) else ())}
    if taken := groups.keys() & {*ANSWERS, "confidence", "speed", "novelty", "outlier"}:
        msg = f"The labels {sorted(taken)} would take the name of another result. Rename them in the reference."
        raise ValueError(msg)
    stored, keys = record["model"], record_keys(key, record)
    model, genes = model_from_dict(stored), reference_genes(stored)
    moved, found = reference_movement(reference, keys, record), find_query(query, stored)
    check_free(query, NAME, keys.record, obsm=keys.layout, reads=[place.key for place in found.places.values()])
    with (
        working_on("projection", device) as run,
        naming_bad_values(query, found.places, query.var_names if len(genes) else None),
    ):
        rows = fitting_rows(query.n_obs, query.n_vars or 1, np.random.default_rng(0))
        samples = dict(zip(found.views, take_rows([*found.views.values()], rows, run), strict=True))
        reductions, values = match_views(query, found, samples, stored, model, run)
        has_velocities = found.velocities is not None
        flow_reduction = (
            match_flow(query, stored, model.flow_reduction, reductions["positions"]) if has_velocities else None
        )
        views, flow_space = project_views(found.views, reductions, run, flow_reduction, found.velocities)
        views |= {"heading": Scores(flow_space.heading)} if flow_reduction else {}
        flow, distance = model.place(views, run), cell_novelty(model, views, run)
        if "unsmoothed" in values and "positions" not in views and (smoothed := model.reductions["positions"]).log:
            counts, columns = samples["unsmoothed"], match_genes(genes, query.var_names)[smoothed.columns]
            smoothed, _ = adapted(smoothed, columns, counts, found.places["unsmoothed"])
            distance = np.maximum(
                distance, group_novelty(model, views["unsmoothed"].values, counts, rows, smoothed, run)
            )
    distance = distance / extra_noise(reductions, values)
    read = [model.reductions[view] for view in EXPRESSION if view in views] + [model.flow_reduction] * bool(
        flow_reduction
    )
    missing = missing_genes(query, genes, read)
    outlier = distance > OUTLIER_NOVELTY
    flow = replace(flow, confidence=np.asarray(flow.confidence) * ~outlier)
    record = {**deepcopy(dict(record)), "missing_genes": np.asarray(missing, dtype=object)}
    added: dict[str, Any] = {"novelty": distance, "outlier": outlier}
    for label, known in groups.items():
        positions = moved.of(flow)[0] if moved else flow.positions
        codes, certainty = nearest_label(positions, read_layout(reference, keys.layout), known.codes)
        added[label] = pd.Categorical.from_codes(np.where(outlier, -1, codes), dtype=known.dtype)
        added[f"{label}_certainty"] = certainty * ~outlier
    target = writable(query, copy=copy)
    write_flow(target, keys, flow, record, added, new_layout=True, moved=moved)
    return target if copy else None
