"""Velocities from tracks."""

import numpy as np
from anndata import AnnData

from .._anndata.calls import working_on
from .._anndata.features import find_matrix, read_sample, reading, result_name
from .._anndata.keys import VELOCITY
from .._anndata.store import check_writable, writable
from .._anndata.tracks import read_tracks
from .._core.compute.runtime import require_memory
from .._core.multiway.features import log_scale
from .._core.multiway.tracks import track_velocities
from .._logging import HINT, log, warn


def track_velocity(
    adata: AnnData,
    *,
    slice_key: str = "slice",
    track_key: str = "track",
    xkey: str | None = None,
    counts: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate velocities by differences along each track, for `tl.flowartist`.

    The cells of a track in one slice are averaged, and share one velocity: the slope of the parabola through that mean
    and the track's means before and after it, or of the line at either end. Tracks may skip slices, times may be
    uneven, and rows may come in any order.

    Parameters
    ----------
    adata
        Observations of entities over time, as from `pp.from_tensor`.
    slice_key
        The column of `obs` with the time: numbers, dates (counted in days), labels that differ only in a number
        ("day2", "day10"), or categories in the order of time (one unit apart).
    track_key
        The column of `obs` with the entity, such as a clone. It may have missing values.
    xkey
        The positions: "X", a layer or a key of `obsm`. By default those that `tl.flowartist` pairs with the velocities:
        `layers["Ms"]`, else `layers["spliced"]`, else `X`. Pass any other `xkey` to `tl.flowartist` too.
    counts
        Whether the positions are counts; by default their values decide, as in `tl.flowartist`. Counts are differenced
        as log(1 + x), at equal depth if they are raw, and the result is given in counts per unit of time.
    key_added
        Write to this name instead of "velocity", and pass it to `tl.flowartist` as `vkey`.
    copy
        Return a changed copy instead of writing in place.

    Returns
    -------
    `None`, or the copy. Writes:

    `layers["velocity"]`, or `obsm["velocity_pca"]` for `xkey="X_pca"`
        The velocities.
    `obs["velocity_tracked"]`
        Whether the observation's track is seen in another slice. If not, its velocity is zero.
    """
    check_writable(adata, copy=copy)
    tracks, place = read_tracks(adata, slice_key, track_key, timed=True), find_matrix(adata, xkey, "xkey")
    positions, in_obsm = place.read(adata), place.slot == "obsm"
    key = result_name(key_added, f"{VELOCITY}_{place.key.removeprefix('X_')}" if in_obsm else VELOCITY)
    if key in (place.key, "X"):
        msg = f"`key_added={key!r}` names the positions. Choose another name for the velocities."
        raise ValueError(msg)
    require_memory(
        12 * np.prod(positions.shape), f"Velocities of {place}", "Select genes first, or pass `xkey='X_pca'`."
    )
    with working_on("velocities along tracks", None) as run:
        sample, held = read_sample(adata, place, counts, np.random.default_rng(0), run)
        with reading(adata, place):
            velocities = track_velocities(positions, tracks, log_scale(sample, held), run)

    slot = "obsm" if in_obsm else "layers"
    if key in getattr(adata, slot) and f"{key}_tracked" not in adata.obs.columns and not copy:
        warn(f"Replacing `{slot}[{key!r}]`, which did not come from tracks. Pass `key_added` to keep both.")
    target = writable(adata, copy=copy)
    getattr(target, slot)[key] = velocities
    target.obs[f"{key}_tracked"] = tracks.followed()
    if f"{key}_genes" in target.var.columns:  # scVelo's choice of genes was about the velocities just replaced
        del target.var[f"{key}_genes"]
    log(HINT, f"    added {slot}[{key!r}], obs['{key}_tracked']")
    return target if copy else None
