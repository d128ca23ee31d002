"""Reading one value per cell, by name, from an object in memory, a view or a lazily opened file."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import issparse

from .._anndata.keys import names, read_column
from .._anndata.layers import SMOOTHED, find


def cell_values(adata: AnnData, key: str, *, layer: str | None, use_raw: bool | None) -> pd.Series:
    """Load an `obs` column or a gene."""
    if key in adata.obs.columns:
        return read_column(adata.obs, key, "obs")
    if use_raw and (adata.raw is None or layer is not None):
        msg = "`use_raw=True` needs `adata.raw` and no `layer`. Leave one of them out."
        raise ValueError(msg)
    may_use_raw = adata.raw is not None and layer is None and use_raw is not False
    if key in adata.var_names and not use_raw:
        return pd.Series(_gene(_expression(adata, layer), adata.var_names, key))
    if may_use_raw and key in adata.raw.var_names:
        return pd.Series(_gene(adata.raw.X, adata.raw.var_names, key))

    columns = list(adata.obs.columns)
    close = get_close_matches(key, [str(name) for name in (*columns, *adata.var_names)])
    hint = f" Similar names: {close}." if close else ""
    msg = f"`color={key!r}` is not a gene, a colour or a column of `obs` (found {columns}).{hint}"
    raise KeyError(msg)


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
