"""Paths along a field, and an evenly spaced choice of them. Lengths are in the field's unit coordinates."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from ..compute.arrays import norm, unit
from .field import MIN_CONFIDENCE, Field, FieldValues, spread_sample

Direction = Literal["forward", "backward", "both"]
SIGNS = {"forward": (1,), "backward": (-1,), "both": (1, -1)}

_BATCH = 512
_SEEDS_AT_ONCE = 80  # more would mostly retrace each other
_MAX_TURN = np.radians(60)  # in one step; only sources and sinks turn faster
_MAX_RETREAT = 0.2  # in the share of the cells around a path that lie in one dead end
_LAP_TURN = 1.5 * np.pi  # a closed curve turns by 2 pi or more
_LAP_DISTANCE = 0.02
_TIP_GAP = 0.5  # kernel radii; a path may cross a wider gap, but not end in one
_MAX_SEED_PULL = 0.2  # from a seed on the fringe both halves bend inward, which leaves a kink
_CLOSEST = 0.5  # spacings; lines start a whole spacing apart and end when they have converged to this
_SHORTEST = 1.5  # spacings


@dataclass(frozen=True)
class Tracer:
    """Follows a field from many points at once, while cells and confidence last and for at most one lap of a cycle."""

    field: Field
    direction: Direction = "both"
    min_confidence: float = MIN_CONFIDENCE
    min_arrow_length: float = 0
    max_length: float = 4
    step: float = 0.005
    steering: float = 0.6  # weight of the pull toward the centre of a thin branch
    edge_steering: float = 0  # and of the pull back from beyond an edge

    def supported(self, values: FieldValues) -> NDArray:
        """Say where the field may be drawn or followed."""
        return values.defined & (values.confidence >= self.min_confidence) & (values.length >= self.min_arrow_length)

    def paths(self, seeds: NDArray, blocked: Callable[[NDArray, NDArray], NDArray] | None = None) -> list[NDArray]:
        """Return one (steps, dims) path through each seed, ordered along the flow.

        A path is the seed alone if the field is not supported there. `blocked(points, directions)` stops paths early.
        """
        batches = (seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH))
        return [path for batch in batches for path in self._integrate(batch, blocked)]

    def _integrate(self, seeds: NDArray, blocked: Callable[[NDArray, NDArray], NDArray] | None) -> list[NDArray]:
        # Each path has one head per direction; heads write outward from the middle column, which holds the seed.
        middle = max(int(self.max_length / self.step), 1)
        trails = np.empty((len(seeds), 2 * middle + 1, seeds.shape[1]))
        turned = np.zeros(trails.shape[:2])  # total turning since the seed, negative upstream
        ends = np.zeros((len(seeds), 2), dtype=int)  # steps taken (backward, forward)
        tips = np.zeros_like(ends)  # the same, up to the last point that lay on cells

        signs = SIGNS[self.direction]
        path, sign = np.tile(np.arange(len(seeds)), len(signs)), np.repeat(signs, len(seeds))
        trails[:, middle], points = seeds, seeds[path]
        for step in range(middle + 1):
            values = self.field(points)
            pull = self.steering * values.centring + self.edge_steering * values.inward
            heading = unit(sign[:, None] * values.direction + pull)
            if step == 0:
                previous, depth = heading, sign[:, None] * values.dead_ends
            turn = np.arccos(np.clip((heading * previous).sum(axis=1), -1, 1))
            alive = self.supported(values) & (turn < _MAX_TURN) & (ends[path].sum(axis=1) < middle)
            # Downstream a path only gets deeper into a dead end. To come out is to hop to another stream.
            depth = np.maximum(depth, sign[:, None] * values.dead_ends)
            alive &= (depth - sign[:, None] * values.dead_ends).max(axis=1) < _MAX_RETREAT
            if blocked is not None:
                alive &= ~blocked(points, values.direction)
            state = (path, sign, points, heading, previous, depth)
            path, sign, points, heading, previous, depth = (x[alive] for x in state)

            column, side, on_cells = middle + sign * step, (sign + 1) // 2, values.gap[alive] < _TIP_GAP
            trails[path, column] = points
            turned[path, column] = turned[path, column - sign] + sign * turn[alive]
            ends[path, side] = step
            tips[path[on_cells], side[on_cells]] = step

            span = slice(middle - step, middle + step + 1)
            lapped = _lapped(trails[:, span], turned[:, span], ends, path, sign, heading)
            tips[path[lapped], side[lapped]] = step
            # Adams-Bashforth: second order for one evaluation of the field a step.
            points = points + self.step * unit(1.5 * heading - 0.5 * previous)
            path, sign, points, previous, depth = (x[~lapped] for x in (path, sign, points, heading, depth))
            if not len(path):
                break
        return [
            trail[middle - back : middle + ahead + 1].copy() for trail, (back, ahead) in zip(trails, tips, strict=True)
        ]


def _lapped(trails: NDArray, turned: NDArray, ends: NDArray, path: NDArray, sign: NDArray, heading: NDArray) -> NDArray:
    """Say which heads have just passed an earlier point of their own path."""
    step = trails.shape[1] // 2
    lapped = np.zeros(len(path), dtype=bool)
    total_turn = turned[path, step + ends[path, 1]] - turned[path, step - ends[path, 0]]
    heads = np.flatnonzero(total_turn > _LAP_TURN)
    path, column, steps = path[heads], step + sign[heads] * step, np.arange(-step, step + 1)
    written = (steps >= -ends[path, :1]) & (steps <= ends[path, 1:])
    head, earlier = np.nonzero(written & (np.abs(turned[path] - turned[path, column, None]) > _LAP_TURN))
    offset = trails[path, column][head] - trails[path[head], earlier]
    near = np.einsum("md,md->m", offset, offset) < _LAP_DISTANCE**2
    head = heads[head[near]]
    lapped[head[(offset[near] * heading[head]).sum(axis=1) >= 0]] = True
    return lapped


def tangents(line: NDArray) -> NDArray:
    """Return the unit direction at each point of a (steps, dims) line of at least two points."""
    return unit(np.gradient(line, axis=0))


class _Canvas:
    """The lines chosen so far, and how much room they leave."""

    def __init__(self, spacing: float, n_dims: int) -> None:
        self.spacing = spacing
        self.lines: list[NDArray] = []
        self._tree = KDTree(np.empty((0, 2 * n_dims)))

    def _states(self, points: NDArray, directions: NDArray) -> NDArray:
        # Direction counts toward distance, so a fork, or the far side of a small loop, has room for its own line.
        return np.hstack([points / self.spacing, 0.45 * directions])

    def room(self, points: NDArray, directions: NDArray) -> NDArray:
        """Return the distance to the nearest line in spacings, or infinity when it is over 1."""
        return self._tree.query(self._states(points, directions), distance_upper_bound=1)[0]

    def crowded(self, points: NDArray, directions: NDArray) -> NDArray:
        return self.room(points, directions) < _CLOSEST

    def add(self, line: NDArray) -> None:
        self.lines.append(line)
        self._tree = KDTree(np.vstack([self._tree.data, self._states(line, tangents(line))]), balanced_tree=False)

    def best_stretch(self, path: NDArray, worth: NDArray) -> tuple[float, NDArray]:
        """Return the most `worth` that an uncrowded stretch of the path has in open space, and that stretch."""
        room = self.room(path, tangents(path))
        stretch = np.where(room < _CLOSEST, -1, np.cumsum(room < _CLOSEST))
        gains = np.bincount(stretch[room > 1], worth[room > 1], minlength=1)
        best = np.flatnonzero((stretch == gains.argmax()) & (worth > 0))
        return float(gains.max()), path[best[0] : best[-1] + 1] if len(best) else path[:0]

    def fill(self, paths: list[NDArray], field: Field, min_gain: float) -> None:
        """Add stretches of the paths, always the one that passes over the most cells in open space."""
        paths = [path for path in paths if len(path) >= min_gain]
        worths = [field.closeness(path) for path in paths]
        queue = [(-worth.sum(), index) for index, worth in enumerate(worths)]
        heapq.heapify(queue)
        while queue:
            _, index = heapq.heappop(queue)
            gain, stretch = self.best_stretch(paths[index], worths[index])
            if gain < min_gain:
                continue
            if not queue or gain >= -queue[0][0]:  # gains only shrink, so the queue holds upper bounds
                self.add(stretch)
            heapq.heappush(queue, (-gain, index))


def evenly_spaced(tracer: Tracer, spacing: float, window: NDArray | None = None) -> list[NDArray]:
    """Cover a field with long lines about `spacing` apart, seeded at the cells.

    `window` is the (low, high) corners of the region to cover, by default everything.
    """
    low, high = (-np.inf, np.inf) if window is None else window
    canvas = _Canvas(spacing, tracer.field.points.shape[1])

    def outside(points: NDArray) -> NDArray:
        return np.logical_or(points < low, points > high).sum(axis=1) > 0

    def blocked(points: NDArray, directions: NDArray) -> NDArray:
        return outside(points) | canvas.crowded(points, directions)

    seeds = tracer.field.points[~outside(tracer.field.points)]
    values = tracer.field(seeds)
    usable = tracer.supported(values) & (norm(values.centring) < _MAX_SEED_PULL)
    if not usable.any():
        return []
    seeds, directions = seeds[usable], values.direction[usable]
    shortest = min(_SHORTEST * spacing, tracer.max_length / 2)
    # Coarse seeds give the long lines. Later seeds start only in the gaps and stop at those lines, so they are cheap.
    for seed_spacing, min_length in ((3 * spacing, 4 * shortest), (spacing, 2 * shortest), (spacing / 2, shortest)):
        waiting = np.random.default_rng(0).permutation(spread_sample(seeds, seed_spacing))
        while len(waiting := waiting[canvas.room(seeds[waiting], directions[waiting]) > 1]):
            batch, waiting = waiting[:_SEEDS_AT_ONCE], waiting[_SEEDS_AT_ONCE:]
            canvas.fill(tracer.paths(seeds[batch], blocked), tracer.field, max(min_length / tracer.step, 3))
    return [_smoothed(line) for line in canvas.lines]


def _smoothed(line: NDArray) -> NDArray:
    """Iron out the jitter that single cells cause, keeping both ends in place."""
    margin = 6
    extended = np.pad(line, ((margin, margin), (0, 0)), mode="reflect", reflect_type="odd")
    return gaussian_filter1d(extended, sigma=1.5, axis=0, radius=margin)[margin:-margin]
