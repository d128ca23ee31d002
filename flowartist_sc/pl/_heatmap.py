"""The layers, with cells and genes in the order of their coupled trees."""

from collections.abc import Sequence
from typing import Unpack

import matplotlib as mpl
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.patches import Patch
from numpy.typing import NDArray

from .._anndata.coupled import COUPLED, read_order, reading_layers
from .._anndata.features import name_list
from .._anndata.keys import read_uns
from .._core.compute.arrays import group_means
from .._core.compute.runtime import SERIAL
from ._colors import MISSING_COLOR, Coloring, read_colorings
from ._figure import PlotResult, SavePath, finish, panel_axes
from ._options import FigureOptions, checked_options
from ._text import PLAIN, plain_legend, small_text

_MOST_CELLS = 4000
_MOST_TILES = 200  # along each side: finer ones would show single-cell noise, and alias on screen
_LABEL_SHARE = 0.03  # the room that a label takes, as a share of the panel's side


def _starts(clusters: pd.Categorical) -> NDArray:
    """Where each run of one cluster begins, and where the last ends."""
    return np.flatnonzero(np.diff(clusters.codes, prepend=-1, append=-1))


def _tiles(clusters: pd.Categorical) -> tuple[NDArray, NDArray]:
    """Cut an axis into tiles that cross no cluster's border; return each item's tile, and the tiles' edges."""
    edges = np.union1d(np.linspace(0, len(clusters), _MOST_TILES + 1).astype(int), _starts(clusters))
    return np.repeat(np.arange(len(edges) - 1), np.diff(edges)), edges


def _tile_means(scores: NDArray, cell_tiles: NDArray, gene_tiles: NDArray) -> NDArray:
    """Average cells x genes into gene tiles x cell tiles; NaN where no value is known."""
    total, known = (
        group_means(gene_tiles, group_means(cell_tiles, values).T)
        for values in (np.nan_to_num(scores), np.isfinite(scores))
    )
    return total / np.where(known > 0, known, np.nan)


def _mark_clusters(ax: Axes, cells: pd.Categorical, genes: pd.Categorical) -> None:
    for clusters, axis, line in ((cells, ax.xaxis, ax.axvline), (genes, ax.yaxis, ax.axhline)):
        starts = _starts(clusters)
        for border in starts[1:-1]:
            line(border, color="0.15", linewidth=0.5)
        roomy = np.diff(starts) >= _LABEL_SHARE * len(clusters)
        labels = [str(label) for label in clusters[starts[:-1][roomy]]]
        axis.set_ticks(((starts[:-1] + starts[1:]) / 2)[roomy], labels, **PLAIN)
    ax.tick_params(length=0, labelsize=small_text(0.8))


def _name_genes(ax: Axes, names: list[str], rows: NDArray, n_genes: int) -> None:
    """Label rows in the right margin, moving labels apart where they would overlap."""
    order = np.argsort(rows)
    room = min(_LABEL_SHARE, 1 / len(rows)) * n_genes * np.arange(len(rows))
    heights = np.minimum(np.maximum.accumulate(rows[order] + 0.5 - room), n_genes - room[-1]) + room
    leader = {"arrowstyle": "-", "linewidth": 0.5, "relpos": (0, 0.5), "shrinkA": 0, "shrinkB": 0}
    for index, height in zip(order, heights, strict=True):
        ax.annotate(
            names[index],
            (1, rows[index] + 0.5),
            (1.06, height),
            xycoords=ax.get_yaxis_transform(),
            arrowprops=leader,
            va="center",
            fontsize=small_text(0.8),
            style="italic",
            annotation_clip=False,
            **PLAIN,
        )


def _gene_rows(drawn: pd.Index, names: list[str]) -> NDArray:
    if unknown := [name for name in names if name not in drawn]:
        msg = f"The genes {unknown} are not in `var_names`, or do not vary. Leave them out of `genes`."
        raise KeyError(msg)
    return np.array([np.argmax(drawn == name) for name in names])


def _explain_strip(ax: Axes, coloring: Coloring, left: float) -> None:
    if coloring.scale is not None:
        bar = ax.figure.colorbar(coloring.scale, cax=ax.inset_axes((left + 0.04, 0.6, 0.04, 0.4)))
        bar.set_label(coloring.name, fontsize=small_text(0.8), **PLAIN)
        bar.ax.tick_params(labelsize=small_text(0.8))
    elif 0 < len(coloring.categories) <= 1 / _LABEL_SHARE:
        handles = [Patch(color=color) for color in coloring.palette]
        plain_legend(
            ax, handles, coloring.categories, loc="upper left", bbox_to_anchor=(left, 1), fontsize=small_text(0.8)
        )


