"""What cells at rest would show in their unspliced counts. Velocity is the remainder.

At rest a gene's unspliced counts are `ratio * spliced + background`, and each cell scales the two terms in its own way.
Labelled RNA fits the same model, with the total counts as spliced and the new ones as unspliced.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import diffused, divide, dot, exact_product, undirected_walk
from ..compute.sparse import sparse_product
from ..expression.components import Reduction, fit_geometry
from ..expression.values import COUNTS
from ..graph.neighbors import nearest

FITTING_CELLS = 2000
MIN_GENES = 10
MIN_SPLICED, MIN_UNSPLICED = 0.05, 0.02  # mean molecules per cell
N_COMPONENTS = 40
OVERDISPERSION = 0.2
CONTRAST_STEPS = 16
TIP_SHARE = 0.35


class Remainder(NamedTuple):
    """What rest does not explain in some cells: `values` (n, genes), in units of the counts' `noise`.

    `expected` are the unspliced counts at rest, and `coordinates` (n, d) the cells' principal components.
    """

    values: NDArray
    noise: NDArray
    expected: NDArray
    coordinates: NDArray

    def pooled(self, weights: sp.csr_matrix) -> "Remainder":
        """Average the cells by `weights` (pools, n)."""
        return Remainder(*(sparse_product(weights, values) for values in self))


@dataclass(frozen=True)
class RestingModel:
    """A line for each of the `genes`, and what is needed to take technical effects out of its residuals.

    `geometry` gives the principal components of these genes. `contrast` (m,) is how much further from the average cell
    the unspliced counts lie than the spliced, in the wide surroundings of the `landmarks` (m, d). `response`
    (d, genes) is the regression of the remainder on the components.
    """

    geometry: Reduction
    ratio: NDArray
    background: NDArray
    mean_unspliced: NDArray
    landmarks: NDArray
    contrast: NDArray
    response: NDArray

    @property
    def genes(self) -> NDArray:
        """The columns that have enough counts to be modelled."""
        return self.geometry.columns

    def remainder(self, spliced: NDArray, unspliced: NDArray) -> Remainder:
        """Return what rest does not explain in rows of neighbour averages."""
        return self._without_contrast(*self._residual(spliced, unspliced))

    def _without_contrast(self, residual: Remainder, terms: NDArray) -> Remainder:
        """Take out what each cell's own scaling of the `terms` explains.

        Ambient RNA dulls the contrast of the spliced counts, by an amount that differs between cells of one state.
        Motion changes the contrast too, but smoothly. So a cell keeps the contrast of its wide surroundings.
        """
        closeness = 2 * residual.coordinates.astype(np.float64) @ self.landmarks.T - dot(self.landmarks, self.landmarks)
        gram, products = _normal_equations(residual.values, terms)
        excess = _solve(gram, products)[:, 2] - self.contrast[closeness.argmax(axis=1)]
        scaling = _solve(gram[:, :2, :2], products[:, :2] - excess[:, None] * gram[:, :2, 2])
        coefficients = np.vstack([scaling.T, excess]) * residual.values.any(axis=1)
        return residual._replace(values=residual.values - np.einsum("tn,tng->ng", coefficients, terms))

    def velocities(self, spliced: NDArray, unspliced: NDArray) -> NDArray:
        """Return the velocities of all columns, in units of unspliced counts; those outside `genes` are zero.

        A line fitted to a gene that only rises takes up part of its motion, which would turn the tips of a trajectory
        back. Subtracting the transposed `response` would make the direction the same for any slope of the line, as in
        `votes.phase_turning`, but overshoots in some trees. So only a share of it is subtracted.
        """
        remainder, loadings = self.remainder(spliced, unspliced), self.geometry.loadings
        correction = exact_product(remainder.coordinates, (loadings @ (TIP_SHARE * self._tip_correction())).T)
        correction *= remainder.values.any(axis=1, keepdims=True)
        velocities = np.zeros(spliced.shape, np.float32)
        velocities[:, self.genes] = (remainder.values - correction) * remainder.noise
        return velocities

    def own_remainder(self, spliced: NDArray, unspliced: NDArray, smoothed: NDArray) -> NDArray:
        """Return the residuals (n, d) of single cells' counts among the components, free of other cells' noise."""
        spliced, unspliced, smoothed = (m.take(self.genes, axis=1) for m in (spliced, unspliced, smoothed))
        expected, noise = (
            self.ratio * spliced + self.background,
            _noise(self.ratio * smoothed + self.background, self.mean_unspliced),
        )
        return (_captured_alike(unspliced, expected, self.mean_unspliced) - expected) / noise @ self.geometry.loadings

    def heading(self, remainder: Remainder, share: float = 1) -> NDArray:
        """Return the direction (n, d) of motion among the components, with a `share` of the tips' correction."""
        loadings = self.geometry.loadings
        return remainder.values @ loadings - share * remainder.coordinates @ self._tip_correction().T

    def _tip_correction(self) -> NDArray:
        """Return the response (d, d) among the components, without those that hardly rise above the noise."""
        variance = self.landmarks.var(axis=0)
        return (self.response @ self.geometry.loadings) * divide(variance, variance + 4 * variance.min())[:, None] ** 2

    def _residual(self, spliced: NDArray, unspliced: NDArray) -> tuple[Remainder, NDArray]:
        """Return the plain residual, and the terms (3, n, genes) that a cell can scale: both of rest, and contrast."""
        loadings = self.geometry.loadings
        coordinates = exact_product(self.geometry.gene_positions(spliced), loadings)
        spliced, unspliced = (m.take(self.genes, axis=1).astype(np.float32, copy=False) for m in (spliced, unspliced))
        terms = np.empty((3, len(spliced), len(self.genes)), np.float32)
        expected = np.multiply(self.ratio, spliced, out=terms[0]) + self.background
        residual = _captured_alike(unspliced, expected, self.mean_unspliced) - expected
        residual *= unspliced.any(axis=1, keepdims=True)
        noise = _noise(expected, self.mean_unspliced)
        terms[0] /= noise
        np.divide(self.background, noise, out=terms[1])
        terms[2] = exact_product(coordinates, loadings.T)
        return Remainder(residual / noise, noise, expected, coordinates), terms


