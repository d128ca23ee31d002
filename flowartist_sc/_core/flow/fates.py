"""Where the flow starts and ends, and each cell's chance of each end."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import divide, group_means, row_normalized, row_sums
from ..graph.cycles import Cycle
from ..graph.tips import backbone, dead_ends, summits, way_from_root
from .field import MIN_CONFIDENCE
from .skeleton import Skeleton

SECOND_ROOT_DEPTH = 0.15  # of the whole time
FEWEST_CELLS, SMALLEST_SHARE = 8, 0.002  # in a branch
TILT = 1.5  # gain in log probability for a typical step forward
EARLY = 0.35  # of the whole time
MOST_STEPS, UNDECIDED = 1000, 2e-3


def tips(branches: NDArray, height: NDArray) -> NDArray:
    """Keep the higher half of each of the labelled `branches` (m,)."""
    highest = np.full(len(branches), -1)
    for label in range(branches.max() + 1):
        nodes = np.flatnonzero(branches == label)
        highest[nodes[height[nodes].argsort()[len(nodes) // 2 :]]] = label
    return highest


def _completed(skeleton: Skeleton, branches: NDArray, height: NDArray) -> NDArray:
    """Drop `branches` that are tiny or have no `height`. A population that is left without any gets its top."""
    cells = np.bincount(branches + 1, skeleton.sizes)[branches + 1]
    is_large = cells >= max(FEWEST_CELLS, SMALLEST_SHARE * len(skeleton.home))
    branches = np.where(is_large & np.isfinite(height), branches, -1)
    for label in np.setdiff1d(skeleton.populations[np.isfinite(height)], skeleton.populations[branches >= 0]):
        inside = skeleton.populations == label
        branches[inside & (height >= np.quantile(height[inside], 0.9))] = branches.max() + 1
    return np.unique([-1, *branches], return_inverse=True)[1][1:] - 1


def progress(skeleton: Skeleton, time: NDArray) -> NDArray:
    """Add to the `time` (m,) the way from the root: velocities fade where cells arrive, but the branch goes on."""
    return time / 2 + way_from_root(skeleton.edges, backbone(skeleton.affinity), np.nan_to_num(time))


def find_roots(skeleton: Skeleton, time: NDArray) -> NDArray:
    """Label the nodes (m,) where the flow starts, and the rest -1."""
    branches = summits(skeleton.edges, -np.nan_to_num(time), SECOND_ROOT_DEPTH)
    return tips(_completed(skeleton, np.where(time < np.nanquantile([*time, 0], 0.2), branches, -1), -time), -time)


def find_ends(skeleton: Skeleton, time: NDArray, cycles: list[Cycle]) -> NDArray:
    """Label the nodes (m,) of the branches in which the flow ends, and the rest -1."""
    branches = dead_ends(
        skeleton.affinity + skeleton.edges.matrix(np.full(len(skeleton.flow), 1e-9)),
        skeleton.edges,
        np.nan_to_num(time),
    )
    circling = sum((cycle.membership for cycle in cycles), np.zeros(len(time)))
    is_end = np.bincount(branches + 1, 0.5 - circling) > 0
    # A branch that leaves the root without any flow is a population at rest.
    is_late = group_means(branches + 1, np.nan_to_num(time)) > EARLY
    is_end &= is_late | (group_means(branches + 1, skeleton.confidence) > 2 * MIN_CONFIDENCE)
    return _completed(skeleton, np.where(is_end[branches + 1], branches, -1), progress(skeleton, time))


def named_ends(skeleton: Skeleton, time: NDArray, groups: NDArray) -> NDArray:
    """Label the latest nodes of the cells' `groups` (n,), and the rest -1."""
    shares = skeleton.of(groups[:, None] == np.arange(groups.max() + 1))
    branches = np.where(
        (shares.max(axis=1) > 0) & (shares.max(axis=1) >= shares.max(axis=0)[shares.argmax(axis=1)] / 2),
        shares.argmax(axis=1),
        -1,
    )
    return tips(branches, np.nan_to_num(progress(skeleton, time)))


def fate_probabilities(skeleton: Skeleton, time: NDArray, ends: NDArray) -> NDArray:
    """Return the chance (m, ends) that a walk on the graph, tilted forward, is absorbed in each end; NaN if in none."""
    edges, height = skeleton.edges, np.nan_to_num(progress(skeleton, time))
    rises = edges.gradient @ height
    typical = np.sqrt(divide(edges.incidence.T @ rises**2, row_sums(edges.incidence.T)))
    tilt = np.exp(np.clip(TILT * divide(rises, edges.incidence @ typical / 2), -10, 10))
    strength = np.asarray(skeleton.affinity[edges.start, edges.end]).ravel() + 1e-6
    walk = sp.diags((ends < 0).astype(float)) @ row_normalized(
        edges.matrix(strength * tilt) + edges.matrix(strength / tilt).T
    )
    absorbed = (ends[:, None] == np.arange(ends.max() + 1)).astype(float)
    chances, reaches = (
        absorbed,
        np.isin(skeleton.populations, skeleton.populations[ends >= 0]) & (skeleton.populations >= 0),
    )
    for _ in range(MOST_STEPS):
        chances = absorbed + walk @ chances
        if chances.sum() >= (1 - UNDECIDED) * reaches.sum():
            break
    return np.where(reaches[:, None], divide(chances, chances.sum(axis=1, keepdims=True)), np.nan)
