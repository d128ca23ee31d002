"""Velocities from counts, and scVelo's moments, at sizes that take many blocks and threads."""

import tracemalloc

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import scvelo as scv
from truth import QUICK, assert_draws_the_tree, mean_cosine, scvelo_steady_state

import flowartist_sc as fa
from flowartist_sc._anndata.read import InputKeys, load_data
from flowartist_sc._core.compute.blocks import take_rows
from flowartist_sc._core.compute.runtime import Runtime
from flowartist_sc._core.velocity import estimate
from flowartist_sc._core.velocity.moments import moments, neighbor_weights

pytestmark = pytest.mark.filterwarnings("ignore:Found no velocities")
THREADS = Runtime(n_threads=4)


def estimated(adata, **request):
    return load_data(adata, InputKeys(**request), THREADS)


@pytest.mark.parametrize("convert", [np.asarray, lambda counts: da.from_array(counts, chunks=(300, -1))])
@pytest.mark.parametrize("depth", [1, 10**6])
def test_moments_are_scvelos(unfitted_tree, convert, depth):
    counts = unfitted_tree.layers["spliced"].astype(np.float32) * depth
    weights = neighbor_weights(unfitted_tree.obsp["connectivities"])
    averages = moments(convert(counts), counts.sum(axis=1).max(), weights, THREADS)
    ours = take_rows([averages], np.arange(len(counts)), THREADS)[0]
    np.testing.assert_allclose(ours, scv.utils.get_moments(unfitted_tree, layer=counts), rtol=2e-3)


def test_more_cells_than_the_sample_get_scvelos_moments_and_the_graph_is_left_alone():
    rng = np.random.default_rng(0)
    time, phase = rng.uniform(0, 2 * np.pi, (6000, 1)), rng.uniform(0, 2 * np.pi, 800)
    lead = {"spliced": 0, "unspliced": 0.5}
    adata = ad.AnnData(layers={key: rng.poisson(np.exp(np.sin(time + phase + lead[key]))) * 1.0 for key in lead})
    theirs = scvelo_steady_state(adata.copy())
    graph = theirs.obsp["connectivities"]
    backwards = np.lexsort((-graph.indices, graph.tocoo().row))  # unsorted, which invites sorting in place
    adata.obsp["connectivities"] = sp.csr_matrix((graph.data[backwards], graph.indices[backwards], graph.indptr))

    ours = estimated(adata, neighbors_key="neighbors").data
    np.testing.assert_allclose(ours.positions, theirs.layers["Ms"], rtol=2e-3)
    true_rates = np.exp(np.sin(time + phase)) * np.cos(time + phase)
    assert mean_cosine(np.asarray(ours.velocities), true_rates) > 0.9 * mean_cosine(
        theirs.layers["velocity"], true_rates
    )
    assert np.array_equal(adata.obsp["connectivities"].indices, graph.indices[backwards])


def test_in_large_data_a_sample_stands_for_all(tree_counts, monkeypatch):
    monkeypatch.setattr(estimate, "ALL_CELLS", 500)
    monkeypatch.setattr(estimate, "N_ANCHORS", 400)
    stored, rows = fa.tl.velocity(tree_counts, copy=True), np.arange(0, 900, 7)
    loaded = estimated(tree_counts)
    for cells in (rows, loaded.data.positions.sample):
        np.testing.assert_allclose(loaded.data.positions[cells], stored[cells, loaded.genes].layers["Ms"], rtol=2e-3)
    lazy = ad.AnnData(
        obs=tree_counts.obs,
        layers={key: da.from_array(tree_counts.layers[key], (200, -1)) for key in ("spliced", "unspliced")},
    )
    for adata in (tree_counts.copy(), lazy):
        fa.tl.flowartist(adata)
        assert_draws_the_tree(adata)
        assert fa.tl.flow_test(adata)["pvalue"].item() < 0.01
    assert fa.tl.flowartist(fa.datasets.at_rest(tree_counts), copy=True).obs["flowartist_confidence"].max() == 0


def test_stray_genes_stay_out_however_many_cells_there_are(tree_counts):
    narrow = tree_counts[np.tile(np.arange(900), 20), :50]
    assert len(estimated(with_stray_genes(ad.AnnData(layers=narrow.layers), 300, 0.04)).genes) <= 50


def with_stray_genes(counts, n_genes, density):
    layers = {
        key: sp.hstack([counts.layers[key], sp.random_array((counts.n_obs, n_genes), density=density, rng=seed) > 0])
        for seed, key in enumerate(("spliced", "unspliced"))
    }
    wide = ad.AnnData(obs=counts.obs, layers={key: sp.csr_matrix(layer, dtype=int) for key, layer in layers.items()})
    wide.var["stray"] = np.arange(wide.n_vars) >= counts.n_vars
    return wide


def test_of_many_genes_the_most_variable_are_kept(tree_counts):
    wide = with_stray_genes(tree_counts, 2500, 0.2)
    assert len(estimated(wide).genes) == pytest.approx(2000, abs=20)
    assert_draws_the_tree(fa.tl.flowartist(wide, gene_subset=~wide.var["stray"], copy=True))


def test_sparse_counts_are_never_dense(tree_counts):
    wide = with_stray_genes(tree_counts, 60_000, 0.001)
    tracemalloc.start()
    estimated(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 4 * wide.n_obs * wide.n_vars


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN"), (-1, "a negative count")])
@pytest.mark.parametrize("convert", [np.asarray, sp.csc_matrix, da.from_array])
def test_a_bad_count_is_named(tree_counts, convert, value, fault):
    adata = tree_counts.copy()
    counts = adata.layers["unspliced"].astype(float)
    counts[700, 3] = value
    adata.layers["spliced"], adata.layers["unspliced"] = convert(adata.layers["spliced"]), convert(counts)
    place = f"holds {fault}, at cell '{adata.obs_names[700]}' and gene '{adata.var_names[3]}'"
    with pytest.raises(ValueError, match=place):
        fa.tl.flowartist(adata, **QUICK)
