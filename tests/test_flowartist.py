"""The main job: what is drawn, what is written, and what makes no difference."""

import io

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
import torch
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group, spearmanr
from truth import QUICK, assert_draws_the_tree, cloud, disparity, forward, mean_cosine, purity, snapshot, trust

import flowartist_sc as fa
from flowartist_sc._core.graph import anchors


def assert_parts_the_strands(adata):
    layout, up = adata.obsm["X_flowartist"], (adata.obs["branch"] == "up").to_numpy()
    assert purity(layout, up) > 0.99
    assert forward(adata, lag=40) > 0.9


def test_results_follow_the_conventions(tree):
    layout, transitions = tree.obsm["X_flowartist"], tree.obsp["flowartist_transitions"]
    assert layout.dtype == tree.obsm["velocity_flowartist"].dtype == transitions.dtype == np.float64
    assert layout.shape == tree.obsm["velocity_flowartist"].shape == (tree.n_obs, 2)
    assert layout.mean(axis=0) == pytest.approx(0, abs=1e-9)
    assert isinstance(transitions, sp.csr_matrix)
    assert transitions.sum(axis=1) == pytest.approx(1)
    assert tree.obs["flowartist_confidence"].between(0, 1).all()
    assert tree.uns["flowartist"]["params"]["counts"]
    assert tree.uns["flowartist"]["params"]["n_velocity_genes"] == np.sum(
        tree.var.get("velocity_genes", [1] * tree.n_vars)
    )


def test_a_tree_is_a_tree(tree):
    assert_draws_the_tree(tree)
    assert trust(tree.obsm["X_pca"], tree.obsm["X_flowartist"]) > 0.99


def test_the_map_lies_flat_and_flows_to_the_right():
    spiral = fa.tl.flowartist(fa.datasets.spiral(), copy=True, **QUICK)
    covariance = np.cov(spiral.obsm["X_flowartist"].T)
    assert covariance[0, 0] > covariance[1, 1]
    assert covariance[0, 1] == pytest.approx(0, abs=1e-9)
    assert spearmanr(spiral.obsm["X_flowartist"][:, 0], spiral.obs["pseudotime"])[0] > 0.9


def test_a_cycle_is_a_closed_ring():
    cycle = fa.datasets.velosim("cycle", n_obs=800, n_vars=200, capture_rate=None)
    fa.tl.flowartist(cycle, vkey="true_velocity")
    x, y = cycle.obsm["X_flowartist"].T
    angles = np.sort(np.arctan2(y, x))
    assert np.diff(angles, append=angles[0] + 2 * np.pi).max() < 0.15
    assert np.hypot(x, y).std() < 0.15 * np.hypot(x, y).mean()
    assert abs(mean_cosine(np.c_[-y, x], cycle.obsm["velocity_flowartist"])) > 0.9


def test_helices_neither_touch_nor_cross(helix):
    assert_parts_the_strands(helix)
    layout, up = helix.obsm["X_flowartist"], (helix.obs["branch"] == "up").to_numpy()
    assert cdist(layout[up], layout[~up]).min() > 0.02 * np.ptp(layout[:, 0])


@pytest.mark.parametrize("seed", range(2))
def test_rotation_units_and_order_make_no_difference(seed):
    rng = np.random.default_rng(seed)
    helix = fa.datasets.double_helix(noise=0.6, random_state=seed)[rng.permutation(1000)]
    rotation = ortho_group.rvs(40, random_state=rng)[:3]
    x_unit, v_unit = 10.0 ** rng.uniform(-6, 6, 2)
    changed = cloud((helix.X.astype(float) @ rotation + 1e4) * x_unit, helix.layers["velocity"] @ rotation * v_unit)
    changed.obs = helix.obs
    assert_parts_the_strands(fa.tl.flowartist(changed, copy=True))


def test_reversing_the_velocities_reverses_the_arrows(unfitted_tree):
    reverse = unfitted_tree.copy()
    reverse.layers["velocity"] = -reverse.layers["velocity"]
    fa.tl.flowartist(reverse)
    assert forward(reverse) < -0.85


def test_the_same_seed_gives_the_same_arrays(unfitted_tree):
    seeds = (1, np.random.default_rng(1), 2)
    first, again, other = (fa.tl.flowartist(unfitted_tree, random_state=s, copy=True, **QUICK) for s in seeds)
    assert snapshot(first)[0]["obsm"] == snapshot(again)[0]["obsm"]
    assert not np.array_equal(first.obsm["X_flowartist"], other.obsm["X_flowartist"])


def test_anchors_stand_in_for_the_cells_of_large_data(unfitted_tree, monkeypatch):
    monkeypatch.setattr(anchors, "N_ANCHORS", 200)
    fitted = fa.tl.flowartist(unfitted_tree, copy=True)
    assert len(fitted.uns["flowartist"]["model"]["anchors"]["graph"]) == 200
    assert_draws_the_tree(fitted)


def test_three_dimensions():
    branch = fa.tl.flowartist(fa.datasets.branch(500), n_components=3, copy=True)
    assert branch.obsm["X_flowartist"].shape == branch.obsm["velocity_flowartist"].shape == (500, 3)
    assert forward(branch, lag=10) > 0.9


