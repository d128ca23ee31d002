"""A line means motion: none on cells that rest, whatever else is going on, and no fewer on cells that move."""

import io

import anndata as ad
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
import scvelo as scv
from resting import ARTEFACTS, WAYS_TO_REST, cell_types, lineage, sequenced, with_counts
from truth import QUICK, assert_draws_the_tree, drawn_share, forward, note, scvelo_steady_state, shape, snapshot

import flowartist_sc as fa

pytestmark = pytest.mark.filterwarnings("ignore:Found no velocities")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("way", WAYS_TO_REST)
def test_resting_cells_get_no_line_and_no_small_p_value(way, given):
    adata = WAYS_TO_REST[way](np.random.default_rng(0))
    fa.tl.flowartist(scvelo_steady_state(adata) if given else adata)
    assert drawn_share(adata) < 0.03
    assert fa.tl.flow_test(adata)["pvalue"].item() > 0.05


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_an_artefact_does_not_silence_motion(artefact):
    rng = np.random.default_rng(0)
    adata = fa.tl.flowartist(ARTEFACTS[artefact](lineage(rng), rng), copy=True)
    assert drawn_share(adata) > 0.6


def test_p_values_of_resting_cell_types_are_not_too_small():
    tables = [fa.tl.flow_test(cell_types(np.random.default_rng(seed), 8), "branch", n_nulls=199) for seed in range(5)]
    assert np.mean([table["pvalue"] <= 0.05 for table in tables]) <= 0.1


def test_a_lineage_runs_forward_to_its_tips():
    adata = fa.tl.flowartist(lineage(np.random.default_rng(0)), copy=True)
    time, ahead = adata.obs["pseudotime"].to_numpy(), adata.obsm["velocity_flowartist"][:, 0] > 0
    assert np.corrcoef(time, adata.obsm["X_flowartist"][:, 0])[0, 1] > 0.95
    assert min(ahead[time < 0.15].mean(), ahead[time > 0.85].mean()) > 0.85


def test_straight_branches_run_forward_and_a_reversed_tip_has_little_confidence():
    rng = np.random.default_rng(0)
    branch, progress = rng.integers(4, size=3000), rng.uniform(size=3000)
    effects = rng.laplace(scale=0.35, size=(4, 600))
    spliced = np.exp(effects[branch] * progress[:, None] + effects[0] * (branch > 0)[:, None])
    adata = sequenced(rng, spliced, spliced * np.exp(0.3 * effects[branch]), branch=branch, pseudotime=progress)
    fa.tl.flowartist(adata)
    layout, arrows = adata.obsm["X_flowartist"], adata.obsm["velocity_flowartist"]
    backward = np.zeros(adata.n_obs, bool)
    for leaf in (branch == number for number in (1, 2, 3)):
        course = layout[leaf & (progress > 0.7)].mean(axis=0) - layout[leaf & (progress < 0.4)].mean(axis=0)
        backward[leaf] = arrows[leaf] @ course < 0
    assert backward[(branch > 0) & (progress > 0.3) & (progress < 0.7)].mean() < 0.03
    assert np.mean(backward * adata.obs["flowartist_confidence"]) < 0.03


@pytest.fixture(scope="module")
def with_background(tree_counts):
    rng, unspliced = np.random.default_rng(0), tree_counts.layers["unspliced"]
    background = rng.poisson(rng.uniform(size=tree_counts.n_vars) * unspliced.mean(axis=0), unspliced.shape)
    return with_counts(tree_counts.layers["spliced"], unspliced + background, tree_counts.obs)


def test_a_background_of_unspliced_reads_turns_no_branch_back(with_background):
    assert forward(fa.tl.flowartist(with_background, copy=True)) > 0.85


def test_labelled_counts_show_motion_and_their_control_none():
    counts = lineage(np.random.default_rng(0))
    new = counts.layers["unspliced"]
    adata = ad.AnnData(obs=counts.obs, layers={"total": counts.layers["spliced"] + new, "new": new})
    fa.tl.flowartist(adata)
    assert forward(adata, lag=60) > 0.8
    assert drawn_share(adata) > 0.8
    assert drawn_share(fa.tl.flowartist(fa.datasets.at_rest(adata), copy=True)) < 0.03


# The audit


def test_contradicted_velocities_keep_their_arrows_and_lose_their_lines(unfitted_tree):
    adata, log, before = unfitted_tree.copy(), io.StringIO(), sc.settings.logfile
    adata.layers["velocity"] = -adata.layers["velocity"]
    sc.settings.logfile = log
    try:
        fa.tl.flowartist(adata)
    finally:
        sc.settings.logfile = before
    assert forward(adata) < -0.85
    assert shape(adata) > 0.9
    assert drawn_share(adata) < 0.05
    for text in (log.getvalue(), note(adata)):
        assert "counts contradict" in text
        assert "fa.tl.velocity" in text
    assert fa.tl.flow_test(adata)["pvalue"].item() == 1
    assert drawn_share(fa.tl.flowartist(adata, audit=False, copy=True)) > 0.9


