"""Figures for the journal, the talk and the colleague."""

import html
import io
import os
import re
import shutil
import subprocess

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image, ImageSequence
from scipy.spatial import KDTree
from truth import QUICK

import flowartist_sc as fa
from flowartist_sc.cli import main

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>$x$</b></script>"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def artists(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def frames(gif):
    return np.array([np.asarray(frame.convert("L"), float) for frame in ImageSequence.Iterator(Image.open(gif))])


@pytest.fixture(scope="module")
def ring():
    """Two conditions that circle anticlockwise, one ten times more slowly."""
    adata = fa.datasets.circle(800)
    adata.obs["condition"] = np.tile(["fast", "slow"], 400)
    adata.layers["velocity"][1::2] /= 10
    adata.obsm["X_plane"] = adata.X[:, :2].astype(float)
    return fa.tl.flow_field(adata, "plane", copy=True)


@pytest.fixture(scope="module")
def noise():
    adata = fa.datasets.circle(600)
    adata.layers["velocity"] = np.random.default_rng(0).normal(size=adata.shape)
    return fa.tl.flowartist(adata, copy=True, **QUICK)


def test_particles_go_with_the_flow_in_a_seamless_loop(ring):
    ink = frames(io.BytesIO(fa.pl.flowartist_animation(ring, basis="plane", color="white", dpi=80))) < 128
    changes = np.mean(ink != np.roll(ink, 1, axis=0), axis=(1, 2))
    assert 0 < changes[0] < 1.3 * changes[1:].mean()
    down, right = np.nonzero(ink.any(axis=0))
    angles = [np.arctan2(down.mean() - y, x - right.mean()) for y, x in map(np.nonzero, ink[[0, 4]])]
    first, later = (np.histogram(each, 1440, (-np.pi, np.pi))[0] for each in angles)
    assert max(range(-8, 9), key=lambda turn: np.roll(first, turn) @ later) > 0


def test_no_view_draws_what_the_stream_plot_omits(noise):
    assert not artists(fa.pl.flowartist_stream(noise, show=False), "streamlines")[0].get_segments()
    assert not np.ptp(frames(io.BytesIO(fa.pl.flowartist_animation(noise, dpi=50))), axis=0).any()
    assert "streamlines" not in [trace.name for trace in fa.pl.flowartist_interactive(noise).data]
    assert fa.get.streamlines(noise).empty


def test_the_table_and_the_interactive_plot_hold_the_lines_of_the_stream_plot(helix):
    drawn = np.vstack(artists(fa.pl.flowartist_stream(helix, show=False), "streamlines")[0].get_segments())
    table, figure = fa.get.streamlines(helix), fa.pl.flowartist_interactive(helix)
    interactive = np.vstack([np.c_[trace.x, trace.y] for trace in figure.data if trace.name == "streamlines"])
    for points in (table[["x", "y"]].to_numpy(), interactive[np.isfinite(interactive[:, 0])]):
        assert KDTree(points).query(drawn)[0].max() + KDTree(drawn).query(points)[0].max() < 1e-4
    assert table["confidence"].min() > 0.14


def test_streamlines_in_three_dimensions_follow_the_coils():
    adata = fa.datasets.double_helix(noise=0.1)
    adata.obsm["X_input"] = adata.X.astype(float)
    table = fa.get.streamlines(fa.tl.flow_field(adata, "input", copy=True), basis="input")
    assert np.hypot(table["x"], table["y"]).to_numpy() == pytest.approx(1, abs=0.35)
    rises = table.groupby("line")["z"].agg(lambda z: z.iloc[-1] - z.iloc[0])
    assert rises.min() < -6 < 6 < rises.max()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_the_menu_and_hover_work_and_labels_stay_text(helix, tmp_path):
    adata = helix.copy()
    adata.obs["branch"] = adata.obs["branch"].cat.rename_categories({"up": MARKUP})
    adata.obs["half"] = np.where(adata.obs["pseudotime"] > adata.obs["pseudotime"].median(), "late", "early")
    fa.pl.flowartist_interactive(adata, color=["half", "branch"], save=(page := tmp_path / "map.html"))
    script = """<script>setTimeout(async () => {
        const plot = document.querySelector(".js-plotly-plot");
        const legend = () => plot.querySelector(".legend").textContent;
        const before = legend();
        await Plotly.restyle(plot, ...plot.layout.updatemenus[0].buttons[1].args);
        const cells = plot._fullData[0], cell = cells.text.findIndex(text => text.includes("img"));
        Plotly.Fx.hover(plot, {xval: cells.x[cell], yval: cells.y[cell]});
        const seen = [before, legend(), plot.querySelector(".hoverlayer").textContent, document.images.length];
        document.body.textContent = "seen:" + seen.join("|") + "|" + document.title + ":end";
    }, 1000)</script></body>"""
    page.write_text(script.join(page.read_text().rsplit("</body>", 1)))
    flags = "--headless --use-angle=swiftshader --enable-unsafe-swiftshader --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync --virtual-time-budget=9000"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    before, after, hover, n_images, title = html.unescape(re.findall("seen:(.*):end", shown)[-1]).split("|")
    assert (before, after, n_images, title) == ("earlylate", f"{MARKUP}down", "0", "")
    assert f"branch: {MARKUP}confidence: " in hover


@pytest.mark.parametrize(("suffix", "mark"), [("gif", b"GIF89a"), ("html", b"<html"), ("mp4", b"ftyp")])
def test_the_command_line_writes_each_kind(suffix, mark, tmp_path):
    if suffix == "mp4" and not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    with ad.settings.override(allow_write_nullable_strings=True):
        fa.datasets.circle(200).write_h5ad(tmp_path / "in.h5ad")
    assert main([str(tmp_path / "in.h5ad"), "--plot", str(tmp_path / f"flow.{suffix}")]) == 0
    assert mark in (tmp_path / f"flow.{suffix}").read_bytes()[:40]


