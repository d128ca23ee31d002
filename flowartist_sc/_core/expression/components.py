"""Principal components of genes, fitted on a sample of cells."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import divide, norm, sample_rows
from .faults import check_values
from .values import COORDINATES, Values

GEOMETRY_DIMENSIONS = 30
FLOW_DIMENSIONS = 64
GEOMETRY_GENES = 2000
SAMPLE_CELLS, SAMPLE_VALUES = (1000, 4000), 10**7


@dataclass(frozen=True)
class Reduction:
    """A linear map from some columns of a matrix to principal components, after log(`molecule` + x) if `log`.

    Counts are first brought to the total of `mean_counts` if `equalize_depth`, and otherwise multiplied by `gain`.
    """

    columns: NDArray
    log: bool
    equalize_depth: bool
    mean_counts: NDArray
    center: NDArray
    spread: NDArray
    weights: NDArray
    loadings: NDArray
    molecule: float = 1
    gain: float = 1

    def matched(self, columns: NDArray) -> Self:
        """Adapt to a matrix that has our genes in `columns`, -1 where it lacks one.

        Least squares on the remaining genes keeps cells in place; filling in means would pull them to the centre.
        """
        kept = columns >= 0
        loadings = self.loadings if kept.all() else np.linalg.pinv(self.loadings[kept], rcond=0.1).T
        per_gene = {name: getattr(self, name)[kept] for name in ("mean_counts", "center", "spread", "weights")}
        return replace(self, columns=columns[kept], loadings=loadings, **per_gene)

    def _depth_factor(self, values: NDArray) -> NDArray:
        if not self.equalize_depth:
            return np.full(1, self.gain, values.dtype)
        depth = values.sum(axis=1, keepdims=True)
        return divide(np.full_like(depth, self.mean_counts.sum()), depth)

    def _genes(self, block: NDArray) -> NDArray:
        """Take our columns. Only coordinates, which may lie far from zero, need double precision."""
        values = block.take(self.columns, axis=1)
        return values.astype(np.float32, copy=False) if self.log else values

    def at_depth(self, block: NDArray) -> NDArray:
        """Take our columns, at our depth."""
        values = self._genes(block)
        return values * self._depth_factor(values) if self.equalize_depth or self.gain != 1 else values

    def gene_positions(self, block: NDArray) -> NDArray:
        """Positions before the loadings: (rows, genes), centred and weighted."""
        values = self.at_depth(block)
        if self.log:
            np.log(np.add(values, float(self.molecule), out=values), out=values)  # several times faster than log1p
        values -= self.center.astype(values.dtype)
        return values.astype(np.float32, copy=False) * self.weights

    def gene_velocities(self, positions: NDArray, velocities: NDArray) -> NDArray:
        """Rate of change of `gene_positions` before the weights, by the chain rule. NaN counts as no change."""
        rates = velocities.take(self.columns, axis=1).astype(np.float32, copy=False)
        rates[np.isnan(rates)] = 0
        if self.log:
            values = self._genes(positions)
            rates /= values + divide(np.full(1, self.molecule, np.float32), self._depth_factor(values))
        return rates


def _sketch(values: NDArray, n_rows: int, seed: int, n_rounds: int) -> NDArray:
    """Mix the rows into a few with nearly the same leading components (Halko et al.'s randomised range finder).

    scikit-learn has this too, but takes longer to import than a small fit takes: see benchmarks/stand_ins.py.
    """
    basis = np.random.default_rng(seed).standard_normal((values.shape[1], n_rows), dtype=np.float32)
    for _ in range(n_rounds):
        basis = np.linalg.qr(values.T @ (values @ basis))[0]
    return np.linalg.qr(values @ basis)[0].T @ values


def _principal_axes(values: NDArray, n_axes: int, seed: int, n_rounds: int = 2) -> NDArray:
    """Return (features, at most n_axes) orthonormal axes, without those along which nothing varies."""
    if min(values.shape) > 2 * n_axes:
        values = _sketch(values, n_axes + 10, seed, n_rounds)
    _, spread, axes = np.linalg.svd(values, full_matrices=False)
    rank = max(3, np.count_nonzero(spread > 1e-5 * spread[0]))
    return np.ascontiguousarray(axes[: min(n_axes, rank)].T)


def unreduced(sample: NDArray, columns: NDArray, held: Values) -> Reduction:
    """Return the way to read some columns of a `sample` that holds these values, without weights or loadings."""
    log, ones = held.kind == "counts", np.ones(len(columns), dtype=np.float32)
    mean = sample.mean(axis=0, dtype=np.float64)[columns]
    return Reduction(columns, log, held.is_raw, mean, mean * (not log), ones, ones, ones[:, None], held.molecule)


def _centred(sample: NDArray, columns: NDArray, held: Values) -> tuple[Reduction, NDArray]:
    """Return a reduction that has no weights or loadings yet, and the sample's positions under it."""
    if held.kind == "counts" and 0 < (filled := sample.any(axis=1)).sum() < len(sample):
        sample = sample[filled]  # empty cells would take a component for themselves
    reduction = unreduced(sample, columns, held)
    values = reduction.gene_positions(sample)
    shift = values.mean(axis=0, dtype=np.float64)
    values -= shift.astype(np.float32)
    return replace(reduction, center=reduction.center + shift, spread=_spread(values)), values


def _spread(centred: NDArray) -> NDArray:
    return norm(centred.T) / np.sqrt(len(centred), dtype=np.float32)


def fit_geometry(
    sample: NDArray, columns: NDArray, held: Values, *, seed: int, n_axes: int = GEOMETRY_DIMENSIONS
) -> Reduction:
    """Fit the leading components of the most variable genes, or of all coordinates."""
    reduction, values = _centred(sample, columns, held)
    if held.kind != "coordinates" and len(columns) > GEOMETRY_GENES:
        variable = np.sort(np.argsort(-reduction.spread)[:GEOMETRY_GENES])
        reduction, values = _centred(sample, columns[variable], held)
    is_noisy = np.count_nonzero(sample[:64]) < 0.8 * sample[:64].size  # raw counts' last components barely stand out
    return replace(reduction, loadings=_principal_axes(values, n_axes, seed, n_rounds=5 if is_noisy else 2))


def fit_flow(
    positions: NDArray, velocities: NDArray, columns: NDArray, held: Values, *, balance: bool, seed: int
) -> Reduction:
    """Fit the space in which velocities are compared with the steps between cells.

    Estimated velocities have no common unit between genes, and a few loud genes would set every direction. With
    `balance`, a gene counts for less the louder its velocity, and for more the more its expression varies.
    """
    reduction, values = _centred(positions, columns, held)
    if balance and held.kind != "coordinates":
        rate = _spread(reduction.gene_velocities(positions, velocities))
        weights = reduction.spread / (rate + 0.1 * np.median(rate[rate > 0])) ** 0.75
        reduction = replace(reduction, weights=divide(weights, np.median(weights[weights > 0])))
    return replace(reduction, loadings=_principal_axes(values * reduction.weights, FLOW_DIMENSIONS, seed))


def fit_representation(sample: NDArray, rows: NDArray, seed: int) -> Reduction:
    """Centre and rotate a user's representation; only a very wide one loses anything."""
    columns = np.arange(sample.shape[1])
    check_values("representation", sample, columns, rows, counts=False)
    return fit_geometry(sample, columns, COORDINATES, seed=seed, n_axes=FLOW_DIMENSIONS)


def fitting_rows(n_cells: int, n_genes: int, rng: np.random.Generator) -> NDArray:
    """Sample the cells that components are fitted on."""
    return sample_rows(n_cells, int(np.clip(SAMPLE_VALUES // n_genes, *SAMPLE_CELLS)), rng)
