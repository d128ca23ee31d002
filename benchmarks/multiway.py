"""Benchmark cases of the multiway tools. Each builds its input, and returns the call to be timed."""

from collections.abc import Callable
from functools import partial
from io import BytesIO

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from cases import Call
from numpy.typing import NDArray

import flowartist_sc as fa

LAYERS = ("unspliced", "spliced", "velocity")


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
        for name in LAYERS
    }
    return AnnData(layers["spliced"], layers=layers)


def _from_tensor(n_slices: int, n_entities: int) -> Call:
    return partial(fa.pp.from_tensor, _walks(n_slices, n_entities))


def _track_velocity(n_slices: int, n_entities: int) -> Call:
    return partial(fa.pp.track_velocity, fa.pp.from_tensor(_walks(n_slices, n_entities)))


def _multislice(n_slices: int, n_entities: int) -> Call:
    return partial(fa.tl.multislice, fa.pp.from_tensor(_walks(n_slices, n_entities)))


def _two_step(n_cells: int) -> Call:
    return partial(fa.tl.two_step_diffmap, _blocks(n_cells, 50), LAYERS)


def _two_step_project(n_cells: int) -> Call:
    adata = _blocks(2 * n_cells, 50)
    reference = fa.tl.two_step_diffmap(adata[:n_cells], LAYERS, copy=True)
    return partial(fa.tl.two_step_project, adata[n_cells:].copy(), reference)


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


def _sized(setup: Callable[..., Call], label: str, *sizes: tuple[int, ...]) -> dict[str, Callable[[], Call]]:
    return {label.format(*size): partial(setup, *size) for size in sizes}


TRACKS = "{} slices x {:,} entities", (20, 100), (100, 1000)
VIEWS = "{:,} cells x 3 views", (2000,), (100_000,)
TENSORS = "{:,} cells x {:,} genes x 3", (1000, 300), (20_000, 2000)
CASES = {
    "pp.from_tensor": _sized(_from_tensor, *TRACKS),
    "pp.track_velocity": _sized(_track_velocity, *TRACKS),
    "tl.multislice": _sized(_multislice, *TRACKS),
    "tl.two_step_diffmap": _sized(_two_step, *VIEWS),
    "tl.two_step_project": _sized(_two_step_project, *VIEWS),
    "tl.coupled_trees": _sized(_coupled_trees, *TENSORS),
    "pl.coupled_heatmap": _sized(_coupled_heatmap, *TENSORS),
}
