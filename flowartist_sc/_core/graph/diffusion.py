"""Directed diffusion: P_sd and its diffusion map (Eq. 2)."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from ..compute.arrays import divide, row_sums

DENSE_NODES = 400
RESTARTS = 30
SLOW = 0.7  # the leading eigenvalues of a neighbour graph usually lie above this


@dataclass(frozen=True)
class DiffusionMap:
    """Leading `eigenvalues` (m,), descending, and `eigenvectors` (n, m), each of unit mean square."""

    eigenvalues: NDArray
    eigenvectors: NDArray

    def coordinates(self, time: int = 1) -> NDArray:
        """Eq. 2 after `time` steps."""
        return self.eigenvectors * self.eigenvalues**time


def symmetrized(transitions: sp.spmatrix) -> sp.csr_matrix:
    """P_sd, which is symmetric but not stochastic."""
    return sp.csr_matrix((transitions + transitions.T) / 2)


def _leading(
    matrix: sp.csr_matrix, n_pairs: int, tolerance: float, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    n = matrix.shape[0]
    if n <= max(DENSE_NODES, 3 * n_pairs):
        values, vectors = np.linalg.eigh(matrix.toarray())
        return values[-n_pairs:], vectors[:, -n_pairs:]

    def sharpened(vector: NDArray) -> NDArray:
        """Apply a Chebyshev polynomial: it keeps the leading eigenvectors but widens the gaps that slow Lanczos."""
        previous, current = vector, matrix @ vector / SLOW
        for _ in range(4):
            previous, current = current, 2 / SLOW * (matrix @ current) - previous
        return current + vector

    solve = partial(eigsh, k=n_pairs, which="LA", tol=tolerance, v0=rng.normal(size=n))
    with suppress(ArpackNoConvergence):
        _, vectors = solve(LinearOperator((n, n), sharpened, dtype=float), maxiter=RESTARTS)
        values = np.einsum("nm,nm->m", vectors, matrix @ vectors)
        if values.min() >= SLOW:
            return values, vectors
    return solve(matrix)  # in noise the leading eigenvalues are small, and the polynomial neither parts nor orders them


def diffusion_map(
    affinity: sp.spmatrix,
    n_components: int,
    rng: np.random.Generator,
    *,
    renormalize: bool = True,
    tolerance: float = 1e-8,
) -> DiffusionMap:
    """Decompose a symmetric affinity, such as P_sd.

    With `renormalize` these are the eigenvectors of its random walk, less the constant one. Without, they are its own,
    as in the paper; those gather on the few cells that many others flow to.
    """
    degree = row_sums(affinity).astype(np.float64)
    scale = divide(np.ones_like(degree), np.sqrt(degree)) if renormalize else np.ones_like(degree)
    matrix = sp.csr_matrix(sp.diags(scale) @ affinity @ sp.diags(scale))
    n_pairs = min(n_components + renormalize, len(degree))

    # Lanczos misses repeated eigenvalues, and each separate population repeats the first: take them one by one.
    _, labels = connected_components(matrix, directed=False)
    members = [np.flatnonzero(labels == label) for label in np.argsort(-np.bincount(labels))[:n_pairs]]
    wanted = n_pairs - (len(members) - 1) * renormalize
    pairs = [
        (value, rows, vector)
        for rows in members
        for values, vectors in [_leading(matrix[rows][:, rows], wanted, tolerance, rng)]
        for value, vector in zip(values, vectors.T, strict=True)
    ]
    pairs = sorted(pairs, key=lambda pair: -pair[0])[:n_pairs]
    values, vectors = np.array([value for value, _, _ in pairs]), np.zeros((len(degree), len(pairs)))
    for column, (_, rows, vector) in zip(vectors.T, pairs, strict=True):
        column[rows] = vector
    if renormalize:
        values, vectors = values[1:], _without_constant(vectors, np.sqrt(degree), len(members)) * scale[:, None]
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    return DiffusionMap(values, vectors / np.sqrt((vectors**2).mean(axis=0)))


def _without_constant(vectors: NDArray, constant: NDArray, n_populations: int) -> NDArray:
    """Mix the first eigenvectors, one for each population, into contrasts between the populations."""
    first = vectors[:, :n_populations]
    contrasts = np.linalg.svd((constant @ first)[None])[2][1:]
    return np.column_stack([first @ contrasts.T, vectors[:, n_populations:]])