def test_copy_and_key_added():
    circle = fa.datasets.circle(200)
    before = snapshot(circle)
    copy = fa.tl.flowartist(circle, key_added="X_mine", copy=True, **QUICK)
    assert snapshot(circle) == before
    assert set(copy.obsm) == {"X_mine", "velocity_mine", "mine_cells"}
    assert {"X_mine", "mine_transitions", "mine_confidence"} <= {*copy.uns, *copy.obsp, *copy.obs}


def test_a_view_gets_the_results_and_its_parent_nothing(unfitted_tree):
    parent = unfitted_tree.copy()
    before, view = snapshot(parent), parent[::2]
    with pytest.warns(ad.ImplicitModificationWarning):
        fa.tl.flowartist(view, **QUICK)
    assert view.obsm["X_flowartist"].shape == (450, 2)
    assert snapshot(parent) == before


def test_a_new_map_takes_the_old_arrows_with_it():
    circle = fa.datasets.circle(200)
    circle.layers["other"] = -circle.layers["velocity"]
    fa.tl.flowartist(circle, vkey="other", **QUICK)
    assert np.array_equal(circle.obsm["other_flowartist"], circle.obsm["velocity_flowartist"])
    fa.tl.flowartist(circle, **QUICK)
    assert "other_flowartist" not in circle.obsm


def test_verbosity(capsys):
    fa.tl.flowartist(fa.datasets.circle(100), **QUICK)
    assert capsys.readouterr().out == ""
    before, log = (sc.settings.verbosity, sc.settings.logfile), io.StringIO()
    sc.settings.verbosity, sc.settings.logfile = 3, log
    try:
        fa.tl.flowartist(fa.datasets.circle(100), **QUICK)
    finally:
        sc.settings.verbosity, sc.settings.logfile = before
    assert all(word in log.getvalue() for word in ("computing", "finished", "X_flowartist"))


def test_long_loops_show_progress(monkeypatch, capsys):
    monkeypatch.setattr("flowartist_sc._logging.PATIENCE_SECONDS", 0)
    fa.tl.flowartist(fa.datasets.circle(100), **QUICK)
    assert "training the map" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_components": 4}, ValueError, "from 2 to 3"),
        ({"n_neighbors": 1.5}, ValueError, "integer"),
        ({"preset": "fast"}, ValueError, "'default', 'paper'"),
        ({"beta": -1}, ValueError, "at least 0"),
        ({"distances": "euclidean"}, ValueError, "geodesic"),
        ({"n_step": 5}, TypeError, "n_step"),
        ({"key_added": "a/b"}, ValueError, "cannot store"),
        ({"device": "cuda:99"}, ValueError, "'cuda:99' is not available"),
        ({"device": torch.device("cuda", 99)}, ValueError, "'cuda:99' is not available"),
        ({"device": "abacus"}, ValueError, "'abacus' is not available"),
        ({"n_steps": 10**12}, MemoryError, r"about [\d,]+ GB"),
        ({"learning_rate": 1e30, "n_steps": 20}, FloatingPointError, "at step"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    circle = fa.datasets.circle(100)
    before = snapshot(circle)
    with pytest.raises(error, match=message):
        fa.tl.flowartist(circle, **options)
    assert snapshot(circle) == before


@pytest.mark.parametrize("options", [{}, {"flow_loss": "contrastive", "flow_weight": 0.05}])
def test_the_paper_preset_draws_a_circle_with_its_flow(options):
    circle = fa.tl.flowartist(fa.datasets.circle(400), preset="paper", n_steps=600, copy=True, **options)
    assert trust(circle.X, circle.obsm["X_flowartist"]) > 0.95
    assert forward(circle, lag=10) > 0.8


def test_the_smoothness_penalty_smooths_the_field():
    def roughness(weight):
        circle = fa.tl.flowartist(
            fa.datasets.circle(400), preset="paper", n_steps=300, smoothness_weight=weight, copy=True
        )
        arrows = circle.obsm["velocity_flowartist"][np.argsort(circle.obs["pseudotime"].to_numpy())]
        return (np.diff(arrows, axis=0) ** 2).sum() / (arrows**2).sum()

    assert roughness(10) < roughness(0) / 2


def test_the_diffusion_map_of_a_circle_is_a_circle():
    circle = fa.tl.flow_diffmap(fa.datasets.circle(600), 4, copy=True)
    first = circle.obsm["X_flow_diffmap"][:, :2]
    truth = circle.X - circle.X.mean(axis=0)
    padded = np.c_[first, np.zeros(600)]
    assert mean_cosine(padded @ orthogonal_procrustes(padded, truth)[0], truth) > 0.98
    assert np.all(np.diff(circle.uns["flow_diffmap"]["eigenvalues"]) <= 0)


def test_the_pancreas_is_true_and_the_same_from_every_seed(pancreas, fitted_pancreas):
    layout = fitted_pancreas.obsm["X_flowartist"]
    assert trust(pancreas.obsm["X_pca"], layout) > 0.975
    assert disparity(layout, fa.tl.flowartist(pancreas, random_state=1, copy=True).obsm["X_flowartist"]) < 0.02
