"""Conclusions about the flow that need no map."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from .._anndata.keys import NAME, read_groups
from .._anndata.read import Request
from .._anndata.store import read_record, records
from .._core.runtime import require_memory
from .._core.settings import Settings, check_integer
from .._core.significance import flow_scores, net_flow
from ._common import RandomState, job_for


def _request(adata: AnnData, key: str, inputs: dict[str, Any]) -> Request:
    """Read the data as the stored fit did, if there is one, except where `inputs` says otherwise."""
    if key == NAME and key not in records(adata):
        return Request(**inputs)
    stored = Request.from_params(read_record(adata, key)["params"])
    if inputs.keys() & {"vkey", "xkey"}:
        stored = Request(use_rep=stored.use_rep, neighbors_key=stored.neighbors_key)
    if inputs.keys() & {"use_rep", "neighbors_key"}:
        stored = replace(stored, use_rep=None, neighbors_key=None)
    return replace(stored, **inputs)


def flow_test(
    adata: AnnData,
    groupby: str | None = None,
    *,
    n_nulls: int = 999,
    n_neighbors: int = 30,
    key: str = NAME,
    random_state: RandomState = 0,
    device: str | torch.device | None = None,
    **inputs: Any,
) -> pd.DataFrame:
    """Test whether the velocities run along the data more than chance would have them.

    Each null gives every gene's velocity a random sign, the same in all cells; coordinates are rotated instead. That
    keeps size and smoothness, and breaks the link to expression. No map is needed. A small p-value does not show that
    the velocities point the right way: see docs/evidence.md.

    Parameters
    ----------
    adata
        As for `tl.flowartist`.
    groupby
        A column of `obs`, to test each of its groups.
    n_nulls
        Number of nulls. The smallest possible p-value is 1 / (n_nulls + 1).
    key
        The fit in `uns` whose choice of layers, genes and neighbours is repeated, if there is one.
    n_neighbors, random_state, device
        As for `tl.flowartist`.
    **inputs
        `vkey`, `xkey`, `use_rep`, `neighbors_key`, `gene_subset` or `counts`, as for `tl.flowartist`.

    Returns
    -------
    One row for each group, or the row "all". `score` is the mean squared cosine between velocities and the steps to
    neighbouring cells, `null` its mean over the nulls, and `pvalue` is not corrected for the number of groups.
    """
    check_integer("n_nulls", n_nulls, 1)
    groups = pd.Categorical(["all"] * adata.n_obs) if groupby is None else read_groups(adata, groupby)
    n_groups = len(groups.categories)
    require_memory(16 * n_nulls * (adata.n_vars + max(2000, 32 * n_groups)), f"{n_nulls:,} nulls", "Lower `n_nulls`.")
    # Velocities must not choose the cells or weigh the genes that judge them.
    settings = Settings(n_neighbors=n_neighbors, phase_weight=0, balance_genes=False)
    with job_for("flow test", adata, _request(adata, key, inputs), settings, random_state, device) as job:
        scores = flow_scores(job.prepared, groups.codes, n_groups, n_nulls, job.rng, job.run)
    real = scores[:, 0]
    columns = {
        "score": real,
        "null": scores[:, 1:].mean(axis=1),
        "pvalue": np.mean(scores >= real[:, None] * (1 - 1e-5), axis=1),  # ties count, whatever the rounding
    }
    return pd.DataFrame(columns, index=groups.categories.rename(groupby))


def flow_transitions(
    adata: AnnData,
    groupby: str,
    *,
    n_neighbors: int = 30,
    key: str = NAME,
    random_state: RandomState = 0,
    device: str | torch.device | None = None,
    **inputs: Any,
) -> pd.DataFrame:
    """Measure the net flow between groups of cells, in gene space, before any embedding.

    Parameters
    ----------
    adata
        As for `tl.flowartist`.
    groupby
        A column of `obs`.
    n_neighbors, key, random_state, device, **inputs
        As for `tl.flow_test`.

    Returns
    -------
    An antisymmetric table, positive where cells flow from the row's group to the column's. An entry is the net number
    of cells that velocities move across in one step of the walk, as a share of the smaller of the two groups.
    """
    groups, settings = read_groups(adata, groupby), Settings(n_neighbors=n_neighbors)
    require_memory(32 * len(groups.categories) ** 2, f"A table of {len(groups.categories):,} groups", "Use fewer.")
    with job_for("flow between groups", adata, _request(adata, key, inputs), settings, random_state, device) as job:
        flow = net_flow(job.prepared, groups.codes, len(groups.categories))
    return pd.DataFrame(flow, index=groups.categories.rename("from"), columns=groups.categories.rename("to"))
