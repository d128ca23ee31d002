"""Print a Markdown table of what the velocities' say in the map is worth on real data.

FLOWARTIST_PANCREAS and FLOWARTIST_MESC name h5ad files of raw counts, with cell types or days in `obs["clusters"]`: the
pancreas of Bastidas-Ponce et al. (2019), and the stem cells of Pacini et al. (2021).
"""

import os
import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import scanpy as sc
import scvelo as scv

import flowartist_sc as fa

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from truth import PANCREAS_TRANSITIONS, neighbors, scvelo_steady_state, smoothed_noise

N_SEEDS = 3
DATA = {"PANCREAS": PANCREAS_TRANSITIONS, "MESC": [(f"day {day}", f"day {day + 1}") for day in (1, 2, 3)]}


def prepared(counts: ad.AnnData) -> ad.AnnData:
    """Run scVelo's recipe on at most 2,000 variable genes."""
    adata = counts.copy()
    adata.X = adata.layers["spliced"].astype(np.float32)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    return scvelo_steady_state(counts[:, adata.var["highly_variable"].to_numpy() | (counts.n_vars <= 2000)].copy())


def shaped_and_blind(adata: ad.AnnData, given: ad.AnnData, seed: int) -> ad.AnnData:
    """Add our map, and our field on a map that had noise for velocities and no unspliced counts."""
    noise = smoothed_noise(given, np.random.default_rng(seed))
    blind = ad.AnnData(layers={"Ms": given.layers["Ms"], "spliced": given.layers["spliced"], "velocity": noise})
    fitted = fa.tl.flowartist(adata, random_state=seed, copy=True)
    fitted.obsm["X_blind"] = fa.tl.flowartist(blind, random_state=seed, copy=True).obsm["X_flowartist"]
    fitted.obsm["X_pca"] = given.obsm["X_pca"]
    return fa.tl.flow_field(fitted, "blind", random_state=seed, copy=True)


def scores(adata: ad.AnnData, basis: str, transitions: list[tuple[str, str]]) -> list[float]:
    """Return the direction across known boundaries, and the share of neighbours on the map with the cell's label."""
    labels = adata.obs["clusters"].to_numpy(str)
    purity = np.mean(labels[neighbors(adata.obsm[f"X_{basis}"], 15)] == labels[:, None])
    return [fa.metrics.cross_boundary_direction(adata, "clusters", transitions, basis=basis), purity]


def main() -> None:
    """Print a row for each data set and source of velocities."""
    warnings.simplefilter("ignore")
    sc.settings.verbosity = scv.settings.verbosity = 0
    print("| Data | Velocities | Direction | On the blind map | Purity | On the blind map |\n|---|---|--:|--:|--:|--:|")
    for name, transitions in DATA.items():
        counts = ad.read_h5ad(os.environ[f"FLOWARTIST_{name}"])
        given = prepared(counts)
        for source, adata in (("ours", counts), ("scVelo's", given)):
            fits = [shaped_and_blind(adata, given, seed) for seed in range(N_SEEDS)]
            table = np.mean([[scores(fit, basis, transitions) for basis in ("flowartist", "blind")] for fit in fits], 0)
            print(f"| {name.lower()} | {source} | {' | '.join(f'{x:.3f}' for x in table.T.ravel())} |", flush=True)


if __name__ == "__main__":
    main()
