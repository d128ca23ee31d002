"""Everything that the stream and arrow plots share: panels with dots, titles, keys and notes."""

import textwrap
from collections.abc import Callable
from itertools import product

import numpy as np
from anndata import AnnData
from matplotlib import rcParams
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ._colors import Coloring, remember_palettes
from ._dots import draw_dots, inches_per_unit, mark_scale
from ._figure import PlotResult, SavePath, finish, panel_axes
from ._legend import draw_key
from ._options import Options
from ._scene import Scene, Subset
from ._text import PLAIN, small_text

INK = "#1c1c22"
_FADE_WIDTH = 0.15  # of confidence, above the threshold
_FAINTEST = 0.25
_NOTEWORTHY_SHARE = 0.2


def opacity(confidence: NDArray, min_confidence: float) -> NDArray:
    """Fade from solid to faint as confidence falls to the threshold. Without a threshold nothing fades."""
    if min_confidence == 0:
        return np.ones_like(confidence)
    return np.interp(confidence, [min_confidence, min_confidence + _FADE_WIDTH], [_FAINTEST, 1])


def draw_panels(
    adata: AnnData,
    scene: Scene,
    draw_flow: Callable[[Axes, Coloring, Subset], None],
    *,
    options: Options,
    ax: Axes | None,
    save: SavePath,
    show: bool | None,
) -> PlotResult:
    """Draw a panel for each coloring and subset, with `draw_flow` on top of the dots, and finish the figure."""
    panels = list(product(scene.colorings, scene.subsets))
    titles = _titles(scene, options.get("title"))
    is_table = len(scene.colorings) > 1 and len(scene.subsets) > 1
    ncols = options.get("ncols") or (len(scene.subsets) if is_table else 2 if len(panels) == 4 else 3)
    with panel_axes(
        len(panels),
        ax=ax,
        panel_size=_panel_size(scene, len(panels), options),
        options=options,
        save=save,
        ncols=ncols,
        projection="3d" if scene.positions.shape[1] == 3 else None,
    ) as axes:
        for panel, (coloring, subset), title in zip(axes, panels, titles, strict=True):
            limits = (panel.get_xlim(), panel.get_ylim()) if panel.images else None
            draw_dots(panel, scene, coloring, subset.cells, options)
            draw_flow(panel, coloring, subset)
            _frame(panel, scene, options)
            if limits:  # the image sets the view, and which way is up
                panel.set(xlim=options.get("xlim") or limits[0], ylim=options.get("ylim") or limits[1])
            draw_key(panel, scene, coloring, subset.cells, options)
            if title:
                panel.set_title(title, fontsize=options.get("fontsize", rcParams["axes.titlesize"]), pad=4, **PLAIN)
            _write_note(panel, scene, plot_note(subset))
    remember_palettes(adata, scene.colorings, options)
    return finish(axes, show=show, options=options)


def _titles(scene: Scene, title: object) -> list[str]:
    panels = list(product(scene.colorings, scene.subsets))
    if isinstance(title, list | tuple | np.ndarray):
        if len(title) != len(panels):
            msg = f"`title` has {len(title)} entries for {len(panels)} panels. Give one each, or a single string."
            raise ValueError(msg)
        return [str(entry) for entry in title]

    def heading(coloring: Coloring) -> str:
        if title is not None:
            return str(title or "")
        return "" if coloring.categories and len(scene.colorings) == 1 else coloring.name  # categories name themselves

    return [": ".join(filter(None, [heading(coloring), subset.name])) for coloring, subset in panels]


def _panel_size(scene: Scene, n_panels: int, options: Options) -> tuple[float, float]:
    """Fit the panel to the map's shape, with room for a title, a note and a key beside it."""
    sides = scene.sides if len(scene.sides) == 2 else np.array([1, 0.8])
    width, height = np.maximum(sides * min([6.6, 4.8] / sides), 2) * (1 if n_panels == 1 else 0.7)
    has_bar = any(coloring.scale is not None for coloring in scene.colorings)
    return width + (1.2 if options.get("legend_loc") == "right margin" else 0.6 if has_bar else 0.1), height + 0.4


def _frame(ax: Axes, scene: Scene, options: Options) -> None:
    names = "xyz"[: scene.positions.shape[1]]
    ax.set(**{f"{name}lim": limits for name, limits in zip(names, scene.limits.T, strict=True)})
    if ax.name == "3d":
        ax.set(box_aspect=scene.sides, xticklabels=[], yticklabels=[], zticklabels=[])
        ax.tick_params(color="none")
        ax.set_axis_on() if options.get("frameon", True) else ax.set_axis_off()
    else:
        ax.set(aspect="equal", xticks=[], yticks=[], frame_on=bool(options.get("frameon")))
    ax.grid(False)
    for set_label, label in ((ax.set_xlabel, options.get("xlabel")), (ax.set_ylabel, options.get("ylabel"))):
        if label is not None:
            set_label(label, fontsize=options.get("fontsize"), **PLAIN)


def plot_note(subset: Subset) -> str:
    """Say what a reader could not tell from the lines alone."""
    if subset.tracer is None:
        return "Too few cells to draw a flow."
    if subset.flow.confidence is None:
        return "Arrows were not checked against the velocities."
    threshold = subset.tracer.min_confidence
    share = subset.tracer.field.share_below(threshold)
    objection = subset.flow.objection().replace("`", "")
    if share < _NOTEWORTHY_SHARE:
        return objection
    if objection:
        return f"Flow omitted for {share:.0%} of cells. {objection}"
    judge = "velocities" if subset.flow.judge == "velocities" else "the counts"
    rule = f"(confidence < {threshold:g})".replace(" ", "\N{NO-BREAK SPACE}")
    return f"Flow omitted for {share:.0%} of cells: {judge} do not support a direction {rule}."


def _write_note(ax: Axes, scene: Scene, note: str) -> None:
    if not note:
        return
    size = small_text(0.7, mark_scale(ax, scene))
    characters = int(72 * inches_per_unit(ax, scene) * scene.sides[0] / (0.55 * size))
    below = ("axes fraction", ax.xaxis.label) if ax.get_xlabel() and ax.name != "3d" else "axes fraction"
    ax.annotate(
        textwrap.fill(note, max(characters, 24)),
        (0.5, 0),
        xycoords=below,
        xytext=(0, -3),
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize=size,
        color="#666666",
        gid="note",
        **PLAIN,
    )
