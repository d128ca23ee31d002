"""Decide whether given velocities come from splicing, and find the counts that can then judge them."""

from dataclasses import replace

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._core.arrays import divide, dot, sample_rows
from .._core.blocks import take_rows
from .._core.motion import Splicing, fit_splicing
from .._core.projection import check_values
from .._core.resting import FITTING_CELLS
from .._core.runtime import Runtime
from .keys import VELOCITY, read_uns
from .layers import Place
from .pairs import Pair, find_counts, find_moments
from .splicing import SEED, Neighborhood, averages, averaging_neighbors, reduce_spliced, select_genes

MIN_CORRELATION = 0.4  # steady-state estimates have 1, and a simulation's true velocities about 0.1
SPLICED = {"Ms", "M_s", "spliced", "X_spliced", "mature", "X"}
KINETIC_MODELS = ("velo_s",)  # MultiVelo


def _is_rescaled(sample: NDArray) -> bool:
    """Whether each gene was scaled to run from 0 to 1, as veloVI does."""
    return bool(np.nanmax(sample) <= 1.001 and np.nanmedian(np.nanmax(sample, axis=0)) > 0.5)


def _is_kinetic(adata: AnnData, vkey: str) -> bool:
    """Whether the object says that a kinetic model was fitted. Such velocities follow the counts only loosely."""
    mode = read_uns(adata, f"{vkey}_params", {}).get("mode")
    return mode == "dynamical" or vkey in KINETIC_MODELS or (vkey == VELOCITY and "fit_gamma" in adata.var.columns)


def follows_unspliced(velocities: NDArray, spliced: NDArray, unspliced: NDArray) -> bool:
    """Whether the typical gene's velocity rises and falls with its unspliced counts, at equal spliced counts."""
    velocities, spliced, unspliced = ((m - m.mean(axis=0)).T for m in (np.nan_to_num(velocities), spliced, unspliced))
    velocities, unspliced = (
        m - divide(dot(m, spliced), dot(spliced, spliced))[:, None] * spliced for m in (velocities, unspliced)
    )
    sizes = np.sqrt(dot(velocities, velocities)) * np.sqrt(dot(unspliced, unspliced))
    correlations = dot(velocities, unspliced)[sizes > 0] / sizes[sizes > 0]
    return bool(len(correlations) and np.median(np.abs(correlations)) > MIN_CORRELATION)


def _own_averages(adata: AnnData, counts: Pair, near: Neighborhood, run: Runtime) -> tuple[list, NDArray]:
    selection = select_genes(adata, counts, run)
    graph = averaging_neighbors(reduce_spliced(selection, run).parts["unsmoothed"], near, run)
    return averages(selection.totals, selection.genes, graph, run), selection.genes


def find_audit(
    adata: AnnData, places: dict[str, Place], near: Neighborhood, run: Runtime, *, audit: bool | None
) -> Splicing | None:
    """Return the counts that must confirm the velocities in `places`, if any. `audit` overrides the guess."""
    velocities, pair = places["velocities"], find_moments(adata) or find_counts(adata)
    could_be = (
        velocities.slot == "layers" and places["positions"].key in SPLICED and "true" not in velocities.key.lower()
    )
    if audit and pair is None:
        msg = "`audit=True` needs the layers 'Ms' and 'Mu', or 'spliced' and 'unspliced'."
        raise KeyError(msg)
    if pair is None or not (could_be if audit is None else audit):
        return None

    places |= pair.places
    rows = sample_rows(adata.n_obs, FITTING_CELLS, np.random.default_rng(SEED))
    given = {"velocities": velocities.read(adata)} if velocities.slot == "layers" else {}
    smoothed, genes = [place.read(adata) for place in pair.places.values()], np.arange(adata.n_vars)
    is_declared = bool(audit) or _is_kinetic(adata, velocities.key)
    if pair.smoothed:
        sample = take_rows({"spliced": smoothed[0], "unspliced": smoothed[1], **given}, rows, run)
        if _is_rescaled(sample["spliced"]):
            is_declared, pair = True, find_counts(adata)
            if pair is None:
                return None
            places |= pair.places
    if not pair.smoothed:
        smoothed, genes = _own_averages(adata, pair, near, run)
        sample = take_rows({"spliced": smoothed[0], "unspliced": smoothed[1], **given}, rows, run)

    spliced, unspliced = sample["spliced"], sample["unspliced"]
    if not (is_declared or follows_unspliced(sample["velocities"][::4, genes], spliced[::4], unspliced[::4])):
        return None
    for role in ("spliced", "unspliced"):
        check_values(role, sample[role], np.arange(len(genes)), rows, counts=True)
    splicing = fit_splicing(smoothed[0], smoothed[1], rows, sample)
    return splicing and replace(splicing, is_audit=True)
