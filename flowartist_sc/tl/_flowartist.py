"""Learn a map with its field, or a field alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from anndata import AnnData
from numpy.typing import NDArray

from .._anndata.calls import input_params, method_params, working_with
from .._anndata.guards import check_free, witness
from .._anndata.keys import NAME, VELOCITY, Keys, field_keys, layout_key, map_keys, read_layout
from .._anndata.model import model_to_dict
from .._anndata.read import InputKeys, LoadedData
from .._anndata.store import check_writable, writable, write_flow
from .._checks import RandomState, make_generator
from .._core.method import LearnedFlow, learn_field, learn_map
from .._core.settings import FIELD_OPTIONS, MAP_OPTIONS, settings_for
from .._logging import HINT, WARNING, log


def _write(
    adata: AnnData, keys: Keys, loaded: LoadedData, learned: LearnedFlow, params: dict[str, Any], *, copy: bool
) -> AnnData | None:
    flow, cell_graph, history, model = learned
    record = {"params": params, "history": history, "judge": loaded.judge}
    record |= {"model": model_to_dict(model, loaded)} if model else {}
    record |= witness(loaded.places.get("velocities"), loaded.genes, cell_graph.components.flow_reduction.columns)
    _, _, speed, signature = cell_graph.components.flow
    transitions, target = cell_graph.walk.matrix(), writable(adata, copy=copy)
    checked = signature if "witness" in record else None
    write_flow(target, keys, flow, record, {"speed": speed}, new_layout=model is not None, signature=checked)
    target.obsp[keys.of("transitions")] = transitions
    if objection := replace(flow, judge=loaded.judge).objection():
        log(WARNING, f"WARNING: {objection}")
    added = f"obsm[{keys.layout!r}], " * bool(model) + f"obsm[{keys.arrows!r}], obs[{keys.of('confidence')!r}]"
    log(HINT, f"    added {added}, obsp[{keys.of('transitions')!r}], uns[{keys.record!r}]")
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
    balance_genes: bool | None = None,
    unsmoothed_weight: float | None = None,
    phase_weight: float | None = None,
    kernel: Literal["adaptive", "fixed"] | None = None,
    beta: float | None = None,
    sigma: float | None = None,
    shared_neighbors: bool | None = None,
    renormalize: bool | None = None,
    layout_beta_share: float | None = None,
    n_eigenvectors: int | None = None,
    time_weight: float | None = None,
    bridge_gaps: bool | None = None,
    cycle_weight: float | None = None,
    graph_input: bool | None = None,
    n_frequencies: int | None = None,
    distances: Literal["geodesic", "diffusion"] | None = None,
    stress: Literal["relative", "raw"] | None = None,
    flow_loss: Literal["plain", "contrastive"] | None = None,
    n_flow_neighbors: int | None = None,
    distance_weight: float | None = None,
    flow_weight: float | None = None,
    smoothness_weight: float | None = None,
    neighbor_weight: float | None = None,
    repulsion: float | None = None,
    clearance_weight: float | None = None,
    ring_weight: float | None = None,
    continuity_weight: float | None = None,
    n_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    anneal: bool | None = None,
    finish_field: bool | None = None,
) -> AnnData | None:
    """Learn a map of the cells and a vector field on it, together.

    Without velocities, they are estimated from the counts in private, as by `tl.velocity`. The other parameters
    are the method's own options: `None` takes the preset's value.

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

    Other Parameters
    ----------------
    balance_genes
        Weigh down genes whose velocity is large for their spread.
    unsmoothed_weight
        Weight of the unsmoothed expression beside the smoothed, in finding neighbours.
    phase_weight
        Weight of the velocity's direction in finding neighbours. By default it is estimated.
    kernel
        Whether Eq. 3 has a bandwidth for each cell and unit velocities, or is as printed.
    beta, sigma
        Weight of direction, and bandwidth, in Eq. 3. By default they are estimated.
    shared_neighbors
        Weigh down edges whose ends share few neighbours.
    renormalize
        Take the eigenvectors of the random walk on P_sd, not those of P_sd itself.
    layout_beta_share
        Share of `beta` in the walk that the map follows.
    n_eigenvectors
        Size of the diffusion map.
    time_weight
        Stretch the map along the flow's time.
    bridge_gaps
        Keep the pieces of a trajectory in order across unsampled stretches.
    cycle_weight
        Enlarge a cycle that lies beneath larger variation.
    graph_input
        Let xi read the diffusion map, and start from classical scaling.
    n_frequencies
        Fourier features of psi; with 0 it reads the position itself.
    distances
        D_manifold in Eq. 4.
    stress
        Eq. 4 with a free scale and near pairs weighted up, or as printed.
    flow_loss
        Eq. 5, or the paper's alternative to it.
    n_flow_neighbors
        Take this many of a cell's likeliest next cells; with 0, draw one from the walk.
    distance_weight, flow_weight, smoothness_weight
        Weights of Eq. 4, of Eq. 5, and of the paper's Laplacian penalty on the field.
    neighbor_weight, repulsion
        Weight of the loss that keeps neighbourhoods, and the share of its repulsion.
    clearance_weight, ring_weight, continuity_weight
        Weights of the losses that keep streams apart, cycles open and trajectories whole.
    n_steps, batch_size
        Training steps, by default after the data's size and shape, and cells in each.
    learning_rate
        Adam's highest learning rate.
    anneal
        Let the learning rate rise briefly, and then fall to zero.
    finish_field
        Finish psi on the cells' drift.
    """
    settings = settings_for(preset, {name: value for name, value in locals().items() if name in MAP_OPTIONS})
    check_writable(adata, copy=copy)
    keys = map_keys(key_added, vkey)
    check_free(adata, NAME, keys.record, obsm=keys.layout, reads=(vkey, xkey, use_rep))
    if (twin := ({keys.basis, f"X_{keys.basis}"} - {keys.layout}).pop()) in adata.obsm:
        msg = f"`obsm[{twin!r}]` is already the basis {keys.basis!r}. Choose another `key_added`."
        raise ValueError(msg)
    inputs, rng = (
        InputKeys(vkey, xkey, use_rep, neighbors_key, gene_subset, counts, audit),
        make_generator(random_state),
    )
    with working_with("FlowArtist map", adata, inputs, settings, device) as (loaded, run):
        learned = learn_map(loaded.data, settings, rng, run)
    params = input_params(adata, inputs, loaded, random_state) | method_params(
        settings, MAP_OPTIONS, learned.cell_graph
    )
    params |= {"preset": preset, "n_steps": len(learned.history["distance"])}
    return _write(adata, keys, loaded, learned, params, copy=copy)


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
        The layout in `obsm`, with or without its leading `X_`, in any units. It stays as it is.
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
    inputs, rng = (
        InputKeys(vkey, xkey, use_rep, neighbors_key, gene_subset, counts, audit),
        make_generator(random_state),
    )
    with working_with(f"flow on {keys.basis!r}", adata, inputs, settings, device) as (loaded, run):
        learned = learn_field(layout[:, :n_components], loaded.data, settings, rng, run)
    params = input_params(adata, inputs, loaded, random_state) | method_params(
        settings, FIELD_OPTIONS, learned.cell_graph
    )
    return _write(adata, keys, loaded, learned, params, copy=copy)
