"""Judges of a result, written without the package's own measures, and inputs that several test files share."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree, procrustes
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


def scvelo_steady_state(adata):
    """Run scVelo's own recipe on counts, in place."""
    import scanpy as sc
    import scvelo as scv

    scv.settings.verbosity = 0
    adata.X = adata.layers["spliced"].copy()
    scv.pp.filter_genes(adata, min_shared_counts=20)
    scv.pp.normalize_per_cell(adata)
    adata.X = np.log1p(adata.X)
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


def drawn_share(adata, cells=slice(None)):
    """Share of the cells within a fortieth of the map's length of a line in the default plot."""
    layout, lines = np.asarray(adata.obsm["X_flowartist"]), _stream_plot(adata)["streamlines"].get_segments()
    distances = KDTree(np.vstack(lines)).query(layout)[0] if lines else np.full(len(layout), np.inf)
    return np.mean(distances[cells] < np.ptp(layout, axis=0).max() / 40)


def note(adata):
    return " ".join(_stream_plot(adata)["note"].get_text().split())
