"""Diffusion coordinates of a point cloud without velocities."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import edge_matrix, rms, row_sums
from ..graph.diffusion import diffusion_map, symmetrized
from ..graph.edges import Graph

LAZINESS = 4
LAST_WEIGHT = 0.02
LONGEST_TIME = 10_000


def alpha_decay(lengths: NDArray, bandwidth: NDArray | float, decay: float) -> NDArray:
    """Return exp(-(lengths / bandwidth)^decay): 1 at no distance and 0 at infinite, even if the bandwidth is zero."""
    with np.errstate(over="ignore"):
        return np.exp(-((lengths / np.maximum(bandwidth, np.finfo(np.float32).tiny).astype(np.float32)) ** decay))


def gaussian_affinity(graph: Graph, n_columns: int | None = None) -> sp.csr_matrix:
    """Weigh each row's edges by a Gaussian as wide as its longest."""
    return edge_matrix(graph.neighbors, alpha_decay(graph.lengths, graph.radius[:, None], 2), n_columns)


def diffusion_coordinates(
    graph: Graph, n_components: int, rng: np.random.Generator, time: int | None = None
) -> tuple[NDArray, int]:
    """Return the diffusion map (n, at most n_components), of unit root mean square length, and its time.

    On a neighbour graph the leading eigenvalues differ little, so after one step noise weighs much like structure.
    The default time is therefore that at which the last coordinate has nearly faded.
    """
    affinity = symmetrized(gaussian_affinity(graph)) + sp.identity(len(graph.lengths))
    # The solver is fast for eigenvalues near 1, and noise has none there. A lazy walk has, with the same eigenvectors.
    diffusion = diffusion_map(affinity + sp.diags(LAZINESS * row_sums(affinity)), n_components, rng, tolerance=1e-6)
    values = np.clip((1 + LAZINESS) * diffusion.eigenvalues - LAZINESS, 1e-6, 1 - 1e-12)
    if time is None:
        time = int(np.clip(np.ceil(np.log(LAST_WEIGHT) / np.log(values[-1])), 1, LONGEST_TIME))
    coordinates = diffusion.eigenvectors * (values / values[0]) ** time
    return (coordinates / rms(coordinates)).astype(np.float32), time
