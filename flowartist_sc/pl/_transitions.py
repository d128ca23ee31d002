"""The flow between groups, as arrows on the map."""

from typing import Any, Unpack

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from numpy.typing import NDArray

from .._anndata.keys import NAME, read_column, read_groups
from .._anndata.store import find_flow
from .._core.compute.arrays import norm
from ._colors import Coloring
from ._dots import mark_scale
from ._figure import PlotResult, SavePath
from ._options import MapOptions, checked_options
from ._panels import INK, draw_panels
from ._scene import Subset, read_scene

_WIDTHS = (0.8, 4.5)  # points


def _centers(positions: NDArray, codes: NDArray, n_groups: int) -> NDArray:
    """Return the cell of each group that is nearest to its median, which need not lie on a curved group."""
    groups = [positions[codes == code] for code in range(n_groups)]
    return np.array(
        [cells[norm(cells - np.median(cells, axis=0)).argmin()] if len(cells) else [np.nan] * 2 for cells in groups]
    )


def flow_transitions(
    adata: AnnData,
    groupby: str,
    *,
    table: pd.DataFrame | None = None,
    basis: str = "flowartist",
    save: SavePath = None,
    ax: Axes | None = None,
    show: bool | None = None,
    **keywords: Unpack[MapOptions],
) -> PlotResult:
    """Draw the supported flows between groups as arrows over the cells. Wider arrows move more of the smaller group.

    Parameters
    ----------
    adata, basis, save, ax, show
        As in `flowartist_stream`.
    groupby
        A column of `obs`.
    table
        The result of `tl.flow_transitions`. By default it is computed, with that tool's defaults.
    **keywords
        Those of `flowartist_stream` for the cells and text, and `arrow_color` and `arrow_size`.

    Returns
    -------
    As `flowartist_stream`.
    """
    from .. import tl

    options = {"alpha": 0.15, **checked_options(keywords, MapOptions)}
    groups = read_groups(adata, groupby)
    color = groupby if read_column(adata.obs, groupby, "obs").dtype.kind not in "iuf" else groups
    scene = read_scene(adata, basis=basis, color=color, split_by=None, options=options, max_dims=2)
    if table is None:
        keys, record = find_flow(adata, basis, options.get("vkey"))
        table = tl.flow_transitions(adata, groupby, key=keys.record if record else NAME)
    if not table.index.isin(groups.categories).all() or not table.index.equals(table.columns):
        msg = f"`table` must have groups of `obs[{groupby!r}]` for its rows and columns, as from `tl.flow_transitions`."
        raise ValueError(msg)
    flows = table.reindex(index=groups.categories, columns=groups.categories, fill_value=0).to_numpy()

    def draw_flow(panel: Axes, coloring: Coloring, subset: Subset) -> None:
        centers = _centers(scene.positions, np.where(subset.cells, groups.codes, -1), len(flows))
        scale, ink = mark_scale(panel, scene) * options.get("arrow_size", 1), options.get("arrow_color", INK)
        shown = np.isfinite(centers[:, 0])
        colors = coloring.rgba(np.unique(groups.codes, return_index=True)[1][-len(flows) :])
        panel.scatter(
            centers[shown, 0],
            centers[shown, 1],
            s=90 * scale**2,
            color=colors[shown],
            edgecolors="white",
            zorder=3,
            gid="groups",
        )
        for start, end in zip(*np.nonzero((flows > 0) & np.outer(shown, shown)), strict=True):
            width = scale * np.interp(flows[start, end], [0, flows.max()], _WIDTHS)
            head = f"simple,tail_width={width},head_width={2 * width + 4 * scale},head_length={1.5 * width + 5 * scale}"
            style: dict[str, Any] = {"arrowstyle": head, "shrinkA": 6 * scale, "shrinkB": 6 * scale, "linewidth": 0}
            panel.add_patch(
                FancyArrowPatch(centers[start], centers[end], color=ink, zorder=4, gid="transition", **style)
            )

    return draw_panels(adata, scene, draw_flow, options=options, ax=ax, save=save, show=show)
