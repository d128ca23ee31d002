"""The stream plot."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
from anndata import AnnData
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection
from matplotlib.colors import to_rgba
from numpy.typing import ArrayLike, NDArray

from .._core.flow.streamlines import Tracer, evenly_spaced, tangents
from ._arrowheads import Arrowheads, head_shape
from ._colors import Coloring
from ._dots import mark_scale
from ._figure import PlotResult, SavePath
from ._options import Options, StreamOptions, checked_options
from ._panels import INK, draw_panels, opacity
from ._scene import Scene, Subset, read_scene

# Fractions of the view's longest side.
_SPACING_AT_DENSITY_1 = 0.032
_STEP = 0.005
_HEAD_SPACING = 0.15

# Points.
_LINE_WIDTH = 0.75
_HEAD_LENGTH = 6.0

_CONFIDENCE_LEVELS = 40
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

    Lines fade, and then are left out, where the cells' own velocities do not support them. Their width, length and
    spacing carry no meaning: they show direction, not speed.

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
        `min_confidence` (0.15; 0 draws every line), `rasterized`, `return_fig`, and the keywords of scVelo's stream
        plot: `vkey`, `groups`, `components`, `recompute`, `X`, `V`; `density`, `smooth`, `n_neighbors`, `min_mass`,
        `cutoff_perc`, `max_length`, `integration_direction`; `linewidth` (a factor, or `"confidence"`), `arrow_size`,
        `arrow_color`, `arrow_style`; `c`, `layer`, `use_raw`, `palette`, `color_map` or `cmap`, `perc`, `vmin`, `vmax`,
        `sort_order`, `size`, `alpha`; `title`, `fontsize`, `legend_loc`, `legend_fontsize`, `legend_fontweight`,
        `colorbar`, `xlabel`, `ylabel`, `xlim`, `ylim`, `frameon`, `ncols`, `figsize`, `dpi`.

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
    lines = {subset: _streamlines(subset.tracer, scene, options) for subset in scene.subsets if subset.tracer}

    def draw_flow(panel: Axes, coloring: Coloring, subset: Subset) -> None:
        if subset.tracer is not None:
            artists = _draw_streamlines(panel, scene, lines[subset], subset.tracer, options)
            if coloring.scale is not None:  # colour scales have a dark end, on which dark lines would vanish
                halo = patheffects.withStroke(linewidth=2 * mark_scale(panel, scene), foreground="white", alpha=0.55)
                for artist in artists:
                    artist.set_path_effects([halo])
        if overlay:
            _draw_paths(panel, overlay, mark_scale(panel, scene))

    return draw_panels(adata, scene, draw_flow, options=options, ax=ax, save=save, show=show)


def _streamlines(tracer: Tracer, scene: Scene, options: Options) -> list[NDArray]:
    view = scene.view_size
    roundness = max(1, 1.4 * scene.sides.min() / scene.sides.max())  # a round map is printed less wide
    spacing = view * roundness * _SPACING_AT_DENSITY_1 / options.get("density", 2)
    tracer = replace(
        tracer,
        direction=options.get("integration_direction", "both"),
        max_length=view * options.get("max_length", 4),
        step=min(view * _STEP, spacing / 2),
    )
    return evenly_spaced(tracer, spacing, scene.window)


def _draw_streamlines(
    ax: Axes, scene: Scene, lines: list[NDArray], tracer: Tracer, options: Options
) -> list[Collection]:
    scale, linewidth = mark_scale(ax, scene), options.get("linewidth", 1)
    ink = to_rgba(options.get("arrow_color", INK))

    def style_at(confidence: NDArray) -> NDArray:
        """Return rows of red, green, blue, opacity and width."""
        levels = np.round(confidence * _CONFIDENCE_LEVELS) / _CONFIDENCE_LEVELS
        style = np.tile([*ink, scale * _LINE_WIDTH], (len(levels), 1))
        style[:, 3] *= opacity(levels, tracer.min_confidence)
        style[:, 4] *= 0.2 + 2 * levels if linewidth == "confidence" else linewidth
        return style

    pieces, piece_styles, heads = [], [], []
    for index, line in enumerate(lines):
        style, drawn = style_at(tracer.field(line).confidence), scene.frame.to_map(line)
        # A line is cut only where its style changes, so that most stay whole and easy to edit.
        changes = 1 + np.flatnonzero(np.diff(style[:-1], axis=0).any(axis=1))
        for start, stop in pairwise([0, *changes, len(line) - 1]):
            pieces.append(drawn[start : stop + 1])
            piece_styles.append(style[start])
        heads.append(np.c_[drawn, tangents(line), style][_head_indices(line, index, scene.view_size)])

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


def _head_indices(line: NDArray, index: int, view_size: float) -> NDArray:
    """Spread heads evenly along a line, at least one."""
    length = np.linalg.norm(np.diff(line, axis=0), axis=1).sum()
    n_heads = max(round(length / (_HEAD_SPACING * view_size)), 1)
    phase = 0.6 if n_heads == 1 else 0.25 + 0.6 * (index * 0.618 % 1)  # staggered, or parallel lines form ranks
    return ((np.arange(n_heads) + phase) / n_heads * (len(line) - 1)).round().astype(int)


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
