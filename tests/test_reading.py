"""Nothing is misread in silence: the values, what the object says, old results, new cells and the surroundings."""

import resource
import stat
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import anndata as ad
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pytest
import threadpoolctl
import torch
from resting import lineage, with_counts
from truth import QUICK, drawn_share, forward, mean_cosine, purity, scvelo_steady_state, snapshot

import flowartist_sc as fa
from flowartist_sc._anndata.store import read_flow
from flowartist_sc._core.expression.values import ValueHints, read_values
from flowartist_sc.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Found no velocities")


@pytest.fixture(scope="module")
def counts():
    return lineage(np.random.default_rng(0))


@pytest.fixture(scope="module")
def mapped(counts):
    with warnings.catch_warnings(action="ignore"):
        return fa.tl.flowartist(counts, copy=True)


@pytest.fixture(scope="module")
def processed(counts):
    return scvelo_steady_state(counts.copy())


@pytest.fixture
def ring():
    adata = fa.datasets.circle(300)
    adata.obsm["X_umap"] = np.array(adata.X[:, :2], float)
    return adata


def scaled(matrix, target):
    return matrix * target / matrix.sum(axis=1, keepdims=True)


def changed(adata, change):
    return with_counts(*(change(adata.layers[key]) for key in ("spliced", "unspliced")), adata.obs)


# What the values are

RAW = {
    "whole": lambda m: m,
    "a few fractions": lambda m: m + 0.5 * (m > 0) * (np.random.default_rng(0).random(m.shape) < 0.02),
    "corrected for ambient RNA": lambda m: (m - np.random.default_rng(0).uniform(0, 0.15, m.shape)).clip(0),
}
LOGGED = {
    "natural": np.log1p,
    "base 2 of counts per million": lambda m: np.log2(1 + scaled(m, 1e6)),
    "base 10 of 10,000": lambda m: np.log10(1 + scaled(m, 1e4)),
}


@pytest.mark.parametrize("form", RAW)
def test_raw_counts_are_known_as_such(counts, form):
    values = read_values(RAW[form](counts.layers["spliced"]), ValueHints(from_splicing=True))
    assert (values.kind, values.is_raw) == ("counts", True)
    assert values.molecule == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("target", [1, 100, 1e4, 1e6])
def test_the_target_sum_makes_no_difference(counts, mapped, target):
    adata = fa.tl.flowartist(changed(counts, lambda m: scaled(m, target)), copy=True)
    assert forward(adata, lag=60) == pytest.approx(forward(mapped, lag=60), abs=0.03)
    assert adata.obs["flowartist_confidence"].mean() == pytest.approx(
        mapped.obs["flowartist_confidence"].mean(), abs=0.03
    )
    assert adata.obs["flowartist_speed"].median() == pytest.approx(mapped.obs["flowartist_speed"].median(), rel=0.1)


@pytest.mark.parametrize("factor", [0.01, 500])
def test_nor_does_it_for_given_velocities(processed, factor):
    rescaled = processed.copy()
    for key in ("Ms", "Mu", "velocity", "spliced", "unspliced"):
        rescaled.layers[key] = processed.layers[key] * np.float32(factor)
    ours, clean = (fa.tl.flowartist(adata, copy=True, **QUICK).obs for adata in (rescaled, processed))
    assert ours["flowartist_speed"].to_numpy() == pytest.approx(clean["flowartist_speed"].to_numpy(), rel=0.05)
    assert ours["flowartist_confidence"].mean() == pytest.approx(clean["flowartist_confidence"].mean(), abs=0.05)


@pytest.mark.parametrize("form", LOGGED)
@pytest.mark.parametrize("layers", [("spliced", "unspliced"), ("Ms", "Mu")])
def test_logarithms_are_refused(counts, processed, form, layers):
    source = counts if "spliced" in layers else processed
    with pytest.raises(ValueError, match="log"):
        fa.tl.flowartist(ad.AnnData(layers={key: LOGGED[form](source.layers[key]) for key in layers}))


def test_low_moments_are_still_counts(processed):
    low = processed.layers["Ms"][:, processed.layers["Ms"].max(axis=0) < 8]
    assert read_values(low, ValueHints(from_splicing=True, smoothed=True)).kind == "counts"


