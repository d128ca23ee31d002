"""From `color=` to one colour per cell."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize, TwoSlopeNorm, is_color_like, to_hex, to_rgba_array
from natsort import natsorted
from numpy.typing import NDArray

from .._anndata.keys import by_cell, read_uns
from .._checks import check_number
from ._annotations import cell_values, gene_names
from ._options import Options

MISSING_COLOR = "#d3d3d3"
_PLAIN_COLOR = "#7fa6c9"
DEFAULT_KEYS = ("clusters", "louvain", "leiden")


@dataclass(frozen=True)
class Coloring:
    """The values of one `color` key: categories with a palette, numbers with a scale, or neither."""

    name: str
    values: NDArray  # (n,) category codes with -1 for missing, or numbers with NaN for missing
    palette: Sequence[str] = ()
    categories: Sequence[str] = ()
    scale: ScalarMappable | None = None
    unit: str = ""

    def missing(self) -> NDArray:
        """Say which cells have no value."""
        return self.values < 0 if self.scale is None else np.isnan(self.values)

    def rgba(self, cells: NDArray) -> NDArray:
        """Return the (m, 4) colours of the cells."""
        if self.scale is None:
            return to_rgba_array([*self.palette, MISSING_COLOR])[self.values[cells]]
        return self.scale.to_rgba(self.values[cells])


def read_colorings(adata: AnnData, color: Any, options: Options) -> list[Coloring]:
    """Return one coloring for each panel that `color` asks for."""
    if color is None:
        color = options.get("c", next((key for key in DEFAULT_KEYS if key in adata.obs.columns), _PLAIN_COLOR))
    if isinstance(color, tuple) and is_color_like(color):
        color = to_hex(color)
    if isinstance(color, str):
        color = [color]
    if isinstance(color, list) and len(color) == 1 and isinstance(color[0], str):
        return _panels(adata, color, options)
    if np.ndim(color) == 1 and len(color):
        all_names = all(isinstance(key, str) for key in color)
        if len(color) == adata.n_obs and not (all_names and all(_is_key(adata, key, options) for key in color)):
            values = pd.Series(by_cell(adata, color))
            if all_names and all(len(value) > 1 and is_color_like(value) for value in values.unique()):
                codes, colors = pd.factorize(values)
                return [Coloring("", codes, palette=list(colors))]
            return [_from_values(adata, "", values.rename(None), _of_panel(options, 0, 1))]
        if all_names:
            return _panels(adata, list(color), options)
    msg = f"`color` must be a column of `obs`, a gene, a colour, a list of these, or {adata.n_obs} values, one a cell."
    raise ValueError(msg)


def remember_palettes(adata: AnnData, colorings: Sequence[Coloring], options: Options) -> None:
    """Store new category colours where scanpy looks for them."""
    if adata.is_view:  # writing would turn the view into a copy
        return
    for coloring in colorings:
        key = f"{coloring.name}_colors"
        too_few = len(adata.uns.get(key, ())) < len(coloring.categories)
        if coloring.name and coloring.categories and (too_few or "palette" in options):
            adata.uns[key] = list(coloring.palette)


def colors_of_groups(adata: AnnData, names: list[str]) -> list[str]:
    """Give groups the colours that they have in a column of labels, if one holds them all."""
    for key in adata.obs.columns:
        if f"{key}_colors" in adata.uns and set(names) <= set((coloring := by_name(adata, key, {})).categories):
            return [coloring.palette[coloring.categories.index(name)] for name in names]
    return _colors_for(names, _default_palette(len(names)))


def as_categorical(values: pd.Series) -> pd.Categorical:
    """Return the values as categories, in the natural order that anndata gives to strings."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return pd.Categorical(values)
    return pd.Categorical(values, categories=natsorted(values.dropna().unique()))


def _is_key(adata: AnnData, key: str, options: Options) -> bool:
    holders = [adata] if adata.raw is None else [adata, adata.raw]
    return key in adata.obs.columns or any(key in gene_names(holder, options) for holder in holders)


def _of_panel(options: Options, index: int, n_panels: int) -> Options:
    """Pick one panel's value of the keywords that may have one for each."""
    own = dict(options)
    for name in ("layer", "vmin", "vmax", "vcenter"):
        if np.ndim(values := options.get(name, 0)):
            if len(values) not in (1, n_panels):
                msg = f"`{name}` has {len(values)} entries for {n_panels} colours. Give one each, or a single one."
                raise ValueError(msg)
            own[name] = values[index % len(values)]
    return {name: value for name, value in own.items() if value is not None}


def _panels(adata: AnnData, keys: list[str], options: Options) -> list[Coloring]:
    colorings = [by_name(adata, key, _of_panel(options, index, len(keys))) for index, key in enumerate(keys)]
    if "color_map" in options and "palette" not in options and all(each.scale is None for each in colorings):
        return _panels(adata, keys, {**options, "palette": options["color_map"]})
    return colorings


