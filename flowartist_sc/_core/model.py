"""A fitted map as plain arrays, and the placing of new cells on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .cellflow import CellFlow
from .neighbors import interpolation
from .networks import Embedder, VectorField
from .projection import Reduction
from .runtime import Runtime
from .spaces import EXPRESSION, phase_points


@dataclass(frozen=True)
class Frame:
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


@dataclass(frozen=True)
class Model:
    """All that is needed to place new cells.

    `anchors` holds the anchor cells' parts (see `spaces.Space`), their "graph" features, "confidence" and "dead_end".
    """

    reductions: dict[str, Reduction]
    transforms: dict[str, NDArray]
    anchors: dict[str, NDArray]
    xi: dict[str, NDArray]
    psi: dict[str, NDArray]
    frame: Frame


def comparable(model: Model, parts: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Choose the best space that the new cells share with the anchors: the map's own, or else expression."""
    own = {name: matrix for name, matrix in model.transforms.items() if name in parts and name != "heading"}
    return own or {name: np.eye(parts[name].shape[1], dtype=np.float32) for name in EXPRESSION if name in parts}


def borrowing_weights(model: Model, parts: Mapping[str, NDArray], run: Runtime) -> sp.csr_matrix:
    """Return the weights (n, anchors) by which new cells borrow what they lack from the nearest anchors."""
    shared = comparable(model, parts)
    return interpolation(phase_points(parts, shared), phase_points(model.anchors, shared), run)


def place(model: Model, parts: Mapping[str, NDArray], run: Runtime) -> CellFlow:
    """Put new cells on the map. Parts that they lack, such as velocities, are borrowed from the nearest anchors."""
    if missing := set(model.transforms) - set(parts):
        weights = borrowing_weights(model, parts, run)
        parts = {**parts, **{name: weights @ model.anchors[name] for name in missing}}
    points = phase_points(parts, model.transforms)
    weights = interpolation(points, phase_points(model.anchors, model.transforms), run)  # Nystrom extension
    features = np.column_stack([points, weights @ model.anchors["graph"]])
    placed = Embedder(model.xi).to(run.device).evaluate(features, run)
    field = VectorField(model.psi).to(run.device).evaluate(placed / model.frame.field_scale, run)
    confidence = (weights @ model.anchors["confidence"]).clip(0, 1)
    nearest = weights.indices[weights.indptr[:-1]]
    dead_ends = model.anchors["dead_end"][nearest] if "dead_end" in model.anchors else None  # since format 3
    return CellFlow(model.frame.positions(placed), model.frame.arrows(field), confidence, dead_ends=dead_ends)
