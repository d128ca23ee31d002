"""The genes behind the arrows, and those that lead to a fate."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import divide, dot, edge_matrix, norm, sample_rows, unit
from ..compute.blocks import take_rows
from ..compute.runtime import Runtime
from ..expression.components import Reduction, unreduced
from ..expression.values import read_values
from ..graph.edges import graph_from_matrix
from .cellflow import CellFlow
from .cells import VelocityData

CENTERS, FATE_CELLS = 300, 4000
TIME_DEGREE = 3


def _comparable(data: VelocityData, rows: NDArray, run: Runtime) -> tuple[Reduction, NDArray]:
    """Read the positions of some rows, and the way to put them on a log scale if they are counts."""
    positions, *raw = take_rows([each for each in (data.positions, data.unsmoothed) if each is not None], rows, run)
    held = read_values(positions, data.hints, beside=next(iter(raw), None))
    return unreduced(positions, np.arange(positions.shape[1]), held), np.nan_to_num(positions)


def arrow_drivers(
    data: VelocityData, flow: CellFlow, transitions: sp.csr_matrix, cells: NDArray, run: Runtime
) -> tuple[NDArray, NDArray]:
    """Return each gene's signed share (genes,) in the arrows of some `cells`, and its mean change along them.

    A gene carries an arrow as far as it changes along it, over the cell's neighbours, and its velocity says so too.
    """
    centers = cells[sample_rows(len(cells), CENTERS, np.random.default_rng(0))]
    neighbors = graph_from_matrix(transitions, 1, centers).neighbors
    along = dot(unit(flow.positions[neighbors] - flow.positions[centers, None]), unit(flow.arrows[centers])[:, None])
    rows, places = np.unique([*centers, *neighbors.ravel()], return_inverse=True)
    scale, positions = _comparable(data, rows, run)
    slopes = (along - along.mean(axis=1, keepdims=True)) / neighbors.shape[1]
    changes = edge_matrix(places[len(centers) :].reshape(neighbors.shape), slopes, len(rows)) @ scale.gene_positions(
        positions
    )

    rates = scale.gene_velocities(positions[places[: len(centers)]], take_rows([data.velocities], centers, run)[0])
    rates = divide(rates, np.sqrt(np.mean(rates**2, axis=0)) + 0.1 * np.sqrt(np.mean(rates**2))) * data.flow_genes
    weights = np.asarray(flow.confidence)[centers]
    carried = np.maximum(weights @ (changes * rates), 0)
    change = divide(weights @ changes, weights.sum())
    return np.sign(change) * divide(carried, carried.sum()), change


def fate_drivers(
    data: VelocityData, chance: NDArray, time: NDArray, cells: NDArray, run: Runtime
) -> tuple[NDArray, NDArray]:
    """Return each gene's correlation with the `chance` (n,) of a fate among cells of equal `time`, and its slope.

    Genes that all late cells share, whatever their fate, thus count for nothing.
    """
    rows = cells[sample_rows(len(cells), FATE_CELLS, np.random.default_rng(0))]
    scale, positions = _comparable(data, rows, run)
    trends = np.linalg.svd(np.vander(time[rows], TIME_DEGREE + 1), full_matrices=False)[0].astype(np.float32)
    genes, fate = (values - trends @ (trends.T @ values) for values in (scale.gene_positions(positions), chance[rows]))
    return divide(fate @ genes, norm(genes.T) * norm(fate)), divide(fate @ genes, fate @ fate)
