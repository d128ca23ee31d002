"""The counts' averages that can judge another tool's velocities, and whether those come from splicing at all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import divide, dot, norm
from ..compute.blocks import take_rows
from ..compute.matrices import Matrix, some_genes
from ..compute.runtime import Runtime
from ..expression.faults import check_values
from ..expression.values import Values
from .estimate import averaging_neighbors, reduce_spliced, select_genes
from .inputs import Neighborhood, SplicingLayers

MIN_CORRELATION = 0.4  # steady-state estimates have 1, and a simulation's true velocities about 0.1


class Averages(NamedTuple):
    """Both `matrices` of averages in molecules, on some `genes`, and `samples` of them and of any velocities."""

    matrices: list[Matrix]
    genes: NDArray
    samples: Sequence[NDArray]

    def explain_velocities(self) -> bool:
        """Whether the typical gene's velocity rises and falls with its unspliced counts, at equal spliced counts."""
        spliced, unspliced, velocities = (np.nan_to_num(m[::4], posinf=0, neginf=0).T for m in self.samples)
        centred = (m - m.mean(axis=1, keepdims=True) for m in (spliced, unspliced, velocities[self.genes]))
        spliced, unspliced, velocities = centred
        velocities, unspliced = (
            m - divide(dot(m, spliced), dot(spliced, spliced))[:, None] * spliced for m in (velocities, unspliced)
        )
        sizes = norm(velocities) * norm(unspliced)
        correlations = dot(velocities, unspliced)[sizes > 0] / sizes[sizes > 0]
        return bool(len(correlations) and np.median(np.abs(correlations)) > MIN_CORRELATION)


def given_averages(
    layers: SplicingLayers, velocities: list[Matrix], rows: NDArray, run: Runtime, *, counts: bool | None
) -> tuple[Averages | None, Values]:
    """Read the object's averages, unless they are not counts; and say what the spliced ones hold."""
    matrices, genes = [layers.spliced[0], layers.unspliced], np.arange(layers.unspliced.shape[1])
    samples = list(take_rows([*matrices, *velocities], rows, run))
    values = layers.values(samples, rows, run, counts=counts)
    if any(held.kind != "counts" for held in values):
        return None, values[0]
    for index, (role, held) in enumerate(zip(("spliced", "unspliced"), values, strict=True)):
        check_values(role, samples[index], genes, rows, counts=True)
        if held.molecule != 1:
            matrices[index] = some_genes([matrices[index]], genes, 1 / held.molecule)
            samples[index] = samples[index] / np.float32(held.molecule)
    return Averages(matrices, genes, samples), values[0]


def own_averages(
    layers: SplicingLayers, velocities: list[Matrix], rows: NDArray, near: Neighborhood, run: Runtime
) -> Averages:
    """Average raw counts as for our own estimate."""
    selection = select_genes(layers, run)
    graph = averaging_neighbors(reduce_spliced(selection, run)[1], near, run)
    matrices = selection.averages(selection.genes, graph, run)
    return Averages(matrices, selection.genes, take_rows([*matrices, *velocities], rows, run))
