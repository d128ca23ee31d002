"""Write our estimate of the velocities in the form that scVelo and CellRank read, and know it again."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._core.compute.arrays import edge_matrix
from .._core.compute.blocks import materialized, take_rows
from .._core.compute.matrices import Derived, Matrix, OnDemand, dense, some_genes
from .._core.compute.runtime import Runtime, require_memory
from .._core.compute.tasks import needs_dask
from .._core.expression.signature import signature, witness_genes
from .._core.graph.edges import Graph
from .._core.velocity.estimate import Estimate
from .guards import has_changed
from .keys import read_uns, write_column
from .layers import Place
from .pairs import Pair, find_counts, find_labelled, find_moments

MODE = "flowartist"  # marks our estimate in `uns[f"{vkey}_params"]`
PER_GENE = ("genes", "ratio", "background")


class EstimateKeys(NamedTuple):
    """The layers of the `velocities`, and of the `spliced` and `unspliced` averages."""

    velocities: str
    spliced: str
    unspliced: str


def intact_layers(adata: AnnData, vkey: str) -> set[str]:
    """Name the layers that `tl.velocity` wrote under `vkey`, and that nobody has replaced since."""
    params = read_uns(adata, f"{vkey}_params", {})
    if params.get("mode") != MODE:
        return set()
    written, genes = [str(key) for key in params["written"]], np.asarray(params["witness_genes"])
    if f"{vkey}_signature" not in adata.obsm:
        return set(written)
    signatures = zip(written, np.asarray(adata.obsm[f"{vkey}_signature"]).T, strict=True)
    return {key for key, stored in signatures if not has_changed(adata, Place("layers", key), genes, stored)}


def stored_pairs(adata: AnnData, vkey: str) -> tuple[Pair, Pair] | None:
    """Return the source and the averages of an estimate that `tl.velocity` stored, if the object still has them."""
    params, intact = read_uns(adata, f"{vkey}_params", {}), intact_layers(adata, vkey)
    if not intact or len(intact) < len(params["written"]):
        return None
    smoothed = find_moments(adata, ((str(params["xkey"]), str(params["ukey"])),))
    counts = find_counts(adata) or find_labelled(adata) if len(intact) > 1 else None
    return smoothed and (counts or smoothed, smoothed)


def stored_integration(adata: AnnData, vkey: str) -> dict[str, Any]:
    """Return the `use_rep` or `neighbors_key` that a stored estimate was made with, if the object still has it."""
    params = read_uns(adata, f"{vkey}_params", {})
    chosen = {key: params[key] for key in ("use_rep", "neighbors_key") if key in params and params.get("mode") == MODE}
    known = {False, *adata.obsm, *(key.removeprefix("X_") for key in adata.obsm), *adata.uns}
    return {key: value for key, value in chosen.items() if value in known}


def estimate_keys(adata: AnnData, key: str, pair: Pair) -> EstimateKeys:
    """Choose the layers to write, before any work is done. Only an earlier estimate of ours may be replaced."""
    ours = intact_layers(adata, key)
    taken = [f"layers[{key!r}]"] * (key in adata.layers or key in ("X", "Ms", "Mu"))
    taken += [f"var[{column!r}]" for item in PER_GENE if (column := f"{key}_{item}") in adata.var.columns]
    if taken and key not in ours:
        msg = (
            f"`{taken[0]}` holds something else, which would be lost. Choose another `key_added`, such as "
            "'flowartist_velocity', and pass it to later calls as `vkey`."
        )
        raise ValueError(msg)
    if pair.smoothed:
        return EstimateKeys(key, pair.spliced[0].key, pair.unspliced.key)
    for prefix in ("", f"{key}_"):
        names = f"{prefix}Ms", f"{prefix}Mu"
        if all(name in ours or name not in adata.layers for name in names):
            return EstimateKeys(key, *names)
    msg = f"The layers {list(names)} hold something else, which would be lost. Choose another `key_added`."
    raise ValueError(msg)


def _among_all_genes(genes: NDArray, n_genes: int, values: Matrix) -> NDArray:
    spread = np.zeros((values.shape[0], n_genes), np.float32)
    spread[:, genes] = dense(values)
    return spread


def estimated_layers(adata: AnnData, keys: EstimateKeys, found: Estimate, run: Runtime) -> dict[str, Matrix]:
    """Compute the layers for all genes of the object. They are dask arrays if the counts are."""
    selection, n_genes = found.selection, adata.n_vars
    if not needs_dask(*selection.spliced.terms):
        n_bytes = adata.n_obs * n_genes * (4 if found.graph is None else 16)
        require_memory(n_bytes, f"Dense layers of {n_genes:,} genes", "Keep fewer genes, or use dask layers.")
    splicing = found.splicing
    layers: dict[str, Matrix] = {}
    if found.graph is not None:
        smoothed = splicing.matrices
        if len(selection.genes) < n_genes or isinstance(splicing.spliced, OnDemand):
            smoothed = selection.averages(np.arange(n_genes), found.graph, run, whole=True)
            spliced, unspliced = (some_genes([matrix], selection.genes) for matrix in smoothed)
            splicing = replace(splicing, spliced=spliced, unspliced=unspliced)
        layers |= {keys.spliced: smoothed[0], keys.unspliced: smoothed[1]}
    spread = partial(_among_all_genes, selection.genes, n_genes)
    layers = {keys.velocities: Derived(spread, [splicing.velocities], n_genes), **layers}
    return {key: materialized(layer, run, "writing layers") for key, layer in layers.items()}


def _witnesses(found: Estimate) -> NDArray:
    return witness_genes(found.selection.genes[found.splicing.model.genes])


def layer_signatures(found: Estimate, layers: Mapping[str, Matrix], run: Runtime) -> NDArray:
    """Return (n, layers) checksums for the cells that the model was fitted to, and NaN for the rest."""
    rows, genes = found.splicing.fitted, _witnesses(found)
    signatures = np.full((len(found.selection.spliced.total), len(layers)), np.nan)
    few = take_rows([layer[:, genes] for layer in layers.values()], rows, run)
    signatures[rows] = np.column_stack([signature(values, np.arange(len(genes))) for values in few])
    return signatures


def _write_neighbors(adata: AnnData, graph: Graph) -> None:
    names = {"connectivities_key": "connectivities", "distances_key": "distances"}
    if "neighbors" in adata.uns or any(name in adata.obsp for name in names.values()):
        return
    adata.obsp["distances"] = edge_matrix(graph.neighbors, graph.lengths.astype(np.float64))
    adata.obsp["connectivities"] = (graph.matrix() + graph.matrix().T) / 2
    adata.uns["neighbors"] = {**names, "params": {"n_neighbors": graph.neighbors.shape[1] + 1, "method": MODE}}


def write_estimate(
    adata: AnnData,
    keys: EstimateKeys,
    found: Estimate,
    layers: Mapping[str, Matrix],
    signatures: NDArray,
    params: Mapping[str, Any],
) -> None:
    """Write the `layers` with their `signatures`, each gene's line at rest, any neighbours, and the `params`."""
    for key, layer in layers.items():
        adata.layers[key] = layer
    adata.obsm[f"{keys.velocities}_signature"] = signatures
    model = found.splicing.model
    genes = found.selection.genes[model.genes]
    columns = {"genes": np.zeros(adata.n_vars, bool), **{name: np.full(adata.n_vars, np.nan) for name in PER_GENE[1:]}}
    for (name, column), values in zip(columns.items(), (True, model.ratio, model.background), strict=True):
        column[genes] = values
        write_column(adata.var, f"{keys.velocities}_{name}", column)
    if isinstance(found.graph, Graph):
        _write_neighbors(adata, found.graph)
    adata.uns[f"{keys.velocities}_params"] = {
        "mode": MODE,
        "xkey": keys.spliced,
        "ukey": keys.unspliced,
        "written": np.array(list(layers), dtype=object),
        "witness_genes": np.asarray(adata.var_names[_witnesses(found)], dtype=object),
        **{name: value for name, value in params.items() if value is not None},
    }