def test_other_values_are_not_counts(processed):
    moments = processed.layers["Ms"]
    assert read_values(moments / moments.max(axis=0), ValueHints(from_splicing=True)).kind == "expression"
    assert read_values(moments - 1, ValueHints(from_splicing=True)).kind == "coordinates"
    assert (
        read_values(np.random.default_rng(0).uniform(0, 255, (400, 64)), ValueHints(from_splicing=False)).kind
        == "coordinates"
    )


def test_a_few_empty_cells_do_no_harm_and_many_are_refused(counts):
    def with_droplets(n):
        rng = np.random.default_rng(0)
        layers = (counts.layers[key] for key in ("spliced", "unspliced"))
        return with_counts(*(np.r_[m, rng.poisson(m.mean(axis=0) / 300, (n, m.shape[1]))] for m in layers))

    adata = fa.tl.flowartist(with_droplets(60), copy=True)
    assert not adata.obs["flowartist_confidence"][-60:].any()
    assert adata.obs["flowartist_confidence"][:-60].mean() > 0.8
    with pytest.raises(ValueError, match="empty droplets"):
        fa.tl.flowartist(with_droplets(2000))


# What the object says


def test_velocities_are_found_under_other_names_and_several_need_a_choice(processed):
    adata = processed.copy()
    adata.layers["mine"], adata.uns["mine_params"] = -adata.layers.pop("velocity"), adata.uns.pop("velocity_params")
    fitted = fa.tl.flowartist(adata, copy=True, **QUICK)
    assert forward(fitted, lag=60) < -0.7
    assert {"vkey": "mine", "xkey": "Ms"}.items() <= fitted.uns["flowartist"]["params"].items()
    assert fitted.uns["flowartist"]["params"]["versions"]["numpy"] == np.__version__
    adata.layers["yours"], adata.var["yours_genes"] = adata.layers["mine"], True
    with pytest.raises(ValueError, match=r"\['mine', 'yours'\].*vkey"):
        fa.tl.flowartist(adata)


@pytest.mark.parametrize(
    ("positions", "velocities", "uns"),
    [("M_t", "velocity_T", {"dynamics": {"NTR_vel": True}}), ("M_total", "velocity", {})],
)
def test_velocities_of_total_rna_get_its_positions(processed, positions, velocities, uns):
    x, v = processed.layers["Ms"], processed.layers["velocity"]
    decoys = {"M_s": x[::-1], "velocity_S": -v}
    adata = ad.AnnData(obs=processed.obs, uns=uns, layers={**decoys, positions: x, velocities: v})
    assert forward(fa.tl.flowartist(adata, copy=True), lag=60) > 0.7


def test_an_integrated_object_stays_integrated_unless_told(processed):
    adata, rng = processed.copy(), np.random.default_rng(0)
    second = rng.random(adata.n_obs) < 0.5
    effect = np.where(second[:, None], rng.lognormal(0, 0.6, adata.n_vars), 1)
    for key in ("Ms", "Mu", "velocity", "spliced", "unspliced"):
        adata.layers[key] = adata.layers[key] * effect
    adata.obsm["X_scVI"], adata.uns["neighbors"]["params"]["use_rep"] = adata.obsm["X_pca"], "X_scVI"
    fitted = fa.tl.flowartist(adata, copy=True)
    assert purity(fitted.obsm["X_flowartist"], second) < 0.6
    assert drawn_share(fitted) > 0.8
    assert purity(fa.tl.flowartist(adata, use_rep=False, copy=True, **QUICK).obsm["X_flowartist"], second) > 0.95


def test_a_diffusion_map_starts_at_its_second_column(ring):
    ring.obsm["X_diffmap"] = np.c_[np.ones(ring.n_obs), ring.obsm["X_umap"]]
    fa.tl.flow_field(ring, "diffmap")
    assert np.array_equal(read_flow(ring, "diffmap").positions, ring.obsm["X_umap"])
    assert mean_cosine(ring.obsm["velocity_diffmap"][:, 1:], ring.layers["velocity"][:, :2]) > 0.95


# Results that overwrite or outlive their inputs

