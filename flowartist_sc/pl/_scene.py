"""What a map plot shows: which cells, with which field, in which panels. Nothing here draws."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._anndata.keys import layout_key, read_column, read_layout
from .._anndata.store import read_flow
from .._core.flow.cellflow import CellFlow
from .._core.flow.field import MIN_CONFIDENCE, UnitBox
from .._core.flow.streamlines import Tracer
from ._colors import Coloring, as_categorical, read_colorings
from ._options import Options

_MARGIN = 0.04
_MIN_SIDE = 0.34  # of the longest side, so that a thin map still has room for labels
_FEWEST_CELLS = 3
_USUAL_SMOOTH = 0.5


@dataclass(frozen=True, eq=False)
class Subset:
    """The cells of one panel, with the field of their own velocities."""

    name: str
    cells: NDArray  # (n,) mask
    tracer: Tracer | None  # None when there are too few cells for a field
    flow: CellFlow


@dataclass(frozen=True)
class Scene:
    """A map, and the colorings and subsets whose every combination is a panel."""

    positions: NDArray  # (n, 2 or 3), in the map's units
    components: list[int]  # the columns of the map that `positions` holds
    frame: UnitBox
    limits: NDArray  # (2, dims): where each axis starts and ends, in the map's units
    colorings: list[Coloring]
    subsets: list[Subset]
    backdrop: NDArray  # (r, dims): the cells of a reference

    @property
    def window(self) -> NDArray:
        """The low and high corners of the view, in unit coordinates."""
        return np.sort(self.frame.to_unit(self.limits), axis=0)

    @property
    def sides(self) -> NDArray:
        """The lengths of the view's sides, in unit coordinates."""
        return np.ptp(self.window, axis=0)

    @property
    def view_size(self) -> float:
        """The length that sets the size and spacing of marks: it shrinks on zooming in, but ignores empty space."""
        return float(min(self.sides.max(), 1 + 2 * _MARGIN))


def read_scene(
    adata: AnnData, *, basis: str, color: Any, split_by: str | None, options: Options, max_dims: int
) -> Scene:
    """Gather and check everything that a plot needs, before any figure exists."""
    if not adata.n_obs:
        msg = "There are no cells to draw. Check the mask that made this subset."
        raise ValueError(msg)
    if not isinstance(split_by, str | None):
        msg = f"`split_by` must be the name of one column of `obs`, not {split_by!r}."
        raise TypeError(msg)
    flow = _read_flow(adata, basis, options)
    if options.get("recompute"):
        flow = _recomputed(flow)
    components = _components(options.get("components"), flow.positions.shape[1], max_dims)
    positions = flow.positions[:, components]
    backdrop = positions[:0]
    if (reference := options.get("reference")) is not None:
        backdrop = read_layout(reference, layout_key(reference, basis))[:, components]
    frame = UnitBox.around(backdrop if len(backdrop) else positions)
    colorings = read_colorings(adata, color, options)

    def subset(name: str, cells: NDArray) -> Subset:
        if cells.sum() < _FEWEST_CELLS:
            return Subset(name, cells, None, flow)
        own = flow if cells.all() else flow.of(cells)
        return Subset(name, cells, _tracer(own, components, frame, options), own)

    subsets = [subset(name, cells) for name, cells in _cell_sets(adata, colorings, split_by, options.get("groups"))]
    return Scene(
        positions,
        components,
        frame,
        _limits(np.vstack([positions, backdrop]), frame, options),
        colorings,
        subsets,
        backdrop,
    )


def _read_flow(adata: AnnData, basis: str, options: Options) -> CellFlow:
    given = {name: np.asarray(array, dtype=float) for name in "XV" if (array := options.get(name)) is not None}
    if not given:
        return read_flow(adata, basis, options.get("vkey"))
    if len(given) == 1:
        stored = read_flow(adata, basis, options.get("vkey"))
        given = {"X": stored.positions, "V": stored.arrows} | given
    positions, arrows = given["X"], given["V"]
    if positions.shape != arrows.shape or positions.ndim != 2 or len(positions) != adata.n_obs:
        msg = f"`X` and `V` must both have shape ({adata.n_obs}, 2 or 3), not {positions.shape} and {arrows.shape}."
        raise ValueError(msg)
    if not np.isfinite(positions).all():
        msg = "`X` holds NaN or infinite positions. Drop those cells first."
        raise ValueError(msg)
    return CellFlow(positions, arrows, None)


