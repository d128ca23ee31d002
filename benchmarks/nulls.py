"""Show what the plot and the flow test make of velocities that mean nothing, as Markdown.

Uses the pancreas if FLOWARTIST_PANCREAS names its counts, and a simulated tree otherwise.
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
from truth import scvelo_steady_state, smoothed_noise

N_REPEATS = 200


def static_gradient(background: float, rng: np.random.Generator) -> ad.AnnData:
    """Draw cells that rest along an expression gradient; `background` adds unspliced reads that ignore expression."""
    place, slope = rng.uniform(-1, 1, (2000, 1)), rng.normal(size=500)
    mean = np.exp(place * slope + rng.normal(1, 1, 500))
    counts = {"spliced": mean, "unspliced": 0.3 * (mean + background * mean.mean(axis=0))}
    return ad.AnnData(layers={key: rng.poisson(rate).astype(np.float32) for key, rate in counts.items()})


def report(name: str, adata: ad.AnnData) -> None:
    """Fit, draw, test, and print a row."""
    fa.tl.flowartist(adata)
    ax = fa.pl.flowartist_stream(adata, show=False)
    lines = [line for drawn in ax.collections if drawn.get_gid() == "streamlines" for line in drawn.get_segments()]
    length = sum(np.linalg.norm(np.diff(line, axis=0), axis=1).sum() for line in lines) / np.ptp(ax.get_xlim())
    p_value = fa.tl.flow_test(adata)["pvalue"].item()
    print(f"| {name} | {adata.obs['flowartist_confidence'].mean():.2f} | {length:.1f} | {p_value:.3f} |", flush=True)


def main() -> None:
    """Print both tables."""
    warnings.simplefilter("ignore")
    sc.settings.verbosity = scv.settings.verbosity = 0
    path, rng = os.environ.get("FLOWARTIST_PANCREAS"), np.random.default_rng(0)
    real = scvelo_steady_state(ad.read_h5ad(path) if path else fa.datasets.velosim("tree"))
    print("| Velocities | Mean confidence | Line drawn, in widths of the plot | p-value |\n|---|--:|--:|--:|")
    for name, values in {
        "As estimated": real.layers["velocity"],
        "White noise": smoothed_noise(real, rng, 0),
        "Noise averaged over neighbours": smoothed_noise(real, rng, 1),
        "Noise averaged five times": smoothed_noise(real, rng, 5),
        "Shuffled between cells": rng.permutation(real.layers["velocity"]),
    }.items():
        report(name, ad.AnnData(var=real.var, layers={**real.layers, "velocity": values}))
    report("A static gradient", static_gradient(0, rng))
    report("A static gradient, with background in the unspliced counts", static_gradient(0.5, rng))

    small = scvelo_steady_state(fa.datasets.velosim("tree", n_obs=500, n_vars=150))
    p_values = []
    for seed in range(N_REPEATS):
        small.layers["noise"] = smoothed_noise(small, rng)
        p_values.append(fa.tl.flow_test(small, vkey="noise", n_nulls=199, random_state=seed)["pvalue"].item())
    print(f"\n| Level | Share of {N_REPEATS} p-values at or under it |\n|--:|--:|")
    for level in (0.01, 0.05, 0.1, 0.5):
        print(f"| {level} | {np.mean(np.array(p_values) <= level):.3f} |")


if __name__ == "__main__":
    main()
