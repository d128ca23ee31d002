"""Put new cells on a saved map."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from anndata import AnnData

from .._anndata.keys import NAME
from .._anndata.model import model_from_dict, read_query
from .._anndata.read import naming_bad_values
from .._anndata.store import check_writable, read_record, record_keys, writable, write_flow
from .._core import projection
from .._core.model import novelty, place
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
        A result of `tl.flowartist`. Only its `uns` is read, so any subset of it will do.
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
    places, reductions, missing = read_query(query, record["model"], model)
    if len(missing):
        warn(
            f"The query lacks {len(missing)} of the reference's genes, such as {missing[:5].tolist()}; using the rest."
        )
    genes = query.var_names if "genes" in record["model"] else None
    with working_on("projection", device) as run, naming_bad_values(query, places, genes):
        parts = projection.project({role: found.read(query) for role, found in places.items()}, reductions, run)
        flow, distance = place(model, parts, run), novelty(model, parts, run)
    outlier = distance > OUTLIER_NOVELTY
    flow = replace(flow, confidence=np.asarray(flow.confidence) * ~outlier)
    stored = {**deepcopy(dict(record)), "missing_genes": np.asarray(missing, dtype=object)}
    target = writable(query, copy=copy)
    write_flow(
        target, record_keys(key, record), flow, stored, {"novelty": distance, "outlier": outlier}, new_layout=True
    )
    return target if copy else None
