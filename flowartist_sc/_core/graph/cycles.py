"""Closed loops in a flow on a graph."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import diffused, divide
from .hodge import Edges

MIN_PECLET = 1.5  # rotation over diffusion, for a flow of unit spread; trees stay under 0.1
N_SECTORS, SPARSEST = 8, 0.004  # each sector holds at least this share of the members
THIN_RING = (0.15, 0.22)  # spread of the radius
MEMBER_SLOPE = 0.03  # a member's squared steps on the ring, as a share of the typical
WORST_SECTOR, MEAN_SECTOR = -0.2, 0.6  # agreement with the flow, from -1 to 1; cells may dwell in one phase


class Cycle(NamedTuple):
    """Each node's place on a `ring` (m,) of complex numbers, and its `membership` (m,) from 0 to 1.

    The flow runs anticlockwise round zero, at a radius of about one. Other nodes lie where they join the ring.
    """

    ring: NDArray
    membership: NDArray

    @property
    def thinness(self) -> float:
        """From 0 to 1: whether all members lie at one radius."""
        return float(np.interp(np.abs(self.ring[self.membership > 0]).std(), THIN_RING, [1, 0]))

    @property
    def is_pure(self) -> bool:
        """Whether nearly all nodes lie on one thin ring."""
        return bool(self.membership.mean() > 0.9 and self.thinness == 1)

    def evened(self) -> "Cycle":
        """Space the members of a thin ring evenly, since the ring itself is widest open where few cells link it."""
        inside, angle = self.membership > 0, np.angle(self.ring)
        even = 2 * np.pi * np.searchsorted(np.sort(angle[inside]), angle) / inside.sum() - np.pi
        return self._replace(ring=self.ring * np.exp(1j * self.thinness * (even - angle)))


def _rotating_planes(edges: Edges, circulation: NDArray, basis: NDArray) -> list[NDArray]:
    """Return the complex functions (m,) in the span of the `basis` that the circulation turns most, best first."""
    roughness, axes = np.linalg.eigh(basis.T @ (edges.laplacian @ basis))
    basis = basis @ axes / np.sqrt(roughness + 1e-4 * roughness.mean())
    advection = basis.T @ (edges.matrix(circulation) @ basis)
    cosines, peclet, sines = np.linalg.svd(advection - advection.T)
    return [basis @ (cosines[:, k] + 1j * sines[k]) for k in range(0, len(peclet) - 1, 2) if peclet[k] > MIN_PECLET]


def _sectors(ring: NDArray) -> NDArray:
    return np.floor(np.angle(ring) / (2 * np.pi) * N_SECTORS).astype(int) % N_SECTORS


def _goes_round(flow: NDArray, middles: NDArray, steps: NDArray) -> bool:
    """Whether the flow follows the ring in every sector. Of two streams that part and meet again, one opposes it."""
    turns = flow * (middles.conj() * steps).imag * np.sqrt(np.abs(steps))
    sector = _sectors(middles)
    agreement = divide(np.bincount(sector, turns, N_SECTORS), np.bincount(sector, np.abs(turns), N_SECTORS))
    return bool(agreement.min() > WORST_SECTOR and agreement.mean() > MEAN_SECTOR)


def find_cycles(edges: Edges, flow: NDArray, circulation: NDArray, basis: NDArray) -> list[Cycle]:
    """Find the cycles of a `flow` (e,), given its `circulation` (e,) and smooth functions (m, k) on the graph."""
    cycles, seen = [], np.zeros(edges.n_nodes, bool)
    for ring in _rotating_planes(edges, divide(circulation, flow.std()), basis):
        steps, middles = edges.gradient @ ring, edges.incidence @ ring / 2
        weights = np.abs(circulation * steps) ** 2
        center = np.average(middles, weights=weights)
        radius = np.average(np.abs(middles - center), weights=weights)

        slope = divide(edges.incidence.T @ np.abs(steps) ** 2, edges.laplacian.diagonal())
        slope = diffused(edges.walk, slope, 2)
        members = slope > MEMBER_SLOPE * np.average(slope, weights=slope)
        is_overtone = np.average(seen, weights=slope) > 0.5  # it winds several times round an earlier loop
        seen |= members
        is_closed = np.bincount(_sectors(ring[members] - center), minlength=N_SECTORS).min() > SPARSEST * members.sum()
        if is_closed and not is_overtone and _goes_round(flow, middles - center, steps):
            cycles.append(Cycle((ring - center) / radius, members.astype(float)))
    return cycles
