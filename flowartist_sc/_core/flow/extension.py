"""Carry what is known of a sample of cells to all, so that no pass over the genes is needed for the rest."""

import numpy as np
from numpy.typing import NDArray

from ..compute.runtime import Runtime
from ..expression.scores import FlowSpace, Scores
from ..graph.anchors import Anchors, attach


def regressed(basis: NDArray, cells: NDArray, values: NDArray) -> NDArray:
    """Predict for all rows of the `basis` (n, b) the `values` of some `cells`, by least squares."""
    mean, center = values.mean(axis=0), basis[cells].mean(axis=0)
    slopes = np.linalg.lstsq(basis[cells] - center, values - mean, rcond=1e-4)[0].astype(np.float32)
    return basis @ slopes + (mean - center @ slopes)


def extended(
    positions: Scores, flow: FlowSpace, cells: NDArray, averaged: NDArray, run: Runtime
) -> tuple[Scores, FlowSpace, Anchors]:
    """Extend the smoothed `positions` and the `flow` of some `cells`, which become the anchors.

    Averaging over neighbours and projecting nearly commute, so positions follow from the `averaged` components (n, d)
    of the unsmoothed counts. Velocities are interpolated.
    """
    anchors = attach(averaged, cells, run)
    z_scores, total = (None if column is None else anchors.weights @ column for column in positions[1:])
    heading, speed, signature = (anchors.weights @ column for column in flow[1:])
    return (
        Scores(regressed(averaged, cells, positions.values), z_scores, total),
        FlowSpace(regressed(averaged, cells, flow.positions), heading, speed, signature),
        anchors,
    )