def _noise(expected: NDArray, mean_unspliced: NDArray) -> NDArray:
    """Return the negative binomial s.d. It must not depend on the observed counts, or it would skew the residuals."""
    level = np.maximum(expected, 0) + 0.1 * mean_unspliced
    return np.sqrt(level * (1 + OVERDISPERSION * level))


def _captured_alike(unspliced: NDArray, expected: NDArray, mean_unspliced: NDArray) -> NDArray:
    """Scale each cell's unspliced counts to the expected total, in which every gene has about the same say."""
    weights = 1 / (mean_unspliced + 0.1)
    return unspliced * divide(dot(expected, weights), dot(unspliced, weights))[:, None]


def _normal_equations(values: NDArray, terms: Sequence[NDArray] | NDArray) -> tuple[NDArray, NDArray]:
    """Return those of each row of `values` on the same row of the `terms`: (n, p, p) and (n, p)."""
    gram = np.empty((len(values), len(terms), len(terms)), np.float32)
    for first, second in combinations_with_replacement(range(len(terms)), 2):
        gram[:, first, second] = gram[:, second, first] = dot(terms[first], terms[second])
    return gram, np.column_stack([dot(term, values) for term in terms])


def _solve(gram: NDArray, products: NDArray, ridge: float = 1e-4) -> NDArray:
    """Solve many small least-squares problems, from their normal equations (n, p, p) and (n, p)."""
    damped = gram.astype(np.float64) + np.eye(gram.shape[1]) * (ridge * gram + 1e-20)
    return np.linalg.solve(damped, products[..., None])[..., 0].astype(np.float32)


