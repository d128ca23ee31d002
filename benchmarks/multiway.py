"""Benchmark cases of the multiway tools. Each builds its input, and returns the call to be timed."""

from collections.abc import Callable
from functools import partial
from io import BytesIO

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

import flowartist_sc as fa

Call = Callable[[], object]


def _walks(n_slices: int, n_entities: int) -> NDArray:
    """Entities that start apart and drift, with 50 features."""
    steps = np.random.default_rng(0).standard_normal((n_slices, n_entities, 50), dtype=np.float32)
    return steps[0] + 0.1 * steps.cumsum(axis=0)


def _blocks(n_cells: int, n_genes: int) -> AnnData:
    """Three noisy layers with 8 x 8 planted blocks."""
    rng = np.random.default_rng(0)
    cells, genes = rng.integers(8, size=n_cells), rng.integers(8, size=n_genes)
    layers = {
        name: rng.standard_normal((8, 8), dtype=np.float32)[np.ix_(cells, genes)]
        + 3 * rng.standard_normal((n_cells, n_genes), dtype=np.float32)
        for name in ("unspliced", "spliced", "velocity")
    }
    return AnnData(layers["spliced"], layers=layers)


def _from_tensor(n_slices: int, n_entities: int) -> Call:
    return partial(fa.pp.from_tensor, _walks(n_slices, n_entities))


def _track_velocity(n_slices: int, n_entities: int) -> Call:
    return partial(fa.pp.track_velocity, fa.pp.from_tensor(_walks(n_slices, n_entities)))


def _multislice(n_slices: int, n_entities: int) -> Call:
    return partial(fa.tl.multislice, fa.pp.from_tensor(_walks(n_slices, n_entities)))


def _two_step(n_cells: int) -> Call:
    return partial(fa.tl.two_step_diffmap, _blocks(n_cells, 50), ["unspliced", "spliced", "velocity"])


def _coupled_trees(n_cells: int, n_genes: int) -> Call:
    return partial(fa.tl.coupled_trees, _blocks(n_cells, n_genes))


def _coupled_heatmap(n_cells: int, n_genes: int) -> Call:
    adata = _blocks(n_cells, n_genes)
    fa.tl.coupled_trees(adata, n_iter=0)

    def draw() -> None:
        figure = fa.pl.coupled_heatmap(adata, return_fig=True)
        figure.savefig(BytesIO(), format="png")
        plt.close(figure)

    return draw


CASES: dict[str, Callable[[], Call]] = {
    "from_tensor, 20 slices x 100 entities": partial(_from_tensor, 20, 100),
    "from_tensor, 100 slices x 1,000 entities": partial(_from_tensor, 100, 1000),
    "track_velocity, 20 slices x 100 entities": partial(_track_velocity, 20, 100),
    "track_velocity, 100 slices x 1,000 entities": partial(_track_velocity, 100, 1000),
    "multislice, 20 slices x 100 entities": partial(_multislice, 20, 100),
    "multislice, 100 slices x 1,000 entities": partial(_multislice, 100, 1000),
    "two_step_diffmap, 2,000 cells x 3 views": partial(_two_step, 2000),
    "two_step_diffmap, 100,000 cells x 3 views": partial(_two_step, 100_000),
    "coupled_trees, 1,000 cells x 300 genes x 3 layers": partial(_coupled_trees, 1000, 300),
    "coupled_trees, 20,000 cells x 2,000 genes x 3 layers": partial(_coupled_trees, 20_000, 2000),
    "coupled_heatmap, 1,000 cells x 300 genes x 3 layers": partial(_coupled_heatmap, 1000, 300),
    "coupled_heatmap, 20,000 cells x 2,000 genes x 3 layers": partial(_coupled_heatmap, 20_000, 2000),
}