WRITERS = {
    "flowartist": lambda adata, key: fa.tl.flowartist(adata, key_added=key, n_steps=2),
    "flow_diffmap": lambda adata, key: fa.tl.flow_diffmap(adata, key_added=key),
    "two_step_diffmap": lambda adata, key: fa.tl.two_step_diffmap(adata, ["X", "X_umap"], key_added=key),
    "coupled_trees": lambda adata, key: fa.tl.coupled_trees(adata, n_clusters=(2, 2), n_iter=0, key_added=key),
}


@pytest.mark.parametrize("first", WRITERS)
def test_a_tool_replaces_its_own_result_and_no_other(ring, first):
    for _ in range(2):
        WRITERS[first](ring, "mine")
    before = snapshot(ring)
    for second in WRITERS.keys() - {first}:
        with pytest.raises(ValueError, match="key_added"):
            WRITERS[second](ring, "mine")
    assert snapshot(ring) == before


@pytest.mark.parametrize("tool", ["flowartist", "flow_diffmap", "two_step_diffmap"])
def test_no_tool_replaces_a_users_layout(ring, tool):
    with pytest.raises(ValueError, match="key_added"):
        WRITERS[tool](ring, "X_umap")


def test_a_field_leaves_the_velocities_that_it_reads(ring):
    ring.obsm["velocity_umap"] = velocities = ring.layers["velocity"][:, :2].copy()
    fa.tl.flow_field(ring, "umap", xkey="X_umap")
    assert np.array_equal(ring.obsm["velocity_umap"], velocities)
    assert mean_cosine(ring.obsm["flowartist_umap_arrows"], velocities) > 0.95


def test_arrows_survive_everything_but_new_velocities(tree):
    adata = tree[::-1, ::-1].copy()
    adata.layers["velocity"] = 3 * adata.layers["velocity"].astype(float)
    for same in (adata, adata[:, :100], adata[::2]):
        assert mean_cosine(read_flow(same, "flowartist").arrows, same.obsm["velocity_flowartist"]) > 0.95
    adata.layers["velocity"][::2] *= -1
    for reader in (fa.pl.flowartist_stream, lambda adata: fa.tl.trace(adata, [0])):
        with pytest.raises(ValueError, match=r"has changed since.*flow_field"):
            reader(adata)
    del adata.layers["velocity"]
    assert np.array_equal(read_flow(adata, "flowartist").arrows, adata.obsm["velocity_flowartist"])


def test_a_second_estimator_has_to_be_asked_for(ring):
    fa.tl.flowartist(ring, **QUICK)
    first, ring.layers["other"] = read_flow(ring, "flowartist").arrows, -ring.layers["velocity"]
    fa.tl.flow_field(ring, "flowartist", vkey="other")
    assert np.array_equal(read_flow(ring, "flowartist").arrows, first)
    assert mean_cosine(read_flow(ring, "flowartist", "other").arrows, first) < -0.9
    assert "repulsion" not in ring.uns["flowartist_other_flowartist"]["params"]


@pytest.mark.parametrize("tool", [fa.tl.flow_field, fa.tl.flow_diffmap])
def test_options_that_a_tool_does_not_use_are_refused(ring, tool):
    with pytest.raises(TypeError, match="n_steps"):
        tool(ring, n_steps=5)


# New cells


def test_new_cells_follow_a_turned_reference_and_can_join_it(counts, mapped):
    reference = mapped.copy()
    reference.obsm["X_flowartist"] = reference.obsm["X_flowartist"] @ [[0, 2], [2, 0]] + 5
    query = fa.tl.project(counts[::3], reference, copy=True)
    assert np.median(np.abs(query.obsm["X_flowartist"] - reference.obsm["X_flowartist"][::3])) < 0.2
    joined = ad.concat([reference, query], index_unique="-")
    assert np.array_equal(read_flow(joined, "flowartist").positions, joined.obsm["X_flowartist"])


@pytest.mark.parametrize("process", [lambda adata: adata, scvelo_steady_state])
def test_a_shallower_query_is_no_outlier(counts, process):
    reference, rng = fa.tl.flowartist(process(counts[::2].copy()), copy=True), np.random.default_rng(0)
    query = process(changed(counts[1::2], lambda m: rng.binomial(m.astype(int), 0.5)))
    with warnings.catch_warnings(action="ignore"):  # a few genes fall under scVelo's filter
        assert fa.tl.project(query, reference, copy=True).obs["flowartist_outlier"].mean() < 0.05


