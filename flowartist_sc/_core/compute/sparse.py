"""A sparse matrix times a dense one. Torch's sum of looked-up rows does so several times faster than scipy."""

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray


def sparse_product(matrix: sp.csr_matrix, values: NDArray, device: str = "cpu") -> NDArray:
    """Return `matrix @ values`, in the precision of the `values` (n, d)."""
    arrays = values, matrix.indices, matrix.indptr[:-1], matrix.data.astype(values.dtype, copy=False)
    rows, columns, starts, weights = (
        torch.from_numpy(np.require(a, requirements=["C", "W"])).to(device) for a in arrays
    )
    return (
        torch.nn.functional.embedding_bag(columns, rows, starts, mode="sum", per_sample_weights=weights).cpu().numpy()
    )
