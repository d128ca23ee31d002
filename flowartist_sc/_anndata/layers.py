"""Which layers hold positions, velocities and counts, by the habits of the tools that write them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import check_choice
from .._core.expression.values import ValueHints
from .keys import VELOCITY, names, read_column, read_uns

SMOOTHED = ("Ms", "M_s")
# The positions of a velocity that is not of spliced counts, from the smoothed to the raw.
POSITIONS_OF = {
    "velocity_T": ("M_t", "X_total", "total"),
    "velocity_U": ("M_u", "X_unspliced", "unspliced"),
    "velocity_N": ("M_n", "X_new", "new"),
    "velocity_u": ("Mu", "unspliced"),
    "velo_u": ("Mu", "unspliced"),
    "velo_chrom": ("ATAC", "Mc"),
}
UNSMOOTHED_OF = {
    "Ms": ("spliced", "mature", "X"),
    "M_s": ("X_spliced", "spliced", "X"),
    "M_t": ("X_total", "total", "X"),
    "M_total": ("total", "X"),
    "Mu": ("unspliced", "nascent"),
    "M_u": ("X_unspliced", "unspliced"),
    "M_n": ("X_new", "new"),
}
AVERAGES = set(UNSMOOTHED_OF)
SPLICING = {"Mu", "M_u", "M_n", "M_total", "unspliced", "nascent", "new"}
MULTIVELO = "velo_s"
DYNAMO_VELOCITIES = ("velocity_S", "velocity_T", "velocity_U", "velocity_N")
DYNAMO_FLAGS = ("use_for_transition", "use_for_dynamics")
NOT_INTEGRATED = {"X", "pca", "diffmap", "umap", "tsne", "spatial", "flowartist", "flow_diffmap"}


@dataclass(frozen=True)
class Place:
    """A matrix in an AnnData: `X`, or a `key` of "layers" or "obsm"."""

    slot: str
    key: str = "X"

    def __str__(self) -> str:
        return "`X`" if self.slot == "X" else f"`{self.slot}[{self.key!r}]`"

    def read(self, adata: AnnData) -> Any:
        """Return the matrix as it is stored, without loading or copying it."""
        matrix = adata.X if self.slot == "X" else getattr(adata, self.slot)[self.key]
        matrix = matrix.to_memory() if hasattr(matrix, "index_dim") else matrix  # a frame from `read_lazy`
        if isinstance(matrix, pd.DataFrame):
            numeric = all(pd.api.types.is_numeric_dtype(dtype) for dtype in matrix.dtypes)
            matrix = matrix.to_numpy(np.float64, na_value=np.nan) if numeric else matrix.to_numpy()
        if matrix.dtype.kind not in "fiub" or len(matrix.shape) != 2 or not matrix.shape[1]:
            msg = f"{self} must be a table of numbers, but has type {matrix.dtype} and shape {matrix.shape}."
            raise ValueError(msg)
        return matrix


def _has_x(adata: AnnData) -> bool:
    try:
        return adata.X is not None
    except KeyError:  # what a backed or lazy h5ad file without one raises
        return False


def find(adata: AnnData, *keys: str, slot: str = "layers") -> Place | None:
    """Return the first of `keys` that the slot has; "X" stands for `X`."""
    for key in keys:
        if key in getattr(adata, slot):
            return Place(slot, key)
        if key == "X" and _has_x(adata):
            return Place("X")
    return None


def inventory(adata: AnnData) -> str:
    """Say what the object holds, for an error."""
    return f"found layers {names(adata.layers)} and obsm {names(adata.obsm)}"


def _dynamos_velocities(adata: AnnData) -> Place | None:
    """With labelling, dynamo draws the velocity of total RNA."""
    dynamics = read_uns(adata, "dynamics", {})
    is_labelled = isinstance(dynamics, Mapping) and dynamics.get("NTR_vel", dynamics.get("has_labeling", False))
    return find(adata, *DYNAMO_VELOCITIES[:2][:: -1 if is_labelled else 1])


def _other_velocities(adata: AnnData) -> Place | None:
    """Find a layer that an estimator has marked as velocities, by a choice of genes or by its parameters."""

    def is_marked(key: str) -> bool:
        params = adata.uns.get(f"{key}_params")
        return f"{key}_genes" in adata.var.columns or (
            isinstance(params, Mapping) and set(params) - {"embeddings"} != set()
        )

    marked = [key for key in names(adata.layers) if is_marked(key)]
    if MULTIVELO in marked:  # it marks the velocities of chromatin and of unspliced counts too
        marked = [key for key in marked if key == MULTIVELO or not key.startswith("velo_")]
    if len(marked) > 1:
        msg = f"The layers {marked} all hold velocities. Choose one with `vkey=`."
        raise ValueError(msg)
    return find(adata, *marked)


def find_integration(adata: AnnData) -> dict[str, Any]:
    """Return the `use_rep` or `neighbors_key` that keeps batches together, if the object's neighbours were made so."""
    entry = adata.uns.get("neighbors")
    params = entry.get("params") if isinstance(entry, Mapping) else None
    if not isinstance(params, Mapping):
        return {}
    use_rep = str(params.get("use_rep", "X"))
    is_integrated = "bbknn" in params or use_rep.removeprefix("X_") not in NOT_INTEGRATED
    if "bbknn" not in params and is_integrated and use_rep in adata.obsm:
        return {"use_rep": use_rep}
    has_graph = entry.get("connectivities_key", "connectivities") in adata.obsp
    return {"neighbors_key": "neighbors"} if is_integrated and has_graph else {}


