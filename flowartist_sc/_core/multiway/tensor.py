"""Layers as one cells x genes x layers tensor, in which every gene and every layer is on the same scale."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import divide
from ..compute.blocks import take_rows
from ..compute.matrices import Matrix
from ..compute.runtime import Runtime
from ..expression.components import Reduction
from ..expression.faults import check_values
from ..expression.values import ValueHints, read_values
from .features import log_scale

LARGEST_SCORE = 5  # a gene seen in a few cells would otherwise have huge scores there


@dataclass(frozen=True)
class Scaling:
    """How one layer becomes scores: perhaps a `log` scale, then a `center` and a `spread` for each gene."""

    log: Reduction | None
    center: NDArray
    spread: NDArray

    def scores(self, block: NDArray) -> NDArray:
        """Scale some rows; NaN stays NaN."""
        scores = divide(_logged(block, self.log) - self.center, self.spread)
        return np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE).astype(np.float32, copy=False)


def _nan_to_zero(values: NDArray) -> NDArray:
    return np.where(np.isnan(values), 0, values)


def _logged(block: NDArray, log: Reduction | None) -> NDArray:
    return block if log is None else np.where(np.isnan(block), np.nan, log.gene_positions(_nan_to_zero(block)))


def known_mean(values: NDArray) -> NDArray:
    """Mean of each column's values that are not NaN; zero if there are none."""
    totals = np.asarray(np.nansum(values, axis=0, dtype=np.float64))
    return divide(totals, np.sum(~np.isnan(values), axis=0)).astype(values.dtype)


def _fit_scaling(sample: NDArray, *, signed: bool, from_splicing: bool, per_gene: bool) -> Scaling:
    """Velocities are `signed`: they are not centred, since zero divides rising from falling."""
    known = _nan_to_zero(sample)
    log = None if signed else log_scale(known, read_values(known, ValueHints(from_splicing), lenient=True))
    values = _logged(sample, log) if per_gene else _logged(sample, log).reshape(-1, 1)
    center = known_mean(values) * (not signed)
    return Scaling(log, center, np.sqrt(known_mean((values - center) ** 2)))


def _check(name: str, block: NDArray, rows: NDArray, *, counts: bool) -> None:
    check_values(name, _nan_to_zero(block), np.arange(block.shape[1]), rows, counts=counts)


def scaled_tensor(scalings: Mapping[str, Scaling], rows: NDArray, *blocks: NDArray) -> NDArray:
    """Stack the scores of the same `rows` of each layer."""
    for (name, scaling), block in zip(scalings.items(), blocks, strict=True):
        _check(name, block, rows, counts=scaling.log is not None)
    return np.stack([scaling.scores(block) for scaling, block in zip(scalings.values(), blocks, strict=True)], axis=2)


def sample_tensor(
    layers: Mapping[str, Matrix],
    rows: NDArray,
    run: Runtime,
    *,
    signed: Collection[str],
    from_splicing: bool,
    per_gene: bool,
) -> tuple[NDArray, dict[str, Scaling]]:
    """Read some rows (ascending), and return their scores and the scalings that were fitted to them."""
    samples, scalings = dict(zip(layers, take_rows([*layers.values()], rows, run), strict=True)), {}
    for name, sample in samples.items():
        _check(name, sample, rows, counts=False)
        scalings[name] = _fit_scaling(sample, signed=name in signed, from_splicing=from_splicing, per_gene=per_gene)
    return scaled_tensor(scalings, rows, *samples.values()), scalings
