"""Our own copy of the flow as a table in `obsm`, which scVelo does not overwrite and which is sliced with the cells."""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from numpy.typing import NDArray

from .._core.flow.cellflow import CellFlow
from .._core.flow.evidence import Evidence


def _columns(n_axes: int, version: int) -> np.dtype:
    """Name the columns of a format version. Each version adds to the one before."""
    vector, matrix = (n_axes,), (n_axes, n_axes)
    added: list[dict[str, tuple[int, ...]]] = [
        {"map_id": (), "positions": vector, "arrows": vector, "drift": vector, "support": vector, "covariance": matrix},
        {"motion": (), "chance_drift": (), "signature": ()},
        {"dead_ends": ()},
    ]
    return np.dtype([(name, np.float64, shape) for columns in added[:version] for name, shape in columns.items()])


def pack(flow: CellFlow, map_id: float, signature: NDArray | None) -> NDArray:
    """Return the table of the newest format, with NaN for what the flow lacks."""
    values = {"map_id": map_id, "signature": signature, **vars(flow)}
    if flow.evidence is not None:
        values |= {**vars(flow.evidence), "covariance": flow.evidence.null_covariance}
    cells = np.full(len(flow.positions), np.nan, _columns(flow.positions.shape[1], 3))
    for name in cells.dtype.names:
        if values.get(name) is not None:
            cells[name] = values[name]
    return structured_to_unstructured(cells)


def named(table: NDArray) -> NDArray:
    """Read a table of any format as records of the newest. Its width tells the format, even if `uns` was lost."""
    formats = {_columns(n_axes, version).itemsize // 8: n_axes for n_axes in (2, 3) for version in (1, 2, 3)}
    if table.shape[1] not in formats:
        msg = f"A table of cells with {table.shape[1]} columns was changed, or needs a newer flowartist_sc."
        raise ValueError(msg)
    newest = _columns(formats[table.shape[1]], 3)
    padded = np.pad(
        table.astype(np.float64), [(0, 0), (0, newest.itemsize // 8 - table.shape[1])], constant_values=np.nan
    )
    return unstructured_to_structured(padded, newest)


def unpack(cells: NDArray, confidence: NDArray, n_null_features: int) -> CellFlow:
    """Rebuild the flow from `named` cells."""
    columns = {name: np.ascontiguousarray(cells[name]) for name in cells.dtype.names or ()}
    known = {name: values for name, values in columns.items() if np.isfinite(values).all()}
    evidence = None
    if n_null_features and "drift" in known:
        by_counts = known.get("motion"), known.get("chance_drift")
        evidence = Evidence(known["drift"], known["support"], known["covariance"], n_null_features, *by_counts)
    return CellFlow(columns["positions"], columns["arrows"], confidence, evidence, dead_ends=known.get("dead_ends"))
