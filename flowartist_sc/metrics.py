"""How good is a map with arrows? Every measure takes any basis, so that ours can be compared with a UMAP.

Large data are judged on a sample of cells, drawn with `random_state`.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from scipy.spatial import procrustes
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

from ._anndata.features import find_matrix, read_points
from ._anndata.keys import layout_key, read_column, read_groups, read_layout
from ._anndata.layers import find_representation
from ._anndata.store import read_flow
from ._core.compute.arrays import sample_rows, unit
from ._core.compute.blocks import take_rows
from ._core.compute.runtime import SERIAL

__all__ = ["cross_boundary_direction", "neighborhood_preservation", "stability", "time_agreement"]

SAMPLE_CELLS = 5000


def _representation(adata: AnnData, use_rep: str, rows: NDArray) -> NDArray:
    if use_rep == "X_pca" and use_rep not in adata.obsm:  # as after a fit from counts
        place = find_matrix(adata, None, "use_rep")
        return read_points(adata, place, None, None, np.random.default_rng(0), SERIAL)[0][rows]
    return take_rows([find_representation(adata, use_rep).read(adata)], rows, SERIAL)[0]


def _drawn(adata: AnnData, basis: str) -> NDArray:
    """Return the columns of a layout that a plot shows: of PCA, only two."""
    layout = read_layout(adata, layout_key(adata, basis))
    return layout if layout.shape[1] == 3 else layout[:, :2]


def _neighbors(points: NDArray, cells: NDArray, n_neighbors: int) -> NDArray:
    """Return the nearest other points (cells, k)."""
    search = NearestNeighbors(n_neighbors=min(n_neighbors + 1, len(points))).fit(points)
    return search.kneighbors(points[cells], return_distance=False)[:, 1:]


def cross_boundary_direction(
    adata: AnnData,
    groupby: str,
    transitions: Iterable[tuple[str, str]],
    *,
    basis: str = "flowartist",
    vkey: str | None = None,
    use_rep: str = "X_pca",
    n_neighbors: int = 30,
    random_state: int = 0,
) -> float:
    """Measure whether arrows cross known boundaries between groups the right way (Qiao and Huang's CBDir).

    For a cell of a transition's source group, take the mean cosine between its arrow and the steps, on the map, to its
    neighbours in the target group. Average over the cells that have such neighbours, then over the transitions.

    Parameters
    ----------
    adata
        Cells with a layout and arrows on it.
    groupby
        The column of `obs` with the groups.
    transitions
        Pairs of source and target group. A pair of groups that do not touch is left out.
    basis, vkey
        The layout, and the arrows on it: FlowArtist's if it has any, else `obsm[f"{vkey}_{basis}"]`.
    use_rep
        The representation in `obsm`, or "X", that says who is a neighbour. Use the same for every basis you compare.
        If there is no "X_pca", principal components are computed in private.
    n_neighbors
        Number of neighbours.
    random_state
        Seed of the sample of 5,000 cells from each source group.

    Returns
    -------
    From -1, all backwards, to 1.
    """
    flow, groups, pairs = read_flow(adata, basis, vkey, as_stored=True), read_groups(adata, groupby), list(transitions)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        msg = f"`transitions` must be a list of (source, target) pairs, not {pairs}."
        raise ValueError(msg)
    if unknown := [group for pair in pairs for group in pair if group not in groups.categories]:
        msg = f"`obs[{groupby!r}]` has no groups {unknown} (found {groups.categories.tolist()})."
        raise KeyError(msg)
    points, rng = _representation(adata, use_rep, np.arange(adata.n_obs)), np.random.default_rng(random_state)
    scores = []
    for source in dict.fromkeys(source for source, _ in pairs):
        cells = np.flatnonzero(groups == source)
        cells = cells[sample_rows(len(cells), SAMPLE_CELLS, rng)]
        neighbors = _neighbors(points, cells, n_neighbors)
        steps = unit(flow.positions[neighbors] - flow.positions[cells, None])
        cosines = np.einsum("nkc,nc->nk", steps, unit(flow.arrows[cells]))
        for target in (target for start, target in pairs if start == source):
            across = (groups == target)[neighbors]
            if (border := across.any(axis=1)).any():
                scores.append(cosines[border].mean(axis=1, where=across[border]).mean())
    if not scores:
        msg = f"No cell has a neighbour across any of the transitions {pairs}."
        raise ValueError(msg)
    return float(np.mean(scores))


def time_agreement(
    adata: AnnData,
    time_key: str,
    *,
    basis: str = "flowartist",
    vkey: str | None = None,
    period: float | None = None,
    n_neighbors: int = 50,
    random_state: int = 0,
) -> float:
    """Measure whether arrows point towards later cells.

    Around each cell, the way that time runs on the map is the mean direction to later neighbours minus that to earlier
    ones. The result is its mean cosine with the cell's arrow.

    Parameters
    ----------
    adata, basis, vkey, random_state
        As for `cross_boundary_direction`.
    time_key
        The column of `obs` with a known time: numbers or ordered categories. Cells without one are left out.
    period
        The length of one lap, if the time is a phase of a cycle.
    n_neighbors
        Number of neighbours on the map, among a sample of 5,000 cells.

    Returns
    -------
    From -1, all backwards, to 1.
    """
    flow, column = read_flow(adata, basis, vkey, as_stored=True), read_column(adata.obs, time_key, "obs")
    if getattr(column.dtype, "ordered", False):
        column = column.cat.codes.where(column.notna())
    try:
        time = column.astype("float64").to_numpy()
    except ValueError:
        msg = f"`obs[{time_key!r}]` must hold numbers or ordered categories."
        raise ValueError(msg) from None
    cells = np.flatnonzero(np.isfinite(time))
    if len(np.unique(time[cells])) < 2:
        msg = f"`obs[{time_key!r}]` holds fewer than two different times."
        raise ValueError(msg)
    cells = cells[sample_rows(len(cells), SAMPLE_CELLS, np.random.default_rng(random_state))]
    positions, time = flow.positions[cells], time[cells]
    neighbors = _neighbors(positions, np.arange(len(cells)), n_neighbors)
    delay = time[neighbors] - time[:, None]
    later = np.sign(delay if period is None else (delay + period / 2) % period - period / 2)
    # Centred, or at the edge of a sample the mere way to the other cells would pass for time.
    weights = later - later.mean(axis=1, keepdims=True) * (np.ptp(later, axis=1, keepdims=True) > 0)
    course = np.einsum("nk,nkc->nc", weights, unit(positions[neighbors] - positions[:, None]))
    cosines = np.einsum("nc,nc->n", unit(course), unit(flow.arrows[cells]))
    return float(cosines.mean(where=later.any(axis=1)))


def neighborhood_preservation(
    adata: AnnData, *, basis: str = "flowartist", use_rep: str = "X_pca", n_neighbors: int = 15, random_state: int = 0
) -> float:
    """Measure whether neighbours on the map are near in the data too (Venna and Kaski's trustworthiness).

    Parameters
    ----------
    adata, basis, use_rep, n_neighbors, random_state
        As for `cross_boundary_direction`; the basis needs no arrows. Ranks are taken within a sample of 5,000 cells.

    Returns
    -------
    1 if every neighbour on the map is one in the data; about 0.5 for a random map.
    """
    layout = _drawn(adata, basis)
    cells = sample_rows(adata.n_obs, SAMPLE_CELLS, np.random.default_rng(random_state))
    k = min(n_neighbors, (len(cells) - 1) // 2)
    return float(trustworthiness(_representation(adata, use_rep, cells), layout[cells], n_neighbors=k))


def stability(adata: AnnData, bases: Sequence[str]) -> float:
    """Measure how much layouts of the same cells differ, such as those of several seeds.

    Parameters
    ----------
    adata
        Cells with the layouts.
    bases
        Two or more layouts in `obsm`, such as the `key_added` of each run.

    Returns
    -------
    The mean Procrustes disparity over all pairs: 0 if they differ only by a shift, turn, flip and scale; at most 1.
    """
    if isinstance(bases, str) or len(bases) < 2:
        msg = f"`bases` must list at least two layouts, not {bases!r}."
        raise ValueError(msg)
    layouts = [_drawn(adata, basis) for basis in bases]
    return float(np.mean([procrustes(*pair)[2] for pair in combinations(layouts, 2)]))
