"""Counts averaged over each cell's neighbours, as in scVelo's first moments.

An average needs other cells' rows, so this is the one gene-sized result that is kept. It is kept in half precision,
which rounds by 0.05%: far less than the noise of the counts.
"""

import math
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray

from ..compute.arrays import row_normalized, row_slices
from ..compute.blocks import materialized
from ..compute.matrices import Derived, Matrix
from ..compute.runtime import SERIAL, Runtime
from ..compute.tasks import TASK_VALUES, needs_dask, sending_arrays

BYTES_PER_VALUE = 2
STRIP_GENES = 32  # one cache line for each cell
LARGEST_HALF = 2**15


def neighbor_weights(graph: sp.spmatrix) -> sp.csr_matrix:
    """Give a cell and each of its neighbours in `graph` the same weight."""
    return row_normalized(((graph + sp.identity(graph.shape[0], np.float32)) > 0).astype(np.float32))


def _to_halves(unit: float, block: NDArray) -> NDArray:
    return torch.from_numpy(block / unit).half().numpy()  # numpy converts twenty times more slowly


def _from_halves(unit: float, halves: NDArray) -> NDArray:
    return torch.from_numpy(np.require(halves, requirements="W")).float().mul_(unit).numpy()


def _average(strip: NDArray, edges: tuple[NDArray, NDArray, NDArray], run: Runtime = SERIAL) -> NDArray:
    """Multiply by a CSR matrix. Torch's sum of looked-up rows does so eight times faster than scipy."""
    values, columns, starts, weights = (
        torch.from_numpy(np.require(array, requirements=["C", "W"])).to(run.device) for array in (strip, *edges)
    )
    averages = torch.nn.functional.embedding_bag(columns, values, starts[:-1], mode="sum", per_sample_weights=weights)
    return averages.cpu().numpy()


def _in_dask(halves: Matrix, edges: tuple[NDArray, NDArray, NDArray]) -> Matrix:
    import dask

    strips = halves.rechunk((-1, STRIP_GENES))
    averages = strips.map_blocks(_average, dask.delayed(edges, traverse=False), meta=np.empty((0, 0), np.float16))
    with sending_arrays():
        return averages.rechunk((max(1, TASK_VALUES // (4 * halves.shape[1])), -1)).persist()


def moments(counts: Matrix, bound: float, weights: sp.csr_matrix, run: Runtime) -> Matrix:
    """Return `weights @ counts`, for counts up to `bound`. If they are in dask, so is the result."""
    unit = 2.0 ** math.ceil(math.log2(bound / LARGEST_HALF))  # a power of two adds no rounding of its own
    edges = (weights.indices, weights.indptr, weights.data.astype(np.float16))
    halves = materialized(counts, run, "normalising", partial(_to_halves, unit))

    def average(genes: slice) -> None:
        halves[:, genes] = _average(halves[:, genes], edges, run)

    if needs_dask(counts):
        halves = _in_dask(halves, edges)
    else:
        run.map(average, row_slices(counts.shape[1], STRIP_GENES), "averaging over neighbours")
    return Derived(partial(_from_halves, unit), [halves], counts.shape[1])
