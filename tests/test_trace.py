"""Paths along the field, against shapes whose flow is known."""

import anndata as ad
import numpy as np
import pytest
from scipy.spatial import KDTree

import flowartist_sc as fa


def with_arrows(positions, arrows):
    adata = ad.AnnData(obsm={"X_map": positions, "velocity_map": arrows}, shape=(len(positions), 0))
    adata.obs_names = [f"cell{index}" for index in range(len(positions))]
    return adata


def coil(turns, dims):
    angle = np.linspace(0, 2 * np.pi * turns, 800, endpoint=False)
    positions = np.c_[np.cos(angle), np.sin(angle), angle / 6]
    return with_arrows(positions[:, :dims], np.c_[-np.sin(angle), np.cos(angle), 0 * angle + 1 / 6][:, :dims])


def swept_angle(path):
    angles = np.unwrap(np.arctan2(path[:, 1], path[:, 0]))
    return angles[-1] - angles[0]


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_a_cycle_is_followed_for_one_lap(direction):
    (path,) = fa.tl.trace(coil(1, 2), 10, basis="map", direction=direction)
    assert swept_angle(path) == pytest.approx(2 * np.pi, abs=0.05)
    np.testing.assert_allclose(np.linalg.norm(path, axis=1), 1, atol=0.01)


def test_a_three_dimensional_coil_is_followed_to_both_ends():
    adata = coil(3, 3)
    positions = adata.obsm["X_map"]
    (ahead,), (behind,) = (fa.tl.trace(adata, 200, basis="map", direction=way) for way in ("forward", "backward"))
    np.testing.assert_allclose([behind[-1], ahead[0]], positions[[200, 200]], atol=1e-12)
    np.testing.assert_allclose([behind[0], ahead[-1]], positions[[0, -1]], atol=0.05)
    assert KDTree(positions).query(ahead)[0].max() < 0.03


def test_paths_end_at_a_sink_and_at_the_length_limit():
    positions = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    adata = with_arrows(positions, -positions)
    far = np.flatnonzero(np.linalg.norm(positions, axis=1) > 0.8)[:520]
    paths = fa.tl.trace(adata, far, basis="map")
    np.testing.assert_allclose([path[0] for path in paths], positions[far], atol=1e-12)
    assert np.mean([np.linalg.norm(path[-1]) < 0.15 for path in paths]) > 0.95
    (short,) = fa.tl.trace(adata, far[0], basis="map", max_length=0.1)
    assert np.linalg.norm(short[-1] - short[0]) == pytest.approx(0.2, abs=0.04)


def test_names_positions_and_masks_agree():
    adata = coil(0.5, 2)
    expected = np.vstack(fa.tl.trace(adata, [3, 40], basis="map"))
    for start in (["cell3", "cell40"], adata.obs_names[[3, 40]], adata.obs_names.isin(["cell3", "cell40"]), [3, -760]):
        np.testing.assert_array_equal(np.vstack(fa.tl.trace(adata, start, basis="map")), expected)


def test_a_start_with_no_flow_is_returned_alone_with_a_warning():
    adata = coil(1, 2)
    adata.obsm["velocity_map"] *= 0
    with pytest.warns(UserWarning, match="No path leaves"):
        (path,) = fa.tl.trace(adata, "cell5", basis="map")
    np.testing.assert_allclose(path, adata.obsm["X_map"][[5]])


def test_paths_on_a_fitted_map_go_forward_in_true_time(helix):
    time, cells = helix.obs["pseudotime"].to_numpy(), KDTree(helix.obsm["X_flowartist"])
    early = np.flatnonzero(time < np.quantile(time, 0.2))
    ends = cells.query([path[-1] for path in fa.tl.trace(helix, early)])[1]
    assert np.median(time[ends] - time[early]) > 0.5 * np.ptp(time)
    assert np.mean(helix.obs["branch"].to_numpy()[ends] == helix.obs["branch"].to_numpy()[early]) > 0.97


@pytest.mark.parametrize(
    ("start", "options", "error", "message"),
    [
        ("Ductal", {}, KeyError, "pass a mask"),
        ([800], {}, IndexError, "0 to 799"),
        ([True, False], {}, ValueError, "800 cells"),
        (np.zeros(800, dtype=bool), {}, ValueError, "no cells"),
        ([], {}, ValueError, "no cells"),
        (0, {"direction": "up"}, ValueError, "forward"),
        (0, {"min_confidence": 2}, ValueError, "min_confidence"),
    ],
)
def test_bad_arguments_are_explained(start, options, error, message):
    with pytest.raises(error, match=message):
        fa.tl.trace(coil(1, 2), start, basis="map", **options)


def test_a_series_is_read_by_cell_name_and_ones_are_a_mask(helix):
    chosen = helix.obs["pseudotime"].rank().isin([200, 700])
    expected = fa.tl.trace(helix, np.flatnonzero(chosen))
    for start in (chosen[::-1], chosen.astype(int)):
        assert [path.tolist() for path in fa.tl.trace(helix, start)] == [path.tolist() for path in expected]
    panels = [
        fa.pl.flowartist_stream(helix, color=time, show=False)
        for time in (helix.obs["pseudotime"], helix.obs["pseudotime"][::-1])
    ]
    assert np.array_equal(*(ax.collections[0].get_facecolors() for ax in panels))
