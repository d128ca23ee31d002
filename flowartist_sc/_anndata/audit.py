"""Decide whether given velocities come from splicing, and find the counts that can then judge them."""

from dataclasses import replace

from anndata import AnnData

from .._core.compute.runtime import Runtime
from .._core.velocity.audit import given_averages, own_averages
from .._core.velocity.estimate import UnusableCountsError, model_rows
from .._core.velocity.inputs import Neighborhood
from .._core.velocity.votes import Splicing, fit_splicing
from .._logging import warn
from .keys import VELOCITY, read_uns
from .layers import MULTIVELO, Place
from .pairs import find_counts, find_moments

SPLICED = {"Ms", "M_s", "spliced", "X_spliced", "mature", "X"}


def _is_kinetic(adata: AnnData, vkey: str) -> bool:
    """Whether the object says that a kinetic model was fitted. Such velocities follow the counts only loosely."""
    mode = read_uns(adata, f"{vkey}_params", {}).get("mode")
    return mode == "dynamical" or vkey == MULTIVELO or (vkey == VELOCITY and "fit_gamma" in adata.var.columns)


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

    rows = model_rows(adata.n_obs)
    given, found, is_rescaled = [velocities.read(adata)] if in_layers else [], None, False
    if smoothed:
        places |= smoothed.places
        found, held = given_averages(smoothed.read(adata), given, rows, run, counts=counts)
        is_rescaled = held.is_rescaled
    is_declared = audit or is_rescaled or _is_kinetic(adata, velocities.key)
    cause = f"{smoothed} are not counts" if smoothed and not found else ""
    if raw and found is None:
        places |= raw.places
        try:
            found = own_averages(raw.read(adata), given, rows, near, run)
        except UnusableCountsError as error:
            cause = str(error).split(", which")[0].rstrip(".")
    if found is None and cause:
        msg = f"The counts cannot check {velocities}: {cause}."
        if audit:
            raise ValueError(msg)
        warn(f"{msg} Resting cells may get lines. Add the raw counts, or pass `audit=False` if that is as meant.")

    splicing = None
    if found and (is_declared or found.explain_velocities()):
        splicing = fit_splicing(found.matrices, rows, found.samples)
    if audit and not splicing:
        msg = "`audit=True` needs enough counts in the layers 'Ms' and 'Mu', or 'spliced' and 'unspliced'."
        raise ValueError(msg)
    return splicing and replace(splicing, is_audit=True)