def _recomputed(flow: CellFlow) -> CellFlow:
    if flow.evidence is None:
        msg = "`recompute` needs what `tl.flowartist` or `tl.flow_field` stores. Run one of them on this basis."
        raise ValueError(msg)
    return flow.repooled()


def _components(components: str | Sequence[int] | None, n_dims: int, max_dims: int) -> list[int]:
    if components is None and n_dims >= 2:
        return list(range(min(n_dims, max_dims)))
    words = components.split(",") if isinstance(components, str) else np.ravel(np.asarray(components))
    columns = {str(column + 1): column for column in range(n_dims)}
    chosen = [columns.get(str(word).strip(), -1) for word in words]
    if -1 in chosen or not 2 <= len(set(chosen)) == len(chosen) <= max_dims:
        count = "two" if max_dims == 2 else "two or three"
        msg = f"`components` must be {count} different numbers from 1 to {n_dims}, such as '1,2', not {components!r}."
        raise ValueError(msg)
    return chosen


def _cell_sets(
    adata: AnnData, colorings: list[Coloring], split_by: str | None, groups: Any
) -> list[tuple[str, NDArray]]:
    """Return the name and mask of the cells of each panel."""
    shown = np.ones(adata.n_obs, dtype=bool)
    groupings = [(coloring.name, coloring.values, coloring.categories) for coloring in colorings if coloring.categories]
    if split_by is not None:
        column = read_column(adata.obs, split_by, "obs")
        if not 0 < (count := column.nunique()) <= 64:
            msg = (
                f"`split_by={split_by!r}` has {count} values, one a panel. Use a column with 1 to 64, or subset first."
            )
            raise ValueError(msg)
        split = as_categorical(column)
        names = [str(name) for name in split.categories]
        groupings.append((split_by, split.codes, names))
    if groups is not None:
        shown = _in_groups(groups, groupings)
    if split_by is None:
        return [("", shown)]
    return [(name, cells) for code, name in enumerate(names) if (cells := shown & (split.codes == code)).any()]


def _in_groups(groups: Any, groupings: Sequence[tuple[str, NDArray, Sequence[str]]]) -> NDArray:
    several = isinstance(groups, Iterable) and not isinstance(groups, str)
    wanted = {str(group) for group in (groups if several else [groups])}
    for _, codes, names in groupings:
        cells = np.isin(codes, [code for code, name in enumerate(names) if name in wanted])
        if wanted <= set(names) and cells.any():
            return cells
    found = "; ".join(f"{key!r} has {list(names)}" for key, _, names in groupings) or "neither is categorical here"
    msg = f"`groups={sorted(wanted)}` must be categories of `color` or `split_by` that hold cells: {found}."
    raise ValueError(msg)


def _tracer(flow: CellFlow, components: list[int], frame: UnitBox, options: Options) -> Tracer:
    field = flow.field(
        components,
        frame=frame,
        smoothing=options.get("smooth", _USUAL_SMOOTH) / _USUAL_SMOOTH,
        n_neighbors=options.get("n_neighbors"),
    )
    tracer = Tracer(field, min_confidence=options.get("min_confidence", MIN_CONFIDENCE))
    min_mass, cutoff_perc = options.get("min_mass"), options.get("cutoff_perc")
    if not (min_mass or cutoff_perc):
        return tracer
    # scVelo's two ways to hide short arrows, measured against typical arrows so that units do not matter.
    lengths = field(field.points).length
    by_mass = min(10 ** (min_mass - 5) * np.median(lengths), 0.9 * lengths.max()) if min_mass else 0
    return replace(tracer, min_arrow_length=max(by_mass, np.percentile(lengths, cutoff_perc or 0)))


def _limits(positions: NDArray, frame: UnitBox, options: Options) -> NDArray:
    low, high = positions.min(axis=0), positions.max(axis=0)
    longest = (high - low).max() or frame.size
    half = np.maximum(high - low, _MIN_SIDE * longest) / 2 + _MARGIN * longest
    limits = (low + high) / 2 + np.array([-half, half])
    for axis, name in enumerate(("xlim", "ylim")):
        if (given := options.get(name)) is None:
            continue
        ends = np.asarray(given, dtype=float)  # None becomes NaN, and keeps that end
        if ends.shape != (2,) or np.isinf(ends).any() or ends[0] == ends[1]:
            msg = f"`{name}` must be two different numbers; the cells span {low[axis]:.3g} to {high[axis]:.3g}."
            raise ValueError(msg)
        limits[:, axis] = np.where(np.isnan(ends), limits[:, axis], ends)
    return limits
