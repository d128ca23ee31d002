import functools
import math

import anndata as ad
import numpy as np
import pytest

from flowartist_sc.datasets import velosim
from flowartist_sc.datasets._velosim._kinetics import State, integrate

KINDS = ["tree", "cycle", "cycle_tree"]
every_kind = pytest.mark.parametrize("kind", KINDS)
small = functools.partial(velosim, n_obs=200, n_vars=40)

# Measured on the R package's output (2,000 cells, 500 genes): the value for each kind, and the relative tolerance.
REFERENCE = {
    "median spliced": (53.6, 26.8, 26.5, 0.1),
    "median unspliced": (25.8, 26.5, 16.7, 0.1),
    "spliced zeros after rounding": (0.046, 0.069, 0.064, 0.15),
    "unspliced zeros after rounding": (0.090, 0.087, 0.107, 0.15),
    "median absolute velocity": (2.53, 2.10, 3.47, 0.07),
    "variance in 10 PCs": (0.720, 0.768, 0.751, 0.06),
    "variance in 30 PCs": (0.835, 0.853, 0.841, 0.04),
    "velocity cosine 1 ahead": (0.69, 0.64, 0.61, 0.06),
    "velocity cosine 5 ahead": (0.24, 0.19, 0.17, 0.2),
    "velocity cosine 20 ahead": (0.06, 0.07, 0.07, 0.5),
}


@functools.cache
def full_size(kind):
    return velosim(kind, capture_rate=None)


def statistics(adata):
    spliced, unspliced, velocity = (adata.layers[key] for key in ("spliced", "unspliced", "true_velocity"))
    variance, axes = np.linalg.eigh(np.cov(np.log1p(spliced), rowvar=False))
    position, heading = np.log1p(spliced) @ axes[:, -30:], velocity / (1 + spliced) @ axes[:, -30:]
    branch = adata.obs["branch"].to_numpy()

    def cosine(ahead):
        step, arrow = position[ahead:] - position[:-ahead], heading[:-ahead]
        cosines = (step * arrow).sum(axis=1) / np.linalg.norm(step, axis=1) / np.linalg.norm(arrow, axis=1)
        return cosines[branch[ahead:] == branch[:-ahead]].mean()

    return {
        "median spliced": np.median(spliced),
        "median unspliced": np.median(unspliced),
        "spliced zeros after rounding": (spliced < 0.5).mean(),
        "unspliced zeros after rounding": (unspliced < 0.5).mean(),
        "median absolute velocity": np.median(np.abs(velocity)),
        **{f"variance in {n} PCs": variance[-n:].sum() / variance.sum() for n in (10, 30)},
        **{f"velocity cosine {ahead} ahead": cosine(ahead) for ahead in (1, 5, 20)},
    }


@every_kind
def test_statistics_match_the_r_package(kind):
    expected = {name: pytest.approx(row[KINDS.index(kind)], rel=row[-1]) for name, row in REFERENCE.items()}
    assert statistics(full_size(kind)) == expected


@pytest.mark.parametrize("kind", ["tree", "cycle_tree"])
def test_each_edge_continues_its_labelled_parent_in_time_and_expression(kind):
    adata = full_size(kind)
    parents = {"6_7": "5_6", "6_8": "5_6", "7_1": "6_7", "7_2": "6_7", "8_3": "6_8", "8_4": "6_8"}
    cells = adata.obs.groupby("branch", observed=True).indices
    clock, position = adata.obs["pseudotime"].to_numpy(), np.log1p(adata.X)
    for edge, parent in parents.items():
        assert 0 < clock[cells[edge][0]] - clock[cells[parent][-1]] < 1
        start = position[cells[edge][5:15]].mean(axis=0)  # inherited RNA has gone by now, so this checks the rates
        distance = {other: np.linalg.norm(position[own[-10:]].mean(axis=0) - start) for other, own in cells.items()}
        assert min(distance, key=distance.get) == parent


