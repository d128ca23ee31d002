"""Arrows and confidence on a map, from each cell's own drift."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.spatial import KDTree
from scipy.special import betainc

from .arrays import divide, dot, edge_matrix, norm, sample_rows, unit
from .field import Field, Sampling

Judge = Literal["velocities", "counts", "audit"]

NOTEWORTHY_CONTRADICTION = 0.05

POOL = 100
# In a region that moves, each of these rises from none to full between two z-scores.
LOCAL_Z = (0, 1)  # the counts' support for an arrow
OWN_Z = (0, 1.5)  # that of the cell's own velocity
OPPOSING_Z = (1.5, 2.5)  # the counts' opposition
POOL_NODES = 8000
P_VALUE_BINS = np.array([0, 0.001, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1])


@dataclass(frozen=True)
class Evidence:
    """What each cell's own velocity says, along the axes of a map.

    `drift` (n, c) is where it leads. `support` (n, c) is nearly the same, summed so that many features have a vote, and
    `null_covariance` (n, c, c) is the covariance of that sum of `n_features` terms under the null.

    With `motion` (n,), the support is not the velocities' but that of the counts: see `motion.motion_on_map`.
    `chance_drift` (n,) is then the drift that says nothing: a random velocity's, or half that of the neighbours.
    """

    drift: NDArray
    support: NDArray
    null_covariance: NDArray
    n_features: int
    motion: NDArray | None = None
    chance_drift: NDArray | None = None

    def of(self, cells: NDArray) -> Self:
        """Keep some cells."""
        return replace(self, **{name: value[cells] for name, value in vars(self).items() if np.ndim(value)})

    def transformed(self, matrix: NDArray) -> Self:
        """Follow a map whose positions were multiplied by `matrix`."""
        covariance = np.einsum("ai,nab,bj->nij", matrix, self.null_covariance, matrix, optimize=True)
        return replace(self, drift=self.drift @ matrix, support=self.support @ matrix, null_covariance=covariance)

    def z_scores(self, arrows: NDArray) -> NDArray:
        """Support along each arrow, in standard deviations of the null."""
        variance = np.einsum("na,nab,nb->n", arrows, self.null_covariance, arrows)
        return divide(np.einsum("nc,nc->n", arrows, self.support), np.sqrt(np.maximum(variance, 0)))

    def confidence(self, arrows: NDArray) -> NDArray:
        """Rate each arrow from 0 to 1."""
        if self.motion is None or self.chance_drift is None:
            return self._true_discovery_rate(arrows)
        counted = np.interp(self.z_scores(arrows), LOCAL_Z, [0, 1])
        own = np.interp(divide(dot(self.drift, unit(arrows)), self.chance_drift), OWN_Z, [0, 1])
        return self.motion * np.minimum(counted, own)

    def opposition(self, arrows: NDArray) -> NDArray | None:
        """Rate from 0 to 1 how clearly each cell's counts move against its arrow; `None` if they are not the judge."""
        return None if self.motion is None else np.interp(-self.z_scores(arrows), OPPOSING_Z, [0, 1])

    def _true_discovery_rate(self, arrows: NDArray) -> NDArray:
        """One minus the local false discovery rate: the chance that a cell's support for its arrow is no accident.

        z / sqrt(features) is a cosine, whose square has a beta distribution under the null. Its first parameter allows
        for the arrow being fitted to the very velocities that then support it: wholly in sign, partly in angle.
        """
        z, features = self.z_scores(arrows), max(self.n_features, 2)
        fitted = min((1 + arrows.shape[1]) / 2, features / 2)
        p_values = 1 - betainc(fitted / 2, (features - fitted) / 2, np.minimum(z**2 / features, 1))
        agreeing, opposing = (_falling_density(p_values[side], len(z)) for side in (z > 0, z < 0))
        # Accidents are as many as the unremarkable p-values suggest, and at least as many as the cells that disagree.
        null_share = np.clip(2 * np.mean((p_values > 0.5) | (z <= 0)), 0.5, 1)
        accidental = np.maximum(null_share, opposing)
        by_bin = np.minimum.accumulate(1 - accidental / np.maximum(agreeing, accidental))
        bin_centers = (P_VALUE_BINS[:-1] + P_VALUE_BINS[1:]) / 2
        return np.interp(p_values, [*bin_centers, 1], [*by_bin, 0]) * (z > 0)


