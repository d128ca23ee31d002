"""Write results into an AnnData, and read their flow back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from .. import __version__
from .._core.compute.arrays import rms
from .._core.compute.matrices import is_dask
from .._core.flow.cellflow import CellFlow
from .._core.flow.field import Sampling
from .guards import check_current
from .keys import (
    MIN_CELLS,
    VELOCITY,
    Keys,
    field_keys,
    first_axis,
    layout_key,
    names,
    read_column,
    read_layout,
    read_uns,
    write_column,
)
from .table import named, pack, unpack

FORMAT_VERSION = 3
ANSWERS = ("time", "cycle", "phase", "roots", "ends", "difference")
MARK = "flowartist_version"  # tells our records from anything else in `uns`


class Affine(NamedTuple):
    """A shift, turn, flip and scaling of a layout: rows times `matrix`, plus `shift`."""

    matrix: NDArray
    shift: NDArray

    def of(self, flow: CellFlow) -> tuple[NDArray, NDArray]:
        """Return the positions and arrows after it."""
        return flow.positions @ self.matrix + self.shift, flow.arrows @ self.matrix


def records(adata: AnnData) -> dict[str, Any]:
    """Return all our records in `uns`, by key."""
    return {key: value for key, value in adata.uns.items() if isinstance(value, Mapping) and MARK in value}


def read_record(adata: AnnData, key: str) -> Any:
    """Return one record, if this version can read it."""
    found = records(adata)
    key = key if key in found or f"X_{key}" not in found else f"X_{key}"
    if key not in found:
        msg = f"No FlowArtist result in `uns[{key!r}]` (found {list(found)}). Run `tl.flowartist` first."
        raise KeyError(msg)
    if (version := int(found[key]["format_version"])) > FORMAT_VERSION:
        msg = (
            f"`uns[{key!r}]` has format version {version}, newer than the version {FORMAT_VERSION} that this "
            f"flowartist_sc ({__version__}) reads. Upgrade flowartist_sc."
        )
        raise ValueError(msg)
    return read_uns(adata, key)


def record_keys(key: str, record: Mapping[str, Any]) -> Keys:
    """Return the keys under which a record's result was written."""
    return Keys(key, str(record["layout"]), str(record["vkey"]))


def writable(adata: AnnData, *, copy: bool) -> AnnData:
    """Return the object to write results into."""
    if not copy:
        return adata
    return adata.to_memory(copy=True) if adata.isbacked else adata.copy()


def check_writable(adata: AnnData, *, copy: bool) -> None:
    """Refuse, before any work is done, an object that could not take the results."""
    if not isinstance(adata, AnnData):
        msg = f"Expected an AnnData, not {type(adata).__name__}."
        raise TypeError(msg)
    if adata.is_view and adata.isbacked and not copy:
        msg = "A view of a backed file cannot hold results. Pass `copy=True`, or call `.to_memory()` on it first."
        raise ValueError(msg)


def _read_cells(adata: AnnData, keys: Keys, record: Mapping[str, Any]) -> NDArray:
    cells = named(np.asarray(adata.obsm[keys.of("cells")]))
    check_current(adata, keys, record, cells["signature"])
    return cells


def _stored_flow(adata: AnnData, keys: Keys, record: Mapping[str, Any]) -> CellFlow:
    cells = _read_cells(adata, keys, record)
    if np.isnan(cells["map_id"]).any() or len(np.unique(cells["map_id"])) > 1:
        msg = (
            f"The cells on {keys.basis!r} were not all fitted together, so their positions cannot be compared. "
            "Fit the joined object, or place one part on the other's map with `tl.project`."
        )
        raise ValueError(msg)
    confidence = read_column(adata.obs, keys.of("confidence"), "obs").to_numpy(np.float64)
    flow = unpack(cells, confidence, int(record.get("n_null_features", 0)))
    judge = record.get("judge", "counts" if np.isfinite(cells["motion"]).all() else "velocities")
    is_subset = "sampling" in record and adata.n_obs != record["n_cells"]
    return replace(flow, judge=judge, whole=Sampling(*map(float, record["sampling"])) if is_subset else None)


def _forget_answers(adata: AnnData, keys: Keys) -> None:
    """Remove what later tools read from a flow that is being replaced."""
    adata.obsm.pop(keys.of("fates"), None)
    for item in ANSWERS:
        if keys.of(item) in adata.obs.columns:
            del adata.obs[keys.of(item)]


def _forget(adata: AnnData, keys: Keys) -> None:
    """Remove a result whose layout is being replaced; its arrows would be wrong on the new one."""
    adata.obsm.pop(keys.of("arrows") if keys.of("arrows") in adata.obsm else keys.arrows, None)
    adata.obsm.pop(keys.of("cells"), None)
    adata.obsp.pop(keys.of("transitions"), None)
    _forget_answers(adata, keys)
    stale = [keys.of(item) for item in ("confidence", "speed", "novelty", "outlier")]
    adata.obs = adata.obs[[column for column in adata.obs.columns if column not in stale]].copy()
    del adata.uns[keys.record]