def find_velocities(adata: AnnData, vkey: str, xkey: str | None) -> Place | None:
    """Find the velocities; under the default `vkey`, also under other names. `None` means that there are none."""
    if xkey in adata.obsm and xkey not in adata.layers:
        found = find(adata, vkey, f"{vkey}_{str(xkey).removeprefix('X_')}", slot="obsm")
        if found is None:
            msg = f"The positions {xkey!r} are in `obsm`, so `vkey` must name velocities there ({inventory(adata)})."
            raise KeyError(msg)
        return found
    found = find(adata, vkey) or find(adata, vkey, slot="obsm")
    if found is None and vkey != VELOCITY:
        msg = f"No velocities {vkey!r} ({inventory(adata)}). Pass one of these as `vkey`."
        raise KeyError(msg)
    return found or _dynamos_velocities(adata) or _other_velocities(adata)


def _usual_positions(adata: AnnData, vkey: str) -> tuple[str, ...]:
    if vkey == "velocity_S":
        return "M_s", "Ms", "X_spliced", "spliced", "X"
    # TFvelo models total RNA, and may leave scVelo's averages beside its own.
    is_scvelos = read_uns(adata, f"{vkey}_params", {}).get("mode") in ("deterministic", "stochastic")
    smoothed = (*SMOOTHED, "M_total") if is_scvelos else ("M_total", *SMOOTHED)
    return *smoothed, "M_t", "spliced", "X"


def find_positions(adata: AnnData, velocities: Place, xkey: str | None) -> Place:
    """Find the values whose rate of change the velocities are."""
    if xkey is not None:
        candidates: tuple[str, ...] = (xkey,)
    elif velocities.slot == "obsm":
        basis = velocities.key.removeprefix(f"{VELOCITY}_")
        candidates = (f"X_{basis}", *[basis] * (basis != velocities.key), "X")
    else:
        candidates = POSITIONS_OF.get(velocities.key) or _usual_positions(adata, velocities.key)
    found = find(adata, *candidates, slot=velocities.slot)
    if found is None:
        msg = (
            f"No positions {list(dict.fromkeys(candidates))} to go with {velocities} ({inventory(adata)}). Pass `xkey`."
        )
        raise KeyError(msg)
    if (shape := found.read(adata).shape) != (expected := velocities.read(adata).shape):
        msg = f"{found} has shape {shape} but {velocities} has {expected}. Pass the matching positions as `xkey`."
        raise ValueError(msg)
    return found


def find_unsmoothed(adata: AnnData, positions: Place) -> Place | None:
    """Find the expression that smoothed positions were averaged from."""
    if positions.slot != "layers" or positions.key not in UNSMOOTHED_OF:
        return None
    return find(adata, *UNSMOOTHED_OF[positions.key])


def has_splicing(adata: AnnData) -> bool:
    """Whether splicing layers vouch that the object holds RNA counts."""
    return not SPLICING.isdisjoint(adata.layers)


def value_hints(adata: AnnData, place: Place, counts: bool | None) -> ValueHints:
    """Say what is known of a matrix. `counts` is the user's word; without it, `obsm` is not taken for counts."""
    check_choice("counts", counts, (True, False, None))
    if place.slot == "obsm":
        return ValueHints(counts=bool(counts))
    return ValueHints(has_splicing(adata), counts, place.key in AVERAGES)


def find_representation(adata: AnnData, use_rep: str) -> Place:
    """Find `use_rep` in `obsm`."""
    if place := find(adata, use_rep, f"X_{use_rep}", slot="obsm"):
        return place
    remedy = "Compute it, as `sc.pp.pca` does, or pass another `use_rep`"
    msg = f"No representation {use_rep!r} in `obsm` (found {names(adata.obsm)}). {remedy}."
    raise KeyError(msg)


def flagged_genes(adata: AnnData, *columns: str) -> NDArray:
    """Read the first of the `var` columns that exists, however its truth values were saved; with none, all genes."""
    for column in columns:
        if column in adata.var.columns:
            flags = read_column(adata.var, column, "var").astype(str).str.lower().isin(["true", "1", "1.0"]).to_numpy()
            if not flags.any():
                msg = f"`var[{column!r}]` selects no gene. Remove the column, or choose genes with `gene_subset`."
                raise ValueError(msg)
            return flags
    return np.ones(adata.n_vars, dtype=bool)


def velocity_genes(adata: AnnData, velocities: Place) -> NDArray:
    """Mark the genes that the estimator vouches for."""
    dynamo = DYNAMO_FLAGS if velocities.key in DYNAMO_VELOCITIES else ()
    return flagged_genes(adata, f"{velocities.key}_genes", *dynamo)
