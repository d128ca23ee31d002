"""Out of core, on a cluster, and interrupted."""

import _thread
import threading
import time
import tracemalloc
from functools import partial

import anndata as ad
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from distributed import Client, LocalCluster, Queue
from matplotlib.colors import to_hex
from truth import QUICK, assert_draws_the_tree, assert_same_walk, snapshot

import flowartist_sc as fa
from flowartist_sc._core.compute import tasks
from flowartist_sc._core.compute.runtime import SERIAL
from flowartist_sc._core.flow.cells import VelocityData
from flowartist_sc._core.method import build_graph
from flowartist_sc._core.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:Found no velocities")
LAYERS = ("Ms", "velocity", "spliced")
COUNTS = ("spliced", "unspliced")


def chunked(adata, on_read, keys=LAYERS):
    lazy = ad.AnnData(obs=adata.obs[["branch", "pseudotime"]], var=adata.var)
    for key in keys:
        layer = da.from_array(adata.layers[key].astype(np.float32), chunks=(100, -1))
        lazy.layers[key] = layer.map_blocks(on_read, key, meta=np.empty((0, 0), np.float32))
    return lazy


def lazy_zarr(adata, convert, keys, folder):
    adata = adata.copy()
    for key in keys:
        adata.layers[key] = convert(adata.layers[key])
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_zarr(folder / "cells.zarr")
    return ad.experimental.read_lazy(folder / "cells.zarr")


def assert_same_result(adata, tree):
    assert np.array_equal(adata.obsm["X_flowartist"], tree.obsm["X_flowartist"])
    assert np.asarray(adata.obs["flowartist_confidence"]) == pytest.approx(tree.obs["flowartist_confidence"], abs=1e-3)
    assert_draws_the_tree(adata)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_lazy_zarr_gives_the_result_of_memory(unfitted_tree, tree, convert, tmp_path):
    lazy = lazy_zarr(unfitted_tree, convert, LAYERS, tmp_path)
    fa.tl.flowartist(lazy)
    assert isinstance(lazy.layers["Ms"], da.Array)
    assert_same_result(lazy, tree)
    assert fa.tl.flow_test(lazy, "branch")["pvalue"].max() < 0.01
    assert fa.metrics.time_agreement(lazy, "pseudotime") > 0.8
    fa.tl.project(lazy, tree)
    assert lazy.obsm["X_flowartist"] == pytest.approx(tree.obsm["X_flowartist"], abs=0.01)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_lazy_counts_give_the_result_of_memory(tree_counts, from_counts, convert, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_VALUES", 50_000)  # so that the stored chunks are too tall, as in a large file
    lazy = lazy_zarr(tree_counts, convert, COUNTS, tmp_path)
    fa.tl.flowartist(lazy)
    assert_same_result(lazy, from_counts)


def test_a_saved_result_serves_when_opened_lazily(tree, tmp_path):
    saved = tree.copy()
    saved.uns["branch_colors"] = np.array(["#aa0000"] * len(set(tree.obs["branch"])), dtype=object)
    saved.uns["velocity_params"]["embeddings"] = ["umap", "flowartist"]
    fa.tl.two_step_diffmap(saved, ["Ms", "Mu"])
    fa.tl.coupled_trees(saved, n_iter=0)
    lazy, query = lazy_zarr(saved, None, [], tmp_path), tree[::9].copy()

    for project, key in ((fa.tl.project, "X_flowartist"), (fa.tl.two_step_project, "X_two_step")):
        assert project(query, lazy, copy=True).obsm[key] == pytest.approx(saved.obsm[key][::9], abs=0.01)
    ax = fa.pl.flowartist_stream(lazy, color="branch", legend_loc="right margin", show=False)
    assert {to_hex(dot.get_markerfacecolor()) for dot in ax.get_legend().legend_handles} == {"#aa0000"}
    assert fa.pl.coupled_heatmap(lazy, return_fig=True).axes
    plt.close("all")
    fa.tl.flow_field(lazy, "pca")
    assert lazy.uns["velocity_params"]["embeddings"] == ["umap", "flowartist", "pca"]


def test_a_lazy_fit_is_saved_as_the_docs_say(unfitted_tree, tree, tmp_path):
    lazy = lazy_zarr(unfitted_tree, None, [], tmp_path)
    fa.tl.flowartist(lazy)
    lazy.obs, lazy.var = lazy.obs.to_memory(), lazy.var.to_memory()
    with ad.settings.override(allow_write_nullable_strings=True):
        lazy.write_zarr(tmp_path / "mapped.zarr")
    assert_same_result(ad.read_zarr(tmp_path / "mapped.zarr"), tree)


@pytest.mark.parametrize("read", [ad.experimental.read_lazy, lambda path: ad.read_h5ad(path, backed="r")])
def test_a_file_without_x(unfitted_tree, read, tmp_path):
    adata = ad.AnnData(layers={key: unfitted_tree.layers[key] for key in ("Ms", "Mu")})
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "cells.h5ad")
    opened = read(tmp_path / "cells.h5ad")
    for each in (adata, opened):
        fa.tl.flowartist(each, **QUICK)
    assert np.array_equal(opened.obsm["X_flowartist"], adata.obsm["X_flowartist"])


