"""New cells beside the reference: their depth, their likeliest label, and how unlike it they are."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..compute.arrays import edge_matrix, exact_product, norm
from ..compute.runtime import Runtime
from ..expression.components import Reduction
from ..expression.scores import EXPRESSION, Scores, View, project_view
from ..expression.values import Values
from ..graph.neighbors import nearest
from ..graph.phase_space import phase_points
from .model import Model

UNUSUAL = 0.99  # novelty is measured against this quantile of the reference's own cells
GROUP_CELLS, LABEL_CELLS = 30, 15
LABEL_REACH = 2  # in distances to its own last neighbour
MOST_GROUPS = 500


def at_reference_depth(model: Model, view: View, reduction: Reduction, sample: NDArray, run: Runtime) -> Reduction:
    """Correct the gain of normalised counts by the totals of the nearest reference cells.

    Totals over some genes differ between cell types, so the mean of the whole reference is only a first guess.
    """
    if not reduction.log or reduction.equalize_depth:
        return reduction
    known, gain, tolerance = model.anchors.views[view], reduction.gain, 1.5
    if known.total is not None:  # format 1 has none
        scores = project_view(sample, reduction, run, view)
        twins = nearest(scores.values, known.values, 1, run).neighbors[:, 0]
        share = reduction.mean_counts.sum() / model.reductions[view].mean_counts.sum()
        ratios = share * known.total[twins] / np.maximum(np.asarray(scores.total), 1e-30)
        gain, tolerance = gain * float(np.median(ratios)), 1.03
    return replace(reduction, gain=1.0 if 1 / tolerance < gain < tolerance else gain)


def nearest_label(positions: NDArray, known: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Return the commonest of the `labels` among the `known` cells nearest on the map, and its share; -1 for none.

    A known cell has no vote on a position that is much farther from it than its own neighbours are.
    """
    known, labels = known[labels >= 0], labels[labels >= 0]
    tree, ranks = KDTree(known), np.arange(min(LABEL_CELLS, len(known))) + 1
    distances, voters = tree.query(positions, ranks)
    votes = distances <= LABEL_REACH * tree.query(known, ranks[-1:])[0][voters, 0]
    found = labels[voters]
    agreeing = ((found[:, :, None] == found[:, None]) & votes[:, None]).mean(axis=2)
    return np.where(votes.any(axis=1), found[np.arange(len(found)), agreeing.argmax(axis=1)], -1), agreeing.max(axis=1)


def extra_noise(reductions: Mapping[View, Reduction], values: Mapping[View, Values]) -> float:
    """Return how much noisier than the reference's the new cells' counts are, for having fewer molecules."""
    depths = [(reductions[name], held.depth) for name, held in values.items() if held.depth]
    ratios = [reduction.mean_counts.sum() / reduction.molecule / depth for reduction, depth in depths]
    return float(np.sqrt(max([1, *ratios])))


def _spacing(known: NDArray, k: int, run: Runtime) -> float:
    return float(np.quantile(nearest(known, known, k + 1, run).lengths[:, -1], UNUSUAL)) + 1e-30


def cell_novelty(model: Model, views: Mapping[View, Scores], run: Runtime) -> NDArray:
    """How far each new cell lies from the reference, where 1 is as far as its most isolated cells lie from the rest.

    A foreign cell may express genes that are silent in the reference. The components miss those; z-scores do not.
    """
    shared, reference = model.comparable(views), model.anchors.views
    known, k = phase_points(reference, shared), min(5, len(model.anchors.confidence) - 1)
    ratios = [nearest(phase_points(views, shared), known, k, run).lengths[:, -1] / _spacing(known, k, run)]
    for view in shared.keys() & set(EXPRESSION):
        ratios.append(views[view].z_scores / np.quantile(np.asarray(reference[view].z_scores), UNUSUAL))
    return np.max(ratios, axis=0)


def group_novelty(
    model: Model, points: NDArray, counts: NDArray, rows: NDArray, smoothed: Reduction, run: Runtime
) -> NDArray:
    """Rate likewise the average of each cell's neighbours among the `points`, from the `counts` of some `rows`.

    In single cells noise hides the difference between close relatives. The average is compared, by the reference's
    `smoothed` reduction, with that of the reference cells that its members resemble.
    """
    if len(rows) < 2 * GROUP_CELLS:
        return np.zeros(len(points))
    centers = points[rows[:: 1 + len(rows) // MOST_GROUPS]]
    members = nearest(centers, points[rows], GROUP_CELLS, run).neighbors
    mean = edge_matrix(members, np.full(members.shape, 1 / GROUP_CELLS, np.float32), len(rows))
    every = replace(smoothed, columns=np.arange(len(smoothed.columns)), equalize_depth=False, gain=1.0)
    found = exact_product(every.gene_positions(mean @ smoothed.at_depth(counts)), smoothed.loadings)
    known = model.anchors.views["positions"].values
    expected = mean @ (model.borrowing_weights({"unsmoothed": Scores(points[rows])}, run) @ known)
    ratios = norm(found - expected) / _spacing(known, min(5, len(known) - 1), run)
    return ratios[nearest(points, centers, 1, run).neighbors[:, 0]]