def coupled_heatmap(
    adata: AnnData,
    layers: Sequence[str] | None = None,
    *,
    key: str = COUPLED,
    color: str | None = None,
    genes: Sequence[str] | None = None,
    color_map: str | Colormap = "RdBu_r",
    vmax: float | None = None,
    save: SavePath = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **keywords: Unpack[FigureOptions],
) -> PlotResult:
    """Draw each layer with cells from left to right along the flow, and gene modules from top to bottom.

    Red is expression above the gene's mean, or a positive velocity: a module switches on where its velocity is red.
    Grey is NaN. Each tile averages a few neighbouring cells and genes, of at most 4,000 evenly spaced cells.

    Parameters
    ----------
    adata
        A result of `tl.coupled_trees`, or a subset of one, which is then scaled by itself.
    layers
        The layers to draw, a panel each. By default those that the trees were built from.
    key
        The `key_added` of `tl.coupled_trees`.
    color
        A column of `obs` or a gene, shown as a strip above the cells.
    genes
        Genes to name in the margin.
    color_map, vmax
        A diverging colour map, and the score at its ends. By default the ends clip 2% of the tiles.
    save, show
        As in `flowartist_stream`.
    ax
        Where to draw a single layer.
    **keywords
        `figsize` (of one panel), `dpi` and `return_fig`.

    Returns
    -------
    As `flowartist_stream`.
    """
    options = checked_options(keywords, FigureOptions)
    if vmax is not None and not 0 < vmax < np.inf:
        msg = f"`vmax` must be a positive number, not {vmax!r}."
        raise ValueError(msg)
    if not isinstance(color, str | None):
        msg = f"`color` must be one column of `obs` or one gene, not {color!r}."
        raise TypeError(msg)
    (cells, cell_clusters), (columns, modules) = read_order(adata, key, "obs"), read_order(adata, key, "var")
    params = read_uns(adata, key)["params"]
    layers = name_list("layers", params["layers"] if layers is None else layers)
    names = [] if genes is None else name_list("genes", genes)
    named_rows = _gene_rows(adata.var_names[columns], names)
    coloring = None if color is None else read_colorings(adata, color, options)[0]
    colormap = mpl.colormaps.get_cmap(color_map).with_extremes(bad=MISSING_COLOR)

    shown = np.linspace(0, len(cells) - 1, min(len(cells), _MOST_CELLS)).round().astype(int)
    cells, cell_clusters = cells[shown], cell_clusters[shown]
    rows, place = np.unique(cells, return_inverse=True)
    with reading_layers(adata, layers) as source:
        scores, _ = source.sample(rows, SERIAL, per_gene=bool(params["standardize"]))
    (cell_tiles, x), (gene_tiles, y) = _tiles(cell_clusters), _tiles(modules)
    images = [_tile_means(layer[np.ix_(place, columns)], cell_tiles, gene_tiles) for layer in scores.transpose(2, 0, 1)]
    vmax = vmax or float(np.quantile(np.abs(np.nan_to_num(images)), 0.98)) or 1.0

    size = (3.2 + (0.5 + (coloring is not None) + 0.6 * bool(names)) / len(layers), 4.4)
    with panel_axes(len(layers), ax=ax, panel_size=size, options=options, save=save) as axes:
        for panel, layer, image in zip(axes, layers, images, strict=True):
            mesh = panel.pcolormesh(x, y, image, cmap=colormap, vmin=-vmax, vmax=vmax, rasterized=True)
            panel.set_ylim(len(columns), 0)
            _mark_clusters(panel, cell_clusters, modules)
            panel.set_xlabel("cell clusters, in order", fontsize=small_text(0.9))
            panel.set_title(layer, y=1 if coloring is None else 1.05, **PLAIN)
            if coloring is not None:
                strip = panel.inset_axes((0, 1.01, 1, 0.04))
                strip.imshow(coloring.rgba(cells)[None], aspect="auto", interpolation="nearest")
                strip.set_axis_off()
        axes[0].set_ylabel("gene modules", fontsize=small_text(0.9))
        last, left = axes[-1], 1.3 if names else 1.02
        bar = last.figure.colorbar(mesh, cax=last.inset_axes((left + 0.04, 0, 0.04, 0.3)))
        bar.set_label("scaled value", fontsize=small_text(0.8))
        bar.ax.tick_params(labelsize=small_text(0.8))
        if names:
            _name_genes(last, names, named_rows, len(columns))
        if coloring is not None:
            _explain_strip(last, coloring, left)
    return finish(axes, show=show, options=options)
