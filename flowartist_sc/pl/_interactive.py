"""The stream plot as a plotly figure."""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
from anndata import AnnData
from matplotlib.colors import Normalize, to_hex
from numpy.typing import NDArray

from .._anndata.keys import read_column
from .._anndata.store import find_flow
from .._core.flow.streamlines import tangents
from .._files import written_atomically
from ._colors import DEFAULT_KEYS, MISSING_COLOR, Coloring
from ._figure import SavePath, checked_path
from ._lines import head_indices, streamlines
from ._options import Options, SceneOptions, checked_options
from ._panels import INK, opacity, plot_note
from ._scene import Scene, read_scene

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MOST_DEFAULT_LABELS, _MOST_CATEGORIES = 6, 102
_OPACITIES = np.array([0.3, 0.65, 1])


def _text(label: object) -> str:
    """Keep a label from being read as markup or as mathematics."""
    return html.escape(str(label), quote=False).replace("$", "&#36;")


def _coordinates(points: NDArray) -> dict[str, NDArray]:
    return dict(zip("xyz", points.astype(np.float32).T, strict=False))


def _usual_colors(adata: AnnData, confidence: str) -> list[str] | None:
    columns = (
        (key, read_column(adata.obs, key, "obs"))
        for key in sorted(adata.obs.columns, key=lambda key: key not in DEFAULT_KEYS)
    )
    labels = [key for key, column in columns if column.dtype == "category" and 0 < column.nunique() <= _MOST_CATEGORIES]
    return [*labels[:_MOST_DEFAULT_LABELS], *[confidence] * (confidence in adata.obs.columns)] or None


def _marker(coloring: Coloring, order: NDArray) -> dict[str, Any]:
    """Colour by number also for categories: a list of colours would make a large file slow."""
    if (scale := coloring.scale) is None:
        colors, values = [MISSING_COLOR, *coloring.palette], (coloring.values[order] + 1) / len(coloring.palette)
        bar: dict[str, Any] = {"showscale": False}
    else:
        ticks, colors = np.linspace(0, 1, 5), [to_hex(color) for color in scale.cmap(np.linspace(0, 1, 32))]
        values, labels = (
            np.ma.filled(scale.norm(coloring.values[order]), np.nan),
            [f"{tick:.3g}" for tick in cast(Normalize, scale.norm).inverse(ticks)],
        )
        bar = {"showscale": True, "colorbar": {"tickvals": ticks, "ticktext": labels, "thickness": 12, "len": 0.6}}
    stops = [[stop, to_hex(color)] for stop, color in zip(np.linspace(0, 1, len(colors)).tolist(), colors, strict=True)]
    return {
        "color": values.astype(np.float32),
        "colorscale": stops,
        "cmin": 0,
        "cmax": 1,
        **bar,
    }


def _hover(adata: AnnData, scene: Scene, order: NDArray) -> list[str]:
    columns = [[_text(name) for name in adata.obs_names[order]]]
    for coloring in (each for each in scene.colorings if each.categories):
        labels = np.array([f"{_text(coloring.name)}: {_text(label)}" for label in (*coloring.categories, "NA")], object)
        columns.append(labels[coloring.values[order]].tolist())
    return ["<br>".join(row) for row in zip(*columns, strict=True)]


def _flow_traces(scene: Scene, options: Options) -> list[dict[str, Any]]:
    """Return the lines, in a few opacities, and their heads."""
    (subset,), ink, is_flat = scene.subsets, to_hex(options.get("arrow_color", INK)), len(scene.sides) == 2
    if subset.tracer is None or not (lines := streamlines(subset, scene, options)):
        return []
    common, kind = {"hoverinfo": "skip", "showlegend": False}, "scattergl" if is_flat else "scatter3d"
    ends = np.cumsum([len(line) for line in lines])
    points = np.vstack(lines)
    fade = opacity(subset.tracer.field(points).confidence, subset.tracer.min_confidence)
    levels, drawn, traces = np.abs(fade[:, None] - _OPACITIES).argmin(axis=1), scene.frame.to_map(points), []
    for level in np.unique(levels):
        part = np.where(((levels == level) | (np.roll(levels, 1) == level))[:, None], drawn, np.nan)
        style = {
            "line": {"color": ink, "width": 1.2 if is_flat else 5},
            "opacity": _OPACITIES[level],
            "name": "streamlines",
        }
        traces.append(
            {"type": kind, "mode": "lines", **_coordinates(np.insert(part, ends, np.nan, axis=0)), **style, **common}
        )

    heads = np.concatenate(
        [
            end - len(line) + head_indices(line, index, scene.view_size)
            for index, (line, end) in enumerate(zip(lines, ends, strict=True))
        ]
    )
    directions = np.vstack([tangents(line) for line in lines])[heads]
    if is_flat:
        marker = {
            "symbol": "arrow",
            "size": 10,
            "color": ink,
            "opacity": fade[heads],
            "angle": np.degrees(np.arctan2(*directions.T)),
        }
        return [*traces, {"type": kind, "mode": "markers", **_coordinates(drawn[heads]), "marker": marker, **common}]
    vectors = dict(zip("uvw", (0.04 * scene.frame.size * directions).T, strict=True))
    cones = {"type": "cone", "sizemode": "raw", "colorscale": [[0, ink], [1, ink]], "showscale": False}
    return [*traces, {**cones, **_coordinates(drawn[heads]), **vectors, **common}]


