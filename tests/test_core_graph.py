"""Projection, neighbours, kernel and diffusion, each against a dense or textbook version."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from truth import neighbors

from flowartist_sc._core.compute.runtime import SERIAL, Runtime
from flowartist_sc._core.expression.components import fit_flow, fit_geometry
from flowartist_sc._core.expression.scores import project_view, project_views
from flowartist_sc._core.expression.values import COUNTS
from flowartist_sc._core.graph.anchors import choose_anchors
from flowartist_sc._core.graph.diffusion import diffusion_map, symmetrized
from flowartist_sc._core.graph.edges import graph_from_matrix, shared_share
from flowartist_sc._core.graph.geodesics import geodesics
from flowartist_sc._core.graph.kernel import edge_cosines, flashlight_terms, flashlight_walk
from flowartist_sc._core.graph.neighbors import interpolation, nearest, neighbor_graph
from flowartist_sc._core.settings import Settings, settings_for


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def counts(rng):
    return np.exp(rng.normal(size=(400, 5)) @ rng.normal(size=(5, 150)) / 2 + 2)


def test_geometry_is_pca_of_the_logarithm(counts):
    reduction = fit_geometry(counts, np.arange(150), COUNTS, seed=0)
    ours = project_view(sp.csc_matrix(counts), reduction, SERIAL).values
    assert pdist(ours) == pytest.approx(pdist(PCA(30, svd_solver="full").fit_transform(np.log1p(counts))), rel=2e-3)


def test_heading_is_the_way_that_a_small_step_moves_the_cell(counts, rng):
    velocities = counts * rng.normal(size=counts.shape)
    flow = fit_flow(counts, velocities, np.arange(150), COUNTS, balance=True, seed=0)
    now, soon = (
        project_views({"positions": x}, {"positions": flow}, SERIAL, flow, velocities)[1]
        for x in (counts, counts + 0.01 * velocities)
    )
    step = soon.positions - now.positions
    cosines = (step * now.heading).sum(1) / np.linalg.norm(step, axis=1) / np.linalg.norm(now.heading, axis=1)
    assert cosines.min() > 0.999
    assert now.speed == pytest.approx(np.linalg.norm(velocities / (1 + counts), axis=1), rel=1e-4)


@pytest.mark.parametrize(("n", "dimensions"), [(50, 3), (500, 20), (3003, 12)])
def test_small_searches_are_exact(n, dimensions, rng):
    points = rng.normal(size=(n, dimensions)).astype(np.float32)
    graph = neighbor_graph(points, 10, rng)
    assert graph.lengths == pytest.approx(np.sort(cdist(points, points), axis=1)[:, 1:11], rel=1e-4)
    assert graph.lengths == pytest.approx(np.linalg.norm(points[graph.neighbors] - points[:, None], axis=2), rel=1e-4)


def test_large_searches_find_most_neighbours_and_keep_rare_populations_together(rng):
    points = (rng.normal(size=(20_000, 8)) @ rng.normal(size=(8, 30))).astype(np.float32)
    points[:40] = rng.normal(size=(40, 30)) + 30
    found, true = neighbor_graph(points, 15, rng, Runtime(n_threads=2)).neighbors, neighbors(points, 15)
    assert (found[:, :, None] == true[:, None]).any(axis=2).mean() > 0.8
    assert (found[:40] < 40).all()


def test_an_exact_search_among_many_points(rng):
    points, queries = (rng.normal(size=(n, 10)).astype(np.float32) for n in (40_001, 50))
    assert np.array_equal(nearest(queries, points, 7).neighbors, cdist(queries, points).argsort(axis=1)[:, :7])


def test_duplicates_see_past_each_other(rng):
    points = rng.normal(size=(200, 10))
    points[100:] = points[0]
    graph = neighbor_graph(points, 5, rng)
    assert (graph.neighbors[100:] == neighbors(points[:100], 5)[0]).all()


def test_shared_share_counts_common_neighbours(rng):
    graph = neighbor_graph(rng.normal(size=(300, 4)), 8, rng)
    circles = [{cell, *row} for cell, row in enumerate(graph.neighbors)]
    expected = [[len(circles[cell] & circles[other]) / 9 for other in row] for cell, row in enumerate(graph.neighbors)]
    assert shared_share(graph) == pytest.approx(np.array(expected))


def test_interpolation_is_exact_at_the_points_and_close_between(rng):
    points, queries = rng.uniform(size=(2000, 2)), rng.uniform(0.1, 0.9, size=(100, 2))
    assert interpolation(points, points) @ points == pytest.approx(points, abs=1e-5)
    assert interpolation(queries, points) @ points == pytest.approx(queries, abs=0.03)
    assert nearest(queries, points, 1).neighbors[:, 0].tolist() == cdist(queries, points).argmin(axis=1).tolist()


def test_going_against_the_flow_costs_twice_beta_times_speed():
    ahead, behind = sum(flashlight_terms(np.ones((1, 2)), np.array([[1, -1]]), 1.0, beta=3, sigma=1))[0]
    assert (ahead, behind) == pytest.approx((-1, -7))


def test_the_paper_preset_is_equations_1_to_3(rng):
    x, v, beta, sigma = rng.normal(size=(60, 3)), rng.normal(size=(60, 3)), 1.5, 2.0
    steps = x[None] - x[:, None]
    lengths = np.linalg.norm(steps, axis=2) + np.eye(60)
    along = np.einsum("ijd,id->ij", steps, v) / lengths
    affinity = np.exp(-(lengths**2 + beta * (np.linalg.norm(v, axis=1)[:, None] - along)) / sigma) * (1 - np.eye(60))
    directed = affinity / affinity.sum(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh((directed + directed.T) / 2)

    graph, settings = neighbor_graph(x, 59, rng), settings_for("paper", {"beta": beta, "sigma": sigma})
    walk = flashlight_walk(graph, edge_cosines(x, v, graph), np.linalg.norm(v, axis=1), settings)
    ours = diffusion_map(symmetrized(walk.matrix()), 6, rng, renormalize=False)
    assert walk.matrix().toarray() == pytest.approx(directed, abs=1e-5)
    assert pdist(ours.coordinates()) == pytest.approx(pdist((vectors * values)[:, -6:]) * np.sqrt(60), abs=1e-3)


def test_the_adaptive_walk_ignores_units_and_leans_forward(rng):
    x, v = rng.normal(size=(300, 3)), np.tile([1.0, 0, 0], (300, 1))

    def walk(x, v):
        graph = neighbor_graph(x, 15, rng)
        return flashlight_walk(graph, edge_cosines(x, v, graph), np.linalg.norm(v, axis=1), Settings()).matrix()

    assert walk(1e4 * x, 1e-3 * v).toarray() == pytest.approx(walk(x, v).toarray(), abs=1e-4)
    assert ((walk(x, v) @ x - walk(x, -v) @ x)[:, 0] > 0).mean() > 0.98


def test_cells_without_edges_stay_where_they_are():
    graph = graph_from_matrix(sp.csr_matrix([[0, 2.0, 1], [2, 0, 0], [0, 0, 0]]), 30)
    matrix = flashlight_walk(graph, np.zeros((3, 2)), np.ones(3), Settings(shared_neighbors=False)).matrix()
    assert matrix.toarray() == pytest.approx(np.array([[0, 0.5, 0.5], [1, 0, 0], [0, 0, 1]]))


@pytest.mark.parametrize(("n_populations", "dimensions"), [(1, 2), (3, 2), (1, 30)])
def test_diffusion_map_holds_the_random_walks_eigenvectors(n_populations, dimensions, rng):
    points = rng.normal(size=(900, dimensions)) + 100 * (np.arange(900) % n_populations)[:, None]
    affinity = np.zeros((900, 900))
    np.put_along_axis(affinity, neighbors(points, 12), 1, axis=1)
    affinity += affinity.T
    walk, root = affinity / affinity.sum(axis=1, keepdims=True), np.sqrt(affinity.sum(axis=1))
    ours = diffusion_map(sp.csr_matrix(affinity), 8, rng)
    assert ours.eigenvalues == pytest.approx(np.linalg.eigvalsh(affinity / np.outer(root, root))[::-1][1:9], abs=1e-6)
    assert walk @ ours.eigenvectors == pytest.approx(ours.coordinates(), abs=1e-4)
    assert root**2 @ ours.eigenvectors == pytest.approx(0, abs=1e-3)


def test_geodesics_follow_the_graph_and_keep_separate_populations_apart(rng):
    points = np.column_stack([np.tile(np.arange(20.0), 2), np.repeat([0.0, 1.0], 20)])
    chains = sp.block_diag([sp.diags(np.ones(19), 1, shape=(20, 20))] * 2, format="csr")
    table = geodesics(chains, choose_anchors(points, rng, SERIAL), points, np.arange(40), rng).table
    assert table[:20, :20] / table[0, 1] == pytest.approx(shortest_path(chains, directed=False)[:20, :20], rel=1e-5)
    assert 5 * table[0, 1] < table[:20, 20:].min() < table.max() < np.inf
