"""Open a file without loading its matrices, and save a result beside them."""

import errno
import io
import os
import shutil
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anndata
import h5py
import zarr
from anndata import AnnData

from .._core.compute.arrays import row_slices

ANNOTATIONS = ("obs", "var", "obsm", "obsp", "uns")
RESULTS = ("obs", "obsm", "obsp", "uns")


def _on_disk(element: Any) -> Any:
    """Return a matrix whose rows are read when they are needed. Those of a CSC matrix can only be read all at once."""
    if (encoding := element.attrs.get("encoding-type")) == "array":
        return element
    return anndata.io.sparse_dataset(element) if encoding == "csr_matrix" else anndata.io.read_elem(element)


def read_whole(path: Path) -> AnnData:
    """Load a file."""
    adata = getattr(anndata.io, f"read_{path.suffix.lower()[1:]}")(path)
    # Files from SeuratDisk are read with their index as a column too, under a name that anndata cannot write.
    for frame in (adata.obs, adata.var, *([] if adata.raw is None else [adata.raw.var])):
        if "_index" in frame.columns:
            frame.index = frame.pop("_index").astype(str).rename(None)
    return adata


def open_cells(path: Path, files: ExitStack) -> AnnData | None:
    """Load the annotations, and leave `X` and the layers on disk; `None` for loom, SeuratDisk and old anndata."""
    if (suffix := path.suffix.lower()) == ".loom":
        return None
    root: Any = files.enter_context(h5py.File(path)) if suffix == ".h5ad" else zarr.open_group(path, mode="r")
    frames = (root[slot] for slot in ("obs", "var", "raw/var") if slot in root)
    if root.attrs.get("encoding-type") != "anndata" or any(
        "_index" in frame.attrs.get("column-order", ["_index"]) for frame in frames
    ):
        return None
    layers = {key: _on_disk(root["layers"][key]) for key in root.get("layers", ())}
    annotations = {slot: anndata.io.read_elem(root[slot]) for slot in ANNOTATIONS if slot in root}
    return AnnData(_on_disk(root["X"]) if "X" in root else None, layers=layers, **annotations)


def _in_memory(elements: dict[str, Any]) -> io.BytesIO:
    """Build an HDF5 file in memory: HDF5 can crash when the disk fills, where Python raises an error."""
    with anndata.settings.override(allow_write_nullable_strings=True), h5py.File(buffer := io.BytesIO(), "w") as file:
        for key, element in elements.items():
            anndata.io.write_elem(file, key, element)
    return buffer


def write_whole(adata: AnnData, target: Path) -> None:
    """Save an object that is in memory."""
    adata.strings_to_categoricals()
    target.write_bytes(_in_memory({"/": adata}).getbuffer())


def _copy_in_blocks(source: Any, target: h5py.Group, skipped: Collection[str] = ()) -> None:
    """Copy a zarr group. Tables and text go through anndata, whose encodings of them differ between the formats."""
    target.attrs.update(source.attrs)
    for key in set(source) - set(skipped):
        element = source[key]
        if isinstance(element, zarr.Array) and element.ndim and element.dtype.kind in "fiub":
            copy = target.create_dataset(key, element.shape, element.dtype)
            copy.attrs.update(element.attrs)
            for rows in row_slices(element.shape[0], element.chunks[0]):
                copy[rows] = element[rows]
        elif element.attrs.get("encoding-type") in ("dict", "raw", "csr_matrix", "csc_matrix"):
            _copy_in_blocks(element, target.create_group(key))
        else:
            with h5py.File(_in_memory({key: anndata.io.read_elem(element)})) as encoded:
                encoded.copy(key, target)


def write_beside(adata: AnnData, source: Path, target: Path) -> None:
    """Copy the `source` that `open_cells` opened, with the results of `adata` in place of its annotations."""
    results = _in_memory({slot: adata.obs if slot == "obs" else dict(getattr(adata, slot)) for slot in RESULTS})
    store = zarr.open_group(source, mode="r") if source.is_dir() else None
    if store is None:
        shutil.copyfile(source, target)
    arrays = [] if store is None else [each for _, each in store.members(None) if isinstance(each, zarr.Array)]
    # A full disk must show here, not within HDF5.
    if results.getbuffer().nbytes + sum(each.nbytes for each in arrays) > shutil.disk_usage(target.parent).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with h5py.File(target, "a") as file, h5py.File(results) as new:
        if store is not None:
            _copy_in_blocks(store, file, RESULTS)
        for slot in RESULTS:
            file.pop(slot, None)
            new.copy(slot, file)
