"""Conclusions that do not rest on a picture: whether there is flow, and which way it runs between groups."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.stats import ortho_group

from .arrays import divide, edge_matrix, row_normalized, sample_rows, unit
from .blocks import take_rows
from .dataset import Prepared
from .runtime import Runtime

PATCH_CELLS = 8
LOCAL_AXES = 3


def _membership(labels: NDArray, n_groups: int) -> sp.csr_matrix:
    """Return the indicator matrix (n, groups); a label of -1 belongs to none."""
    return edge_matrix(labels.clip(0)[:, None], (labels >= 0).astype(float)[:, None], n_groups)


def net_flow(prepared: Prepared, labels: NDArray, n_groups: int) -> NDArray:
    """Return (groups, groups): the share of the smaller group that one step moves from row to column, net.

    The steps of a walk blind to velocity are subtracted, since neighbours alone lead from sparse groups to dense ones.
    """
    walk, members = prepared.space.walk, _membership(labels, n_groups)
    excess = edge_matrix(walk.graph.neighbors, walk.probabilities - walk.tempered(0).probabilities)
    moved = (members.T @ excess @ members).toarray()
    sizes = np.bincount(labels[labels >= 0], minlength=n_groups)
    return divide(moved - moved.T, np.minimum.outer(sizes, sizes))


def _patches(prepared: Prepared, centers: NDArray, labels: NDArray) -> sp.csr_matrix:
    """Weights (centers, n) that average each centre with its nearest neighbours from the same group."""
    graph = prepared.space.walk.graph
    cells = np.column_stack([centers, graph.neighbors[centers]])
    same = labels[cells] == labels[centers, None]
    return row_normalized(edge_matrix(cells, (same & (same.cumsum(axis=1) <= PATCH_CELLS)).astype(float), len(labels)))


def _local_axes(prepared: Prepared, centers: NDArray) -> NDArray:
    """Find the main directions (centers, axes, d) of the steps to neighbours, each scaled by the root of its share."""
    positions, neighbors = prepared.space.flow_positions, prepared.space.walk.graph.neighbors[centers]
    _, spread, axes = np.linalg.svd(unit(positions[neighbors] - positions[centers, None]), full_matrices=False)
    return (axes * unit(spread)[..., None])[:, :LOCAL_AXES]


def _scores_under_rotation(axes: NDArray, headings: NDArray, n_nulls: int, rng: np.random.Generator) -> NDArray:
    dimensions = headings.shape[1]
    turns = [np.eye(dimensions), *(ortho_group.rvs(dimensions, random_state=rng) for _ in range(n_nulls))]
    return np.column_stack([(np.einsum("pad,pd->pa", axes, headings @ turn) ** 2).sum(axis=1) for turn in turns])


def _scores_under_sign_flips(
    axes: NDArray, prepared: Prepared, patches: sp.csr_matrix, n_nulls: int, rng: np.random.Generator, run: Runtime
) -> NDArray:
    flow, cells = prepared.reductions["flow"], np.unique(patches.indices)
    layers = take_rows(prepared.dataset.flow_matrices, cells, run)
    rates = flow.gene_velocities(layers["positions"], layers["velocities"])
    headings = patches[:, cells].astype(np.float32) @ unit(rates)
    signs = rng.choice(np.array([-1, 1], np.float32), (len(flow.columns), 1 + n_nulls))
    signs[:, 0] = 1
    return np.sum([(((axis @ flow.loadings.T) * headings) @ signs) ** 2 for axis in axes.transpose(1, 0, 2)], axis=0)


def flow_scores(
    prepared: Prepared, labels: NDArray, n_groups: int, n_nulls: int, rng: np.random.Generator, run: Runtime
) -> NDArray:
    """Return (groups, 1 + n_nulls): each group's score for the real velocities, then for each null.

    The score is the mean squared cosine between the velocity of a small patch of cells and the steps to its
    neighbours. A null gives each gene a random sign, the same in all cells; coordinates are rotated instead. Both keep
    the velocities' size and smoothness, and nothing is fitted to them, so this is an exact randomisation test.
    """
    per_group = int(np.clip(2000 // n_groups, 32, 1000))
    groups = [np.flatnonzero(labels == group) for group in range(n_groups)]
    centers = np.concatenate([cells[sample_rows(len(cells), per_group, rng)] for cells in groups])
    axes, patches = _local_axes(prepared, centers), _patches(prepared, centers, labels)
    if prepared.kind == "coordinates":
        scores = _scores_under_rotation(axes, patches @ prepared.space.parts["heading"], n_nulls, rng)
    else:
        scores = _scores_under_sign_flips(axes, prepared, patches, n_nulls, rng, run)
    return row_normalized(_membership(labels[centers], n_groups).T) @ scores