def _falling_density(p_values: NDArray, n_cells: int) -> NDArray:
    """Estimate the density of p-values in each bin, as a share of all cells; the null's is one."""
    widths = np.diff(P_VALUE_BINS)
    density = np.histogram(p_values, P_VALUE_BINS)[0] / (widths * n_cells)
    return isotonic_regression(density, weights=widths, increasing=False).x


def pooled_arrows(positions: NDArray, drift: NDArray) -> NDArray:
    """Average the drift over each cell's surroundings on the map, and even out its length.

    Length tells agreement, not speed: it nears one where the drift is clear, and zero where it cancels.
    """
    nodes = positions[sample_rows(len(positions), POOL_NODES, np.random.default_rng(0))]
    tree = KDTree(nodes)
    home = tree.query(positions, workers=-1)[1]
    sums = np.column_stack([np.bincount(home, column, len(nodes)) for column in (*drift.T, norm(drift))])
    k = int(np.clip(len(nodes) // 8, min(5, len(nodes)), POOL))
    lengths, near = tree.query(nodes, np.arange(1, k + 1), workers=-1)
    width = np.minimum(lengths[:, -1], 8 * lengths[:, k // 8])  # a small island must not take on the mainland's flow
    weights = np.exp(-2 * (lengths / np.maximum(width, 1e-3 * lengths[:, -1] + 1e-150)[:, None]) ** 2)
    pooled = edge_matrix(near, weights) @ sums
    agreement = divide(pooled[:, :-1], pooled[:, -1:])
    return (agreement / np.hypot(norm(agreement), 0.2)[:, None])[home]


@dataclass(frozen=True)
class CellFlow:
    """Cells at `positions` (n, c), with the field's `arrows` (n, c) there and the `confidence` (n,) in each.

    Arrows that another tool made have neither confidence nor evidence; projected cells have no evidence of their own.
    The `judge` of the arrows is the "velocities" themselves, the "counts" behind our estimate, or an "audit" of another
    tool's velocities by the counts. A subset of a map has the sampling of the `whole`. Our own maps label
    their `dead_ends` (n,): see `course.Course`.
    """

    positions: NDArray
    arrows: NDArray
    confidence: NDArray | None = None
    evidence: Evidence | None = None
    judge: Judge = "velocities"
    whole: Sampling | None = None
    dead_ends: NDArray | None = None

    def of(self, cells: NDArray) -> Self:
        """Return the flow of some cells alone, from their own velocities."""
        rows = {name: value[cells] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        subset = replace(self, **rows, evidence=self.evidence and self.evidence.of(cells))
        if len(subset.positions) in (0, len(self.positions)):
            return subset
        return replace(subset.repooled(), whole=self.whole or Sampling.of(self.positions))

    def repooled(self) -> Self:
        """Pool the cells' drift into arrows, without a trained field. Without evidence the arrows stay."""
        if self.evidence is None:
            return self
        arrows = pooled_arrows(self.positions, self.evidence.drift)
        return replace(self, arrows=arrows, confidence=self.evidence.confidence(arrows))

    def field(self, components: list[int] | slice = slice(None), **options: Any) -> Field:
        """Interpolate the flow on some of the map's axes; `options` are those of `Field`."""
        positions, arrows = self.positions[:, components], self.arrows[:, components]
        opposition = self.evidence.opposition(self.arrows) if self.evidence else None
        return Field(
            positions,
            arrows,
            self.confidence,
            opposition=opposition,
            dead_ends=self.dead_ends,
            whole=self.whole,
            **options,
        )

    def objection(self) -> str:
        """Say so if the counts contradict another tool's velocities, or show no motion behind most of them."""
        if self.judge != "audit" or self.evidence is None or self.evidence.motion is None:
            return ""
        remedy = "Try `fa.tl.velocity`."
        opposition = np.asarray(self.evidence.opposition(self.arrows))
        if (share := np.mean(self.evidence.motion * (opposition > 0.5))) >= NOTEWORTHY_CONTRADICTION:
            return f"The counts contradict the given velocities in {share:.0%} of cells. {remedy}"
        if (share := 1 - self.evidence.motion.mean()) > 0.5:
            return f"The counts contradict the given velocities: they show no motion in {share:.0%} of cells. {remedy}"
        return ""
