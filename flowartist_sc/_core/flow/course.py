"""The course of the flow before there is a map: which cells move, and how far along each lies.

Only motion that is shown here has a say in the layout. So cells at rest get the map that they would get without
velocities, and no map can be bent to make evidence for them.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import diffused, divide, membership, rms, unit
from ..graph.anchors import Anchors
from ..graph.cycles import Cycle, find_cycles
from ..graph.hodge import Edges
from ..graph.tips import dead_ends
from ..velocity.votes import N_NULLS, SHAPING_Z, random_signs, regional_motion
from .cells import CellGraph
from .significance import COUNTED_PATCHES, counted_scores, velocity_scores

COUNTS_WEIGHT = 0.8
TIME_IN_CYCLES = 0.42  # time would unroll a cycle, but without any its way out is lost
PACE_STEPS, CYCLE_STEPS = 5, 20
EXPLAINED_BY_TIME = (0.5, 0.85)  # a cycle's share lies below these, and a trajectory's above


class Course(NamedTuple):
    """Each anchor's `time` (m,), the `share` of anchors that move and have one, and the `cycles`.

    `dead_ends` (m,) label the branches that lead nowhere, and are -1 elsewhere.
    """

    time: NDArray
    share: float
    cycles: list[Cycle]
    dead_ends: NDArray


def anchor_motion(cell_graph: CellGraph, anchors: Anchors, rng: np.random.Generator) -> NDArray:
    """Rate from 0 to 1 whether the region around each anchor moves, by the scores of the flow test."""
    if splicing := cell_graph.data.splicing:
        stride = 1 + len(splicing.fitted) // COUNTED_PATCHES
        signs = random_signs(len(splicing.model.genes), N_NULLS, rng)
        centers = splicing.fitted[::stride]
        scores = counted_scores(cell_graph, splicing, splicing.fitted, splicing.remainder, signs, stride)
    else:
        centers, headings = cell_graph.components.probe
        headings = cell_graph.heading[centers] if cell_graph.components.kind == "coordinates" else headings
        scores = velocity_scores(cell_graph, centers, headings, N_NULLS, rng)
    at_anchors = membership(anchors.home[centers], len(anchors.cells)) @ np.abs(scores)
    return regional_motion(anchors.walk(cell_graph.walk.graph), at_anchors, SHAPING_Z)


def _edge_flow(cell_graph: CellGraph, anchors: Anchors, edges: Edges, motion: NDArray) -> NDArray:
    """Return how far each edge leads along the velocities, and also along the counts' motion if they are the judge."""
    splicing, walk = cell_graph.data.splicing, anchors.walk(cell_graph.walk.graph)

    def along(cell_positions: NDArray, headings: NDArray) -> NDArray:
        directions = unit(walk @ headings) * motion[:, None].astype(np.float32)
        flow = edges.flow(walk @ anchors.centroids(cell_positions), directions)
        return divide(flow, rms(flow[:, None]))

    flow = along(cell_graph.flow_positions, anchors.centroids(cell_graph.heading))
    if splicing is None:
        return flow
    headings = membership(anchors.home[splicing.fitted], len(motion)) @ splicing.model.heading(splicing.remainder)
    counted = along(cell_graph.spliced_positions, headings)
    # Velocities that the counts contradict have no say, or the two would cancel and leave noise to shape the map.
    return np.interp(np.mean(flow * counted), [-0.3, 0], [0, 1]) * flow + COUNTS_WEIGHT * counted


def anchor_course(
    cell_graph: CellGraph, anchors: Anchors, lengths: sp.spmatrix, motion: NDArray, basis: NDArray
) -> Course:
    """Split the flow on edges of these `lengths` (m, m) into time and cycles. `basis` (m, k) is the diffusion map."""
    if not motion.any():
        return Course(motion, 0, [], np.full(len(motion), -1))
    edges = Edges(lengths)

    def local_ratio(first: NDArray, second: NDArray, n_steps: int) -> NDArray:
        """Divide the mean squares of two values on the edges around each anchor."""
        return divide(*diffused(edges.walk, edges.incidence.T @ np.column_stack([first, second]) ** 2, n_steps).T)

    # Time runs as fast where the velocities are faint as where they are clear, or faint stretches would shrink.
    flow = _edge_flow(cell_graph, anchors, edges, motion)
    pace = np.sqrt(local_ratio(flow, edges.values, PACE_STEPS))
    slowest = 0.3 * np.median(pace[motion > 0]) + 1e-30
    flow = flow * (edges.incidence @ (1 / np.maximum(pace, slowest)))

    gradient = edges.gradient @ edges.potential(flow)
    cycles = find_cycles(edges, flow, flow - gradient, basis)
    has_time = np.interp(1 - local_ratio(flow - gradient, flow, CYCLE_STEPS), EXPLAINED_BY_TIME, [0, 1])
    share = float(np.mean(motion * has_time))
    for cycle in cycles:
        has_time *= np.interp(cycle.membership, [0, 1], [1, TIME_IN_CYCLES])
    time = edges.potential(gradient * (edges.incidence @ has_time))
    walk = cell_graph.walk
    tips = dead_ends(anchors.merged(walk.graph.neighbors, walk.tempered(0).probabilities), edges, time)
    is_timed = np.bincount(tips + 1, has_time * motion - 0.5) > 0  # or it could be a root, or the far side of a cycle
    return Course(time, share, cycles, np.where(is_timed[tips + 1], tips, -1))
