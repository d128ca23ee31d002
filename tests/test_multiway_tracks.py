import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import flowartist_sc as fa


def walks(n_slices=8, n_entities=25, n_features=9):
    return np.random.default_rng(0).normal(size=(n_slices, n_entities, n_features)).cumsum(axis=0)


def shuffled(adata, share=1.0):
    return adata[np.random.default_rng(1).permutation(adata.n_obs)[: int(share * adata.n_obs)]].copy()


def clones(n=900, n_genes=80):
    """Raw counts of clones on four days, one of them sequenced twice as deeply; some cells have no barcode."""
    rng = np.random.default_rng(0)
    day, clone = rng.choice([2, 4, 6, 10], n), rng.integers(40, size=n)
    rates = np.exp(rng.normal(size=n_genes) + rng.normal(day / 10, 0.1)[:, None] * rng.normal(size=n_genes))
    rates *= 800 * np.where(day == 4, 2, 1)[:, None] / rates.sum(axis=1, keepdims=True)
    obs = pd.DataFrame({"slice": [f"day{d}" for d in day], "track": [f"c{c}" for c in clone], "day": day})
    obs["track"] = obs["track"].mask(rng.random(n) < 0.2)
    return ad.AnnData(sp.csr_matrix(rng.poisson(rates).astype(np.float32)), obs=obs.rename(index=str))


def dense_kernel(adata, knn=5, kappa=5, decay=5):
    distances = cdist(adata.X, adata.X)
    slices, tracks = adata.obs["slice"].to_numpy(float), adata.obs["track"].to_numpy(float)
    within = slices[:, None] == slices
    along = (tracks[:, None] == tracks) & ~within
    sigma = np.array([np.sort(row[mask])[knn] for row, mask in zip(distances, within, strict=True)])
    epsilon = np.mean([np.sort(row[mask])[:kappa][-1] for row, mask in zip(distances, along, strict=True) if any(mask)])
    kernel = within * np.exp(-((distances / sigma[:, None]) ** decay)) + along * np.exp(-((distances / epsilon) ** 2))
    return (kernel + kernel.T) / 2


def test_from_tensor_lists_slice_after_slice_and_skips_gaps():
    tensor = walks(3, 4, 2)
    tensor[1, 2] = np.nan
    adata = fa.pp.from_tensor(tensor, slices=[0, 1, 5])
    np.testing.assert_array_equal(adata.X, np.delete(tensor.reshape(12, 2), 6, axis=0))
    assert adata.obs["slice"].tolist() == [0] * 4 + [1] * 3 + [5] * 4
    assert adata.obs["track"].tolist() == [0, 1, 2, 3, 0, 1, 3, 0, 1, 2, 3]
    assert not np.shares_memory(adata.X, tensor)


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (np.zeros((3, 4)), {}, "slices x entities x features"),
        ([np.zeros((3, 2)), np.zeros((4, 2))], {}, "differ in shape"),
        ([[[0, np.nan]]], {}, r"\(0, 0, 1\)"),
        (np.zeros((2, 3, 1)), {"slices": [1, 1]}, "2 different labels"),
    ],
)
def test_from_tensor_explains_bad_input(tensor, options, message):
    with pytest.raises(ValueError, match=message):
        fa.pp.from_tensor(tensor, **options)


def test_velocities_are_numpys_gradient_despite_gaps_uneven_times_and_shuffling():
    adata = shuffled(fa.pp.from_tensor(walks(), slices=[0, 1, 1.5, 4, 5, 9, 10, 20]), 0.4)
    fa.pp.track_velocity(adata)
    for _, rows in adata.obs.sort_values("slice").groupby("track"):
        track = adata[rows.index].copy()
        expected = np.gradient(track.X, rows["slice"], axis=0) if len(rows) > 1 else 0 * track.X
        np.testing.assert_allclose(track.layers["velocity"], expected, atol=1e-9)
        assert (track.obs["velocity_tracked"] == (len(rows) > 1)).all()


def test_cells_of_a_clone_share_the_velocity_of_their_mean_and_unlabelled_cells_have_none():
    obs = {"slice": [0, 0, 2, 2, 0, 2, 0, 2], "track": ["a", "a", "a", "a", None, None, "nan", "nan"]}
    adata = ad.AnnData(obs=pd.DataFrame(obs).rename(index=str))
    adata.obsm["X_pos"] = np.array([[0.0, 2, 6, 8, 1, 9, 1, 9]]).T
    fa.pp.track_velocity(adata, xkey="X_pos")
    assert adata.obsm["velocity_pos"].ravel().tolist() == [3, 3, 3, 3, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        (["day2", "day10", "day11"], [2, 10, 11]),
        (pd.Categorical(["E9.5", "E10.5", "E12"]), [9.5, 10.5, 12]),
        (["-2", "0", "1"], [-2, 0, 1]),
        (pd.to_datetime(["2020-01-01", "2020-01-03", "2020-01-08"]), [0, 2, 7]),
        (pd.Categorical(["early", "mid", "late"], ["early", "mid", "late"], ordered=True), [0, 1, 2]),
    ],
)
def test_slice_labels_are_read_as_times(labels, times):
    adata = ad.AnnData(3.0 * np.array([times]).T, obs=pd.DataFrame({"slice": labels, "track": 0}, index=list("abc")))
    np.testing.assert_allclose(fa.pp.track_velocity(adata, copy=True).layers["velocity"], 3)
    assert "velocity" not in adata.layers


