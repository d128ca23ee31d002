"""The course of the flow before there is a map: which cells move, and how far along each lies.

Only motion that is shown here has a say in the layout. So cells at rest get the map that they would get without
velocities, and no map can be bent to make evidence for them.
"""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import cg

from .anchors import Anchors
from .arrays import diffused, divide, dot, edge_matrix, membership, rms, unit
from .dataset import Prepared
from .motion import N_NULLS, SHAPING_Z, random_signs, regional_motion
from .runtime import row_slices
from .significance import COUNTED_PATCHES, counted_scores, velocity_scores

COUNTS_WEIGHT = 0.6
OWN_STRETCH = 0.65  # our own estimate and the counts are one witness, not two
PACE_STEPS, CYCLE_STEPS = 5, 20
EXPLAINED_BY_TIME = (0.5, 0.85)  # a cycle's share lies below these, and a trajectory's above


def anchor_motion(prepared: Prepared, anchors: Anchors, rng: np.random.Generator) -> NDArray:
    """Rate from 0 to 1 whether the region around each anchor moves, by the scores of the flow test."""
    if splicing := prepared.dataset.splicing:
        stride = 1 + len(splicing.fitted) // COUNTED_PATCHES
        signs = random_signs(len(splicing.model.genes), N_NULLS, rng)
        centers = splicing.fitted[::stride]
        scores = counted_scores(prepared, splicing, splicing.fitted, splicing.remainder, signs, stride)
    else:
        centers, headings = prepared.probe
        headings = prepared.space.parts["heading"][centers] if prepared.kind == "coordinates" else headings
        scores = velocity_scores(prepared, centers, headings, N_NULLS, rng)
    at_anchors = membership(anchors.home[centers], len(anchors.cells)).T @ np.abs(scores)
    return regional_motion(anchors.walk(prepared.space.walk.graph), at_anchors, SHAPING_Z)


def _rises(positions: NDArray, headings: NDArray, edges: sp.coo_matrix, motion: NDArray) -> NDArray:
    """Return how far each edge leads along the `headings` at its ends, scaled to a mean square of one."""
    headings = unit(headings) * motion[:, None].astype(np.float32)
    pairs = ((edges.row[block], edges.col[block]) for block in row_slices(edges.nnz, 2**13))
    rises = np.concatenate([dot(positions[j] - positions[i], headings[i] + headings[j]) for i, j in pairs])
    return divide(rises, rms(rises[:, None]))


def _rises_along_flow(
    prepared: Prepared, anchors: Anchors, walk: sp.csr_matrix, edges: sp.coo_matrix, motion: NDArray
) -> NDArray:
    """Follow the velocities, and also the counts if they are the judge."""
    space, splicing = prepared.space, prepared.dataset.splicing
    positions, headings = (walk @ anchors.centroids(m) for m in (space.flow_positions, space.parts["heading"]))
    rises = _rises(positions, headings, edges, motion)
    if splicing is None:
        return rises
    headings = membership(anchors.home[splicing.fitted], len(motion)).T @ splicing.model.heading(splicing.remainder)
    positions = walk @ anchors.centroids(space.parts["spliced"])
    return rises + COUNTS_WEIGHT * _rises(positions, walk @ headings, edges, motion)


def anchor_time(prepared: Prepared, anchors: Anchors, lengths: sp.spmatrix, motion: NDArray) -> tuple[NDArray, float]:
    """Return each anchor's time (m,), and its weight: the share of anchors that move, and not round a cycle.

    Time is the potential whose differences along the edges best fit the velocities. `lengths` (m, m) are the edges'.
    """
    edges, walk = sp.triu(lengths + lengths.T, 1).tocoo(), anchors.walk(prepared.space.walk.graph)
    difference = edge_matrix(np.column_stack([edges.row, edges.col]), np.tile([-1.0, 1], (edges.nnz, 1)), len(motion))
    ends = abs(difference)
    laplacian = sp.csr_matrix(difference.T @ difference + 1e-9 * sp.identity(len(motion)))

    def potential(rises: NDArray) -> NDArray:
        return cg(laplacian, difference.T @ rises, rtol=1e-3, maxiter=300, M=sp.diags(1 / laplacian.diagonal()))[0]

    def local_ratio(first: NDArray, second: NDArray, n_steps: int) -> NDArray:
        """Divide the mean squares of two values on the edges around each anchor."""
        return divide(*diffused(walk, ends.T @ np.column_stack([first, second]) ** 2, n_steps).T)

    # Time runs as fast where the velocities are faint as where they are clear, or faint stretches would shrink.
    rises = _rises_along_flow(prepared, anchors, walk, edges, motion)
    pace = np.sqrt(local_ratio(rises, edges.data, PACE_STEPS))
    rises = rises * (ends @ (1 / np.maximum(pace, 0.3 * np.median(pace[motion > 0]) + 1e-30)))

    fitted = difference @ potential(rises)
    has_time = np.interp(1 - local_ratio(fitted - rises, rises, CYCLE_STEPS), EXPLAINED_BY_TIME, [0, 1])
    is_own = prepared.dataset.splicing is not None and not prepared.dataset.splicing.is_audit
    return potential(fitted * (ends @ has_time)), float(np.mean(motion * has_time)) * (OWN_STRETCH if is_own else 1)
