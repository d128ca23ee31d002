"""Print a Markdown table of what each departure from the paper is worth.

The rows are the default, the default with one departure set back to the paper's value, and the whole paper preset.
A figure in bold differs from the default's by more than three standard errors, and by at least 0.003.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from anndata import AnnData
from common import header, quietly, real_counts, resting, row, truth
from joblib import Parallel, delayed
from scipy.cluster.hierarchy import linkage
from scipy.stats import spearmanr

import flowartist_sc as fa
from flowartist_sc._core.settings import PRESETS, Settings

# A loss and its weight share a scale, and a step size suits only its own schedule.
GROUPS = (("stress", "distance_weight"), ("n_steps", "batch_size", "learning_rate", "anneal"))
Measures = dict[str, Callable[[AnnData], float]]


def variants() -> dict[str, dict[str, Any]]:
    """Return the label and the options of each row."""
    departures = {name: value for name, value in PRESETS["paper"].items() if value != getattr(Settings, name)}
    rows: dict[str, dict[str, Any]] = {"default": {}}
    for name in departures:
        options = {each: departures[each] for each in next((group for group in GROUPS if name in group), (name,))}
        rows[", ".join(f"`{each}={value!r}`" for each, value in options.items())] = options
    return rows | {"paper preset": {"preset": "paper"}}


def loop(adata: AnnData) -> float:
    """Mean sine between the arrows of the cycling progenitors and their way from the middle of them all."""
    return abs(truth.turning(adata, truth.cycling_progenitors(adata.obs)))


def walks_forward(adata: AnnData) -> float:
    """Share of the cells whose expected step in the exported walk leads to a later time."""
    time = adata.obs["pseudotime"].to_numpy()
    return np.mean(adata.obsp["flowartist_transitions"] @ time > time)


def whole(adata: AnnData) -> float:
    """One less the widest tear, as a share of the map's length."""
    merges = linkage(adata.obsm["X_flowartist"], "single")
    sizes = np.append(np.ones(adata.n_obs), merges[:, 3])[merges[:, :2].astype(int)]
    return 1 - merges[sizes.min(axis=1) >= 10, 2].max() / np.ptp(adata.obsm["X_flowartist"], axis=0).max()


@cache
def cases() -> dict[str, tuple[AnnData, Measures]]:
    """Return each data set with the measures of a map of it."""
    rng, purity = np.random.default_rng(5), lambda fit: truth.purity(fit.obsm["X_flowartist"], fit.obs["clusters"])
    pancreas: Measures = {
        "direction": partial(
            fa.metrics.cross_boundary_direction, groupby="clusters", transitions=truth.PANCREAS_TRANSITIONS
        ),
        "purity": purity,
        "shape": truth.shape,
        "loop": loop,
    }
    tree = truth.scvelo_steady_state(fa.datasets.velosim("cycle_tree", n_obs=1600, n_vars=250))
    return {
        "Pancreas": (truth.scvelo_steady_state(real_counts()), pancreas),
        "Cycle-tree": (tree, {"forward": truth.forward, "shape": truth.shape, "whole": whole, "walk": walks_forward}),
        "Helix": (fa.datasets.double_helix(noise=0.75), {"forward": partial(truth.forward, lag=40)}),
        "Gaps": (
            resting.with_gaps(resting.lineage(rng)),
            {"order": lambda fit: abs(spearmanr(fit.obsm["X_flowartist"][:, 0], fit.obs["pseudotime"])[0])},
        ),
        "Hidden cycle": (resting.hidden_cycle(rng), {"phase": truth.phase_agreement}),
        "At rest": (resting.background(rng), {"false lines": truth.drawn_share}),
    }


def scores(options: dict[str, Any], n_seeds: int) -> dict[str, list[float]]:
    """Fit every data set from each seed, and measure."""
    quietly()
    torch.set_num_threads(1)
    found = {}
    for name, (adata, measures) in cases().items():
        fits = [fa.tl.flowartist(adata, random_state=seed, copy=True, **options) for seed in range(n_seeds)]
        found |= {f"{name}: {label}": [measure(fit) for fit in fits] for label, measure in measures.items()}
    return found


def main() -> None:
    """Print each row as it is ready."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", default=[""], help="keep the default, and rows that hold one of these words"
    )
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    rows = {label: each for label, each in variants().items() if not each or any(word in label for word in args.words)}
    results = Parallel(2, return_as="generator")(delayed(ablation.scores)(each, args.seeds) for each in rows.values())
    for label, found in zip(rows, results, strict=True):
        values = np.array(list(found.values()))
        if label == "default":
            header("Setting", *found)
            default = values
        error = np.sqrt((values.var(axis=1, ddof=1) + default.var(axis=1, ddof=1)) / args.seeds)
        differs = np.abs(values.mean(axis=1) - default.mean(axis=1)) > np.maximum(3 * error, 0.003)
        row(
            [
                label,
                *(f"**{mean:.3f}**" if bold else mean for mean, bold in zip(values.mean(axis=1), differs, strict=True)),
            ]
        )


if __name__ == "__main__":
    import ablation  # workers then import it too, and keep its data between rows

    main()
