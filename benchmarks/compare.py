"""Print Markdown tables of speed and quality beside the fastest form of what we replace.

    pip install -e ".[benchmarks]" && python benchmarks/compare.py [CELLS ...]

The peer is UMAP without a seed, scvelo-rs's velocity graph and scVelo's projection. With velocities given it gets its
neighbour graph for free; from counts, both sides go on to a saved figure. The data are the pancreas, a simulated
cycle-tree, the pancreas at rest, and a simulated tree of each number of CELLS. Run it on an idle machine.
"""

import io
import sys
from functools import partial

import inputs
import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc
import scvelo as scv
import scvelo_rs
from anndata import AnnData
from common import header, quietly, real_counts, row, seconds, truth
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

import flowartist_sc as fa


def peer(adata: AnnData) -> None:
    """Make a UMAP, and project the velocities onto it."""
    sc.tl.umap(adata, random_state=None)
    scvelo_rs.tl.velocity_graph(adata, n_jobs=-1, show_progress_bar=False)
    scv.tl.velocity_embedding(adata, basis="umap")
    adata.obsm["X_umap"] = adata.obsm["X_umap"].astype(float)


def saved(adata: AnnData, basis: str, ax: Axes) -> None:
    """Render a plot, and note which cells lie under its lines."""
    ax.figure.savefig(io.BytesIO(), format="png", dpi=150)
    adata.uns[f"{basis}_lines"] = [
        line for each in ax.collections if isinstance(each, LineCollection) for line in each.get_segments()
    ]
    plt.close(ax.figure)


def our_figure(adata: AnnData) -> None:
    """Go from counts to a picture."""
    fa.tl.flowartist(adata)
    saved(adata, "flowartist", fa.pl.flowartist_stream(adata, show=False))


def peer_figure(adata: AnnData, times: list[float]) -> None:
    """Go from counts to a picture, and note the time from velocities to arrows."""
    times.append(seconds(peer, truth.scvelo_steady_state(adata)))
    saved(adata, "umap", scv.pl.velocity_embedding_stream(adata, basis="umap", show=False))


def quality(adata: AnnData, basis: str) -> str:
    """Return the direction, the neighbourhoods, and the share of cells under a line."""
    if "pseudotime" in adata.obs:
        direction = fa.metrics.time_agreement(adata, "pseudotime", basis=basis)
    else:
        direction = fa.metrics.cross_boundary_direction(adata, "clusters", truth.PANCREAS_TRANSITIONS, basis=basis)
    drawn = np.mean(truth.under_lines(adata.obsm[f"X_{basis}"], adata.uns[f"{basis}_lines"]))
    return f"{direction:.2f}, {fa.metrics.neighborhood_preservation(adata, basis=basis):.3f}, {drawn:.2f}"


def race(name: str, counts: AnnData) -> list[object]:
    """Run both sides on both routes."""
    theirs, ours, times = counts.copy(), counts.copy(), []
    whole = seconds(peer_figure, theirs, times), seconds(our_figure, ours)
    given = times[0], seconds(fa.tl.flowartist, theirs)
    ours.obsm["X_pca"] = theirs.obsm["X_pca"]
    ratios = (f"{slow:.1f} / {fast:.1f} = {slow / fast:.1f}x" for slow, fast in (given, whole))
    return [name, *ratios, quality(theirs, "umap"), quality(ours, "flowartist")]


def main() -> None:
    """Warm up, and print a row for each data set."""
    quietly()
    race("", inputs.cells(4200, counts=True, sparse=True))
    data = {
        "Pancreas": real_counts,
        "Pancreas at rest": lambda: fa.datasets.at_rest(real_counts()),
        "Cycle-tree": partial(fa.datasets.velosim, "cycle_tree"),
        **{f"Tree, {int(n):,} cells": partial(inputs.cells, int(n), counts=True, sparse=True) for n in sys.argv[1:]},
    }
    header("Data", "Seconds, velocities given", "Seconds, counts to figure", "scVelo on UMAP", "FlowArtist")
    for name, make in data.items():
        row(race(name, make()))


if __name__ == "__main__":
    main()
