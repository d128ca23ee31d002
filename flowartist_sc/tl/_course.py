"""Time, cycles, roots and fates, read from a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from numpy.typing import NDArray

from .._anndata.keys import NAME, Keys, read_groups, write_column
from .._anndata.store import check_writable, read_walk, writable
from .._core.flow.fates import fate_probabilities, find_ends, find_roots, named_ends, progress, tips
from .._core.flow.skeleton import Skeleton
from .._core.flow.timing import cell_phases, node_cycles, node_time
from .._logging import HINT, log


def _write(
    adata: AnnData, keys: Keys, columns: dict[str, Any], *, copy: bool, fates: pd.DataFrame | None = None
) -> AnnData | None:
    target = writable(adata, copy=copy)
    for item, values in columns.items():
        write_column(target.obs, keys.of(item), values)
    if fates is not None:
        target.obsm[keys.of("fates")] = fates
    log(HINT, f"    added {[keys.of(item) for item in columns]} to obs")
    return target if copy else None


def _skeleton(adata: AnnData, basis: str, vkey: str | None, *, copy: bool) -> tuple[Keys, Skeleton]:
    check_writable(adata, copy=copy)
    keys, flow, transitions = read_walk(adata, basis, vkey)
    return keys, Skeleton(flow, transitions)


def flow_time(adata: AnnData, *, basis: str = NAME, vkey: str | None = None, copy: bool = False) -> AnnData | None:
    """Order the cells along the flow, with no root to choose.

    Time is the potential whose differences along the graph's edges best fit the arrows. It measures the way that cells
    have come on the map, not hours.

    Parameters
    ----------
    adata
        A result of `tl.flowartist` or `tl.flow_field`. Its layers are not needed.
    basis, vkey
        The map, and which velocities' field on it if there are several.
    copy
        Return a changed copy instead of writing in place.

    Returns
    -------
    `None`, or the copy. Writes `obs["flowartist_time"]`, from 0 to 1 in each population, and NaN in one that rests or
    only circles. For a field on another basis the keys begin like its others, as in `"flowartist_umap_time"`.
    """
    keys, skeleton = _skeleton(adata, basis, vkey, copy=copy)
    return _write(adata, keys, {"time": skeleton.at_cells(node_time(skeleton)).clip(0, 1)}, copy=copy)


def flow_cycles(adata: AnnData, *, basis: str = NAME, vkey: str | None = None, copy: bool = False) -> AnnData | None:
    """Find the closed loops of the flow, their cells, and each cell's phase.

    Parameters
    ----------
    adata, basis, vkey, copy
        As for `tl.flow_time`.

    Returns
    -------
    `None`, or the copy. Writes:

    `obs["flowartist_cycle"]`
        "cycle 1", "cycle 2", ..., the largest first; missing outside any.
    `obs["flowartist_phase"]`
        Radians from 0 to 2 pi, rising along the flow and spread evenly over the cycle's cells.
    """
    keys, skeleton = _skeleton(adata, basis, vkey, copy=copy)
    labels, phases = cell_phases(skeleton, cycles := node_cycles(skeleton))
    names = [f"cycle {number + 1}" for number in range(len(cycles))]
    return _write(
        adata,
        keys,
        {"cycle": pd.Categorical.from_codes(labels, pd.Index(names, dtype=object)), "phase": phases},
        copy=copy,
    )


def _named(labels: NDArray, groups: pd.Categorical | None, word: str) -> pd.Categorical:
    """Name each set of cells after its commonest group, or else by number."""
    names = []
    for label in range(labels.max() + 1):
        commonest = [] if groups is None else pd.Series(groups[labels == label]).mode()
        names.append(str(commonest[0]) if len(commonest) else f"{word} {label + 1}")
    return pd.Categorical.from_codes(labels, make_index_unique(pd.Index(names, dtype=object), " "))


def flow_fates(
    adata: AnnData,
    groupby: str | None = None,
    *,
    ends: str | Sequence[str] | None = None,
    basis: str = NAME,
    vkey: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find where the flow starts and ends, and each cell's probability of each end.

    Ends are the tips of the graph's branches that lie downstream. The probabilities are those of a random walk on the
    graph, tilted along time, so crossings on the map do not enter them.

    Parameters
    ----------
    adata, basis, vkey, copy
        As for `tl.flow_time`.
    groupby
        A column of `obs`, after which roots and ends are named.
    ends
        Groups of `groupby`, whose latest cells are taken for the ends. By default the ends are found.

    Returns
    -------
    `None`, or the copy. Writes `obs["flowartist_time"]`, and:

    `obs["flowartist_roots"]`, `obs["flowartist_ends"]`
        The cells of each root and end; missing elsewhere.
    `obsm["flowartist_fates"]`
        A table with a column for each end. Rows sum to one, or are NaN where no end is reached.
    """
    keys, skeleton = _skeleton(adata, basis, vkey, copy=copy)
    groups, time = None if groupby is None else read_groups(adata, groupby), node_time(skeleton)
    if ends is None:
        absorbing = find_ends(skeleton, time, node_cycles(skeleton))
        found = _named(tips(absorbing, progress(skeleton, time))[skeleton.home], groups, "end")
    else:
        chosen = [str(end) for end in dict.fromkeys(np.atleast_1d(ends).tolist())]
        known = [] if groups is None else groups.categories.astype(str).tolist()
        if groups is None or not chosen or set(chosen) - set(known):
            msg = f"`ends={chosen}` must be groups of `groupby` (found {known}). Pass the column that holds them."
            raise ValueError(msg)
        absorbing = named_ends(skeleton, time, np.append(pd.Index(chosen).get_indexer(known), -1)[groups.codes])
        if idle := [name for label, name in enumerate(chosen) if not np.isfinite(time[absorbing == label]).any()]:
            msg = f"No flow leads to {idle}: those cells rest, or only circle. Leave them out of `ends`."
            raise ValueError(msg)
        found = pd.Categorical.from_codes(absorbing[skeleton.home], pd.Index(chosen, dtype=object))
    chances = skeleton.at_cells(fate_probabilities(skeleton, time, absorbing))
    columns = {
        "time": skeleton.at_cells(time).clip(0, 1),
        "roots": _named(find_roots(skeleton, time)[skeleton.home], groups, "root"),
        "ends": found,
    }
    return _write(adata, keys, columns, copy=copy, fates=pd.DataFrame(chances, adata.obs_names, found.categories))
