"""Genes along the flow, and the phase portraits behind their velocities."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from .._anndata.features import name_list
from .._anndata.keys import NAME
from .._anndata.store import find_flow, read_answer
from .._checks import check_choice
from .._core.compute.arrays import divide
from ._annotations import cell_values
from ._colors import colors_of_groups, read_colorings
from ._figure import PlotResult, SavePath, finish, panel_axes
from ._legend import color_bar, side_legend
from ._options import FigureOptions, checked_options
from ._panels import INK
from ._text import PLAIN, plain_legend, small_text

_GRID, _BANDWIDTH = 100, 0.07  # of the axis
_FEWEST_CELLS = 4  # under the kernel, for a point of a trend


def _trend(position: NDArray, values: NDArray, weights: NDArray, mode: str) -> NDArray:
    """Return the weighted mean of `values` along `position`, from 0 to 1, and its standard error: (2, grid)."""
    known = np.isfinite(position + values + weights)
    bins, values, weights = np.minimum(position[known] * _GRID, _GRID - 1).astype(int), values[known], weights[known]
    sums = np.array(
        [np.bincount(bins, each, _GRID) for each in (weights, weights * values, weights * values**2, weights**2)]
    )
    total, first, second, squares = gaussian_filter1d(sums, _BANDWIDTH * _GRID / 2, mode=mode)
    n_cells, mean = divide(total**2, squares) * _BANDWIDTH * _GRID * np.sqrt(np.pi), divide(first, total)
    error = np.sqrt(divide((divide(second, total) - mean**2).clip(0), n_cells))
    return np.where(n_cells >= _FEWEST_CELLS, [mean, error], np.nan)


def _finish_panel(ax: Axes, gene: str, xlabel: str, ylabel: str) -> None:
    ax.set_title(gene, style="italic", **PLAIN)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)


def flow_trends(
    adata: AnnData,
    genes: str | Sequence[str],
    *,
    fates: str | Sequence[str] | None = None,
    cycle: str | bool = False,
    layer: str | None = None,
    gene_symbols: str | None = None,
    basis: str = NAME,
    vkey: str | None = None,
    save: SavePath = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **keywords: Unpack[FigureOptions],
) -> PlotResult:
    """Draw genes along time, with a line for each fate, or round a cycle. Bands are two standard errors wide each way.

    Parameters
    ----------
    adata
        A result of `tl.flow_fates` or `tl.flow_time`, or for a `cycle` of `tl.flow_cycles`.
    genes
        Genes or numeric columns of `obs`, a panel each.
    fates
        The ends to draw. By default all that `tl.flow_fates` found. Each weighs the cells by their chance of it.
    cycle
        Draw along the phase of this cycle; `True` means the largest.
    layer, gene_symbols, basis, vkey, save, ax, show
        As in `flowartist_stream`.
    **keywords
        `figsize` (of one panel), `dpi` and `return_fig`.

    Returns
    -------
    As `flowartist_stream`.
    """
    options, genes, keys = (
        checked_options(keywords, FigureOptions),
        name_list("genes", genes),
        find_flow(adata, basis, vkey)[0],
    )
    weights, span = {"": np.ones(adata.n_obs)}, 2 * np.pi if cycle else 1
    if cycle:
        labels, position = (read_answer(adata, keys, item, "flow_cycles") for item in ("cycle", "phase"))
        if labels.isna().all():
            msg = "`tl.flow_cycles` found no cycle among these cells. Leave out `cycle` to draw along time."
            raise ValueError(msg)
        check_choice("cycle", cycle := "cycle 1" if cycle is True else cycle, labels.cat.categories.tolist())
        weights = {"": (labels == cycle).to_numpy(float)}
    else:
        position = read_answer(adata, keys, "time", "flow_time")
        if fates is not None or keys.of("fates") in adata.obsm:
            table = read_answer(adata, keys, "fates", "flow_fates")
            for fate in (chosen := table.columns.tolist() if fates is None else name_list("fates", fates)):
                check_choice("fates", fate, table.columns.tolist())
            weights = {fate: table[fate].to_numpy() for fate in chosen} or weights
    if position.isna().all():
        msg = f"`obs[{position.name!r}]` is missing in all cells: they rest, or circle. Try `cycle=True`."
        raise ValueError(msg)
    values = [cell_values(adata, gene, {"layer": layer, "gene_symbols": gene_symbols}) for gene in genes]
    colors, grid = colors_of_groups(adata, list(weights)), span * (np.arange(_GRID) + 0.5) / _GRID

    with panel_axes(len(genes), ax=ax, panel_size=(2.8, 2.2), options=options, save=save) as axes:
        for panel, gene, expression in zip(axes, genes, values, strict=True):
            for color, weight in zip(colors, weights.values(), strict=True):
                mean, error = _trend(
                    position.to_numpy() / span, expression.to_numpy(float), weight, "wrap" if cycle else "constant"
                )
                panel.plot(grid, mean, color=color)
                panel.fill_between(grid, mean - 2 * error, mean + 2 * error, color=color, alpha=0.2, linewidth=0)
            _finish_panel(panel, gene, "phase" if cycle else "flow time", str(expression.name or ""))
        if any(weights):
            plain_legend(axes[-1], axes[-1].lines, list(weights), loc="center left", bbox_to_anchor=(1, 0.5))
    return finish(axes, show=show, options=options)


def flow_phase(
    adata: AnnData,
    genes: str | Sequence[str],
    *,
    color: str | None = None,
    save: SavePath = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **keywords: Unpack[FigureOptions],
) -> PlotResult:
    """Draw each gene's unspliced against its spliced counts, with the line on which cells at rest would lie.

    Cells above the line are switching the gene on. The counts are averages over neighbours, less each cell's own
    capture and background, as `tl.velocity` sees them. At most 4,000 cells are drawn.

    Parameters
    ----------
    adata
        Cells with spliced and unspliced counts, or their averages.
    genes
        The genes, a panel each.
    color
        A column of `obs`. By default as in `flowartist_stream`.
    save, ax, show
        As in `flowartist_stream`.
    **keywords
        `figsize` (of one panel), `dpi` and `return_fig`.

    Returns
    -------
    As `flowartist_stream`.
    """
    from .._anndata.calls import phase_portraits  # loads torch, which other plots do without

    options, genes = checked_options(keywords, FigureOptions), name_list("genes", genes)
    coloring = read_colorings(adata, color, options)[0]
    cells, spliced, unspliced, ratio, background = phase_portraits(adata, genes)
    order = np.random.default_rng(0).permutation(len(cells))
    with panel_axes(len(genes), ax=ax, panel_size=(2.8, 2.5), options=options, save=save) as axes:
        for index, (panel, gene) in enumerate(zip(axes, genes, strict=True)):
            x, y = spliced[order, index], unspliced[order, index]
            panel.scatter(x, y, s=6, color=coloring.rgba(cells[order]), alpha=0.6, linewidths=0, rasterized=True)
            ends = np.array([x.min(), x.max()])
            panel.plot(ends, ratio[index] * ends + background[index], color=INK, linestyle="--", gid="rest")
            _finish_panel(panel, gene, "spliced", "unspliced")
        if coloring.scale is not None:
            color_bar(axes[-1], coloring.scale, coloring.name, small_text(0.8))
        elif coloring.categories:
            side_legend(
                axes[-1],
                coloring,
                np.unique(coloring.values[cells]).tolist(),
                "right margin",
                FontProperties(size=small_text(0.8)),
            )
    return finish(axes, show=show, options=options)
