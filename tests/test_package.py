"""The package's shape, and its manners in someone else's process."""

import ast
import importlib.util
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import flowartist_sc as fa
from flowartist_sc._core.settings import MAP_OPTIONS

ROOT = Path(fa.__file__).parent
# From the bottom up. Each layer may import only those before it, and of the public ones only `get` and `pl` another.
LAYERS = ["settings", "compute", "expression", "graph", "velocity", "flow", "embed", "method", "multiway", "_anndata"]
PUBLIC = ["tl", "pl", "pp", "get", "metrics", "datasets"]


def layer_of(module):
    parts = module.replace("._core", "").split(".")
    return parts[1] if parts[0] == "flowartist_sc" and len(parts) > 1 else parts[0]


def imports(path):
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS + PUBLIC)
def test_imports_run_one_way(layer):
    paths = [path for path in ROOT.rglob("*.py") if layer in path.relative_to(ROOT).with_suffix("").parts[:2]]
    forbidden = (
        {*PUBLIC, "cli"} - {layer, {"pl": "tl", "get": "pl"}.get(layer)}
        | (set() if layer == "pl" else {"matplotlib", "scanpy"})
        | {"scvelo"}
    )
    if layer in LAYERS:
        forbidden |= set(LAYERS[LAYERS.index(layer) + 1 :]) | (set() if layer == "_anndata" else {"anndata"})
    assert paths
    assert not {(path.name, name) for path in paths for name in imports(path) if layer_of(name) in forbidden}


@pytest.mark.parametrize("module", PUBLIC)
def test_public_functions_document_exactly_their_parameters(module):
    for name in getattr(fa, module).__all__:
        function = getattr(getattr(fa, module), name)
        sections = NumpyDocString(inspect.getdoc(function))
        entries = [*sections["Parameters"], *sections["Other Parameters"]]
        documented = [word.strip("* ") for entry in entries for word in entry.name.split(",")]
        assert sorted(documented) == sorted(inspect.signature(function).parameters), name
        assert sections["Returns"], name


def test_every_option_of_the_method_is_in_the_signature():
    assert set(MAP_OPTIONS) <= set(inspect.signature(fa.tl.flowartist).parameters)


MANNERS = """
import random, sys, warnings
import anndata, numpy as np
filters = list(warnings.filters)
import flowartist_sc as fa
assert not {"torch", "scanpy", "scvelo", "matplotlib.pyplot", "sklearn"} & set(sys.modules)
points = np.random.default_rng(0).normal(size=(200, 200))
fa.tl.flowartist(anndata.AnnData(points, layers={"velocity": points[::-1]}), n_steps=2)
assert not {"scanpy", "scvelo", "sklearn", "scipy.stats", "torch._dynamo"} & set(sys.modules)
counts = fa.datasets.velosim("tree", n_obs=200, n_vars=100)
assert warnings.filters == filters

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


def test_plots_and_metrics_do_without_torch():
    script = "import sys, flowartist_sc as fa; fa.metrics, fa.pl.flowartist_stream; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_importing_is_light_and_calls_leave_the_process_as_it_was(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", MANNERS, tmp_path / "map.png"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
