"""Scores by which cells and genes are lined up."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import lsqr

from .._core.arrays import divide, edge_matrix
from .._core.kernel import edge_cosines
from .._core.neighbors import neighbor_graph
from .._core.runtime import Runtime
from .features import fit_leading
from .trees import folder_means


def flow_potential(positions: NDArray, velocities: NDArray, k: int, rng: np.random.Generator, run: Runtime) -> NDArray:
    """Give each cell a number that grows along the flow: the gradient part of the flow on the neighbour graph.

    Its change along each edge fits, by least squares, the cosine between the edge and the velocity. Cycles cancel.
    """
    loadings = fit_leading(positions, rng).loadings
    points = positions @ loadings
    graph = neighbor_graph(points, k, rng, run)
    cosines = edge_cosines(points, velocities @ loadings, graph, run)
    ends = np.column_stack([np.repeat(np.arange(len(points)), cosines.shape[1]), graph.neighbors.ravel()])
    differences = edge_matrix(ends, np.tile([-1.0, 1.0], (len(ends), 1)), len(points))
    return lsqr(differences, cosines.ravel().astype(np.float64))[0]


def peak_places(expression: NDArray, folders: NDArray, rank: NDArray) -> NDArray:
    """Say where in the order of the cells each gene is on: the mean rank, weighted by expression above its average."""
    smoothed = folder_means(folders, expression)[folders]
    excess = np.maximum(smoothed - smoothed.mean(axis=0), 0) ** 2
    return divide(rank @ excess, excess.sum(axis=0))
