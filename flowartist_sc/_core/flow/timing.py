"""Time and cycles: the two parts of a fitted flow."""

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import diffused, divide, norm, row_normalized, unit
from ..graph.cycles import Cycle, find_cycles
from ..graph.diffusion import diffusion_map
from .skeleton import Skeleton

MIN_GRADIENT_SHARE = 0.25  # of a population's flow; a pure cycle has less
N_EIGENVECTORS = 32
DRIFT_STEPS = 3


def node_time(skeleton: Skeleton) -> NDArray:
    """Return the potential (m,) of the flow, from 0 to 1 in each population; NaN if that rests, or only circles."""
    edges, flow = skeleton.edges, skeleton.flow
    potential, time = edges.potential(flow), np.full(edges.n_nodes, np.nan)
    labels = skeleton.populations + 1
    explained, total = (
        np.bincount(labels[edges.start], each**2, labels.max() + 1) for each in (edges.gradient @ potential, flow)
    )
    for label in np.flatnonzero(explained[1:] > MIN_GRADIENT_SHARE * total[1:]):
        inside = skeleton.populations == label
        time[inside] = (potential[inside] - potential[inside].min()) / np.ptp(potential[inside])
    return time


def node_cycles(skeleton: Skeleton) -> list[Cycle]:
    """Find the cycles, the largest first. The walk has a say beside the arrows, since a map can fold a loop flat."""
    edges, moving = skeleton.edges, np.flatnonzero(skeleton.populations >= 0)
    if len(moving) <= N_EIGENVECTORS:
        return []
    diffusion = diffusion_map(
        skeleton.affinity[moving][:, moving], N_EIGENVECTORS, np.random.default_rng(0), tolerance=1e-2
    )
    basis = np.zeros((edges.n_nodes, len(diffusion.eigenvalues)))
    basis[moving] = diffusion.eigenvectors
    drift = row_normalized(skeleton.steps) @ basis - row_normalized(skeleton.steps.T) @ basis
    walked = edges.flow(basis, unit(diffused(edges.walk, drift, DRIFT_STEPS)) * norm(skeleton.directions)[:, None])
    flow = divide(skeleton.flow, skeleton.flow.std()) + divide(walked, walked.std())
    cycles = find_cycles(edges, flow, flow - edges.gradient @ edges.potential(flow), basis)
    return sorted(cycles, key=lambda cycle: -cycle.membership @ skeleton.sizes)


def cell_phases(skeleton: Skeleton, cycles: list[Cycle]) -> tuple[NDArray, NDArray]:
    """Return each cell's cycle (n,), or -1, and its phase (n,), or NaN.

    Phases are spread evenly over the cells, as they are over time in a steady state. They start where cells crowd most.
    """
    labels, phases = np.full(len(skeleton.home), -1), np.full(len(skeleton.home), np.nan)
    for label, cycle in enumerate(cycles):
        cells = np.flatnonzero((skeleton.at_cells(cycle.membership) > 0.5) & (labels < 0))
        ring = skeleton.at_cells(cycle.ring)[cells]
        angles = np.angle(ring * ring.mean().conj()) % (2 * np.pi)
        labels[cells], phases[cells] = label, 2 * np.pi * angles.argsort().argsort() / len(cells)
    return labels, phases