def by_name(adata: AnnData, key: str, options: Options) -> Coloring:
    """Return the coloring of a column of `obs`, a gene or a colour."""
    if not _is_key(adata, key, options) and is_color_like(key):
        return Coloring("", np.zeros(adata.n_obs, dtype=int), palette=[key])
    values = cell_values(adata, key, options)
    is_clusters = "groups" in options and pd.api.types.is_integer_dtype(values)
    return _from_values(adata, key, values.astype("category") if is_clusters else values, options)


def _reference_palette(reference: AnnData, name: str, categories: list[Any]) -> dict[Any, str] | None:
    """Return the colours that the reference gives to the same labels, transferred or not; other labels are black."""
    key = next((key for key in reference.obs.columns if name == key or name.endswith(f"_{key}")), None)
    if key is None or not (theirs := by_name(reference, key, {})).categories:
        return None
    colors = dict(zip(theirs.categories, theirs.palette, strict=True))
    return {category: colors.get(str(category), "black") for category in categories}


def _from_values(adata: AnnData, name: str, values: pd.Series, options: Options) -> Coloring:
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        return Coloring(name, numbers, scale=color_scale(numbers, options), unit=str(values.name or ""))

    categorical = as_categorical(values)
    categories = list(categorical.categories)
    palette, stored = options.get("palette"), read_uns(adata, f"{name}_colors", ())
    if palette is None and "reference" in options:
        palette = _reference_palette(options["reference"], name, categories)
    if palette is None:
        palette = stored if len(stored) >= len(categories) > 0 else _default_palette(len(categories))
    return Coloring(name, categorical.codes, _colors_for(categories, palette), [str(label) for label in categories])


def _bound(name: str, value: Any, numbers: NDArray) -> float:
    if isinstance(value, str) and re.fullmatch(r"p\d+(\.\d*)?", value):
        check_number(name, float(value[1:]), 0, 100)
        return float(np.nanpercentile(numbers, float(value[1:])))
    check_number(name, value, -np.inf)
    return value


def color_scale(numbers: NDArray, options: Options) -> ScalarMappable:
    """Return the scale that the keywords ask for."""
    numbers = np.array([0, 1]) if np.isnan(numbers).all() else numbers
    percentiles = np.atleast_1d(options.get("perc", (0, 100))).astype(float)
    if percentiles.shape == (1,):  # one number clips the nearer end
        percentiles = np.array([percentiles[0], 100] if percentiles[0] < 50 else [0, percentiles[0]])
    if percentiles.shape != (2,) or not 0 <= percentiles[0] < percentiles[1] <= 100:
        msg = f"`perc` must be a lower and an upper percentile, such as (2, 98), not {options['perc']!r}."
        raise ValueError(msg)
    low, high = np.nanpercentile(numbers, percentiles)
    colormap = mpl.colormaps.get_cmap(options.get("color_map", mpl.rcParams["image.cmap"])).with_extremes(
        bad=MISSING_COLOR
    )
    low, high = _bound("vmin", options.get("vmin", low), numbers), _bound("vmax", options.get("vmax", high), numbers)
    if low > high:
        msg = f"The colour scale would run from {low:g} down to {high:g}. Make `vmin` smaller than `vmax`."
        raise ValueError(msg)
    if low == high:  # a constant, such as a silent gene, takes the lowest colour
        high = low + (abs(low) or 1)
    if "vcenter" not in options:
        return ScalarMappable(Normalize(low, high), colormap)
    center = _bound("vcenter", options["vcenter"], numbers)
    reach = max(high - center, center - low)  # a side without values mirrors the other
    return ScalarMappable(
        TwoSlopeNorm(center, low if low < center else center - reach, high if high > center else center + reach),
        colormap,
    )


def _default_palette(n_categories: int) -> Sequence[Any]:
    """Choose as scanpy does."""
    colors = mpl.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if len(colors) >= n_categories:
        return colors
    from scanpy.plotting import palettes

    fitting = (p for p in (palettes.default_20, palettes.default_28, palettes.default_102) if len(p) >= n_categories)
    return next(fitting, ["grey"])


def _colors_for(categories: list[Any], palette: Any) -> list[str]:
    if isinstance(palette, Colormap) or (isinstance(palette, str) and palette in mpl.colormaps):
        palette = mpl.colormaps.get_cmap(palette)(np.linspace(0, 1, len(categories)))
    elif isinstance(palette, Mapping):
        if absent := [category for category in categories if category not in palette]:
            msg = f"`palette` has no colour for {absent}. Give one for each of {categories}."
            raise KeyError(msg)
        palette = [palette[category] for category in categories]
    elif hasattr(palette, "by_key"):  # a cycler
        palette = palette.by_key()["color"]

    colors = list(islice(cycle([palette] if isinstance(palette, str) else palette), len(categories)))
    if len(colors) < len(categories) or not all(is_color_like(color) for color in colors):
        msg = f"A palette must be a colour map's name, a list of colours or a dict of them, not {palette!r}."
        raise ValueError(msg)
    return [to_hex(color) for color in colors]
