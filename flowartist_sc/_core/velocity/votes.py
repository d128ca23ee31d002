"""Whether the counts show motion, and which way.

A moving gene turns in its phase portrait, since unspliced counts lead spliced ones. Each gene has one vote, and a
null gives the votes random signs. Sums of votes have the real sum and then the nulls' along their last axis, so that
pooling cells pools the nulls too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.polynomial.chebyshev import poly2cheb
from numpy.typing import NDArray

from ..compute.arrays import diffused, divide, dot, exact_product, norm
from ..compute.blocks import map_blocks, take_rows
from ..compute.matrices import Derived, Matrix, dense
from ..compute.runtime import Runtime
from ..compute.sparse import sparse_product
from ..graph.anchors import Anchors
from ..graph.edges import Graph
from .resting import TIP_SHARE, Remainder, RestingModel, fit_resting_model

N_NULLS = 64
SHRINKAGE = 0.25
LOCAL_STEPS = 3
# Motion rises from none to certain between two z-scores: it must be clear after many steps, and present after fewer.
SHAPING_Z = {150: (2.3, 3.2), 20: (-0.3, 0.5)}
DRAWING_Z = {**SHAPING_Z, 150: (2.9, 3.7)}  # a line claims more than a layout does

# However many cells are pooled, the resting model is never exact. These errors are shares of the expected counts.
GENE_ERROR = 0.03  # each gene's own
SHARED_ERROR = 0.008  # one that pushes all genes the same way


@dataclass(frozen=True)
class Splicing:
    """Neighbour averages of the `spliced` and `unspliced` counts, and the `model` of what they would be at rest.

    It was fitted to the cells `fitted`, and left them the `remainder`. With `is_audit` the velocities are another
    tool's, and not this model's. Our own estimate keeps the `raw` counts at equal depth, if it had them.
    """

    spliced: Matrix
    unspliced: Matrix
    model: RestingModel
    fitted: NDArray
    remainder: Remainder
    is_audit: bool = False
    raw: Sequence[Matrix] = ()

    @property
    def matrices(self) -> list[Matrix]:
        """Both kinds of averages."""
        return [self.spliced, self.unspliced]

    @property
    def velocities(self) -> Matrix:
        """The model's velocities, not yet computed."""
        return Derived(partial(_velocities, self.model), self.matrices, self.spliced.shape[1])


def _velocities(model: RestingModel, spliced: Matrix, unspliced: Matrix) -> NDArray:
    return model.velocities(dense(spliced), dense(unspliced))


def fit_splicing(averages: Sequence[Matrix], rows: NDArray, samples: Sequence[NDArray]) -> Splicing | None:
    """Fit the resting model to `samples` of these `rows` of both `averages`; `None` if the counts are too sparse."""
    fit = fit_resting_model(samples[0], samples[1])
    return None if fit is None else Splicing(averages[0], averages[1], fit[0], rows[fit[1]], fit[2])


class MapMotion(NamedTuple):
    """Each cell's `own` votes (n, c), and the `support` (n, c) of its surroundings with its `null_covariance`.

    One neighbourhood rarely proves motion, so these only say which way. `motion` (n,), from 0 to 1, says whether the
    whole region around the cell has more of it than its nulls.
    """

    own: NDArray
    support: NDArray
    null_covariance: NDArray
    motion: NDArray


def random_signs(n_genes: int, n_nulls: int, rng: np.random.Generator) -> NDArray:
    """Return (genes, 1 + n_nulls) signs; the first column changes nothing."""
    signs = rng.choice(np.array([-1, 1], np.float32), (n_genes, 1 + n_nulls))
    signs[:, 0] = 1
    return signs


def phase_turning(model: RestingModel, remainder: Remainder, steps: NDArray) -> tuple[NDArray, NDArray]:
    """Return each gene's vote (n, c, genes) for motion along `steps` (n, c, d), and the model's error (n,) in the sum.

    With x a gene's expression less its mean and r its remainder, the vote is r dx - x dr: the area swept in the phase
    portrait. Adding any multiple of x to r leaves it the same, so a wrong ratio casts no vote. The error is a variance.
    """
    loadings, flat = model.geometry.loadings, steps.reshape(-1, steps.shape[2])
    expression_change, remainder_change = (
        (flat @ m).reshape(*steps.shape[:2], -1) for m in (loadings.T, model.response)
    )
    expression = exact_product(remainder.coordinates, loadings.T) * remainder.values.any(axis=1, keepdims=True)
    votes = expression_change * remainder.values[:, None]
    votes -= np.multiply(remainder_change, expression[:, None], out=remainder_change)
    expression_change *= (np.maximum(remainder.expected, 0) / remainder.noise)[:, None]
    own, shared = dot(expression_change, expression_change), np.abs(expression_change).sum(axis=2) ** 2
    return votes, (GENE_ERROR**2 * own + SHARED_ERROR**2 * shared).mean(axis=1)


