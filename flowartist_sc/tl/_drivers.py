"""The genes behind the flow."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.calls import fitted_input_keys, working_with
from .._anndata.keys import NAME, cell_indices
from .._anndata.store import read_answer, read_walk
from .._checks import check_choice
from .._core.flow.drivers import arrow_drivers, fate_drivers
from .._core.flow.field import MIN_CONFIDENCE
from .._core.flow.skeleton import MOVING_SHARE
from .._core.settings import Settings


def flow_drivers(
    adata: AnnData,
    *,
    cells: ArrayLike | None = None,
    fate: str | None = None,
    basis: str = NAME,
    vkey: str | None = None,
) -> pd.DataFrame:
    """Rank the genes that carry the arrows of some cells, or that lead to a fate.

    Parameters
    ----------
    adata
        A result of `tl.flowartist` or `tl.flow_field`, with the layers that it was fitted to.
    cells
        Cell names, positions in `obs` or a boolean mask. By default all cells.
    fate
        One of the ends that `tl.flow_fates` found.
    basis, vkey
        As for `tl.flow_time`.

    Returns
    -------
    A table indexed by gene, strongest first; empty if the cells show no flow.

    For arrows, `score` is the gene's share in them, negative if it falls, and `change` is its mean change along them,
    in log counts. For a `fate`, `score` is the correlation with the fate's probability among cells of equal time, with
    genes that mark other fates last, and `change` is the difference between no chance of it and certainty.
    """
    keys, flow, transitions = read_walk(adata, basis, vkey)
    chosen = np.arange(adata.n_obs) if cells is None else np.unique(cell_indices(adata, cells, "cells") % adata.n_obs)
    if fate is None:
        confidence = np.asarray(flow.confidence)[chosen]
        chosen = chosen[
            (confidence > 0) & (confidence.mean() >= MIN_CONFIDENCE or np.mean(confidence > 0.5) > MOVING_SHARE)
        ]
    else:
        fates, time = read_answer(adata, keys, "fates", "flow_fates"), read_answer(adata, keys, "time", "flow_fates")
        check_choice("fate", fate, fates.columns.tolist())
        chance, time = fates[fate].to_numpy(), time.to_numpy()
        chosen = chosen[np.isfinite(chance + time)[chosen]]
        if len(chosen) and np.ptp(chance[chosen]) < 0.01:
            msg = f"These cells all have the same chance of {fate!r}. For the genes along their way, leave out `fate`."
            raise ValueError(msg)
    if not len(chosen):
        return pd.DataFrame({"score": [], "change": []}, pd.Index([], dtype=object))
    with working_with(
        "driver genes", adata, fitted_input_keys(adata, keys.record, {"audit": False}), Settings(), None
    ) as (loaded, run):
        if fate is None:
            score, change = arrow_drivers(loaded.data, flow, transitions, chosen, run)
        else:
            score, change = fate_drivers(loaded.data, chance, time, chosen, run)
    table = pd.DataFrame({"score": score, "change": change}, loaded.genes)
    return table.iloc[np.argsort(-np.abs(score) if fate is None else -score, kind="stable")]
