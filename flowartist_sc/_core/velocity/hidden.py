"""Motion that lies beneath larger variation, along which no cell moves."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..compute.arrays import divide, norm
from .resting import RestingModel

MIN_Z = 3.5


def _strongest_plane(expression: NDArray, remainder: NDArray) -> NDArray:
    """Return the axes (d, 2) of the plane in which the genes' covariances (genes, d) turn most, in that order."""
    turning = expression.T @ remainder
    left, _, right = np.linalg.svd(turning - turning.T)
    return np.column_stack([left[:, 0], right[0]])


def turning_plane(model: RestingModel) -> NDArray | None:
    """Find the plane (d, 2) of the model's components in which unspliced counts most lead spliced ones.

    Each half of the genes tests the plane that the other half chose. Return `None` unless they confirm it.
    """
    spread = model.landmarks.std(axis=0)
    expression, remainder = model.geometry.loadings * spread, model.response.T * spread
    expression = expression / (0.02 + np.sqrt(norm(expression) * norm(remainder)))[:, None]
    scores = []
    for chosen, tested in ((slice(0, None, 2), slice(1, None, 2)), (slice(1, None, 2), slice(0, None, 2))):
        plane = _strongest_plane(expression[chosen], remainder[chosen])
        x, r = expression[tested] @ plane, remainder[tested] @ plane
        votes = x[:, 0] * r[:, 1] - x[:, 1] * r[:, 0]
        scores.append(divide(votes.sum(), norm(votes)))
    if np.mean(scores) < MIN_Z:
        return None
    return divide(_strongest_plane(expression, remainder), spread[:, None])


def hidden_share(values: NDArray, layout: NDArray) -> float:
    """Return the share of the variance of `values` (m, 2) that neighbours in the `layout` (m, c) do not explain."""
    neighbors = KDTree(layout).query(layout, np.arange(2, min(12, len(layout))))[1]
    return min(1.0, float(np.mean((values - values[neighbors].mean(axis=1)) ** 2) / values.var(axis=0).mean()))