def _write_arrows(adata: AnnData, keys: Keys, arrows: NDArray, record: Mapping[str, Any]) -> None:
    arrows = np.pad(arrows, [(0, 0), (first_axis(keys.layout), 0)])
    read = record.get("params", {}).get("read", {}).values()
    is_wider = keys.arrows in adata.obsm and adata.obsm[keys.arrows].shape[-1] > max(arrows.shape[1], 3)
    if "model" not in record and (is_wider or f"obsm[{keys.arrows!r}]" in read):
        adata.obsm[keys.of("arrows")] = arrows
        return
    adata.obsm[keys.arrows] = arrows
    # scVelo's plots recompute and overwrite the arrows of a basis that is not listed here.
    params = read_uns(adata, f"{keys.vkey}_params", {})
    listed = [str(basis) for basis in np.ravel(params.get("embeddings", []))]
    adata.uns[f"{keys.vkey}_params"] = {**params, "embeddings": list(dict.fromkeys([*listed, keys.basis]))}


def write_flow(
    adata: AnnData,
    keys: Keys,
    flow: CellFlow,
    record: Mapping[str, Any],
    obs: Mapping[str, NDArray],
    *,
    new_layout: bool,
    signature: NDArray | None = None,
    moved: Affine | None = None,
) -> None:
    """Write the arrows, the `record`, the confidence and further `obs` columns; with `new_layout`, the positions.

    `signature` is that of the cells' velocities. `moved` leads from the map as it was fitted to the one that is shown.
    """
    positions, arrows = (flow.positions, flow.arrows) if moved is None else moved.of(flow)
    if new_layout:
        adata.obsm[keys.layout] = positions  # first, since it turns a view into an object with its own `uns`
        for key, stale in records(adata).items():
            if stale["layout"] == keys.layout or key == keys.record:
                _forget(adata, record_keys(key, stale))
    map_id = float(record.get("map_id", np.abs(flow.positions).sum()))  # projected cells keep their reference's
    adata.obsm[keys.of("cells")] = pack(flow, map_id, signature)
    if keys.record in adata.uns:
        _forget_answers(adata, keys)
    for vkey in {keys.vkey, VELOCITY} if new_layout else {keys.vkey}:
        _write_arrows(adata, replace(keys, vkey=vkey), arrows, record)
    for item, values in {"confidence": np.asarray(flow.confidence), **obs}.items():
        write_column(adata.obs, keys.of(item), values)
    adata.uns[keys.record] = {
        **record,
        "format_version": FORMAT_VERSION,
        MARK: __version__,
        "map_id": map_id,
        "layout": keys.layout,
        "vkey": keys.vkey,
        "n_cells": adata.n_obs,
        "sampling": np.array(Sampling.of(flow.positions)),
        "n_null_features": flow.evidence.n_features if flow.evidence else 0,
    }


def _record_on(adata: AnnData, layout: str, vkey: str | None) -> str | None:
    """Find the record of our arrows on a layout. A later field of the same velocities goes before the map's own."""
    found = {key: record for key, record in records(adata).items() if read_record(adata, key)["layout"] == layout}
    vkey = vkey or next((str(record["vkey"]) for record in found.values() if "model" in record), None)
    fitting = [
        key
        for key, record in found.items()
        if vkey in (None, record["vkey"]) or ("model" in record and vkey == VELOCITY)
    ]
    if len(fields := [key for key in fitting if "model" not in found[key]]) > 1:
        vkeys = [str(found[key]["vkey"]) for key in fields]
        if VELOCITY not in vkeys:
            msg = f"There are several fields on {layout!r}. Choose one with `vkey=`: {vkeys}."
            raise ValueError(msg)
        return fields[vkeys.index(VELOCITY)]
    return next(iter(fields or fitting), None)


def _movement(fitted: NDArray, layout: NDArray, keys: Keys) -> Affine | None:
    """Find how a layout was shifted, turned, flipped or rescaled since the fit; refuse one that was replaced."""
    layout = layout[:, : fitted.shape[1]]
    if np.array_equal(layout, fitted):
        return None
    then, now = fitted - fitted.mean(axis=0), layout - layout.mean(axis=0)
    matrix = np.linalg.lstsq(then, now)[0]
    if rms(then @ matrix - now) > 0.01 * rms(now):
        msg = (
            f"`obsm[{keys.layout!r}]` has changed since its arrows were learned. "
            f"Run `tl.flow_field(adata, basis={keys.basis!r})` to learn them on the new layout."
        )
        raise ValueError(msg)
    return Affine(matrix, layout.mean(axis=0) - fitted.mean(axis=0) @ matrix)


def reference_movement(reference: AnnData, keys: Keys, record: Mapping[str, Any]) -> Affine | None:
    """Find how a reference's map was moved since the fit. One without cells or layout is taken as it was fitted."""
    if keys.layout not in reference.obsm or keys.of("cells") not in reference.obsm:
        return None
    layout, fitted = read_layout(reference, keys.layout), _read_cells(reference, keys, record)["positions"]
    if len(fitted) > fitted.shape[1] + 1 or np.array_equal(layout, fitted):
        return _movement(fitted, layout, keys)
    msg = f"`obsm[{keys.layout!r}]` was moved since the fit, and {len(fitted)} cells cannot tell how. Keep more."
    raise ValueError(msg)


