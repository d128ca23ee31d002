"""Put new cells on a saved map."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from .._anndata.guards import check_free
from .._anndata.keys import NAME, match_genes
from .._anndata.model import model_from_dict
from .._anndata.query import adapted, find_query, match_query
from .._anndata.read import naming_bad_values
from .._anndata.store import check_writable, read_record, record_keys, reference_movement, writable, write_flow
from .._core import projection
from .._core.blocks import take_rows
from .._core.dataset import fitting_rows
from .._core.model import place
from .._core.novelty import at_reference_depth, cell_novelty, extra_noise, group_novelty
from .._logging import warn
from ._common import working_on

OUTLIER_NOVELTY = 1.15


def project(
    query: AnnData, reference: AnnData, *, key: str = NAME, device: str | torch.device | None = None, copy: bool = False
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
    model = model_from_dict(record["model"])
    keys = record_keys(key, record)
    moved, found = reference_movement(reference, keys, record), find_query(query, record["model"])
    check_free(query, NAME, keys.record, obsm=keys.layout, reads=[place.key for place in found.places.values()])
    genes = query.var_names if "genes" in record["model"] else None
    with working_on("projection", device) as run, naming_bad_values(query, found.places, genes):
        rows = fitting_rows(query.n_obs, query.n_vars or 1, np.random.default_rng(0))
        samples = take_rows(found.matrices, rows, run)
        reductions, values, missing = match_query(query, found, samples, record["model"], model)
        reductions = at_reference_depth(model, reductions, samples, run)
        parts = projection.project(found.matrices, reductions, run)
        flow, distance = place(model, parts, run), cell_novelty(model, parts, run)
        if "unsmoothed" in values and "positions" not in reductions and model.reductions["positions"].log:
            counts, source = samples["unsmoothed"], found.places["unsmoothed"]
            columns = match_genes(pd.Index(record["model"]["genes"], dtype=object), query.var_names)
            smoothed = model.reductions["positions"]
            smoothed, _ = adapted(smoothed, columns[smoothed.columns], counts, source)
            distance = np.maximum(distance, group_novelty(model, parts, counts, rows, smoothed, run))
    distance = distance / extra_noise(reductions, values)
    if len(missing):
        warn(
            f"The query lacks {len(missing)} of the reference's genes, such as {missing[:5].tolist()}; using the rest."
        )
    outlier = distance > OUTLIER_NOVELTY
    flow = replace(flow, confidence=np.asarray(flow.confidence) * ~outlier)
    stored = {**deepcopy(dict(record)), "missing_genes": np.asarray(missing, dtype=object)}
    target = writable(query, copy=copy)
    write_flow(target, keys, flow, stored, {"novelty": distance, "outlier": outlier}, new_layout=True, moved=moved)
    return target if copy else None
