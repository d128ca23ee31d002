"""The training curves."""

from typing import Unpack

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from scipy.ndimage import uniform_filter1d

from .._anndata.store import read_history
from .._checks import check_choice
from ._figure import PlotResult, SavePath, finish, panel_axes
from ._options import FigureOptions, checked_options
from ._text import PLAIN, plain_legend

_COLOR = "#2b5d8a"


def flowartist_loss(
    adata: AnnData,
    *,
    basis: str = "flowartist",
    loss: str | None = None,
    save: SavePath = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **keywords: Unpack[FigureOptions],
) -> PlotResult:
    """Draw each training loss against the step: every batch faintly, and their running mean.

    Curves that level off show that training has converged, not that the arrows are right.

    Parameters
    ----------
    adata, basis, save, show
        As in `flowartist_stream`.
    loss
        The one loss to draw. By default each gets a panel, since their scales and numbers of steps differ.
    ax
        Where to draw. Several losses then share it, with a legend.
    **keywords
        `figsize` (of one panel), `dpi` and `return_fig`.

    Returns
    -------
    As `flowartist_stream`.
    """
    options = checked_options(keywords, FigureOptions)
    history = {name: np.asarray(values, float) for name, values in read_history(adata, basis).items() if len(values)}
    if not history:
        msg = f"No training history is stored for basis {basis!r}. Run `tl.flowartist` or `tl.flow_field` first."
        raise KeyError(msg)
    if loss is not None:
        check_choice("loss", loss, list(history))
        history = {loss: history[loss]}

    n_panels = len(history) if ax is None else 1
    shared = len(history) > n_panels
    with panel_axes(n_panels, ax=ax, panel_size=(2.5, 2.2), options=options, save=save, ncols=5) as axes:
        means = []
        for index, (name, values) in enumerate(history.items()):
            panel, color, steps = axes[index % n_panels], f"C{index}" if shared else _COLOR, np.arange(len(values)) + 1
            panel.plot(steps, values, color=color, linewidth=0.6, alpha=0.3, label=name)
            means += panel.plot(steps, uniform_filter1d(values, 1 + len(values) // 25), color=color, linewidth=1.4)
            panel.set_title("" if shared else name, **PLAIN)
            panel.set_xlabel("step")
            panel.spines[["top", "right"]].set_visible(False)
        axes[0].set_ylabel("loss")
        if shared:
            plain_legend(axes[0], means, list(history))
    return finish(axes, show=show, options=options)
