"""From a matrix of any kind to values that can be compared: log counts, or principal components."""

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import sample_rows
from .._core.blocks import take_rows
from .._core.dataset import fitting_rows
from .._core.matrices import Matrix
from .._core.projection import GEOMETRY_DIMENSIONS, Reduction, check_values, fit_geometry, project, unreduced
from .._core.runtime import Runtime
from .._core.values import COORDINATES, Values, read_values

COORDINATE_DIMENSIONS = 100
FITTING_ROWS = 1500


def checked_sample(
    matrix: Matrix, rng: np.random.Generator, run: Runtime, *, from_splicing: bool, counts: bool | None, smoothed: bool
) -> tuple[NDArray, Values]:
    """Read a sample of rows and say what they hold; `counts` overrides the guess."""
    rows = fitting_rows(matrix.shape[0], matrix.shape[1], rng)
    sample = take_rows({"positions": matrix}, rows, run)["positions"]
    check_values("positions", sample, np.arange(sample.shape[1]), rows, counts=bool(counts))
    return sample, read_values(sample, from_splicing=from_splicing, counts=counts, smoothed=smoothed)


def log_scale(sample: NDArray, held: Values) -> Reduction | None:
    """Return the core's way of reading counts, without its principal components; `None` for other values."""
    return unreduced(sample, np.arange(sample.shape[1]), held) if held.kind == "counts" else None


def fit_components(sample: NDArray, held: Values, n_axes: int | None, rng: np.random.Generator) -> Reduction:
    """Fit principal components: by default few for counts, which are noisy, and many for anything else."""
    n_axes = n_axes or (GEOMETRY_DIMENSIONS if held.kind == "counts" else COORDINATE_DIMENSIONS)
    return fit_geometry(
        sample,
        np.arange(sample.shape[1]),
        held if held.kind == "counts" else COORDINATES,
        seed=int(rng.integers(2**31)),
        n_axes=n_axes,
    )


def components(matrix: Matrix, reduction: Reduction, run: Runtime) -> NDArray:
    """Apply a reduction to every row."""
    return project({"positions": matrix}, {"positions": reduction}, run)["positions"]


def fit_leading(values: NDArray, rng: np.random.Generator) -> Reduction:
    """Fit a few principal components to values that are already comparable."""
    return fit_components(values[sample_rows(len(values), FITTING_ROWS, rng)], COORDINATES, GEOMETRY_DIMENSIONS, rng)


def leading_components(values: NDArray, rng: np.random.Generator, run: Runtime) -> NDArray:
    """Reduce the flattened rows of `values` to a few principal components."""
    values = values.reshape(len(values), -1)
    return components(values, fit_leading(values, rng), run)
