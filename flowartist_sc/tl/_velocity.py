"""Store our estimate of the velocities."""

from typing import Literal

import torch
from anndata import AnnData

from .._anndata.calls import working_on
from .._anndata.errors import naming_bad_values
from .._anndata.keys import VELOCITY, check_name
from .._anndata.pairs import find_pair
from .._anndata.read import InputKeys, read_neighborhood
from .._anndata.store import check_writable, writable
from .._anndata.store_estimate import estimate_keys, estimated_layers, layer_signatures, stored_pairs, write_estimate
from .._core.velocity.estimate import estimate, select_genes
from .._logging import HINT, log


def velocity(
    adata: AnnData,
    *,
    key_added: str = VELOCITY,
    use_rep: str | Literal[False] | None = None,
    neighbors_key: str | None = None,
    counts: bool | None = None,
    device: str | torch.device | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate RNA velocity as the part of the unspliced counts that cells at rest would not have.

    This is the estimate that `tl.flowartist` makes when it finds no velocities, and it leads to the same map. Nothing
    that another tool wrote is replaced.

    Parameters
    ----------
    adata
        Cells with `spliced` and `unspliced` counts, their averages `Ms` and `Mu`, or labelled `total` and `new` counts.
    key_added
        The name of the velocities. Pass it on as `vkey`.
    use_rep, neighbors_key
        A representation or a graph that decides over which cells the counts are averaged, as for `tl.flowartist`.
    counts, device, copy
        As for `tl.flowartist`.

    Returns
    -------
    `None`, or the copy. Writes:

    `layers[key_added]`
        The velocities, in units of unspliced counts. They are zero for genes that were not modelled.
    `var[f"{key_added}_genes"]`, `var[f"{key_added}_ratio"]`, `var[f"{key_added}_background"]`
        Which genes were modelled, and their line at rest: `Mu = ratio * Ms + background`.
    `layers["Ms"]`, `layers["Mu"]`
        The counts averaged over neighbours, unless the object's own were used. If these names are taken, they are
        `f"{key_added}_Ms"` and `f"{key_added}_Mu"`.
    `uns["neighbors"]`, `obsp["connectivities"]`, `obsp["distances"]`
        Those neighbours, for scVelo and CellRank, if the object has none.
    `uns[f"{key_added}_params"]`, `obsm[f"{key_added}_signature"]`
        What was read, and checksums that tell later calls whether the layers are still ours.
    """
    check_writable(adata, copy=copy)
    check_name(key_added)
    inputs = InputKeys(key_added, use_rep=use_rep, neighbors_key=neighbors_key, counts=counts)
    near, places = read_neighborhood(adata, inputs)
    inputs, earlier = inputs.as_integrated(adata), stored_pairs(adata, key_added)
    pair = earlier[0] if earlier and not earlier[0].smoothed else find_pair(adata, near)
    keys = estimate_keys(adata, key_added, pair)
    with working_on("velocities", device) as run, naming_bad_values(adata, places | pair.places, adata.var_names):
        found = estimate(given := pair.read(adata), select_genes(given, run, is_counts=counts), near, run)
        layers = estimated_layers(adata, keys, found, run)
        signatures = layer_signatures(found, layers, run)
    target = writable(adata, copy=copy)
    write_estimate(
        target, keys, found, layers, signatures, {"use_rep": inputs.use_rep, "neighbors_key": inputs.neighbors_key}
    )
    log(HINT, f"    added the layers {list(layers)}, and var[{f'{key_added}_genes'!r}]")
    return target if copy else None
