"""From layers to ordered trees of their cells and genes. The trees are fitted on a sample of the cells."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import group_means, sample_rows
from ..compute.blocks import map_blocks, row_numbers
from ..compute.matrices import Matrix
from ..compute.runtime import Runtime, require_memory
from ..graph.anchors import N_ANCHORS
from ..graph.neighbors import interpolation, nearest
from .coupled import coupled_axes
from .features import fit_leading, leading_components
from .order import flow_potential, peak_places
from .tensor import Scaling, sample_tensor, scaled_tensor
from .trees import Tree

SAMPLE_VALUES = 5 * 10**7
FEWEST_SAMPLED = 1000
BYTES_PER_VALUE = 24


@dataclass(frozen=True)
class Layers:
    """Cells x genes `matrices`, the names of those that hold `velocities`, and of the one that best shows `expression`.

    `from_splicing` vouches that they are RNA counts, or were.
    """

    matrices: dict[str, Matrix]
    velocities: list[str]
    expression: str | None
    from_splicing: bool

    def sample(self, rows: NDArray, run: Runtime, *, per_gene: bool) -> tuple[NDArray, dict[str, Scaling]]:
        """Return the scores (rows, genes, layers) of some cells, and the scalings that were fitted to them."""
        n_values = len(rows) * sum(matrix.shape[1] for matrix in self.matrices.values())
        require_memory(BYTES_PER_VALUE * n_values, "The tensor of these layers", "Select fewer genes first.")
        return sample_tensor(
            self.matrices, rows, run, signed=self.velocities, from_splicing=self.from_splicing, per_gene=per_gene
        )


@dataclass(frozen=True)
class Ordered:
    """The `levels` (n, depth) of a tree, the `clusters` among them, and each item's `rank`. Code -1 is no folder."""

    levels: NDArray
    clusters: NDArray
    rank: NDArray


def _filled(tensor: NDArray, rng: np.random.Generator, run: Runtime) -> NDArray:
    """Let a gene that is NaN throughout a layer borrow from the genes that are most like it in the other layers.

    With zeros there, the genes that a velocity model left unfitted would form modules of their own.
    """
    absent, tensor = np.isnan(tensor).all(axis=0), np.nan_to_num(tensor)
    for layer in np.flatnonzero(absent.any(axis=0)):
        complete = ~absent.any(axis=0)
        guides = complete if complete.any() else np.arange(len(complete)) != layer
        points, lacking = leading_components(tensor[:, :, guides].transpose(1, 0, 2), rng, run), absent[:, layer]
        weights = interpolation(points[lacking], points[~lacking], run)
        tensor[:, lacking, layer] = (weights @ tensor[:, ~lacking, layer].T).T
    return tensor


def _module_space(
    tensor: NDArray, genes: NDArray, folders: NDArray, rng: np.random.Generator
) -> Callable[[NDArray], NDArray]:
    """Return a function from scores to the principal components of their averages over folders of `genes`."""
    weights = np.sqrt(np.bincount(folders), dtype=np.float32)[:, None]

    def averages(scores: NDArray) -> NDArray:
        by_layer = [group_means(folders, np.nan_to_num(layer[genes])) * weights for layer in scores.T]
        return np.vstack(by_layer).T

    loadings = fit_leading(averages(tensor), rng).loadings
    return lambda scores: averages(scores) @ loadings


def _all_cells(
    layers: Mapping[str, Matrix],
    scalings: Mapping[str, Scaling],
    space: Callable[[NDArray], NDArray],
    rows: NDArray,
    tree: Tree,
    score: NDArray,
    run: Runtime,
) -> tuple[Tree, NDArray]:
    """Extend the tree and score of the sampled `rows`: other cells join the finest folder with the nearest mean."""
    matrices = [layers[name] for name in scalings]
    matrices.insert(0, row_numbers(matrices[0]))
    points = map_blocks(lambda *blocks: space(scaled_tensor(scalings, *blocks)), matrices, run, "placing cells")
    finest = tree.levels[:, -1]
    folders = nearest(points, group_means(finest, points[rows]), 1, run).neighbors[:, 0]
    folders[rows] = finest
    member = np.unique(finest, return_index=True)[1]
    return Tree(tree.levels[member[folders]]), interpolation(points, points[rows], run) @ score


def _ordered(tree: Tree, score: NDArray, n_clusters: int, included: NDArray) -> Ordered:
    """Sort a tree on the `included` items; the others come last."""
    tree, rank = tree.sorted_by(score)
    levels, ranks = np.full((len(included), tree.levels.shape[1]), -1), len(rank) - 1 + np.cumsum(~included)
    levels[included], ranks[included] = tree.levels, rank
    return Ordered(levels, levels[:, tree.level_with(n_clusters)], ranks)


def _varying(tensor: NDArray, names: list[str], n_gene_clusters: int) -> NDArray:
    """Mark the genes that differ between cells in some layer."""
    varies = np.fmax.reduce(tensor, axis=0) > np.fmin.reduce(tensor, axis=0)
    if not (useful := varies.any(axis=0)).all():
        msg = f"Layer {names[useful.argmin()]!r} is NaN or the same in all cells. Leave it out of `layers`."
        raise ValueError(msg)
    if (n_varying := varies.any(axis=1).sum()) < n_gene_clusters:
        msg = f"`n_clusters` asks for {n_gene_clusters} clusters of genes, but only {n_varying} genes vary."
        raise ValueError(msg)
    return varies.any(axis=1)


def organize(
    layers: Layers,
    n_clusters: tuple[int, int],
    time: NDArray | None,
    rng: np.random.Generator,
    run: Runtime,
    *,
    n_iter: int,
    k: int,
    per_gene: bool,
) -> tuple[Ordered, Ordered]:
    """Return the trees of the cells and of the genes.

    Cells are lined up by their `time`, else along the velocities, else by their first diffusion coordinate.
    Genes are lined up by where among those cells they are on.
    """
    names, (n_cells, n_genes) = list(layers.matrices), next(iter(layers.matrices.values())).shape
    size = np.clip(SAMPLE_VALUES // (n_genes * len(names)), FEWEST_SAMPLED, N_ANCHORS)
    rows = sample_rows(n_cells, int(size), rng)
    scores, scalings = layers.sample(rows, run, per_gene=per_gene)
    varying = _varying(scores, names, n_clusters[1])
    tensor = _filled(scores[:, varying], rng, run)
    cells, genes = coupled_axes(tensor, n_clusters, rng, run, n_iter=n_iter, k=k)

    expression = tensor[:, :, names.index(layers.expression or names[0])]
    if time is None and layers.velocities and layers.expression is not None:
        velocities = np.nan_to_num(scores[:, varying, names.index(layers.velocities[0])])
        score = flow_potential(expression, velocities, k, rng, run)
    else:
        score = cells.coordinates[:, 0]
    tree = cells.tree
    if len(rows) < n_cells:
        space = _module_space(scores, varying, genes.tree.levels[:, -1], rng)
        tree, score = _all_cells(layers.matrices, scalings, space, rows, tree, score, run)
    by_cell = _ordered(tree, score if time is None else time, n_clusters[0], np.ones(n_cells, dtype=bool))
    peaks = peak_places(expression, cells.tree.levels[:, -1], by_cell.rank[rows])
    return by_cell, _ordered(genes.tree, peaks, n_clusters[1], varying)
