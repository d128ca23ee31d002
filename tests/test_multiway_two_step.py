import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

import flowartist_sc as fa

VIEWS = ["a", "b", "c", "d"]


def views(n=500, signal=0.5, private=0.0):
    """Four views, in very different units, of four shared states; each may have three states of its own."""
    rng = np.random.default_rng(0)
    state = rng.integers(4, size=n)
    adata = ad.AnnData(obs=pd.DataFrame({"state": state}).rename(index=str))
    for power, name in enumerate(VIEWS):
        own = rng.normal(size=(3, 20))[rng.integers(3, size=n)]
        values = signal * rng.normal(size=(4, 20))[state] + private * own + rng.normal(size=(n, 20))
        adata.obsm[name] = values * 100.0**power
    return adata


def recovery(adata, key):
    return adjusted_rand_score(adata.obs["state"], KMeans(4, n_init=4, random_state=0).fit_predict(adata.obsm[key]))


@pytest.mark.parametrize("options", [{}, {"signal": 0.8, "private": 1.0}])
def test_shared_states_are_recovered_better_than_by_any_view(options):
    adata = views(**options)
    fa.tl.two_step_diffmap(adata, reps=VIEWS)
    assert adata.obsm["X_two_step"].shape == (500, 10)
    assert recovery(adata, "X_two_step") > max(0.9, *(recovery(adata, view) + 0.1 for view in VIEWS))


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_saved_map_places_new_observations(tmp_path, suffix):
    adata = views()
    reference, query = fa.tl.two_step_diffmap(adata[:350], VIEWS, copy=True), adata[350:].copy()
    getattr(reference[:5].copy(), f"write_{suffix}")(tmp_path / f"map.{suffix}")
    saved = getattr(ad, f"read_{suffix}")(tmp_path / f"map.{suffix}")
    again = fa.tl.two_step_project(adata[:350], saved, copy=True)
    np.testing.assert_allclose(again.obsm["X_two_step"], reference.obsm["X_two_step"], atol=1e-3)
    fa.tl.two_step_project(query, saved)
    classifier = KNeighborsClassifier().fit(reference.obsm["X_two_step"], reference.obs["state"])
    assert classifier.score(query.obsm["X_two_step"], query.obs["state"]) > 0.93


def test_genes_are_matched_by_name(tree_counts):
    reference = fa.tl.two_step_diffmap(tree_counts[::3], ["spliced", "unspliced"], key_added="both", copy=True)
    query = fa.tl.two_step_project(tree_counts[::3, ::-1], reference, key="both", copy=True)
    np.testing.assert_allclose(query.obsm["both"], reference.obsm["both"], atol=1e-3)
    with pytest.raises(ValueError, match="The query has only"):
        fa.tl.two_step_project(tree_counts[:, :20], reference, key="both")


def test_the_seed_decides_and_the_result_serves_as_use_rep():
    first, second = fa.datasets.circle(n_obs=450), fa.datasets.circle(n_obs=450)
    for adata in (first, second):
        fa.tl.two_step_diffmap(adata, ["X", "velocity"])
    np.testing.assert_array_equal(first.obsm["X_two_step"], second.obsm["X_two_step"])
    fa.tl.flow_diffmap(first, use_rep="X_two_step")
    assert np.isfinite(first.obsm["X_flow_diffmap"]).all()


@pytest.mark.parametrize(
    ("reps", "error", "message"),
    [
        (["a", "atac"], KeyError, "No matrix 'atac'"),
        ([], ValueError, "one or more"),
        (["a", "flat"], ValueError, "the same in all"),
        (["a", "holed"], ValueError, "holed.*NaN"),
    ],
)
def test_bad_views_are_explained_and_nothing_is_written(reps, error, message):
    adata = views(50)
    adata.obsm["flat"], adata.obsm["holed"] = np.ones((50, 3)), np.where(np.eye(50, 20), np.nan, adata.obsm["a"])
    with pytest.raises(error, match=message):
        fa.tl.two_step_diffmap(adata, reps)
    assert "X_two_step" not in adata.obsm
    with pytest.raises(KeyError, match="no two-step map"):
        fa.tl.two_step_project(adata, adata)
