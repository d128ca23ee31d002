"""The flow as a table, for other programs."""

from typing import Unpack

import numpy as np
import pandas as pd
from anndata import AnnData

from .pl._lines import streamlines as trace_lines
from .pl._options import SceneOptions, checked_options
from .pl._scene import read_scene

__all__ = ["streamlines"]


def streamlines(adata: AnnData, *, basis: str = "flowartist", **keywords: Unpack[SceneOptions]) -> pd.DataFrame:
    """Return the lines of the stream plot.

    Parameters
    ----------
    adata, basis
        As in `pl.flowartist_stream`.
    **keywords
        Those of `pl.flowartist_stream` that choose the lines, such as `density` and `min_confidence`.

    Returns
    -------
    A row for each point, in the order of the flow: its `line`, its `x` and `y` on the map, and the `confidence` there.
    A three-dimensional map adds `z`.
    """
    options = checked_options(keywords, SceneOptions)
    scene = read_scene(adata, basis=basis, color=None, split_by=None, options=options, max_dims=3)
    (subset,), n_dims = scene.subsets, len(scene.sides)
    lines = trace_lines(subset, scene, options)
    points = np.vstack([np.empty((0, n_dims)), *lines])
    table = pd.DataFrame(scene.frame.to_map(points), columns=list("xyz"[:n_dims]))
    table.insert(0, "line", np.repeat(np.arange(len(lines)), [len(line) for line in lines]))
    is_judged = lines and subset.tracer and subset.flow.confidence is not None
    return table.assign(confidence=subset.tracer.field(points).confidence if is_judged and subset.tracer else np.nan)
