"""What an estimate starts from: the counts, and perhaps the user's word on who is near whom."""

from collections.abc import Sequence
from typing import NamedTuple

import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.blocks import take_rows
from ..compute.matrices import Matrix, dense
from ..compute.runtime import Runtime
from ..expression.values import ValueHints, Values, read_values

PROBED_VALUES = 2 * 10**6


class SplicingLayers(NamedTuple):
    """The matrices that add up to the `spliced` counts, the `unspliced` counts, and the user's `names` for both.

    If they are `smoothed` over neighbours, the matrices that they were averaged from may be `beside` them.
    """

    spliced: list[Matrix]
    unspliced: Matrix
    names: tuple[str, str]
    smoothed: bool = False
    beside: tuple[Matrix, Matrix] = (None, None)

    def __str__(self) -> str:
        return " and ".join(self.names)

    def values(self, samples: Sequence[Matrix], rows: NDArray, run: Runtime, *, counts: bool | None) -> list[Values]:
        """Say what both kinds hold, from `samples` of their `rows`."""
        few = slice(None, None, 1 + min(len(rows) * self.unspliced.shape[1] // PROBED_VALUES, len(rows) // 32))
        beside = [None if raw is None else take_rows([raw], rows[few], run)[0] for raw in self.beside]
        hints = ValueHints(from_splicing=True, counts=counts, smoothed=self.smoothed)
        kinds = zip(("spliced", "unspliced"), samples, beside, strict=False)
        return [read_values(dense(sample[few]), hints, beside=raw, role=role) for role, sample, raw in kinds]


class Neighborhood(NamedTuple):
    """Who is near whom, if the user says so: a `graph`, or else a `representation`.

    `is_chosen` if an argument says so, and not the object.
    """

    graph: sp.spmatrix | None = None
    representation: Matrix | None = None
    is_chosen: bool = False
