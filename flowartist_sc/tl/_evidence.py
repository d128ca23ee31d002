"""Conclusions about the flow that need no map."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from scipy.special import ndtr
from scipy.stats import false_discovery_control

from .._anndata.calls import fitted_input_keys, working_with
from .._anndata.keys import NAME, read_groups
from .._checks import RandomState, check_integer, check_number, make_generator
from .._core.compute.arrays import divide
from .._core.compute.runtime import require_memory
from .._core.flow.significance import flow_scores, p_values
from .._core.flow.transitions import crossing_z_scores, net_flow
from .._core.method import build_graph
from .._core.settings import Settings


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
    """Test whether cells move, against nulls that give every gene a random sign. No map is needed.

    As in the plot, velocities from splicing are judged by the counts, which must show motion, and in the velocities'
    direction. Any others must run along the data more than their nulls do; coordinates are rotated for a null.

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
        `vkey`, `xkey`, `use_rep`, `neighbors_key`, `gene_subset`, `counts` or `audit`, as for `tl.flowartist`.

    Returns
    -------
    One row for each group, or the row "all". `score` is the strength of the counts' motion in standard deviations of
    the null, negative if it runs against the velocities; for other velocities it is their mean squared cosine with the
    steps to neighbours. `null` is its mean over the nulls, and `pvalue` is not corrected for the number of groups.
    """
    check_integer("n_nulls", n_nulls, 1)
    groups = pd.Categorical(["all"] * adata.n_obs) if groupby is None else read_groups(adata, groupby)
    n_groups = len(groups.categories)
    require_memory(16 * n_nulls * (adata.n_vars + max(2000, 32 * n_groups)), f"{n_nulls:,} nulls", "Lower `n_nulls`.")
    # Velocities must not choose the cells or weigh the genes that judge them.
    settings = Settings(n_neighbors=n_neighbors, phase_weight=0, balance_genes=False)
    rng = make_generator(random_state)
    with working_with("flow test", adata, fitted_input_keys(adata, key, inputs), settings, device) as (loaded, run):
        cell_graph = build_graph(loaded.data, settings, rng, run)
        scores = flow_scores(cell_graph, groups.codes, n_groups, n_nulls, rng, run)
    columns = {"score": scores[:, 0], "null": scores[:, 1:].mean(axis=1), "pvalue": p_values(scores)}
    return pd.DataFrame(columns, index=groups.categories.rename(groupby))


def flow_transitions(
    adata: AnnData,
    groupby: str,
    *,
    max_pvalue: float = 0.05,
    return_uncertainty: bool = False,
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
    max_pvalue
        Flows with weaker support are reported as zero. 1 keeps them all.
    return_uncertainty
        Return a row for each pair of groups that touch, however weak its flow.
    n_neighbors, key, random_state, device, **inputs
        As for `tl.flow_test`.

    Returns
    -------
    An antisymmetric table, positive where cells flow from the row's group to the column's. An entry is the net number
    of cells that velocities move across in one step of the walk, as a share of the smaller of the two groups.

    With `return_uncertainty`, a table indexed by "from" and "to", with that `flow`, its `stderr` over cells, and a
    one-sided `pvalue`. That is small only if the cells at the border agree, and so do the genes. As in `tl.flow_test`,
    the counts judge velocities that come from splicing, and must then also show motion in one of the two groups.
    """
    check_number("max_pvalue", max_pvalue, low=0, high=1)
    groups, settings = read_groups(adata, groupby), Settings(n_neighbors=n_neighbors)
    names = groups.categories
    require_memory(64 * len(names) ** 2, f"A table of {len(names):,} groups", "Use fewer.")
    rng = make_generator(random_state)
    with working_with("flow between groups", adata, fitted_input_keys(adata, key, inputs), settings, device) as (
        loaded,
        run,
    ):
        cell_graph = build_graph(loaded.data, settings, rng, run)
        flow, error = net_flow(cell_graph, groups.codes, len(names))
        z = crossing_z_scores(cell_graph, groups.codes, len(names), rng, run) * np.sign(flow)
        pvalue = ndtr(-np.minimum(z, divide(np.abs(flow), error)))
        if cell_graph.data.splicing:  # as on the map, a direction counts only where there is motion
            at_rest = p_values(np.abs(flow_scores(cell_graph, groups.codes, len(names), 999, rng, run)))
            at_rest = false_discovery_control(at_rest)
            pvalue = np.maximum(pvalue, np.minimum.outer(at_rest, at_rest))
    if not return_uncertainty:
        supported = np.where(np.where(flow > 0, pvalue, pvalue.T) <= max_pvalue, flow, 0)
        return pd.DataFrame(supported, index=names.rename("from"), columns=names.rename("to"))
    pairs = np.nonzero(flow > 0)
    index = pd.MultiIndex.from_arrays([names[side] for side in pairs], names=["from", "to"])
    return pd.DataFrame({"flow": flow[pairs], "stderr": error[pairs], "pvalue": pvalue[pairs]}, index=index)
