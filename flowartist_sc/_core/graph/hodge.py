"""A flow on the edges of a graph is the gradient of a time, plus a circulation (the Hodge decomposition)."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import cg

from ..compute.arrays import dot, edge_matrix, row_slices, undirected_walk


class Edges:
    """The e edges of an undirected graph on m nodes, each from its `start` to its `end`, with the graph's `values`."""

    def __init__(self, graph: sp.spmatrix) -> None:
        pairs = sp.triu(graph.maximum(graph.T), 1).tocoo()
        self.start, self.end, self.values, self.n_nodes = pairs.row, pairs.col, pairs.data, graph.shape[0]
        signs = np.tile([-1.0, 1.0], (pairs.nnz, 1))
        self.gradient = edge_matrix(np.column_stack([self.start, self.end]), signs, self.n_nodes)  # (e, m)
        self.incidence = abs(self.gradient)

    def matrix(self, values: NDArray) -> sp.csr_matrix:
        """Return (m, m) with the `values` (e,) from each start to its end."""
        return sp.csr_matrix((values, (self.start, self.end)), (self.n_nodes, self.n_nodes))

    @cached_property
    def walk(self) -> sp.csr_matrix:
        """The random walk (m, m) that takes each edge of a node equally often."""
        return undirected_walk(self.matrix(np.ones(len(self.start))))

    @cached_property
    def laplacian(self) -> sp.csr_matrix:
        """The graph Laplacian (m, m), made just invertible."""
        return sp.csr_matrix(self.gradient.T @ self.gradient + 1e-9 * sp.identity(self.n_nodes))

    def flow(self, positions: NDArray, directions: NDArray) -> NDArray:
        """Return how far each edge leads along the `directions` (m, d) at its two ends."""
        pairs = ((self.start[block], self.end[block]) for block in row_slices(len(self.start), 2**13))
        return np.concatenate([dot(positions[j] - positions[i], directions[i] + directions[j]) for i, j in pairs])

    def potential(self, flow: NDArray) -> NDArray:
        """Return the values (m,) whose differences fit the `flow` (e,) best."""
        jacobi = sp.diags(1 / self.laplacian.diagonal())
        return cg(self.laplacian, self.gradient.T @ flow, rtol=1e-3, maxiter=300, M=jacobi)[0]
