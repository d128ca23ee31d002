"""Differences in flow between two conditions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .._anndata.calls import fitted_input_keys, working_with
from .._anndata.keys import NAME, read_groups, write_column
from .._anndata.store import check_writable, read_walk
from .._checks import RandomState, make_generator
from .._core.flow.compare import balanced_sample, compare, states_and_rates
from .._core.flow.field import MIN_CONFIDENCE
from .._core.settings import Settings
from .._logging import warn

FEWEST_SAMPLES = 4
MAP_NEIGHBORS = 15


def _conditions(adata: AnnData, key: str, conditions: Sequence[Any] | None) -> NDArray:
    """Return 0 and 1 for the cells of the two conditions, and -1 for the rest."""
    labels = read_groups(adata, key)
    chosen = labels.categories if conditions is None else pd.Index(np.atleast_1d(np.asarray(conditions, dtype=object)))
    if len(chosen) != 2 or not chosen.is_unique or not chosen.isin(labels.categories).all():
        msg = (
            f"Two conditions are needed, and `obs[{key!r}]` has {labels.categories.tolist()}. Name two in `conditions`."
        )
        raise ValueError(msg)
    return np.append(chosen.get_indexer(labels.categories), -1)[labels.codes]


def _samples(adata: AnnData, sample_key: str, sides: NDArray) -> NDArray:
    samples = read_groups(adata, sample_key).codes.astype(np.int64)
    first, second = (np.unique(samples[sides == side]) for side in (0, 1))
    if min(first[0], second[0]) < 0 or np.isin(first, second).any():
        msg = f"Each cell needs a sample in `obs[{sample_key!r}]`, and each sample must belong to one condition."
        raise ValueError(msg)
    if min(len(first), len(second)) < FEWEST_SAMPLES:
        warn(f"With {len(first)} and {len(second)} samples, p cannot be small: {FEWEST_SAMPLES} of each reach 0.03.")
    return samples


def flow_compare(
    adata: AnnData,
    key: str,
    *,
    groupby: str | None = None,
    sample_key: str | None = None,
    conditions: Sequence[Any] | None = None,
    basis: str = NAME,
    vkey: str | None = None,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Say where two conditions differ in direction or in speed.

    Velocities are compared in gene space, between cells of the same state, on a balanced sample of up to 8,000 cells.

    Parameters
    ----------
    adata
        A result of `tl.flowartist` or `tl.flow_field` on both conditions, with the layers that it was fitted to.
    key
        The column of `obs` with the conditions.
    groupby
        A column of `obs`, to compare within each of its groups.
    sample_key
        The column of `obs` with the replicates. They are then the units of the test; without it, the cells are.
    conditions
        The reference condition and the other one. By default the two categories of `key`, in their order.
    basis, vkey
        As for `tl.flow_time`.
    random_state
        Seeds the sample and the 999 permutations.

    Returns
    -------
    One row for each group, or the row "all": the `angle` between the flows in degrees, the `speed_ratio` of the second
    condition to the first, and a `pvalue` for any difference, not corrected for the number of groups. They are NaN
    where the conditions do not meet, and the first two also where cells rest in both.

    Writes `obs["flowartist_difference"]`: 0 where the flows are the same, and 1 where they are opposite.
    """
    check_writable(adata, copy=False)
    (keys, flow, _), sides, rng = (
        read_walk(adata, basis, vkey),
        _conditions(adata, key, conditions),
        make_generator(random_state),
    )
    groups = pd.Categorical(["all"] * adata.n_obs) if groupby is None else read_groups(adata, groupby)
    samples = None if sample_key is None else _samples(adata, sample_key, sides)
    units, codes = sides if samples is None else samples, groups.codes.astype(np.int64)
    rows = balanced_sample(np.where((sides >= 0) & (codes >= 0), codes * (units.max() + 1) + units, -1), rng)
    inputs = fitted_input_keys(adata, keys.record, {"audit": False})
    with working_with("differences in flow", adata, inputs, Settings(), None) as (loaded, run):
        states, rates = states_and_rates(loaded.data, rows, run)

    table = pd.DataFrame(np.nan, groups.categories.rename(groupby), ["angle", "speed_ratio", "pvalue"])
    difference = np.full(adata.n_obs, np.nan)
    for code in np.unique(codes[rows]):
        inside, cells = codes[rows] == code, np.flatnonzero(codes == code)
        drawn = rows[inside]
        found = compare(
            states[inside], rates[inside], sides[drawn] == 1, None if samples is None else samples[drawn], rng
        )
        rests = np.asarray(flow.confidence)[cells].mean() < MIN_CONFIDENCE and not found.pvalue <= 0.05
        table.iloc[code] = (np.nan, np.nan, found.pvalue) if rests else found[:3]
        if not rests and (known := np.isfinite(found.difference)).any():
            nearest = KDTree(flow.positions[drawn[known]]).query(
                flow.positions[cells], np.arange(min(MAP_NEIGHBORS, known.sum())) + 1
            )[1]
            difference[cells] = found.difference[known][nearest].mean(axis=1)
    if table["pvalue"].isna().all():
        warn(f"The conditions in `obs[{key!r}]` share no states, so their flows cannot be compared.")
    write_column(adata.obs, keys.of("difference"), difference)
    return table
