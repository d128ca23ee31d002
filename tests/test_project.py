"""Results that are saved, and new cells on them."""

from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp
from truth import QUICK, forward, mean_cosine, neighbors, snapshot

import flowartist_sc as fa
from flowartist_sc._anndata.store import FORMAT_VERSION, read_flow

STORED = Path(__file__).parent / "stored"


def bare(adata, *layers):
    return ad.AnnData(
        obs=adata.obs[["branch", "pseudotime"]],
        var=adata.var[[]],
        layers={key: adata.layers[key].copy() for key in layers},
    )


def error(query, truth):
    """Median distance from the true places, as a share of the map's width."""
    return np.median(np.linalg.norm(query.obsm["X_flowartist"] - truth, axis=1)) / np.ptp(truth[:, 0])


@pytest.fixture(scope="module")
def reference(unfitted_tree):
    return fa.tl.flowartist(unfitted_tree[np.arange(900) % 3 > 0], copy=True)


@pytest.fixture(scope="module")
def held_out(unfitted_tree):
    return unfitted_tree[1:-1][2::3].copy()


@pytest.fixture(scope="module")
def true_places(reference, held_out, unfitted_tree):
    """Between the cells simulated just before and after."""
    at = unfitted_tree.obs_names.get_indexer(held_out.obs_names)
    before, after = (reference[unfitted_tree.obs_names[at + step]].obsm["X_flowartist"] for step in (-1, 1))
    return np.asarray(before + after) / 2


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_a_saved_subset_in_another_order_still_plots_and_takes_cells(tree, form, tmp_path):
    order = np.random.default_rng(0).permutation(tree.n_obs)
    with ad.settings.override(allow_write_nullable_strings=True):
        getattr(tree[order[:600]].copy(), f"write_{form}")(tmp_path / f"map.{form}")
    saved = getattr(ad, f"read_{form}")(tmp_path / f"map.{form}")
    assert mean_cosine(read_flow(saved, "flowartist").arrows, tree.obsm["velocity_flowartist"][order[:600]]) > 0.95
    query = fa.tl.project(bare(tree, "Ms", "velocity", "spliced"), saved, copy=True)
    assert query.obsm["X_flowartist"] == pytest.approx(tree.obsm["X_flowartist"], abs=0.01)
    assert query.obsm["velocity_flowartist"] == pytest.approx(tree.obsm["velocity_flowartist"], abs=0.02)
    with ad.settings.override(allow_write_nullable_strings=True):
        getattr(query, f"write_{form}")(tmp_path / f"query.{form}")
    assert fa.tl.flowartist(saved, copy=True, **QUICK).uns["velocity_params"]["embeddings"] == ["flowartist"]


@pytest.mark.parametrize("layers", [("Ms", "velocity", "spliced"), ("Ms",), ("spliced",)])
def test_held_out_cells_land_where_they_belong(reference, held_out, true_places, layers):
    before, query = snapshot(reference), bare(held_out, *layers)[:, ::-1].copy()
    fa.tl.project(query, reference)
    assert error(query, true_places) < 0.01
    assert forward(query, lag=7) > 0.85
    assert query.obs["flowartist_outlier"].mean() < 0.03
    assert snapshot(reference) == before


def test_raw_counts_of_another_depth_and_a_single_cell(reference, held_out, true_places, tree_counts):
    query = bare(tree_counts[held_out.obs_names], "spliced")
    query.layers["spliced"] = sp.csr_matrix(query.layers["spliced"] * 3)
    assert error(fa.tl.project(query, reference, copy=True), true_places) < 0.01
    single = fa.tl.project(query[[50]], reference, copy=True)
    assert single.obsm["X_flowartist"] == pytest.approx(true_places[[50]], abs=0.5)


def test_counts_scaled_to_another_depth_or_kept_in_x(reference, held_out, true_places):
    query = ad.AnnData(held_out.layers["spliced"] * 7.3, var=held_out.var[[]])
    fa.tl.project(query, reference)
    assert error(query, true_places) < 0.01
    with pytest.raises(ValueError, match="looks log-transformed"):
        fa.tl.project(ad.AnnData(np.log1p(query.X), var=query.var), reference)


def test_joined_cells_keep_their_confidence_but_two_maps_are_refused(reference, held_out, tree):
    joined = ad.concat([reference, fa.tl.project(held_out, reference, copy=True)])
    assert np.array_equal(read_flow(joined, "flowartist").confidence, joined.obs["flowartist_confidence"])
    with pytest.raises(ValueError, match="not all fitted together"):
        fa.pl.flowartist_stream(ad.concat([reference, tree], uns_merge="first", index_unique="-"))


