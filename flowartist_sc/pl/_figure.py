"""Opening, saving, showing and returning a figure by scanpy's conventions."""

import math
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from .._files import written_atomically
from ._options import Options

SavePath: TypeAlias = str | PathLike[str] | None
PlotResult: TypeAlias = Axes | list[Axes] | Figure | None

_PRINT_DPI = 300


@contextmanager
def panel_axes(
    n_panels: int,
    *,
    ax: Axes | None,
    panel_size: tuple[float, float],
    options: Options,
    save: SavePath,
    ncols: int = 4,
    projection: str | None = None,
) -> Iterator[list[Axes]]:
    """Yield one Axes a panel, then save the figure. If anything fails, a figure that was opened here is closed."""
    path = checked_path(save, sorted(FigureCanvasBase.get_supported_filetypes()))
    if ax is not None:
        _check_axes(ax, n_panels, projection)
        yield [ax]
        _save(_figure_of(ax), path, options.get("dpi"))
        return

    ncols = min(ncols, n_panels)
    nrows = math.ceil(n_panels / ncols)
    width, height = options.get("figsize") or panel_size
    figure = plt.figure(figsize=(width * ncols, height * nrows), dpi=options.get("dpi"), layout="constrained")
    if spaces := {name: options[name] for name in ("wspace", "hspace") if name in options}:
        figure.set_layout_engine("constrained", **spaces)
    try:
        # Margins near those that the layout will find, so that sizes in points can be worked out before it runs.
        grid = figure.add_gridspec(nrows, ncols, left=0.02, right=0.98, bottom=0.04, top=0.94)
        keywords: dict[str, Any] = {"projection": projection}
        yield [figure.add_subplot(grid[index], **keywords) for index in range(n_panels)]
        _save(figure, path, options.get("dpi"))
    except BaseException:
        plt.close(figure)
        raise


def finish(axes: list[Axes], *, show: bool | None, options: Options) -> PlotResult:
    """Return the figure if asked, else show it and return nothing, else return the Axes (a list if several)."""
    if options.get("return_fig"):
        return _figure_of(axes[0])
    if show is None:
        scanpy = sys.modules.get("scanpy")  # slow to import, and its setting is at its default until someone has
        show = scanpy is None or scanpy.settings.autoshow
    if show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else axes


def _figure_of(ax: Axes) -> Figure:
    assert ax.figure is not None
    return ax.figure.figure  # the root, if the Axes lies in a subfigure


def _check_axes(ax: Axes, n_panels: int, projection: str | None) -> None:
    if not isinstance(ax, Axes):
        msg = f"`ax` must be one matplotlib Axes, not {type(ax).__name__}."
        raise TypeError(msg)
    if n_panels > 1:
        msg = f"`ax` holds one panel, but this plot has {n_panels}. Leave out `ax`, or draw one panel a call."
        raise ValueError(msg)
    if (ax.name == "3d") != (projection == "3d"):
        remedy = "Make it with `projection='3d'`, or pick two `components`" if projection else "Pass an ordinary Axes"
        msg = f"`ax` does not have the {3 if projection else 2} dimensions of this plot. {remedy}."
        raise ValueError(msg)


def checked_path(save: SavePath, formats: Collection[str]) -> Path | None:
    """Check the `save` argument against the `formats` that can be written."""
    if save is None or save is False:
        return None
    if not isinstance(save, str | PathLike):
        msg = f"`save` must be the path to write, such as 'figures/flow.pdf', not {save!r}."
        raise TypeError(msg)
    path = Path(save).expanduser()
    if path.suffix[1:].lower() not in formats:
        msg = f"Cannot tell the format of `save={str(save)!r}`. End the path in one of .{', .'.join(formats)}."
        raise ValueError(msg)
    return path


def _save(figure: Figure, path: Path | None, dpi: float | None) -> None:
    if path is None:
        return
    if dpi is None:
        dpi = _PRINT_DPI if plt.rcParams["savefig.dpi"] == "figure" else plt.rcParams["savefig.dpi"]
    with written_atomically(path) as temporary:
        figure.savefig(temporary, dpi=dpi, bbox_inches="tight")  # or a long legend would be cut off
