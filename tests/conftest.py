import warnings
from pathlib import Path

import anndata as ad
import matplotlib
import pytest
from truth import scvelo_steady_state

import flowartist_sc as fa

matplotlib.use("agg")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    if not DATA.exists():
        pytest.skip("the real data are not beside the project")
    return DATA


@pytest.fixture(scope="session")
def helix():
    return fa.tl.flowartist(fa.datasets.double_helix(noise=0.25), copy=True)


@pytest.fixture(scope="session")
def tree_counts():
    return fa.datasets.velosim("tree", n_obs=900, n_vars=250, capture_rate=0.6)


@pytest.fixture(scope="session")
def from_counts(tree_counts):
    with pytest.warns(UserWarning, match="Found no velocities"):
        return fa.tl.flowartist(tree_counts, copy=True)


@pytest.fixture(scope="session")
def unfitted_tree(tree_counts):
    with warnings.catch_warnings():
        return scvelo_steady_state(tree_counts.copy())


@pytest.fixture(scope="session")
def tree(unfitted_tree):
    return fa.tl.flowartist(unfitted_tree, copy=True)


@pytest.fixture(scope="session")
def pancreas(real_data):
    with warnings.catch_warnings():
        return scvelo_steady_state(ad.read_h5ad(real_data / "pancreas.h5ad"))


@pytest.fixture(scope="session")
def fitted_pancreas(pancreas):
    return fa.tl.flowartist(pancreas, copy=True)
