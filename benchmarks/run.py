"""Time every public function and the command line, with peak memory, and print a Markdown table.

    python benchmarks/run.py [WORD ...]

Only cases whose names hold one of the words are run. Each runs in a process of its own, after a warm-up that pays for
imports. Memory is the peak of the resident size, less the size before the call. Run it on an idle machine.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anndata as ad
import inputs
import multiway
import numpy as np
import psutil

import flowartist_sc as fa

Call = Callable[[], object]
FOLDER = Path(os.environ.get("FLOWARTIST_BENCHMARKS", Path(tempfile.gettempdir()) / "flowartist-benchmarks"))
SIZES = (3000, 100_000)


def fitting(n_cells: int, preset: str = "default", **form: bool) -> Call:
    """Set up the main job."""
    return partial(fa.tl.flowartist, inputs.cells(n_cells, **form), preset=preset)


def saved_fit(n_cells: int) -> ad.AnnData:
    """Return fitted cells without their layers, fitting them out of core the first time."""
    path = FOLDER / f"fitted_{n_cells}.h5ad"
    if not path.exists():
        out_of_core(n_cells)()()
    return ad.read_h5ad(path)


def out_of_core(n_cells: int) -> Call:
    """Set up a fit from zarr. It reports its quality, and saves its result for the cases that need one."""
    path = inputs.stored_cells(n_cells, FOLDER)

    def fit() -> Callable[[], str]:
        adata = ad.experimental.read_lazy(path)
        fa.tl.flowartist(adata)
        return partial(report, adata)

    def report(adata: ad.AnnData) -> str:
        obsm = {key: np.asarray(value) for key, value in adata.obsm.items()}
        result = ad.AnnData(obs=adata.obs.to_memory(), obsm=obsm, uns=dict(adata.uns))
        with ad.settings.override(allow_write_nullable_strings=True):
            result.write_h5ad(FOLDER / f"fitted_{n_cells}.h5ad")
        time_agreement, kept = (
            fa.metrics.time_agreement(result, "pseudotime"),
            fa.metrics.neighborhood_preservation(result),
        )
        return f"time agreement {time_agreement:.2f}, neighbourhoods {kept:.3f}"

    return fit


def on_fitted(function: Callable[[ad.AnnData], object], n_cells: int, *, layers: bool) -> Call:
    """Set up a call on a fitted object."""
    adata = saved_fit(n_cells)
    if layers:
        adata = ad.AnnData(obs=adata.obs, obsm=adata.obsm, uns=adata.uns, layers=inputs.cells(n_cells).layers)
    return partial(function, adata)


def projecting(n_cells: int) -> Call:
    """Set up the placing of new cells."""
    return partial(fa.tl.project, inputs.cells(n_cells, seed=1), saved_fit(SIZES[-1]))


def command_line(n_cells: int, **form: bool) -> Call:
    """Set up the command, from a file to a file and a figure."""
    with ad.settings.override(allow_write_nullable_strings=True):
        inputs.cells(n_cells, **form).write_h5ad(FOLDER / "in.h5ad")
    command = [sys.executable, "-m", "flowartist_sc", "in.h5ad", "-o", "out.h5ad", "--plot", "out.pdf"]
    return partial(subprocess.run, command, cwd=FOLDER, check=True, capture_output=True)


def drawn(plot: str, **options: object) -> Callable[[ad.AnnData], object]:
    """Return a call that saves a plot."""
    return lambda adata: getattr(fa.pl, plot)(adata, save=FOLDER / "plot.png", show=False, **options)


WITH_LAYERS: dict[str, Callable[[ad.AnnData], object]] = {
    "tl.flow_field": lambda adata: fa.tl.flow_field(adata, "flowartist"),
    "tl.flow_diffmap": lambda adata: fa.tl.flow_diffmap(adata),
    "tl.flow_test by group": lambda adata: fa.tl.flow_test(adata, "branch"),
    "tl.flow_transitions": lambda adata: fa.tl.flow_transitions(adata, "branch"),
}
WITHOUT_LAYERS: dict[str, Callable[[ad.AnnData], object]] = {
    "tl.trace from 100 cells": lambda adata: fa.tl.trace(adata, np.arange(100)),
    "pl.flowartist_stream": drawn("flowartist_stream", color="branch"),
    "pl.flowartist_stream in 6 panels": drawn("flowartist_stream", split_by="branch"),
    "pl.flowartist_arrows": drawn("flowartist_arrows", color="branch"),
    "pl.flowartist_loss": drawn("flowartist_loss"),
    "metrics.cross_boundary_direction": lambda a: fa.metrics.cross_boundary_direction(a, "branch", inputs.TRANSITIONS),
    "metrics.time_agreement": lambda adata: fa.metrics.time_agreement(adata, "pseudotime"),
    "metrics.neighborhood_preservation": lambda adata: fa.metrics.neighborhood_preservation(adata),
    "metrics.stability": lambda adata: fa.metrics.stability(adata, ["flowartist", "flowartist"]),
}
BY_SIZE: dict[str, Callable[[int], Call]] = {
    "tl.flowartist, lazy zarr": out_of_core,
    "tl.flowartist, dense": fitting,
    "tl.flowartist, sparse": partial(fitting, sparse=True),
    "tl.flowartist from counts, dense": partial(fitting, counts=True),
    "tl.flowartist from counts, sparse": partial(fitting, counts=True, sparse=True),
    "tl.flowartist, paper preset": partial(fitting, preset="paper"),
    "tl.project": projecting,
    **{name: partial(on_fitted, call, layers=True) for name, call in WITH_LAYERS.items()},
    **{name: partial(on_fitted, call, layers=False) for name, call in WITHOUT_LAYERS.items()},
    "command line": command_line,
    "command line from counts": partial(command_line, counts=True, sparse=True),
    "datasets.double_helix": lambda n_cells: partial(fa.datasets.double_helix, n_cells),
}
CASES: dict[str, Callable[[], Call]] = {
    **{f"{name}: {n:,} cells": partial(setup, n) for name, setup in BY_SIZE.items() for n in SIZES},
    "tl.flowartist, dense: 10,000 cells": partial(fitting, 10_000),
    **{
        f"{name}: 1,000,000 cells": partial(BY_SIZE[name], 10**6)
        for name in ("tl.flowartist, lazy zarr", "pl.flowartist_stream")
    },
    "datasets.velosim: 2,000 cells x 500 genes": lambda: partial(fa.datasets.velosim, "cycle_tree"),
    **multiway.CASES,
}


def resident_bytes() -> int:
    """Return the memory that this process and its children hold."""
    process = psutil.Process()
    try:
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    except psutil.NoSuchProcess:
        return 0


def measure(name: str) -> None:
    """Run one case, and print its row."""
    warnings.simplefilter("ignore")
    import scanpy

    scanpy.settings.verbosity = 0
    warm_up = fa.tl.flowartist(inputs.cells(200, counts=True), n_steps=5, copy=True)
    drawn("flowartist_stream")(warm_up)
    call, done = CASES[name](), threading.Event()
    sizes = [resident_bytes()]

    def watch() -> None:
        while not done.wait(0.05):
            sizes.append(resident_bytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    done.set()
    note = result() if isinstance(result, partial) else ""
    print(f"| {name} | {seconds:.2f} | {(max(sizes) - sizes[0]) / 1e9:.2f} | {note} |", flush=True)


def main() -> None:
    """Run the chosen cases."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", default=[""])
    words = parser.parse_args().words
    FOLDER.mkdir(exist_ok=True)
    print("| Case | Seconds | Peak GB | |\n|---|--:|--:|---|", flush=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["scanpy", "scvelo", "flowartist_sc.tl", "flowartist_sc.pl", "dask.array"])
    for name in (name for name in CASES if any(word in name for word in words)):
        process = context.Process(target=measure, args=(name,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{name} failed")


if __name__ == "__main__":
    main()
