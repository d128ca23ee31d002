"""Judges of a result, written without the package's own measures, and inputs that several test files share."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree, procrustes
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

import flowartist_sc as fa

PANCREAS_TRANSITIONS = [
    ("Ductal", "Ngn3 low EP"),
    ("Ngn3 low EP", "Ngn3 high EP"),
    ("Ngn3 high EP", "Pre-endocrine"),
    *(("Pre-endocrine", fate) for fate in ("Alpha", "Beta", "Delta", "Epsilon")),
]
QUICK = {"n_steps": 60}  # where the test is not about the map's quality


def unit(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def mean_cosine(first, second):
    return (unit(first) * unit(second)).sum(axis=1).mean()


def neighbors(points, k):
    return NearestNeighbors(n_neighbors=k).fit(points).kneighbors(return_distance=False)


def purity(layout, labels):
    labels = np.asarray(labels)
    return (labels[neighbors(layout, 10)] == labels[:, None]).mean()


def forward(adata, basis="flowartist", lag=20):
    """Mean cosine between each arrow and the step to the cell `lag` places later on the same branch."""
    layout, arrows = np.asarray(adata.obsm[f"X_{basis}"]), np.asarray(adata.obsm[f"velocity_{basis}"])
    time, branch = np.asarray(adata.obs["pseudotime"]), np.asarray(adata.obs["branch"])
    chains = [np.flatnonzero(branch == name)[np.argsort(time[branch == name])] for name in set(branch)]
    before, now, after = (np.concatenate([c[at : len(c) - 2 * lag + at] for c in chains]) for at in (0, lag, 2 * lag))
    return mean_cosine(layout[after] - layout[before], arrows[now])


def trust(points, layout):
    return trustworthiness(points, layout, n_neighbors=15)


def shape(adata, basis="flowartist"):
    """Rank correlation of distances on the map with those along the neighbour graph of `X_pca`, or else of `X`."""
    graph = NearestNeighbors(n_neighbors=15).fit(adata.obsm.get("X_pca", adata.X)).kneighbors_graph(mode="distance")
    sources, layout = np.arange(0, adata.n_obs, 1 + adata.n_obs // 40), adata.obsm[f"X_{basis}"]
    true, drawn = dijkstra(graph, directed=False, indices=sources), cdist(layout[sources], layout)
    return spearmanr(true[np.isfinite(true)], drawn[np.isfinite(true)])[0]


def cycling_progenitors(obs):
    return obs["clusters"].isin(["Ductal", "Ngn3 low EP"]) & (obs[["S_score", "G2M_score"]].max(axis=1) > 0)


def turning(adata, cells):
    """Mean sine between some cells' arrows and their way from the middle of them all."""
    positions, arrows = (adata.obsm[key][cells] for key in ("X_flowartist", "velocity_flowartist"))
    return mean_cosine((positions - positions.mean(axis=0)) @ [[0, 1], [-1, 0]], arrows)


def phase_agreement(adata):
    """How well the angle on the map follows `obs["phase"]`, either way round."""
    x, y = adata.obsm["X_flowartist"].T
    return max(abs(np.exp(1j * (np.arctan2(y, x) + sign * adata.obs["phase"].to_numpy())).mean()) for sign in (-1, 1))


def disparity(first, second):
    return procrustes(first, second)[2]


def assert_draws_the_tree(adata):
    layout = np.asarray(adata.obsm["X_flowartist"])
    assert np.isfinite(layout).all()
    assert purity(layout, adata.obs["branch"]) > 0.9
    assert forward(adata) > 0.85


def assert_same_walk(adata, other):
    """Rounding may swap a cell's last neighbour, but moves under 1% of all probability."""
    difference = adata.obsp["flowartist_transitions"] - other.obsp["flowartist_transitions"]
    assert abs(difference).sum() < 0.01 * adata.n_obs


def cloud(positions, velocities):
    return ad.AnnData(np.asarray(positions), layers={"velocity": np.asarray(velocities)})


def scvelo_steady_state(adata, n_top_genes=2000):
    """Run scVelo's own recipe on counts, in place, avoiding the steps that fail in scVelo 0.3.4."""
    import scanpy as sc
    import scvelo as scv

    scv.settings.verbosity = 0
    adata.X = adata.layers["spliced"].astype(np.float32)
    scv.pp.filter_genes(adata, min_shared_counts=20)
    scv.pp.normalize_per_cell(adata)
    adata.X = np.log1p(adata.X)
    if adata.n_vars > n_top_genes:
        sc.pp.highly_variable_genes(adata, n_top_genes=n_top_genes, subset=True)
    sc.pp.pca(adata, n_comps=30)
    sc.pp.neighbors(adata, n_neighbors=30, transformer="sklearn")
    scv.pp.moments(adata, n_neighbors=None, n_pcs=None)
    scv.tl.velocity(adata, mode="deterministic")
    return adata


def smoothed_noise(adata, rng, rounds=1):
    """Noise of the velocities' size, averaged `rounds` times over each cell's neighbours."""
    graph = (adata.obsp["connectivities"] > 0) + sp.identity(adata.n_obs)
    noise = rng.normal(size=adata.shape) * adata.layers["velocity"].std(axis=0)
    for _ in range(rounds):
        noise = graph @ noise / np.asarray(graph.sum(axis=1))
    return noise


def snapshot(adata):
    """Everything that a call could change, in a form that compares by value."""

    def frozen(value):
        if hasattr(value, "items"):
            return {key: frozen(item) for key, item in value.items()}
        return repr(value) if np.isscalar(value) else hash(frozen_array(value))

    def frozen_array(value):
        array = value.toarray() if sp.issparse(value) else np.asarray(value)
        return tuple(map(str, array.ravel())) if array.dtype == object else array.tobytes()

    slots = {slot: frozen(getattr(adata, slot)) for slot in ("layers", "obsm", "obsp", "uns")}
    return slots, list(adata.obs), list(adata.var), list(adata.var_names), adata.X is None or frozen(adata.X)


def _stream_plot(adata):
    ax = fa.pl.flowartist_stream(adata, show=False)
    plt.close(ax.figure)
    return {artist.get_gid(): artist for artist in ax.get_children()}


def under_lines(layout, lines):
    """Mark the cells within a fortieth of the map's length of a line."""
    distances = KDTree(np.vstack(lines)).query(layout)[0] if lines else np.full(len(layout), np.inf)
    return distances < np.ptp(layout, axis=0).max() / 40


def drawn_share(adata, cells=slice(None)):
    """Share of the cells under a line of the default plot."""
    return under_lines(np.asarray(adata.obsm["X_flowartist"]), _stream_plot(adata)["streamlines"].get_segments())[
        cells
    ].mean()


def note(adata):
    return " ".join(_stream_plot(adata)["note"].get_text().split())
