"""Living with scanpy, scVelo and CellRank, and fields on their layouts."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scvelo as scv
from truth import PANCREAS_TRANSITIONS, forward, mean_cosine

import flowartist_sc as fa
from flowartist_sc._anndata.store import read_flow


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn_lines(adata, **options):
    ax = fa.pl.flowartist_stream(adata, show=False, **options)
    return np.concatenate(
        [line for drawn in ax.collections if hasattr(drawn, "get_segments") for line in drawn.get_segments()]
    )


def test_scanpy_draws_the_map(tree):
    ax = getattr(sc.pl, "legacy", sc.pl).embedding(tree.copy(), basis="flowartist", color="branch", show=False)
    drawn = np.asarray(ax.collections[0].get_offsets())
    assert np.sort(drawn, axis=0) == pytest.approx(np.sort(tree.obsm["X_flowartist"], axis=0))


@pytest.mark.parametrize("fitted", ["tree", "helix"])
def test_scvelo_draws_our_arrows_and_keeps_them(fitted, request):
    adata = request.getfixturevalue(fitted).copy()
    ours = adata.obsm["velocity_flowartist"].copy()
    ax = scv.pl.velocity_embedding_stream(adata, basis="flowartist", color="branch", show=False)
    assert len(ax.patches) > 0
    assert np.array_equal(adata.obsm["velocity_flowartist"], ours)


def test_our_plots_stay_right_after_scvelo_overwrites_the_arrows(tree):
    adata = tree.copy()
    scv.tl.velocity_graph(adata, n_jobs=1, show_progress_bar=False)
    scv.pl.velocity_embedding_stream(adata, basis="flowartist", color="branch", show=False)
    assert not np.array_equal(adata.obsm["velocity_flowartist"], tree.obsm["velocity_flowartist"])
    assert np.array_equal(drawn_lines(adata), drawn_lines(tree))


def test_the_walk_drifts_forward(tree):
    time = tree.obs["pseudotime"].to_numpy()
    assert np.mean(tree.obsp["flowartist_transitions"] @ time > time) > 0.8


def test_cellrank_finds_the_fates():
    import cellrank as cr

    adata = fa.tl.flowartist(fa.datasets.branch(500), copy=True, n_steps=20)
    time, branch = adata.obs["pseudotime"], adata.obs["branch"].astype(str)
    tips = branch.where(time > time.quantile(0.9)).astype("category")
    estimator = cr.estimators.GPCCA(cr.kernels.PrecomputedKernel(adata, obsp_key="flowartist_transitions"))
    estimator.set_terminal_states(tips)
    estimator.compute_fate_probabilities(use_petsc=False, solver="direct", n_jobs=1, show_progress_bar=False)
    fates = pd.DataFrame(estimator.fate_probabilities.X, adata.obs_names, estimator.fate_probabilities.names)
    late = (time > time.quantile(0.7)).to_numpy()
    assert fates.shape[1] >= 2
    assert (fates.idxmax(axis=1)[late] == branch[late]).all()


@pytest.fixture(scope="module")
def on_seurat(unfitted_tree, tree):
    adata = unfitted_tree.copy()
    adata.obsm["X_seurat"] = pd.DataFrame(tree.obsm["X_flowartist"][:, ::-1] * 1e4 + 3e6, adata.obs_names, ["x", "y"])
    return fa.tl.flow_field(adata, "seurat", copy=True)


def test_a_field_on_a_given_layout_in_any_units(on_seurat, tree):
    assert np.array_equal(on_seurat.obsm["X_seurat"], tree.obsm["X_flowartist"][:, ::-1] * 1e4 + 3e6)
    assert forward(on_seurat, "seurat") > 0.85
    assert "seurat" in on_seurat.uns["velocity_params"]["embeddings"]
    assert on_seurat.uns["velocity_params"]["mode"] == "deterministic"
    assert "X_flowartist" not in on_seurat.obsm


def test_arrows_follow_a_layout_that_is_flipped_but_not_one_that_is_replaced(on_seurat):
    adata = on_seurat.copy()
    adata.obsm["X_seurat"] = on_seurat.obsm["X_seurat"].to_numpy() * [-2, 2]
    assert mean_cosine(read_flow(adata, "seurat").arrows, on_seurat.obsm["velocity_seurat"] * [-1, 1]) > 0.999
    adata.obsm["X_seurat"] = adata.obsm["X_pca"][:, 2:4]
    with pytest.raises(ValueError, match="has changed since"):
        read_flow(adata, "seurat")


def test_a_missing_layout_is_named(unfitted_tree):
    with pytest.raises(KeyError, match=r"No basis 'umap'.*X_pca"):
        fa.tl.flow_field(unfitted_tree)


def test_on_the_published_umap_our_field_crosses_boundaries_as_well_as_scvelos(pancreas):
    theirs = pancreas.copy()
    scv.tl.velocity_graph(theirs, n_jobs=1, show_progress_bar=False)
    scv.tl.velocity_embedding(theirs, basis="umap")
    scores = [
        fa.metrics.cross_boundary_direction(adata, "clusters", PANCREAS_TRANSITIONS, basis="umap")
        for adata in (fa.tl.flow_field(pancreas, "umap", copy=True), theirs)
    ]
    assert scores[0] >= scores[1]
