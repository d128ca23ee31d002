"""Coupled tree geometry (Mishne et al., 2016): each axis of a tensor is organised by the trees on the others."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..compute.runtime import Runtime
from ..graph.edges import Graph
from ..graph.neighbors import neighbor_graph
from .diffusion import diffusion_coordinates
from .features import leading_components
from .trees import Tree, partition_tree, tree_averages

CANDIDATES_PER_NEIGHBOR = 3
FEWEST_FOR_DIFFUSION = 12
SPARE_COMPONENTS = 10


@dataclass(frozen=True)
class Axis:
    """The items of one axis: their `tree`, and the `coordinates` (n, c) that it was built from."""

    tree: Tree
    coordinates: NDArray


def tree_metric_graph(
    averages: NDArray, weights: NDArray, points: NDArray, k: int, rng: np.random.Generator, run: Runtime
) -> Graph:
    """Link each row to the k nearest in the tree metric, among a few times as many that are nearest as `points`.

    A search in the weighted L1 norm itself would have to compare all pairs, without matrix products.
    """
    candidates = neighbor_graph(points, CANDIDATES_PER_NEIGHBOR * k, rng, run).neighbors

    def measure(rows: slice) -> NDArray:
        steps = averages[candidates[rows]]
        steps -= averages[rows, None]
        return np.abs(steps, out=steps) @ weights.astype(steps.dtype)

    lengths = run.map_rows(measure, len(averages), "measuring tree distances", 8)
    closest = np.argsort(lengths, axis=1, kind="stable")[:, :k]
    return Graph(np.take_along_axis(candidates, closest, 1), np.take_along_axis(lengths, closest, 1))


def _organize(
    slices: NDArray, others: tuple[Tree, Tree] | None, n_clusters: int, k: int, rng: np.random.Generator, run: Runtime
) -> Axis:
    """Build the tree on the first axis of `slices`: in the bi-tree metric of the `others`, or else the Euclidean."""
    if others is None:
        points = leading_components(slices, rng, run)
    else:
        averages, weights = tree_averages(slices, *others)
        points = leading_components(averages * np.sqrt(weights), rng, run)
    if len(slices) >= FEWEST_FOR_DIFFUSION and np.ptp(points, axis=0).any():
        k = min(k, max(3, len(slices) // (2 * n_clusters)))  # a neighbourhood must fit inside a cluster
        if others is None:
            graph = neighbor_graph(points, k, rng, run)
        else:
            graph = tree_metric_graph(averages, weights, points, k, rng, run)
        points, _ = diffusion_coordinates(graph, n_clusters + SPARE_COMPONENTS, rng)
    return Axis(partition_tree(points, n_clusters, rng, run), points)


def coupled_axes(
    tensor: NDArray, n_clusters: tuple[int, int], rng: np.random.Generator, run: Runtime, *, n_iter: int, k: int
) -> tuple[Axis, Axis]:
    """Organise the cells, genes and layers of a tensor in turn, `n_iter` times after a Euclidean start."""
    by_gene, by_layer = tensor.transpose(1, 0, 2), tensor.transpose(2, 0, 1)
    cells = _organize(tensor, None, n_clusters[0], k, rng, run)
    genes = _organize(by_gene, None, n_clusters[1], k, rng, run)
    for _ in run.track(range(n_iter), n_iter, "coupling the trees"):
        layers = _organize(by_layer, (cells.tree, genes.tree), 1, k, rng, run)
        genes = _organize(by_gene, (cells.tree, layers.tree), n_clusters[1], k, rng, run)
        cells = _organize(tensor, (genes.tree, layers.tree), n_clusters[0], k, rng, run)
    return cells, genes
