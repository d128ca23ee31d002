"""The streamlines of a scene, which every view of the flow shares."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._core.flow.streamlines import evenly_spaced
from ._options import Options
from ._scene import Scene, Subset

# Fractions of the view's longest side.
_SPACING_AT_DENSITY_1 = {2: 0.032, 3: 0.1}
_STEP = 0.005
_HEAD_SPACING = 0.15


def streamlines(subset: Subset, scene: Scene, options: Options, scale: float = 1) -> list[NDArray]:
    """Return the lines of one subset in unit coordinates. A panel of a smaller `scale` gets fewer by default."""
    if subset.tracer is None:
        return []
    view, n_dims = scene.view_size, len(scene.sides)
    roundness = max(1, 1.4 * scene.sides.min() / scene.sides.max())  # a round map is printed less wide
    spacing = view * roundness * _SPACING_AT_DENSITY_1[n_dims] / options.get("density", 2 * min(1, 1.25 * scale))
    tracer = replace(
        subset.tracer,
        direction=options.get("integration_direction", "both"),
        max_length=view * options.get("max_length", 4),
        step=min(view * _STEP, spacing / 2),
    )
    return evenly_spaced(tracer, spacing, scene.window)


def head_indices(line: NDArray, index: int, view_size: float) -> NDArray:
    """Spread heads evenly along the line with this `index`, at least one."""
    length = np.linalg.norm(np.diff(line, axis=0), axis=1).sum()
    n_heads = max(round(length / (_HEAD_SPACING * view_size)), 1)
    phase = 0.6 if n_heads == 1 else 0.25 + 0.6 * (index * 0.618 % 1)  # staggered, or parallel lines form ranks
    return ((np.arange(n_heads) + phase) / n_heads * (len(line) - 1)).round().astype(int)
