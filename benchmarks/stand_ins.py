"""Print a Markdown table of the code that we keep in place of a library's, and the seconds that each takes."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import inputs
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from common import header, quietly, row, seconds
from sklearn.neighbors import NearestNeighbors

import flowartist_sc as fa
from flowartist_sc._core.compute.threads import runtime
from flowartist_sc._core.graph.neighbors import neighbor_graph
from flowartist_sc.datasets._r_tables import read_table

FIRST_FIT = "fa.tl.flowartist(fa.datasets.velosim('tree', n_obs=500, n_vars=100))"
FIRST_USE = {
    "Randomised PCA, against scikit-learn's": "import sklearn.utils.extmath",
    "Adam as a function, against torch's class": "import torch; torch.optim.Adam([torch.zeros(1, requires_grad=True)])",
    "Variable genes and dots, against scanpy's": "import scanpy",
}
R_FORMS = {
    "write.table": '"V1" "V2"\n"1" 1.5 2\n"2" 3 4\n',
    "write.csv": '"","V1","V2"\n"1",1.5,2\n"2",3,4\n',
    "write.csv2": '"";"V1";"V2"\n"1";1,5;2\n"2";3;4\n',
    "no row names": '"V1","V2"\n1.5,2\n3,4\n',
    "no column names": '"1" 1.5 2\n"2" 3 4\n',
    "no names": "1.5 2\n3 4\n",
}


def in_new_process(more: str) -> float:
    """Time a first fit, and something more."""
    script = f"import flowartist_sc as fa; {FIRST_FIT}; {more}"
    return min(seconds(subprocess.run, [sys.executable, "-c", script], check=True, capture_output=True) for _ in "ab")


def rendered(ax: plt.Axes) -> None:
    """Save a plot."""
    ax.figure.savefig(io.BytesIO(), dpi=150)


def main() -> None:
    """Print the table."""
    quietly()
    header("Code", "Ours", "With the library")
    alone = in_new_process("")
    for name, more in FIRST_USE.items():
        row([f"{name}: a first fit", alone, in_new_process(more)])

    adata = inputs.lazy_cells(100_000, ())
    points = np.c_[adata.obsm["X_pca"], np.random.default_rng(0).normal(0, 0.05, (adata.n_obs, 20))].astype(np.float32)
    with runtime() as run:
        ours = seconds(neighbor_graph, points, 30, np.random.default_rng(0), run)
    row(
        [
            "Neighbours of 100,000 cells, against scikit-learn's",
            ours,
            seconds(NearestNeighbors(n_neighbors=30).fit(points).kneighbors),
        ]
    )

    adata.obsm["X_map"], adata.obsm["velocity_map"] = points[:, :2], np.zeros((adata.n_obs, 2))
    plots = (fa.pl.flowartist_stream, getattr(sc.pl, "legacy", sc.pl).embedding)
    row(
        [
            "Dots of 100,000 cells, against scanpy's",
            *(
                seconds(lambda plot=plot: rendered(plot(adata, basis="map", color="branch", show=False)))
                for plot in plots
            ),
        ]
    )

    with tempfile.TemporaryDirectory() as folder:
        path, right = Path(folder) / "table.csv", np.zeros(2, int)
        for text in R_FORMS.values():
            path.write_text(text)
            tables = read_table(path).values, pd.read_csv(path, sep=None, engine="python").to_numpy()
            right += [table.tolist() == [[1.5, 2], [3, 4]] for table in tables]
    row([f"Forms of R's tables read right, of {len(R_FORMS)}, against pandas's guess", *right])


if __name__ == "__main__":
    main()
