"""The key to a panel's colours: labels on the map, a legend or a colour bar."""

import math
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, maximum_filter, uniform_filter

from ._colors import MISSING_COLOR, Coloring
from ._dots import inches_per_unit, mark_scale
from ._options import Options
from ._scene import Scene
from ._text import PLAIN, plain_legend, small_text

_MOST_LABELS_ON_DATA = 24
_LEGEND_ROWS = 18
_PIXELS = 160  # along the longest side of the raster on which labels are placed
_LIGHTEST_TEXT = 0.42


def color_bar(ax: Axes, scale: ScalarMappable, label: str, size: float, *, below: bool = False) -> None:
    """Put a slim colour bar beside the panel, or else `below` it."""
    assert ax.figure is not None
    place = ax.inset_axes((0.7, -0.04, 0.28, 0.03) if below else (1.02, 0.2, 0.018, 0.6))
    bar = ax.figure.colorbar(scale, cax=place, orientation="horizontal" if below else "vertical")
    bar.set_label(label, fontsize=size, labelpad=1.5, **PLAIN)
    bar.ax.locator_params(nbins=3)
    bar.ax.tick_params(labelsize=size, length=2, width=0.5, pad=1.5)
    bar.ax.spines["outline"].set_visible(False)


def draw_key(ax: Axes, scene: Scene, coloring: Coloring, cells: NDArray, options: Options) -> None:
    """Explain the colours of the cells in the mask."""
    size = options.get("legend_fontsize", small_text(0.9, mark_scale(ax, scene)))
    font = FontProperties(size=size, weight=options.get("legend_fontweight", "normal"))
    if coloring.scale is not None and options.get("colorbar", True):
        color_bar(ax, coloring.scale, coloring.unit, font.get_size_in_points())
    if not coloring.categories:
        return

    codes = np.unique(coloring.values[cells])
    flat = scene.positions.shape[1] == 2
    location = options.get("legend_loc", "on data" if len(codes) <= _MOST_LABELS_ON_DATA else "right margin")
    if location == "on data" and flat:
        font.set_weight(options.get("legend_fontweight", "bold"))
        _label_map(ax, scene, coloring, cells, font, options.get("legend_fontoutline", 2 * mark_scale(ax, scene)))
    elif location != "none":
        side_legend(ax, coloring, [*codes[codes >= 0], *codes[codes < 0]], str(location), font)


def side_legend(ax: Axes, coloring: Coloring, codes: list[int], location: str, font: FontProperties) -> None:
    """List the categories with these `codes`."""
    colors, labels = [*coloring.palette, MISSING_COLOR], [*coloring.categories, "NA"]
    place: dict[str, Any] = {"loc": location}
    if location in ("right margin", "on data"):
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    handles = [Line2D([], [], color=colors[code], marker="o", markeredgewidth=0, linestyle="") for code in codes]
    ncols = math.ceil(len(codes) / _LEGEND_ROWS)
    plain_legend(ax, handles, [labels[code] for code in codes], prop=font, ncols=ncols, handletextpad=0.1, **place)


def _label_map(
    ax: Axes, scene: Scene, coloring: Coloring, cells: NDArray, font: FontProperties, outline: float
) -> None:
    """Write each category's name at the edge of its cells, where it hides the fewest lines and no other name.

    scanpy puts it on the group's median, over the lines, and lets names overlap.
    """
    pixel = scene.sides.max() / _PIXELS
    shape = np.ceil(scene.sides / pixel).astype(int)
    pixels = np.floor((scene.frame.to_unit(scene.positions) - scene.window[0]) / pixel)
    visible = cells & ((pixels >= 0) & (pixels < shape)).all(axis=1)
    index, codes = np.ravel_multi_index(tuple(pixels[visible].astype(int).T), tuple(shape)), coloring.values[visible]

    def counts_of(members: NDArray) -> NDArray:
        return np.bincount(members, minlength=shape.prod()).reshape(shape).astype(float)

    occupied, taken = maximum_filter(counts_of(index) > 0, 3), np.zeros(shape, dtype=bool)
    points_per_pixel = 72 * inches_per_unit(ax, scene) * pixel
    present, sizes = np.unique(codes[codes >= 0], return_counts=True)
    for code in present[np.argsort(sizes)]:  # small groups have the least choice, so they go first
        label = coloring.categories[code]
        box = np.ceil((_text_size(label, font) + font.get_size_in_points() / 3) / points_per_pixel).astype(int)
        spot = _best_spot(counts_of(index[codes == code]), occupied, taken, box)
        reach = box // 2 + [box[1], 0]  # names side by side must not read as one
        taken[tuple(map(slice, np.maximum(spot - reach, 0), spot + reach + 1))] = True
        x, y = scene.frame.to_map(scene.window[0] + (spot + 0.5) * pixel)
        style = {"color": _legible(coloring.palette[code]), "font": font, "ha": "center", "va": "center", **PLAIN}
        ax.text(
            x, y, label, path_effects=[patheffects.withStroke(linewidth=outline, foreground="white")], zorder=6, **style
        )


def _best_spot(counts: NDArray, occupied: NDArray, taken: NDArray, box: NDArray) -> NDArray:
    """Return the pixel on which to centre a label of size `box`, given a raster of its group's cell counts."""
    grid = np.moveaxis(np.indices(counts.shape), 0, -1)
    density = uniform_filter(counts, 9)
    body = (counts > 0) & (density >= 0.25 * density[counts > 0].max())  # without its strays
    centre = np.average(grid[body], weights=counts[body], axis=0)
    anchor = grid[body][np.linalg.norm(grid[body] - centre, axis=1).argmin()]  # a ring's centre is not on the ring

    def covered(raster: NDArray, outside: float = 0) -> NDArray:
        return uniform_filter(raster.astype(float), box, mode="constant", cval=outside)

    own = maximum_filter(body, 3)
    cost = (
        np.linalg.norm(grid - anchor, axis=-1)
        + 2 * distance_transform_edt(~maximum_filter(body, box))
        + 60 * np.sqrt(np.abs(covered(own)))
        + 90 * np.sqrt(np.abs(covered(occupied & ~own)))
        + 500 * np.sqrt(np.abs(covered(taken, outside=1)))
    )
    return np.array(np.unravel_index(cost.argmin(), cost.shape))


def _text_size(label: str, font: FontProperties) -> NDArray:
    lines = label.split("\n")
    width = max(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines)
    return np.array([width, font.get_size_in_points() * len(lines)])


def _legible(color: str) -> tuple[float, ...]:
    """Darken a colour until it reads on white."""
    rgb = np.array(to_rgb(color))
    lightness = rgb @ [0.3, 0.59, 0.11]
    return tuple(rgb * _LIGHTEST_TEXT / max(lightness, _LIGHTEST_TEXT))
