"""The directed diffusion map alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from anndata import AnnData
from numpy.typing import NDArray

from .._anndata.calls import input_params, method_params, working_with
from .._anndata.features import result_name
from .._anndata.guards import check_free
from .._anndata.keys import VELOCITY
from .._anndata.read import InputKeys
from .._anndata.store import check_writable, writable
from .._checks import RandomState, check_integer, make_generator
from .._core.graph.anchors import anchor_diffusion_map, choose_anchors
from .._core.method import build_graph
from .._core.settings import DIFFUSION_OPTIONS, settings_for

EXACT_CELLS = 10_000


def flow_diffmap(
    adata: AnnData,
    n_comps: int = 15,
    *,
    t: int = 1,
    vkey: str = VELOCITY,
    xkey: str | None = None,
    use_rep: str | Literal[False] | None = None,
    neighbors_key: str | None = None,
    gene_subset: str | Sequence[Any] | NDArray | None = None,
    counts: bool | None = None,
    preset: Literal["default", "paper"] = "default",
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: str | torch.device | None = None,
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Compute the diffusion map of the directed random walk (Eq. 2 on P_sd).

    Beyond 10,000 cells, the walk is merged onto that many and its eigenvectors are interpolated to the rest.

    Parameters
    ----------
    adata
        As for `tl.flowartist`.
    n_comps
        Number of coordinates. The constant one is left out.
    t
        Number of diffusion steps.
    key_added
        Write to `obsm[key_added]` and `uns[key_added]`.
    vkey, xkey, use_rep, neighbors_key, gene_subset, counts, preset, random_state, device, copy
        As for `tl.flowartist`.
    **options
        Those of `tl.flowartist` that set the walk, and `renormalize`.

    Returns
    -------
    `None`, or the copy. Writes `obsm["X_flow_diffmap"]`, and the eigenvalues and parameters to `uns["flow_diffmap"]`.
    """
    check_writable(adata, copy=copy)
    check_integer("n_comps", n_comps, 1)
    check_integer("t", t, 0)
    key = result_name(key_added, "flow_diffmap")
    check_free(adata, "flow_diffmap", key, obsm=key_added or f"X_{key}", reads=(vkey, xkey, use_rep))
    settings = replace(settings_for(preset, options, DIFFUSION_OPTIONS), n_eigenvectors=max(2, n_comps))
    inputs, rng = (
        InputKeys(vkey, xkey, use_rep, neighbors_key, gene_subset, counts, audit=False),
        make_generator(random_state),
    )
    with working_with("directed diffusion map", adata, inputs, settings, device) as (loaded, run):
        cell_graph = build_graph(loaded.data, settings, rng, run)
        anchors = choose_anchors(cell_graph.space.points, rng, run, EXACT_CELLS)
        diffusion = anchor_diffusion_map(
            cell_graph.walk, anchors, n_comps, rng, renormalize=settings.renormalize, tolerance=1e-6
        )
    params = input_params(adata, inputs, loaded, random_state) | method_params(settings, DIFFUSION_OPTIONS, cell_graph)
    target = writable(adata, copy=copy)
    target.obsm[key_added or f"X_{key}"] = anchors.weights @ diffusion.coordinates(t)
    target.uns[key] = {"eigenvalues": diffusion.eigenvalues, "params": params | {"t": t}}
    return target if copy else None
