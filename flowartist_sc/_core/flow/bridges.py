"""Edges across the unsampled stretches of a trajectory. They order its pieces on the map, and carry no flow."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from ..compute.arrays import edge_matrix
from ..compute.runtime import Runtime
from ..graph.anchors import Anchors
from ..graph.neighbors import nearest
from .cells import CellGraph
from .transitions import Borders, border_z_scores

MOST_PIECES = 50
LONGEST_GAP = 5  # in standard deviations along the shorter piece's long axis
BRIDGEHEAD_ANCHORS = 30
CROSSING_Z = 1.2


def _facing_ends(points: NDArray, pieces: list[NDArray], run: Runtime) -> list[tuple[int, int, NDArray]]:
    """Span the pieces that lie end to end. Return each pair, and the anchors (2, n) of both nearest the other."""
    reach = np.array([nearest(points, points[piece], 1, run).lengths[:, 0] for piece in pieces])
    gaps = np.array([reach[:, piece].min(axis=1) for piece in pieces])
    typical = np.array([np.median(reach[:, piece], axis=1) for piece in pieces])
    size = np.array([np.linalg.norm(points[p] - points[p].mean(axis=0), 2) / np.sqrt(len(p)) for p in pieces])[:, None]
    # Side by side, all of a piece is about equally near the other.
    facing = (gaps < LONGEST_GAP * size) & (typical**2 - gaps**2 > (size / 2) ** 2)

    def bridgehead(here: int, there: int) -> NDArray:
        return np.resize(pieces[here][reach[there, pieces[here]].argsort()], BRIDGEHEAD_ANCHORS)

    pairs = zip(*minimum_spanning_tree(gaps * (facing & facing.T)).nonzero(), strict=True)
    return [(a, b, np.array([bridgehead(a, b), bridgehead(b, a)])) for a, b in pairs]


def find_bridges(cell_graph: CellGraph, anchors: Anchors, edges: sp.spmatrix, motion: NDArray, run: Runtime) -> NDArray:
    """Return pairs of anchors (b, 2) to join, from pieces that the `edges` (m, m) leave apart.

    Two moving pieces are joined unless their flows oppose. If only one moves, the flow must be seen to cross the gap.
    """
    labels = connected_components(edges, directed=False)[1]
    pieces = [np.flatnonzero(labels == label) for label in np.argsort(-np.bincount(labels))[:MOST_PIECES]]
    candidates = _facing_ends(anchors.centroids(cell_graph.space.points), pieces, run) if len(pieces) > 1 else []
    if not candidates:
        return np.empty((0, 2), int)
    moves = np.array([[motion[pieces[side]].mean() > 0.5 for side in pair] for *pair, _ in candidates])
    heads = np.array([heads for *_, heads in candidates])
    weights = np.full((len(heads), BRIDGEHEAD_ANCHORS), 1 / BRIDGEHEAD_ANCHORS, np.float32)
    first, second = (edge_matrix(anchors.cells[heads[:, side]], weights, len(anchors.home)) for side in range(2))
    both_sides = Borders(sp.vstack([first, second], "csr"), sp.vstack([second - first] * 2, "csr"))
    z = border_z_scores(cell_graph, both_sides, run).reshape(2, -1)
    crosses = np.abs(z.mean(axis=0)) > CROSSING_Z
    return heads[(z[0] * z[1] > -1) & (moves.all(axis=1) | (moves.any(axis=1) & crosses)), :, 0]
