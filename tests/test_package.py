"""The package's shape, and its manners in someone else's process."""

import ast
import importlib.util
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import flowartist_sc as fa

ROOT = Path(fa.__file__).parent
OUTER = ("tl", "pl", "pp", "metrics", "datasets", "cli")
ARRAYS_ONLY = ("anndata", "scanpy", "scvelo", "matplotlib", "flowartist_sc._anndata")
FORBIDDEN = {
    "_core": (*ARRAYS_ONLY, "pandas", "flowartist_sc._multiway", *(f"flowartist_sc.{name}" for name in OUTER)),
    "_multiway": (*ARRAYS_ONLY, *(f"flowartist_sc.{name}" for name in OUTER)),
    "_anndata": ("matplotlib", *(f"flowartist_sc.{name}" for name in OUTER)),
    "tl": ("matplotlib", "flowartist_sc.pl"),
    "pl": ("scvelo", "flowartist_sc.tl"),
}


def imports(path):
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_imports_run_one_way(layer):
    found = {(path.name, name) for path in (ROOT / layer).glob("*.py") for name in imports(path)}
    assert found
    assert not {pair for pair in found if f"{pair[1]}.".startswith(tuple(f"{name}." for name in FORBIDDEN[layer]))}


@pytest.mark.parametrize("module", ["tl", "pl", "pp", "metrics", "datasets"])
def test_public_functions_document_their_parameters(module):
    for name in getattr(fa, module).__all__:
        function = getattr(getattr(fa, module), name)
        assert [p for p in inspect.signature(function).parameters if p not in function.__doc__] == [], name


MANNERS = """
import gc, random, sys, warnings
import anndata, numpy as np
filters = list(warnings.filters)
import flowartist_sc as fa
assert not {"torch", "scanpy", "scvelo", "matplotlib.pyplot", "sklearn"} & set(sys.modules)
points = np.random.default_rng(0).normal(size=(200, 200))
fa.tl.flowartist(anndata.AnnData(points, layers={"velocity": points[::-1]}), n_steps=2)
assert not {"scanpy", "scvelo", "sklearn", "scipy.stats", "torch._dynamo"} & set(sys.modules)
counts = fa.datasets.velosim("tree", n_obs=200, n_vars=100)
assert warnings.filters == filters and gc.isenabled()

import matplotlib, matplotlib.pyplot, threadpoolctl, torch
matplotlib.use("agg")
def state():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    seeds = random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()
    return pools, (seeds, list(warnings.filters), torch.get_num_threads(), dict(matplotlib.rcParams))
pools, before = state()
fa.tl.flowartist(counts, n_steps=20)
fa.tl.flow_test(counts, n_nulls=9)
fa.tl.project(counts.copy(), counts)
fa.pl.flowartist_stream(counts, color="branch", show=False, save=sys.argv[1])
fa.metrics.time_agreement(counts, "pseudotime")
later_pools, after = state()
assert after == before, [(new, old) for new, old in zip(after[1:], before[1:]) if new != old]
assert pools.items() <= later_pools.items()
"""


def test_importing_is_light_and_calls_leave_the_process_as_it_was(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", MANNERS, tmp_path / "map.png"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
