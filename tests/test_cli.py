import subprocess
import sys
import tracemalloc

import anndata as ad
import loompy
import numpy as np
import pytest
import scipy.sparse as sp
from truth import assert_draws_the_tree

import flowartist_sc as fa
from flowartist_sc.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ad.settings.override(allow_write_nullable_strings=True):
        fa.datasets.circle(100).write_h5ad("in.h5ad")
        ad.AnnData(fa.datasets.circle(100).X).write_h5ad("still.h5ad")
    (tmp_path / "broken.h5ad").write_bytes((tmp_path / "in.h5ad").read_bytes()[:3000])
    (tmp_path / "cells.csv").write_text("1,2\n")
    (tmp_path / "out.h5ad").write_text("an earlier result")
    (tmp_path / "link.h5ad").symlink_to("in.h5ad")
    return tmp_path


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_layers_stay_on_disk_and_reach_the_output_whole(suffix, tmp_path):
    adata = fa.datasets.circle(3000)
    adata = ad.AnnData(
        obs=adata.obs, obsm={"X_points": adata.X, "velocity_points": adata.layers["velocity"]}, shape=(3000, 20_000)
    )
    adata.layers["dense"] = np.ones(adata.shape, np.float32)
    adata.X = sp.random(*adata.shape, density=0.001, format="csr", random_state=0)
    adata.raw, adata.var["name"], adata.uns["note"] = adata, adata.var_names + "!", {"text": "kept"}
    with ad.settings.override(allow_write_nullable_strings=True):
        getattr(adata, f"write_{suffix}")(source := tmp_path / f"in.{suffix}")
    fa.tl.flowartist(fa.datasets.circle(50), n_steps=1)  # imports are not the input's
    tracemalloc.start()
    assert main([str(source), "-o", str(tmp_path / "out.h5ad"), "--vkey", "velocity_points"]) == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < adata.layers["dense"].nbytes / 2
    saved = ad.read_h5ad(tmp_path / "out.h5ad")
    assert (saved.layers["dense"] == 1).all()
    assert (saved.X != adata.X).nnz == (saved.raw.X != adata.X).nnz == 0
    assert (saved.var["name"].iloc[-1], saved.uns["note"]["text"]) == ("19999!", "kept")
    assert saved.obsm["X_flowartist"].shape == (3000, 2)


def test_the_demo_runs_as_a_module_anywhere(tmp_path):
    command = [sys.executable, "-m", "flowartist_sc", "--demo", "-o", "demo.h5ad", "--plot", "demo.pdf"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Found no velocities: estimated" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demo.h5ad", "demo.pdf"]
    assert (tmp_path / "demo.pdf").read_bytes().startswith(b"%PDF")
    assert fa.metrics.time_agreement(ad.read_h5ad(tmp_path / "demo.h5ad"), "pseudotime") > 0.6


@pytest.mark.parametrize("form", ["loom", "zarr"])
def test_counts_from_other_formats(tree_counts, form, tmp_path):
    source = tmp_path / f"cells.{form}"
    if form == "loom":
        layers = {"": tree_counts.X.T, **{key: tree_counts.layers[key].T for key in ("spliced", "unspliced")}}
        cells = {"CellID": tree_counts.obs_names.to_numpy(str), "branch": tree_counts.obs["branch"].to_numpy(str)}
        loompy.create(
            str(source),
            layers,
            {"Gene": tree_counts.var_names.to_numpy(str)},
            cells | {"pseudotime": tree_counts.obs["pseudotime"].to_numpy()},
        )
    else:
        with ad.settings.override(allow_write_nullable_strings=True):
            tree_counts.write_zarr(source)
    assert main([str(source), "-o", str(tmp_path / "out.h5ad")]) == 0
    assert_draws_the_tree(ad.read_h5ad(tmp_path / "out.h5ad"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.h5ad -o out.h5ad", "no file absent.h5ad"),
        ("broken.h5ad -o out.h5ad", "Cannot read broken.h5ad"),
        ("cells.csv -o out.h5ad", "must end in .h5ad or .loom or .zarr"),
        ("still.h5ad -o out.h5ad --plot fig.pdf", "No velocities"),
        ("in.h5ad -o in.h5ad", "overwrite the input"),
        ("in.h5ad -o link.h5ad", "overwrite the input"),
        ("in.h5ad -o nowhere/out.h5ad", "no folder nowhere"),
        ("in.h5ad -o out.h5ad --plot fig.doc", "must end in .pdf"),
        ("in.h5ad -o out.h5ad --plot fig.pdf --color age", "neither a gene nor a column"),
        ("in.h5ad -o out.h5ad --n-neighbors 0", "n_neighbors"),
        ("in.h5ad -o out.h5ad --device cuda:99", "not available"),
    ],
)
def test_trouble_gives_one_line_and_leaves_the_files_alone(folder, capsys, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_real_loom_without_signal(real_data, tmp_path, capsys):
    assert (
        main([str(real_data / "user_files" / "velocyto_0.17.17_sample1.loom"), "-o", str(tmp_path / "out.h5ad")]) == 1
    )
    assert "Too little signal" in capsys.readouterr().err
