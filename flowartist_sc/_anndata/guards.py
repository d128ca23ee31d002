"""What a tool may write, and whether a result still belongs to its object."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._core.compute.arrays import unit
from .._core.compute.matrices import dense, is_dask
from .._core.expression.signature import signature, witness_genes
from .keys import Keys, match_genes
from .layers import Place

WITNESS_CELLS = 256

# What only one tool's records hold, in every release: the tool, a key of the record or else of its "params".
SIGNATURES = {
    "flowartist": "flowartist_version",
    "flow_diffmap": "eigenvalues",
    "two_step_diffmap": "second_step",
    "multislice": "intraslice_knn",
    "coupled_trees": "standardize",
}


def _author(record: Any) -> str | None:
    if not isinstance(record, Mapping) or not isinstance(params := record.get("params"), Mapping):
        return None
    return next((tool for tool, key in SIGNATURES.items() if key in record or key in params), None)


def check_free(adata: AnnData, tool: str, record: str, *, reads: Collection[Any] = (), **slots: str) -> None:
    """Refuse, before any work is done, to replace anything but an earlier result of the same `tool`.

    The tool is to write `uns[record]` and one key in each of the `slots`, and `reads` some keys.
    """
    author = _author(adata.uns.get(record))
    taken = [f"uns[{record!r}]"] * (record in adata.uns and author != tool)
    others = {str(value.get("layout", key)) for key, value in adata.uns.items() if key != record and _author(value)}
    for slot, key in slots.items():
        # A default key is ours even if `uns` was lost, as it is in `anndata.concat`.
        is_ours = (
            author == tool or record in (tool, "two_step", "coupled") or f"{key.removeprefix('X_')}_cells" in adata.obsm
        )
        is_input = key in reads or key.removeprefix("X_") in reads
        exists = key in (getattr(adata, slot).columns if slot == "obs" else getattr(adata, slot))
        taken += [f"{slot}[{key!r}]"] * (exists and (is_input or not is_ours or (key in others and author != tool)))
    if taken:
        msg = f"`{taken[0]}` holds something else, which would be lost. Choose another `key_added`."
        raise ValueError(msg)


def witness(place: Place | None, genes: pd.Index | None, columns: NDArray) -> dict[str, Any]:
    """Name the velocities behind the cells' signature, so that a change in them can be noticed."""
    columns = witness_genes(columns)
    if place is None or (genes is not None and genes.duplicated(keep=False)[columns].any()):
        return {}
    named = columns if genes is None else np.asarray(genes[columns], dtype=object)
    return {"witness": {"slot": place.slot, "key": place.key, "genes": named}}


def has_changed(adata: AnnData, place: Place, genes: NDArray, stored: NDArray) -> bool:
    """Whether a matrix no longer has the `stored` signature of these `genes`. It may have lost cells or genes."""
    if place.key not in getattr(adata, place.slot):
        return False
    matrix, rows = place.read(adata), np.flatnonzero(np.isfinite(stored))
    columns = genes if place.slot == "obsm" else match_genes(pd.Index(genes.astype(object)), adata.var_names)
    if not len(rows) or columns.min() < 0 or columns.max() >= matrix.shape[1]:
        return False
    # Evenly spaced rows would touch every chunk on disk.
    rows = rows[:WITNESS_CELLS] if is_dask(matrix) else rows[:: 1 + len(rows) // WITNESS_CELLS]
    now = signature(dense(matrix[rows].compute() if is_dask(matrix) else matrix[rows]), columns)
    return bool(np.linalg.norm(unit(now) - unit(stored[rows])) > 0.02)


def check_current(adata: AnnData, keys: Keys, record: Mapping[str, Any], stored: NDArray) -> None:
    """Refuse a result whose velocities have changed since."""
    if not (noted := record.get("witness")):
        return
    place = Place(str(noted["slot"]), str(noted["key"]))
    if has_changed(adata, place, np.asarray(noted["genes"]), stored):
        msg = (
            f"{place} has changed since the arrows on {keys.basis!r} were learned. Run `tl.flow_field(adata, "
            f"basis={keys.basis!r})` to learn them again on this layout, or `tl.flowartist` for a new map."
        )
        raise ValueError(msg)
