"""Values that no stage can use."""

import numpy as np
from numpy.typing import NDArray

from ..compute.matrices import Matrix, dense
from .values import ROUNDING


class BadValueError(ValueError):
    """Raised with the matrix's role, what it holds, and the row and column."""


def check_values(role: str, block: Matrix, columns: NDArray, rows: NDArray, *, counts: bool) -> None:
    """Refuse infinities anywhere, and NaN positions or negative counts in the `columns` that are used."""
    lowest, highest = block.min(), block.max()
    if np.isfinite([lowest, highest]).all() and not (counts and lowest < -ROUNDING):
        return
    block = dense(block)
    used = np.isin(np.arange(block.shape[1]), columns)
    faults = {
        "an infinite value": np.isinf(block),
        "NaN": np.isnan(block) & used & (role != "velocities"),
        "a negative count": (block < -ROUNDING) & used & counts,
    }
    for what, where in faults.items():
        if where.any():
            row, column = np.argwhere(where)[0]
            raise BadValueError(role, what, int(rows[row]), int(column))
