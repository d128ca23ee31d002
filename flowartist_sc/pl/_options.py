"""The keywords of the map plots, and their checks. `docs/plotting.md` describes each."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from anndata import AnnData
from matplotlib.colors import Colormap, is_color_like
from matplotlib.legend import Legend
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from .._checks import check_choice, check_number
from .._core.flow.streamlines import SIGNS, Direction

Options: TypeAlias = Mapping[str, Any]  # keywords that have passed `checked_options`
Bound: TypeAlias = float | str | None  # a number, or a percentile such as "p99"


class FigureOptions(TypedDict, total=False):
    """Keywords that every plot takes."""

    figsize: tuple[float, float] | None
    dpi: float | None
    return_fig: bool | None


class SceneOptions(TypedDict, total=False):
    """Keywords that choose the cells, their colours and the field. `None` always means the default."""

    # Which cells and arrows
    vkey: str | None
    groups: Any
    components: str | Sequence[int] | None
    recompute: bool | None
    X: ArrayLike | None
    V: ArrayLike | None
    # The field, and what of it is drawn
    min_confidence: float | None
    smooth: float | None
    n_neighbors: int | None
    min_mass: float | None
    cutoff_perc: float | None
    density: float | tuple[float, float] | None
    arrow_color: ColorType | None
    # Dots
    c: Any
    layer: str | Sequence[str | None] | None
    gene_symbols: str | None
    use_raw: bool | None
    palette: str | Sequence[ColorType] | Mapping[Any, ColorType] | None
    color_map: str | Colormap | None
    cmap: str | Colormap | None
    perc: float | Sequence[float] | None
    vmin: Bound | Sequence[Bound]
    vmax: Bound | Sequence[Bound]
    vcenter: Bound | Sequence[Bound]


class MapOptions(SceneOptions, FigureOptions, total=False):
    """Keywords shared by the plots that matplotlib draws."""

    reference: AnnData | None
    arrow_size: float | None
    add_outline: bool | None
    sort_order: bool | None
    size: float | ArrayLike | None
    s: float | ArrayLike | None
    alpha: float | None
    rasterized: bool | None
    # Text and layout
    title: str | Sequence[str] | None
    fontsize: float | str | None
    legend_loc: str | bool | None
    legend_fontsize: float | str | None
    legend_fontweight: int | str | None
    legend_fontoutline: float | None
    colorbar: bool | None
    xlabel: str | None
    ylabel: str | None
    xlim: tuple[float, float] | None
    ylim: tuple[float, float] | None
    frameon: bool | None
    ncols: int | None
    wspace: float | None
    hspace: float | None


class StreamOptions(MapOptions, total=False):
    """Keywords of the stream plot."""

    linewidth: float | Literal["confidence", "speed"] | None
    arrow_color_map: str | Colormap | None
    arrow_style: str | None
    max_length: float | None
    integration_direction: Direction | None


class ArrowOptions(MapOptions, total=False):
    """Keywords of the arrow plot."""

    arrow_length: float | None


_ALIASES = {"cmap": "color_map", "s": "size"}
_RANGES = {
    "alpha": (0, 1),
    "arrow_length": (0.01, 100),
    "arrow_size": (0, 100),
    "cutoff_perc": (0, 100),
    "density": (0.1, 20),
    "dpi": (1, 10_000),
    "linewidth": (0, 100),
    "max_length": (0.02, 100),
    "min_confidence": (0, 1),
    "min_mass": (0, 10),
    "n_neighbors": (1, 10_000),
    "ncols": (1, 1000),
    "smooth": (0, 100),
    "wspace": (0, 10),
    "hspace": (0, 10),
    "legend_fontoutline": (0, 100),
}
_CHOICES = {
    "integration_direction": list(SIGNS),
    "legend_loc": ["on data", "right margin", "none", *Legend.codes],
}


def checked_options(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """Refuse unknown keywords and bad values; return the rest under their main names, without any `None`."""
    names = sorted(known.__annotations__)
    for name in options:
        if name not in names:
            hint = "".join(f" Did you mean `{match}`?" for match in get_close_matches(name, names, n=1))
            msg = f"Unknown keyword `{name}`.{hint} The further keywords are {', '.join(names)}."
            raise TypeError(msg)

    given: dict[str, Any] = {_ALIASES.get(name, name): value for name, value in options.items() if value is not None}
    if isinstance(density := given.get("density"), tuple | list):
        given["density"] = sum(density) / len(density)  # both axes have one scale, so lines have one spacing
    if isinstance(location := given.get("legend_loc"), bool):
        given["legend_loc"] = "right margin" if location else "none"
    elif location == "right":
        given["legend_loc"] = "right margin"

    for name, value in given.items():
        if name in _RANGES and not (
            name == "linewidth" and isinstance(value, str) and value in ("confidence", "speed")
        ):
            check_number(name, value, *_RANGES[name], whole=name in ("n_neighbors", "ncols"))
        if name in ("gene_symbols", "vkey") and not isinstance(value, str):
            msg = f"`{name}` must be one name, not {value!r}. Draw several with one call each, on your own `ax`."
            raise TypeError(msg)
        if name == "figsize" and np.shape(value) != (2,):
            msg = f"`figsize` must be a width and a height in inches, such as (6, 4), not {value!r}."
            raise ValueError(msg)
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
    by_number = known is StreamOptions and isinstance(given.get("arrow_color"), str)
    if not (by_number or is_color_like(given.get("arrow_color", "black"))):
        msg = f"`arrow_color` must be one matplotlib colour, such as '#555555', not {given['arrow_color']!r}."
        raise ValueError(msg)
    return given
