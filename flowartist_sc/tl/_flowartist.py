"""Learn a map with its field, or a field alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch  # ahead of our own modules: its import inspects all that are loaded, and can crawl when deeply nested
from anndata import AnnData
from numpy.typing import NDArray

from .._anndata.guards import check_free, witness
from .._anndata.keys import NAME, VELOCITY, Keys, field_keys, layout_key, map_keys, read_layout
from .._anndata.model import model_to_dict
from .._anndata.read import Request
from .._anndata.store import check_writable, writable, write_flow
from .._checks import RandomState
from .._core.fit import Fit, fit_field_on, fit_map
from .._core.settings import FIELD_OPTIONS, MAP_OPTIONS, settings_for
from .._logging import HINT, WARNING, log
from ._common import Job, job_for


def _write(adata: AnnData, keys: Keys, job: Job, fit: Fit, params: dict[str, Any], *, copy: bool) -> AnnData | None:
    space = job.prepared.space
    record = {
        "params": job.used(MAP_OPTIONS if fit.model else FIELD_OPTIONS) | params,
        "history": fit.history,
        "judge": job.source.judge,
    }
    if fit.model is not None:
        record["model"] = model_to_dict(fit.model, job.source)
    record |= witness(job.source, job.prepared.reductions["flow"].columns)
    signature = space.parts["signature"] if "witness" in record else None
    transitions, target = fit.walk.matrix(), writable(adata, copy=copy)
    write_flow(
        target,
        keys,
        fit.flow,
        record,
        {"speed": space.parts["speed"]},
        new_layout=fit.model is not None,
        signature=signature,
    )
    target.obsp[keys.of("transitions")] = transitions
    if objection := replace(fit.flow, judge=job.source.judge).objection():
        log(WARNING, f"WARNING: {objection}")
    added = f"obsm[{keys.layout!r}], " * (fit.model is not None) + f"obsm[{keys.arrows!r}]"
    log(
        HINT,
        f"    added {added}, obs[{keys.of('confidence')!r}], obsp[{keys.of('transitions')!r}], uns[{keys.record!r}]",
    )
    return target if copy else None


def flowartist(
    adata: AnnData,
    *,
    vkey: str = VELOCITY,
    xkey: str | None = None,
    use_rep: str | Literal[False] | None = None,
    neighbors_key: str | None = None,
    gene_subset: str | Sequence[Any] | NDArray | None = None,
    counts: bool | None = None,
    audit: bool | None = None,
    n_neighbors: int | None = None,
    n_components: int = 2,
    preset: Literal["default", "paper"] = "default",
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: str | torch.device | None = None,
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Learn a map of the cells and a vector field on it, together.

    Without velocities, they are estimated from the counts in private, as by `tl.velocity`.

    Parameters
    ----------
    adata
        Cells with velocities, or with counts to estimate them from. Layers may be dense, sparse or dask arrays.
    vkey
        The velocities, in `layers` or `obsm`. The default also finds those of other estimators, under their names.
    xkey
        The positions whose rate of change the velocities are, in the same slot, or "X". By default the layer that the
        estimator pairs with them, such as `Ms`.
    use_rep
        A representation in `obsm`, such as "X_harmony", that decides who is near whom. By default the one that the
        object's own neighbours were computed on, unless that is the PCA; `False` ignores it.
    neighbors_key
        A neighbour graph in `uns`, such as BBKNN's, that decides who is near whom.
    gene_subset
        The genes whose velocities count: names, a mask or a column of `var`. By default those the estimator flags.
    counts
        Whether the positions are counts, to be compared on a log scale. By default their values tell.
    audit
        Whether the spliced and unspliced counts must confirm given velocities for a line to be drawn. By default they
        must if the velocities were estimated from splicing.
    n_neighbors
        Number of neighbours of each cell: 30, or 200 in the paper preset.
    n_components
        Dimensions of the map: 2 or 3.
    preset
        "paper" is the method as printed by MacDonald et al.
    key_added
        Write to `obsm[key_added]` and `uns[key_added]`, and begin the other keys with it.
    random_state
        Seed or generator. The same seed gives the same arrays.
    device
        A torch device, such as "cuda". By default the CPU.
    copy
        Return a changed copy instead of writing to `adata`.
    **options
        The method's own options, such as `n_steps` or `beta`, which override the preset: see docs/method.md.

    Returns
    -------
    `None`, or the copy. Nothing is written unless everything succeeds:

    `obsm["X_flowartist"]`
        The map, with its long axis horizontal and the net flow to the right.
    `obsm["velocity_flowartist"]`
        The field at each cell, also under `f"{vkey}_flowartist"`. Its length is not speed.
    `obs["flowartist_confidence"]`
        From 0 to 1: how far the counts, or else the cell's own velocity, support its arrow against chance.
    `obs["flowartist_speed"]`
        Length of the velocity in gene space.
    `obsp["flowartist_transitions"]`
        The directed random walk, from before the embedding.
    `obsm["flowartist_cells"]`, `uns["flowartist"]`
        What plots and `tl.project` need; the parameters used, and the history of the losses.
    """
    check_writable(adata, copy=copy)
    keys = map_keys(key_added, vkey)
    check_free(adata, NAME, keys.record, obsm=keys.layout, reads=(vkey, xkey, use_rep))
    if (twin := ({keys.basis, f"X_{keys.basis}"} - {keys.layout}).pop()) in adata.obsm:
        msg = f"`obsm[{twin!r}]` is already the basis {keys.basis!r}. Choose another `key_added`."
        raise ValueError(msg)
    options |= {} if n_neighbors is None else {"n_neighbors": n_neighbors}
    settings = settings_for(preset, {"n_components": n_components, **options})
    request = Request(vkey, xkey, use_rep, neighbors_key, gene_subset, counts, audit)
    with job_for("FlowArtist map", adata, request, settings, random_state, device) as job:
        fit = fit_map(job.prepared, settings, job.rng, job.run)
    return _write(adata, keys, job, fit, {"preset": preset, "n_steps": len(fit.history["distance"])}, copy=copy)


