"""Write our estimate of the velocities in the form that scVelo and CellRank read."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import edge_matrix
from .._core.blocks import materialized, take_rows
from .._core.matrices import Derived, Matrix, dense, n_rows
from .._core.neighbors import Graph
from .._core.runtime import Runtime, require_memory
from .._core.signature import signature, witness_genes
from .._core.tasks import needs_dask
from .estimate import MODE, Estimate, intact_layers
from .keys import write_column
from .pairs import Pair
from .splicing import averages, averaging_graph

PER_GENE = ("genes", "ratio", "background")


class EstimateKeys(NamedTuple):
    """The layers of the `velocities`, and of the `spliced` and `unspliced` averages."""

    velocities: str
    spliced: str
    unspliced: str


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
    if not needs_dask(found.velocities):
        n_bytes = adata.n_obs * n_genes * (4 if selection.pair.smoothed else 16)
        require_memory(n_bytes, f"Dense layers of {n_genes:,} genes", "Keep fewer genes, or use dask layers.")
    spread = partial(_among_all_genes, selection.genes, n_genes)
    layers = {keys.velocities: Derived(spread, {"values": found.velocities}, n_genes)}
    if found.graph is not None:
        smoothed = list(found.splicing.matrices.values())
        if len(selection.genes) < n_genes:
            smoothed = averages(selection, np.arange(n_genes), found.graph, run)
        layers |= {keys.spliced: smoothed[0], keys.unspliced: smoothed[1]}
    return {key: materialized(layer, run, "writing layers") for key, layer in layers.items()}


def _witnesses(found: Estimate) -> NDArray:
    return witness_genes(found.selection.genes[found.splicing.model.genes])


def layer_signatures(found: Estimate, layers: Mapping[str, Matrix], run: Runtime) -> NDArray:
    """Return (n, layers) checksums for the cells that the model was fitted to, and NaN for the rest."""
    rows, genes = found.splicing.fitted, _witnesses(found)
    signatures = np.full((n_rows(layers), len(layers)), np.nan)
    few = take_rows({key: layer[:, genes] for key, layer in layers.items()}, rows, run)
    signatures[rows] = np.column_stack([signature(values, np.arange(len(genes))) for values in few.values()])
    return signatures


def _write_neighbors(adata: AnnData, graph: Graph) -> None:
    names = {"connectivities_key": "connectivities", "distances_key": "distances"}
    if "neighbors" in adata.uns or any(name in adata.obsp for name in names.values()):
        return
    adata.obsp["distances"] = edge_matrix(graph.neighbors, graph.lengths.astype(np.float64))
    adata.obsp["connectivities"] = averaging_graph(graph) / 2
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
