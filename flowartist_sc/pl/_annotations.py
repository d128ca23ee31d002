"""Reading one value per cell, by name, from an object in memory, a view or a lazily opened file."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import issparse

from .._anndata.keys import names, read_column
from .._anndata.layers import SMOOTHED, find, has_splicing
from .._core.compute.arrays import divide, row_sums
from .._core.compute.blocks import map_chunks
from .._core.compute.matrices import dense, is_dask
from .._core.compute.runtime import SERIAL
from .._core.expression.values import ValueHints, read_values
from ._options import Options

LOG_COUNTS = "log(1 + counts)"
PROBED_CELLS = 64


def gene_names(holder: Any, options: Options) -> pd.Index:
    """Return the names that the genes of an object, or of its `raw`, are looked up by."""
    symbols = options.get("gene_symbols")
    return holder.var_names if symbols is None else pd.Index(read_column(holder.var, symbols, "var"))


def cell_values(adata: AnnData, key: str, options: Options) -> pd.Series:
    """Load an `obs` column or a gene. Raw counts are logged at equal depth, unless `layer` asks for them."""
    if key in adata.obs.columns:
        return read_column(adata.obs, key, "obs").rename(None)
    layer, use_raw = options.get("layer"), options.get("use_raw")
    if use_raw and (adata.raw is None or layer is not None):
        msg = "`use_raw=True` needs `adata.raw` and no `layer`. Leave one of them out."
        raise ValueError(msg)
    genes = gene_names(adata, options)
    if key in genes and not use_raw:
        matrix = _expression(adata, layer)
        values = _gene(matrix, genes, key)
        return (
            pd.Series(_logged(values, matrix), name=LOG_COUNTS)
            if layer is None and _is_raw(adata, matrix)
            else pd.Series(values)
        )
    if (
        adata.raw is not None
        and layer is None
        and use_raw is not False
        and key in (raw := gene_names(adata.raw, options))
    ):
        return pd.Series(_gene(adata.raw.X, raw, key))

    columns = list(adata.obs.columns)
    close = get_close_matches(key, [str(name) for name in (*columns, *genes)])
    hint = f" Similar names: {close}." if close else ""
    msg = f"{key!r} is not a gene, a colour or a column of `obs` (found {columns}).{hint}"
    raise KeyError(msg)


def _is_raw(adata: AnnData, matrix: Any) -> bool:
    first = matrix[:PROBED_CELLS]
    first = dense(first.compute() if is_dask(first) else first)
    return read_values(first, ValueHints(has_splicing(adata)), lenient=True).is_raw


def _row_totals(chunk: Any) -> NDArray:
    return row_sums(chunk[:])


def _logged(values: NDArray, matrix: Any) -> NDArray:
    totals = np.concatenate(map_chunks(_row_totals, [matrix], SERIAL, "counting"))
    return np.log1p(divide(values * np.median(totals), totals))


def _expression(adata: AnnData, layer: str | None) -> Any:
    place = find(adata, "X", *SMOOTHED, "spliced") if layer is None else find(adata, layer)
    if place is not None:
        return place.read(adata)
    where = "`X`" if layer is None else f"layer {layer!r}"
    msg = f"No expression in {where}. Pass `layer=` with one of {names(adata.layers)}."
    raise KeyError(msg)


def _gene(matrix: Any, genes: pd.Index, gene: str) -> NDArray:
    index = int(np.argmax(genes == gene))  # the first, if the name is repeated
    column = matrix[:, index : index + 1]
    if hasattr(column, "compute"):
        column = column.compute()
    return np.asarray(column.toarray() if issparse(column) else column, dtype=float).ravel()