def test_the_alphabet_is_not_taken_for_time():
    adata = fa.pp.from_tensor(walks(3))
    adata.obs["slice"] = np.repeat(["early", "mid", "late"], 25)
    with pytest.raises(ValueError, match="Cannot tell the order"):
        fa.pp.track_velocity(adata)
    fa.tl.multislice(adata)
    adata.obs["slice"] = pd.Categorical(np.repeat(["d1", "d2", "d10"], 25), ordered=True)
    with pytest.warns(UserWarning, match="against their numbers"):
        fa.pp.track_velocity(adata)


def test_deeper_sequencing_is_not_motion():
    counts = np.r_[np.arange(1.0, 20), 500]
    adata = fa.pp.from_tensor(np.outer([1, 2, 4], counts)[:, None])
    fa.pp.track_velocity(adata)
    np.testing.assert_allclose(adata.layers["velocity"] / adata.X, 0, atol=1e-5)


def test_replacing_rna_velocity_warns_and_drops_its_choice_of_genes():
    adata = fa.pp.from_tensor(walks())
    adata.layers["velocity"], adata.var["velocity_genes"] = adata.X.copy(), False
    with pytest.warns(UserWarning, match="Replacing"):
        fa.pp.track_velocity(adata)
    assert "velocity_genes" not in adata.var


@pytest.mark.parametrize("tool", [fa.pp.track_velocity, fa.tl.multislice])
@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("slice", 0, "at least two slices"),
        ("slice", np.r_[np.nan, np.arange(199)], "missing in 1"),
        ("track", np.arange(200), "occurs in two slices"),
        (None, np.nan, "NaN, at cell '7' and gene '2'"),
    ],
)
def test_bad_tracks_are_explained_and_nothing_is_written(tool, column, values, message):
    adata = fa.pp.from_tensor(walks())
    if column:
        adata.obs[column] = values
    else:
        adata.X[7, 2] = values
    with pytest.raises(ValueError, match=message):
        tool(adata)
    assert not {*adata.uns, *adata.obsp, *adata.layers} - {None}


@pytest.mark.parametrize("ragged", [False, True])
def test_multislice_is_the_dense_formula(ragged):
    adata = fa.pp.from_tensor(walks())
    if ragged:
        adata.obs["track"] = (adata.obs["track"] // 2).where(adata.obs["track"] > 2)
        adata = shuffled(adata, 0.7)
    fa.tl.multislice(adata)
    kernel = adata.obsp[adata.uns["multislice"]["connectivities_key"]]
    assert sp.issparse(kernel)
    np.testing.assert_allclose(kernel.toarray(), dense_kernel(adata), atol=2e-4)


def test_multislice_survives_coinciding_entities_and_a_slice_of_one():
    tensor = walks()
    tensor[0], tensor[:, :8], tensor[3, 1:] = 0, 0, np.nan
    adata = fa.tl.multislice(fa.pp.from_tensor(tensor), copy=True)
    kernel = adata.obsp["multislice_connectivities"]
    assert 0 < kernel.data.min() <= kernel.data.max() == 1
    assert (kernel != kernel.T).nnz == 0
    assert sp.csgraph.connected_components(kernel)[0] == 1


def test_a_view_gets_the_result_and_its_parent_does_not(tmp_path):
    adata = fa.pp.from_tensor(walks())
    view = adata[:100]
    with pytest.warns(ad.ImplicitModificationWarning):
        fa.tl.multislice(view, key_added="graph")
    view.write_h5ad(tmp_path / "view.h5ad")
    assert "graph" in ad.read_h5ad(tmp_path / "view.h5ad").uns
    assert not adata.uns


def test_the_drawn_flow_of_clones_points_to_the_next_day():
    adata = clones()
    fa.pp.track_velocity(adata)
    fa.tl.multislice(adata)
    fa.tl.flowartist(adata, neighbors_key="multislice", n_steps=150)
    positions, arrows, day = adata.obsm["X_flowartist"], adata.obsm["velocity_flowartist"], adata.obs["day"].to_numpy()
    for now, then in [(2, 4), (4, 6), (6, 10)]:
        ahead = positions[day == then].mean(axis=0) - positions[day == now].mean(axis=0)
        assert np.mean(arrows[day == now] @ ahead > 0) > 0.85