def flowartist_interactive(
    adata: AnnData,
    *,
    basis: str = "flowartist",
    color: str | Sequence[str] | None = None,
    save: SavePath = None,
    **keywords: Unpack[SceneOptions],
) -> "Figure":
    """Draw the stream plot for zooming and hovering, in two or three dimensions. It needs plotly.

    Parameters
    ----------
    adata, basis
        As in `flowartist_stream`.
    color
        The columns of `obs` and genes in the menu. By default the first six columns of labels, and the confidence.
    save
        An ".html" file to write, which holds all that it needs.
    **keywords
        Those of `flowartist_stream` that choose the cells, their colours and the lines.

    Returns
    -------
    The plotly figure.
    """
    options, path = checked_options(keywords, SceneOptions), checked_path(save, ["html"])
    try:
        from plotly.graph_objects import Figure
    except ImportError as error:
        msg = "The interactive plot needs plotly: `pip install plotly`."
        raise ImportError(msg) from error
    if color is None:
        color = _usual_colors(adata, find_flow(adata, basis, options.get("vkey"))[0].of("confidence"))
    scene = read_scene(adata, basis=basis, color=color, split_by=None, options=options, max_dims=3)
    (subset,), kind = scene.subsets, "scattergl" if len(scene.sides) == 2 else "scatter3d"
    order = np.random.default_rng(0).permutation(np.flatnonzero(subset.cells))
    size, alpha = np.clip(400 / np.sqrt(len(order)), 2.5, 8), 0.7
    dots = {"size": size, "opacity": alpha} if kind == "scattergl" else {"size": size / 2.5, "opacity": alpha / 2}
    markers = [_marker(coloring, order) | dots for coloring in scene.colorings]
    cells = {
        "type": kind,
        "mode": "markers",
        **_coordinates(scene.positions[order]),
        "marker": markers[0],
        "showlegend": False,
        "name": "cells",
    }
    cells |= {"text": _hover(adata, scene, order), "hovertemplate": "%{text}<extra></extra>"}
    if subset.flow.confidence is not None:
        confidence = subset.flow.confidence[np.searchsorted(np.flatnonzero(subset.cells), order)].astype(np.float32)
        cells |= {"customdata": confidence, "hovertemplate": "%{text}<br>confidence: %{customdata:.2f}<extra></extra>"}

    nowhere = dict.fromkeys(_coordinates(scene.positions[:1]), (None,))
    entries = [
        {
            "type": kind,
            "mode": "markers",
            **nowhere,
            "marker": {"color": shade, "size": 9},
            "name": _text(label),
            "meta": index,
            "visible": index == 0,
        }
        for index, coloring in enumerate(scene.colorings)
        for label, shade in zip(coloring.categories, coloring.palette, strict=False)
    ]
    buttons = [
        {
            "label": _text(coloring.name),
            "method": "restyle",
            "args": [
                {
                    "marker": [marker, *(entry["marker"] for entry in entries)],
                    "visible": [True, *(entry["meta"] == index for entry in entries)],
                },
                list(range(1 + len(entries))),
            ],
        }
        for index, (coloring, marker) in enumerate(zip(scene.colorings, markers, strict=True))
    ]
    hidden = {"visible": False}
    layout = {
        "template": "simple_white",
        "title": {"subtitle": {"text": _text(plot_note(subset))}, "text": " ", "x": 0.5},
        "margin": {"l": 10, "r": 10, "b": 10, "t": 60},
        "xaxis": hidden,
        "yaxis": {**hidden, "scaleanchor": "x"},
        "scene": {
            "aspectmode": "data",
            "camera": {"eye": {"x": 2, "y": 2, "z": 1.4}},
            "xaxis": hidden,
            "yaxis": hidden,
            "zaxis": hidden,
        },
        "legend": {"itemclick": False, "itemdoubleclick": False},
        "updatemenus": [{"buttons": buttons, "x": 0, "xanchor": "left", "y": 1.05}] if len(buttons) > 1 else [],
    }
    figure = Figure([cells, *entries, *_flow_traces(scene, options)], layout)
    if path is not None:
        with written_atomically(path) as temporary:
            figure.write_html(temporary, config={"scrollZoom": True, "displaylogo": False})
    return figure
