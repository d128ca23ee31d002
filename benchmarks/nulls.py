"""Show what the plot and the flow test make of cells that rest and of velocities that mean nothing, as Markdown."""

import anndata as ad
import numpy as np
from common import quietly, real_counts, resting, truth

import flowartist_sc as fa

N_DATA_SETS, N_TYPES = 15, 8


def judged(adata: ad.AnnData) -> str:
    """Fit, draw and test."""
    fa.tl.flowartist(adata)
    return f"{truth.drawn_share(adata):.2f}, p = {fa.tl.flow_test(adata)['pvalue'].item():.3f}"


def main() -> None:
    """Print the tables."""
    quietly()
    real, name, rng = real_counts(), "The pancreas", np.random.default_rng(1)
    counts = {
        name: real,
        f"{name} at rest": fa.datasets.at_rest(real),
        **{
            f"{name} at rest, with {what}": add(fa.datasets.at_rest(real), rng)
            for what, add in resting.ARTEFACTS.items()
        },
        **{f"Simulated rest: {way}": make(rng) for way, make in resting.WAYS_TO_REST.items()},
        **{
            f"A simulated lineage, with {what}": add(resting.lineage(rng), rng)
            for what, add in resting.ARTEFACTS.items()
        },
    }
    print("| Cells | Our estimate | scVelo's velocities, audited |\n|---|--:|--:|")
    for label, adata in counts.items():
        print(f"| {label} | {judged(adata.copy())} | {judged(truth.scvelo_steady_state(adata.copy()))} |", flush=True)

    real = truth.scvelo_steady_state(real)
    print(f"\n| {name}, with noise for velocities | |\n|---|--:|")
    for rounds in (0, 1, 5):
        real.layers["velocity"] = truth.smoothed_noise(real, rng, rounds)
        print(f"| Averaged over neighbours {rounds} times | {judged(real)} |", flush=True)

    tables = [fa.tl.flow_test(resting.cell_types(rng, N_TYPES), "branch", n_nulls=199) for _ in range(N_DATA_SETS)]
    p_values = np.array([table["pvalue"] for table in tables])
    print(f"\n| Level | Share of {p_values.size} resting cell types with a p-value at or under it |\n|--:|--:|")
    for level in (0.01, 0.05, 0.1, 0.5):
        print(f"| {level} | {np.mean(p_values <= level):.3f} |")


if __name__ == "__main__":
    main()
