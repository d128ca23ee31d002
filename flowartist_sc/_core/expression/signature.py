"""A number for each cell that changes if its velocities do."""

import numpy as np
from numpy.typing import NDArray

from ..compute.arrays import dot

WITNESS_GENES = 16


def witness_genes(columns: NDArray) -> NDArray:
    """Choose the few of the flow's `columns` that enter its signature."""
    return columns[:: 1 + len(columns) // WITNESS_GENES]


def signature(velocities: NDArray, columns: NDArray) -> NDArray:
    """Sum some `columns` with fixed, unequal weights."""
    return dot(
        np.nan_to_num(velocities.take(columns, axis=1)).astype(np.float64), np.cos(1.0 + np.arange(len(columns)))
    )
