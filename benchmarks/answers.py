"""Print a Markdown table of the tools that read the flow, beside scVelo's and CellRank's, for time and for accuracy.

Both sides start from their own arrows, whose time is not counted. CellRank is told the number of macrostates, and
gets the first 1,500 cells in random order, since without PETSc its solver is cubic in the cells.
"""

import cellrank as cr
import numpy as np
import scvelo as scv
from anndata import AnnData
from common import header, quietly, real_counts, row, seconds, truth

import flowartist_sc as fa

STAGES = ["Ductal", "Ngn3 low EP", "Ngn3 high EP", "Pre-endocrine"]


def cellrank_fates(adata: AnnData, key: str, found: list[str]) -> None:
    """Run CellRank's usual recipe on scVelo's velocities."""
    estimator = cr.estimators.GPCCA(cr.kernels.VelocityKernel(adata).compute_transition_matrix(show_progress_bar=False))
    estimator.compute_schur(n_components=8, method="brandts").compute_macrostates(n_states=6, cluster_key=key)
    estimator.predict_terminal_states().compute_fate_probabilities(
        use_petsc=False, solver="direct", n_jobs=1, show_progress_bar=False
    )
    found += estimator.terminal_states.cat.categories.tolist()


def compare(name: str, counts: AnnData, key: str) -> None:
    """Print the rows of one data set."""
    ours, theirs = fa.tl.flowartist(counts, copy=True), truth.scvelo_steady_state(counts.copy())
    few = truth.scvelo_steady_state(counts[np.random.default_rng(0).permutation(counts.n_obs)[:1500]].copy())
    scv.tl.velocity_graph(theirs, n_jobs=1, show_progress_bar=False)
    time = counts.obs.get("pseudotime", counts.obs[key].astype(str).map(lambda each: [*STAGES, each].index(each)))

    def agreement(adata: AnnData, column: str) -> str:
        return f"{adata.obs[column].corr(time, method='spearman'):.2f}"

    took = seconds(fa.tl.flow_time, ours), seconds(scv.tl.velocity_pseudotime, theirs)
    row(
        [
            f"{name}: time",
            agreement(ours, "flowartist_time"),
            took[0],
            agreement(theirs, "velocity_pseudotime"),
            took[1],
        ]
    )
    found: list[str] = []
    took = seconds(fa.tl.flow_fates, ours, key), seconds(cellrank_fates, few, key, found)
    row([f"{name}: ends", ", ".join(sorted(ours.obsm["flowartist_fates"])), took[0], ", ".join(sorted(found)), took[1]])
    took = (seconds(fa.tl.flow_cycles, ours),)
    row([f"{name}: cells in a cycle", ours.obs["flowartist_cycle"].count(), took[0], "", ""])
    if "Beta" in ours.obsm["flowartist_fates"]:
        took = seconds(fa.tl.flow_drivers, ours, fate="Beta"), seconds(scv.tl.rank_velocity_genes, theirs, groupby=key)
        genes = fa.tl.flow_drivers(ours, fate="Beta").index, theirs.uns["rank_velocity_genes"]["names"]["Beta"]
        row([f"{name}: genes for Beta", ", ".join(genes[0][:5]), took[0], ", ".join(genes[1][:5]), took[1]])


def main() -> None:
    """Print the table."""
    quietly()
    cr.settings.verbosity = 0
    header("Question", "FlowArtist", "Seconds", "scVelo or CellRank", "Seconds")
    compare("Pancreas", real_counts(), "clusters")
    compare("Cycle-tree", fa.datasets.velosim("cycle_tree"), "branch")


if __name__ == "__main__":
    main()