def test_missing_genes_are_reported(reference, held_out, true_places):
    query = bare(held_out, "Ms", "velocity", "spliced")[:, 50:].copy()
    with pytest.warns(UserWarning, match="lacks 50 of the reference's genes"):
        fa.tl.project(query, reference)
    assert set(query.uns["flowartist"]["missing_genes"]) == set(held_out.var_names[:50])
    assert error(query, true_places) < 0.015


def test_cells_unlike_the_reference_are_marked(unfitted_tree):
    leaf = (unfitted_tree.obs["branch"] == unfitted_tree.obs["branch"].iloc[-1]).to_numpy()
    reference = fa.tl.flowartist(unfitted_tree[~leaf], copy=True, **QUICK)
    query = fa.tl.project(unfitted_tree[leaf][-60:], reference, copy=True)
    assert query.obs["flowartist_outlier"].mean() > 0.9
    assert query.obs["flowartist_confidence"][query.obs["flowartist_outlier"]].max() == 0


@pytest.mark.parametrize("options", [{"use_rep": "X_pca"}, {"neighbors_key": "neighbors"}, {"preset": "paper"}])
def test_other_kinds_of_reference(unfitted_tree, options):
    reference = fa.tl.flowartist(unfitted_tree, copy=True, **QUICK, **options)
    query = fa.tl.project(bare(unfitted_tree, "Ms", "spliced"), reference, copy=True)
    assert error(query, reference.obsm["X_flowartist"]) < 0.002


@pytest.mark.filterwarnings("ignore:Found no velocities")
def test_every_later_call_works_on_a_result_from_counts(tree_counts):
    reference = fa.tl.flowartist(tree_counts[::2], copy=True)
    query = fa.tl.project(tree_counts[1::2], reference, copy=True)
    assert error(query, reference.obsm["X_flowartist"]) < 0.015
    assert fa.tl.flow_test(reference).loc["all", "pvalue"] < 0.01
    assert fa.pl.flowartist_stream(query, color="branch", show=False).collections


def test_point_clouds(helix):
    query = fa.tl.project(fa.datasets.double_helix(300, noise=0.25, random_state=1), helix, copy=True)
    nearest = neighbors(np.vstack([query.obsm["X_flowartist"], helix.obsm["X_flowartist"]]), 1)[:300, 0]
    strands = np.r_[query.obs["branch"], helix.obs["branch"]]
    assert (strands[nearest] == strands[:300]).mean() > 0.98
    assert forward(query, lag=12) > 0.9


def test_bad_queries_are_refused_and_untouched(reference, held_out):
    renamed, empty = bare(held_out, "Ms"), bare(held_out, "Mu")
    renamed.var_names = "ENSG" + renamed.var_names
    for query, message in ((renamed, "only 0 of the reference's"), (empty, r"needs `layers\['Ms'\]`")):
        before = snapshot(query)
        with pytest.raises((KeyError, ValueError), match=message):
            fa.tl.project(query, reference)
        assert snapshot(query) == before
    with pytest.raises(KeyError, match="No FlowArtist result"):
        fa.tl.project(held_out, held_out)


def test_a_newer_format_is_refused(tree):
    newer = tree.copy()
    newer.uns["flowartist"]["format_version"] = FORMAT_VERSION + 1
    for call in (
        fa.pl.flowartist_stream,
        fa.pl.flowartist_loss,
        fa.tl.flow_test,
        lambda adata: fa.tl.project(tree.copy(), adata),
    ):
        with pytest.raises(ValueError, match="Upgrade flowartist_sc"):
            call(newer)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_stored_format_opens_plots_and_takes_cells(version, tmp_path):
    stored = ad.read_h5ad(STORED / f"format_{version}.h5ad")
    assert stored.uns["flowartist"]["format_version"] == version
    assert np.array_equal(read_flow(stored, "flowartist").arrows, stored.obsm["velocity_flowartist"])
    ax = fa.pl.flowartist_stream(stored, color="branch", show=False, save=tmp_path / "map.pdf")
    assert any(len(drawn.get_segments()) for drawn in ax.collections if hasattr(drawn, "get_segments"))
    assert fa.pl.flowartist_loss(stored, show=False) is not None
    query = fa.tl.project(bare(stored, "Ms", "velocity", "spliced"), stored, copy=True)
    assert query.obsm["X_flowartist"] == pytest.approx(stored.obsm["X_flowartist"], abs=0.01)
    assert query.obsm["velocity_flowartist"] == pytest.approx(stored.obsm["velocity_flowartist"], abs=0.02)
