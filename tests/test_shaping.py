"""The velocities shape the map, unless nothing moves."""

import anndata as ad
import numpy as np
import pytest
from resting import WAYS_TO_REST, hidden_cycle, lineage, with_gaps
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from truth import cycling_progenitors, drawn_share, forward, phase_agreement, turning

import flowartist_sc as fa

pytestmark = pytest.mark.filterwarnings("ignore:Found no velocities")
BLIND = {"time_weight": 0, "bridge_gaps": False, "cycle_weight": 0, "ring_weight": 0}


def test_a_cycle_beneath_resting_variation_becomes_a_ring():
    adata = hidden_cycle(np.random.default_rng(0))
    assert phase_agreement(fa.tl.flowartist(adata, copy=True, **BLIND)) < 0.3
    assert phase_agreement(fa.tl.flowartist(adata, copy=True)) > 0.9


def test_a_lineage_with_gaps_stays_in_order_and_no_line_crosses_them():
    adata = fa.tl.flowartist(with_gaps(lineage(np.random.default_rng(0))), copy=True)
    layout = adata.obsm["X_flowartist"]
    assert spearmanr(layout[:, 0], adata.obs["pseudotime"])[0] > 0.97
    assert forward(adata, lag=40) > 0.75
    ends = KDTree(layout).query([path[-1] for path in fa.tl.trace(adata, adata.obs["pseudotime"] < 0.28)])[1]
    assert adata.obs["pseudotime"].iloc[ends].max() < 0.28


@pytest.mark.parametrize("way", ["background", "cell types"])
def test_resting_cells_get_the_blind_map(way):
    adata = WAYS_TO_REST[way](np.random.default_rng(0))
    shaped, blind = (fa.tl.flowartist(adata, copy=True, **options) for options in ({}, BLIND))
    assert np.array_equal(shaped.obsm["X_flowartist"], blind.obsm["X_flowartist"])


def test_the_pancreas_keeps_its_orientation_and_its_fates_apart(real_data):
    adata, layouts = fa.tl.velocity(ad.read_h5ad(real_data / "pancreas.h5ad"), copy=True), []
    labels = adata.obs["clusters"].to_numpy(str)
    for seed in range(3):
        fa.tl.flowartist(adata, random_state=seed)
        layouts.append(adata.obsm["X_flowartist"])
        ends = KDTree(layouts[-1]).query([path[-1] for path in fa.tl.trace(adata, labels == "Delta")], 10)[1]
        assert np.mean(np.isin(labels[ends], ["Alpha", "Beta"]).mean(axis=1) >= 0.5) < 0.2
    assert min(np.corrcoef(layouts[0][:, axis], other[:, axis])[0, 1] for other in layouts for axis in (0, 1)) > 0.7
    assert drawn_share(adata) > 0.85


def test_the_ductal_cycle_is_a_loop(pancreas, fitted_pancreas):
    cells, flat = cycling_progenitors(pancreas.obs), fa.tl.flowartist(pancreas, ring_weight=0, copy=True)
    assert abs(turning(fitted_pancreas, cells)) > max(0.45, abs(turning(flat, cells)) + 0.1)