def _regress_rows(values: NDArray, *terms: NDArray, ridge: float = 1e-4) -> NDArray:
    """Return the coefficients (terms, rows) of each row of `values` on the same row of the `terms`."""
    return _solve(*_normal_equations(values, np.broadcast_arrays(values, *terms)[1:]), ridge).T


def _fit_lines(spliced: NDArray, unspliced: NDArray) -> tuple[NDArray, NDArray]:
    """Fit each gene's ratio and background, in turns with each cell's scaling of them."""
    mean, one = unspliced.mean(axis=0), np.ones(1, np.float32)
    expected = np.broadcast_to(mean, unspliced.shape)
    for _ in range(2):
        scaled = _captured_alike(unspliced, expected, mean)
        ratio, background = _regress_rows(scaled.T, spliced.T, one)
        expected = ratio * spliced + background
    # Scaling a cell to its depth scales its background too, which has nothing to do with its expression.
    scaled, noise = _captured_alike(unspliced, expected, mean), _noise(expected, mean)
    gains = 1 + _regress_rows((scaled - expected) / noise, ratio * spliced / noise, background / noise, ridge=0.01)
    ratio, background = _regress_rows(scaled.T, spliced.T * gains[0], gains[1])
    return ratio, background


def _wide_contrast(residual: NDArray, terms: NDArray, walk: sp.csr_matrix) -> NDArray:
    """Average the cells' coefficients of the contrast over many steps of the `walk`, each by its precision."""
    gram, products = _normal_equations(residual, terms)
    own = _solve(gram, products)[:, 2]
    precision = np.maximum(gram[:, 2, 2] - dot(_solve(gram[:, :2, :2], gram[:, :2, 2]), gram[:, :2, 2]), 0)
    sums = diffused(walk, np.column_stack([own * precision, precision]), CONTRAST_STEPS)
    return divide(sums[:, 0], sums[:, 1]).astype(np.float32)


def fit_resting_model(spliced: NDArray, unspliced: NDArray) -> tuple[RestingModel, NDArray, Remainder] | None:
    """Fit the model to a sample of neighbour averages. Return it, the rows that have counts, and their remainder.

    Return `None` if too few genes have enough counts.
    """
    cells = np.flatnonzero(spliced.any(axis=1) & unspliced.any(axis=1))
    if len(cells) < 3:
        return None
    spliced, unspliced = spliced[cells], unspliced[cells]
    expressed = (spliced.mean(axis=0) > MIN_SPLICED) & (unspliced.mean(axis=0) > MIN_UNSPLICED)
    genes = np.flatnonzero(expressed & (np.ptp(spliced, axis=0) > 0))
    if len(genes) < MIN_GENES:
        return None
    geometry = fit_geometry(spliced, genes, COUNTS, seed=0, n_axes=N_COMPONENTS)
    coordinates = exact_product(geometry.gene_positions(spliced), geometry.loadings)
    walk = undirected_walk(nearest(coordinates, coordinates, int(np.clip(len(cells) // 6, 2, 24))).matrix())

    # Noise in the spliced counts would flatten the lines, so they are fitted to wider averages.
    pools = walk[:: max(1, len(cells) // 600)]
    pooled = [pools @ m.take(geometry.columns, axis=1).astype(np.float32, copy=False) for m in (spliced, unspliced)]
    unset = np.empty(0)
    model = RestingModel(geometry, *_fit_lines(*pooled), pooled[1].mean(axis=0), coordinates, unset, unset)

    residual, terms = model._residual(spliced, unspliced)
    model = replace(model, contrast=_wide_contrast(residual.values, terms, walk))
    remainder, centred = model._without_contrast(residual, terms), coordinates - coordinates.mean(axis=0)
    response = divide(centred.T @ remainder.values, dot(centred.T, centred.T)[:, None])
    return replace(model, response=response), cells, remainder