def test_ambiguous_counts_are_read_in_the_query_too(counts):
    mature = np.random.default_rng(0).binomial(
        counts.layers["spliced"].astype(int), np.linspace(0.05, 0.95, counts.n_vars)
    )
    layers = {"mature": mature, "ambiguous": counts.layers["spliced"] - mature, "nascent": counts.layers["unspliced"]}
    reference = fa.tl.flowartist(ad.AnnData(layers=layers), copy=True, **QUICK)
    assert fa.tl.project(ad.AnnData(layers=layers), reference, copy=True).obs["flowartist_outlier"].mean() < 0.03


def test_later_cells_than_the_reference_has_are_marked_in_raw_counts(counts):
    time = counts.obs["pseudotime"]
    reference = fa.tl.flowartist(counts[time < 0.7], copy=True, **QUICK)
    assert fa.tl.project(counts[time > 0.8], reference, copy=True).obs["flowartist_outlier"].mean() > 0.9


# The surroundings


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda adata: fa.tl.flowartist(adata, counts="False"), "counts"),
        (lambda adata: fa.tl.flowartist(adata, key_added="."), "key_added"),
        (lambda adata: fa.tl.flowartist(adata, random_state=2**70), "random_state"),
        (lambda adata: fa.tl.coupled_trees(adata, n_clusters=(2, 2), n_iter=10**9), "n_iter"),
    ],
)
def test_arguments_that_cannot_be_meant_are_refused(ring, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(ring)


def test_a_fit_works_in_inference_mode_and_with_a_legacy_generator(ring):
    with torch.inference_mode():
        fa.tl.flowartist(ring, random_state=np.random.RandomState(0))
    assert forward(ring, lag=10) > 0.9


def test_fits_that_overlap_give_the_threads_back(ring):
    def threads():
        return torch.get_num_threads(), [
            pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"
        ]

    fa.tl.flowartist(ring, n_steps=2)
    before = threads()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n_steps: fa.tl.flowartist(ring, copy=True, n_steps=n_steps), (20, 100, 200)))
    assert threads() == before


def test_metrics_need_no_pca(mapped):
    assert fa.metrics.neighborhood_preservation(mapped) > 0.9


def test_the_estimate_is_announced_though_scvelo_silences_warnings():
    script = "import scvelo, flowartist_sc as fa; fa.tl.flowartist(fa.datasets.velosim('tree', n_obs=99), n_steps=2)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Found no velocities" in done.stdout + done.stderr


def test_an_image_keeps_its_axes(ring):
    ring.obsm["spatial"] = 100 * ring.obsm["X_umap"] + 300
    fa.tl.flow_field(ring, "spatial")
    ax = plt.subplots()[1]
    ax.imshow(np.zeros((700, 900)))
    fa.pl.flowartist_stream(ring, basis="spatial", ax=ax, show=False)
    plt.close(ax.figure)
    assert (ax.get_xlim(), ax.get_ylim()) == ((-0.5, 899.5), (699.5, -0.5))


@pytest.fixture
def files(ring, tmp_path):
    ring.raw = ring
    with ad.settings.override(allow_write_nullable_strings=True):
        ring.write_h5ad(tmp_path / "in.h5ad")
    (tmp_path / "out.h5ad").write_text("earlier")
    return [str(tmp_path / "in.h5ad"), "-o", str(tmp_path / "out.h5ad")]


def test_the_command_saves_seurats_files_and_keeps_the_mode(files, tmp_path):
    with h5py.File(files[0], "r+") as file:
        for name in ("encoding-type", "encoding-version", "column-order"):
            del file["raw/var"].attrs[name]
        del file["raw/var/_index"]
        file["raw/var/_index"] = np.array(list("abc"), dtype=h5py.string_dtype())
    (tmp_path / "out.h5ad").chmod(0o600)
    assert main(files) == 0
    assert list(ad.read_h5ad(files[2]).raw.var_names) == list("abc")
    assert stat.S_IMODE((tmp_path / "out.h5ad").stat().st_mode) == 0o600


def test_a_full_disk_gives_one_line_and_leaves_nothing(files, tmp_path):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "flowartist_sc", *files],
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.h5ad", "out.h5ad"]
    assert (tmp_path / "out.h5ad").read_text() == "earlier"
