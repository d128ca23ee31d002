"""What the streamlines show."""

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from scipy.spatial import KDTree
from test_plot_helpers import band, close_figures, dots, line_length, line_steps, lines, part, stream, texts  # noqa: F401

import flowartist_sc as fa


def forward_share(ax, adata):
    """The share of drawn steps that lead to later cells, by a regression of true time on the nearby cells."""
    positions, time = adata.obsm["X_flowartist"], adata.obs["pseudotime"].to_numpy()
    starts, steps = line_steps(ax)
    near = KDTree(positions).query(starts, 40)[1]
    progress = np.einsum("mkd,md->mk", positions[near] - positions[near].mean(axis=1, keepdims=True), steps)
    return np.mean((progress * time[near]).sum(axis=1) > 0)


@pytest.mark.parametrize("case", ["helix", "tree"])
def test_every_known_branch_is_drawn_forward_and_only_over_cells(case, request):
    adata = request.getfixturevalue(case).copy()
    ax = stream(adata, color="branch")
    positions, points = adata.obsm["X_flowartist"], np.vstack(lines(ax))
    size = np.ptp(positions, axis=0).max()
    covered = KDTree(points).query(positions)[0] < 0.025 * size
    assert adata.obs.assign(covered=covered).groupby("branch", observed=True)["covered"].mean().min() > 0.6
    assert KDTree(positions).query(points)[0].max() < 0.035 * size
    assert forward_share(ax, adata) > 0.85
    assert isinstance(part(ax, "streamlines"), LineCollection)
    assert len(set(part(ax, "streamlines").get_linewidths())) == 1
    assert not any("checked" in text for text in texts(ax))


def test_noise_is_left_out_with_a_reason_unless_asked_for():
    adata = fa.datasets.swiss_roll(n_obs=600)
    adata.layers["velocity"] = np.random.default_rng(0).normal(size=adata.shape)
    fa.tl.flowartist(adata)
    default, everything = stream(adata), stream(adata, min_confidence=0)
    assert line_length(default) < 0.15 * line_length(everything)
    assert "do not support" in " ".join(part(default, "note").get_text().split())
    assert not texts(everything)
    with pytest.warns(UserWarning, match="confidence"):
        fa.tl.trace(adata, np.arange(50), min_confidence=0.6)


def test_pancreas_with_smooth_noise_for_velocities_draws_little(fitted_pancreas):
    noisy = fitted_pancreas.copy()
    noise = (noisy.obsp["connectivities"] > 0) @ np.random.default_rng(0).normal(size=noisy.shape)
    noisy.layers["velocity"] = noise / noise.std(axis=0) * noisy.layers["velocity"].std(axis=0)
    fa.tl.flowartist(noisy)
    assert line_length(stream(noisy)) < 0.15 * line_length(stream(fitted_pancreas.copy()))


def test_lines_fade_and_can_narrow_as_confidence_nears_the_threshold(tree):
    threshold = float(tree.obs["flowartist_confidence"].mean()) - 0.05
    drawn = part(stream(tree.copy(), min_confidence=threshold, linewidth="confidence"), "streamlines")
    opacity, widths = drawn.get_colors()[:, 3], np.asarray(drawn.get_linewidths())
    assert opacity.min() < 0.4 < opacity.max()
    assert widths[opacity.argmin()] < widths[opacity.argmax()]


def test_conditions_that_run_opposite_ways_show_as_opposite():
    adata = fa.datasets.circle(n_obs=800)
    adata.obs["condition"] = np.where(np.arange(800) % 2, "wild type", "reversed")
    adata.layers["velocity"][::2] *= -1
    adata.obsm["X_plane"] = np.asarray(adata.X[:, :2], dtype=float)
    fa.tl.flow_field(adata, basis="plane")

    def turning(ax):
        starts, steps = line_steps(ax)
        return np.mean(np.sign(starts[:, 0] * steps[:, 1] - starts[:, 1] * steps[:, 0]))

    left, right = stream(adata, basis="plane", split_by="condition")
    assert (left.get_title(), right.get_title()) == ("reversed", "wild type")
    assert (left.get_xlim(), left.get_ylim()) == (right.get_xlim(), right.get_ylim())
    assert turning(left) < -0.95 < 0.95 < turning(right)
    assert turning(stream(adata, basis="plane", color="condition", groups="reversed")) < -0.95
    assert turning(stream(adata[1::2], basis="plane")) > 0.95


