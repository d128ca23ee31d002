"""Partition trees, and the earth mover's metric that their multiscale averages define."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

from ..compute.arrays import group_means, membership, row_normalized, row_sums
from ..compute.runtime import Runtime
from ..graph.anchors import choose_anchors

MOST_FOLDERS = 128  # finer folders average too few items to remove noise, and make the metric slow


@dataclass(frozen=True)
class Tree:
    """Nested partitions: `levels` (n, depth) holds each item's folder, coarse to fine, without the root."""

    levels: NDArray

    def level_with(self, n_folders: int) -> int:
        """Find the level that has this many folders."""
        return int(np.argmax(self.levels.max(axis=0) + 1 == n_folders))

    def filters(self) -> tuple[sp.csr_matrix, NDArray]:
        """Return the matrix (folders, n) that averages over each folder, the root included, and each one's weight.

        The weight is the folder's share of the items, so that every level counts equally.
        """
        members = sp.vstack([membership(level) for level in (np.zeros(len(self.levels), int), *self.levels.T)])
        return row_normalized(members), row_sums(members) / len(self.levels)

    def sorted_by(self, score: NDArray) -> tuple[Self, NDArray]:
        """Line up the items by `score` as far as that keeps folders together.

        Return the tree with its folders numbered in that order, and each item's rank.
        """
        keys = [key for level in self.levels.T for key in (group_means(level, score)[level], level)]
        order = np.lexsort([score, *keys[::-1]])
        rank = np.argsort(order)
        return type(self)(np.column_stack([pd.factorize(level[order])[0][rank] for level in self.levels.T])), rank


def _level_sizes(n_items: int, n_clusters: int) -> list[int]:
    """Halve and double the number of clusters; a short axis goes down to single items."""
    finest = min(n_items, MOST_FOLDERS)
    sizes = np.ceil(n_clusters * 2.0 ** np.arange(-12, 9)).astype(int)
    return sorted({n_clusters, *np.minimum(sizes[(sizes > 1) & (sizes <= MOST_FOLDERS)], finest).tolist()})


def partition_tree(points: NDArray, n_clusters: int, rng: np.random.Generator, run: Runtime) -> Tree:
    """Merge the rows bottom-up by Ward's rule, and keep some levels, one of them with exactly `n_clusters` folders."""
    if len(points) == 1:
        return Tree(np.zeros((1, 1), dtype=int))
    anchors = choose_anchors(points, rng, run)
    merges = linkage(anchors.centroids(points), "ward")
    merges[:, 2] = np.arange(1, len(merges) + 1)  # tied heights would leave a cut short of folders
    cuts = [fcluster(merges, len(merges) + 1 - size, "distance") - 1 for size in _level_sizes(len(points), n_clusters)]
    return Tree(np.column_stack(cuts)[anchors.home].astype(int))


def tree_averages(slices: NDArray, rows: Tree, columns: Tree) -> tuple[NDArray, NDArray]:
    """Average each of the `slices` (n, a, b) over every pair of a folder of `rows` and one of `columns`.

    Return the averages (n, pairs) and their weights (pairs,). The bi-tree distance between two slices is the weighted
    sum of the absolute differences of their averages.
    """
    (row_filters, row_weights), (column_filters, column_weights) = rows.filters(), columns.filters()
    averages = np.stack([(row_filters @ slices[:, :, b].T).T for b in range(slices.shape[2])], axis=2)
    averages = averages.reshape(-1, slices.shape[2]) @ column_filters.toarray().T
    return averages.reshape(len(slices), -1), np.outer(row_weights, column_weights).ravel()