def null_covariance(sums: NDArray) -> NDArray:
    """Return the covariance (n, c, c) of the nulls among `sums` (n, c, 1 + nulls).

    It is shrunk towards a sphere: across a thin branch both the sums and their nulls are tiny, and mean nothing.
    """
    covariance = (sums[..., 1:] @ sums[..., 1:].transpose(0, 2, 1)).astype(np.float64) / (sums.shape[2] - 1)
    variance = np.einsum("ncc->n", covariance) / sums.shape[1]
    return (1 - SHRINKAGE) * covariance + (SHRINKAGE * variance + 1e-200)[:, None, None] * np.eye(sums.shape[1])


def strengths(sums: NDArray, model_error: NDArray) -> NDArray:
    """Return the length (n, 1 + nulls) of the `sums` (n, c, 1 + nulls) in standard deviations of the null.

    Each null takes its best direction, as the real arrow does. Only the real sum has to exceed the model's error too.
    """
    covariance = null_covariance(sums)
    variance = np.einsum("ncc->n", covariance) / sums.shape[1]
    lengths = np.sqrt(np.einsum("ncm,ncm->nm", sums, np.linalg.inv(covariance) @ sums))
    lengths[:, 0] *= np.sqrt(variance / (variance + model_error))
    return lengths.astype(np.float32)


def _summed_votes(
    model: RestingModel, signs: NDArray, spliced: NDArray, unspliced: NDArray, gradients: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    remainder = model.remainder(spliced, unspliced)
    votes, error = phase_turning(model, remainder, gradients)
    own = dot(gradients, model.heading(remainder, TIP_SHARE)[:, None]) * remainder.values.any(axis=1, keepdims=True)
    return (votes.reshape(-1, len(signs)) @ signs).reshape(len(votes), -1), error, own.astype(np.float64)


def _powers(walk: sp.csr_matrix, values: NDArray, exponents: list[int]) -> list[NDArray]:
    """Return what so many steps of the `walk` make of the `values`. A Chebyshev series needs only about their root."""
    n_terms = int(3.2 * np.sqrt(max(exponents)))
    series = np.array([np.pad(poly2cheb(np.eye(n + 1)[n]), (0, n_terms))[:n_terms] for n in exponents], np.float32)
    previous = values.astype(np.float32)
    current, sums = sparse_product(walk, previous), [weight * previous for weight in series[:, 0]]
    for weights in series.T[1:]:
        sums = [total + weight * current if weight else total for total, weight in zip(sums, weights, strict=True)]
        previous, current = current, 2 * sparse_product(walk, current) - previous
    return sums


def regional_motion(walk: sp.csr_matrix, scores: NDArray, levels: Mapping[int, tuple[float, float]]) -> NDArray:
    """Rate from 0 to 1 how far the `scores` (m, 1 + nulls) in the wide region around each node exceed their nulls."""
    motion = np.ones(len(scores))
    for regional, bounds in zip(_powers(walk, scores, list(levels)), levels.values(), strict=True):
        z = divide(regional[:, 0] - regional[:, 1:].mean(axis=1), regional[:, 1:].std(axis=1))
        motion *= np.interp(z, bounds, [0, 1])
    return motion


def motion_on_map(splicing: Splicing, gradients: NDArray, graph: Graph, anchors: Anchors, run: Runtime) -> MapMotion:
    """Sum the votes along a map's axes, given the `gradients` (m, c, d) of the model's components at the anchors.

    Their averages draw on up to 120,000 cells, so the votes of further cells would add little.
    """
    model, n_axes = splicing.model, gradients.shape[1]
    signs = random_signs(len(model.genes), N_NULLS, np.random.default_rng(0))
    matrices = [*take_rows(splicing.matrices, anchors.cells, run), gradients]
    sums, error, own = map_blocks(partial(_summed_votes, model, signs), matrices, run, "weighing the evidence")

    walk = anchors.walk(graph)
    size = walk @ norm(sums)  # so that a few loud cells cannot speak for their surroundings
    sums = diffused(walk, divide(sums, size[:, None]), LOCAL_STEPS).reshape(len(size), n_axes, -1)
    error = walk @ divide(error, size**2)

    covariance = null_covariance(sums) + error[:, None, None] * np.eye(n_axes)
    by_anchor = (
        own,
        sums[..., 0],
        covariance.reshape(len(size), -1),
        regional_motion(walk, strengths(sums, error), DRAWING_Z),
    )
    own, support, covariance, motion = (anchors.weights @ values.astype(np.float64) for values in by_anchor)
    return MapMotion(own, support, covariance.reshape(-1, n_axes, n_axes), motion.clip(0, 1))