def test_the_trunk_follows_the_cycle():
    obs = full_size("cycle_tree").obs
    assert list(obs["branch"].iloc[499:501]) == ["cycle", "5_6"]
    assert 0 < obs["pseudotime"].iloc[500] - obs["pseudotime"].iloc[499] < 1
    np.testing.assert_array_equal(obs["cycle_phase"].notna(), obs["branch"] == "cycle")


def test_the_second_lap_retraces_the_first():
    adata = full_size("cycle")
    position, phase = np.log1p(adata.X), adata.obs["cycle_phase"].to_numpy()
    for cell in range(1920, 2000, 10):
        twin = np.linalg.norm(position[:1900] - position[cell], axis=1).argmin()
        assert abs(twin - (cell - 1900)) < 15
        assert phase[cell] == pytest.approx(phase[cell - 1900], abs=1 / 1900)


def step_one_gene(rates, splicing, degradation, offsets, rng):
    """The model as it is defined: one gene, one step at a time."""
    promoter, unspliced, spliced, clock, cell = False, 3.0, 7.0, 0.0, 0
    visited = [[] for _ in offsets]

    def step_size(on, off, _):
        period = 1 / on + 1 / off
        return period / max(2 * math.ceil(period * max(on, off)), 2 * period)

    while (clock := clock + step_size(*rates[cell])) < len(offsets):
        cell = int(clock)
        (on, off, transcription), step = rates[cell], step_size(*rates[cell])
        promoter ^= rng.random() < (off if promoter else on) * step
        unspliced, spliced = (
            unspliced + step * (transcription * promoter - splicing * unspliced),
            spliced + step * (splicing * unspliced - degradation * spliced),
        )
        visited[cell].append((abs(clock - cell - offsets[cell]), promoter, unspliced, spliced))
    return [min(steps)[1:] for steps in visited]


def test_vectorised_kinetics_have_the_distribution_of_stepping_one_by_one():
    rng, n_genes = np.random.default_rng(0), 3000
    rates = [(0.9, 2.1, 50), (3.3, 0.7, 10), (0.2, 0.3, 80), (0.4, 0.15, 30), (1.3, 3.7, 20)]
    offsets = np.array([0.6, 0.1, 0.9, 0.5, 0.3])
    slow = np.array([step_one_gene(rates, 0.8, 0.4, offsets, rng) for _ in range(n_genes)]).transpose(1, 2, 0)
    ones = np.ones(n_genes)
    start = State(ones == 0, 3 * ones, 7 * ones)
    fast = np.array(integrate(start, np.transpose(rates)[..., None] * ones, 0.8 * ones, 0.4 * ones, offsets, rng))
    standard_error = slow.std(axis=-1) * np.sqrt(2 / n_genes)
    assert (np.abs(fast.mean(axis=-1) - slow.mean(axis=-1)) < 4 * standard_error).all()
    np.testing.assert_allclose(fast.std(axis=-1), slow.std(axis=-1), rtol=0.07)


def test_capture_thins_the_true_amounts_and_leaves_the_velocity():
    true, seen = small("tree", capture_rate=None), small("tree", capture_rate=0.2)
    np.testing.assert_array_equal(seen.layers["true_velocity"], true.layers["true_velocity"])
    for key in ("spliced", "unspliced"):
        molecules, counts = np.rint(true.layers[key]), seen.layers[key]
        assert (counts == np.rint(counts)).all()
        assert counts.sum() == pytest.approx(0.2 * molecules.sum(), rel=0.02)
        assert ((counts - 0.2 * molecules) ** 2).sum() == pytest.approx(0.2 * 0.8 * molecules.sum(), rel=0.2)


def test_velocity_is_splicing_minus_decay():
    adata = small("cycle", capture_rate=None)
    beta, gamma = adata.var[["true_beta", "true_gamma"]].to_numpy().T
    expected = beta * adata.layers["unspliced"] - gamma * adata.X
    np.testing.assert_allclose(adata.layers["true_velocity"], expected, atol=0.01)


