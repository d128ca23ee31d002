"""The multislice graph of entities that are seen repeatedly."""

from anndata import AnnData

from .._anndata.calls import working_on
from .._anndata.features import find_matrix, read_points, result_name
from .._anndata.guards import check_free
from .._anndata.store import check_writable, writable
from .._anndata.tracks import read_tracks
from .._checks import RandomState, check_integer, check_positive, make_generator
from .._core.compute.runtime import require_memory
from .._core.multiway.multislice import multislice_kernel
from .._logging import HINT, log

BYTES_PER_NEIGHBOR = 150


def multislice(
    adata: AnnData,
    *,
    slice_key: str = "slice",
    track_key: str = "track",
    use_rep: str | None = None,
    counts: bool | None = None,
    n_pcs: int | None = None,
    intraslice_knn: int = 5,
    interslice_knn: int = 5,
    decay: float = 5.0,
    epsilon: float | None = None,
    max_neighbors: int = 30,
    key_added: str | None = None,
    random_state: RandomState = 0,
    copy: bool = False,
) -> AnnData | None:
    """Link each observation to similar ones in its slice, and to its own entity in other slices (M-PHATE's kernel).

    At distance d the affinity is exp(-(d / sigma)^decay) within a slice, exp(-(d / epsilon)^2) along a track, and zero
    otherwise. Affinities under 1e-4 are dropped, and the kernel is averaged with its transpose. Draw the result with
    `tl.flowartist(adata, neighbors_key="multislice")`, after `pp.track_velocity`.

    Parameters
    ----------
    adata
        Observations of entities over time, as from `pp.from_tensor`.
    slice_key, track_key
        The columns of `obs` with the slice and the entity. The order of the slices plays no part here. An observation
        without a track is linked within its slice only.
    use_rep
        What distances are measured in: "X", a layer or a key of `obsm`. By default as `xkey` in `pp.track_velocity`.
    counts
        Whether that holds counts, which are logged first. By default its values decide.
    n_pcs
        Number of principal components: by default 30 for counts and 100 for anything else.
    intraslice_knn
        An observation's sigma is the distance to this neighbour in its slice.
    interslice_knn
        The default `epsilon` is the mean distance to this neighbour among the same entity in other slices.
    decay
        How sharply affinity ends at sigma; 2 is a Gaussian.
    epsilon
        The bandwidth along tracks.
    max_neighbors
        The most links that an observation makes within its slice, and the most along its track.
    key_added
        Write under this name instead of "multislice".
    random_state
        Seeds the principal components, and the neighbour search in large slices.
    copy
        Return a changed copy instead of writing in place.

    Returns
    -------
    `None`, or the copy. Writes the sparse, symmetric kernel to `obsp["multislice_connectivities"]`, and the parameters
    as used to `uns["multislice"]`.
    """
    check_writable(adata, copy=copy)
    key = result_name(key_added, "multislice")
    check_free(adata, "multislice", key, obsp=f"{key}_connectivities")
    check_integer("intraslice_knn", intraslice_knn, 1)
    check_integer("interslice_knn", interslice_knn, 1)
    check_integer("max_neighbors", max_neighbors, max(intraslice_knn, interslice_knn))
    check_positive("decay", decay)
    if epsilon is not None:
        check_positive("epsilon", epsilon)
    if n_pcs is not None:
        check_integer("n_pcs", n_pcs, 1)
    tracks, place = read_tracks(adata, slice_key, track_key, timed=False), find_matrix(adata, use_rep, "use_rep")
    n_links = adata.n_obs * min(max_neighbors, adata.n_obs)
    require_memory(BYTES_PER_NEIGHBOR * n_links, "The multislice kernel", "Lower `max_neighbors`.")
    sizes = {"intraslice_knn": intraslice_knn, "interslice_knn": interslice_knn, "max_neighbors": max_neighbors}
    rng = make_generator(random_state)
    with working_on("multislice kernel", None) as run:
        points, reduction = read_points(adata, place, counts, n_pcs, rng, run)
        kernel, epsilon = multislice_kernel(points, tracks, rng, run, decay=float(decay), epsilon=epsilon, **sizes)

    read = {"slice_key": slice_key, "track_key": track_key, "use_rep": place.key, "counts": reduction.log}
    params = {**read, **sizes, "n_pcs": points.shape[1], "decay": decay, "epsilon": epsilon}
    target = writable(adata, copy=copy)
    target.obsp[f"{key}_connectivities"] = kernel
    # scanpy's tools look up both keys of a graph, even where they read only the connectivities.
    graph = {"connectivities_key": f"{key}_connectivities", "distances_key": f"{key}_distances"}
    target.uns[key] = {**graph, "params": params}
    log(HINT, f"    added obsp['{key}_connectivities'], uns[{key!r}]")
    return target if copy else None
