"""A fitted map as plain arrays, and the placing of new cells on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.runtime import Runtime
from ..expression.components import Reduction
from ..expression.scores import EXPRESSION, Scores, View
from ..flow.cellflow import CellFlow
from ..graph.neighbors import interpolation
from ..graph.phase_space import identity, phase_points
from .networks import Embedder, VectorField


@dataclass(frozen=True)
class MapTransform:
    """From the networks' coordinates to the map's: centred, upright, and about the size of a UMAP."""

    RADIUS: ClassVar[float] = 6.0

    center: NDArray
    position_matrix: NDArray
    field_scale: float
    arrow_matrix: NDArray

    def positions(self, placed: NDArray) -> NDArray:
        """Convert the output of xi."""
        return (placed - self.center) @ self.position_matrix

    def arrows(self, field: NDArray) -> NDArray:
        """Convert the output of psi, which takes xi's output divided by `field_scale`."""
        return field @ self.arrow_matrix


class Reference(NamedTuple):
    """The anchors that new cells borrow from: their `views`, and what the fit found for each.

    Results before format 3 have no `dead_ends`.
    """

    views: dict[View, Scores]
    graph_features: NDArray
    confidence: NDArray
    dead_ends: NDArray | None


@dataclass(frozen=True)
class Model:
    """All that is needed to place new cells."""

    reductions: dict[View, Reduction]
    flow_reduction: Reduction
    transforms: dict[View, NDArray]
    anchors: Reference
    xi: dict[str, NDArray]
    psi: dict[str, NDArray]
    to_map: MapTransform

    def comparable(self, views: Mapping[View, Scores]) -> dict[View, NDArray]:
        """Choose the best space that new cells share with the anchors: the map's own, or else expression."""
        own: dict[View, NDArray] = {
            view: matrix for view, matrix in self.transforms.items() if view in views and view != "heading"
        }
        return own or {view: identity(views[view]) for view in EXPRESSION if view in views}

    def borrowing_weights(self, views: Mapping[View, Scores], run: Runtime) -> sp.csr_matrix:
        """Return the weights (n, anchors) by which new cells borrow what they lack from the nearest anchors."""
        shared = self.comparable(views)
        return interpolation(phase_points(views, shared), phase_points(self.anchors.views, shared), run)

    def place(self, views: Mapping[View, Scores], run: Runtime) -> CellFlow:
        """Put new cells on the map. Views that they lack, such as their heading, are borrowed."""
        anchors, to_map = self.anchors, self.to_map
        if missing := set(self.transforms) - set(views):
            weights = self.borrowing_weights(views, run)
            views = {**views, **{view: Scores(weights @ anchors.views[view].values) for view in missing}}
        points = phase_points(views, self.transforms)
        weights = interpolation(points, phase_points(anchors.views, self.transforms), run)  # Nystrom extension
        placed = (
            Embedder(self.xi).to(run.device).evaluate(np.column_stack([points, weights @ anchors.graph_features]), run)
        )
        field = VectorField(self.psi).to(run.device).evaluate(placed / to_map.field_scale, run)
        confidence = (weights @ anchors.confidence).clip(0, 1)
        dead_ends = None if anchors.dead_ends is None else anchors.dead_ends[weights.indices[weights.indptr[:-1]]]
        return CellFlow(to_map.positions(placed), to_map.arrows(field), confidence, dead_ends=dead_ends)