def flow_field(
    adata: AnnData,
    basis: str = "umap",
    *,
    vkey: str = VELOCITY,
    xkey: str | None = None,
    use_rep: str | Literal[False] | None = None,
    neighbors_key: str | None = None,
    gene_subset: str | Sequence[Any] | NDArray | None = None,
    counts: bool | None = None,
    audit: bool | None = None,
    n_neighbors: int = 30,
    n_components: int | None = None,
    random_state: RandomState = 0,
    device: str | torch.device | None = None,
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Learn only the field, on a layout that you already have.

    This replaces scVelo's `velocity_graph` and `velocity_embedding`.

    Parameters
    ----------
    adata
        As for `tl.flowartist`.
    basis
        The layout in `obsm`, with or without its leading "X_", in any units. It stays as it is.
    n_components
        How many of its columns to use: 2 or 3. By default all of a 3-D layout, and otherwise the first two.
    vkey, xkey, use_rep, neighbors_key, gene_subset, counts, audit, n_neighbors, random_state, device, copy
        As for `tl.flowartist`.
    **options
        Those of `tl.flowartist` that set the walk, and `n_frequencies`.

    Returns
    -------
    `None`, or the copy. Writes the arrows to `obsm[f"{vkey}_{basis}"]`, and the other results of `tl.flowartist` under
    keys that begin with `f"flowartist_{basis}"`, such as `obs["flowartist_umap_confidence"]`. If the first
    key holds the velocities themselves, or more columns than are drawn, it stays, and the arrows go to
    `obsm[f"flowartist_{basis}_arrows"]`.
    """
    check_writable(adata, copy=copy)
    keys = field_keys(layout_key(adata, basis), vkey)
    check_free(adata, NAME, keys.record)
    layout = read_layout(adata, keys.layout)
    n_components = n_components or (3 if layout.shape[1] == 3 else 2)
    settings = settings_for(
        "default", {"n_neighbors": n_neighbors, "n_components": n_components, **options}, FIELD_OPTIONS
    )
    if layout.shape[1] < n_components or (len(layout) and not np.ptp(layout[:, :n_components], axis=0).any()):
        msg = f"`obsm[{keys.layout!r}]` must spread the cells over {n_components} columns."
        raise ValueError(msg)
    request = Request(vkey, xkey, use_rep, neighbors_key, gene_subset, counts, audit)
    with job_for(f"flow on {keys.basis!r}", adata, request, settings, random_state, device) as job:
        fit = fit_field_on(layout[:, :n_components], job.prepared, settings, job.rng, job.run)
    return _write(adata, keys, job, fit, {}, copy=copy)