@pytest.mark.parametrize("passes", [{"Ms": 3, "velocity": 3, "spliced": 2}, {"spliced": 3, "unspliced": 2}])
def test_no_chunk_is_read_more_than_three_times(unfitted_tree, passes):
    reads = []
    fa.tl.flowartist(chunked(unfitted_tree, lambda block, key: reads.append(key) or block, passes), **QUICK)
    assert {key: reads.count(key) / 9 for key in passes} == passes


def test_a_cluster_does_the_work_even_if_it_loses_workers(unfitted_tree, tree, tree_counts, from_counts):
    def die_midway(fatal, block, key):
        """Kill a worker at one read of the velocities, and at one when the spliced moments are already stored."""
        import os

        from distributed import Lock, get_worker

        get_worker()  # raises unless this runs on the cluster
        with Lock("doom"):
            Queue(key).put(1)
            doomed = key == fatal and Queue(key).qsize() == 14
        if doomed:
            os._exit(1)
        return block

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        for source, keys, expected in (
            (unfitted_tree, (*LAYERS, "Mu", "unspliced"), tree),
            (tree_counts, COUNTS, from_counts),
        ):
            fatal = "velocity" if "velocity" in keys else "unspliced"
            Queue(fatal).get(batch=True)
            workers, adata = set(cluster.scheduler.workers), chunked(source, partial(die_midway, fatal), keys)
            fa.tl.flowartist(adata)
            assert workers - set(cluster.scheduler.workers)
            assert_same_result(adata, expected)


@pytest.mark.parametrize("convert", [sp.csr_matrix, sp.csc_matrix])
def test_sparse_layers_are_never_dense(convert):
    n_cells, n_genes = 12_000, 10_000
    layer = convert(sp.random_array((n_cells, n_genes), density=0.005, dtype=np.float32, rng=0) * 100)
    tracemalloc.start()
    build_graph(VelocityData(layer, layer, np.arange(n_genes) < 300), Settings(), np.random.default_rng(0), SERIAL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 4 * n_cells * n_genes


def test_the_number_of_threads_makes_no_difference(unfitted_tree):
    threads, results = torch.get_num_threads(), []
    for count in (1, 2):
        torch.set_num_threads(count)
        results.append(snapshot(fa.tl.flowartist(unfitted_tree, copy=True, **QUICK))[0]["obsm"])
    torch.set_num_threads(threads)
    assert results[0] == results[1]


def test_ctrl_c_stops_a_fit_and_changes_nothing():
    circle = fa.datasets.circle(300)
    before, threads = snapshot(circle), torch.get_num_threads()
    threading.Thread(target=lambda: time.sleep(1) or _thread.interrupt_main()).start()
    with pytest.raises(KeyboardInterrupt):
        fa.tl.flowartist(circle, n_steps=10**6)
    assert (snapshot(circle), torch.get_num_threads()) == (before, threads)


def test_impossible_memory_is_refused_before_anything_is_read():
    def never(block):
        raise AssertionError

    layer = da.zeros((2_000_000, 10), chunks=(500_000, 10)).map_blocks(never, meta=np.empty((0, 0)))
    with pytest.raises(MemoryError, match=r"would need about [\d,]+ GB.* Lower `n_neighbors=100000`"):
        fa.tl.flowartist(ad.AnnData(layer, layers={"velocity": layer}), n_neighbors=100_000)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_draws_the_same_tree(unfitted_tree, tree):
    adata = fa.tl.flowartist(unfitted_tree, device="cuda", copy=True)
    assert_same_walk(adata, tree)
    assert_draws_the_tree(adata)
