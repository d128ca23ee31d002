"""Where results are stored, and how a user's keys are looked up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from .._core.compute.matrices import is_dask

NAME = "flowartist"
VELOCITY = "velocity"
MIN_CELLS = 10


@dataclass(frozen=True)
class Keys:
    """The keys of one result: its `record` in `uns`, its `layout` in `obsm`, and the `vkey` that names its arrows."""

    record: str
    layout: str
    vkey: str

    @property
    def basis(self) -> str:
        """The layout's name in plots."""
        return self.layout.removeprefix("X_")

    @property
    def arrows(self) -> str:
        """The arrows in `obsm`, where scVelo looks for them."""
        return f"{self.vkey}_{self.basis}"

    def of(self, item: str) -> str:
        """Name one of the result's columns or tables, such as "confidence" or "transitions"."""
        return f"{self.record.removeprefix('X_')}_{item}"


def check_name(key_added: object) -> None:
    """Refuse a key that files cannot store."""
    if not isinstance(key_added, str) or key_added in ("", ".", "..") or "/" in key_added:
        msg = f"`key_added` must be a name: files cannot store '/', '.' or '..' as one. Found {key_added!r}."
        raise ValueError(msg)


def map_keys(key_added: str | None, vkey: str) -> Keys:
    """Keys of a learned map; like scanpy, take `key_added` verbatim."""
    if key_added is not None:
        check_name(key_added)
    return Keys(key_added or NAME, key_added or f"X_{NAME}", vkey)


def field_keys(layout: str, vkey: str) -> Keys:
    """Keys of a field on a given layout."""
    basis = layout.removeprefix("X_")
    return Keys(f"{NAME}_{basis}" if vkey == VELOCITY else f"{NAME}_{vkey}_{basis}", layout, vkey)


def names(slot: Mapping[Any, Any]) -> list[str]:
    """List the keys of a slot; anndata 0.13 lists X among the layers, under None."""
    return [key for key in slot if key is not None]


def layout_key(adata: AnnData, basis: str) -> str:
    """Find a basis in `obsm`, with or without its leading "X_"."""
    if not isinstance(basis, str):
        msg = f"`basis` must be one name, not {basis!r}."
        raise TypeError(msg)
    for key in (basis, f"X_{basis}", basis.removeprefix("X_")):
        if key in adata.obsm:
            return key
    remedy = "Run `tl.flowartist` first" if NAME in basis else "Compute it first"
    msg = f"No basis {basis!r} in `obsm` (found {names(adata.obsm)}). {remedy}, or pass another `basis`."
    raise KeyError(msg)


def first_axis(key: str) -> int:
    """Return the column of a layout that plots begin with. The first of scanpy's diffusion map is constant."""
    return int(key.removeprefix("X_") == "diffmap")


def read_layout(adata: AnnData, key: str, first: int | None = None) -> NDArray:
    """Read coordinates from `obsm` as finite float64, from the column `first`; by default from its `first_axis`."""
    values = np.array(adata.obsm[key], dtype=np.float64)
    values = values[:, first_axis(key) if first is None else first :] if values.ndim == 2 else values
    if values.ndim != 2 or values.shape[1] < 2:
        msg = f"`obsm[{key!r}]` has shape {values.shape}, but a layout needs at least two columns."
        raise ValueError(msg)
    if (bad := ~np.isfinite(values).all(axis=1)).any():
        first = adata.obs_names[bad.argmax()]
        msg = f"`obsm[{key!r}]` is NaN or infinite in {bad.sum()} cells, first {first!r}. Remove those cells."
        raise ValueError(msg)
    return values


def read_column(frame: Any, key: str, slot: str) -> pd.Series:
    """Read a column of `obs` or `var`, also where that is not a pandas frame, as after `read_lazy`."""
    if key not in frame.columns:
        msg = f"No column {key!r} in `{slot}` (found {list(frame.columns)})."
        raise KeyError(msg)
    return frame[key] if isinstance(frame, pd.DataFrame) else frame[[key]].to_memory()[key]


def write_column(frame: Any, key: str, values: NDArray | pd.Categorical) -> None:
    """Write a column of `obs` or `var`, also where that is not a pandas frame."""
    frame[key] = values if isinstance(frame, pd.DataFrame) else (frame.index_dim, values)


def _in_memory(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _in_memory(item) for key, item in value.items()}
    return value.compute(scheduler="synchronous") if is_dask(value) else value


def read_uns(adata: AnnData, key: str, default: Any = None) -> Any:
    """Read an entry of `uns`, also where its arrays are still on disk, as after `read_lazy`."""
    return _in_memory(adata.uns.get(key, default))


def match_genes(wanted: pd.Index, available: pd.Index) -> NDArray:
    """Return the column of each wanted gene, or -1. Repeated names are matched only if the order was kept."""

    def numbered(genes: pd.Index) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([genes, genes.to_series().groupby(level=0).cumcount()])

    wanted, available = wanted.astype(str), available.astype(str)
    columns = numbered(available).get_indexer(numbered(wanted))
    if (np.diff(columns[columns >= 0]) < 0).any():
        columns[wanted.isin(available[available.duplicated()]) | wanted.duplicated(keep=False)] = -1
    return columns


def by_cell(adata: AnnData, values: Any) -> Any:
    """Put a Series that is indexed by the cells' names into their order; return anything else as it is."""
    names_match = isinstance(values, pd.Series) and values.index.is_unique and adata.obs_names.isin(values.index).all()
    return values.reindex(adata.obs_names) if names_match else values


def cell_indices(adata: AnnData, given: ArrayLike, name: str) -> NDArray:
    """Read the argument `name`, which chooses cells by their names, their positions or a mask."""
    chosen = np.atleast_1d(given)
    if chosen.dtype == bool or (len(chosen) == adata.n_obs > 2 and np.isin(chosen, (0, 1)).all()):
        chosen = np.atleast_1d(by_cell(adata, given)).astype(bool)
    if chosen.ndim != 1 or not len(chosen) or (chosen.dtype == bool and not chosen.any()):
        msg = f"`{name}` selects no cells. Pass cell names, positions in `obs` or a boolean mask, in one dimension."
        raise ValueError(msg)
    if chosen.dtype == bool:
        if len(chosen) != adata.n_obs:
            msg = f"A mask for `{name}` needs one entry for each of the {adata.n_obs} cells, not {len(chosen)}."
            raise ValueError(msg)
        return np.flatnonzero(chosen)
    if chosen.dtype.kind in "iu":
        if chosen.min() < -adata.n_obs or chosen.max() >= adata.n_obs:
            msg = f"Positions in `{name}` must lie from 0 to {adata.n_obs - 1}, not {chosen.min()} to {chosen.max()}."
            raise IndexError(msg)
        return chosen
    indices, unknown = pd.Index(adata.obs_names).get_indexer_non_unique(pd.Index(chosen))
    if len(unknown):
        msg = (
            f"No cells named {chosen[unknown][:5].tolist()}; names look like {adata.obs_names[0]!r}. "
            "To choose a group, pass a mask such as `adata.obs['clusters'] == 'Ductal'`."
        )
        raise KeyError(msg)
    return indices


def read_groups(adata: AnnData, key: str) -> pd.Categorical:
    """Read a column of `obs` as the groups that occur in it."""
    column = read_column(adata.obs, key, "obs")
    groups = pd.Categorical(column).remove_unused_categories()
    if not len(groups.categories) or (column.dtype.kind == "f" and (groups.categories % 1 != 0).any()):
        msg = f"`obs[{key!r}]` does not hold groups. Give a column of labels, such as clusters."
        raise ValueError(msg)
    return groups
