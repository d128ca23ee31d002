"""Spliced and unspliced counts: their totals, and their scaling to equal depth. Sparse counts stay sparse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import divide, stack
from ..compute.blocks import map_chunks
from ..compute.matrices import Matrix, dense, some_genes
from ..compute.runtime import Runtime
from .faults import check_values
from .values import Values

EMPTY_SHARE, EMPTY_MOLECULES = 1 / 30, 100


@dataclass(frozen=True)
class Counts:
    """One kind of counts: the `terms` that add up to them, each cell's `total`, and the `scale` of its row."""

    terms: Sequence[Matrix]
    total: NDArray
    scale: NDArray

    @property
    def bound(self) -> float:
        """What no normalised count exceeds."""
        return float((self.total * self.scale).max())

    def normalized(self, genes: NDArray) -> Matrix:
        """Return some genes at equal depth, without computing them."""
        return some_genes(self.terms, genes, self.scale)


def empty_cells(totals: NDArray, values: Values) -> NDArray:
    """Mark empty droplets: cells far under the median depth, weighted by molecules so that droplets do not lower it."""
    ordered = np.sort(totals).astype(np.float64)
    typical = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
    return totals <= (min(EMPTY_SHARE * typical, EMPTY_MOLECULES * values.molecule) if values.is_raw else 0)


def depth_scale(totals: NDArray, values: Values, empty: NDArray) -> NDArray:
    """Return the factors that bring cells to the median depth, in molecules, and `empty` ones to nothing.

    Averages over neighbours, and other amounts without single molecules, only change their unit.
    """
    filled = ~empty & (totals > 0)
    target = np.full_like(totals, np.median(totals[filled]) if filled.any() else 0) if values.depth else totals
    return divide(target * filled, totals) / np.float32(values.molecule)


class Tally(NamedTuple):
    """What one pass over the counts tells.

    `totals` (n, 2) are each cell's spliced and unspliced counts, and `samples` those of some cells. `shared` holds
    each gene's counts of either kind (2, genes) in the cells that have both.
    """

    totals: NDArray
    shared: NDArray
    samples: tuple[sp.csr_array, ...]


def _tally_chunk(rows: NDArray, sampled: NDArray, *chunks: Matrix) -> Tally:
    sparse = all(map(sp.issparse, chunks))
    counts = [sp.csr_array(chunk, dtype=np.float32, copy=True) if sparse else dense(chunk[:]) for chunk in chunks]
    for role, values in zip(("unspliced", "spliced", "ambiguous"), counts, strict=False):
        check_values(role, values, np.arange(values.shape[1]), rows, counts=True)
    kinds = reduce(add, counts[1:]), counts[0]
    both = kinds[0] * kinds[1] > 0
    return Tally(
        np.column_stack([kind.sum(axis=1, dtype=np.float64) for kind in kinds]).astype(np.float32),
        np.array([[(kind * both).sum(axis=0, dtype=np.float64) for kind in kinds]]),
        tuple(sp.csr_array(kind[np.flatnonzero(sampled)], dtype=np.float32) for kind in kinds),
    )


def tally(spliced: Sequence[Matrix], unspliced: Matrix, sample: NDArray, run: Runtime) -> Tally:
    """Check and total the counts, and keep the rows `sample`. The `spliced` matrices are added up."""
    rows = np.arange(unspliced.shape[0])
    found = stack(map_chunks(_tally_chunk, [rows, np.isin(rows, sample), unspliced, *spliced], run, "counting"))
    return found._replace(shared=found.shared.sum(axis=0))
