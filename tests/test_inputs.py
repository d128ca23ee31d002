"""Objects as people really have them give the clean result, or an error that names the cause."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from truth import QUICK, assert_draws_the_tree, cloud, forward, neighbors, purity, snapshot, trust

import flowartist_sc as fa


def with_layers(source, X=None, **layers):
    return ad.AnnData(X, obs=source.obs[["branch", "pseudotime"]], var=source.var[[]], layers=layers)


@pytest.fixture(scope="module")
def clean(unfitted_tree):
    return fa.tl.flowartist(unfitted_tree, copy=True, **QUICK)


def assert_same_result(adata, clean, **options):
    fa.tl.flowartist(adata, **QUICK, **options)
    assert np.array_equal(adata.obsm["X_flowartist"], clean.obsm["X_flowartist"])


@pytest.mark.parametrize(
    "convert", [sp.csr_matrix, sp.csc_matrix, sp.csr_array, sp.csc_array, np.float64, np.asfortranarray]
)
def test_storage_makes_no_difference(unfitted_tree, clean, convert):
    adata = unfitted_tree.copy()
    for key in ("Ms", "velocity", "spliced"):
        adata.layers[key] = convert(adata.layers[key])
    assert_same_result(adata, clean)


def test_backed_files_and_repeated_names(unfitted_tree, clean, tmp_path):
    adata = unfitted_tree.copy()
    adata.obs_names, adata.var_names = (
        ["cell"] * adata.n_obs,
        ["a", "b"] * (adata.n_vars // 2) + ["c"] * (adata.n_vars % 2),
    )
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_same_result(backed, clean)
    with pytest.raises(ValueError, match="to_memory"):
        fa.tl.flowartist(backed[:100])
    assert fa.tl.flowartist(backed[:100], copy=True, **QUICK).obsm["X_flowartist"].shape == (100, 2)


@pytest.fixture(scope="module")
def flagged(unfitted_tree):
    return fa.tl.flowartist(unfitted_tree, gene_subset=np.arange(unfitted_tree.n_vars) % 3 > 0, copy=True, **QUICK)


@pytest.mark.parametrize("how", ["nan", "flags", "text flags", "dynamo", "names", "column"])
def test_every_way_to_choose_genes(unfitted_tree, flagged, how):
    source, chosen, options = unfitted_tree.layers, np.arange(unfitted_tree.n_vars) % 3 > 0, {}
    adata = with_layers(unfitted_tree, **{key: source[key].copy() for key in ("Ms", "Mu", "spliced", "velocity")})
    if how == "nan":
        adata.layers["velocity"][:, ~chosen] = np.nan
    elif how == "dynamo":
        names = {"M_s": "Ms", "M_u": "Mu", "X_spliced": "spliced", "velocity_S": "velocity"}
        adata = with_layers(adata, **{theirs: sp.csr_matrix(source[ours]) for theirs, ours in names.items()})
        adata.var["use_for_transition"] = chosen
    elif how in ("names", "column"):
        adata.var["mine"] = chosen
        options["gene_subset"] = "mine" if how == "column" else list(adata.var_names[chosen][::-1])
    else:
        adata.var["velocity_genes"] = chosen if how == "flags" else pd.Categorical(chosen.astype(str))
    assert_same_result(adata, flagged, **options)


@pytest.mark.parametrize("tool", ["velocyto", "kb", "alevin"])
def test_velocities_are_estimated_from_counts_in_private(tree_counts, from_counts, tool):
    spliced, unspliced = (tree_counts.layers[key].astype(np.int32) for key in ("spliced", "unspliced"))
    adata = {
        "velocyto": lambda: with_layers(tree_counts, spliced=sp.csc_matrix(spliced), unspliced=sp.csr_array(unspliced)),
        "kb": lambda: with_layers(
            tree_counts, mature=spliced // 2, ambiguous=spliced - spliced // 2, nascent=unspliced
        ),
        "alevin": lambda: with_layers(tree_counts, sp.csr_matrix(spliced), unspliced=unspliced),
    }[tool]()
    before = snapshot(adata)
    with pytest.warns(UserWarning, match="Found no velocities: estimated"):
        fa.tl.flowartist(adata)
    assert (snapshot(adata)[0]["layers"], *snapshot(adata)[2:]) == (before[0]["layers"], *before[2:])
    assert_draws_the_tree(adata)
    assert np.array_equal(adata.obsm["X_flowartist"], from_counts.obsm["X_flowartist"])


def test_moments_alone_are_enough(unfitted_tree):
    adata = with_layers(unfitted_tree, Ms=unfitted_tree.layers["Ms"], Mu=unfitted_tree.layers["Mu"])
    with pytest.warns(UserWarning, match=r"from `layers\['Ms'\]`"):
        fa.tl.flowartist(adata)
    assert_draws_the_tree(adata)
    assert adata.obs["flowartist_confidence"].mean() > 0.6


def test_a_count_that_rounding_made_negative_is_still_a_count(unfitted_tree, clean):
    adata = unfitted_tree.copy()
    adata.layers["Ms"][np.unravel_index(adata.layers["Ms"].argmin(), adata.shape)] = -1e-6
    fa.tl.flowartist(adata, **QUICK)
    assert adata.uns["flowartist"]["params"]["counts"]
    assert adata.obs["flowartist_confidence"].mean() == pytest.approx(
        clean.obs["flowartist_confidence"].mean(), abs=0.05
    )


def test_velovis_rescaled_moments_are_not_counts(unfitted_tree):
    adata = unfitted_tree.copy()
    low, span = adata.layers["Ms"].min(axis=0), np.ptp(adata.layers["Ms"], axis=0)
    adata.layers["Ms"], adata.layers["velocity"] = (adata.layers["Ms"] - low) / span, adata.layers["velocity"] / span
    fa.tl.flowartist(adata)
    assert not adata.uns["flowartist"]["params"]["counts"]
    assert_draws_the_tree(adata)
    assert fa.tl.flowartist(adata, counts=True, copy=True, **QUICK).uns["flowartist"]["params"]["counts"]


def test_pairs_in_obsm_even_as_frames_of_integers():
    branch = fa.datasets.branch(400)
    adata = ad.AnnData(obs=branch.obs)
    adata.obsm["X_latent"] = pd.DataFrame(np.rint(1000 * branch.X).astype(int), adata.obs_names, list("abc"))
    adata.obsm["velocity_latent"] = branch.layers["velocity"]
    fa.tl.flowartist(adata, vkey="velocity_latent")
    assert forward(adata, lag=10) > 0.9


def test_duplicates_still_cells_and_constant_genes(unfitted_tree):
    adata = unfitted_tree[np.r_[np.arange(900), np.full(80, 401)]].copy()
    adata.layers["velocity"][:900:20], adata.layers["velocity"][5:900:20] = 0, np.nan
    adata.layers["Ms"][:, 0], adata.layers["Ms"][:, 1] = 0, 7
    fa.tl.flowartist(adata)
    assert adata.uns["flowartist"]["params"]["n_duplicate_cells"] == 80
    assert_draws_the_tree(adata[:900])
    assert np.abs(adata.obsm["X_flowartist"][900:] - adata.obsm["X_flowartist"][401]).max() < 0.3
    assert adata.obs["flowartist_confidence"].iloc[np.r_[:900:20, 5:900:20]].max() == 0


@pytest.mark.parametrize("n", [10, 20])
def test_very_few_cells(n):
    time = np.linspace(0, 1, n)
    adata = fa.tl.flowartist(cloud(np.c_[time, time**2], np.c_[np.ones(n), 2 * time]), copy=True)
    assert (np.diff(adata.obsm["X_flowartist"][:, 0]) > 0).all()
    assert (adata.obsm["velocity_flowartist"][:, 0] > 0).all()


def test_few_cells_from_counts(tree_counts):
    with pytest.warns(UserWarning, match="estimated"):
        adata = fa.tl.flowartist(tree_counts[::45], copy=True, **QUICK)
    assert np.isfinite(adata.obsm["X_flowartist"]).all()


def test_disconnected_populations():
    parts = [fa.datasets.circle(n, random_state=n) for n in (300, 200, 100, 40)]
    adata = cloud(
        np.vstack([part.X + 500 * i for i, part in enumerate(parts)]), np.vstack([p.layers["velocity"] for p in parts])
    )
    adata.obs["branch"] = np.repeat(list("abcd"), [300, 200, 100, 40])
    adata.obs["pseudotime"] = np.concatenate([part.obs["pseudotime"] for part in parts])
    fa.tl.flowartist(adata)
    assert purity(adata.obsm["X_flowartist"], adata.obs["branch"]) == 1
    assert forward(adata, lag=8) > 0.8


@pytest.fixture(scope="module")
def batches(unfitted_tree):
    adata, rng = unfitted_tree.copy(), np.random.default_rng(0)
    adata.obs["batch"] = second = rng.random(adata.n_obs) < 0.5
    effect = np.exp(rng.normal(size=adata.n_vars))
    for key in ("Ms", "velocity", "spliced"):
        adata.layers[key][second] *= effect
    adata.obsm["X_harmony"] = pd.DataFrame(adata.obsm["X_pca"], adata.obs_names).rename(columns=str)
    # Like BBKNN: a few neighbours from each batch, made symmetric, with weak edges between the batches.
    near = neighbors(adata.obsm["X_pca"], 60)
    same = second[near] == second[:, None]
    weights = np.where(same, same.cumsum(axis=1) <= 5, 0.01 * ((~same).cumsum(axis=1) <= 5))
    graph = sp.csr_matrix((weights.ravel(), near.ravel(), np.arange(901) * 60))
    adata.obsp["balanced"], adata.uns["bbknn"] = graph.maximum(graph.T), {"connectivities_key": "balanced"}
    return adata


@pytest.mark.parametrize("options", [{"use_rep": "X_harmony"}, {"neighbors_key": "bbknn"}])
def test_integrated_batches_stay_mixed(batches, options):
    adata = fa.tl.flowartist(batches, copy=True, **options)
    assert purity(adata.obsm["X_flowartist"], adata.obs["batch"]) < 0.6
    assert_draws_the_tree(adata)


def test_unintegrated_batches_do_not(batches):
    assert purity(fa.tl.flowartist(batches, copy=True, **QUICK).obsm["X_flowartist"], batches.obs["batch"]) > 0.95


def set_entry(layer, where, value):
    def change(adata):
        adata.layers[layer][where] = value

    return change


def log_counts(adata):
    keep_layers("spliced", "unspliced")(adata)
    adata.layers["spliced"] = np.log1p(adata.layers["spliced"])


def keep_layers(*kept):
    def change(adata):
        for key in {"Ms", "Mu", "spliced", "unspliced", "velocity"} - set(kept):
            del adata.layers[key]

    return change


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (set_entry("velocity", ..., 0), {}, ValueError, "no velocity"),
        (set_entry("velocity", ..., np.nan), {}, ValueError, "no velocity"),
        (
            set_entry("velocity", (3, 5), np.inf),
            {},
            ValueError,
            r"\['velocity'\]` holds an infinite value, at cell '\w*3'",
        ),
        (set_entry("Ms", (3, 5), -np.inf), {}, ValueError, r"\['Ms'\]` holds an infinite value"),
        (set_entry("Ms", (3, 5), np.nan), {}, ValueError, r"\['Ms'\]` holds NaN"),
        (set_entry("Ms", (3, 5), -2), {}, ValueError, "a negative count.*counts=False"),
        (set_entry("Ms", ..., 1), {}, ValueError, "same position"),
        (keep_layers("spliced"), {}, KeyError, "no spliced and unspliced counts"),
        (log_counts, {}, ValueError, r"\['spliced'\]` looks log-transformed"),
        (None, {"key_added": "pca"}, ValueError, "Choose another `key_added`"),
        (lambda adata: adata.uns.pop("pca"), {"key_added": "pca"}, ValueError, "already the basis"),
        (keep_layers("unspliced"), {}, ValueError, "looks log-transformed"),
        (None, {"vkey": "speed"}, KeyError, "found layers .*'velocity'"),
        (None, {"xkey": "Mz"}, KeyError, "found layers .*'Ms'"),
        (None, {"xkey": "X_pca"}, KeyError, "velocities there"),
        (None, {"use_rep": "X_scvi"}, KeyError, "found .*X_pca"),
        (None, {"neighbors_key": "bbknn"}, KeyError, r"graphs \['neighbors'\]"),
        (None, {"use_rep": "X_pca", "neighbors_key": "neighbors"}, ValueError, "only one"),
        (None, {"gene_subset": ["Ins2"]}, KeyError, "Ins2"),
        (None, {"gene_subset": [True, False]}, ValueError, "marks 1 of 2"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(unfitted_tree, change, options, error, message):
    adata = unfitted_tree[:200].copy()
    if change:
        change(adata)
    before = snapshot(adata)
    with pytest.raises(error, match=message):
        fa.tl.flowartist(adata, **options)
    assert snapshot(adata) == before


def test_too_few_cells(unfitted_tree):
    with pytest.raises(ValueError, match="at least 10 cells, but there are 9"):
        fa.tl.flowartist(unfitted_tree[:9])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "cellrank_2020_adata_200",
        "dynamo_1.5.3_pancreas739",
        "scvelo_dentategyrus_100obs",
        "scvelo_pancreas_100obs_preprocessed",
    ],
)
def test_real_files_need_no_arguments(real_data, name):
    adata = fa.tl.flowartist(ad.read_h5ad(real_data / "user_files" / f"{name}.h5ad"), copy=True)
    assert np.isfinite(adata.obsm["velocity_flowartist"]).all()
    if "X_pca" in adata.obsm:
        assert trust(adata.obsm["X_pca"], adata.obsm["X_flowartist"]) > 0.88


def test_a_real_file_without_signal_is_refused(real_data):
    with pytest.raises(ValueError, match=r"Too little signal.*'mature'"):
        fa.tl.flowartist(ad.read_h5ad(real_data / "user_files" / "kb_0.30.2_nac_adata.h5ad"))
