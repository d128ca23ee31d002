"""Arrowheads of a fixed printed size, as one artist: a patch for each would take longer than the rest of the plot."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PolyCollection
from matplotlib.patches import ArrowStyle
from matplotlib.path import Path
from matplotlib.transforms import IdentityTransform
from mpl_toolkits.mplot3d.proj3d import proj_transform
from numpy.typing import NDArray

from .._core.compute.arrays import unit

_DART = Path([(0.55, 0), (-0.45, 0.33), (-0.25, 0), (-0.45, -0.33), (0.55, 0)], closed=True)


def head_shape(style: str | None) -> tuple[Path, bool]:
    """Return a head about 1 long that points along x, and whether it is filled."""
    if style is None:
        return _DART, True
    try:
        shaft = Path([(-0.5, 0), (0, 0), (0.5, 0)], [Path.MOVETO, Path.CURVE3, Path.CURVE3])  # some need a curve
        paths, filled = ArrowStyle(style)(shaft, 1.8, 0)  # type: ignore[operator]  # the stubs lack the factory
    except (TypeError, ValueError) as error:
        msg = f"`arrow_style` must be one of {list(ArrowStyle.get_styles())}, not {style!r}."
        raise ValueError(msg) from error
    parts = [paths] if isinstance(paths, Path) else paths[1:] or paths  # the streamline is the shaft
    return Path.make_compound_path(*parts), bool(np.any(filled))


class Arrowheads(PolyCollection):
    """Heads at points in data coordinates, which follow their directions however the axes are scaled or flipped."""

    def __init__(
        self, ax: Axes, points: NDArray, directions: NDArray, shape: Path, length: float, **style: Any
    ) -> None:
        super().__init__([], sizes=[length**2], offsets=points, offset_transform=ax.transData, **style)
        self.set_transform(IdentityTransform())
        self.directions, self.shape = directions, shape
        Axes.add_collection(ax, self, autolim=False)

    def draw(self, renderer: RendererBase) -> None:
        """Turn each head to its direction on the page, then draw."""
        to_page = self.get_offset_transform().get_affine().get_matrix()[:2, :2]
        turns = unit(self.directions @ to_page.T) @ [1, 1j]
        corners = turns[:, None] * (np.asarray(self.shape.vertices) @ [1, 1j])
        codes: list[Any] = [self.shape.codes] * len(turns)
        self.set_verts_and_codes(list(np.stack([corners.real, corners.imag], axis=-1)), codes)
        super().draw(renderer)


class Arrowheads3D(Arrowheads):
    """Heads that face the viewer. Matplotlib's two barbs vanish when they are seen edge on."""

    def __init__(
        self, ax: Axes, points: NDArray, directions: NDArray, shape: Path, length: float, **style: Any
    ) -> None:
        self._ends = points, points + 1e-2 * directions
        super().__init__(ax, points[:, :2], directions[:, :2], shape, length, **style)

    def do_3d_projection(self) -> float:
        """Follow the view, and stay in front of the cells."""
        tips, ahead = (np.column_stack(proj_transform(*each.T, cast(Any, self.axes).M)[:2]) for each in self._ends)
        self.set_offsets(tips)
        self.directions = ahead - tips
        return -np.inf
