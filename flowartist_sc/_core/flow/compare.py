"""Whether two conditions move differently from the same states.

Cells are compared within small patches of expression, so that a change in which states are common counts for nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ..compute.arrays import divide, dot, group_means, membership, row_sums, sample_rows, unit
from ..compute.blocks import take_rows
from ..compute.runtime import Runtime
from ..expression.components import fit_flow
from ..expression.values import read_values
from ..graph.neighbors import nearest
from .cells import VelocityData, flow_columns
from .significance import p_values

SAMPLED_CELLS = 8000
PATCH_CELLS = 12  # of the rarer condition
MOST_PATCHES = 60
TANGENT_CELLS = 40
N_PERMUTATIONS = 999
NOISE_ALLOWANCE = 3  # or chance would mark a few patches of every map


class Comparison(NamedTuple):
    """The `angle` in degrees, the second condition's `speed_ratio` to the first, and the `pvalue`.

    Each cell has the `difference` in its patch: 0 for none, 1 for opposite flows, and NaN if one condition is absent.
    """

    angle: float
    speed_ratio: float
    pvalue: float
    difference: NDArray


def balanced_sample(strata: NDArray, rng: np.random.Generator) -> NDArray:
    """Draw about equally many cells (ascending) from each of the `strata` (n,), and none from -1."""
    order = rng.permutation(np.flatnonzero(strata >= 0))
    order = order[np.argsort(strata[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:SAMPLED_CELLS]])


def _along_the_data(rates: NDArray, states: NDArray, run: Runtime) -> NDArray:
    """Keep of each cell's noisy `rates` what lies along the few axes on which its neighbours spread."""
    around = states[nearest(states, states, min(TANGENT_CELLS, len(states)), run).neighbors]
    around -= around.mean(axis=1, keepdims=True)
    spread = around.transpose(0, 2, 1) @ around
    spread = spread @ spread  # its square stands in for a projection on the leading axes
    return divide(dot(spread, rates[:, None]), np.einsum("ndd->n", spread)[:, None])


def states_and_rates(data: VelocityData, rows: NDArray, run: Runtime) -> tuple[NDArray, NDArray]:
    """Return the components of some cells' expression, and of their velocities.

    Averages over neighbours mix the conditions, so of our own estimate each cell gives its own counts' remainder.
    """
    (positions,), splicing = take_rows([data.positions], rows, run), data.splicing
    if splicing and splicing.raw:
        geometry, (spliced, unspliced) = splicing.model.geometry, take_rows(splicing.raw, rows, run)
        states = geometry.gene_positions(positions) @ geometry.loadings
        rates = _along_the_data(splicing.model.own_remainder(spliced, unspliced, positions), states, run)
    else:
        velocities, *raw = take_rows(
            [each for each in (data.velocities, data.unsmoothed) if each is not None], rows, run
        )
        held = read_values(positions, data.hints, beside=next(iter(raw), None))
        columns = flow_columns(positions, velocities, rows, data.flow_genes, held.kind)
        flow = fit_flow(positions, velocities, columns, held, balance=True, seed=0)
        states = flow.gene_positions(positions) @ flow.loadings
        rates = (flow.gene_velocities(positions, velocities) * flow.weights) @ flow.loadings
    if data.near.representation is not None:
        states = take_rows([data.near.representation], rows, run)[0]
    return states.astype(np.float64), rates.astype(np.float64)


def _patches(states: NDArray, is_second: NDArray, rng: np.random.Generator) -> NDArray:
    """Cluster the cells by a few rounds of k-means, which never sees their conditions."""
    n_patches = int(np.clip(np.bincount(is_second, minlength=2).min() // PATCH_CELLS, 1, MOST_PATCHES))
    centers = states[sample_rows(len(states), n_patches, rng)]
    for _ in range(3):
        patches = np.unique(cdist(states, centers).argmin(axis=1), return_inverse=True)[1]
        centers = group_means(patches, states)
    return patches


def _cell_pvalue(residuals: NDArray, is_second: NDArray, patches: NDArray, rng: np.random.Generator) -> float:
    """Shuffle the conditions within each patch."""
    squares = np.zeros(1 + N_PERMUTATIONS)
    for patch in np.unique(patches):
        labels = is_second[patches == patch].astype(np.float32)
        shuffled = np.vstack([labels, rng.permuted(np.tile(labels, (N_PERMUTATIONS, 1)), axis=1)])
        sums = (shuffled - labels.mean()) @ unit(residuals[patches == patch]).astype(np.float32)
        squares += divide(dot(sums, sums), labels.var() * len(labels))
    return float(p_values(squares[None])[0])


def _sample_pvalue(
    residuals: NDArray, is_second: NDArray, patches: NDArray, samples: NDArray, rng: np.random.Generator
) -> float:
    """Shuffle the conditions among the samples, each of which has one mean in every patch."""
    _, firsts, samples = np.unique(samples, return_index=True, return_inverse=True)
    labels, n_patches = is_second[firsts].astype(float), patches.max() + 1
    means = group_means(samples * n_patches + patches, residuals, len(labels) * n_patches).reshape(len(labels), -1)
    shuffled = np.vstack([labels, rng.permuted(np.tile(labels, (N_PERMUTATIONS, 1)), axis=1)]) - labels.mean()
    return float(p_values(dot(shuffled @ (means @ means.T), shuffled)[None])[0])


def compare(
    states: NDArray, rates: NDArray, is_second: NDArray, samples: NDArray | None, rng: np.random.Generator
) -> Comparison:
    """Compare the `rates` (n, d) of the cells that are in the second condition with those of the rest."""
    patches = _patches(states, is_second, rng)
    sides = [membership(np.where(is_second == side, patches, -1), patches.max() + 1) for side in (False, True)]
    counts, sums = np.array([row_sums(side) for side in sides]), np.array([side @ rates for side in sides])
    meet = counts.min(axis=0) >= 2
    if not meet.any():
        return Comparison(np.nan, np.nan, np.nan, np.full(len(rates), np.nan))
    # Products of a cell with itself are left out, or its noise would pass for speed.
    own = np.array([side @ dot(rates, rates) for side in sides])
    first, second = divide(dot(sums, sums) - own, counts * (counts - 1))
    shared = divide(dot(sums[0], sums[1]), counts.prod(axis=0))
    noise = divide(divide(own, counts) - [first, second], counts).sum(axis=0)  # of the gap between the two means
    excess = first + second - 2 * shared - NOISE_ALLOWANCE * noise
    difference = np.sqrt(divide(excess, 2 * (first + second) * (first + second > 0)).clip(0, 1))

    weights = meet * counts.prod(axis=0) / counts.sum(axis=0)
    first, second, shared = max(weights @ first, 0), max(weights @ second, 0), weights @ shared
    angle = np.degrees(np.arccos(np.clip(shared / np.sqrt(first * second), -1, 1))) if first and second else np.nan
    residuals = rates - group_means(patches, rates)[patches]
    pvalue = (
        _cell_pvalue(residuals, is_second, patches, rng)
        if samples is None
        else _sample_pvalue(residuals, is_second, patches, samples, rng)
    )
    return Comparison(
        angle, np.sqrt(second / first) if first else np.nan, pvalue, np.where(meet, difference, np.nan)[patches]
    )