@pytest.mark.parametrize("estimator", ["without moments", "rescaled", "kinetic"])
def test_any_splicing_estimator_is_audited(estimator):
    adata = scvelo_steady_state(WAYS_TO_REST["background"](np.random.default_rng(0)))
    if estimator == "without moments":
        del adata.layers["Ms"], adata.layers["Mu"]
    elif estimator == "rescaled":
        for key in ("Ms", "Mu"):
            adata.layers[key] = (adata.layers[key] - adata.layers[key].min(axis=0)) / np.ptp(adata.layers[key], axis=0)
    else:
        adata.layers["velocity"] = adata.layers["Ms"].mean(axis=0) - adata.layers["Ms"]
        adata.uns["velocity_params"]["mode"] = "dynamical"
    assert drawn_share(fa.tl.flowartist(adata, copy=True)) < 0.03


@pytest.mark.parametrize("key", ["velocity", "true_velocity"])
def test_velocities_from_elsewhere_keep_their_lines_beside_resting_counts(tree_counts, key):
    adata = scvelo_steady_state(fa.datasets.at_rest(tree_counts))
    adata.layers[key] = tree_counts[:, adata.var_names].layers["true_velocity"].copy()
    adata.var["velocity_genes"] = True
    fa.tl.flowartist(adata, vkey=key)
    assert not adata.uns["flowartist"]["params"]["audited"]
    assert drawn_share(adata) > 0.9


def test_a_sparse_subset_is_judged_by_its_own_cells(fitted_pancreas):
    adata, rng = fitted_pancreas.copy(), np.random.default_rng(0)
    adata.obs["share"] = np.where(rng.random(adata.n_obs) < 0.03, "few", "many")
    assert drawn_share(adata[adata.obs["share"] == "few"]) < 0.1
    assert drawn_share(adata[::2]) > 0.75
    few, many = fa.pl.flowartist_stream(adata, split_by="share", show=False)
    lengths = [
        sum(map(len, next(c for c in ax.collections if c.get_gid() == "streamlines").get_segments()))
        for ax in (few, many)
    ]
    assert lengths[0] < 0.05 * lengths[1]


# The stored estimate


@pytest.mark.parametrize("source", ["counts", "many genes", "moments", "lazy"])
def test_the_stored_estimate_gives_the_same_map(tree_counts, unfitted_tree, source):
    layers = {key: tree_counts.layers[key] for key in ("spliced", "unspliced")}
    if source == "many genes":
        layers = {
            key: np.hstack([m, np.random.default_rng(len(key)).poisson(0.3, (900, 2100))]) for key, m in layers.items()
        }
    elif source == "moments":
        layers = {key: unfitted_tree.layers[key] for key in ("Ms", "Mu")}
    elif source == "lazy":
        layers = {key: da.from_array(layer, chunks=(300, -1)) for key, layer in layers.items()}
    one_call = fa.tl.flowartist(ad.AnnData(layers=layers), copy=True, random_state=3, **QUICK)
    stored = fa.tl.velocity(ad.AnnData(layers=layers), copy=True)
    assert isinstance(stored.layers["velocity"], da.Array if source == "lazy" else np.ndarray)
    fa.tl.flowartist(stored, random_state=3, **QUICK)
    assert not stored.uns["flowartist"]["params"]["estimated_velocities"]
    for key in ("X_flowartist", "velocity_flowartist"):
        assert np.array_equal(stored.obsm[key], one_call.obsm[key])


def test_scvelo_reads_the_stored_estimate(tree_counts):
    adata = fa.tl.velocity(tree_counts, copy=True)
    time = adata.obs["pseudotime"].to_numpy()
    scv.tl.velocity_graph(adata, n_jobs=1, show_progress_bar=False)
    assert np.mean(scv.utils.get_transition_matrix(adata) @ time > time) > 0.8
    assert_draws_the_tree(fa.tl.flowartist(adata, copy=True))


def test_cellrank_reads_the_stored_estimate(tree_counts):
    cr = pytest.importorskip("cellrank", minversion="2.1", reason="older kernels fail on this NumPy")
    adata = fa.tl.velocity(tree_counts, copy=True)
    walk = cr.kernels.VelocityKernel(adata).compute_transition_matrix(n_jobs=1, show_progress_bar=False)
    time = adata.obs["pseudotime"].to_numpy()
    assert np.mean(walk.transition_matrix @ time > time) > 0.8


