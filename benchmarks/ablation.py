"""Print a Markdown table of what each departure from the paper is worth.

The rows are the default, the default with one departure set back to the paper's value, and the whole paper preset.
Set FLOWARTIST_PANCREAS to an h5ad file of the pancreas data (Bastidas-Ponce et al., 2019) to add its columns.
"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scanpy as sc
from anndata import AnnData

import flowartist_sc as fa
from flowartist_sc._core.settings import PRESETS, Settings

# A loss and its weight share a scale, and a step size suits only its own schedule.
GROUPS = (
    ("stress", "distance_weight"),
    ("flow_loss", "flow_weight"),
    ("n_steps", "batch_size", "learning_rate", "anneal"),
)
PANCREAS_TRANSITIONS = (
    ("Ngn3 low EP", "Ngn3 high EP"),
    ("Ngn3 high EP", "Pre-endocrine"),
    *(("Pre-endocrine", fate) for fate in ("Alpha", "Beta", "Delta", "Epsilon")),
)


@dataclass(frozen=True)
class Case:
    """A data set, and the measures of a map of it."""

    name: str
    adata: AnnData
    measures: dict[str, Callable[[AnnData], float]]

    def scores(self, options: dict[str, Any], n_seeds: int) -> list[float]:
        """Fit with `options`, and average each measure over the seeds."""
        fits = (fa.tl.flowartist(self.adata, random_state=seed, copy=True, **options) for seed in range(n_seeds))
        return np.mean([[measure(fit) for measure in self.measures.values()] for fit in fits], axis=0).tolist()


def variants() -> dict[str, dict[str, Any]]:
    """Return the label and the options of each row."""
    paper, default = PRESETS["paper"], Settings()
    departures = {name: value for name, value in paper.items() if value != getattr(default, name)}
    rows: dict[str, dict[str, Any]] = {"**default**": {}}
    for name in departures:
        group = next((group for group in GROUPS if name in group), (name,))
        options = {member: departures[member] for member in group if member in departures}
        rows[", ".join(f"`{member}={value!r}`" for member, value in options.items())] = options
    return rows | {"**paper**": {"preset": "paper", **paper}}


def with_pca(adata: AnnData) -> AnnData:
    """Add the principal components of the log counts, which say who is truly near whom."""
    logged = AnnData(adata.layers["spliced"].astype(np.float32))
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    sc.pp.pca(logged, n_comps=30)
    adata.obsm["X_pca"] = logged.obsm["X_pca"]
    return adata


def time_along_strands(helix: AnnData) -> float:
    """Average the time agreement of the strands, whose clocks run opposite ways."""
    strands = helix.obs["branch"].unique()
    for strand in strands:  # a subset would be judged on its own velocities, not on the learned field
        helix.obs[strand] = helix.obs["pseudotime"].where(helix.obs["branch"] == strand)
    return float(np.mean([fa.metrics.time_agreement(helix, strand) for strand in strands]))


def cases() -> list[Case]:
    """Make the generated data sets, and read the pancreas if there is one."""
    neighbors = fa.metrics.neighborhood_preservation
    found = [
        Case(
            "Cycle-tree",
            with_pca(fa.datasets.velosim("cycle_tree")),
            {"time": partial(fa.metrics.time_agreement, time_key="pseudotime"), "neighbours": neighbors},
        ),
        Case(
            "Helix",
            fa.datasets.double_helix(noise=0.75),
            {"time": time_along_strands, "neighbours": partial(neighbors, use_rep="X")},
        ),
    ]
    if path := os.environ.get("FLOWARTIST_PANCREAS"):
        direction = partial(fa.metrics.cross_boundary_direction, groupby="clusters", transitions=PANCREAS_TRANSITIONS)
        found.append(Case("Pancreas", with_pca(sc.read_h5ad(path)), {"direction": direction, "neighbours": neighbors}))
    return found


def print_row(cells: Iterable[str]) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Fit every variant to every data set, and print each row as it is ready."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="WORD", help="keep the rows whose label holds one of these words")
    parser.add_argument("--seeds", type=int, default=1, help="number of fits to average (default: 1)")
    args = parser.parse_args()
    rows = {label: row for label, row in variants().items() if any(word in label for word in args.only or [""])}
    if not rows:
        parser.error(f"--only matches none of the rows: {'; '.join(variants())}")
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")

    sc.settings.verbosity = 0
    warnings.filterwarnings("ignore", message="Found no velocities")
    data = cases()
    columns = [f"{case.name}: {measure}" for case in data for measure in case.measures]
    print_row(["Setting", *columns])
    print_row(["---", *["---:"] * len(columns)])
    for label, options in rows.items():
        print_row([label, *(f"{score:.3f}" for case in data for score in case.scores(options, args.seeds))])


if __name__ == "__main__":
    main()
