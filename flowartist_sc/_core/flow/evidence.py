"""What each cell's velocity says about its arrow, and the confidence that follows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import betainc

from ..compute.arrays import divide, dot, unit

# In a region that moves, each of these rises from none to full between two z-scores.
LOCAL_Z = (0, 1)  # the counts' support for an arrow
OWN_Z = (0, 1.5)  # that of the cell's own velocity
OPPOSING_Z = (1.3, 2.3)  # the counts' opposition
P_VALUE_BINS = np.array([0, 0.001, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1])


@dataclass(frozen=True)
class Evidence:
    """What each cell's own velocity says, along the axes of a map.

    `drift` (n, c) is where it leads. `support` (n, c) is nearly the same, summed so that many features have a vote, and
    `null_covariance` (n, c, c) is the covariance of that sum of `n_features` terms under the null.

    With `motion` (n,), the support is not the velocities' but that of the counts: see `votes.motion_on_map`.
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
