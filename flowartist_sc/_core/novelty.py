"""How unlike the reference new cells are, once they are read at its depth."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .arrays import edge_matrix, exact_product, norm
from .model import Model, borrowing_weights, comparable
from .neighbors import nearest
from .projection import Reduction, project
from .runtime import Runtime
from .spaces import EXPRESSION, phase_points
from .values import Values

UNUSUAL = 0.99  # novelty is measured against this quantile of the reference's own cells
GROUP_CELLS = 30
MOST_GROUPS = 500


def at_reference_depth(
    model: Model, reductions: Mapping[str, Reduction], samples: Mapping[str, NDArray], run: Runtime
) -> dict[str, Reduction]:
    """Correct the gains of normalised counts by the totals of the nearest reference cells.

    Totals over some genes differ between cell types, so the mean of the whole reference is only a first guess.
    """
    corrected = dict(reductions)
    for name in EXPRESSION:
        reduction = reductions.get(name)
        if reduction is None or not reduction.log or reduction.equalize_depth:
            continue
        if f"{name}_total" in model.anchors:
            parts = project({name: samples[name]}, {name: reduction}, run)
            twins = nearest(parts[name], model.anchors[name], 1, run).neighbors[:, 0]
            share = reduction.mean_counts.sum() / model.reductions[name].mean_counts.sum()
            ratios = share * model.anchors[f"{name}_total"][twins] / np.maximum(parts[f"{name}_total"], 1e-30)
            gain, tolerance = reduction.gain * float(np.median(ratios)), 1.03
        else:  # format 1 has no totals
            gain, tolerance = reduction.gain, 1.5
        corrected[name] = replace(reduction, gain=1.0 if 1 / tolerance < gain < tolerance else gain)
    if "flow" in corrected:
        corrected["flow"] = replace(corrected["flow"], gain=corrected["positions"].gain)
    return corrected


def extra_noise(reductions: Mapping[str, Reduction], values: Mapping[str, Values]) -> float:
    """Return how much noisier than the reference's the new cells' counts are, for having fewer molecules."""
    depths = [(reductions[name], held.depth) for name, held in values.items() if held.depth]
    ratios = [reduction.mean_counts.sum() / reduction.molecule / depth for reduction, depth in depths]
    return float(np.sqrt(max([1, *ratios])))


def _spacing(known: NDArray, k: int, run: Runtime) -> float:
    return float(np.quantile(nearest(known, known, k + 1, run).lengths[:, -1], UNUSUAL)) + 1e-30


def cell_novelty(model: Model, parts: Mapping[str, NDArray], run: Runtime) -> NDArray:
    """How far each new cell lies from the reference, where 1 is as far as its most isolated cells lie from the rest.

    A foreign cell may express genes that are silent in the reference. The components miss those; its oddness does not.
    """
    shared = comparable(model, parts)
    known, k = phase_points(model.anchors, shared), min(5, len(model.anchors["graph"]) - 1)
    ratios = [nearest(phase_points(parts, shared), known, k, run).lengths[:, -1] / _spacing(known, k, run)]
    for name in (f"{name}_oddness" for name in shared if name in EXPRESSION):
        ratios.append(parts[name] / np.quantile(model.anchors[name], UNUSUAL))
    return np.max(ratios, axis=0)


def group_novelty(
    model: Model, parts: Mapping[str, NDArray], counts: NDArray, rows: NDArray, smoothed: Reduction, run: Runtime
) -> NDArray:
    """Rate in the same way the average of each cell's neighbours, from the unsmoothed `counts` of some `rows`.

    In single cells noise hides the difference between close relatives. The average is compared, by the reference's
    `smoothed` reduction, with that of the reference cells that its members resemble.
    """
    points = parts["unsmoothed"]
    if len(rows) < 2 * GROUP_CELLS:
        return np.zeros(len(points))
    centers = points[rows[:: 1 + len(rows) // MOST_GROUPS]]
    members = nearest(centers, points[rows], GROUP_CELLS, run).neighbors
    mean = edge_matrix(members, np.full(members.shape, 1 / GROUP_CELLS, np.float32), len(rows))
    every = replace(smoothed, columns=np.arange(len(smoothed.columns)), equalize_depth=False, gain=1.0)
    found = exact_product(every.gene_positions(mean @ smoothed.at_depth(counts)), smoothed.loadings)
    known = model.anchors["positions"]
    expected = mean @ (borrowing_weights(model, {"unsmoothed": points[rows]}, run) @ known)
    ratios = norm(found - expected) / _spacing(known, min(5, len(known) - 1), run)
    return ratios[nearest(points, centers, 1, run).neighbors[:, 0]]
