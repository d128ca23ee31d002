"""From genes to a few dozen coordinates. Loadings are fitted on a sample and applied in row blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .arrays import divide, exact_product, norm, unit
from .blocks import map_blocks
from .matrices import Matrix, dense
from .runtime import Runtime
from .signature import signature, witness_genes
from .values import ROUNDING, Values

GEOMETRY_DIMENSIONS = 30
FLOW_DIMENSIONS = 64
GEOMETRY_GENES = 2000


class BadValueError(ValueError):
    """Raised with the matrix's role, what it holds, and the row and column."""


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

    scikit-learn has this too, but importing it would add a third to the time of a small fit.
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


def check_values(role: str, block: Matrix, columns: NDArray, rows: NDArray, *, counts: bool) -> None:
    """Refuse infinities anywhere, and NaN positions or negative counts in the `columns` that are used."""
    lowest, highest = block.min(), block.max()
    if np.isfinite([lowest, highest]).all() and not (counts and lowest < -ROUNDING):
        return
    block = dense(block)
    used = np.isin(np.arange(block.shape[1]), columns)
    faults = {
        "an infinite value": np.isinf(block),
        "NaN": np.isnan(block) & used & (role != "velocities"),
        "a negative count": (block < -ROUNDING) & used & counts,
    }
    for what, where in faults.items():
        if where.any():
            row, column = np.argwhere(where)[0]
            raise BadValueError(role, what, int(rows[row]), int(column))


def _project_block(reductions: Mapping[str, Reduction], blocks: dict[str, NDArray]) -> dict[str, NDArray]:
    projected = {}
    for name, reduction in reductions.items():
        role = "positions" if name == "flow" else name
        check_values(role, blocks[role], reduction.columns, blocks["rows"], counts=reduction.log)
        values = reduction.gene_positions(blocks[role])
        projected[name] = exact_product(values, reduction.loadings)
        if name in ("positions", "unsmoothed") and reduction.log:
            projected[f"{name}_total"] = reduction.at_depth(blocks[role]).sum(axis=1)
        if name not in ("flow", "spliced"):
            scale = reduction.spread + 0.1 * (reduction.spread.mean() or 1)
            projected[f"{name}_oddness"] = norm(np.divide(values, scale, out=values)) / np.float32(len(scale) ** 0.5)
    if flow := reductions.get("flow"):
        check_values("velocities", blocks["velocities"], flow.columns, blocks["rows"], counts=False)
        rates = flow.gene_velocities(blocks["positions"], blocks["velocities"])
        if "unsmoothed_total" in projected:  # an empty cell's velocity is only that of its neighbours
            rates *= projected["unsmoothed_total"][:, None] > 0
        projected["signature"] = signature(blocks["velocities"], witness_genes(flow.columns))
        projected["heading"] = exact_product(unit(rates * flow.weights), flow.loadings)
        projected["speed"] = norm(rates)
    return projected


def project(matrices: Mapping[str, Matrix], reductions: Mapping[str, Reduction], run: Runtime) -> dict[str, NDArray]:
    """Apply the reductions to every cell, in one pass.

    Each reduction reads the matrix of its own name, except "flow", which reads "positions" and "velocities".
    The result has the coordinates under each reduction's name, and under "<name>_oddness" the cell's root mean square
    in standard deviations of each gene. With "flow" it has "heading", the unit velocity in flow space, "speed" and
    "signature". Counts have their sum under "<name>_total".
    """
    rows = np.arange(next(iter(matrices.values())).shape[0], dtype=np.float64)
    return map_blocks(partial(_project_block, reductions), {**matrices, "rows": rows}, run, "reducing genes")
