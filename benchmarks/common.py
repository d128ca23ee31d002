"""What several benchmarks share: the real data, the tests' independent judges, and Markdown rows."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import anndata as ad
import scanpy as sc
import scvelo as scv

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import resting
import truth

__all__ = ["header", "quietly", "real_counts", "resting", "row", "seconds", "truth"]


def quietly() -> None:
    """Leave the output to the tables."""
    warnings.simplefilter("ignore")
    sc.settings.verbosity = scv.settings.verbosity = 0


def real_counts(name: str = "PANCREAS") -> ad.AnnData:
    """Read the raw counts that FLOWARTIST_<name> names; the pancreas is downloaded if it is not set."""
    if name == "PANCREAS" and "FLOWARTIST_PANCREAS" not in os.environ:
        return scv.datasets.pancreas()
    return ad.read_h5ad(os.environ[f"FLOWARTIST_{name}"])


def seconds(call: Callable[..., object], *arguments: object, **keywords: object) -> float:
    """Time one call."""
    start = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - start


def row(cells: Iterable[object]) -> None:
    """Print a row of a table."""
    print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def header(*names: str) -> None:
    """Print the head of a table whose first column holds labels."""
    row(names)
    row(["---", *["--:"] * (len(names) - 1)])
