"""One diffusion map from several views of the same observations."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from .._anndata.calls import working_on
from .._anndata.features import find_matrix, name_list, read_points, result_name
from .._anndata.guards import check_free
from .._anndata.keys import MIN_CELLS
from .._anndata.store import check_writable, writable
from .._anndata.two_step import read_query_view, read_two_step, two_step_record
from .._checks import RandomState, check_integer, make_generator
from .._core.multiway.two_step import fit_two_step
from .._logging import HINT, log

TWO_STEP = "two_step"


def two_step_diffmap(
    adata: AnnData,
    reps: Sequence[str],
    *,
    n_comps: int = 10,
    n_view_comps: int = 10,
    n_neighbors: int = 30,
    t: int = 1,
    counts: Sequence[str] | None = None,
    key_added: str | None = None,
    random_state: RandomState = 0,
    copy: bool = False,
) -> AnnData | None:
    """Take a diffusion map of each view, join them, and take a diffusion map of the result (2sDM).

    Every view counts equally, whatever its units and its number of features. Beyond 5,000 observations, the maps are
    fitted on that many and extended to the rest. `tl.two_step_project` extends them to new observations.

    Parameters
    ----------
    adata
        Observations that were measured in several ways.
    reps
        The views: keys of `obsm`, layers or "X", such as `["X_pca", "X_lsi", "protein"]`.
    n_comps, n_view_comps
        Number of coordinates of the result, and of each view's map. Each should exceed the number of separate states.
    n_neighbors
        Size of a neighbourhood; at most a fifth of the observations.
    t
        Number of diffusion steps in each view; more favour its strongest structure. The second map takes as many as
        shrink its last coordinate to 2% of its size.
    counts
        The views that hold counts, which are logged first. By default `obsm` holds none, and elsewhere values decide.
    key_added
        Write to `obsm[key_added]` and `uns[key_added]`.
    random_state
        Seeds the sample, the principal components and the eigenvectors.
    copy
        Return a changed copy instead of writing in place.

    Returns
    -------
    `None`, or the copy. Writes `obsm["X_two_step"]`, which can serve as `use_rep`, and the parameters and the fitted
    maps, as plain arrays, to `uns["two_step"]`.
    """
    check_writable(adata, copy=copy)
    key, reps = result_name(key_added, TWO_STEP), name_list("reps", reps)
    layout = key_added or f"X_{TWO_STEP}"
    check_free(adata, "two_step_diffmap", key, obsm=layout, reads=reps)
    check_integer("n_comps", n_comps, 1)
    check_integer("n_view_comps", n_view_comps, 1)
    check_integer("n_neighbors", n_neighbors, 2)
    check_integer("t", t, 0)
    if counts is not None and not (np.iterable(counts) and set(counts) <= set(reps)):
        msg = f"`counts` must be a list of some of the views {reps}, not {counts!r}."
        raise ValueError(msg)
    if adata.n_obs < (fewest := max(MIN_CELLS, n_comps + 1)):
        msg = f"A map with `n_comps={n_comps}` needs at least {fewest} observations, but there are {adata.n_obs}."
        raise ValueError(msg)
    places, rng = [find_matrix(adata, rep, "reps") for rep in reps], make_generator(random_state)
    with working_on("two-step diffusion map", None) as run:
        are_counts = [None if counts is None else rep in counts for rep in reps]
        views, reductions = zip(
            *(read_points(adata, place, flag, None, rng, run) for place, flag in zip(places, are_counts, strict=True)),
            strict=True,
        )
        model = fit_two_step(
            views, rng, run, n_components=n_comps, n_view_components=n_view_comps, n_neighbors=n_neighbors, time=t
        )
        coordinates = model.extend(views, run)

    params = {
        "reps": np.array(reps, dtype=object),
        "n_comps": n_comps,
        "n_view_comps": n_view_comps,
        "n_neighbors": model.first[0].n_neighbors,
        "t": t,
    }
    record = {"params": params, "layout": layout, **two_step_record(adata, places, reductions, model)}
    target = writable(adata, copy=copy)
    target.obsm[layout] = coordinates
    target.uns[key] = record
    log(HINT, f"    added obsm[{layout!r}], uns[{key!r}]")
    return target if copy else None


def two_step_project(
    query: AnnData, reference: AnnData, *, key: str = TWO_STEP, reps: Sequence[str] | None = None, copy: bool = False
) -> AnnData | None:
    """Place new observations on the two-step map of a reference, by the Nystrom extension of both steps.

    Parameters
    ----------
    query
        The new observations, with all the reference's views. Genes are matched by name. A view in `obsm` must be in the
        reference's coordinates: a PCA that was computed afresh on the query is not.
    reference
        A result of `tl.two_step_diffmap`. Only its `uns` is read, so any subset of it will do.
    key
        The `key_added` of that result.
    reps
        The query's names for the views, in the reference's order, if they differ.
    copy
        Return a changed copy of the query instead of writing in place.

    Returns
    -------
    `None`, or the copy. Writes `obsm["X_two_step"]`, or the reference's `key_added`.
    """
    check_writable(query, copy=copy)
    model, stored = read_two_step(reference, key)
    expected = [str(view["key"]) for view in stored]
    reps = expected if reps is None else name_list("reps", reps)
    if len(reps) != len(expected):
        msg = f"`reps` must name the query's counterpart of each of the views {expected}, not {reps}."
        raise ValueError(msg)
    if not query.n_obs:
        msg = "The query has no observations."
        raise ValueError(msg)
    if (layout := str(reference.uns[key]["layout"])) in reps:
        msg = f"`obsm[{layout!r}]` is one of the query's views, and would be lost. Rename it, and pass it in `reps`."
        raise ValueError(msg)
    with working_on("two-step projection", None) as run:
        views = [read_query_view(query, view, rep, run) for view, rep in zip(stored, reps, strict=True)]
        coordinates = model.extend(views, run)
    target = writable(query, copy=copy)
    target.obsm[layout] = coordinates
    return target if copy else None
