"""Colours, labels and legends."""

from itertools import combinations

import anndata as ad
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from matplotlib.colors import to_hex
from test_plot_helpers import band, close_figures, dots, lines, part, still_band, stream, texts  # noqa: F401


def end_colors(ax):
    return [to_hex(color) for color in dots(ax)[1][[0, -1]]]


def scale_ends(name="viridis"):
    return [to_hex(color) for color in mpl.colormaps[name]([0.0, 1.0])]


@pytest.mark.parametrize("n_groups", [3, 15, 25, 40])
def test_default_palette_is_the_one_scanpy_would_store(n_groups):
    ours = still_band(120)
    ours.obs["group"] = [f"g{index % n_groups}" for index in range(120)]
    theirs = ours.copy()
    sc.pl.embedding(theirs, "map", color="group", show=False)
    ax = stream(ours, color="group")
    assert ours.uns["group_colors"] == [to_hex(color) for color in theirs.uns["group_colors"]]
    by_cell = np.array(ours.uns["group_colors"])[theirs.obs["group"].cat.codes][ours.obs["x"].argsort()]
    assert [to_hex(color) for color in dots(ax)[1]] == list(by_cell)


def test_stored_colours_are_used_and_a_palette_replaces_them():
    adata = still_band()
    adata.uns["stage_colors"] = np.array(["red", "blue"])
    assert end_colors(stream(adata, color="stage")) == ["#ff0000", "#0000ff"]
    assert list(adata.uns["stage_colors"]) == ["red", "blue"]
    for palette in (["black", "white"], {"late": "white", "early": "black"}, "gray"):
        assert (
            end_colors(stream(adata, c="stage", palette=palette)) == adata.uns["stage_colors"] == ["#000000", "#ffffff"]
        )


def test_numbers_genes_layers_and_raw():
    adata = still_band()
    adata.raw = ad.AnnData(sp.csr_matrix(-adata.X), var=pd.DataFrame(index=["along", "dropped"]))
    for options in ({"color": "x"}, {"color": "along"}, {"color": adata.obs["x"].to_numpy()}):
        assert end_colors(stream(adata, **options)) == scale_ends()
    for options in ({"layer": "reversed"}, {"use_raw": True}):
        assert end_colors(stream(adata, color="along", **options)) == scale_ends()[::-1]
    assert end_colors(stream(adata, color="x", cmap="magma")) == scale_ends("magma")
    assert stream(adata, color="dropped").get_title() == "dropped"
    adata.layers["Ms"], adata.X = sp.csc_array(adata.X), None
    assert end_colors(stream(adata, color="along")) == scale_ends()


def test_percentiles_clip_the_scale():
    colors = [to_hex(color) for color in dots(stream(still_band(), color="x", perc=[25, 75]))[1]]
    assert [colors.count(end) for end in scale_ends()] == pytest.approx([100, 100], abs=4)


def test_missing_values_are_grey():
    adata = still_band()
    adata.obs.loc[adata.obs["x"] > 8, ["x", "stage"]] = np.nan
    adata.obs["flag"] = pd.array(adata.obs["x"] < 3, dtype="boolean")
    adata.obs.loc[adata.obs["x"].isna(), "flag"] = pd.NA
    adata.obs["nothing"] = np.nan
    panels = stream(adata, color=["x", "stage", "flag", "nothing"], ncols=4, legend_loc="right margin")
    assert [end_colors(ax)[1] for ax in panels] == ["#d3d3d3"] * 4
    assert [ax.get_title() for ax in panels] == ["x", "stage", "flag", "nothing"]
    assert texts(panels[1].get_legend()) == ["early", "late", "NA"]


@pytest.mark.parametrize("legend_loc", ["on data", "right margin", "lower left"])
def test_labels_are_plain_text(legend_loc, tmp_path):
    adata, names = still_band(), ["_hidden", r"$\notmath{$"]
    adata.obs["$^$"] = adata.obs["stage"].cat.rename_categories(names)
    with mpl.rc_context({"svg.fonttype": "none"}):
        panels = stream(adata, color=["$^$", "x"], legend_loc=legend_loc, xlabel="$_$", save=tmp_path / "a.svg")
    assert set(texts(panels[0])) >= {*names, "$^$", "$_$"}


def test_labels_lie_near_their_cells_and_not_on_each_other():
    adata = still_band(1000)
    adata.obs["chunk"] = [f"population {int(x)}" for x in adata.obs["x"]]
    ax = stream(adata, color="chunk")
    ax.figure.draw_without_rendering()
    labels = [text for text in ax.texts if text.get_gid() != "note"]
    assert len(labels) == 10
    assert all(abs(text.get_position()[0] - 0.5 - int(text.get_text()[-1])) < 1.5 for text in labels)
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(labels, 2))


def test_text_and_dot_keywords():
    options = {"title": "Flow", "fontsize": 20, "legend_fontsize": 5, "size": 40, "alpha": 0.9, "frameon": True}
    ax = stream(band(), color="stage", xlim=(2, 8), ylim=(None, 3), figsize=(4, 3), dpi=50, **options)
    assert (ax.get_title(), ax.title.get_fontsize(), ax.texts[0].get_fontsize()) == ("Flow", 20, 5)
    assert (part(ax, "cells").get_sizes().tolist(), part(ax, "cells").get_alpha()) == ([10], 0.9)
    assert (ax.get_xlim(), ax.get_ylim()[1], ax.get_frame_on()) == ((2, 8), 3, True)
    assert ax.figure.bbox.size.tolist() == [200, 150]
    assert 1.9 < np.vstack(lines(ax))[:, 0].min() < 2.2
    assert "early" not in texts(stream(still_band(), color="stage", legend_loc="none"))


def test_hidden_dots_are_skipped_but_a_rare_population_is_not():
    adata = still_band(100_000)
    adata.obsm["X_map"][:5] = np.c_[np.arange(5), np.full(5, 3)]
    positions = dots(stream(adata, color="stage"))[0]
    assert len(positions) < 30_000
    assert (positions[:, 1] == 3).sum() == 5