def test_groups_limit_lines_and_colours_but_keep_the_map():
    ax = stream(band(), color="stage", groups=["late"])
    assert np.vstack(lines(ax))[:, 0].min() > 4.8
    assert dots(ax)[0][:, 0].min() >= 5 > part(ax, "other cells").get_offsets()[:, 0].max()
    assert "early" not in texts(ax)


def test_a_group_of_one_cell_gets_a_panel_and_a_note():
    adata = band()
    adata.obs["sample"] = ["lone"] + ["rest"] * 399
    assert "Too few" in part(stream(adata, split_by="sample")[0], "note").get_text()


def test_arrows_of_another_tool_are_unfaded_and_marked():
    ax = stream(band())
    assert (part(ax, "streamlines").get_colors()[:, 3] == 1).all()
    assert "not checked" in part(ax, "note").get_text()


@pytest.mark.parametrize(("xlim", "sign"), [(None, 1), ((10, 0), -1)])
def test_arrowheads_point_along_the_flow_on_the_page(xlim, sign):
    ax = stream(band(), xlim=xlim)
    ax.figure.draw_without_rendering()
    for head in part(ax, "arrowheads").get_paths():
        x, y = head.vertices.T
        assert sign * x[np.abs(y) > 0.9 * np.abs(y).max()].mean() < 0  # the wide end trails


def test_keywords_that_shape_the_lines():
    adata = band(1500)
    usual = stream(adata)
    assert (
        line_length(stream(adata, density=4)) > 1.5 * line_length(usual) > 1.8 * line_length(stream(adata, density=1))
    )
    assert max(np.ptp(line[:, 0]) for line in lines(stream(adata, max_length=0.2))) < 2.3
    for options in ({"cutoff_perc": 50}, {"min_mass": 5}):  # arrows grow from left to right
        assert np.vstack(lines(stream(adata, **options)))[:, 0].min() == pytest.approx(5, abs=0.4)
    for direction in ("forward", "backward"):
        assert (line_steps(stream(adata, integration_direction=direction))[1][:, 0] > 0).all()
    styled = stream(adata, linewidth=2, arrow_color="red", arrow_size=2, arrow_style="->")
    assert part(styled, "streamlines").get_linewidths()[0] == 2 * part(usual, "streamlines").get_linewidths()[0]
    assert part(styled, "arrowheads").get_sizes() == pytest.approx(4 * part(usual, "arrowheads").get_sizes())
    assert part(styled, "arrowheads").get_edgecolors()[0].tolist() == [1, 0, 0, 1]


def test_smoothing_straightens_noisy_arrows():
    adata = band(1500)
    adata.obsm["velocity_map"] = np.random.default_rng(1).normal([1, 0], size=(1500, 2))

    def wobble(**options):
        steps = line_steps(stream(adata, **options))[1]
        return np.abs(steps[:, 1]).sum() / np.abs(steps[:, 0]).sum()

    assert wobble(smooth=1.5) < 0.8 * wobble() < 0.8 * wobble(n_neighbors=3)


def test_other_arrows_and_components_can_be_chosen():
    adata = band()
    positions, arrows = adata.obsm["X_map"], adata.obsm["velocity_map"]
    adata.obsm["back_map"] = -arrows
    for options in ({"vkey": "back"}, {"V": -arrows}, {"X": positions + 5, "V": -arrows, "basis": "absent"}):
        assert (line_steps(stream(adata, **options))[1][:, 0] < 0).all()
    adata.obsm["X_map"], adata.obsm["velocity_map"] = positions[:, [1, 1, 0]], arrows[:, [1, 1, 0]]
    for components in ("1,3", (1, 3)):
        assert (line_steps(stream(adata, components=components))[1][:, 1] > 0).all()


def test_recompute_gives_the_same_flow_and_stores_nothing(helix):
    adata = helix.copy()
    assert forward_share(stream(adata, recompute=True), adata) > 0.85
    np.testing.assert_array_equal(adata.obsm["velocity_flowartist"], helix.obsm["velocity_flowartist"])


def test_traced_paths_are_overlaid():
    adata = band()
    paths = fa.tl.trace(adata, [0, 1], basis="map")
    np.testing.assert_array_equal(np.vstack(part(stream(adata, paths=paths), "paths").get_segments()), np.vstack(paths))
