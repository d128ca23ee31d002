"""From a matrix of any kind to values that can be compared: log counts, or principal components."""

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import sample_rows
from .._core.blocks import take_rows
from .._core.dataset import fitting_rows
from .._core.matrices import Matrix
from .._core.projection import (
    GEOMETRY_DIMENSIONS,
    Kind,
    Reduction,
    are_whole,
    check_values,
    fit_geometry,
    kind_of,
    project,
)
from .._core.runtime import Runtime

COORDINATE_DIMENSIONS = 100
FITTING_ROWS = 1500


def checked_sample(
    matrix: Matrix, rng: np.random.Generator, run: Runtime, *, from_splicing: bool, counts: bool | None
) -> tuple[NDArray, Kind]:
    """Read a sample of rows and say what they hold; `counts` overrides the guess."""
    rows = fitting_rows(matrix.shape[0], matrix.shape[1], rng)
    sample = take_rows({"positions": matrix}, rows, run)["positions"]
    check_values("positions", sample, np.arange(sample.shape[1]), rows, counts=bool(counts))
    if counts is None:
        return sample, kind_of(sample, from_splicing=from_splicing)
    return sample, "counts" if counts else "coordinates"


def log_scale(sample: NDArray) -> Reduction:
    """Return the core's way of reading counts, without its principal components: equal depth, then log(1 + x)."""
    ones = np.ones(sample.shape[1], dtype=np.float32)
    return Reduction(
        np.arange(len(ones)), True, are_whole(sample), sample.mean(axis=0), 0 * ones, ones, ones, ones[:, None]
    )


def fit_components(sample: NDArray, kind: Kind, n_axes: int | None, rng: np.random.Generator) -> Reduction:
    """Fit principal components: by default few for counts, which are noisy, and many for anything else."""
    n_axes = n_axes or (GEOMETRY_DIMENSIONS if kind == "counts" else COORDINATE_DIMENSIONS)
    return fit_geometry(sample, np.arange(sample.shape[1]), kind=kind, seed=int(rng.integers(2**31)), n_axes=n_axes)


def components(matrix: Matrix, reduction: Reduction, run: Runtime) -> NDArray:
    """Apply a reduction to every row."""
    return project({"positions": matrix}, {"positions": reduction}, run)["positions"]


def fit_leading(values: NDArray, rng: np.random.Generator) -> Reduction:
    """Fit a few principal components to values that are already comparable."""
    return fit_components(values[sample_rows(len(values), FITTING_ROWS, rng)], "coordinates", GEOMETRY_DIMENSIONS, rng)


def leading_components(values: NDArray, rng: np.random.Generator, run: Runtime) -> NDArray:
    """Reduce the flattened rows of `values` to a few principal components."""
    values = values.reshape(len(values), -1)
    return components(values, fit_leading(values, rng), run)
