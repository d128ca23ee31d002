"""The cells of a panel, as dots.

scanpy's scatter is slower to import, and slower on many cells: see benchmarks/stand_ins.py.
"""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .._core.flow.field import grid_boxes
from ._colors import Coloring
from ._options import Options
from ._scene import Scene

_MANY_TO_RASTERIZE = 2000
_MANY_TO_THIN = 20_000
_LONE_OPACITY, _NUMBERS_OPACITY = 0.45, 0.9  # in a large panel; a colour scale must be read from the dots
_OUTLINES = (("black", 2.4), ("white", 1.0))  # points added to a dot's diameter
_BACKDROP = to_rgba("#e4e4e4")


def inches_per_unit(ax: Axes, scene: Scene) -> float:
    """Return the printed length of 1 in the scene's unit coordinates."""
    assert ax.figure is not None
    inches = np.multiply(ax.get_position(original=True).size, ax.figure.bbox.size) / ax.figure.dpi
    return float((inches / scene.sides[:2]).min())


def mark_scale(ax: Axes, scene: Scene) -> float:
    """Return the factor by which lines, arrowheads and labels shrink in a small panel."""
    return float(np.clip(inches_per_unit(ax, scene) * scene.sides.max() / 6, 0.2, 1) ** 0.6)


def drawing_order(coloring: Coloring, cells: NDArray, options: Options) -> NDArray:
    """Order the cells of a mask from bottom to top: missing values first, then at random or by value."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(cells))  # so that no category covers another
    if coloring.scale is not None and options.get("sort_order", True):
        order = order[np.argsort(coloring.values[order])]
    return order[np.argsort(~coloring.missing()[order], kind="stable")]


def topmost(points: NDArray, order: NDArray, width: float) -> NDArray:
    """Keep, of the points in each box of a grid, the one that comes last in `order`."""
    boxes = grid_boxes(points[order], width)
    last = np.zeros(boxes.max(initial=-1) + 1, dtype=int)
    np.maximum.at(last, boxes, np.arange(len(order)))
    return order[np.sort(last)]


def is_rasterized(n_marks: int, options: Options) -> bool:
    """Say whether this many marks become an image in a vector file."""
    return bool(options.get("rasterized", n_marks > _MANY_TO_RASTERIZE))


def draw_dots(ax: Axes, scene: Scene, coloring: Coloring, cells: NDArray, options: Options) -> None:
    """Draw the cells of the mask in colour, over the others in grey."""
    points, scale = scene.frame.to_unit(scene.positions), 72 * inches_per_unit(ax, scene)
    areas = _areas(scene, points, scale, options)
    diameter = max(np.sqrt(np.median(areas)), 1) / scale
    style: dict[str, Any] = {
        "linewidths": 0,
        "rasterized": is_rasterized(len(points) + len(scene.backdrop), options),
        "zorder": 1,
    }
    style |= {"depthshade": False} if ax.name == "3d" else {}
    scatter = cast(Any, ax).scatter  # a 3-D Axes takes three coordinates

    def visible(points: NDArray, order: NDArray) -> NDArray:
        return topmost(points, order, 0.55 * diameter) if len(order) > _MANY_TO_THIN and points.shape[1] == 2 else order

    if len(scene.backdrop):
        order = visible(scene.frame.to_unit(scene.backdrop), np.arange(len(scene.backdrop)))
        scatter(*scene.backdrop[order].T, s=np.median(areas), color=_BACKDROP, gid="reference", **style)
    for members, backdrop in ((~cells, True), (cells, False)):
        if not len(order := visible(points, drawing_order(coloring, members, options))):
            continue
        positions, sizes = scene.positions[order].T, areas[order] if np.ptp(areas) else areas[0]
        if options.get("add_outline") and not backdrop:
            for color, margin in _OUTLINES:
                scatter(
                    *positions,
                    s=(np.sqrt(sizes) + margin * mark_scale(ax, scene)) ** 2,
                    color=color,
                    gid="outline",
                    **style,
                )
        lone = _LONE_OPACITY if coloring.scale is None else _NUMBERS_OPACITY
        alpha = (
            1
            if backdrop
            else options["alpha"]
            if "alpha" in options
            else _opacities(points[order], diameter, 1 - (1 - lone) * mark_scale(ax, scene))
        )
        colors = _BACKDROP if backdrop else coloring.rgba(order)
        scatter(*positions, s=sizes, color=colors, alpha=alpha, gid="other cells" if backdrop else "cells", **style)


def _opacities(points: NDArray, diameter: float, lone: float) -> NDArray:
    """Make crowded dots fainter, so that they add up to a tint on which dark lines stay legible."""
    overlap = KDTree(points).query_ball_point(points, diameter / 2, return_length=True)
    return np.maximum(1 - (1 - lone) ** (overlap**-0.75), 0.04)


def _areas(scene: Scene, points: NDArray, scale: float, options: Options) -> NDArray:
    """Return each dot's squared diameter in points."""
    if (size := options.get("size")) is None:
        # Thin maps get dots wide enough to show beside a streamline; crowded ones get finer dots.
        covered = (grid_boxes(points[:: 1 + len(points) // 20_000, :2], 0.01).max() + 1) * 0.01**2
        diameter = 0.003 / np.sqrt(covered) + 0.15 / np.sqrt(len(points))
        diameter = np.clip(max(diameter, 1.4 * np.sqrt(covered / len(points))), 0.008, 0.022)
        return np.full(len(points), (diameter * scale * scene.view_size) ** 2)
    sizes = np.asarray(size, dtype=float)
    if sizes.shape not in ((), (len(points),)) or not (np.isfinite(sizes) & (sizes >= 0)).all():
        msg = f"`size` must be one number that is not negative, or {len(points)} of them, one a cell."
        raise ValueError(msg)
    return np.broadcast_to(sizes / 4, len(points))  # scVelo's marker is half as wide as matplotlib's circle
