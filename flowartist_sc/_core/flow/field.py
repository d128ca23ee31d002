"""The continuous field behind every plot and path: a narrow interpolation of per-cell arrows and confidence."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..compute.arrays import group_means, membership, norm, unit

MIN_CONFIDENCE = 0.15  # between what noise reaches and what real trajectories have

# Lengths are fractions of the map's longest side.
_POOL_WIDTH = 1 / 160
_MIN_RADIUS = 0.012
_MAX_RADIUS = 0.016  # unless the whole map is sparser than this
_REACH_ACROSS = 0.85  # radii from the nearest cell
_REACH_ALONG = 1.6  # farther, to bridge the gaps of a beaded branch
_MIN_CELLS_NEARBY = 1.1  # a stray cell carries no field
_MIN_AGREEMENT = 0.3  # length of the mean arrow over the mean length; below it, opposed flows cancel
_MIN_AGREEMENT_IN_GAPS = 0.95  # or paths would hop between populations that go different ways
_CONFIDENCE_CELLS = 250
_CONFIDENCE_RADII = 3  # so that a small island is judged by its own cells
_ENOUGH_CELLS = 30  # within those radii; a subset with fewer loses confidence
_OPPOSITION_RADII = 1.8
_THIN_VARIANCE = 0.5  # across the flow, in squared radii; a broad population has 1 inside and 0.36 at its edge


class Sampling(NamedTuple):
    """How densely cells cover a map: the `radius` of the field's kernel, and the typical number `nearby`."""

    radius: float
    nearby: float

    @classmethod
    def of(cls, positions: NDArray) -> "Sampling":
        """Measure it on (n, dims) positions, in their units."""
        some = positions[:: 1 + len(positions) // 20_000]
        tree, probes = KDTree(some), some[:: 1 + len(some) // 500]
        spacing = np.median(tree.query(probes, [min(5, len(some))])[0])
        radius = UnitBox.around(positions).size * _widest(spacing / UnitBox.around(positions).size)
        nearby = tree.query_ball_point(probes, _CONFIDENCE_RADII * radius, return_length=True)
        return cls(float(radius), float(np.median(nearby)))


def _widest(spacing: float) -> float:
    return float(np.clip(1.4 * spacing, _MAX_RADIUS, 0.12))


@dataclass(frozen=True)
class UnitBox:
    """The shift and scale that centre a map and give its longest side length 1."""

    centre: NDArray
    size: float

    @classmethod
    def around(cls, positions: NDArray) -> Self:
        """Fit the frame to (n, dims) positions, ignoring a few cells that lie very far from the rest."""
        low, high = positions.min(axis=0), positions.max(axis=0)
        bulk = np.quantile(positions[:: 1 + len(positions) // 50_000], [0.01, 0.99], axis=0)
        size, bulk_size = (high - low).max(), np.ptp(bulk, axis=0).max()
        return cls(bulk.mean(axis=0), float(min(size, 2 * bulk_size) or size or 1))

    def to_unit(self, positions: NDArray) -> NDArray:
        """Convert from the map's units."""
        return (positions - self.centre) / self.size

    def to_map(self, points: NDArray) -> NDArray:
        """Convert to the map's units."""
        return points * self.size + self.centre


class FieldValues(NamedTuple):
    """The field at m points."""

    direction: NDArray  # (m, dims) unit vectors
    centring: NDArray  # (m, dims) sideways pull that keeps a path on a branch too thin to have an inside
    inward: NDArray  # (m, dims) sideways pull back to the cells, beyond the edge of any population
    length: NDArray  # (m,) of the mean arrow, relative to the longest component of any arrow
    confidence: NDArray  # (m,)
    dead_ends: NDArray  # (m, ends) share of the cells around that lie in each
    gap: NDArray  # (m,) distance to the nearest cell, in kernel radii
    defined: NDArray  # (m,) whether cells are near and agree on a direction


def grid_boxes(points: NDArray, width: float) -> NDArray:
    """Give each of (n, dims) points the number of its box in a grid, counting occupied boxes only."""
    limit = 2**19  # so that three axes fit in one integer
    boxes = np.clip(np.floor(points / width + 0.5), -limit, limit).astype(np.int64)
    return np.unique(boxes @ (2 * limit + 1) ** np.arange(points.shape[1]), return_inverse=True)[1]


def spread_sample(points: NDArray, width: float) -> NDArray:
    """Return the index of the most central point in each occupied box of a grid."""
    boxes = grid_boxes(points, width)
    return np.unique(KDTree(points).query(group_means(boxes, points))[1])


class Field:
    """Arrows and confidence at any point near the cells, in the unit coordinates of `frame`.

    Cells are first pooled in a fine grid. This bounds the cost at any number of cells and, unlike a random sample,
    loses no rare population.

    Parameters
    ----------
    positions, arrows
        (n, dims). An arrow that is not finite counts as zero.
    confidence
        (n,), or `None` to trust every arrow.
    frame
        By default the frame around `positions`. Subsets of one map should share the whole map's.
    whole
        The sampling of the whole map, if these cells are a subset. A sparse subset then reaches no further into empty
        space, and is judged by its own number of cells: its velocities were averaged with those of absent ones.
    opposition
        (n,) from 0 to 1: evidence against each arrow. Unlike confidence it is not averaged away, and keeps lines off.
    dead_ends
        (n,) labels of the branches that the flow does not leave, and -1 for other cells.
    smoothing
        Multiplies the width of the kernel, but not how far from the cells the field reaches.
    n_neighbors
        Most pools that enter one interpolation.
    """

    def __init__(
        self,
        positions: NDArray,
        arrows: NDArray,
        confidence: NDArray | None = None,
        *,
        frame: UnitBox | None = None,
        whole: Sampling | None = None,
        opposition: NDArray | None = None,
        dead_ends: NDArray | None = None,
        smoothing: float = 1,
        n_neighbors: int | None = None,
    ) -> None:
        self.frame = frame or UnitBox.around(positions)
        points = self.frame.to_unit(positions)
        arrows = np.where(np.isfinite(arrows).all(axis=1, keepdims=True), arrows, 0)
        arrows = arrows / (np.abs(arrows).max() or 1)
        confidence = np.ones(len(points)) if confidence is None else np.nan_to_num(confidence)

        pools = self._pools = grid_boxes(points, _POOL_WIDTH)
        self.points = group_means(pools, points)
        self.counts = np.bincount(pools)
        self._arrows = group_means(pools, arrows)
        self._lengths, pool_confidence = group_means(pools, np.c_[norm(arrows), confidence]).T
        labels = np.full(len(points), -1) if dead_ends is None else dead_ends
        self._dead_ends = group_means(pools, labels[:, None] == np.unique(labels.clip(0)))
        self._tree = KDTree(self.points)
        self._smoothing = max(smoothing, 0.2)
        self._n_neighbors = n_neighbors or int(np.clip(24 * smoothing**2, 24, 150))

        enough_pools = int(np.clip(2 * _CONFIDENCE_CELLS / self.counts.mean(), 24, _CONFIDENCE_CELLS))
        distances, neighbors = self._nearest(self.points, enough_pools)
        spacing = distances[:, :5][:, -1]
        widest = _widest(np.median(spacing))
        if whole is not None:
            widest = min(widest, max(whole.radius / self.frame.size, _MAX_RADIUS))
        self._radii = np.clip(1.2 * spacing[neighbors[:, :8]].mean(axis=1), _MIN_RADIUS, widest)
        self._usual_radius = np.median(self._radii)

        # Velocities are smoothed over dozens of cells, and so is their luck: only several times as many average it out.
        counts = self.counts[neighbors]
        shares = np.clip(_CONFIDENCE_CELLS - (counts.cumsum(axis=1) - counts), 0, counts)
        nearness = np.exp(-((distances / (_CONFIDENCE_RADII * widest)) ** 2) / 2)
        self.confidence = np.average(pool_confidence[neighbors], weights=shares * nearness, axis=1)
        if opposition is not None:
            close = np.exp(-((distances / (_OPPOSITION_RADII * widest)) ** 4))
            self.confidence *= 1 - (close * group_means(pools, opposition[:, None])[neighbors, 0]).max(axis=1)
        if whole is not None:
            nearby = (counts * (distances < _CONFIDENCE_RADII * whole.radius / self.frame.size)).sum(axis=1)
            self.confidence = self.confidence * np.minimum(nearby / min(_ENOUGH_CELLS, whole.nearby / 3), 1) ** 2

    def _nearest(self, points: NDArray, k: int) -> tuple[NDArray, NDArray]:
        k = min(k, len(self.points))
        distances, neighbors = self._tree.query(points, k)
        return distances.reshape(-1, k), neighbors.reshape(-1, k)

    def closeness(self, points: NDArray) -> NDArray:
        """Rate points from 1, on a cell, to 0, in what counts as empty space on this map."""
        return np.interp(self._tree.query(points)[0] / self._usual_radius, [0.2, 0.55], [1, 0])

    def interpolate(self, values: NDArray, points: NDArray) -> NDArray:
        """Average the cells' `values` (n,) around (m, dims) points, leaving out NaN."""
        sums = membership(self._pools) @ np.column_stack([np.nan_to_num(values), np.isfinite(values)])
        distances, neighbors = self._nearest(points, self._n_neighbors)
        weights = np.exp(-((distances / (2 * self._usual_radius)) ** 2) / 2)
        total, count = (weights[:, None] @ sums[neighbors])[:, 0].T
        return total / np.where(count > 0, count, np.nan)

    def share_below(self, min_confidence: float) -> float:
        """Return the fraction of cells whose local confidence is under the threshold."""
        return float(np.average(self.confidence < min_confidence, weights=self.counts))

    def __call__(self, points: NDArray) -> FieldValues:
        """Evaluate the field at (m, dims) points in unit coordinates."""
        distances, neighbors = self._nearest(points, self._n_neighbors + 1)
        radius = self._radii[neighbors[:, :4]].mean(axis=1, keepdims=True)
        counts, scaled = self.counts[neighbors], (distances / radius) ** 2 / 2
        cells_nearby = (counts * np.exp(-scaled / 2)).sum(axis=1)

        kernel = np.exp((scaled[:, :1] - scaled) / self._smoothing**2)
        if len(self.points) > self._n_neighbors:
            kernel -= 0.999 * kernel[:, -1:]  # a pool enters the neighbourhood at no weight, so the field has no jumps
        weights = counts * kernel
        weights /= weights.sum(axis=1, keepdims=True)

        arrow = (weights[:, None] @ self._arrows[neighbors])[:, 0]
        length = norm(arrow)
        gap = distances[:, 0] / radius[:, 0]
        min_agreement = np.interp(gap, [0.5, 1], [_MIN_AGREEMENT, _MIN_AGREEMENT_IN_GAPS])
        agreed = length > min_agreement * (weights * self._lengths[neighbors]).sum(axis=1)
        direction = unit(arrow)

        offsets = (self.points[neighbors] - points[:, None]) / radius[:, None]
        along = offsets @ direction[:, :, None]
        across = offsets - along * direction[:, None]
        reach = (along[..., 0] / _REACH_ALONG) ** 2 + np.einsum("mkd,mkd->mk", across, across) / _REACH_ACROSS**2
        return FieldValues(
            direction=direction,
            centring=_centring(across, weights),
            inward=(weights[:, None] @ across)[:, 0] * np.interp(gap, [0.25, 0.6], [0, 1])[:, None],
            length=length,
            confidence=(weights * self.confidence[neighbors]).sum(axis=1),
            dead_ends=(weights[:, None] @ self._dead_ends[neighbors])[:, 0],
            gap=gap,
            defined=agreed & (reach.min(axis=1) < 1) & (cells_nearby > _MIN_CELLS_NEARBY),
        )


def _centring(across: NDArray, weights: NDArray) -> NDArray:
    """Pull toward the cells' centre line where they form a thin strand along the flow, and nowhere else.

    `across` holds the (m, k, dims) offsets of the cells, less their part along the flow. Without the pull, an error
    of a few degrees takes a path off such a strand within a few steps.
    """
    centre = (weights[:, None] @ across)[:, 0]
    variance = np.einsum("mk,mkd,mkd->m", weights, across, across) - (centre**2).sum(axis=1)
    return np.clip(1 - variance / _THIN_VARIANCE, 0, 1)[:, None] * centre
