"""Whether there is flow in a group of cells, without a picture."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import (
    divide,
    dot,
    edge_matrix,
    group_means,
    norm,
    row_normalized,
    sample_rows,
    stack,
    undirected_walk,
    unit,
)
from ..compute.blocks import take_rows
from ..compute.runtime import Runtime
from ..graph.neighbors import nearest
from ..velocity.resting import Remainder
from ..velocity.votes import Splicing, phase_turning, random_signs, strengths
from .cells import CellGraph

PATCH_CELLS = 8
LOCAL_AXES = 3
COUNTED_CELLS, COUNTED_PATCHES = 4000, 500  # shared out among the groups


def _sample_of_each(labels: NDArray, n_groups: int, size: int, rng: np.random.Generator) -> list[NDArray]:
    groups = [np.flatnonzero(labels == group) for group in range(n_groups)]
    return [cells[sample_rows(len(cells), size, rng)] for cells in groups]


def _patches(cell_graph: CellGraph, centers: NDArray, labels: NDArray) -> sp.csr_matrix:
    """Weights (centers, n) that average each centre with its nearest neighbours from the same group."""
    graph = cell_graph.walk.graph
    cells = np.column_stack([centers, graph.neighbors[centers]])
    same = labels[cells] == labels[centers, None]
    return row_normalized(edge_matrix(cells, (same & (same.cumsum(axis=1) <= PATCH_CELLS)).astype(float), len(labels)))


def _rotation(dimensions: int, rng: np.random.Generator) -> NDArray:
    orthogonal, triangle = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))
    return orthogonal * np.sign(np.diag(triangle))


def velocity_scores(
    cell_graph: CellGraph, centers: NDArray, headings: NDArray, n_nulls: int, rng: np.random.Generator
) -> NDArray:
    """Score the mean squared cosine between the `headings` at some `centers` and the steps to their neighbours.

    Headings are over genes, and a null gives each gene a random sign; or else in coordinates, which it rotates. Both
    keep the velocities' size and smoothness, and nothing is fitted to them, so this is an exact randomisation test.
    """
    positions, neighbors = cell_graph.flow_positions, cell_graph.walk.graph.neighbors[centers]
    _, spread, axes = np.linalg.svd(unit(positions[neighbors] - positions[centers, None]), full_matrices=False)
    axes = (axes * unit(spread)[..., None])[:, :LOCAL_AXES]
    if cell_graph.components.kind == "coordinates":
        turns = [np.eye(headings.shape[1]), *(_rotation(headings.shape[1], rng) for _ in range(n_nulls))]
        return np.column_stack([(dot(axes, (headings @ turn)[:, None]) ** 2).sum(axis=1) for turn in turns])
    loadings = cell_graph.components.flow_reduction.loadings
    signs = random_signs(len(loadings), n_nulls, rng)
    return np.sum([(((axis @ loadings.T) * headings) @ signs) ** 2 for axis in axes.transpose(1, 0, 2)], axis=0)


def _velocity_patches(
    cell_graph: CellGraph, labels: NDArray, n_groups: int, n_nulls: int, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, NDArray]:
    centers = np.concatenate(_sample_of_each(labels, n_groups, int(np.clip(2000 // n_groups, 32, 1000)), rng))
    patches = _patches(cell_graph, centers, labels)
    if cell_graph.components.kind == "coordinates":
        headings = patches @ cell_graph.heading
    else:
        cells = np.unique(patches.indices)
        headings = patches[:, cells].astype(np.float32) @ cell_graph.gene_rates(cells, run)
    return centers, velocity_scores(cell_graph, centers, headings, n_nulls, rng)


def counted_scores(
    cell_graph: CellGraph, splicing: Splicing, cells: NDArray, remainder: Remainder, signs: NDArray, stride: int
) -> NDArray:
    """Score the strength of the counts' motion; the real scores are negative if it runs against the velocities."""
    points = cell_graph.space.points[cells]
    graph = nearest(points, points, min(len(cells), 30))
    neighbors, walk = graph.neighbors, undirected_walk(graph.matrix())
    patches = walk[::stride] @ walk
    # Each axis is a weighted sum of the neighbours, so it can be followed in both spaces.
    counted, flow = (walk @ positions[cells] for positions in (cell_graph.spliced_positions, cell_graph.flow_positions))
    counted, flow = (
        m[neighbors[::stride]] - m[neighbors[::stride]].mean(axis=1, keepdims=True) for m in (counted, flow)
    )
    weights = np.linalg.svd(counted, full_matrices=False)[0][..., :2].transpose(0, 2, 1)
    votes, error = phase_turning(splicing.model, remainder.pooled(patches), weights @ counted)
    sums = (votes.reshape(-1, len(signs)) @ signs).reshape(*votes.shape[:2], -1)
    drift = dot(weights @ flow, (patches @ cell_graph.heading[cells])[:, None])
    scores = strengths(sums, error)
    agreement = divide(dot(unit(drift), sums[..., 0]), norm(sums[..., 0])) @ scores[:, 0]
    scores[:, 0] *= np.sign(agreement)
    return scores


def p_values(scores: NDArray) -> NDArray:
    """Rank each real score among its nulls. Ties count, whatever the rounding."""
    return np.mean(scores >= scores[:, :1] - 1e-5 * np.abs(scores[:, :1]), axis=1)


def _patch_scores(
    cell_graph: CellGraph, labels: NDArray, n_groups: int, n_nulls: int, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, NDArray]:
    """Return the centres (p,) of some patches in each group, and their scores (p, 1 + n_nulls), the real one first.

    As on the map, the counts are the judge of velocities that come from splicing.
    """
    splicing = cell_graph.data.splicing
    if splicing is None:
        return _velocity_patches(cell_graph, labels, n_groups, n_nulls, rng, run)
    groups = _sample_of_each(labels, n_groups, max(COUNTED_CELLS // n_groups, 64), rng)
    sampled = np.unique(np.concatenate(groups))
    counts, signs = take_rows(splicing.matrices, sampled, run), random_signs(len(splicing.model.genes), n_nulls, rng)

    def score(cells: NDArray) -> tuple[NDArray, NDArray]:
        rows, stride = np.searchsorted(sampled, cells), 1 + len(cells) // max(COUNTED_PATCHES // n_groups, 32)
        remainder = splicing.model.remainder(*(kind[rows] for kind in counts))
        return cells[::stride], counted_scores(cell_graph, splicing, cells, remainder, signs, stride)

    return stack(run.map(score, groups, "testing groups"))


def flow_scores(
    cell_graph: CellGraph, labels: NDArray, n_groups: int, n_nulls: int, rng: np.random.Generator, run: Runtime
) -> NDArray:
    """Return (groups, 1 + n_nulls): the mean of each group's patches."""
    centers, scores = _patch_scores(cell_graph, labels, n_groups, n_nulls, rng, run)
    return group_means(labels[centers], scores, n_groups)
