"""Benchmark cases of the velocity tools. Each builds its input, and returns the call to be timed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anndata as ad
import inputs
import numpy as np
import pandas as pd
from distributed import Client

import flowartist_sc as fa

Call = Callable[[], object]
FOLDER = Path(os.environ.get("FLOWARTIST_BENCHMARKS", Path(tempfile.gettempdir()) / "flowartist-benchmarks"))
SMALL, LARGE, HUGE = 3000, 100_000, 1_000_000


def _fit(adata: ad.AnnData, **options: object) -> ad.AnnData:
    fa.tl.flowartist(adata, **options)
    return adata


def _in_memory(n_cells: int, preset: str = "default", **form: bool) -> Call:
    return partial(_fit, inputs.cells(n_cells, **form), preset=preset)


def _from_zarr(n_cells: int, **form: bool) -> Call:
    path = inputs.stored_cells(n_cells, FOLDER, **form)
    return lambda: _fit(ad.experimental.read_lazy(path))


def _on_cluster(n_cells: int, **form: bool) -> Call:
    fit = _from_zarr(n_cells, **form)
    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    _from_zarr(SMALL, **form)()  # the workers have imports to pay for too

    def fit_and_close() -> object:
        with client:
            return fit()

    return fit_and_close


def _saved_fit(n_cells: int) -> ad.AnnData:
    """Return fitted cells without their layers, fitting them the first time."""
    path = FOLDER / f"fitted_{n_cells}.h5ad"
    if not path.exists():
        adata = _from_zarr(n_cells)()
        obsm = {key: np.asarray(value) for key, value in adata.obsm.items()}
        ad.AnnData(obs=adata.obs.to_memory(), obsm=obsm, obsp=dict(adata.obsp), uns=dict(adata.uns)).write_h5ad(path)
    return ad.read_h5ad(path)


def _on_fitted(function: Callable[[ad.AnnData], object], n_cells: int, *, layers: bool) -> Call:
    adata = _saved_fit(n_cells)
    if layers:
        adata = ad.AnnData(
            obs=adata.obs, obsm=adata.obsm, obsp=adata.obsp, uns=adata.uns, layers=inputs.cells(n_cells).layers
        )
    return partial(function, adata)


def _projecting(n_cells: int) -> Call:
    return partial(fa.tl.project, inputs.cells(n_cells, seed=1), _saved_fit(LARGE))


def _command_line(n_cells: int, **form: bool) -> Call:
    inputs.cells(n_cells, **form).write_h5ad(FOLDER / "in.h5ad")
    command = [sys.executable, "-m", "flowartist_sc", "in.h5ad", "-o", "out.h5ad", "--plot", "out.pdf"]
    return partial(subprocess.run, command, cwd=FOLDER, check=True, capture_output=True)


def _reading_velosim(n_cells: int, n_genes: int) -> Call:
    folder, adata = FOLDER / "velosim", inputs.cells(n_cells, counts=True)[:, :n_genes]
    folder.mkdir(exist_ok=True)
    spliced, unspliced = (adata.layers[key].T.astype(int) for key in ("spliced", "unspliced"))
    tables = {
        "counts_s": spliced,
        "counts_u": unspliced,
        "velocity": unspliced - 0.3 * spliced,
        "cell_time": adata.obs["pseudotime"].to_numpy(),
    }
    for name, values in tables.items():
        pd.DataFrame(np.asarray(values)).to_csv(folder / f"{name}.csv", header=False, index=False)
    return partial(fa.read_velosim, folder)


def _shapes(n_cells: int) -> Call:
    shapes = [getattr(fa.datasets, name) for name in fa.datasets.__all__ if name not in ("velosim", "at_rest")]
    return lambda: [shape(n_cells) for shape in shapes]


def _with_conditions(adata: ad.AnnData) -> ad.AnnData:
    adata.obs["condition"] = np.arange(adata.n_obs) % 2
    return adata


def drawn(plot: str, *arguments: object, **options: object) -> Callable[[ad.AnnData], object]:
    """Return a call that saves a plot."""
    return lambda adata: getattr(fa.pl, plot)(adata, *arguments, save=FOLDER / "plot.png", show=False, **options)


WITH_LAYERS: dict[str, Callable[[ad.AnnData], object]] = {
    "tl.flow_field": lambda adata: fa.tl.flow_field(adata, "flowartist"),
    "tl.flow_diffmap": lambda adata: fa.tl.flow_diffmap(adata),
    "tl.flow_test, by group": lambda adata: fa.tl.flow_test(adata, "branch"),
    "tl.flow_transitions": lambda adata: fa.tl.flow_transitions(adata, "branch"),
    "tl.flow_drivers": lambda adata: fa.tl.flow_drivers(adata),
    "tl.flow_compare": lambda adata: fa.tl.flow_compare(_with_conditions(adata), "condition", groupby="branch"),
    "pl.flow_transitions": drawn("flow_transitions", "branch"),
    "tl.flow_fates and pl.flow_trends": lambda adata: fa.tl.flow_fates(adata) or drawn("flow_trends", "0")(adata),
}
WITHOUT_LAYERS: dict[str, Callable[[ad.AnnData], object]] = {
    "tl.trace, from 100 cells": lambda adata: fa.tl.trace(adata, np.arange(100)),
    "tl.flow_time": lambda adata: fa.tl.flow_time(adata),
    "tl.flow_cycles": lambda adata: fa.tl.flow_cycles(adata),
    "tl.flow_fates": lambda adata: fa.tl.flow_fates(adata),
    "get.streamlines": lambda adata: fa.get.streamlines(adata),
    "pl.flowartist_animation": lambda adata: fa.pl.flowartist_animation(adata, color="branch", save=FOLDER / "a.gif"),
    "pl.flowartist_interactive": lambda adata: fa.pl.flowartist_interactive(adata, save=FOLDER / "plot.html"),
    "pl.flowartist_stream": drawn("flowartist_stream", color="branch"),
    "pl.flowartist_stream, 6 panels": drawn("flowartist_stream", split_by="branch"),
    "pl.flowartist_arrows": drawn("flowartist_arrows", color="branch"),
    "pl.flowartist_loss": drawn("flowartist_loss"),
    "metrics.cross_boundary_direction": lambda a: fa.metrics.cross_boundary_direction(a, "branch", inputs.TRANSITIONS),
    "metrics.time_agreement": lambda adata: fa.metrics.time_agreement(adata, "pseudotime"),
    "metrics.neighborhood_preservation": lambda adata: fa.metrics.neighborhood_preservation(adata),
    "metrics.stability": lambda adata: fa.metrics.stability(adata, ["flowartist", "flowartist"]),
}
BY_CELLS: dict[str, Callable[[int], Call]] = {
    "tl.flowartist, dense": _in_memory,
    "tl.flowartist, sparse": partial(_in_memory, sparse=True),
    "tl.flowartist, lazy zarr": _from_zarr,
    "tl.flowartist, lazy zarr, two workers": _on_cluster,
    "tl.flowartist, paper preset": partial(_in_memory, preset="paper"),
    "tl.flowartist from counts, dense": partial(_in_memory, counts=True),
    "tl.flowartist from counts, sparse": partial(_in_memory, counts=True, sparse=True),
    "tl.flowartist from counts, 20,000 genes": lambda n_cells: partial(_fit, inputs.wide_counts(n_cells)),
    "tl.flowartist from counts, lazy zarr": partial(_from_zarr, counts=True),
    "tl.flowartist from counts, two workers": partial(_on_cluster, counts=True),
    "tl.velocity": lambda n_cells: partial(fa.tl.velocity, inputs.cells(n_cells, counts=True, sparse=True)),
    "tl.project": _projecting,
    "pl.flow_phase": lambda n_cells: partial(drawn("flow_phase", "0"), inputs.cells(n_cells, counts=True, sparse=True)),
    "datasets.at_rest": lambda n_cells: partial(fa.datasets.at_rest, inputs.cells(n_cells, counts=True, sparse=True)),
    **{name: partial(_on_fitted, call, layers=True) for name, call in WITH_LAYERS.items()},
    **{name: partial(_on_fitted, call, layers=False) for name, call in WITHOUT_LAYERS.items()},
    "command line": _command_line,
    "command line from counts": partial(_command_line, counts=True, sparse=True),
    "datasets, all five shapes": _shapes,
}
FURTHER_SIZES = {
    "tl.flowartist, dense": [10_000],
    "tl.flowartist, lazy zarr": [10_000, HUGE],
    "tl.flowartist from counts, lazy zarr": [HUGE],
    "pl.flowartist_stream": [HUGE],
}
CASES: dict[str, dict[str, Callable[[], Call]]] = {
    **{
        name: {f"{n:,} cells": partial(setup, n) for n in sorted([SMALL, LARGE, *FURTHER_SIZES.get(name, [])])}
        for name, setup in BY_CELLS.items()
    },
    "datasets.velosim": {
        f"{n:,} cells x 500 genes": partial(lambda n: partial(fa.datasets.velosim, "cycle_tree", n_obs=n), n)
        for n in (2000, 20_000)
    },
    "read_velosim": {f"{n:,} cells x 500 genes": partial(_reading_velosim, n, 500) for n in (2000, 20_000)},
}
