"""The arrow plot."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from .._core.flow.field import Field, spread_sample
from ._arrowheads import Arrowheads3D, head_shape
from ._colors import Coloring
from ._dots import drawing_order, is_rasterized, mark_scale, topmost
from ._figure import PlotResult, SavePath
from ._options import ArrowOptions, Options, checked_options
from ._panels import INK, draw_panels, opacity
from ._scene import Scene, Subset, read_scene

# Fractions of the view's longest side, by number of dimensions.
_GRID_SPACING = {2: 0.027, 3: 0.07}
_CELL_ARROW_LENGTH = {2: 0.019, 3: 0.035}

_MANY_TO_THIN = 2000


def flowartist_arrows(
    adata: AnnData,
    *,
    basis: str = "flowartist",
    color: str | Sequence[str] | ArrayLike | None = None,
    split_by: str | None = None,
    grid: bool = False,
    save: SavePath = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **keywords: Unpack[ArrowOptions],
) -> PlotResult:
    """Draw the field of the stream plot as arrows, in two or three dimensions.

    All arrows have one length: they show direction, not speed. They fade and are left out as streamlines are.

    Parameters
    ----------
    adata, basis, color, split_by, save, ax, show
        As in `flowartist_stream`. A three-dimensional map is drawn in 3-D unless `components` picks two of its axes.
    grid
        Whether to draw one dark arrow in each occupied box of a grid, instead of one per cell in the cell's colour.
        Above 2,000 cells, per-cell arrows that would lie under others are left out.
    **keywords
        `arrow_length` (a factor), and those of `flowartist_stream` except `linewidth`, `arrow_style`, `max_length` and
        `integration_direction`. `density` (1) scales the fineness of the grid; per cell, it is the fraction drawn.

    Returns
    -------
    As `flowartist_stream`.
    """
    options = checked_options(keywords, ArrowOptions)
    if not grid:  # the arrows carry the colour, so the dots step back
        options.setdefault("alpha", 0.12)
    scene = read_scene(adata, basis=basis, color=color, split_by=split_by, options=options, max_dims=3)
    draw_flow = partial(_draw_arrows, scene=scene, grid=grid, options=options)
    return draw_panels(adata, scene, draw_flow, options=options, ax=ax, save=save, show=show)


def _draw_arrows(ax: Axes, coloring: Coloring, subset: Subset, *, scene: Scene, grid: bool, options: Options) -> None:
    if subset.tracer is None:
        return
    points, density = scene.frame.to_unit(scene.positions), options.get("density", 1)
    n_dims, field = points.shape[1], subset.tracer.field
    if grid:
        spacing = scene.view_size * _GRID_SPACING[n_dims] / density
        points, length = _grid_points(field, spacing), 0.8 * spacing
        colors = np.tile(to_rgba(INK), (len(points), 1))
    else:
        length = scene.view_size * _CELL_ARROW_LENGTH[n_dims]
        cells = drawing_order(coloring, subset.cells, options)
        if len(cells) > _MANY_TO_THIN:
            cells = topmost(points, cells, 0.6 * length)
        cells = cells[np.random.default_rng(0).random(len(cells)) < density]
        points, colors = points[cells], coloring.rgba(cells)
    if "arrow_color" in options:
        colors[:] = to_rgba(options["arrow_color"])

    values = field(points)
    colors[:, 3] *= opacity(values.confidence, subset.tracer.min_confidence)
    if (drawn := subset.tracer.supported(values)).any():
        arrows = values.direction * length * options.get("arrow_length", 1) * scene.frame.size
        width = (0.9 if grid else 0.6) * mark_scale(ax, scene) * options.get("arrow_size", 1)
        rasterized = not grid and is_rasterized(len(points), options)
        _quiver(ax, scene.frame.to_map(points[drawn]), arrows[drawn], colors[drawn], width, rasterized)


def _grid_points(field: Field, spacing: float) -> NDArray:
    """Return the nodes of a grid that lie on cells, and cells on whatever passes between the nodes."""
    cells = field.points[spread_sample(field.points, spacing)]
    nodes = np.unique(np.round(cells / spacing), axis=0) * spacing
    nodes = nodes[field.closeness(nodes) > 0]
    return np.vstack([nodes, cells[KDTree(nodes).query(cells)[0] > 0.85 * spacing]])


def _quiver(ax: Axes, points: NDArray, arrows: NDArray, colors: NDArray, width: float, rasterized: bool) -> None:
    """Draw arrows centred on the points, `width` printer's points wide."""
    style: dict[str, Any]
    if ax.name == "3d":
        style = {"colors": np.tile(colors, (3, 1)), "linewidths": width, "arrow_length_ratio": 0}  # three strokes each
        Arrowheads3D(
            ax,
            points + arrows / 2,
            arrows,
            head_shape(None)[0],
            11 * width,
            facecolors=colors,
            linewidths=0,
            gid="arrowheads",
        )
    else:
        style = {"color": colors, "angles": "xy", "scale_units": "xy", "scale": 1, "units": "inches"}
        style |= {"width": width / 72, "headwidth": 4.5, "headlength": 5.5, "headaxislength": 4.5}
    ax.quiver(*points.T, *arrows.T, pivot="middle", rasterized=rasterized, zorder=2, gid="arrows", **style)
