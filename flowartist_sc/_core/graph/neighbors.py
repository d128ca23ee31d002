"""Nearest neighbours: exact where that is cheap, otherwise among the cells of nearby clusters.

The search is matrix products in torch, so it compiles nothing, runs on a GPU, and brings no second OpenMP runtime.
benchmarks/stand_ins.py times it against scikit-learn's.
"""

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..compute.arrays import edge_matrix, row_slices, sample_rows, stack
from ..compute.runtime import SERIAL, Runtime
from .edges import Graph, nearest_first

TREE_DIMENSIONS = 6  # up to here a k-d tree wins
EXACT_CELLS = 6000
CANDIDATES = 3400  # cells that each cell is compared with
LEAF_SIZE = 192
BRANCHING = 48
BLOCK_PAIRS = 2**20
BLOCK_POINTS = 2**14


def _closest(queries: torch.Tensor, points: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the k closest points to each query and their distances, both (queries, k), nearest first."""
    center = queries.mean(dim=0)  # products of small numbers keep their precision
    queries, points = queries - center, points - center
    scores = torch.addmm(points.square().sum(dim=1), queries, points.T, alpha=-2)
    found = _smallest(scores, k)
    steps = points.index_select(0, found.ravel()).view(*found.shape, -1).sub_(queries[:, None])
    lengths, order = torch.linalg.vector_norm(steps, dim=2).sort(dim=1, stable=True)
    return found.gather(1, order), lengths


def _smallest(scores: torch.Tensor, k: int, fold: int = 8) -> torch.Tensor:
    """Columns of each row's k smallest scores. They lie in the k groups with the smallest minima, found far faster."""
    n_rows, n_columns = scores.shape
    width = n_columns // fold
    if width < 4 * k:
        return scores.topk(k, dim=1, largest=False, sorted=False).indices
    groups = _smallest(scores[:, : fold * width].view(n_rows, fold, width).amin(dim=1), k, fold)
    columns = torch.arange(n_columns, device=scores.device)
    members = (groups[:, None] + columns[: fold * width : width, None]).view(n_rows, -1)
    kept = torch.cat([members, columns[fold * width :].expand(n_rows, -1)], dim=1)
    return kept.gather(1, scores.gather(1, kept).topk(k, dim=1, largest=False, sorted=False).indices)


def nearest(queries: NDArray, points: NDArray, k: int, run: Runtime = SERIAL) -> Graph:
    """Find exactly the k rows of `points` nearest to each query."""
    if points.shape[1] <= TREE_DIMENSIONS:
        lengths, found = KDTree(points).query(queries, np.arange(1, k + 1), workers=run.n_threads)
        return Graph(found.astype(np.int32), lengths.astype(np.float32))
    if len(points) > max(BLOCK_POINTS, 4 * k):
        half = len(points) // 2
        first, second = nearest(queries, points[:half], k, run), nearest(queries, points[half:], k, run)
        both = np.hstack([first.neighbors, half + second.neighbors]), np.hstack([first.lengths, second.lengths])
        return nearest_first(*both, k)
    on_device = run.tensor(points)

    def search(rows: slice) -> tuple[NDArray, NDArray]:
        found, lengths = _closest(run.tensor(queries[rows]), on_device, k)
        return found.int().cpu().numpy(), lengths.cpu().numpy()

    return Graph(*run.map_rows(search, len(queries), "finding neighbours", max(64, BLOCK_PAIRS // len(points))))


def _assign(points: torch.Tensor, centers: torch.Tensor) -> torch.Tensor:
    return torch.addmm(centers.square().sum(dim=1), points, centers.T, alpha=-2).argmin(dim=1)


def _split(points: torch.Tensor, members: torch.Tensor) -> list[torch.Tensor]:
    """Divide `members` by a few rounds of k-means on a sample; they come in random order."""
    n_parts = min(BRANCHING, round(len(members) / LEAF_SIZE))
    sample = points[members[: 64 * n_parts]]
    origin = sample.mean(dim=0)
    sample = sample - origin
    centers = sample[:n_parts]
    for _ in range(5):
        belongs = torch.nn.functional.one_hot(_assign(sample, centers), n_parts).to(sample.dtype)
        centers = belongs.T @ sample / belongs.sum(dim=0).clamp(min=1)[:, None]
    labels = torch.cat([_assign(points[block] - origin, centers) for block in members.split(2**14)])
    parts = [part for part in members[labels.argsort(stable=True)].split(labels.bincount().tolist()) if len(part)]
    return parts if len(parts) > 1 else list(members.chunk(2))


def _leaves(points: torch.Tensor, rng: np.random.Generator, run: Runtime) -> list[torch.Tensor]:
    """Partition the rows into compact clusters of about `LEAF_SIZE`."""
    leaves, pending = [], [run.tensor(rng.permutation(len(points)))]
    while pending:
        parts = [part for parts in run.map(lambda rows: _split(points, rows), pending, "clustering") for part in parts]
        leaves += [part for part in parts if len(part) <= 2 * LEAF_SIZE]
        pending = [part for part in parts if len(part) > 2 * LEAF_SIZE]
    return leaves


def _nearest_by_leaves(points: NDArray, k: int, rng: np.random.Generator, run: Runtime) -> Graph:
    on_device = run.tensor(points)
    leaves = _leaves(on_device, rng, run)
    centers = torch.stack([on_device[leaf].mean(dim=0) for leaf in leaves])
    sizes = np.array([len(leaf) for leaf in leaves])

    def search(index: int) -> tuple[NDArray, NDArray]:
        queries = on_device[leaves[index]]
        # A leaf matters if it is nearly the closest for any member: a mixed leaf then searches near all its parts.
        squared = torch.cdist(queries[:32] - centers[index], centers - centers[index]).square()
        excess = (squared - squared.amin(dim=1, keepdim=True)).amin(dim=0)
        excess[index] = -1
        order = excess.argsort().cpu().numpy()
        enough = np.searchsorted(np.cumsum(sizes[order]), max(CANDIDATES, 8 * k)) + 1
        candidates = torch.cat([leaves[other] for other in order[:enough]])
        found, lengths = _closest(queries, on_device.index_select(0, candidates), k)
        return candidates[found].int().cpu().numpy(), lengths.cpu().numpy()

    neighbors, lengths = stack(run.map(search, range(len(leaves)), "finding neighbours"))
    original_order = torch.cat(leaves).argsort().cpu().numpy()
    return Graph(neighbors[original_order], lengths[original_order])


def distinct_rows(points: NDArray) -> tuple[NDArray, NDArray]:
    """Return the first of each set of equal rows, and for every row the place of its set among those."""
    directions = np.random.default_rng(0).normal(size=(points.shape[1], 4))
    sketch = np.concatenate([points[rows] @ directions for rows in row_slices(len(points), 2**14)])
    rounded = np.rint(sketch / (1e-6 * np.abs(sketch).max() or 1)).astype(np.int32)  # equal up to rounding error
    _, first, sets = np.unique(rounded.view("V16").ravel(), return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[sets]


def neighbor_graph(points: NDArray, k: int, rng: np.random.Generator, run: Runtime = SERIAL) -> Graph:
    """Link each row to its k nearest others. Duplicates count once, or a block of them would see only itself."""
    first, sets = distinct_rows(points)
    distinct = points if len(first) == len(points) else points[first]
    if len(distinct) < 2:
        msg = "All cells have the same position: there is nothing to map."
        raise ValueError(msg)
    k = min(k, len(distinct) - 1)
    if len(distinct) <= EXACT_CELLS or points.shape[1] <= TREE_DIMENSIONS:
        found = nearest(distinct, distinct, k + 1, run)
    else:
        found = _nearest_by_leaves(distinct, k + 1, rng, run)
    return Graph(first.astype(np.int32)[found.neighbors[sets, 1:]], found.lengths[sets, 1:])


def interpolation(queries: NDArray, points: NDArray, run: Runtime = SERIAL, k: int = 8) -> sp.csr_matrix:
    """Weights (queries, points) that carry values from `points` to `queries`: smoothly, and exactly at the points."""
    found = nearest(queries, points, min(k + 1, len(points)), run)
    relative = (found.lengths + 1e-30) / (found.lengths[:, -1:] + 1e-30)
    weights = (1 / np.maximum(relative, 1e-6) - 1) ** 2 + 1e-6
    return edge_matrix(found.neighbors, weights / weights.sum(axis=1, keepdims=True), len(points))


def probe(points: NDArray, k: int, rng: np.random.Generator, run: Runtime = SERIAL) -> tuple[NDArray, Graph]:
    """Return a few hundred rows and their k nearest others: enough to estimate an average over all."""
    rows = sample_rows(len(points), 512, rng)
    found = nearest(points[rows], points, min(k + 1, len(points)), run)
    return rows, Graph(found.neighbors[:, 1:], found.lengths[:, 1:])
