"""The cells of a map with their arrows, as every plot and every later tool reads them."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..compute.arrays import divide, edge_matrix, norm, sample_rows
from .evidence import Evidence
from .field import Field, Sampling

Judge = Literal["velocities", "counts", "audit"]

NOTEWORTHY_CONTRADICTION = 0.05

POOL = 100
POOL_NODES = 4000


def pooled_arrows(positions: NDArray, drift: NDArray) -> NDArray:
    """Average the drift over each cell's surroundings on the map, and even out its length.

    Length tells agreement, not speed: it nears one where the drift is clear, and zero where it cancels.
    """
    nodes = positions[sample_rows(len(positions), POOL_NODES, np.random.default_rng(0))]
    tree = KDTree(nodes)
    home = tree.query(positions, workers=-1)[1]
    sums = np.column_stack([np.bincount(home, column, len(nodes)) for column in (*drift.T, norm(drift))])
    k = int(np.clip(len(nodes) // 8, min(5, len(nodes)), POOL * max(len(nodes) / len(positions), 0.5)))
    lengths, near = tree.query(nodes, np.arange(1, k + 1), workers=-1)
    width = np.minimum(lengths[:, -1], 8 * lengths[:, k // 8])  # a small island must not take on the mainland's flow
    weights = np.exp(-2 * (lengths / np.maximum(width, 1e-3 * lengths[:, -1] + 1e-150)[:, None]) ** 2)
    pooled = edge_matrix(near, weights) @ sums
    agreement = divide(pooled[:, :-1], pooled[:, -1:])
    return (agreement / np.hypot(norm(agreement), 0.2)[:, None])[home]


@dataclass(frozen=True)
class CellFlow:
    """Cells at `positions` (n, c), with the field's `arrows` (n, c) there and the `confidence` (n,) in each.

    Arrows that another tool made have neither confidence nor evidence; projected cells have no evidence of their own.
    The `judge` of the arrows is the "velocities" themselves, the "counts" behind our estimate, or an "audit" of another
    tool's velocities by the counts. A subset of a map has the sampling of the `whole`. Our own maps label
    their `dead_ends` (n,): see `course.Course`.
    """

    positions: NDArray
    arrows: NDArray
    confidence: NDArray | None = None
    evidence: Evidence | None = None
    judge: Judge = "velocities"
    whole: Sampling | None = None
    dead_ends: NDArray | None = None

    def of(self, cells: NDArray) -> Self:
        """Return the flow of some cells alone, from their own velocities."""
        rows = {name: value[cells] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        subset = replace(self, **rows, evidence=self.evidence and self.evidence.of(cells))
        if len(subset.positions) in (0, len(self.positions)):
            return subset
        return replace(subset.repooled(), whole=self.whole or Sampling.of(self.positions))

    def repooled(self) -> Self:
        """Pool the cells' drift into arrows, without a trained field. Without evidence the arrows stay."""
        if self.evidence is None:
            return self
        arrows = pooled_arrows(self.positions, self.evidence.drift)
        return replace(self, arrows=arrows, confidence=self.evidence.confidence(arrows))

    def field(self, components: list[int] | slice = slice(None), **options: Any) -> Field:
        """Interpolate the flow on some of the map's axes; `options` are those of `Field`."""
        positions, arrows = self.positions[:, components], self.arrows[:, components]
        opposition = self.evidence.opposition(self.arrows) if self.evidence else None
        return Field(
            positions,
            arrows,
            self.confidence,
            opposition=opposition,
            dead_ends=self.dead_ends,
            whole=self.whole,
            **options,
        )

    def objection(self) -> str:
        """Say so if the counts contradict another tool's velocities, or show no motion behind most of them."""
        if self.judge != "audit" or self.evidence is None or self.evidence.motion is None:
            return ""
        remedy = "Try `fa.tl.velocity`."
        opposition = np.asarray(self.evidence.opposition(self.arrows))
        if (share := np.mean(self.evidence.motion * (opposition > 0.5))) >= NOTEWORTHY_CONTRADICTION:
            return f"The counts contradict the given velocities in {share:.0%} of cells. {remedy}"
        if (share := 1 - self.evidence.motion.mean()) > 0.5:
            return f"The counts contradict the given velocities: they show no motion in {share:.0%} of cells. {remedy}"
        return ""
