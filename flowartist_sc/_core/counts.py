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
from .projection import are_whole, check_values
from .runtime import Runtime, stack


@dataclass(frozen=True)
class Counts:
    """One kind of counts: the `terms` that add up to them, each cell's `depth`, and whether they are `raw`."""

    terms: Sequence[Matrix]
    depth: NDArray
    raw: bool

    @property
    def scale(self) -> NDArray:
        """Factors that bring raw counts to the median depth, and leave alone what the user has normalised."""
        target = np.full_like(self.depth, np.median(self.depth[self.depth > 0])) if self.raw else self.depth
        return divide(target, self.depth)

    @property
    def bound(self) -> float:
        """What no normalised count exceeds."""
        return float((self.depth * self.scale).max())

    def normalized(self, genes: NDArray) -> Matrix:
        """Return some genes at equal depth, without computing them."""
        return normalized_genes(self.terms, genes, self.scale)


def _columns(block: Matrix, genes: NDArray) -> NDArray:
    if len(genes) == block.shape[1]:
        return dense(block)
    if sp.issparse(block) and len(genes) < block.shape[1] / 2:
        return dense(block[:, genes])
    return dense(block).take(genes, axis=1)


def _scaled_sum(genes: NDArray, scale: NDArray, **terms: Matrix) -> NDArray:
    return np.multiply(reduce(add, (_columns(term, genes) for term in terms.values())), scale, dtype=np.float32)


def normalized_genes(terms: Sequence[Matrix], genes: NDArray, scale: NDArray) -> Matrix:
    """Return some columns of the sum of `terms`, with each row times its `scale`, without computing them."""
    named = {f"term{index}": term for index, term in enumerate(terms)}
    return Derived(partial(_scaled_sum, genes), {**named, "scale": scale[:, None]}, len(genes))


@dataclass(frozen=True)
class Tally:
    """What one pass over the counts tells.

    `shared` holds each gene's counts in the cells that have both kinds. `largest` is the largest spliced count, and
    `sample` the spliced counts of some cells.
    """

    spliced: Counts
    unspliced: Counts
    shared: NDArray
    largest: float
    sample: sp.csr_array

    def normalized_sample(self, rows: NDArray) -> sp.csr_array:
        """Return the sample, which has these `rows`, at equal depth."""
        return sp.csr_array(sp.diags_array(self.spliced.scale[rows]) @ self.sample)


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
    return {
        "depths": np.column_stack([kind.sum(axis=1) for kind in (spliced, unspliced)]).astype(np.float32),
        "whole": np.array([[are_whole(kind.data[None] if sparse else kind) for kind in (spliced, unspliced)]]),
        "shared": ((spliced + unspliced) * (spliced * unspliced > 0)).sum(axis=0)[None],
        "largest": np.array([spliced.max()]),
        "sample": sp.csr_array(spliced[sampled], dtype=np.float32),
    }


def tally(matrices: Mapping[str, Matrix], sample: NDArray, run: Runtime) -> Tally:
    """Check and total the counts, and keep the rows `sample`. All `matrices` but "unspliced" add up to the spliced."""
    rows = np.arange(matrices["unspliced"].shape[0])
    found = stack(map_slabs(_tally_slab, {**matrices, "rows": rows, "sampled": np.isin(rows, sample)}, run, "counting"))
    terms = [matrix for role, matrix in matrices.items() if role != "unspliced"], [matrices["unspliced"]]
    spliced, unspliced = map(Counts, terms, found["depths"].T, found["whole"].all(axis=0))
    return Tally(spliced, unspliced, found["shared"].sum(axis=0), found["largest"].max(), found["sample"])
