"""Spliced and unspliced counts: their totals, and their scaling to equal depth. Sparse counts stay sparse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .arrays import divide
from .blocks import map_slabs
from .matrices import Derived, Matrix, dense
from .projection import check_values
from .runtime import Runtime, stack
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
        return normalized_genes(self.terms, genes, self.scale)


def empty_cells(totals: NDArray, values: Values) -> NDArray:
    """Mark cells that hold next to nothing, beside the cell that a typical molecule lies in."""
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


def _columns(block: Matrix, genes: NDArray) -> NDArray:
    if len(genes) == block.shape[1]:
        return dense(block)
    if sp.issparse(block) and len(genes) < block.shape[1] / 2:
        return dense(block[:, genes])
    return dense(block).take(genes, axis=1)


def _scaled_sum(genes: NDArray, scale: NDArray, **terms: Matrix) -> NDArray:
    return np.multiply(reduce(add, (_columns(term, genes) for term in terms.values())), scale, dtype=np.float32)


def normalized_genes(terms: Sequence[Matrix], genes: NDArray, scale: NDArray | float = 1) -> Matrix:
    """Return some columns of the sum of `terms`, with each row times its `scale`, without computing them."""
    named = {f"term{index}": term for index, term in enumerate(terms)}
    column = np.broadcast_to(scale, terms[0].shape[0]).astype(np.float32)[:, None]
    return Derived(partial(_scaled_sum, genes), {**named, "scale": column}, len(genes))


@dataclass(frozen=True)
class Tally:
    """What one pass over the counts tells.

    `totals` (n, 2) are each cell's spliced and unspliced counts, and `samples` those of some cells. `shared` holds
    each gene's counts of either kind (2, genes) in the cells that have both.
    """

    totals: NDArray
    shared: NDArray
    samples: tuple[sp.csr_array, sp.csr_array]


def _tally_slab(slabs: dict[str, Matrix]) -> dict[str, Matrix]:
    rows, sampled = slabs.pop("rows"), np.flatnonzero(slabs.pop("sampled"))
    sparse = all(map(sp.issparse, slabs.values()))
    counts: dict[str, Matrix] = {
        role: sp.csr_array(slab, dtype=np.float32, copy=True) if sparse else dense(slab[:])
        for role, slab in slabs.items()
    }
    for role, values in counts.items():
        check_values(role, values, np.arange(values.shape[1]), rows, counts=True)
    unspliced = counts.pop("unspliced")
    spliced = reduce(add, counts.values())
    both = spliced * unspliced > 0
    return {
        "totals": np.column_stack([kind.sum(axis=1, dtype=np.float64) for kind in (spliced, unspliced)]),
        "shared": np.array([[(kind * both).sum(axis=0, dtype=np.float64) for kind in (spliced, unspliced)]]),
        "spliced": sp.csr_array(spliced[sampled], dtype=np.float32),
        "unspliced": sp.csr_array(unspliced[sampled], dtype=np.float32),
    }


def tally(matrices: Mapping[str, Matrix], sample: NDArray, run: Runtime) -> Tally:
    """Check and total the counts, and keep the rows `sample`. All `matrices` but "unspliced" add up to the spliced."""
    rows = np.arange(matrices["unspliced"].shape[0])
    found = stack(map_slabs(_tally_slab, {**matrices, "rows": rows, "sampled": np.isin(rows, sample)}, run, "counting"))
    return Tally(
        found["totals"].astype(np.float32), found["shared"].sum(axis=0), (found["spliced"], found["unspliced"])
    )
