"""Scores by which cells and genes are lined up."""

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import divide, group_means, norm, unit
from ..compute.runtime import Runtime
from ..graph.hodge import Edges
from ..graph.neighbors import neighbor_graph
from .features import fit_leading


def flow_potential(positions: NDArray, velocities: NDArray, k: int, rng: np.random.Generator, run: Runtime) -> NDArray:
    """Give each cell a number that grows along the flow: the gradient part of the flow on the neighbour graph.

    Its change along each edge fits, by least squares, the cosine between the edge and the velocity. Cycles cancel.
    """
    loadings = fit_leading(positions, rng).loadings
    points = positions @ loadings
    graph = neighbor_graph(points, k, rng, run)
    edges = Edges(graph.matrix())
    lengths = norm(edges.gradient @ points)
    return edges.potential(divide(edges.flow(points, unit(velocities @ loadings)), lengths))


def peak_places(expression: NDArray, folders: NDArray, rank: NDArray) -> NDArray:
    """Say where in the order of the cells each gene is on: the mean rank, weighted by expression above its average."""
    smoothed = group_means(folders, expression)[folders]
    excess = np.maximum(smoothed - smoothed.mean(axis=0), 0) ** 2
    return divide(rank @ excess, excess.sum(axis=0))
