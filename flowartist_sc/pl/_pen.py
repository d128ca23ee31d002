"""The colour and width of the lines: plain, or by a number on one scale for all panels."""

from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, is_color_like, to_rgba
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from .._anndata.store import find_flow
from ._colors import Coloring, by_name
from ._legend import color_bar
from ._options import Options
from ._panels import INK, opacity
from ._scene import Subset
from ._text import small_text

_LINE_WIDTH = 0.5  # of `lines.linewidth`
_COLOR_MAP = LinearSegmentedColormap.from_list("lines", ["#1646a8", "#8c1d9b", "#e8321b"])  # no end is pale
_LEVELS = 40
_WIDTHS = (0.15, 2.4)  # factors, at no speed and at the highest


class Pen:
    """Reads `arrow_color` and `linewidth`, and styles points on a line."""

    def __init__(self, adata: AnnData, basis: str, options: Options) -> None:
        def numbers(key: str) -> Coloring:
            own = key in ("speed", "confidence") and key not in adata.obs.columns
            column = find_flow(adata, basis, options.get("vkey"))[0].of(key) if own else key
            if own and column not in adata.obs.columns:
                msg = f"There is no `obs[{column!r}]`. Run `tl.flow_field(adata, basis={basis!r})`."
                raise KeyError(msg)
            found = by_name(adata, column, {"perc": (2, 98), "color_map": options.get("arrow_color_map", _COLOR_MAP)})
            if found.scale is None:
                msg = f"`arrow_color` must be a colour or name numbers, but {key!r} holds categories."
                raise ValueError(msg)
            return replace(found, name=key)

        color, self.linewidth = options.get("arrow_color", INK), options.get("linewidth", 1)
        self.colors = None if is_color_like(color) else numbers(color)
        self.ink = to_rgba(INK if self.colors else color)
        self.speed = numbers("speed").values if isinstance(self.linewidth, str) and self.linewidth == "speed" else None
        self.fastest = 1.0 if self.speed is None else float(f"{np.nanpercentile(self.speed, 95):.2g}") or 1.0

    def style(self, line: NDArray, subset: Subset, scale: float) -> NDArray:
        """Return rows of red, green, blue, opacity and width. They change in steps, so that most lines stay whole."""
        assert subset.tracer is not None
        field, style = subset.tracer.field, np.tile([*self.ink, self._width(scale)], (len(line), 1))
        confidence = _stepped(field(line).confidence)
        if self.colors and (colors := self.colors.scale):
            style[:, :4] = colors.cmap(
                _stepped(np.asarray(colors.norm(field.interpolate(self.colors.values[subset.cells], line))))
            )
        style[:, 3] *= opacity(confidence, subset.tracer.min_confidence)
        if self.speed is not None:
            style[:, 4] *= np.interp(
                _stepped(field.interpolate(self.speed[subset.cells], line) / self.fastest), [0, 1], _WIDTHS
            )
        else:
            style[:, 4] *= 0.2 + 2 * confidence if self.linewidth == "confidence" else self.linewidth
        return style

    def draw_key(self, ax: Axes, scale: float) -> None:
        """Explain the colours and widths, under the panel."""
        size = small_text(0.8, scale)
        if self.colors and self.colors.scale:
            color_bar(ax, self.colors.scale, self.colors.name, size, below=True)
        if self.speed is not None:
            shares = [0.1, 0.5, 1]
            lines = [
                Line2D([], [], color=INK, linewidth=self._width(scale) * width)
                for width in np.interp(shares, [0, 1], _WIDTHS)
            ]
            style: dict[str, Any] = {
                "frameon": False,
                "fontsize": size,
                "title_fontsize": size,
                "ncols": 3,
                "columnspacing": 0.8,
                "handlelength": 1.2,
                "handletextpad": 0.4,
            }
            labels = [f"{share * self.fastest:.2g}" for share in shares]
            ax.add_artist(Legend(ax, lines, labels, title="speed", loc="lower left", borderpad=0, **style))

    @staticmethod
    def _width(scale: float) -> float:
        return scale * _LINE_WIDTH * rcParams["lines.linewidth"]


def _stepped(values: NDArray) -> NDArray:
    return np.round(values * _LEVELS) / _LEVELS