def test_speed_shows_in_width_and_colour_on_one_scale(ring):
    keywords = {"basis": "plane", "split_by": "condition", "linewidth": "speed", "arrow_color": "speed", "show": False}
    fast, slow = (artists(ax, "streamlines")[0] for ax in fa.pl.flowartist_stream(ring, **keywords))
    assert np.min(fast.get_linewidths()) > 4 * np.max(slow.get_linewidths())
    assert fast.get_colors()[:, 0].min() > slow.get_colors()[:, 0].max() + 0.5


def test_text_and_lines_follow_rcparams_and_the_panel(helix):
    def sizes(inches, **params):
        with plt.rc_context(params):
            ax = fa.pl.flowartist_stream(helix, color="branch", title="A", figsize=(inches, inches), show=False)
        return np.array([ax.title.get_size(), ax.texts[0].get_size(), artists(ax, "streamlines")[0].get_linewidth()[0]])

    assert sizes(7, **{"font.size": 20, "lines.linewidth": 3}) == pytest.approx(2 * sizes(7))
    assert (sizes(2.3)[1:] < 0.7 * sizes(7)[1:]).all()


def test_genes_of_raw_counts_are_logged_at_equal_depth(from_counts):
    counts = from_counts.layers["spliced"]
    logged = np.log1p(counts[:, 3] / counts.sum(axis=1) * np.median(counts.sum(axis=1)))
    ours, expected = (fa.pl.flowartist_stream(from_counts, color=color, show=False) for color in ("gene3", logged))
    np.testing.assert_allclose(*(artists(ax, "cells")[0].get_facecolors() for ax in (ours, expected)), atol=0.02)


def test_scanpys_habits(tree):
    adata = tree.copy()
    adata.var["symbol"], adata.obs["number"] = adata.var_names.str.upper(), adata.obs["branch"].cat.codes.astype(int)
    keywords = {"gene_symbols": "symbol", "layer": ["Ms", "velocity"], "vmax": ["p90", 2], "vcenter": [None, 0]}
    panels = fa.pl.flowartist_stream(adata, color=["GENE1"] * 2, add_outline=True, wspace=0.3, show=False, **keywords)
    tops = [ax.child_axes[0].get_ylim()[1] for ax in panels]
    assert tops == pytest.approx([np.percentile(adata.layers["Ms"][:, 1], 90), 2])
    assert len(artists(panels[0], "outline")) == 2

    ax = fa.pl.flowartist_stream(
        adata, color="number", groups=[0, 6], color_map="Greys", legend_loc="right", show=False
    )
    ax.figure.canvas.draw()
    assert [to_hex(dot.get_color()) for dot in ax.get_legend().legend_handles] == ["#ffffff", "#000000"]
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_a_query_gets_the_labels_the_frame_and_the_colours_of_its_reference(tree):
    reference, name = tree[::2].copy(), tree.obs["branch"].cat.categories[-1]
    query = tree[1::2][tree.obs["branch"][1::2] == name].copy()
    fa.tl.project(query, reference, labels="branch")
    is_right, certainty = query.obs["flowartist_branch"] == name, query.obs["flowartist_branch_certainty"]
    assert is_right.mean() > 0.85
    assert certainty[is_right].mean() > 0.9
    whole = fa.pl.flowartist_stream(reference, color="branch", show=False)
    part = fa.pl.flowartist_stream(query, color="branch", reference=reference, show=False)
    assert part.get_xlim() == pytest.approx(whole.get_xlim(), abs=0.2)
    assert len(artists(part, "reference")[0].get_offsets()) == reference.n_obs
    assert to_hex(artists(part, "cells")[0].get_facecolors()[0]) == reference.uns["branch_colors"][-1]


def test_trends_follow_each_fate(from_counts):
    adata = fa.tl.flow_fates(from_counts, "branch", copy=True)
    first, *others = adata.obsm["flowartist_fates"]
    adata.obs["marker"] = (adata.obs["branch"] == first) * adata.obs["flowartist_time"]
    own, other = fa.pl.flow_trends(adata, "marker", fates=[first, others[-1]], show=False).lines
    time, level = own.get_data()
    assert level[80] == pytest.approx(time[80], abs=0.05)
    assert np.nanmax(other.get_ydata()) < 0.1


def test_cells_above_the_line_of_a_phase_portrait_have_a_positive_velocity(tree_counts):
    adata = fa.tl.velocity(tree_counts, copy=True)
    gene = adata.var_names[np.argmax(adata.layers["velocity"].std(axis=0))]
    ax = fa.pl.flow_phase(adata, gene, show=False)
    x, y = np.asarray(ax.collections[0].get_offsets()).T
    above = (y - np.interp(x, *artists(ax, "rest")[0].get_data()))[x.argsort()]
    spliced, velocity = (adata[:, gene].layers[key].ravel() for key in ("Ms", "velocity"))
    assert np.corrcoef(above, velocity[spliced.argsort()])[0, 1] > 0.75  # the velocity has a correction for tips too


def test_arrows_between_groups_follow_the_branches():
    adata = fa.tl.flowartist(fa.datasets.branch(600), copy=True)
    ax = fa.pl.flow_transitions(adata, "branch", show=False)
    cells, labels = KDTree(adata.obsm["X_flowartist"]), adata.obs["branch"].to_numpy()
    drawn = {tuple(labels[cells.query(arrow._posA_posB)[1]]) for arrow in artists(ax, "transition")}
    assert drawn == {("trunk", "left"), ("trunk", "right")}
