"""Time every public function and the command line, with peak memory, and print a Markdown table.

    python benchmarks/run.py [WORD ...]

Only cases whose name and size hold one of the words are run. Each runs in a process of its own, after a warm-up that
pays for imports. Memory is the peak of the resident size, less the size before the call. Inputs, about 10 GB in all,
are kept in the folder FLOWARTIST_BENCHMARKS, or else among the temporary files. Run it on an idle machine.
"""

import argparse
import multiprocessing
import sys
import threading
import time
import warnings

import anndata as ad
import cases
import inputs
import multiway
import psutil
import scanpy as sc

import flowartist_sc as fa

CASES = {(name, size): setup for name, sizes in (cases.CASES | multiway.CASES).items() for size, setup in sizes.items()}


def resident_bytes() -> int:
    """Return the memory that this process and its children hold."""
    process = psutil.Process()
    try:
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    except psutil.NoSuchProcess:
        return 0


def quality(result: object) -> str:
    """Judge a map of the benchmark's tree, so that speed is not bought with a worse one."""
    if not isinstance(result, ad.AnnData) or "X_flowartist" not in result.obsm:
        return ""
    return f"{fa.metrics.time_agreement(result, 'pseudotime'):.2f}, {fa.metrics.neighborhood_preservation(result):.2f}"


def measure(name: str, size: str) -> None:
    """Run one case, and print its row."""
    warnings.simplefilter("ignore")
    sc.settings.verbosity, ad.settings.allow_write_nullable_strings = 0, True
    cases.drawn("flowartist_stream")(fa.tl.flowartist(inputs.cells(200, counts=True), n_steps=5, copy=True))
    for module in (fa.tl, fa.pl):
        for function in module.__all__:
            getattr(module, function)
    call, done = CASES[name, size](), threading.Event()
    sizes = [resident_bytes()]

    def watch() -> None:
        while not done.wait(0.05):
            sizes.append(resident_bytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    done.set()
    print(f"| {name} | {size} | {seconds:.2f} | {(max(sizes) - sizes[0]) / 1e9:.2f} | {quality(result)} |", flush=True)


def main() -> None:
    """Run the chosen cases."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", default=[""])
    words = parser.parse_args().words
    cases.FOLDER.mkdir(exist_ok=True)
    print("| Case | Size | Seconds | Peak GB | Time agreement, neighbourhoods |\n|---|---|--:|--:|---|", flush=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["scanpy", "scvelo", "torch", "distributed", "plotly.graph_objects"])
    for case in (case for case in CASES if any(word in ": ".join(case) for word in words)):
        process = context.Process(target=measure, args=case)
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{case} failed")


if __name__ == "__main__":
    main()