def _on_current_layout(flow: CellFlow, layout: NDArray, keys: Keys) -> CellFlow:
    if (moved := _movement(flow.positions, layout, keys)) is None:
        return flow
    layout, matrix = layout[:, : flow.positions.shape[1]], moved.matrix
    evidence = flow.evidence and flow.evidence.transformed(matrix / np.linalg.norm(matrix, 2))
    whole = flow.whole and flow.whole._replace(radius=flow.whole.radius * np.linalg.norm(matrix, 2))
    return replace(flow, positions=layout, arrows=flow.arrows @ matrix, evidence=evidence, whole=whole)


def _foreign_flow(adata: AnnData, keys: Keys, layout: NDArray) -> CellFlow:
    if keys.arrows not in adata.obsm:
        msg = (
            f"No arrows on {keys.basis!r}: `obsm` lacks {keys.arrows!r} (found {names(adata.obsm)}). "
            f"Run `tl.flow_field(adata, basis={keys.basis!r})`."
        )
        raise KeyError(msg)
    arrows = np.nan_to_num(np.array(adata.obsm[keys.arrows], dtype=np.float64), posinf=0, neginf=0)
    arrows = arrows[:, first_axis(keys.layout) * (arrows.shape[1] > 2) :]
    c = min(layout.shape[1], arrows.shape[1], 3)
    return CellFlow(layout[:, :c], arrows[:, :c])


def find_flow(adata: AnnData, basis: str, vkey: str | None = None) -> tuple[Keys, Mapping[str, Any]]:
    """Return the keys of the flow on a basis, and its record, which is empty if `uns` has none."""
    key = layout_key(adata, basis)
    if (name := _record_on(adata, key, vkey)) is not None:
        record = read_record(adata, name)
        return record_keys(name, record), record
    # `anndata.concat` drops `uns` but keeps the rest, and the confidence must not be lost with it.
    field = field_keys(key, vkey or VELOCITY)
    own = replace(field, record=key)
    return own if field.vkey == VELOCITY and not _has_cells(adata, field) and _has_cells(adata, own) else field, {}


def _has_cells(adata: AnnData, keys: Keys) -> bool:
    return keys.of("cells") in adata.obsm and keys.of("confidence") in adata.obs.columns


def read_flow(adata: AnnData, basis: str, vkey: str | None = None, *, as_stored: bool = False) -> CellFlow:
    """Read the cells' flow on a basis: ours if there is one, whatever scVelo has done since, or else another tool's.

    A subset of the fitted cells gets the flow of its own velocities, unless `as_stored`.
    """
    keys, record = find_flow(adata, basis, vkey)
    layout = read_layout(adata, keys.layout, 0 if record.get("format_version") == 1 else None)
    if not _has_cells(adata, keys):
        return _foreign_flow(adata, keys, layout)
    flow = _on_current_layout(_stored_flow(adata, keys, record), layout, keys)
    return flow if as_stored or adata.n_obs in (0, record.get("n_cells")) else flow.repooled()


def read_walk(adata: AnnData, basis: str, vkey: str | None) -> tuple[Keys, CellFlow, sp.csr_matrix]:
    """Read a flow of ours with its transitions, for the tools that follow it."""
    keys, flow = find_flow(adata, basis, vkey)[0], read_flow(adata, basis, vkey)
    if flow.confidence is None or keys.of("transitions") not in adata.obsp or adata.n_obs < MIN_CELLS:
        msg = (
            f"This needs {MIN_CELLS} cells with the confidence and `obsp[{keys.of('transitions')!r}]` of a fit, "
            f"which projected cells and other tools' arrows lack. Run `tl.flow_field(adata, basis={keys.basis!r})`."
        )
        raise KeyError(msg)
    transitions = adata.obsp[keys.of("transitions")]
    return keys, flow, sp.csr_matrix(transitions.compute() if is_dask(transitions) else transitions)


def read_answer(adata: AnnData, keys: Keys, item: str, tool: str) -> Any:
    """Read a column, or the table of "fates", that a later `tool` wrote."""
    key = keys.of(item)
    if key not in (adata.obsm if item == "fates" else adata.obs.columns):
        msg = f"There is no {key!r} yet. Run `tl.{tool}(adata, basis={keys.basis!r})` first."
        raise KeyError(msg)
    values = adata.obsm[key] if item == "fates" else read_column(adata.obs, key, "obs")
    return values.to_memory() if hasattr(values, "index_dim") else values


def read_history(adata: AnnData, basis: str) -> dict[str, NDArray]:
    """Read the value of each loss at every step of the training on a basis."""
    name = _record_on(adata, layout_key(adata, basis), None) or basis
    return {loss: np.asarray(values) for loss, values in read_record(adata, name)["history"].items()}
