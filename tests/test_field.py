"""The interpolated field and its streamlines, on shapes whose flow is known."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from flowartist_sc._core.flow.field import Field
from flowartist_sc._core.flow.streamlines import Tracer, evenly_spaced


def ring(n=600, radius=1.0, centre=(0, 0), noise=0.005):
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, n)
    outward = np.c_[np.cos(angle), np.sin(angle)]
    return centre + radius * (outward + rng.normal(scale=noise, size=(n, 2))), outward @ [[0, 1], [-1, 0]]


def sheet(n=4000, height=0.4):
    return np.random.default_rng(0).uniform(size=(n, 2)) * [1, height], np.tile([1.0, 0], (n, 1))


def joined(*parts):
    return [np.vstack(arrays) for arrays in zip(*parts, strict=True)]


def streamlines(positions, arrows, confidence=None, spacing=0.02):
    field = Field(positions, arrows, confidence)
    return [field.frame.to_map(line) for line in evenly_spaced(Tracer(field), spacing)]


def length(line):
    return np.linalg.norm(np.diff(line, axis=0), axis=1).sum()


def test_field_matches_a_rotation_between_the_cells():
    rng = np.random.default_rng(0)
    positions, probes = rng.uniform(-1, 1, (8000, 2)), rng.uniform(0.2, 0.9, (200, 2))
    field = Field(positions, positions @ [[0, 1], [-1, 0]])
    truth = probes @ [[0, 1], [-1, 0]] / np.linalg.norm(probes, axis=1, keepdims=True)
    assert (field(field.frame.to_unit(probes)).direction * truth).sum(axis=1).min() > 0.995


def test_field_is_undefined_off_the_cells_and_at_a_stray_one():
    field = Field(*joined(ring(), ([[0.3, 0]], [[1, 0]])))
    probes = np.array([[1, 0], [0, 0], [0.3, 0], [1.1, 0], [50, 50]])
    assert field(field.frame.to_unit(probes)).defined.tolist() == [True, False, False, False, False]


def test_opposed_flows_over_the_same_cells_draw_nothing():
    positions, arrows = sheet()
    assert streamlines(*joined((positions, arrows), (positions, -arrows))) == []


def test_confidence_is_averaged_over_neighbouring_cells():
    positions, arrows = sheet()
    confidence = np.random.default_rng(1).random(len(positions)) < np.where(positions[:, 0] < 0.5, 0.7, 0.05)
    lines = streamlines(positions, arrows, confidence.astype(float))
    assert 0.47 < np.vstack(lines)[:, 0].max() < 0.58
    assert np.median([length(line) for line in lines]) > 0.4


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 1e26)])
def test_lines_do_not_depend_on_units_or_offset(scale, offset):
    positions, arrows = ring()
    moved = streamlines(positions * scale + offset, arrows / scale)
    np.testing.assert_allclose(
        (np.vstack(moved) - offset) / scale, np.vstack(streamlines(positions, arrows)), atol=1e-5
    )


def test_uniform_flow_gives_long_straight_evenly_spaced_lines():
    lines = streamlines(*sheet(20_000))
    assert np.median([length(line) for line in lines]) > 0.95
    assert max(np.ptp(line[:, 1]) for line in lines if 0.03 < line[:, 1].mean() < 0.37) < 0.01
    gaps = np.diff(np.sort([np.interp(0.5, *line.T) for line in lines if line[0, 0] < 0.5 < line[-1, 0]]))
    assert 0.01 < gaps.min() <= gaps.max() < 0.045


def test_a_thin_ring_is_one_closed_lap_even_if_its_arrows_lean_outward():
    positions, arrows = ring()
    (line,) = streamlines(positions, arrows + 0.2 * positions)
    assert length(line) == pytest.approx(2 * np.pi, rel=0.02)
    assert np.abs(np.linalg.norm(line, axis=1) - 1).max() < 0.02


def test_a_small_rare_loop_beside_very_many_cells_has_its_own_line():
    loop = ring(60, radius=0.02, centre=(0.5, 0.2))
    (line,) = [line for line in streamlines(*joined(sheet(200_000, 0.1), loop)) if line[0, 1] > 0.15]
    angles = np.unwrap(np.arctan2(*(line - (0.5, 0.2)).T[::-1]))
    assert angles[-1] - angles[0] == pytest.approx(2 * np.pi, rel=0.15)


def test_every_thin_branch_is_covered_and_lines_stay_on_cells():
    directions = np.array([[np.cos(angle), np.sin(angle)] for angle in np.linspace(-1.2, 1.2, 5)])
    steps = np.linspace(0, 1, 150)[:, None]
    positions, arrows = joined(*((steps * direction, np.tile(direction, (150, 1))) for direction in directions))
    points = np.vstack(streamlines(positions, arrows))
    assert np.mean(KDTree(points).query(positions)[0] < 0.02) > 0.93
    assert KDTree(positions).query(points)[0].max() < 0.02


def test_close_strands_that_run_opposite_ways_each_have_a_line():
    x = np.linspace(0, 1, 400)
    lines = streamlines(*joined(*((np.c_[x, 0 * x + 0.015 * s], np.tile([s, 0], (400, 1))) for s in (1, -1))))
    assert sorted(round(line[-1, 0] - line[0, 0]) for line in lines) == [-1, 1]


def test_a_far_outlier_does_not_coarsen_the_field():
    lines = streamlines(*joined(ring(), ([[1e4, 0]], [[1, 0]])))
    assert sum(map(length, lines)) == pytest.approx(2 * np.pi, rel=0.05)
