"""Cells along a branching tree, in any number, made block by block so that a million need not fit into memory."""

from pathlib import Path

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from numpy.typing import NDArray

N_GENES = 1000
BLOCK = 10_000
PARENTS = np.array([-1, 0, 0, 0, 2, 2])  # a trunk with three children, one of which splits again
TRANSITIONS = [(str(parent), str(child)) for child, parent in enumerate(PARENTS) if parent >= 0]
EFFECTS = np.random.default_rng(7).laplace(scale=0.35, size=(len(PARENTS) + 4, N_GENES)).astype(np.float32)
BASELINE = np.random.default_rng(8).normal(-0.5, 1, N_GENES).astype(np.float32)
PASSED = np.zeros((len(PARENTS), len(PARENTS)))  # the branches that lie before each
for child, parent in enumerate(PARENTS[1:], start=1):
    PASSED[child] = PASSED[parent] + np.eye(len(PARENTS))[parent]


def _layer(state: NDArray, name: str) -> NDArray:
    """Draw one layer for cells whose rows hold branch, progress, and four sources of variation."""
    branch, rng = state[:, 0].astype(int), np.random.default_rng([int(state[0, 1] * 2**30), *name.encode()])
    latent = np.c_[PASSED[branch] + np.eye(len(PARENTS))[branch] * state[:, 1:2], state[:, 2:]]
    mean = np.exp(latent.astype(np.float32) @ EFFECTS + BASELINE)
    if name in ("spliced", "unspliced"):
        return rng.poisson(mean if name == "spliced" else 0.3 * mean * np.exp(0.3 * EFFECTS[branch])).astype(np.float32)
    noise = rng.standard_normal(mean.shape, dtype=np.float32) * np.sqrt(mean / 30)  # as after averaging 30 cells
    return np.maximum(mean + noise, 0) if name == "Ms" else 0.1 * mean * EFFECTS[branch] + noise / 2


def lazy_cells(n_cells: int, layers: tuple[str, ...], seed: int = 0) -> ad.AnnData:
    """Return cells with dask layers, their `branch`, `pseudotime`, and true coordinates in `obsm["X_pca"]`."""
    rng = np.random.default_rng(seed)
    branch, progress = rng.integers(len(PARENTS), size=n_cells), rng.uniform(size=n_cells)
    state = np.c_[branch, progress, rng.normal(scale=0.1, size=(n_cells, 4))]
    obs = {"branch": pd.Categorical(branch.astype(str)), "pseudotime": PASSED.sum(axis=1)[branch] + progress}
    adata = ad.AnnData(obs=pd.DataFrame(obs, np.arange(n_cells).astype(str)), shape=(n_cells, N_GENES))
    adata.obsm["X_pca"] = np.c_[PASSED[branch] + np.eye(len(PARENTS))[branch] * progress[:, None], state[:, 2:]]
    blocks = da.from_array(state, chunks=(BLOCK, -1))
    for name in layers:
        adata.layers[name] = blocks.map_blocks(
            _layer, name, chunks=(blocks.chunks[0], N_GENES), meta=np.empty((0, 0), np.float32)
        )
    return adata


def _layer_names(*, counts: bool) -> tuple[str, ...]:
    return ("spliced", "unspliced") if counts else ("Ms", "velocity", "spliced")


def cells(n_cells: int, *, counts: bool = False, sparse: bool = False, seed: int = 0) -> ad.AnnData:
    """Return cells in memory: with raw counts alone, or with scVelo's `Ms`, `velocity` and `spliced`."""
    adata = lazy_cells(n_cells, _layer_names(counts=counts), seed)
    for name in _layer_names(counts=counts):
        values = adata.layers[name].compute()
        adata.layers[name] = sp.csr_matrix(values) if sparse else values
    return adata


def _stray_counts(n_cells: int, n_genes: int, rng: np.random.Generator) -> sp.csr_matrix:
    """Draw one count in every run of 25 genes."""
    columns = np.arange(0, n_genes, 25, dtype=np.int32) + rng.integers(
        25, size=(n_cells, n_genes // 25), dtype=np.int32
    )
    starts = np.arange(n_cells + 1) * columns.shape[1]
    return sp.csr_matrix((np.ones(columns.size, np.float32), columns.ravel(), starts), (n_cells, n_genes))


def wide_counts(n_cells: int) -> ad.AnnData:
    """Return sparse counts as an aligner writes them: 20,000 genes, most of which say nothing."""
    narrow, rng = cells(n_cells, counts=True, sparse=True), np.random.default_rng(0)
    layers = {
        name: sp.hstack([narrow.layers[name], _stray_counts(n_cells, 20_000 - N_GENES, rng)], format="csr")
        for name in _layer_names(counts=True)
    }
    return ad.AnnData(obs=narrow.obs, obsm=narrow.obsm, layers=layers)


def stored_cells(n_cells: int, folder: Path, *, counts: bool = False) -> Path:
    """Write cells to a zarr store, counts as sparse, unless it is there already, and return its path."""
    path = folder / f"{'counts' if counts else 'cells'}_{n_cells}.zarr"
    if not path.exists():
        adata = lazy_cells(n_cells, _layer_names(counts=counts))
        for name in _layer_names(counts=True) if counts else ():
            adata.layers[name] = adata.layers[name].map_blocks(
                sp.csr_matrix, meta=sp.csr_matrix((0, 0), dtype=np.float32)
            )
        partial = path.with_suffix(".partial")
        store = zarr.open_group(partial, mode="w")
        ad.io.write_elem(store, "/", adata)
        zarr.consolidate_metadata(store.store)
        partial.rename(path)
    return path
