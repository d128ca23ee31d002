"""Confidence, the flow test and the flow between groups: quiet on noise, clear on real flow."""

import anndata as ad
import numpy as np
import pytest
from truth import PANCREAS_TRANSITIONS, QUICK, cloud, mean_cosine, smoothed_noise

import flowartist_sc as fa
from flowartist_sc._anndata.store import read_flow


def with_velocities(adata, velocities):
    return ad.AnnData(
        obs=adata.obs[["branch"]], layers={"Ms": adata.layers["Ms"], "Mu": adata.layers["Mu"], "velocity": velocities}
    )


def test_real_flow_is_confident(tree, helix):
    assert tree.obs["flowartist_confidence"].mean() > 0.6
    assert helix.obs["flowartist_confidence"].mean() > 0.6


@pytest.mark.parametrize("rounds", [0, 1, 5])
def test_noise_is_not_however_smooth(unfitted_tree, rounds):
    adata = with_velocities(unfitted_tree, smoothed_noise(unfitted_tree, np.random.default_rng(rounds), rounds))
    assert fa.tl.flowartist(adata, copy=True).obs["flowartist_confidence"].mean() < 0.05


def test_noise_in_three_dimensions_neither_shapes_the_map_nor_earns_confidence(helix):
    adata = fa.tl.flowartist(cloud(helix.X, np.random.default_rng(0).normal(size=helix.shape)), copy=True)
    assert adata.uns["flowartist"]["params"]["phase_weight"] < 0.1
    assert adata.obs["flowartist_confidence"].mean() < 0.05


def test_confidence_is_each_cells_own(unfitted_tree):
    rng = np.random.default_rng(0)
    noisy = rng.random((unfitted_tree.n_obs, 1)) < 0.3
    adata = with_velocities(
        unfitted_tree, np.where(noisy, smoothed_noise(unfitted_tree, rng, 0), unfitted_tree.layers["velocity"])
    )
    confidence = fa.tl.flowartist(adata, copy=True).obs["flowartist_confidence"]
    assert confidence[noisy[:, 0]].mean() < 0.2 < 0.6 < confidence[~noisy[:, 0]].mean()


def test_opposite_conditions_cancel_when_pooled_and_show_when_split(tree):
    adata, backwards = tree.copy(), np.random.default_rng(0).random(tree.n_obs) < 0.5
    adata.layers["velocity"][backwards] *= -1
    adata.obsm["X_shared"] = tree.obsm["X_flowartist"]
    flow, true = read_flow(fa.tl.flow_field(adata, "shared", copy=True), "shared"), tree.obsm["velocity_flowartist"]
    assert flow.confidence.mean() < 0.2
    for cells, sign in ((backwards, -1), (~backwards, 1)):
        assert sign * mean_cosine(flow.of(cells).arrows, true[cells]) > 0.9
        assert flow.of(cells).confidence.mean() > 0.5


def test_the_flow_test_finds_real_flow(unfitted_tree):
    table = fa.tl.flow_test(unfitted_tree, "branch")
    assert list(table.columns) == ["score", "null", "pvalue"]
    assert list(table.index) == list(unfitted_tree.obs["branch"].cat.categories)
    assert (table["pvalue"] < 0.01).all()
    assert (table["score"] > 2 * table["null"]).all()


def test_the_flow_test_finds_the_helices(helix):
    assert fa.tl.flow_test(helix, n_nulls=199).loc["all", "pvalue"] < 0.05


@pytest.mark.parametrize("data", ["genes", "coordinates"])
def test_p_values_of_smooth_noise_are_not_too_small(unfitted_tree, data):
    rng, p_values = np.random.default_rng(0), []
    for seed in range(40):
        noise = smoothed_noise(unfitted_tree, rng, 2)[::3]
        if data == "genes":
            adata = with_velocities(unfitted_tree[::3, :80].copy(), noise[:, :80])
        else:
            adata = cloud(
                unfitted_tree.obsm["X_pca"][::3, :3], noise[:, :3] / unfitted_tree.layers["velocity"].std(axis=0)[:3]
            )
        p_values.append(fa.tl.flow_test(adata, n_nulls=49, random_state=seed).loc["all", "pvalue"])
    assert np.mean(np.array(p_values) <= 0.1) <= 0.2
    assert 0.35 < np.mean(p_values) < 0.65


def test_the_flow_test_reads_the_data_as_the_fit_did(unfitted_tree):
    adata = unfitted_tree.copy()
    adata.layers["noise"] = smoothed_noise(adata, np.random.default_rng(1))
    fa.tl.flowartist(adata, vkey="noise", **QUICK)
    assert fa.tl.flow_test(adata).equals(fa.tl.flow_test(adata, vkey="noise"))
    assert fa.tl.flow_test(adata, vkey="velocity").equals(fa.tl.flow_test(unfitted_tree))


def test_net_flow_runs_from_parents_to_children(unfitted_tree):
    table = fa.tl.flow_transitions(unfitted_tree, "branch")
    assert table.to_numpy() == pytest.approx(-table.to_numpy().T)
    edges = [(a, b) for a in table.index for b in table.columns if a.split("_")[1] == b.split("_")[0]]
    assert len(edges) == 6
    assert all(table.loc[edge] > 0 for edge in edges)


def test_density_alone_makes_no_flow():
    rng = np.random.default_rng(0)
    x = np.vstack([rng.uniform([-1, 0], [0, 1], (150, 2)), rng.uniform([0, 0], [1, 1], (3000, 2))])
    flows = []
    for velocity in ([0, 1.0], [-1.0, 0]):
        adata = cloud(x, np.tile(velocity, (len(x), 1)))
        adata.obs["side"] = np.where(x[:, 0] < 0, "sparse", "dense")
        flows.append(fa.tl.flow_transitions(adata, "side").loc["dense", "sparse"])
    assert abs(flows[0]) < 0.2 * flows[1]


def test_groups_must_be_groups(unfitted_tree):
    with pytest.raises(KeyError, match=r"No column 'leiden'.*branch"):
        fa.tl.flow_test(unfitted_tree, "leiden")
    with pytest.raises(ValueError, match="does not hold groups"):
        fa.tl.flow_transitions(unfitted_tree, "pseudotime")


def test_the_pancreas_flows_from_progenitors_to_alpha_and_beta_cells(pancreas):
    table = fa.tl.flow_transitions(pancreas, "clusters")
    assert all(table.loc[transition] > 0 for transition in PANCREAS_TRANSITIONS[1:5])
