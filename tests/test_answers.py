"""Time, cycles, fates, drivers and differences, against what the simulations and the pancreas are known to hold."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from resting import N_CELLS, cell_types, hidden_cycle
from scipy.stats import spearmanr
from truth import QUICK, snapshot

import flowartist_sc as fa
from flowartist_sc._core.flow import skeleton

pytestmark = pytest.mark.filterwarnings("ignore:Found no velocities")
FATES = ["Alpha", "Beta", "Delta", "Epsilon"]


def leaves(adata):
    edges = [name.split("_") for name in adata.obs["branch"].cat.categories if name != "cycle"]
    return {f"{start}_{end}" for start, end in edges if end not in {start for start, _ in edges}}


def agreement(first, second):
    return abs(np.exp(1j * (np.asarray(first) - np.asarray(second))).mean())


@pytest.mark.parametrize("n_nodes", [4000, 300])
def test_a_tree_has_its_time_its_leaves_and_no_cycle(from_counts, n_nodes, monkeypatch):
    monkeypatch.setattr(skeleton, "N_NODES", n_nodes)
    adata = fa.tl.flow_cycles(fa.tl.flow_fates(from_counts, "branch", copy=True), copy=True)
    obs, fates = adata.obs, adata.obsm["flowartist_fates"]
    assert spearmanr(obs["flowartist_time"], obs["pseudotime"])[0] > 0.95
    assert obs["flowartist_cycle"].isna().all()
    assert set(fates) == leaves(adata)
    assert obs["pseudotime"].rank(pct=True)[obs["flowartist_roots"].notna()].max() < 0.15
    assert fates.sum(axis=1).to_numpy() == pytest.approx(1)
    for leaf in fates:
        assert (fates[obs["branch"] == leaf].idxmax(axis=1) == leaf).mean() > 0.9


def test_a_cycle_that_feeds_a_tree_is_found_and_is_no_end():
    adata = fa.tl.flowartist(fa.datasets.velosim("cycle_tree", n_obs=1400, n_vars=250, capture_rate=0.6), copy=True)
    fa.tl.flow_cycles(adata)
    fa.tl.flow_fates(adata, "branch")
    found, true = adata.obs["flowartist_cycle"].notna(), adata.obs["branch"] == "cycle"
    assert (found & true).sum() / (found | true).sum() > 0.85
    members = adata.obs[found & true]
    assert agreement(members["flowartist_phase"], 2 * np.pi * members["cycle_phase"]) > 0.9
    assert set(adata.obsm["flowartist_fates"]) == leaves(adata)


def test_a_hidden_cycle_has_a_phase_and_no_time():
    adata = fa.tl.flowartist(hidden_cycle(np.random.default_rng(1)), copy=True)
    fa.tl.flow_cycles(adata)
    fa.tl.flow_fates(adata)
    assert agreement(adata.obs["flowartist_phase"], adata.obs["phase"]) > 0.9
    assert adata.obs[["flowartist_time", "flowartist_ends"]].isna().all(axis=None)


def test_two_cycles_are_told_apart_and_opposed_strands_are_none(helix):
    rings = ad.concat([fa.datasets.circle(n, random_state=n) for n in (500, 300)], label="ring", index_unique="-")
    rings.layers["Ms"][500:] += 5
    fa.tl.flowartist(rings)
    fa.tl.flow_cycles(rings)
    assert pd.crosstab(rings.obs["flowartist_cycle"], rings.obs["ring"]).to_numpy().tolist() == [[500, 0], [0, 300]]
    assert fa.tl.flow_cycles(helix, copy=True).obs["flowartist_cycle"].isna().all()


def test_resting_cells_get_no_answer(tmp_path):
    adata = fa.tl.flowartist(cell_types(np.random.default_rng(0)), copy=True, **QUICK)
    adata.obs["condition"] = np.arange(N_CELLS) % 2
    fa.tl.flow_fates(adata, "branch")
    fa.tl.flow_cycles(adata)
    assert fa.tl.flow_drivers(adata).empty
    assert fa.tl.flow_compare(adata, "condition")[["angle", "speed_ratio"]].isna().all(axis=None)
    answers = [f"flowartist_{item}" for item in ("time", "cycle", "phase", "roots", "ends", "difference")]
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "rest.h5ad")
    assert ad.read_h5ad(tmp_path / "rest.h5ad").obs[answers].isna().all(axis=None)


def test_a_saved_result_without_layers_serves_on_any_basis_until_it_is_fitted_again(tree, tmp_path):
    adata = tree.copy()
    adata.obsm["X_bent"] = 50 * np.tanh(adata.obsm["X_flowartist"][:, ::-1] / 9)
    fa.tl.flow_field(adata, "bent")
    with ad.settings.override(allow_write_nullable_strings=True):
        ad.AnnData(obs=adata.obs, obsm=adata.obsm, obsp=adata.obsp, uns=adata.uns).write_h5ad(tmp_path / "bare.h5ad")
    bare = fa.tl.flow_time(ad.read_h5ad(tmp_path / "bare.h5ad"), basis="bent", copy=True)
    assert spearmanr(bare.obs["flowartist_bent_time"], bare.obs["pseudotime"])[0] > 0.9
    fa.tl.flow_fates(adata, basis="bent")
    fa.tl.flow_field(adata, "bent")
    assert not {"flowartist_bent_time", "flowartist_bent_fates"} & {*adata.obs, *adata.obsm}


@pytest.fixture(scope="module")
def read_pancreas(real_data):
    adata = fa.tl.flowartist(ad.read_h5ad(real_data / "pancreas.h5ad"), copy=True)
    fa.tl.flow_cycles(adata)
    return fa.tl.flow_fates(adata, "clusters", copy=True)


def test_the_pancreas_has_its_known_course(read_pancreas):
    obs = read_pancreas.obs
    stages = ["Ductal", "Ngn3 low EP", "Ngn3 high EP", "Pre-endocrine"]
    stage = obs["clusters"].astype(str).map(lambda name: stages.index(name) if name in stages else 4)
    assert spearmanr(obs["flowartist_time"], stage)[0] > 0.93
    assert set(obs["flowartist_roots"].cat.categories) <= set(stages[:2])
    assert {"Alpha", "Beta"} < set(read_pancreas.obsm["flowartist_fates"]) <= set(FATES)

    cycling = obs[obs["flowartist_cycle"] == "cycle 1"]
    s, g2m, ring = cycling["S_score"], cycling["G2M_score"], np.exp(1j * cycling["flowartist_phase"])
    first, *later = (ring[cells].to_numpy().mean() for cells in ((s < 0) & (g2m < 0), s > g2m.clip(0), g2m > s.clip(0)))
    assert 0 < np.angle(later[0] / first) % (2 * np.pi) < np.angle(later[1] / first) % (2 * np.pi)

    known = {"Ins1", "Ins2", "Nnat", "Pdx1", "Nkx6-1", "Iapp", "Ppp1r1a", "Gng12"}
    assert len(known & set(fa.tl.flow_drivers(read_pancreas, fate="Beta").index[:8])) >= 4


def test_named_ends_take_their_own_cells(read_pancreas):
    fates = fa.tl.flow_fates(read_pancreas, "clusters", ends=FATES, copy=True).obsm["flowartist_fates"]
    assert (
        fates.groupby(read_pancreas.obs["clusters"], observed=True).mean().loc[FATES].idxmax(axis=1).tolist() == FATES
    )


def test_cellrank_takes_our_ends_and_agrees_on_the_fates(read_pancreas):
    import cellrank as cr

    adata = read_pancreas.copy()
    estimator = cr.estimators.GPCCA(cr.kernels.PrecomputedKernel(adata, obsp_key="flowartist_transitions"))
    estimator.set_terminal_states(adata.obs["flowartist_ends"])
    estimator.compute_fate_probabilities(use_petsc=False, solver="direct", n_jobs=1, show_progress_bar=False)
    assert set(estimator.terminal_states.cat.categories) <= set(FATES)
    theirs = pd.DataFrame(estimator.fate_probabilities.X, adata.obs_names, estimator.fate_probabilities.names)
    assert theirs.corrwith(adata.obsm["flowartist_fates"]).min() > 0.7


def test_planted_genes_carry_the_arrows():
    rng = np.random.default_rng(0)
    time, slopes = rng.uniform(-1, 1, (1000, 1)), np.repeat([1.0, -1, 0.3, 0], [5, 5, 10, 80])
    counts = 20 * np.exp(time * slopes + rng.normal(0, 0.05, (1000, 100)))
    # Genes 10 to 19 change too, but their velocities are noise.
    rates = slopes * (np.arange(100) < 10) + rng.normal(0, 0.1, counts.shape)
    adata = fa.tl.flowartist(ad.AnnData(counts, layers={"velocity": rates * counts}), counts=True, copy=True)
    table = fa.tl.flow_drivers(adata, cells=time[:, 0] > -0.5)
    assert np.sign(table["score"][:10]).to_dict() == {str(gene): slopes[gene] for gene in range(10)}


@pytest.fixture(scope="module")
def conditions():
    adata = fa.datasets.branch(2400, velocity_noise=0.3)
    adata.obs["sample"] = np.arange(2400) % 10
    adata.obs["condition"] = pd.Categorical.from_codes((adata.obs["sample"] >= 5).astype(int), ["wild type", "mutant"])
    for branch, factor in (("left", -1), ("right", 0.05)):
        adata.layers["velocity"][(adata.obs["condition"] == "mutant") & (adata.obs["branch"] == branch)] *= factor
    return fa.tl.flowartist(adata, copy=True, **QUICK)


@pytest.mark.parametrize("sample_key", [None, "sample"])
def test_a_reversed_and_a_slowed_population_are_found(conditions, sample_key):
    adata = conditions.copy()
    table = fa.tl.flow_compare(adata, "condition", groupby="branch", sample_key=sample_key)
    assert table["pvalue"][["left", "right"]].max() < 0.02 < table["pvalue"]["trunk"]
    assert table["angle"].tolist() == pytest.approx([0, 180, 0] if table.index[1] == "left" else [0, 0, 180], abs=15)
    assert table["speed_ratio"][["trunk", "left", "right"]].tolist() == pytest.approx([1, 1, 0.05], rel=0.2)
    difference = adata.obs.groupby("branch", observed=True)["flowartist_difference"].mean()
    assert difference["trunk"] < 0.15 < 0.5 < difference["right"] < difference["left"]


def test_conditions_are_compared_by_their_own_counts(tree_counts):
    adata = ad.concat([tree_counts[::2], fa.datasets.at_rest(tree_counts)[1::2]], label="condition")
    table = fa.tl.flow_compare(fa.tl.flowartist(adata, copy=True, **QUICK), "condition")
    assert table["pvalue"].item() < 0.01
    assert table["speed_ratio"].item() < 0.6


@pytest.mark.parametrize("sample_key", [None, "sample"])
def test_random_labels_give_few_small_p_values(tree, sample_key):
    adata, rng, p_values = tree.copy(), np.random.default_rng(0), []
    for _ in range(30):
        adata.obs["sample"] = rng.integers(16, size=adata.n_obs)
        adata.obs["condition"] = adata.obs["sample"] < 4
        p_values += fa.tl.flow_compare(adata, "condition", groupby="branch", sample_key=sample_key)["pvalue"].tolist()
    assert np.mean(np.less(p_values, 0.05)) < 0.05 + 2 * np.sqrt(0.05 / len(p_values))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda adata: fa.tl.flow_time(fa.tl.project(adata, adata, copy=True)), KeyError, "projected cells"),
        (lambda adata: fa.tl.flow_fates(adata, "branch", ends=["leaf"]), ValueError, "must be groups"),
        (lambda adata: fa.tl.flow_drivers(adata, fate="7_1"), KeyError, "Run `tl.flow_fates"),
        (lambda adata: fa.tl.flow_compare(adata, "branch"), ValueError, "Two conditions"),
        (lambda adata: fa.pl.flow_trends(adata, "gene0"), KeyError, "Run `tl.flow_time"),
        (lambda adata: fa.pl.flow_phase(adata, "Ins2"), KeyError, "not in `var_names`"),
    ],
)
def test_what_cannot_be_answered_is_refused(tree, call, error, message):
    before = snapshot(tree)
    with pytest.raises(error, match=message):
        call(tree)
    assert snapshot(tree) == before


def test_random_halves_of_noisy_counts_show_no_difference_on_the_map(from_counts):
    adata = from_counts.copy()
    adata.obs["half"] = np.random.default_rng(0).random(adata.n_obs) < 0.5
    fa.tl.flow_compare(adata, "half", groupby="branch")
    assert (adata.obs["flowartist_difference"] > 0.5).mean() < 0.02


def test_a_branch_that_the_reference_lacks_gets_no_confident_label(tree):
    lacking = tree.obs["branch"] == sorted(leaves(tree))[0]
    query = fa.tl.project(tree, tree[~lacking], labels="branch", copy=True)
    certainty = query.obs["flowartist_branch_certainty"]
    assert certainty[lacking].mean() < 0.25 < 0.9 < certainty[~lacking].mean()
