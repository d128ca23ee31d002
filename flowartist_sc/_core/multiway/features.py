"""From a matrix of any kind to values that can be compared: log counts, or principal components."""

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import sample_rows
from ..compute.blocks import take_rows
from ..compute.matrices import Matrix
from ..compute.runtime import Runtime
from ..expression.components import GEOMETRY_DIMENSIONS, Reduction, fit_geometry, fitting_rows, unreduced
from ..expression.faults import check_values
from ..expression.scores import project_view
from ..expression.values import COORDINATES, ValueHints, Values, read_values

COORDINATE_DIMENSIONS = 100
FITTING_ROWS = 1500


def checked_sample(matrix: Matrix, hints: ValueHints, rng: np.random.Generator, run: Runtime) -> tuple[NDArray, Values]:
    """Read a sample of rows and say what they hold."""
    rows = fitting_rows(matrix.shape[0], matrix.shape[1], rng)
    sample = take_rows([matrix], rows, run)[0]
    check_values("positions", sample, np.arange(sample.shape[1]), rows, counts=bool(hints.counts))
    return sample, read_values(sample, hints)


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


def fit_leading(values: NDArray, rng: np.random.Generator) -> Reduction:
    """Fit a few principal components to values that are already comparable."""
    return fit_components(values[sample_rows(len(values), FITTING_ROWS, rng)], COORDINATES, GEOMETRY_DIMENSIONS, rng)


def leading_components(values: NDArray, rng: np.random.Generator, run: Runtime) -> NDArray:
    """Reduce the flattened rows of `values` to a few principal components."""
    values = values.reshape(len(values), -1)
    return project_view(values, fit_leading(values, rng), run).values