@pytest.mark.parametrize(
    ("tree", "shares"),
    [
        ("((A:1,B:2):1);", {"3_4": 1, "4_1": 1, "4_2": 2}),
        ("(A:1,B:2):1;", {"3_4": 1, "4_1": 1, "4_2": 2}),
        ("(A,B,C)", {"4_1": 1, "4_2": 1, "4_3": 1}),
        (" ('beta cell':3,\n (B:1,C:0)inner:1)root;\n", {"4_1": 3, "4_5": 1, "5_2": 1, "5_3": 0}),
    ],
)
def test_edges_get_cells_by_length(tree, shares):
    sizes = small("tree", tree=tree, n_vars=2).obs["branch"].value_counts(sort=False).to_dict()
    assert sizes == pytest.approx({edge: 200 * share / sum(shares.values()) for edge, share in shares.items()}, abs=3)


@every_kind
@pytest.mark.parametrize(("n_obs", "n_vars"), [(18, 1), (101, 7)])
def test_any_size_is_met_exactly(kind, n_obs, n_vars):
    adata = velosim(kind, n_obs=n_obs, n_vars=n_vars, capture_rate=None, high_expression_share=0)
    assert adata.shape == (n_obs, n_vars)
    assert (adata.X >= 0).all()
    assert ("cycle_phase" in adata.obs) == (kind != "tree")


@every_kind
@pytest.mark.parametrize("capture_rate", [None, 0.5])
def test_saved_settings_make_the_same_data_again(kind, capture_rate, tmp_path):
    small(kind, n_obs=40, capture_rate=capture_rate, random_state=5).write_h5ad(tmp_path / "run.h5ad")
    saved = ad.read_h5ad(tmp_path / "run.h5ad")
    np.testing.assert_array_equal(velosim(**saved.uns["velosim"]).X, saved.layers["spliced"])


def test_the_seed_decides_the_data(tmp_path):
    from_generator = small("tree", random_state=np.random.default_rng(1))
    from_generator.write_h5ad(tmp_path / "run.h5ad")
    np.testing.assert_array_equal(from_generator.X, small("tree", random_state=1).X)
    assert not np.array_equal(from_generator.X, small("tree", random_state=2).X)


def test_transcription_scale_and_burstiness_act_as_named():
    run = functools.partial(small, "tree", capture_rate=None, n_dynamic_factors=0)
    plain = run().X
    np.testing.assert_allclose(run(transcription_scale=3).X, 3 * plain, rtol=1e-3, atol=1e-4)
    spread = run(burstiness=1).X.std(axis=0) / plain.std(axis=0)
    assert np.median(spread[:20]) > 2
    assert np.median(spread[20:]) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("line", {}, "`kind` must be one of"),
        ("tree", {"n_obs": 10}, "7 edges needs at least 14 cells"),
        ("tree", {"n_vars": 0}, "`n_vars` must be an integer of at least 1"),
        ("tree", {"capture_rate": 20}, r"`capture_rate` must be .* from 0 to 1"),
        ("tree", {"n_factors": 5}, r"`n_dynamic_factors` must be .* from 0 to 5"),
        ("tree", {"tree": "((A:1,B:1):1;"}, "must be one Newick tree"),
        ("tree", {"tree": "(A,B);(C,D);"}, "found 2 trees"),
        ("tree", {"tree": "lineage.nwk"}, "no edges"),
        ("tree", {"tree": "(A:1,B);"}, "every edge a length"),
        ("tree", {"tree": "(A:1,B:-1);"}, "non-negative"),
        ("cycle", {"tree": "(A,B);"}, "`tree` applies to"),
        ("cycle", {"n_second_lap": 199}, r"`n_second_lap` must be .* from"),
        ("cycle_tree", {"n_cycle": 500}, r"`n_cycle` must be .* from"),
    ],
)
def test_bad_arguments_are_explained(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        small(kind, **arguments)
