import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from truth import mean_cosine

from flowartist_sc._core.compute.runtime import SERIAL
from flowartist_sc._core.embed import losses
from flowartist_sc._core.embed.networks import VectorField, new_field
from flowartist_sc._core.embed.training import fit_field
from flowartist_sc._core.flow.cellflow import pooled_arrows
from flowartist_sc._core.flow.evidence import Evidence


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def test_squared_distances():
    first, second = np.random.default_rng(0).normal(size=(2, 7, 3))
    ours = losses.squared_distances(tensor(first), tensor(second)).numpy()
    assert ours == pytest.approx(cdist(first, second, "sqeuclidean"), abs=1e-5)


def test_equations_4_and_5_by_hand():
    assert losses.raw_stress(tensor([[1, 2]]), tensor([[1, 4]])) == 2
    assert losses.plain_flow_loss(tensor([[[1, 0], [0, 2]]]), tensor([[1, 0]])) == 2.5


def test_shrinking_the_map_gains_nothing():
    rng = np.random.default_rng(0)
    drawn, target = tensor(rng.uniform(size=(2, 9, 5)))
    assert losses.relative_stress(drawn / 10, target) == pytest.approx(
        losses.relative_stress(drawn, target).item(), rel=1e-4
    )
    assert losses.relative_stress(3 * target, target) < losses.relative_stress(drawn, target)


def test_smoothness_is_the_rayleigh_quotient_of_the_laplacian():
    field = np.random.default_rng(0).normal(size=(10, 2))
    laplacian = 2 * np.eye(10) - np.roll(np.eye(10), 1, axis=0) - np.roll(np.eye(10), -1, axis=0)
    ours = losses.smoothness_loss(tensor(field), tensor(np.roll(field, 1, axis=0))[:, None])
    assert ours == pytest.approx(sum(column @ laplacian @ column / (column @ column) for column in field.T), rel=1e-5)


def test_contrastive_loss_prefers_the_field_that_points_at_the_neighbours():
    centers, steps = tensor([[0, 0], [5, 0]]), tensor([[[1, 0]], [[0, 1]]])
    along, across, against = (
        losses.contrastive_flow_loss(centers, steps, f) for f in (steps[:, 0], steps[:, 0].flip(1), -steps[:, 0])
    )
    assert along < across < against


def test_gradients_are_finite_when_all_cells_coincide():
    centers, steps = torch.zeros(8, 2, requires_grad=True), torch.zeros(8, 1, 2, requires_grad=True)
    field = torch.ones(8, 2)
    total = losses.neighbor_loss(centers, steps) + losses.plain_flow_loss(steps, field)
    total = total + losses.contrastive_flow_loss(centers, steps, field)
    total = total + losses.cycle_loss(centers, torch.ones(3, 8) / 8)
    total = total + losses.clearance_loss(losses.distances(centers, centers), torch.ones(8, 8))
    total = total + losses.relative_stress(losses.distances(centers, centers), torch.ones(8, 8))
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(total, [centers, steps]))


def test_psi_learns_a_vortex_and_survives_as_arrays():
    rng = np.random.default_rng(0)
    positions, held_out = rng.uniform(-1, 1, (2, 2000, 2))
    psi = new_field(2, 48, rng)
    fit_field(psi, positions, positions[:, ::-1] * [-1, 1], rng, SERIAL)
    assert mean_cosine(VectorField(psi.arrays()).evaluate(held_out, SERIAL), held_out[:, ::-1] * [-1, 1]) > 0.98


def test_a_small_island_keeps_its_own_flow():
    rng = np.random.default_rng(0)
    positions = np.vstack([rng.normal(size=(2000, 2)), rng.normal(scale=0.1, size=(20, 2)) + 4])
    drift = np.repeat([[1.0, 0], [-1, 0]], [2000, 20], axis=0)
    assert (pooled_arrows(positions, drift)[:, 0] * drift[:, 0] > 0.8).all()


def test_confidence_tells_supported_cells_from_chance():
    support = np.random.default_rng(0).normal(size=(4000, 2))
    support[:1000, 0] += 5
    covariance, arrows = np.tile(np.eye(2), (4000, 1, 1)), np.tile([3.0, 0], (4000, 1))
    evidence = Evidence(support, support, covariance, 500)
    assert evidence.z_scores(arrows) == pytest.approx(support[:, 0])
    assert evidence.confidence(arrows)[:1000].mean() > 0.95
    assert evidence.confidence(arrows)[1000:].mean() < 0.02
    assert evidence.confidence(-arrows).max() == 0
