import anndata as ad
import numpy as np
import pandas as pd
import pytest
from truth import trust

import flowartist_sc as fa


def sheet(n, angle):
    """Cells on a square, with time running along x, and another tool's arrows at `angle` to it."""
    layout = np.random.default_rng(0).uniform(size=(n, 2))
    obs = {"time": layout[:, 0], "side": np.where(layout[:, 0] < 0.5, "early", "late")}
    arrows = np.tile([np.cos(angle), np.sin(angle)], (n, 1))
    return ad.AnnData(
        obs=pd.DataFrame(obs, np.arange(n).astype(str)),
        obsm={"X_umap": layout, "X_pca": layout, "velocity_umap": arrows},
    )


def test_cross_boundary_direction_by_hand():
    layout = np.array([[0, 0], [1, 0], [0, 1], [50, 50], [51, 50], [50, 51]], dtype=float)
    adata = ad.AnnData(
        obs={"group": list("abbaaa")},
        obsm={"X_umap": layout, "X_pca": layout, "velocity_umap": np.tile([3.0, 0], (6, 1))},
    )
    assert fa.metrics.cross_boundary_direction(adata, "group", [("a", "b")], basis="umap", n_neighbors=2) == 0.5
    with pytest.raises(KeyError, match="no groups"):
        fa.metrics.cross_boundary_direction(adata, "group", [("a", "c")], basis="umap")


@pytest.mark.parametrize("n", [2000, 30_000])
@pytest.mark.parametrize("angle", [0, np.pi / 3, np.pi])
def test_time_agreement_is_the_cosine_to_the_course_of_time(n, angle):
    assert fa.metrics.time_agreement(sheet(n, angle), "time", basis="umap") == pytest.approx(np.cos(angle), abs=0.05)


def test_time_may_be_ordered_labels_or_a_phase():
    adata = sheet(2000, 0)
    adata.obs["day"] = pd.cut(adata.obs["time"], 3, labels=["day2", "day10", "day11"])
    adata.obs["phase"] = adata.obs["time"] % 0.3
    assert fa.metrics.time_agreement(adata, "day", basis="umap") > 0.9
    assert fa.metrics.time_agreement(adata, "phase", basis="umap", period=0.3) > 0.95
    with pytest.raises(ValueError, match="numbers or ordered categories"):
        fa.metrics.time_agreement(adata, "side", basis="umap")


def test_neighborhood_preservation(tree):
    assert fa.metrics.neighborhood_preservation(tree) == trust(tree.obsm["X_pca"], tree.obsm["X_flowartist"])
    adata = sheet(7000, 0)
    adata.obsm["X_random"] = adata.obsm["X_umap"][::-1]
    assert fa.metrics.neighborhood_preservation(adata, basis="random") == pytest.approx(0.5, abs=0.02)


def test_a_subset_is_judged_by_the_arrows_that_it_holds(helix):
    subset = helix[::2].copy()
    theirs = ad.AnnData(
        obs=subset.obs[["pseudotime"]], obsm={k: subset.obsm[k] for k in ("X_flowartist", "velocity_flowartist")}
    )
    assert fa.metrics.time_agreement(subset, "pseudotime") == fa.metrics.time_agreement(theirs, "pseudotime")


def test_stability_ignores_turns_and_scale():
    adata = sheet(1000, 0)
    adata.obsm["X_turned"], adata.obsm["X_random"] = adata.obsm["X_umap"][:, ::-1] * 7 + 1, adata.obsm["X_umap"][::-1]
    assert fa.metrics.stability(adata, ["umap", "turned"]) == pytest.approx(0)
    assert fa.metrics.stability(adata, ["umap", "turned", "random"]) == pytest.approx(2 / 3, abs=0.01)
