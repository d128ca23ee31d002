import runpy
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import rdata

from flowartist_sc import datasets

SHAPES = [datasets.circle, datasets.branch, datasets.spiral, datasets.double_helix, datasets.swiss_roll]
every_shape = pytest.mark.parametrize("shape", SHAPES)


@every_shape
def test_shape_has_the_slots_of_a_velocity_data_set(shape, tmp_path):
    shape(101).write_h5ad(tmp_path / "shape.h5ad")
    adata = ad.read_h5ad(tmp_path / "shape.h5ad")
    assert adata.shape == (101, 3)
    np.testing.assert_array_equal(adata.X, adata.layers["Ms"])
    np.testing.assert_allclose(np.linalg.norm(adata.layers["velocity"], axis=1), 1, rtol=1e-6)
    assert adata.obs["branch"].dtype == "category"


@every_shape
def test_velocity_is_the_change_of_position_over_true_time(shape):
    adata = shape(3000, noise=0)
    axes = slice(2) if shape is datasets.swiss_roll else slice(3)  # cells of one age lie across the roll's width
    for _, obs in adata.obs.sort_values("pseudotime").groupby("branch", observed=True):
        part = adata[obs.index]
        velocity = part.layers["velocity"][:, axes]
        predicted = (velocity[1:] + velocity[:-1]) / 2 * np.diff(obs["pseudotime"])[:, None]
        np.testing.assert_allclose(np.diff(part.X[:, axes], axis=0), predicted, atol=2e-4)


@every_shape
def test_noise_levels_are_standard_deviations_around_the_same_points(shape):
    clean, noisy = shape(noise=0), shape(noise=0.5, velocity_noise=0.2)
    assert (noisy.X - clean.X).std() == pytest.approx(0.5, rel=0.05)
    assert (noisy.layers["velocity"] - clean.layers["velocity"]).std() == pytest.approx(0.2, rel=0.05)


@every_shape
def test_the_seed_decides_the_points(shape):
    np.testing.assert_array_equal(shape(random_state=3).X, shape(random_state=np.random.default_rng(3)).X)
    assert not np.array_equal(shape(random_state=3).X, shape(random_state=4).X)
    assert not np.array_equal(shape(random_state=None).X, shape(random_state=None).X)


def test_helix_has_two_opposite_strands_of_radius_one_and_two_turns():
    adata = datasets.double_helix(noise=0)
    x, y, height = adata.X.T
    side = np.where(adata.obs["branch"] == "up", 1, -1)
    assert (adata.n_obs, side.sum()) == (1000, 0)
    np.testing.assert_allclose([x, y], [side * np.cos(height), side * np.sin(height)], atol=1e-5)
    assert (height.min(), height.max()) == pytest.approx((0, 4 * np.pi), abs=0.1)
    np.testing.assert_array_equal(np.sign(adata.layers["velocity"][:, 2]), side)


def test_arms_start_where_and_when_the_trunk_ends():
    adata = datasets.branch(noise=0)
    time = adata.obs.groupby("branch", observed=True)["pseudotime"]
    fork = adata[[time.idxmax()["trunk"], time.idxmin()["left"], time.idxmin()["right"]]]
    assert np.ptp(fork.X, axis=0).max() < 0.05
    assert np.ptp(fork.obs["pseudotime"].to_numpy()) < 0.05


def test_normalising_x_in_place_leaves_the_layer_alone():
    adata = datasets.circle()
    assert not np.shares_memory(adata.X, adata.layers["Ms"])


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("n_obs", 0, ValueError),
        ("n_obs", 10.5, ValueError),
        ("noise", -1, ValueError),
        ("noise", np.inf, ValueError),
        ("velocity_noise", np.nan, ValueError),
        ("velocity_noise", "high", ValueError),
        ("random_state", -1, ValueError),
        ("random_state", "seed", ValueError),
    ],
)
def test_bad_arguments_are_named(name, value, error):
    with pytest.raises(error, match=f"`{name}` must be"):
        datasets.circle(**{name: value})


def test_importing_loads_no_heavy_library():
    code = "import sys, flowartist_sc.datasets; print(*{'torch', 'scanpy', 'scvelo', 'matplotlib'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()


@pytest.fixture
def run_script(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(Path(__file__).parents[1] / "data_scripts" / name), run_name="__main__")

    return run


def test_script_writes_every_set(run_script, tmp_path):
    run_script("make_datasets.py", tmp_path / "new", "--n-obs", 40, "--n-vars", 5, "--noise", 0, "--seed", 2)
    assert len(list(tmp_path.glob("new/*.h5ad"))) == 8
    expected = {
        "spiral": datasets.spiral(40, noise=0, random_state=2),
        "velosim_cycle": datasets.velosim("cycle", n_obs=40, n_vars=5, random_state=2),
    }
    for name, adata in expected.items():
        np.testing.assert_array_equal(ad.read_h5ad(tmp_path / "new" / f"{name}.h5ad").X, adata.X)


def test_script_converts_velosim_output(run_script, tmp_path, capsys):
    counts = np.arange(6.0).reshape(2, 3)
    rdata.write_rds(tmp_path / "run.rds", {"counts_s": counts, "counts_u": counts, "cell_time": np.arange(3.0)})
    run_script("convert_velosim.py", tmp_path / "run.rds", tmp_path / "run.h5ad")
    np.testing.assert_array_equal(ad.read_h5ad(tmp_path / "run.h5ad").X, counts.T)
    with pytest.raises(SystemExit):
        run_script("convert_velosim.py", tmp_path / "absent", tmp_path / "run.h5ad")
    assert "No such file or folder" in capsys.readouterr().err


@pytest.mark.filterwarnings("default")  # also undoes the filters that importing scVelo installs
@pytest.mark.parametrize("downloaded", [False, True])
def test_script_estimates_velocities_that_follow_the_true_ones(downloaded, run_script, tmp_path, monkeypatch):
    counts = datasets.velosim("tree", n_obs=300, n_vars=100, capture_rate=1)
    counts.write_h5ad(tmp_path / "counts.h5ad")
    monkeypatch.setattr("scvelo.datasets.pancreas", lambda path: counts if downloaded else None)
    source = [] if downloaded else ["--source", tmp_path / "counts.h5ad"]
    run_script("prepare_pancreas.py", tmp_path / "out.h5ad", "--n-top-genes", 60, *source)
    adata = ad.read_h5ad(tmp_path / "out.h5ad")
    assert adata.layers["Ms"].shape == (300, 60)
    smoothed_truth = (adata.obsp["connectivities"] > 0) @ adata.layers["true_velocity"]
    assert np.mean(np.sign(adata.layers["velocity"]) == np.sign(smoothed_truth)) > 0.6
