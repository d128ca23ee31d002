"""Out of core, on a cluster, and interrupted."""

import _thread
import threading
import time
import tracemalloc

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from distributed import Client, Event, LocalCluster
from truth import QUICK, assert_draws_the_tree, assert_same_walk, snapshot

import flowartist_sc as fa
from flowartist_sc._core.dataset import Dataset, prepare
from flowartist_sc._core.runtime import SERIAL
from flowartist_sc._core.settings import Settings

LAYERS = ("Ms", "velocity", "spliced")


def chunked(adata, on_read=lambda block, key: block):
    lazy = ad.AnnData(obs=adata.obs[["branch", "pseudotime"]], var=adata.var)
    for key in LAYERS:
        lazy.layers[key] = da.from_array(adata.layers[key], chunks=(100, -1)).map_blocks(
            on_read, key, meta=np.empty((0, 0), np.float32)
        )
    return lazy


def assert_same_result(adata, tree):
    assert_same_walk(adata, tree)
    assert_draws_the_tree(adata)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_lazy_zarr_gives_the_result_of_memory(unfitted_tree, tree, convert, tmp_path):
    adata = unfitted_tree.copy()
    for key in LAYERS:
        adata.layers[key] = convert(adata.layers[key])
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_zarr(tmp_path / "cells.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    fa.tl.flowartist(lazy)
    assert isinstance(lazy.layers["Ms"], da.Array)
    assert_same_result(lazy, tree)
    assert fa.tl.flow_test(lazy, "branch")["pvalue"].max() < 0.01
    assert fa.metrics.time_agreement(lazy, "pseudotime") > 0.8
    fa.tl.project(lazy, tree)
    assert lazy.obsm["X_flowartist"] == pytest.approx(tree.obsm["X_flowartist"], abs=0.01)


def test_no_chunk_is_read_more_than_three_times(unfitted_tree):
    reads = []
    fa.tl.flowartist(chunked(unfitted_tree, lambda block, key: reads.append(key) or block), **QUICK)
    assert {key: reads.count(key) / 9 for key in LAYERS} == {"Ms": 3, "velocity": 3, "spliced": 2}


def test_a_cluster_does_the_work_even_if_it_loses_a_worker(unfitted_tree, tree):
    def die_once(block, key):
        import os

        from distributed import Lock, get_worker

        get_worker()  # raises unless this runs on the cluster
        with Lock("doom"):
            doomed = key == "velocity" and not Event("lost").is_set()
            if doomed:
                Event("lost").set()
        if doomed:
            os._exit(1)
        return block

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        adata = chunked(unfitted_tree, die_once)
        fa.tl.flowartist(adata)
        assert Event("lost").is_set()
    assert_same_result(adata, tree)


@pytest.mark.parametrize("convert", [sp.csr_matrix, sp.csc_matrix])
def test_sparse_layers_are_never_dense(convert):
    n_cells, n_genes = 12_000, 10_000
    layer = convert(sp.random_array((n_cells, n_genes), density=0.005, dtype=np.float32, rng=0) * 100)
    tracemalloc.start()
    prepare(
        Dataset({"positions": layer, "velocities": layer}, np.arange(n_genes) < 300),
        Settings(),
        np.random.default_rng(0),
        SERIAL,
    )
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
    with pytest.raises(MemoryError, match=r"would need about [\d,]+ GB"):
        fa.tl.flowartist(ad.AnnData(layer, layers={"velocity": layer}), n_neighbors=100_000)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_draws_the_same_tree(unfitted_tree, tree):
    assert_same_result(fa.tl.flowartist(unfitted_tree, device="cuda", copy=True), tree)
