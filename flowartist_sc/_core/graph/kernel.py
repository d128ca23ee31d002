"""The flashlight kernel (Eq. 3) on the edges of a neighbour graph, and the random walk that it defines."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from ..compute.arrays import divide, edge_matrix, unit
from ..compute.runtime import SERIAL, Runtime
from ..settings import Settings
from .edges import Graph, shared_share

ADAPTIVE_SIGMA = 1 / 3
TILT = 3  # gain in log affinity for one standard deviation of the cosines


def steps_to(
    positions: torch.Tensor, cells: slice | torch.Tensor, neighbors: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the steps (cells, k, d) from cells to their neighbours, and their lengths (cells, k)."""
    steps = positions.index_select(0, neighbors.ravel()).view(*neighbors.shape, -1).sub_(positions[cells, None])
    return steps, torch.linalg.vector_norm(steps, dim=2)


def edge_cosines(positions: NDArray, velocities: NDArray, graph: Graph, run: Runtime = SERIAL) -> NDArray:
    """Cosine (n, k) between each cell's velocity and the step to each neighbour."""
    on_device = run.tensor(positions)

    def cosines(rows: slice) -> NDArray:
        steps, lengths = steps_to(on_device, rows, run.tensor(graph.neighbors[rows]))
        along = steps.mul_(run.tensor(unit(velocities[rows]))[:, None]).sum(dim=2)
        return divide(along.cpu().numpy(), lengths.cpu().numpy())  # duplicate cells have no direction

    return run.map_rows(cosines, len(positions), "comparing velocities with steps", 256)


def flashlight_terms(
    lengths: NDArray, cosines: NDArray, speed: NDArray | float, *, beta: float, sigma: float
) -> tuple[NDArray, NDArray]:
    """Return the two terms of the log of Eq. 3 on edges (n, k): distance, and direction. `speed` may be a column."""
    return -(lengths**2) / sigma, -beta * speed * (1 - cosines) / sigma


@dataclass(frozen=True)
class Walk:
    """P_d on the edges of `graph`. Its log affinities (n, k) are the sum of `closeness` and `alignment`.

    `shared` is the share of neighbours that the ends of each edge have in common.
    """

    graph: Graph
    closeness: NDArray
    alignment: NDArray
    shared: NDArray
    beta: float
    sigma: float

    @cached_property
    def probabilities(self) -> NDArray:
        """The chance (n, k) of each step: Eq. 1."""
        return softmax(self.closeness + self.alignment, axis=1)

    def tempered(self, share: float) -> Self:
        """Return the walk with only this share of beta; with none it is blind to velocity."""
        return replace(self, alignment=self.alignment * np.float32(share), beta=self.beta * share)

    def matrix(self) -> sp.csr_matrix:
        """P_d as a row-stochastic (n, n) matrix in double precision."""
        matrix = edge_matrix(self.graph.neighbors, softmax(np.add(self.closeness, self.alignment, dtype=float), axis=1))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix


def flashlight_walk(graph: Graph, cosines: NDArray, speed: NDArray, settings: Settings, run: Runtime = SERIAL) -> Walk:
    """Weigh the edges by the flashlight kernel.

    The fixed kernel is Eq. 3 as printed. The adaptive one measures lengths against each cell's own neighbourhood and
    takes unit velocities, so that neither the density of cells nor the units of the input matter.
    """
    present, radius = graph.present, graph.radius[:, None]
    lengths = np.where(present, graph.lengths, 0)
    if settings.kernel == "fixed":
        sigma = settings.sigma or float(np.median(radius) ** 2) or 1.0
        beta = sigma / float(np.mean(speed)) if settings.beta is None else settings.beta
        closeness, alignment = flashlight_terms(lengths, cosines, speed[:, None], beta=beta, sigma=sigma)
    else:
        # In many dimensions all neighbours are about equally far, and all cosines small: use the spread of each.
        sigma = settings.sigma or ADAPTIVE_SIGMA
        beta = TILT * sigma / (float(cosines.std(where=present)) or 1) if settings.beta is None else settings.beta
        nearest = lengths[:, :1]
        relative = np.sqrt(divide(np.maximum(lengths**2 - nearest**2, 0), radius**2 - nearest**2))
        closeness, alignment = flashlight_terms(relative, cosines, 1.0, beta=beta, sigma=sigma)
    shared = shared_share(graph, run) if settings.shared_neighbors else np.ones_like(lengths)
    closeness += 2 * np.log(shared)  # an edge between cells that share few neighbours is likely an accident
    closeness[~present & present[:, :1]] = -np.inf  # a cell without edges keeps its links to itself
    return Walk(graph, closeness, alignment, shared, beta, sigma)
