"""Which way cells flow between groups, and how sure that is."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import divide, dot, edge_matrix, membership, norm, row_sums, unit
from ..compute.blocks import take_rows
from ..compute.runtime import Runtime
from ..velocity.votes import phase_turning
from .cells import CellGraph

BORDER_EDGES = 4000  # shared out among the borders
BORDER_DEPTH = 4  # steps into each group; the border alone holds too few molecules


class Borders(NamedTuple):
    """`cells` (borders, n) averages over the cells near each border.

    `crossing` (borders, n) subtracts the mean of the cells on its first side from the mean of those on its second.
    """

    cells: sp.csr_matrix
    crossing: sp.csr_matrix


def net_flow(cell_graph: CellGraph, labels: NDArray, n_groups: int) -> tuple[NDArray, NDArray]:
    """Return the net share (groups, groups) of the smaller group that a step moves from row to column, with its error.

    The steps of a walk blind to velocity are subtracted, since neighbours alone lead from sparse groups to dense ones.
    The standard error is that of sampling the cells.
    """
    walk, members = cell_graph.walk, membership(labels, n_groups).T
    excess = edge_matrix(walk.graph.neighbors, walk.probabilities - walk.tempered(0).probabilities) @ members
    moved, variance = ((members.T @ by_cell).toarray() for by_cell in (excess, excess.power(2)))
    sizes = np.bincount(labels[labels >= 0], minlength=n_groups)
    smaller = np.minimum.outer(sizes, sizes)
    return divide(moved - moved.T, smaller), divide(np.sqrt(variance + variance.T), smaller)


def _wander(cells: NDArray, neighbors: NDArray, labels: NDArray, rng: np.random.Generator) -> NDArray:
    """Take a few random steps from each cell, within its group."""
    for _ in range(BORDER_DEPTH):
        chosen = neighbors[cells, rng.integers(neighbors.shape[1], size=cells.shape)]
        cells = np.where(labels[chosen] == labels[cells], chosen, cells)
    return cells


def _borders(neighbors: NDArray, labels: NDArray, n_groups: int, rng: np.random.Generator) -> tuple[NDArray, Borders]:
    """Return the pairs of groups that touch, as indices into a flat (groups, groups), and their borders."""
    across = (labels[neighbors] != labels[:, None]) & (labels[neighbors] >= 0) & (labels[:, None] >= 0)
    edges = np.column_stack([np.nonzero(across)[0], neighbors[across]])
    edges = np.take_along_axis(edges, labels[edges].argsort(axis=1), axis=1)
    names = labels[edges].astype(np.int64) @ [n_groups, 1]
    pairs, counts = np.unique(names, return_counts=True)

    size = int(np.clip(BORDER_EDGES // max(len(pairs), 1), 8, 400))
    drawn = (counts.cumsum() - counts)[:, None] + rng.integers(counts[:, None], size=(len(pairs), size))
    ends = _wander(edges[names.argsort(kind="stable")[drawn]], neighbors, labels, rng)
    weights = np.full((len(pairs), size), 1 / size, np.float32)
    first, second = (edge_matrix(ends[..., side], weights, len(labels)) for side in range(2))
    return pairs, Borders((first + second) / 2, second - first)


def border_z_scores(cell_graph: CellGraph, borders: Borders, run: Runtime) -> NDArray:
    """Return the support (pairs,) for crossing each border, in standard deviations of the null."""
    splicing = cell_graph.data.splicing
    read = np.unique(borders.cells.indices)
    pools, step = borders.cells[:, read], borders.crossing @ cell_graph.flow_positions
    if splicing:
        remainder = splicing.model.remainder(*take_rows(splicing.matrices, read, run)).pooled(pools)
        votes, error = phase_turning(
            splicing.model, remainder, (borders.crossing @ cell_graph.spliced_positions)[:, None]
        )
        return divide(votes[:, 0].sum(axis=1), np.sqrt(dot(votes[:, 0], votes[:, 0]) + error))
    if cell_graph.components.kind == "coordinates":  # with no genes to vote, the cells do
        entries = pools.tocoo()
        entries.data = entries.data * dot(step[entries.row], unit(cell_graph.heading[read[entries.col]]))
        return divide(row_sums(entries), np.sqrt(row_sums(entries.multiply(entries))))
    votes = (step @ cell_graph.components.flow_reduction.loadings.T) * (pools @ cell_graph.gene_rates(read, run))
    return divide(votes.sum(axis=1), norm(votes))


def crossing_z_scores(
    cell_graph: CellGraph, labels: NDArray, n_groups: int, rng: np.random.Generator, run: Runtime
) -> NDArray:
    """Return (groups, groups): the support for a flow from row to column, as z-scores; zero where they do not touch."""
    pairs, borders = _borders(cell_graph.walk.graph.neighbors, labels, n_groups, rng)
    z = np.zeros((n_groups, n_groups))
    if len(pairs):
        z.flat[pairs] = border_z_scores(cell_graph, borders, run)
    return z - z.T
