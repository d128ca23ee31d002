"""Entities that are seen repeatedly, and their velocities."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import divide, group_means, row_slices
from ..compute.blocks import map_blocks, row_numbers
from ..compute.matrices import Matrix
from ..compute.runtime import Runtime
from ..expression.components import Reduction
from ..expression.faults import check_values

FEATURES_AT_ONCE = 128


@dataclass(frozen=True)
class Tracks:
    """Each observation's `slices` and `entities` as codes (n,), and the ascending `times` of the slices.

    An observation without a label is an entity of its own.
    """

    slices: NDArray
    entities: NDArray
    times: NDArray

    def visits(self) -> tuple[NDArray, NDArray, NDArray]:
        """List the visits of an entity to a slice, by entity and time: their entity and time, and each row's visit."""
        codes, visit = np.unique(self.entities.astype(np.int64) * len(self.times) + self.slices, return_inverse=True)
        entities, slices = np.divmod(codes, len(self.times))
        return entities, self.times[slices], visit

    def followed(self) -> NDArray:
        """Mark the observations whose entity is also seen in another slice."""
        return np.bincount(self.visits()[0])[self.entities] > 1


def _derivative(entities: NDArray, times: NDArray) -> sp.csr_matrix:
    """Return the matrix that turns the positions of visits into velocities.

    Inside a track this is the slope of the parabola through a visit and the two beside it; at an end, of the line.
    """
    gaps = np.diff(times) * (entities[1:] == entities[:-1])
    before, after = np.append(0, gaps), np.append(gaps, 0)
    forward_share = np.where(before > 0, divide(before, before + after), 1)
    forward = divide(forward_share * (after > 0), after)
    backward = divide(np.where(after > 0, 1 - forward_share, 1) * (before > 0), before)
    return sp.diags([-backward[1:], backward - forward, forward[:-1]], [-1, 0, 1], format="csr")


def track_velocities(positions: Matrix, tracks: Tracks, scale: Reduction | None, run: Runtime) -> NDArray:
    """Give each observation the velocity (n, features) of its entity's mean position.

    Counts are averaged and differenced on their log `scale`, and the result is turned back into counts by the chain
    rule. Plain differences would follow sequencing depth, and a gene that switches on would outweigh one that fades.
    """

    def comparable(block: NDArray, rows: NDArray) -> NDArray:
        check_values("positions", block, np.arange(block.shape[1]), rows, counts=scale is not None)
        return block if scale is None else scale.gene_positions(block)

    values = map_blocks(comparable, [positions, row_numbers(positions)], run, "reading positions")
    entities, times, visit = tracks.visits()
    derivative = _derivative(entities, times)
    for features in row_slices(values.shape[1], FEATURES_AT_ONCE):
        values[:, features] = (derivative @ group_means(visit, values[:, features].astype(np.float64)))[visit]
    if scale is None:
        return values

    def in_counts(block: NDArray, rates: NDArray) -> NDArray:
        return divide(rates, scale.gene_velocities(block, np.ones_like(rates)))

    return map_blocks(in_counts, [positions, values], run, "scaling velocities")
