"""What a matrix holds: counts and the size of one molecule, expression on another scale, or coordinates.

Every tool asks here. No test depends on the unit of the values, except that no logarithm is large.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import dot

Kind = Literal["counts", "expression", "coordinates"]

ROUNDING = 1e-3  # a count may lie this far below zero
STRAY_SHARE = 0.001
MIN_GENES = 10  # fewer features are taken for coordinates
LARGEST_LOG = 30
PROBED_CELLS = 400
AVERAGED_CELLS = 50  # an average over neighbours shows one molecule as about this many times smaller
NOISE_SLOPES = (0.25, 0.35)  # logarithms lie below these, and counts above


class UnclearValuesError(ValueError):
    """Raised with the role of a matrix whose values could be counts or their logarithms."""


@dataclass(frozen=True)
class Values:
    """The `kind` of some values.

    In counts, `molecule` is the size of one molecule in a cell of typical depth. If single molecules can be told
    apart, `depth` is their number in that cell, and `is_raw` says that nobody has scaled the cells to equal depth.
    """

    kind: Kind
    molecule: float = 1
    depth: float | None = None
    is_raw: bool = False
    is_rescaled: bool = False  # each gene runs from 0 to 1, as after veloVI


class ValueHints(NamedTuple):
    """What is known of a matrix before it is read.

    `from_splicing` vouches that these are RNA counts, or were; otherwise counts are known by their long tail. `counts`
    overrides whether they are counts. `smoothed` says that they are averages over neighbours. With `known` values
    there is nothing to find out.
    """

    from_splicing: bool = False
    counts: bool | None = None
    smoothed: bool = False
    known: Values | None = None


COUNTS, COORDINATES = Values("counts"), Values("coordinates")


class _Steps(NamedTuple):
    """The `size` of one molecule in a cell, or NaN; and whether one, two and three molecules lie ever closer."""

    size: float
    is_concave: bool = False


def _steps(cell: NDArray) -> _Steps:
    positive = cell[cell > 0]
    levels, repeats = np.unique(positive, return_counts=True)
    if np.mean(positive == np.rint(positive)) > 0.5:
        return _Steps(levels[0] if levels[0] > 1 and not (positive % levels[0]).any() else 1)
    levels, repeats = levels[repeats > 1][:3], repeats[repeats > 1][:3]
    if repeats.sum() > max(0.25 * len(positive), 3):
        gaps = np.diff(levels, prepend=0)
        is_concave = len(levels) > 1 and bool((gaps[1:] < 0.97 * gaps[:-1]).all())
        return _Steps(levels[repeats.argmax()] if repeats.max() > 0.35 * len(positive) else levels[0], is_concave)
    # Correction for ambient RNA smears the single molecules, but they still pile up.
    low = np.quantile(positive, 0.25)
    piles_up = len(positive) < 0.7 * len(cell) and np.mean(np.abs(positive / low - 1) < 0.2) > 0.35
    return _Steps(low if piles_up else np.nan)


def _noise_slope(cells: NDArray) -> float:
    """Return the power of the level by which similar cells differ: 0.5 to 1 in counts, and near 0 in logarithms."""
    squared = dot(cells, cells)
    distances = squared[:, None] + squared - 2 * cells @ cells.T
    distances[distances <= 1e-5 * squared.mean()] = np.inf  # itself, or a duplicate
    twins = cells[distances.argmin(axis=1)]
    level, change = (cells + twins).ravel(), np.abs(cells - twins).ravel()
    level, change = level[level > 0], change[level > 0]
    bins = [(level >= a) & (level <= b) for a, b in np.quantile(level, [[0.7, 0.9], [0.97, 0.998]])]
    (low, high), (quiet, loud) = (
        [values[inside].mean() if inside.any() else 0 for inside in bins] for values in (level, change)
    )
    return float(np.log(loud / quiet) / np.log(high / low)) if quiet > 0 and loud > 0 and high > low else 1.0


def _top_share(cells: NDArray) -> float:
    """Return the share of all values that the highest fiftieth of the genes hold."""
    means = np.sort(cells.mean(axis=0))
    return float(means[-max(1, len(means) // 50) :].sum() / means.sum())


def _is_logged(cells: NDArray, unsmoothed: NDArray | None) -> bool | None:
    """Whether values without steps are logarithms; `None` if it cannot be told."""
    if cells.max() > LARGEST_LOG:
        return False
    if unsmoothed is not None:
        return _top_share(cells) < 0.75 * _top_share(unsmoothed)
    slope = _noise_slope(cells)
    if np.quantile(cells[cells > 0], 0.99) < 1:  # so small that a logarithm would hardly have changed them
        return slope < 0
    return slope < NOISE_SLOPES[0] if not NOISE_SLOPES[0] <= slope < NOISE_SLOPES[1] else None


def _snapped(molecule: float, tolerance: float) -> float:
    """Take values for molecules if they nearly are."""
    return 1.0 if 1 / tolerance < molecule < tolerance else float(molecule)


def _probed(sample: NDArray) -> NDArray:
    cells = np.nan_to_num(sample[:: 1 + len(sample) // PROBED_CELLS], posinf=0, neginf=0).astype(np.float32).clip(0)
    return cells[cells.any(axis=1)]


def _as_counts(cells: NDArray, *, smoothed: bool, beside: NDArray | None) -> tuple[Values, bool | None]:
    """Read the cells as counts, and say whether they are logarithms instead."""
    totals, few = cells.sum(axis=1), slice(None, None, 1 + len(cells) // 64)
    if not smoothed:
        sizes, is_concave = np.array([_steps(cell) for cell in cells[few]]).T
        if (seen := np.isfinite(sizes)).mean() > 0.5:
            size = np.median(sizes[seen])
            is_raw = bool(np.median(np.abs(sizes[seen] / size - 1)) < 0.05 or (sizes % 1 == 0).all())
            depth = np.median(totals) / _snapped(size, 1.1)
            is_logged = bool(is_concave[seen].mean() > 0.6 and cells.max() <= LARGEST_LOG)
            return Values("counts", _snapped(size, 1.1), float(depth), is_raw), is_logged
    if beside is not None and len(beside := _probed(beside)):
        raw, raw_is_logged = _as_counts(beside, smoothed=False, beside=None)
        if raw.depth and not raw_is_logged:
            return Values("counts", _snapped(np.median(totals) / raw.depth, 1.25)), _is_logged(cells, beside)
        if raw_is_logged and 0.9 < totals.mean() / beside.sum(axis=1).mean() < 1.1:
            return COUNTS, True
    typical, smallest = np.median(cells[cells > 0]), np.median(cells.min(axis=1, where=cells > 0, initial=np.inf))
    molecule = np.clip(AVERAGED_CELLS * smallest, typical / AVERAGED_CELLS, 2 * typical)
    return Values("counts", _snapped(molecule, 3)), _is_logged(cells, None)


def read_values(
    sample: NDArray, hints: ValueHints, *, beside: NDArray | None = None, role: str = "positions", lenient: bool = False
) -> Values:
    """Say what a `sample` of rows holds. `beside` are the same cells' unsmoothed values.

    In splicing data a few negative values are faults in counts, to be reported, since reading those as coordinates
    would give a wrong flow. Values that cannot be told are refused, or if `lenient` taken for counts.
    """
    from_splicing, counts, smoothed, known = hints
    if known:
        return known
    cells = _probed(sample)
    if not len(cells):
        return COUNTS if counts else COORDINATES
    is_signed = np.count_nonzero(sample < -ROUNDING * max(cells.mean(), 1)) > STRAY_SHARE * sample.size * from_splicing
    has_tail = sample.shape[1] >= MIN_GENES and cells.max() > 10 * cells.mean()
    if not counts and (is_signed or not (from_splicing or has_tail)):
        return COORDINATES
    if not counts and cells.max() <= 1.001 and np.median(cells.max(axis=0)) > 0.5 and (cells != np.rint(cells)).any():
        return Values("expression", is_rescaled=True)
    values, is_logged = _as_counts(cells, smoothed=smoothed, beside=beside)
    if counts is None and is_logged is None and not lenient:
        raise UnclearValuesError(role)
    return values if (not is_logged if counts is None else counts) else Values("expression")
