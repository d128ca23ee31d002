"""Coupled trees of cells and genes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.calls import working_on
from .._anndata.coupled import COUPLED, default_layers, read_time, reading_layers, write_trees
from .._anndata.features import name_list, result_name
from .._anndata.guards import check_free
from .._anndata.keys import MIN_CELLS
from .._anndata.store import check_writable, writable
from .._checks import RandomState, check_integer, make_generator
from .._core.multiway.organize import organize
from .._core.multiway.trees import MOST_FOLDERS
from .._logging import HINT, log

MOST_ROUNDS = 100


def _checked_clusters(n_clusters: Any, adata: AnnData) -> tuple[int, int]:
    if np.shape(n_clusters) != (2,):
        msg = f"`n_clusters` must be a pair, (clusters of cells, clusters of genes), not {n_clusters!r}."
        raise ValueError(msg)
    for index, (number, size, axis) in enumerate(zip(n_clusters, adata.shape, ("cells", "genes"), strict=True)):
        check_integer(f"n_clusters[{index}]", number, 1)
        if number > (most := min(size, MOST_FOLDERS)):
            msg = f"`n_clusters` asks for {number} clusters of {size} {axis}. Ask for at most {most}."
            raise ValueError(msg)
    return int(n_clusters[0]), int(n_clusters[1])


def coupled_trees(
    adata: AnnData,
    layers: Sequence[str] | None = None,
    *,
    n_clusters: tuple[int, int] = (8, 8),
    order_by: str | None = None,
    standardize: bool = True,
    n_iter: int = 3,
    n_neighbors: int = 15,
    key_added: str | None = None,
    random_state: RandomState = 0,
    copy: bool = False,
) -> AnnData | None:
    """Organise cells and genes together, each by the other's structure (coupled tree geometry).

    Cells, genes and layers each get a partition tree, built from a diffusion map. Distances on one axis are an earth
    mover's metric: they compare averages over the folders of the other two trees, at every scale. The trees are rebuilt
    in turn. Beyond 4,000 cells they are fitted on a sample, and the other cells join the nearest folder.

    Parameters
    ----------
    adata
        Cells x genes, best with variable genes only.
    layers
        One or more layers, or "X". By default unspliced and spliced counts (smoothed if present) and "velocity", as far
        as they exist. Counts are logged. A layer with "velocity" in its name keeps its sign, and may have NaN genes.
    n_clusters
        Number of clusters of cells and of genes, each at most 128.
    order_by
        A column of `obs`, such as a pseudotime, by which cells are lined up as far as their tree allows. By default
        they follow the velocities among `layers`, or without any, the first diffusion coordinate.
    standardize
        Scale each gene in each layer, so that modules share a pattern. Otherwise scale whole layers, and a gene's level
        counts too.
    n_iter
        Rounds of coupling, at most 100, after a start from Euclidean distances.
    n_neighbors
        Size of a neighbourhood in the diffusion maps.
    key_added
        Use this name in place of "coupled".
    random_state
        Seeds the sample, the principal components and the eigenvectors.
    copy
        Return a changed copy instead of writing in place.

    Returns
    -------
    `None`, or the copy. Writes the parameters to `uns["coupled"]`, and to both `obs` and `var`:

    `"coupled_cluster"`
        The clusters, numbered in order. A gene that does not vary has none.
    `"coupled_order"`
        The rank in an order that keeps every folder together. Genes follow the cells in which they are on.
    `"coupled_level1"`, `"coupled_level2"`, ...
        The tree: nested folders, from coarse to fine.
    """
    check_writable(adata, copy=copy)
    key = result_name(key_added, COUPLED)
    check_free(adata, "coupled_trees", key, obs=f"{key}_cluster")
    keys = default_layers(adata) if layers is None else name_list("layers", layers)
    if adata.n_obs < MIN_CELLS:
        msg = f"Coupled trees need at least {MIN_CELLS} cells, but there are {adata.n_obs}."
        raise ValueError(msg)
    n_clusters = _checked_clusters(n_clusters, adata)
    check_integer("n_iter", n_iter, 0, MOST_ROUNDS)
    check_integer("n_neighbors", n_neighbors, 2)
    time, rng = None if order_by is None else read_time(adata, order_by), make_generator(random_state)
    with reading_layers(adata, keys) as source, working_on("coupled trees", None) as run:
        cells, genes = organize(source, n_clusters, time, rng, run, n_iter=n_iter, k=n_neighbors, per_gene=standardize)

    params = {
        "layers": np.array(keys, dtype=object),
        "n_clusters": np.array(n_clusters),
        "standardize": bool(standardize),
        "n_iter": n_iter,
        "n_neighbors": n_neighbors,
        **({} if order_by is None else {"order_by": order_by}),
    }
    target = writable(adata, copy=copy)
    write_trees(target, key, cells, genes, params)
    log(HINT, f"    added '{key}_cluster', '{key}_order' and '{key}_level1', ... to obs and var")
    return target if copy else None
