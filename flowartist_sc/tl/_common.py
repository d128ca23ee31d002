"""What every tool does before its own work: check, read and prepare."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.read import Request, Source, naming_bad_values, read_source
from .._checks import RandomState, make_generator
from .._core.dataset import Prepared, prepare
from .._core.neighbors import distinct_rows
from .._core.runtime import Runtime, require_memory, runtime
from .._core.settings import MAP_OPTIONS, Settings
from .._logging import INFO, log, progress_bar

LIBRARIES = ("flowartist-sc", "anndata", "numpy", "scipy", "torch")


@dataclass(frozen=True)
class Job:
    """A prepared dataset, and what is needed to go on with it."""

    source: Source
    prepared: Prepared
    rng: np.random.Generator
    run: Runtime
    params: dict[str, Any]

    def used(self, options: Collection[str]) -> dict[str, Any]:
        """Return the parameters, without those of the method's options that are not among these."""
        return {name: value for name, value in self.params.items() if name in options or name not in MAP_OPTIONS}


@contextmanager
def working_on(title: str, device: object) -> Iterator[Runtime]:
    """Set up the runtime, and log the start and the time taken."""
    log(INFO, f"computing {title}")
    start = time.perf_counter()
    with runtime(device, progress_bar) as run:
        yield run
    log(INFO, f"    finished ({time.perf_counter() - start:.1f} s)")


def _resolved(
    adata: AnnData, request: Request, settings: Settings, source: Source, prepared: Prepared
) -> dict[str, Any]:
    """Return the parameters as they were actually used, in types that h5ad and zarr can store."""
    space = prepared.space
    params = {
        **asdict(replace(request, gene_subset=None).as_integrated(adata)),
        "vkey": source.places["velocities"].key if "velocities" in source.places else request.vkey,
        "xkey": source.places["positions"].key,
        "read": {role: str(place).strip("`") for role, place in source.places.items()},
        "versions": {name: version(name) for name in LIBRARIES},
        **asdict(settings),
        "gene_subset": None if request.gene_subset is None else source.chosen_genes(),
        "counts": prepared.kind == "counts",
        "estimated_velocities": source.estimated,
        "audited": source.judge == "audit",
        "n_velocity_genes": len(prepared.reductions["flow"].columns),
        "n_duplicate_cells": len(space.points) - len(distinct_rows(space.points)[0]),
        "n_neighbors": space.walk.graph.neighbors.shape[1],
        "repulsion": settings.repulsion_for(len(space.points)),
        "phase_weight": space.phase_weight,
        "beta": space.walk.beta,
        "sigma": space.walk.sigma,
    }
    return {name: value for name, value in params.items() if value is not None}


@contextmanager
def job_for(
    title: str, adata: AnnData, request: Request, settings: Settings, random_state: RandomState, device: object
) -> Iterator[Job]:
    """Read and prepare the data."""
    raised = ", ".join(f"`{name}={getattr(settings, name)}`" for name in settings.raised_sizes())
    remedy = f"Lower {raised}." if raised else "Use fewer cells, and place the rest with `tl.project`."
    require_memory(settings.peak_bytes(adata.n_obs), f"{adata.n_obs:,} cells", remedy)
    rng = make_generator(random_state)
    with working_on(title, device) as run:
        source = read_source(adata, request, run)
        with naming_bad_values(adata, source.places, source.genes, counts_guessed=not source.estimated):
            prepared = prepare(source.dataset, settings, rng, run)
        params = _resolved(adata, request, settings, source, prepared)
        if isinstance(random_state, Integral):
            params["random_state"] = random_state
        kind, n_genes, n_duplicates = prepared.kind, params["n_velocity_genes"], params["n_duplicate_cells"]
        log(INFO, f"    positions are {kind}; {n_genes} features have velocities; {n_duplicates} cells are duplicates")
        yield Job(source, prepared, rng, run, params)