def test_the_stored_estimate_replaces_nothing_but_itself(unfitted_tree):
    adata = unfitted_tree.copy()
    before = snapshot(adata)
    with pytest.raises(ValueError, match="key_added"):
        fa.tl.velocity(adata)
    assert snapshot(adata) == before
    for _ in range(2):
        fa.tl.velocity(adata, key_added="ours", use_rep="X_pca")
    after = snapshot(adata)[0]
    assert all(after[slot][key] == value for slot in after for key, value in before[0][slot].items())
    assert set(after["layers"]) - set(before[0]["layers"]) == {"ours", "ours_Ms", "ours_Mu"}
    assert_draws_the_tree(fa.tl.flowartist(adata, vkey="ours", copy=True))


def test_layers_that_replaced_the_stored_estimate_are_not_taken_for_it(tree_counts):
    adata = fa.tl.velocity(tree_counts, copy=True)[::2].copy()
    adata.layers["Ms"] = theirs = np.roll(adata.layers["Ms"], 1, axis=0)
    fa.tl.velocity(adata)
    assert np.array_equal(adata.layers["Ms"], theirs)
    adata.layers["velocity"] = -adata.layers["velocity"]
    assert fa.tl.flowartist(adata, copy=True, **QUICK).uns["flowartist"]["params"]["audited"]
    with pytest.raises(ValueError, match="key_added"):
        fa.tl.velocity(adata)


def test_the_map_keeps_the_integration_of_the_stored_estimate(tree_counts, unfitted_tree):
    adata = tree_counts.copy()
    adata.obsm["X_harmony"] = unfitted_tree.obsm["X_pca"]
    one_call = fa.tl.flowartist(adata, use_rep="X_harmony", copy=True, **QUICK)
    stored = fa.tl.flowartist(fa.tl.velocity(adata, use_rep="X_harmony", copy=True), copy=True, **QUICK)
    assert np.array_equal(stored.obsm["X_flowartist"], one_call.obsm["X_flowartist"])


def test_counts_that_cannot_judge_are_named(unfitted_tree):
    layers = {key: np.log1p(unfitted_tree.layers[key]) for key in ("spliced", "unspliced")}
    adata = ad.AnnData(layers={**layers, "velocity": unfitted_tree.layers["velocity"]})
    with pytest.warns(UserWarning, match="cannot check.*log-transformed"):
        fa.tl.flowartist(adata, **QUICK)
    with pytest.raises(ValueError, match="log-transformed"):
        fa.tl.flowartist(adata, audit=True)


# The control, and real data


def test_the_control_keeps_every_molecule_and_no_result(from_counts):
    control = fa.datasets.at_rest(from_counts)
    spliced, unspliced = (sp.csr_array(control.layers[key]).toarray() for key in ("spliced", "unspliced"))
    assert np.array_equal(spliced + unspliced, from_counts.layers["spliced"] + from_counts.layers["unspliced"])
    assert unspliced.sum(axis=0) == pytest.approx(from_counts.layers["unspliced"].sum(axis=0), rel=0.2, abs=30)
    assert list(control.obs) == ["pseudotime", "branch"]
    assert not control.obsm


def test_the_control_needs_raw_counts(unfitted_tree):
    with pytest.raises(ValueError, match="raw counts"):
        fa.datasets.at_rest(unfitted_tree)


def test_the_pancreas_moves_and_its_control_does_not(real_data):
    adata = ad.read_h5ad(real_data / "pancreas.h5ad")
    fa.tl.flowartist(adata)
    assert min(drawn_share(adata, adata.obs["clusters"] == fate) for fate in ("Alpha", "Beta")) > 0.6
    control = fa.tl.flowartist(fa.datasets.at_rest(adata), copy=True)
    assert drawn_share(control) == 0
    assert not fa.tl.flow_transitions(control, "clusters", max_pvalue=0.01).to_numpy().any()


def test_ductal_cells_go_round_the_cell_cycle(real_data):
    adata = ad.read_h5ad(real_data / "pancreas.h5ad")
    adata = adata[adata.obs["clusters"].isin(["Ductal", "Ngn3 low EP"])].copy()
    s, g2m = adata.obs["S_score"], adata.obs["G2M_score"]
    adata.obs["phase"] = np.select([(s < 0) & (g2m < 0), s > g2m], ["G1", "S"], "G2M")
    table = fa.tl.flow_transitions(adata, "phase", return_uncertainty=True)
    assert set(table.index[table["pvalue"] < 0.01]) == {("G1", "S"), ("S", "G2M"), ("G2M", "G1")}
    assert drawn_share(fa.tl.flowartist(adata, copy=True)) > 0.7


def test_stem_cells_do_not_flow_back_in_time(real_data):
    counts = ad.read_h5ad(real_data / "mesc.h5ad")
    for adata in (scvelo_steady_state(counts.copy()), counts):
        table = fa.tl.flow_transitions(adata, "clusters").to_numpy()
        assert np.tril(table).max() == 0
    assert table[2, 3] > 0
