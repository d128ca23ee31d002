"""Read what users of the R package VeloSim save: a folder of tables, or the whole result as `.rds`."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ._common import assemble
from ._r_tables import Table, read_table
from ._velosim_labels import LABEL_PATTERN, align_labels

# Each part's name in the R result, followed by the other file names that VeloSim's vignettes give it.
_NAMES = {
    "spliced": ("counts_s", "spliced_counts"),
    "unspliced": ("counts_u", "unspliced_counts"),
    "true_velocity": ("velocity", "true_velo"),
    "pseudotime": ("cell_time", "pseudo_time"),
    "branch": ("backbone",),
}
_REQUIRED = ("spliced", "unspliced", "pseudotime")
_LAYERS = ("spliced", "unspliced", "true_velocity")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def read_velosim(path: str | os.PathLike[str]) -> AnnData:
    """Read the output of the R package VeloSim.

    Parameters
    ----------
    path
        An `.rds` file of the simulator's result, or a folder of `.csv`, `.tsv` or `.txt` tables with genes as rows:
        `counts_s` (or `spliced_counts`), `counts_u` (or `unspliced_counts`), `pseudo_time` (or `cell_time`) and,
        optionally, `velocity` (or `true_velo`) and `backbone`. An `.rds` file in a folder is read only if there are
        no tables.

    Returns
    -------
    Cells by genes, with `X` and `layers["spliced"]`, `layers["unspliced"]`, `obs["pseudotime"]` and, if they were
    saved, `layers["true_velocity"]` and `obs["branch"]`. `uns["velosim"]["source"]` is the name of what was read.

    Warns
    -----
    UserWarning
        If the labels and times of a cycle-tree had to be corrected. `obs["cell_time"]` then has the times as saved.

    Raises
    ------
    FileNotFoundError
        If `path` or a required table is missing.
    ValueError
        If a file is malformed or the parts do not fit together.
    """
    path = Path(path).expanduser()
    if not path.exists():
        msg = f"No such file or folder: {path}"
        raise FileNotFoundError(msg)
    parts = _read_folder(path) if path.is_dir() else _read_rds(path)
    _check_parts(parts)
    matrices = {key: parts[key] for key in _LAYERS if key in parts}
    vectors = [table for key, table in parts.items() if key not in _LAYERS]
    gene_names = _shared_names("genes", {table.source: table.row_names for table in matrices.values()})
    cell_names = _shared_names(
        "cells",
        {table.source: table.column_names for table in matrices.values()}
        | {table.source: table.row_names for table in vectors},
    )

    saved_time = parts["pseudotime"].values.ravel()
    branch, time = None, saved_time
    if "branch" in parts:
        branch, time = align_labels(parts["branch"].values.ravel(), saved_time, source=parts["branch"].source)
    layers = {key: table.values.T for key, table in matrices.items()}
    adata = assemble(layers, x_layer="spliced", pseudotime=time, branch=branch)
    if time is not saved_time:
        adata.obs["cell_time"] = saved_time
    if gene_names:
        adata.var_names = gene_names
    if cell_names:
        adata.obs_names = cell_names
    adata.uns["velosim"] = {"source": path.resolve().name}
    return adata


def _read_folder(folder: Path) -> dict[str, Table]:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    tables = {
        key: [file for file in files if file.stem.lower() in names and file.suffix.lower() in _TABLE_SUFFIXES]
        for key, names in _NAMES.items()
    }
    results = [file for file in files if file.suffix.lower() == ".rds"]
    if results and not any(tables.values()):
        return _read_rds(_only(results))
    for key in _REQUIRED:
        if not tables[key]:
            found = [entry.name for entry in sorted(folder.iterdir())]
            msg = f"{folder} has no table {' or '.join(_NAMES[key])} ({', '.join(_TABLE_SUFFIXES)}); found {found}."
            raise FileNotFoundError(msg)
    return {
        key: read_table(_only(candidates), text_pattern=LABEL_PATTERN if key == "branch" else None)
        for key, candidates in tables.items()
        if candidates
    }


def _only(files: list[Path]) -> Path:
    if len(files) > 1:
        msg = f"Cannot choose between {' and '.join(map(str, files))}. Keep one run per folder."
        raise ValueError(msg)
    return files[0]


def _read_rds(path: Path) -> dict[str, Table]:
    import rdata  # brings in xarray, which nothing else here needs

    if path.suffix.lower() != ".rds":
        msg = f"{path} is neither an .rds file nor a folder. To read tables, pass the folder that holds them."
        raise ValueError(msg)
    try:
        with warnings.catch_warnings(action="ignore"):  # about R classes in parts that we do not use
            result = rdata.read_rds(path)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # a damaged file fails anywhere in the parser, with any type
        msg = f"Cannot read {path}: it is damaged or was not written by R's saveRDS() ({error!r})."
        raise ValueError(msg) from error
    found = [str(name) for name in result] if isinstance(result, dict) else []
    if missing := [_NAMES[key][0] for key in _REQUIRED if _NAMES[key][0] not in found]:
        msg = f"{path} is not a VeloSim result: it lacks {missing} (found {found or type(result).__name__})."
        raise ValueError(msg)
    return {
        key: _as_table(result[name], f"`{name}` of {path}", str if key == "branch" else float)
        for key, (name, *_) in _NAMES.items()
        if name in found
    }


def _as_table(value: Any, source: str, dtype: type) -> Table:
    """Convert an R vector, matrix or data frame."""
    try:
        # A matrix with dimnames arrives as an xarray; pandas turns the masked NAs of an integer matrix into NaN.
        frame = pd.DataFrame(value.to_pandas() if hasattr(value, "to_pandas") else value)
        values = frame.to_numpy(dtype=dtype)
    except (TypeError, ValueError) as error:
        msg = f"{source} is not a plain vector or matrix: {error}"
        raise ValueError(msg) from error
    rows, columns = (None if axis.dtype.kind == "i" else list(map(str, axis)) for axis in frame.axes)
    return Table(source, values, rows, columns)


def _check_parts(parts: dict[str, Table]) -> None:
    spliced = parts["spliced"]
    for key, (source, values, *_) in parts.items():
        if key in _LAYERS and values.shape != spliced.values.shape:
            msg = f"{source} has shape {values.shape} but {spliced.source} has {spliced.values.shape}."
            raise ValueError(msg)
        if key not in _LAYERS and values.shape[1] != 1:
            msg = f"{source} must have one column, with a row for each cell, but has {values.shape[1]}."
            raise ValueError(msg)
        if key == "branch":
            if unknown := [str(label) for label in np.unique(values) if not re.fullmatch(LABEL_PATTERN, label)]:
                msg = f"{source} holds {unknown[0]!r}, where VeloSim writes 'cycle' or an edge such as '5_6'."
                raise ValueError(msg)
        elif not np.isfinite(values).all():
            msg = f"{source} holds missing or infinite values."
            raise ValueError(msg)
        elif key != "true_velocity" and (values < 0).any():
            msg = f"{source} holds negative values, which amounts and times cannot be."
            raise ValueError(msg)
    (n_genes, n_cells), time = spliced.values.shape, parts["pseudotime"]
    if np.array_equal(time.values.ravel(), np.arange(len(time.values)) + 1) and len(time.values) > 2:
        msg = f"{time.source} holds only the row numbers 1, 2, 3, ...; its column of times is missing."
        raise ValueError(msg)
    if len(time.values) != n_cells:
        hint = "Genes must be rows and cells columns." if len(time.values) == n_genes else "Are they from one run?"
        msg = f"{time.source} has {len(time.values)} cells but {spliced.source} has {n_cells} columns. {hint}"
        raise ValueError(msg)


def _shared_names(what: str, names_by_source: dict[str, list[str] | None]) -> list[str] | None:
    """Return the names that the user gave to genes or cells, if any; all parts that have names must agree."""
    named = [(source, names) for source, names in names_by_source.items() if names]
    for source, names in named[1:]:
        if names != named[0][1]:
            msg = f"{source} and {named[0][0]} name different {what}, or list them in a different order."
            raise ValueError(msg)
    return named[0][1] if named else None
