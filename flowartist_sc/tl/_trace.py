"""Paths along the field."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from .._anndata.keys import by_cell
from .._anndata.store import read_flow
from .._checks import check_choice, check_number
from .._core.flow.field import MIN_CONFIDENCE
from .._core.flow.streamlines import SIGNS, Direction, Tracer
from .._logging import warn

_STEERING = 1.4  # firmer than for streamlines, where another line takes over when one slips off its branch


def trace(
    adata: AnnData,
    start: ArrayLike,
    *,
    basis: str = "flowartist",
    direction: Direction = "forward",
    min_confidence: float = MIN_CONFIDENCE,
    max_length: float = 10,
    vkey: str | None = None,
) -> list[NDArray]:
    """Follow the field of the stream plot from the given cells.

    A path stops where the cells end, where confidence falls under the threshold, at a sink, or after one lap of a
    cycle. It follows the mean flow on the map, so it is neither a lineage nor a fate probability.

    Parameters
    ----------
    adata
        The result of `tl.flowartist` or `tl.flow_field`, with a map of two or three dimensions.
    start
        One or more cell names or positions in `obs`, or a boolean mask.
    basis
        The map to follow.
    direction
        `"forward"` for where the cells go, `"backward"` for where they come from, or `"both"`.
    min_confidence
        The local mean confidence under which a path stops; 0 ignores confidence.
    max_length
        The longest path, in multiples of the map's longest side.
    vkey
        Which velocities' arrows to follow, if the basis has several.

    Returns
    -------
    One (steps, dims) array per start cell, in the map's coordinates, for `pl.flowartist_stream(paths=...)`. Rows are
    equally far apart, not equally long in time, and always run with the flow: the cell is the first row of a forward
    path and the last row of a backward one. Where the field is not supported, the path is that row alone.

    Examples
    --------
    >>> paths = fa.tl.trace(adata, adata.obs["clusters"] == "Ngn3 high EP")
    >>> fa.pl.flowartist_stream(adata, paths=paths[::20])
    """
    check_choice("direction", direction, SIGNS)
    check_number("min_confidence", min_confidence, 0, 1)
    check_number("max_length", max_length, 0.005, 100)
    cells = _cell_indices(adata, start)
    field = (flow := read_flow(adata, basis, vkey)).field()
    tracer = Tracer(field, direction, min_confidence, max_length=max_length, steering=_STEERING, edge_steering=1)
    paths = [field.frame.to_map(path) for path in tracer.paths(field.frame.to_unit(flow.positions[cells]))]
    if all(len(path) == 1 for path in paths):
        warn(f"No path leaves its cell: the flow ends there, or its confidence is under {min_confidence=:g}.")
    return paths


def _cell_indices(adata: AnnData, start: ArrayLike) -> NDArray:
    chosen = np.atleast_1d(start)
    if chosen.dtype == bool or (len(chosen) == adata.n_obs > 2 and np.isin(chosen, (0, 1)).all()):
        chosen = np.atleast_1d(by_cell(adata, start)).astype(bool)
    if chosen.ndim != 1 or not len(chosen) or (chosen.dtype == bool and not chosen.any()):
        msg = "`start` selects no cells. Pass cell names, positions in `obs` or a boolean mask, in one dimension."
        raise ValueError(msg)
    if chosen.dtype == bool:
        if len(chosen) != adata.n_obs:
            msg = f"A mask for `start` needs one entry for each of the {adata.n_obs} cells, not {len(chosen)}."
            raise ValueError(msg)
        return np.flatnonzero(chosen)
    if chosen.dtype.kind in "iu":
        if chosen.min() < -adata.n_obs or chosen.max() >= adata.n_obs:
            msg = f"Positions in `start` must lie from 0 to {adata.n_obs - 1}, not {chosen.min()} to {chosen.max()}."
            raise IndexError(msg)
        return chosen
    indices, unknown = pd.Index(adata.obs_names).get_indexer_non_unique(pd.Index(chosen))
    if len(unknown):
        msg = (
            f"No cells named {chosen[unknown][:5].tolist()}; names look like {adata.obs_names[0]!r}. "
            "To start from a group, pass a mask such as `adata.obs['clusters'] == 'Ductal'`."
        )
        raise KeyError(msg)
    return indices
