"""Print a Markdown table of what the velocities' say in the map is worth on real data.

FLOWARTIST_PANCREAS and FLOWARTIST_MESC name h5ad files of raw counts, with cell types or days in `obs["clusters"]`: the
pancreas of Bastidas-Ponce et al. (2019), and the stem cells of Pacini et al. (2021).
"""

import anndata as ad
import numpy as np
from common import header, quietly, real_counts, row, truth

import flowartist_sc as fa

N_SEEDS = 3
DATA = {"PANCREAS": truth.PANCREAS_TRANSITIONS, "MESC": [(f"day {day}", f"day {day + 1}") for day in (1, 2, 3)]}


def shaped_and_blind(adata: ad.AnnData, given: ad.AnnData, seed: int) -> ad.AnnData:
    """Add our map, and our field on a map that had noise for velocities and no unspliced counts."""
    noise = truth.smoothed_noise(given, np.random.default_rng(seed))
    blind = ad.AnnData(layers={"Ms": given.layers["Ms"], "spliced": given.layers["spliced"], "velocity": noise})
    fitted = fa.tl.flowartist(adata, random_state=seed, copy=True)
    fitted.obsm["X_blind"] = fa.tl.flowartist(blind, random_state=seed, copy=True).obsm["X_flowartist"]
    fitted.obsm["X_pca"] = given.obsm["X_pca"]
    return fa.tl.flow_field(fitted, "blind", random_state=seed, copy=True)


def scores(adata: ad.AnnData, basis: str, transitions: list[tuple[str, str]]) -> list[float]:
    """Return the direction across known boundaries, and the share of neighbours on the map with the cell's label."""
    labels = adata.obs["clusters"].to_numpy(str)
    purity = np.mean(labels[truth.neighbors(adata.obsm[f"X_{basis}"], 15)] == labels[:, None])
    return [fa.metrics.cross_boundary_direction(adata, "clusters", transitions, basis=basis), purity]


def main() -> None:
    """Print a row for each data set and source of velocities."""
    quietly()
    header("Data", "Velocities", "Direction", "On the blind map", "Purity", "On the blind map")
    for name, transitions in DATA.items():
        counts = real_counts(name)
        given = truth.scvelo_steady_state(counts.copy())
        for source, adata in (("ours", counts), ("scVelo's", given)):
            fits = [shaped_and_blind(adata, given, seed) for seed in range(N_SEEDS)]
            table = np.mean([[scores(fit, basis, transitions) for basis in ("flowartist", "blind")] for fit in fits], 0)
            row([name.lower(), source, *table.T.ravel()])


if __name__ == "__main__":
    main()
