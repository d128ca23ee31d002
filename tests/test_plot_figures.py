"""Saving, returning, errors, side effects and the kinds of object that can be plotted."""

import random
import subprocess
import sys
import warnings

import anndata as ad
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from matplotlib.figure import Figure
from test_plot_helpers import band, close_figures, dots, lines, part, still_band, stream  # noqa: F401

import flowartist_sc as fa

LAYOUTS = {
    "blob": lambda rng, n: rng.normal(size=(n, 2)),
    "walk": lambda rng, n: rng.normal(size=(n, 2)).cumsum(axis=0),
    "heavy tails": lambda rng, n: rng.standard_cauchy(size=(n, 2)),
    "duplicates": lambda rng, n: rng.normal(size=(4, 2))[rng.integers(4, size=n)],
    "horizontal": lambda rng, n: rng.normal(size=(n, 1)) * [1, 0],
    "vertical": lambda rng, n: rng.normal(size=(n, 1)) * [0, 1],
    "one point": lambda rng, n: np.ones((n, 2)),
}


@pytest.mark.parametrize("seed", range(14))
def test_vector_files_never_fail(seed, tmp_path):
    rng, n = np.random.default_rng(seed), (20, 300)[seed % 2]
    adata, scale = band(n), 10.0 ** rng.integers(-12, 13)
    positions = list(LAYOUTS.values())[seed % 7](rng, n)
    arrows = np.sin(positions @ rng.normal(size=(2, 2)) + rng.normal(size=2)) * (rng.random((n, 1)) < 0.9)
    adata.obsm["X_map"] = (scale * (positions + rng.choice([0, 30, 1000]))).astype(np.float32)
    adata.obsm["velocity_map"] = (arrows * 10.0 ** rng.integers(-12, 13)).astype(np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ax = stream(adata, color=rng.choice(["stage", "x"]), save=tmp_path / "a.pdf", dpi=72)
        ax.figure.savefig(tmp_path / "a.svg")
        if seed % 4 == 3:
            fa.pl.flowartist_arrows(adata, basis="map", grid=seed > 5, show=False, save=tmp_path / "b.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert " nan" not in (tmp_path / "a.svg").read_text()
    assert all(np.isfinite(line).all() for line in lines(ax))


@pytest.mark.parametrize(
    ("n", "rasterized", "image"), [(300, None, False), (300, True, True), (3000, None, True), (3000, False, False)]
)
def test_save_writes_exactly_that_path_with_vector_lines(n, rasterized, image, tmp_path):
    path = tmp_path / "new" / "my.flow.svg"
    stream(band(n), rasterized=rasterized, save=str(path), dpi=72)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
    assert ("<image" in path.read_text()) == image
    assert "<path" in path.read_text().split('id="streamlines"')[1].split("</g>")[0]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_return_values_follow_scanpy():
    adata, autoshow = still_band(50), sc.settings.autoshow
    try:
        sc.settings.autoshow = True
        assert stream(adata, show=None) is None
        sc.settings.autoshow = False
        assert isinstance(stream(adata, show=None), plt.Axes)
    finally:
        sc.settings.autoshow = autoshow
    assert isinstance(stream(adata, return_fig=True), Figure)
    panels = stream(adata, color=["x", "along"], split_by="stage")
    assert [ax.get_title() for ax in panels] == ["x: early", "x: late", "along: early", "along: late"]
    own = Figure().add_subplot()
    assert stream(adata, ax=own, color="x") is own


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"color": "stgae"}, KeyError, "stage"),
        ({"color": [1, 2]}, ValueError, "400 values"),
        ({"color": "along", "layer": "Mu"}, KeyError, "reversed"),
        ({"color": "along", "use_raw": True}, ValueError, "adata.raw"),
        ({"color": "stage", "groups": "middle"}, ValueError, "early"),
        ({"color": "stage", "palette": {"early": "red"}}, KeyError, "late"),
        ({"color": "stage", "palette": "nope"}, ValueError, "colour map"),
        ({"color": "x", "perc": (90, 10)}, ValueError, "percentile"),
        ({"color": ["x", "stage"], "ax": Figure().add_subplot()}, ValueError, "one panel"),
        ({"split_by": "batch"}, KeyError, "stage"),
        ({"layer": ["a", "b"]}, ValueError, "2 entries for 1"),
        ({"color": "x", "vmin": 20}, ValueError, "vmin"),
        ({"split_by": "x"}, ValueError, "400 values"),
        ({"densty": 1}, TypeError, "Did you mean `density`"),
        ({"density": 0}, ValueError, "density"),
        ({"linewidth": np.nan}, ValueError, "linewidth"),
        ({"legend_loc": "outside"}, ValueError, "right margin"),
        ({"arrow_style": "pointy"}, ValueError, "->"),
        ({"components": "1,3"}, ValueError, "1 to 2"),
        ({"size": [1, 2]}, ValueError, "one a cell"),
        ({"title": ["a", "b"]}, ValueError, "1 panels"),
        ({"xlim": (1, 1)}, ValueError, "cells span"),
        ({"V": np.zeros((3, 2))}, ValueError, "shape"),
        ({"recompute": True}, ValueError, "flow_field"),
        ({"paths": np.zeros((5, 2))}, ValueError, "tl.trace"),
        ({"save": "figure"}, ValueError, "pdf"),
        ({"save": True}, TypeError, "path"),
    ],
)
def test_bad_arguments_are_explained_and_leave_nothing(options, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = band()
    with pytest.raises(error, match=message):
        stream(adata, **{"save": "a.pdf"} | options)
    assert not plt.get_fignums()
    assert not list(tmp_path.iterdir())
    assert not adata.uns


def test_plots_change_nothing_but_the_palette(helix):
    def state():
        return repr((np.random.get_state(), random.getstate(), warnings.filters, dict(mpl.rcParams)))  # noqa: NPY002

    adata, before = helix.copy(), state()
    stream(adata, color="branch", split_by="branch")
    fa.pl.flowartist_arrows(adata, color="pseudotime", show=False)
    assert state() == before
    assert set(adata.uns) == {*helix.uns, "branch_colors"}
    assert adata.obs.equals(helix.obs)
    assert all(np.array_equal(adata.obsm[key], helix.obsm[key], equal_nan=True) for key in adata.obsm)


def test_a_view_stays_a_view(helix):
    view = helix.copy()[helix.obs["branch"] == "up"]
    ax = stream(view, color="branch")
    assert view.is_view
    assert len(dots(ax)[0]) == view.n_obs
    assert lines(ax)


@pytest.mark.filterwarnings("ignore")
def test_a_lazily_opened_file_gives_the_same_picture(helix, tmp_path):
    adata, path = helix.copy(), tmp_path / "helix.zarr"
    adata.write_zarr(path)
    lazy, keys = ad.experimental.read_lazy(path), ["branch", "pseudotime", adata.var_names[0]]
    for ours, theirs in zip(stream(lazy, color=keys), stream(adata, color=keys), strict=True):
        np.testing.assert_allclose(np.vstack(lines(ours)), np.vstack(lines(theirs)))
        np.testing.assert_allclose(dots(ours)[1], dots(theirs)[1])
    assert len(stream(lazy, split_by="branch")) == 2
    np.testing.assert_allclose(fa.tl.trace(lazy, adata.obs_names[5])[0], fa.tl.trace(adata, 5)[0])


def test_plotting_imports_neither_torch_nor_scvelo(helix, tmp_path):
    helix.copy().write_h5ad(tmp_path / "a.h5ad")
    script = (
        "import sys, anndata, flowartist_sc as fa; adata = anndata.read_h5ad('a.h5ad');"
        "fa.pl.flowartist_stream(adata, color='branch', show=False);"
        "fa.pl.flowartist_loss(adata, show=False); assert not {'torch', 'scvelo', 'scanpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("grid", [False, True])
def test_arrows_follow_the_flow_at_one_length(grid):
    arrows = part(fa.pl.flowartist_arrows(band(2000), basis="map", grid=grid, show=False), "arrows")
    assert 100 < arrows.N < 250 if grid else arrows.N == 2000
    assert arrows.U.min() > 0
    np.testing.assert_allclose(np.c_[arrows.U, arrows.V], [[arrows.U[0], 0]] * arrows.N, atol=1e-12)


@pytest.mark.parametrize("grid", [False, True])
def test_arrows_in_three_dimensions(grid, tmp_path):
    adata = fa.datasets.double_helix(n_obs=300)
    adata.obsm["X_map"], adata.obsm["velocity_map"] = adata.X, adata.layers["velocity"]
    options = {"basis": "map", "color": "branch", "grid": grid, "show": False}
    ax = fa.pl.flowartist_arrows(adata, save=tmp_path / "a.pdf", **options)
    assert ax.name == "3d"
    assert len(part(ax, "arrows").get_segments()) > 100
    assert fa.pl.flowartist_arrows(adata, components="1,3", **options).name == "rectilinear"
    with pytest.raises(ValueError, match="projection='3d'"):
        fa.pl.flowartist_arrows(adata, ax=Figure().add_subplot(), **options)


def test_loss_has_a_panel_for_each_term(helix, tmp_path):
    panels = fa.pl.flowartist_loss(helix, show=False, save=tmp_path / "loss.pdf")
    curves = {ax.get_title(): ax.lines[0].get_ydata() for ax in panels}
    assert set(curves) >= {"distance", "neighbors", "flow", "field"}
    assert curves["field"][-10:].mean() < curves["field"][0]
    assert fa.pl.flowartist_loss(helix, loss="flow", show=False).get_title() == "flow"
    shared = fa.pl.flowartist_loss(helix, ax=Figure().add_subplot(), show=False)
    assert [text.get_text() for text in shared.get_legend().get_texts()] == list(curves)
    with pytest.raises(ValueError, match="distance"):
        fa.pl.flowartist_loss(helix, loss="total")
