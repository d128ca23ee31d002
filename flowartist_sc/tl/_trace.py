"""Paths along the field."""

from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from .._anndata.keys import cell_indices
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
    cells = cell_indices(adata, start, "start")
    field = (flow := read_flow(adata, basis, vkey)).field()
    tracer = Tracer(field, direction, min_confidence, max_length=max_length, steering=_STEERING, edge_steering=1)
    paths = [field.frame.to_map(path) for path in tracer.paths(field.frame.to_unit(flow.positions[cells]))]
    if all(len(path) == 1 for path in paths):
        warn(f"No path leaves its cell: the flow ends there, or its confidence is under {min_confidence=:g}.")
    return paths
