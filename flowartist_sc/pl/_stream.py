"""The stream plot."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
from anndata import AnnData
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection
from numpy.typing import ArrayLike, NDArray

from .._core.flow.streamlines import tangents
from ._arrowheads import Arrowheads, head_shape
from ._colors import Coloring
from ._dots import mark_scale
from ._figure import PlotResult, SavePath
from ._lines import head_indices, streamlines
from ._options import Options, StreamOptions, checked_options
from ._panels import draw_panels
from ._pen import Pen
from ._scene import Scene, Subset, read_scene

_HEAD_LENGTH = 6.0  # points
_PATH_COLOR = "#d1143c"


def flowartist_stream(
    adata: AnnData,
    *,
    basis: str = "flowartist",
    color: str | Sequence[str] | ArrayLike | None = None,
    split_by: str | None = None,
    paths: Sequence[NDArray] | None = None,
    save: SavePath = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **keywords: Unpack[StreamOptions],
) -> PlotResult:
    """Draw streamlines of the velocity field over the cells.

    Lines fade, and then are left out, where the cells' own velocities do not support them. They show direction:
    their length and spacing carry no meaning, nor does their width unless you ask for it.

    Parameters
    ----------
    adata
        The result of `tl.flowartist` or `tl.flow_field`, or any object with positions and arrows in `obsm`.
    basis
        The map to draw.
    color
        A column of `obs`, a gene, a colour, a list of these (one panel each), or one value per cell. By default
        `"clusters"`, `"louvain"` or `"leiden"`, if there is such a column.
    split_by
        A column of `obs`. Each of its groups gets a panel on shared axes, with the field of its own velocities.
    paths
        The result of `tl.trace`, to draw on top.
    save
        The file to write, exactly as given. Its suffix sets the format.
    ax
        Where to draw a single panel.
    show
        Whether to show the figure. By default `scanpy.settings.autoshow`.
    **keywords
        `min_confidence` (0.15; 0 draws every line); `reference`, to draw projected cells over it; `linewidth` (a
        factor, "speed" or "confidence"); `arrow_color` (a colour, "speed", "confidence", a column of `obs` or a gene)
        with `arrow_color_map`; `rasterized` and `return_fig`.

        Those of scVelo and scanpy: `vkey`, `groups`, `components`,
        `recompute`, `X`, `V`; `density`, `smooth`, `n_neighbors`, `min_mass`, `cutoff_perc`, `max_length`,
        `integration_direction`, `arrow_size`, `arrow_style`; `c`, `layer`, `use_raw`, `gene_symbols`, `palette`,
        `color_map` or `cmap`, `perc`, `vmin`, `vmax`, `vcenter`, `sort_order`, `size`, `alpha`, `add_outline`; `title`,
        `fontsize`, `legend_loc`, `legend_fontsize`, `legend_fontweight`, `legend_fontoutline`, `colorbar`, `xlabel`,
        `ylabel`, `xlim`, `ylim`, `frameon`, `ncols`, `wspace`, `hspace`, `figsize`, `dpi`.

    Returns
    -------
    The Figure if `return_fig`; otherwise `None` if it was shown; otherwise the Axes, or a list of them for several
    panels. Category colours are stored in `uns["<color>_colors"]`; nothing else in `adata` changes.

    Examples
    --------
    >>> fa.pl.flowartist_stream(adata, color="clusters", save="flow.pdf")
    """
    options = checked_options(keywords, StreamOptions)
    scene = read_scene(adata, basis=basis, color=color, split_by=split_by, options=options, max_dims=2)
    overlay = _checked_paths(paths, scene)
    pen, traced = Pen(adata, basis, options), cache(lambda subset, scale: streamlines(subset, scene, options, scale))

    def draw_flow(panel: Axes, coloring: Coloring, subset: Subset) -> None:
        scale = mark_scale(panel, scene)
        if subset.tracer is not None:
            artists = _draw_streamlines(panel, scene, traced(subset, round(scale, 1)), subset, pen, options)
            pen.draw_key(panel, scale)
            if coloring.scale is not None:  # colour scales have a dark end, on which dark lines would vanish
                for artist in artists:
                    artist.set_path_effects(
                        [patheffects.withStroke(linewidth=1.5 * scale, foreground="white", alpha=0.5)]
                    )
        if overlay:
            _draw_paths(panel, overlay, mark_scale(panel, scene))

    return draw_panels(adata, scene, draw_flow, options=options, ax=ax, save=save, show=show)


def _draw_streamlines(
    ax: Axes, scene: Scene, lines: list[NDArray], subset: Subset, pen: Pen, options: Options
) -> list[Collection]:
    scale = mark_scale(ax, scene)
    pieces, piece_styles, heads = [], [], []
    for index, line in enumerate(lines):
        style, drawn = pen.style(line, subset, scale), scene.frame.to_map(line)
        # A line is cut only where its style changes, so that most stay whole and easy to edit.
        changes = 1 + np.flatnonzero(np.diff(style[:-1], axis=0).any(axis=1))
        for start, stop in pairwise([0, *changes, len(line) - 1]):
            pieces.append(drawn[start : stop + 1])
            piece_styles.append(style[start])
        heads.append(np.c_[drawn, tangents(line), style][head_indices(line, index, scene.view_size / scale)])

    styles = np.reshape(piece_styles, (-1, 5))
    collection = LineCollection(pieces, colors=styles[:, :4], linewidths=styles[:, 4], capstyle="butt", zorder=2)
    collection.set(gid="streamlines", joinstyle="round")
    ax.add_collection(collection, autolim=False)

    shape, filled = head_shape(options.get("arrow_style"))
    if heads and (length := scale * _HEAD_LENGTH * options.get("arrow_size", 1)):
        points, directions, colors, widths = np.hsplit(np.vstack(heads), [2, 4, 8])
        paint: dict[str, Any] = {"facecolors": "none", "edgecolors": colors, "linewidths": widths[:, 0]}
        if filled:
            paint = {"facecolors": colors, "linewidths": 0}
        return [collection, Arrowheads(ax, points, directions, shape, length, zorder=3, gid="arrowheads", **paint)]
    return [collection]


def _checked_paths(paths: Sequence[NDArray] | None, scene: Scene) -> list[NDArray]:
    arrays = [] if paths is None else [np.asarray(path, dtype=float) for path in paths]
    if not all(a.ndim == 2 and len(a) and a.shape[1] > max(scene.components) and np.isfinite(a).all() for a in arrays):
        msg = "`paths` must be a list of finite (steps, dims) arrays, as `tl.trace` returns for the same basis."
        raise ValueError(msg)
    return [path[:, scene.components] for path in arrays]


def _draw_paths(ax: Axes, paths: list[NDArray], scale: float) -> None:
    """Draw each path from a dot to an arrowhead, both in the direction of the flow."""
    outline = [patheffects.withStroke(linewidth=3 * scale, foreground="white")]
    style: dict[str, Any] = {"color": _PATH_COLOR, "zorder": 4, "gid": "paths"}
    ax.add_collection(LineCollection(paths, linewidths=1.5 * scale, path_effects=outline, **style), autolim=False)
    starts = np.array([path[0] for path in paths])
    ax.plot(*starts.T, "o", color=_PATH_COLOR, markersize=4.5 * scale, markeredgecolor="white", mew=0.6, zorder=5)
    if moving := [path for path in paths if len(path) > 1]:
        ends, directions = np.array([(path[-1], tangents(path)[-1]) for path in moving]).transpose(1, 0, 2)
        length = 1.6 * scale * _HEAD_LENGTH
        Arrowheads(ax, ends, directions, head_shape(None)[0], length, facecolors=_PATH_COLOR, linewidths=0, zorder=5)
