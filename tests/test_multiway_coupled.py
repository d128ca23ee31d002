import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score

import flowartist_sc as fa
from flowartist_sc._core.multiway.trees import Tree, tree_averages

LAYERS = ["unspliced", "spliced", "velocity"]


def planted(n_obs=240, n_vars=120, noise=1.5):
    rng = np.random.default_rng(0)
    cells, genes = rng.integers(4, size=n_obs), rng.integers(3, size=n_vars)
    tensor = rng.normal(size=(3, 4, 3))[:, cells][:, :, genes] + noise * rng.normal(size=(3, n_obs, n_vars))
    obs, var = (pd.DataFrame({"truth": labels}).rename(index=str) for labels in (cells, genes))
    return ad.AnnData(obs=obs, var=var, layers=dict(zip(LAYERS, tensor, strict=True)))


def recovery(adata):
    return min(adjusted_rand_score(axis["truth"], axis["coupled_cluster"].cat.codes) for axis in (adata.obs, adata.var))


def wave(direction=1):
    """Genes that switch on and off one after another."""
    rng = np.random.default_rng(0)
    time, peak = rng.random(300), rng.random(60)
    lag = (time[:, None] - peak) / 0.15
    layers = {"Ms": np.exp(-(lag**2)), "velocity": -direction * lag * np.exp(-(lag**2))}
    layers = {name: values + 0.05 * rng.normal(size=lag.shape) for name, values in layers.items()}
    obs, var = (pd.DataFrame({"time": direction * values}).rename(index=str) for values in (time, peak))
    return ad.AnnData(obs=obs, var=var, layers=layers)


def test_the_bi_tree_metric_sums_over_pairs_of_folders():
    slices = np.random.default_rng(0).normal(size=(2, 5, 2))
    averages, weights = tree_averages(slices, Tree(np.array([[0, 1, 0, 1, 1]]).T), Tree(np.array([[0, 1]]).T))
    change = slices[0] - slices[1]
    expected = sum(
        len(rows) * len(columns) / 10 * abs(change[np.ix_(rows, columns)].mean())
        for rows in ([0, 1, 2, 3, 4], [0, 2], [1, 3, 4])
        for columns in ([0, 1], [0], [1])
    )
    assert np.abs(averages[0] - averages[1]) @ weights == pytest.approx(expected, rel=1e-5)


def test_planted_blocks_are_recovered_as_nested_contiguous_folders():
    adata = planted()
    fa.tl.coupled_trees(adata, layers=LAYERS, n_clusters=(4, 3))
    assert recovery(adata) > 0.95
    for axis in (adata.obs, adata.var):
        assert sorted(axis["coupled_order"]) == list(range(len(axis)))
        levels = axis.sort_values("coupled_order").filter(regex="coupled_level").astype(int).to_numpy()
        steps = np.diff(levels, axis=0)
        assert set(steps.ravel()) == {0, 1}
        assert (np.diff(steps, axis=1) >= 0).all()


def test_coupling_beats_the_euclidean_start_under_heavy_noise():
    adata = planted(300, 200, noise=6)
    start, end = (fa.tl.coupled_trees(adata, n_clusters=(4, 3), n_iter=n, copy=True) for n in (0, 3))
    assert recovery(end) > recovery(start) + 0.05


def test_one_sparse_layer_of_counts():
    adata, rng = planted(), np.random.default_rng(0)
    rates = (1 + 3 * np.eye(4, 3))[adata.obs["truth"]][:, adata.var["truth"]] * rng.lognormal(size=adata.n_vars)
    adata.layers["counts"] = sp.csc_matrix(rng.poisson(rates * rng.uniform(1, 3, (adata.n_obs, 1))))
    fa.tl.coupled_trees(adata, ["counts"], n_clusters=(4, 3))
    assert recovery(adata) > 0.9


def test_unfitted_genes_stay_in_their_modules_and_silent_genes_have_none():
    adata = planted(noise=1)
    adata.layers["velocity"][:, ::2] = np.nan
    for layer in LAYERS:
        adata.layers[layer][:, 1] = 0
    fa.tl.coupled_trees(adata, n_clusters=(4, 3))
    assert adata.var_names[adata.var["coupled_cluster"].isna()].tolist() == ["1"]
    assert recovery(adata[:, adata.var_names != "1"]) > 0.95
    plt.close(fa.pl.coupled_heatmap(adata, return_fig=True))


def test_cells_beyond_the_sample_join_their_blocks():
    adata = planted(4600, 30, noise=0.7)
    fa.tl.coupled_trees(adata, n_clusters=(4, 3), n_iter=0)
    assert recovery(adata) > 0.95


@pytest.mark.parametrize(("direction", "options"), [(1, {}), (-1, {}), (-1, {"layers": ["Ms"], "order_by": "time"})])
def test_cells_follow_the_flow_and_genes_follow_the_cells(direction, options):
    adata = wave(direction)
    fa.tl.coupled_trees(adata, n_clusters=(5, 4), n_iter=1, **options)
    for axis in (adata.obs, adata.var):
        assert spearmanr(axis["coupled_order"], axis["time"]).statistic > 0.9


def test_the_heatmap_of_a_saved_wave_is_a_diagonal(tmp_path):
    fa.tl.coupled_trees(wave(), n_clusters=(5, 4), n_iter=1, copy=True).write_h5ad(tmp_path / "wave.h5ad")
    adata = ad.read_h5ad(tmp_path / "wave.h5ad")
    axes = fa.pl.coupled_heatmap(adata, color="time", genes=["3", "4"], save=tmp_path / "wave.png", dpi=40, show=False)
    assert [ax.get_title() for ax in axes] == ["Ms", "velocity"]
    expression, velocity = (np.asarray(ax.collections[0].get_array()).argmax(axis=1) for ax in axes)
    assert spearmanr(expression, np.arange(60)).statistic > 0.9
    assert np.mean(velocity < expression) > 0.8
    assert (tmp_path / "wave.png").stat().st_size
    plt.close(axes[0].figure)
    with pytest.raises(KeyError, match="Pax4"):
        fa.pl.coupled_heatmap(adata, genes=["Pax4"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"layers": ["Ms"]}, KeyError, "No layer 'Ms'"),
        ({"n_clusters": 4}, ValueError, "must be a pair"),
        ({"n_clusters": (4, 50)}, ValueError, "at most 20"),
        ({"layers": ["spliced", "empty"]}, ValueError, "'empty' is NaN"),
        ({"layers": ["broken"]}, ValueError, "infinite value, at cell '0'"),
        ({"order_by": "label"}, ValueError, "cannot order"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(options, error, message):
    adata = planted(40, 20)
    adata.layers["empty"], adata.layers["broken"] = np.full((40, 20), np.nan), np.where(np.eye(40, 20), np.inf, 1)
    adata.obs["label"] = "a"
    with pytest.raises(error, match=message):
        fa.tl.coupled_trees(adata, **options)
    assert "coupled_cluster" not in adata.obs
    with pytest.raises(KeyError, match="No coupled trees"):
        fa.pl.coupled_heatmap(adata)
