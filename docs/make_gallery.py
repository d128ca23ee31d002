"""Draw the pictures in docs/gallery. Those of the pancreas need its raw counts: set FLOWARTIST_PANCREAS to the file."""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import flowartist_sc as fa

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from truth import scvelo_steady_state

GALLERY = Path(__file__).parent / "gallery"
WIDTH_PIXELS = 1500
CELL_TYPES = {
    "Ductal": "#5d9b62",
    "Ngn3 low EP": "#c9b037",
    "Ngn3 high EP": "#f29a38",
    "Pre-endocrine": "#e2603f",
    "Beta": "#2fa7a0",
    "Alpha": "#3b78c3",
    "Delta": "#7b4fb0",
    "Epsilon": "#d668ad",
}


def save(figure: Figure, name: str) -> None:
    """Write a picture with 256 colours, which keeps the repository small."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=WIDTH_PIXELS / max(figure.get_figwidth(), 7), bbox_inches="tight")
    plt.close(figure)
    picture = Image.open(buffer).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2)
    picture.save(GALLERY / f"{name}.png", optimize=True)


def fitted(adata: ad.AnnData, **options: int) -> ad.AnnData:
    """Fit in place, and hand the object on."""
    fa.tl.flowartist(adata, **options)
    return adata


def generated() -> None:
    """Draw the data sets whose true flow is known."""
    cycle_tree = fitted(fa.datasets.velosim("cycle_tree"))
    save(fa.pl.flowartist_stream(cycle_tree, color="branch", return_fig=True), "cycle_tree")
    save(fa.pl.flowartist_loss(cycle_tree, return_fig=True), "loss")

    helix = fa.datasets.double_helix(noise=0.5)
    save(fa.pl.flowartist_stream(fitted(helix), color="branch", return_fig=True), "double_helix")
    coils = fa.datasets.double_helix(noise=0.12)
    coils.obsm["X_input"] = np.asarray(coils.X)[:, ::-1]  # lying down
    fa.tl.flow_field(coils, basis="input")
    save(
        fa.pl.flowartist_arrows(coils, basis="input", color="branch", density=0.2, arrow_length=1.5, return_fig=True),
        "arrows_3d",
    )

    ring = fa.datasets.circle(n_obs=2000, noise=0.08)
    ring.obs["condition"] = np.tile(["reversed", "control"], 1000)
    ring.layers["velocity"][::2] *= -1
    ring.obsm["X_plane"] = np.asarray(ring.X[:, :2])
    fa.tl.flow_field(ring, basis="plane")
    figure = fa.pl.flowartist_stream(
        ring, basis="plane", color="condition", split_by="condition", legend_loc="none", return_fig=True
    )
    save(figure, "split")


def screenshot(adata: ad.AnnData) -> None:
    """Open the interactive figure in Chromium."""
    with tempfile.TemporaryDirectory() as folder:
        fa.pl.flowartist_interactive(adata, save=(page := Path(folder) / "flow.html"))
        options = ["--headless", "--no-sandbox", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        picture = ["--window-size=1000,560", "--virtual-time-budget=4000", f"--screenshot={GALLERY}/interactive.png"]
        subprocess.run(["chromium", *options, *picture, page.as_uri()], check=True, capture_output=True)


def from_counts(counts: ad.AnnData) -> None:
    """Draw the negative control, and the answers that a fit from counts gives."""
    control, adata = fitted(fa.datasets.at_rest(counts)), fitted(counts.copy())
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 3), layout="constrained")
    fa.pl.flowartist_stream(adata, title="The pancreas", ax=left, show=False)
    fa.pl.flowartist_stream(control, title="The same cells at rest", ax=right, show=False)
    save(figure, "real_and_resting")

    fa.tl.flow_fates(adata, "clusters")
    save(fa.pl.flow_transitions(adata, "clusters", return_fig=True), "transitions")
    save(fa.pl.flow_trends(adata, ["Neurog3", "Pdx1", "Arx"], return_fig=True), "trends")
    save(fa.pl.flow_phase(adata, ["Cpe", "Nnat", "Spp1"], return_fig=True), "phase")

    query = counts[counts.obs["clusters"].isin(["Ngn3 high EP", "Beta"])][::2].copy()
    fa.tl.project(query, adata, labels="clusters")
    save(fa.pl.flowartist_stream(query, color="flowartist_clusters", reference=adata, return_fig=True), "query")


def pancreas(path: str) -> None:
    """Draw the mouse pancreas of Bastidas-Ponce et al. (2019)."""
    counts = ad.read_h5ad(path)
    counts.uns["clusters_colors"] = [CELL_TYPES[name] for name in counts.obs["clusters"].cat.categories]
    from_counts(counts)
    adata = fitted(scvelo_steady_state(counts))
    save(fa.pl.flowartist_stream(adata, return_fig=True), "hero")
    fa.pl.flowartist_animation(adata, save=GALLERY / "flow.gif")
    screenshot(adata)

    panels = ["clusters", "Neurog3", "Ins2", "Gcg", "Sst", "Ghrl"]
    save(fa.pl.flowartist_stream(adata, color=panels, vmax="p99", figsize=(7 / 3, 1.4), return_fig=True), "genes")
    fa.tl.flow_time(adata)
    by_numbers = {"linewidth": "speed", "arrow_color": "flowartist_time", "legend_loc": "right"}
    save(fa.pl.flowartist_stream(adata, **by_numbers, return_fig=True), "speed")
    save(fa.pl.flowartist_arrows(adata, grid=True, return_fig=True), "arrows")
    paths = fa.tl.trace(adata, np.flatnonzero(adata.obs["clusters"] == "Pre-endocrine")[::50])
    save(fa.pl.flowartist_stream(adata, paths=paths, arrow_color="grey", return_fig=True), "paths")

    if "X_umap" in adata.obsm:
        fa.tl.flow_field(adata, basis="umap")
        save(fa.pl.flowartist_stream(adata, basis="umap", return_fig=True), "umap")


if __name__ == "__main__":
    GALLERY.mkdir(exist_ok=True)
    generated()
    if source := os.environ.get("FLOWARTIST_PANCREAS"):
        pancreas(source)
    else:
        print("FLOWARTIST_PANCREAS is not set, so the pancreas pictures were left as they are.")
