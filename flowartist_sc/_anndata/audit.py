"""Decide whether given velocities come from splicing, and find the counts that can then judge them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import divide, dot, norm, sample_rows
from .._core.blocks import take_rows
from .._core.matrices import Matrix
from .._core.motion import Splicing, fit_splicing
from .._core.projection import check_values
from .._core.resting import FITTING_CELLS
from .._core.runtime import Runtime
from .._logging import warn
from .keys import VELOCITY, read_uns
from .layers import MULTIVELO, Place
from .pairs import Pair, find_counts, find_moments
from .splicing import (
    SEED,
    Neighborhood,
    UnusableCountsError,
    averages,
    averaging_neighbors,
    pair_values,
    reduce_spliced,
    select_genes,
    some_genes,
)

MIN_CORRELATION = 0.4  # steady-state estimates have 1, and a simulation's true velocities about 0.1
SPLICED = {"Ms", "M_s", "spliced", "X_spliced", "mature", "X"}
ROLES = ("spliced", "unspliced")


class Averages(NamedTuple):
    """Both `matrices` of averages in molecules, on some `genes`; and a `sample` of them and of the velocities."""

    matrices: list[Matrix]
    genes: NDArray
    sample: dict[str, NDArray]


def _is_kinetic(adata: AnnData, vkey: str) -> bool:
    """Whether the object says that a kinetic model was fitted. Such velocities follow the counts only loosely."""
    mode = read_uns(adata, f"{vkey}_params", {}).get("mode")
    return mode == "dynamical" or vkey == MULTIVELO or (vkey == VELOCITY and "fit_gamma" in adata.var.columns)


def follows_unspliced(velocities: NDArray, spliced: NDArray, unspliced: NDArray) -> bool:
    """Whether the typical gene's velocity rises and falls with its unspliced counts, at equal spliced counts."""
    tables = (np.nan_to_num(m, posinf=0, neginf=0).T for m in (velocities, spliced, unspliced))
    velocities, spliced, unspliced = (m - m.mean(axis=1, keepdims=True) for m in tables)
    velocities, unspliced = (
        m - divide(dot(m, spliced), dot(spliced, spliced))[:, None] * spliced for m in (velocities, unspliced)
    )
    sizes = norm(velocities) * norm(unspliced)
    correlations = dot(velocities, unspliced)[sizes > 0] / sizes[sizes > 0]
    return bool(len(correlations) and np.median(np.abs(correlations)) > MIN_CORRELATION)


def _given_averages(
    adata: AnnData, pair: Pair, given: dict[str, Matrix], rows: NDArray, run: Runtime, counts: bool | None
) -> tuple[Averages | None, bool]:
    """Read the object's averages, unless they are not counts; and say whether veloVI has rescaled them."""
    matrices, genes = [place.read(adata) for place in pair.places.values()], np.arange(adata.n_vars)
    sample = take_rows({**dict(zip(ROLES, matrices, strict=True)), **given}, rows, run)
    values = pair_values(adata, pair, [sample[role] for role in ROLES], rows, run, counts=counts)
    if any(found.kind != "counts" for found in values):
        return None, values[0].is_rescaled
    for index, (role, found) in enumerate(zip(ROLES, values, strict=True)):
        check_values(role, sample[role], genes, rows, counts=True)
        if found.molecule != 1:
            matrices[index] = some_genes(matrices[index], genes, 1 / found.molecule)
            sample[role] = sample[role] / np.float32(found.molecule)
    return Averages(matrices, genes, sample), False


def _own_averages(
    adata: AnnData, pair: Pair, given: dict[str, Matrix], rows: NDArray, near: Neighborhood, run: Runtime
) -> Averages:
    selection = select_genes(adata, pair, run)
    graph = averaging_neighbors(reduce_spliced(selection, run).parts["unsmoothed"], near, run)
    matrices = averages(selection, selection.genes, graph, run)
    return Averages(matrices, selection.genes, take_rows(dict(zip(ROLES, matrices, strict=True)) | given, rows, run))


def find_audit(
    adata: AnnData,
    places: dict[str, Place],
    near: Neighborhood,
    run: Runtime,
    *,
    audit: bool | None,
    counts: bool | None,
) -> Splicing | None:
    """Return the counts that must confirm the velocities in `places`, if any. `audit` overrides the guess."""
    velocities, smoothed, raw = places["velocities"], find_moments(adata), find_counts(adata)
    in_layers = velocities.slot == "layers"
    could_be = in_layers and places["positions"].key in SPLICED and "true" not in velocities.key.lower()
    if not (could_be if audit is None else audit):
        return None

    rows = sample_rows(adata.n_obs, FITTING_CELLS, np.random.default_rng(SEED))
    given, found, is_rescaled = {"velocities": velocities.read(adata)} if in_layers else {}, None, False
    if smoothed:
        places |= smoothed.places
        found, is_rescaled = _given_averages(adata, smoothed, given, rows, run, counts)
    is_declared = audit or is_rescaled or _is_kinetic(adata, velocities.key)
    cause = f"{smoothed} are not counts" if smoothed and not found else ""
    if raw and found is None:
        places |= raw.places
        try:
            found = _own_averages(adata, raw, given, rows, near, run)
        except UnusableCountsError as error:
            cause = str(error).split(", which")[0].rstrip(".")
    if found is None and cause:
        msg = f"The counts cannot check {velocities}: {cause}."
        if audit:
            raise ValueError(msg)
        warn(f"{msg} Resting cells may get lines. Add the raw counts, or pass `audit=False` if that is as meant.")

    splicing = None
    if found:
        few = {role: values[::4] for role, values in found.sample.items()}
        if is_declared or follows_unspliced(few["velocities"][:, found.genes], few["spliced"], few["unspliced"]):
            splicing = fit_splicing(found.matrices[0], found.matrices[1], rows, found.sample)
    if audit and not splicing:
        msg = "`audit=True` needs enough counts in the layers 'Ms' and 'Mu', or 'spliced' and 'unspliced'."
        raise ValueError(msg)
    return splicing and replace(splicing, is_audit=True)
