"""What every tool does around its own work: check the memory, set up threads, read, and note what was used."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._checks import RandomState
from .._core.compute.blocks import take_rows
from .._core.compute.runtime import Runtime, require_memory
from .._core.compute.threads import runtime
from .._core.flow.cells import CellGraph
from .._core.graph.neighbors import distinct_rows
from .._core.settings import Settings
from .._core.velocity.estimate import estimate, sampled_rows, select_genes
from .._logging import INFO, log, progress_bar
from .errors import naming_bad_values
from .keys import NAME
from .pairs import find_pair
from .read import InputKeys, LoadedData, load_data, read_neighborhood
from .store import read_record, records

LIBRARIES = ("flowartist-sc", "anndata", "numpy", "scipy", "torch")


@contextmanager
def working_on(title: str, device: object) -> Iterator[Runtime]:
    """Set up the runtime, and log the start and the time taken."""
    log(INFO, f"computing {title}")
    start = time.perf_counter()
    with runtime(device, progress_bar) as run:
        yield run
    log(INFO, f"    finished ({time.perf_counter() - start:.1f} s)")


@contextmanager
def working_with(
    title: str, adata: AnnData, keys: InputKeys, settings: Settings, device: object
) -> Iterator[tuple[LoadedData, Runtime]]:
    """Find the data, and name any bad value that the method meets in them."""
    raised = ", ".join(f"`{name}={getattr(settings, name)}`" for name in settings.raised_sizes())
    remedy = f"Lower {raised}." if raised else "Use fewer cells, and place the rest with `tl.project`."
    require_memory(settings.peak_bytes(adata.n_obs), f"{adata.n_obs:,} cells", remedy)
    with working_on(title, device) as run:
        loaded = load_data(adata, keys, run)
        with naming_bad_values(adata, loaded.places, loaded.genes, counts_guessed=not loaded.estimated):
            yield loaded, run


def phase_portraits(adata: AnnData, genes: list[str]) -> tuple[NDArray, ...]:
    """Return some cells, their spliced and unspliced averages (cells, genes), and each gene's ratio and background."""
    near, places = read_neighborhood(adata, InputKeys())
    counts = (pair := find_pair(adata, near)).read(adata)
    with working_on("phase portraits", None) as run, naming_bad_values(adata, places | pair.places, adata.var_names):
        selection, splicing, *_ = estimate(
            counts, select_genes(counts, run, wanted=adata.var_names.isin(genes)), near, run
        )
        model, cells = splicing.model, sampled_rows(adata.n_obs)
        modelled = adata.var_names[selection.genes[model.genes]]
        if lacking := [gene for gene in genes if gene not in modelled]:
            msg = f"The genes {lacking} are not in `var_names`, or have too few counts to be modelled. Leave them out."
            raise KeyError(msg)
        columns, (spliced, unspliced) = (
            [np.argmax(modelled == gene) for gene in genes],
            take_rows(splicing.matrices, cells, run),
        )
        remainder = model.remainder(spliced, unspliced)
    unspliced = (remainder.expected + remainder.values * remainder.noise)[:, columns]
    return cells, spliced[:, model.genes[columns]], unspliced, model.ratio[columns], model.background[columns]


def fitted_input_keys(adata: AnnData, key: str, inputs: dict[str, Any]) -> InputKeys:
    """Read the data as the stored fit did, if there is one, except where `inputs` says otherwise."""
    if key == NAME and key not in records(adata):
        return InputKeys(**inputs)
    stored = InputKeys.from_params(read_record(adata, key)["params"])
    if inputs.keys() & {"vkey", "xkey"}:
        stored = InputKeys(use_rep=stored.use_rep, neighbors_key=stored.neighbors_key)
    if inputs.keys() & {"use_rep", "neighbors_key"}:
        stored = replace(stored, use_rep=None, neighbors_key=None)
    return replace(stored, **inputs)


def input_params(adata: AnnData, keys: InputKeys, loaded: LoadedData, random_state: RandomState) -> dict[str, Any]:
    """Return what was read, in types that h5ad and zarr can store."""
    params = {
        **asdict(replace(keys, gene_subset=None).as_integrated(adata)),
        "vkey": loaded.places["velocities"].key if "velocities" in loaded.places else keys.vkey,
        "xkey": loaded.places["positions"].key,
        "read": {role: str(place).strip("`") for role, place in loaded.places.items()},
        "versions": {name: version(name) for name in LIBRARIES},
        "gene_subset": None if keys.gene_subset is None else loaded.chosen_genes(),
        "estimated_velocities": loaded.estimated,
        "audited": loaded.judge == "audit",
        "random_state": random_state if isinstance(random_state, Integral) else None,
    }
    return {name: value for name, value in params.items() if value is not None}


def method_params(settings: Settings, used: Collection[str], cell_graph: CellGraph) -> dict[str, Any]:
    """Return the options that a tool `used`, with the values that were estimated, and what it found in the data."""
    space, walk, kind = cell_graph.space, cell_graph.walk, cell_graph.components.kind
    n_cells, n_neighbors = walk.graph.neighbors.shape
    estimated = {
        "n_neighbors": n_neighbors,
        "repulsion": settings.repulsion_for(n_cells),
        "phase_weight": space.phase_weight,
    }
    options = asdict(settings) | estimated | {"beta": walk.beta, "sigma": walk.sigma}
    n_genes, n_duplicates = (
        len(cell_graph.components.flow_reduction.columns),
        n_cells - len(distinct_rows(space.points)[0]),
    )
    log(INFO, f"    positions are {kind}; {n_genes} features have velocities; {n_duplicates} cells are duplicates")
    found = {"counts": kind == "counts", "n_velocity_genes": n_genes, "n_duplicate_cells": n_duplicates}
    return {name: options[name] for name in used if options[name] is not None} | found
