"""Our estimate of the velocities: choose genes, average their counts over neighbours, and fit the resting model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..compute.arrays import divide, group_means, sample_rows
from ..compute.blocks import take_rows
from ..compute.matrices import Matrix, dense, some_genes
from ..compute.runtime import Runtime
from ..expression.components import SAMPLE_CELLS, Reduction, fit_geometry, fit_representation
from ..expression.counts import Counts, depth_scale, empty_cells, tally
from ..expression.scores import Scores, project_view
from ..expression.values import COUNTS
from ..graph.anchors import N_ANCHORS
from ..graph.edges import Graph
from ..graph.neighbors import neighbor_graph
from .inputs import Neighborhood, SplicingLayers
from .moments import SampledMoments, moments, neighbor_weights
from .resting import FITTING_CELLS, MIN_GENES
from .votes import Splicing, fit_splicing

MIN_SHARED_COUNTS = 20  # in up to 4,000 cells, and in proportion beyond
MOST_DROPLETS = 0.2
N_GENES = 2000
ALL_CELLS = 8000  # up to here every cell gets its own estimate
N_NEIGHBORS = 30
NOISE_DISPERSION = 0.15  # log of the variance over the mean, above the least
SEED = 0  # the estimate is a property of the counts, and the same for every seed of the map


class UnusableCountsError(ValueError):
    """The counts are too few, or are not counts."""


class Selection(NamedTuple):
    """The `spliced` and `unspliced` counts, the `genes` worth reading, and a `sample` of the spliced at equal depth."""

    spliced: Counts
    unspliced: Counts
    genes: NDArray
    sample: sp.csr_array

    def averages(
        self, genes: NDArray, graph: Graph | sp.csr_matrix, run: Runtime, *, whole: bool = False
    ) -> list[Matrix]:
        """Average both kinds of counts of some genes over each cell's neighbours. Empty cells stay empty, and apart.

        In large data only a sample is averaged, unless the `whole` matrices are asked for.
        """
        edges, filled = graph.matrix() if isinstance(graph, Graph) else graph, self.spliced.scale > 0
        kinds = self.spliced, self.unspliced
        if len(filled) > ALL_CELLS and not whole:
            return [
                SampledMoments(kind.normalized(genes), edges, filled, sampled_rows(len(filled)), run) for kind in kinds
            ]
        weights = neighbor_weights(edges, filled=filled)
        return [moments(kind.normalized(genes), kind.bound, weights, run) for kind in kinds]


class Estimate(NamedTuple):
    """The resting model on the averages of a `selection` of genes.

    From raw counts it has their `unsmoothed` components, and if the averages are new, the `graph` behind them.
    """

    selection: Selection
    splicing: Splicing
    graph: Graph | sp.csr_matrix | None
    unsmoothed: tuple[Reduction, Scores] | None


def _most_variable(sample: sp.csr_array) -> NDArray:
    """Mark the genes that are most dispersed for their mean, as Seurat does. Those with only sampling noise go last."""
    mean = sample.mean(axis=0, dtype=np.float64) + 1e-12
    dispersion = np.log(sample.power(2).mean(axis=0, dtype=np.float64) / mean - mean + 1e-6)
    bins = np.floor(20 * np.log1p(mean) / np.log1p(mean).max()).astype(int)
    excess = dispersion - group_means(bins, dispersion)[bins]
    score = divide(excess, np.sqrt(group_means(bins, excess**2))[bins])
    score -= 100 * (dispersion < np.quantile(dispersion, 0.05) + NOISE_DISPERSION)
    return score >= np.sort(score)[-N_GENES]


def _refuse(msg: str, *, when: object) -> None:
    if when:
        raise UnusableCountsError(msg)


def select_genes(
    layers: SplicingLayers, run: Runtime, *, wanted: NDArray | None = None, is_counts: bool | None = None
) -> Selection:
    """Check and total the counts, and choose the most variable of the genes that have enough, and those `wanted`."""
    n_cells = layers.unspliced.shape[0]
    rows = sampled_rows(n_cells)
    totals, shared, samples = tally(layers.spliced, layers.unspliced, rows, run)
    too_little = f"Too little signal to estimate velocities from {layers}"
    _refuse(
        f"{too_little}: fewer than two genes have both kinds of counts in any cell.", when=shared.all(axis=0).sum() < 2
    )
    values = layers.values(samples, rows, run, counts=is_counts)
    for name, held in zip(layers.names, values, strict=True):
        _refuse(
            f"{name} looks {'rescaled gene by gene' if held.is_rescaled else 'log-transformed'}, which would give "
            "wrong velocities. Put counts in the layers 'spliced' and 'unspliced', or pass `counts=True` if these are.",
            when=held.kind != "counts",
        )

    empty = empty_cells(totals[:, 0], values[0])
    _refuse(
        f"{empty.mean():.0%} of the cells in {layers.names[0]} look like empty droplets. "
        "Remove them, as `sc.pp.filter_cells` does.",
        when=np.mean(empty & (totals[:, 0] > 0)) > MOST_DROPLETS or empty.mean() > 0.9,
    )
    spliced, unspliced = (
        Counts(terms, total, depth_scale(total, held, empty))
        for terms, total, held in zip((layers.spliced, [layers.unspliced]), totals.T, values, strict=True)
    )

    molecules = np.array([1 / held.molecule for held in values]) @ shared * len(rows) / n_cells
    genes = np.flatnonzero(molecules > 0 if layers.smoothed else molecules >= MIN_SHARED_COUNTS)
    _refuse(
        f"{too_little}: {len(genes)} genes have {MIN_SHARED_COUNTS} counts in cells with both.", when=len(genes) < 2
    )
    sample = sp.csr_array(sp.diags_array(spliced.scale[rows]) @ samples[0])[~empty[rows]]
    if len(genes) > N_GENES:
        variable = _most_variable(sample[:, genes])
        genes = genes[variable if wanted is None else variable | wanted[genes]]
    return Selection(spliced, unspliced, genes, sample[:, genes])


def reduce_spliced(selection: Selection, run: Runtime) -> tuple[Reduction, Scores]:
    """Return the principal components of the unsmoothed spliced counts."""
    reduction = fit_geometry(dense(selection.sample), np.arange(len(selection.genes)), COUNTS, seed=SEED)
    return reduction, project_view(selection.spliced.normalized(selection.genes), reduction, run, "unsmoothed")


def averaging_neighbors(expression: Scores, near: Neighborhood, run: Runtime) -> Graph | sp.csr_matrix:
    """Find the cells that are near by the user's word, or else in the components of `expression`."""
    if near.graph is not None:
        return sp.csr_matrix(near.graph)
    points, rng = expression.values, np.random.default_rng(SEED)
    if near.representation is not None:
        rows = sample_rows(len(points), max(SAMPLE_CELLS), rng)
        reduction = fit_representation(take_rows([near.representation], rows, run)[0], rows, SEED)
        points = project_view(near.representation, reduction, run, "representation").values
    # Averaging over most of a small sample would erase it.
    return neighbor_graph(points, min(N_NEIGHBORS - 1, max(2, len(points) // 6)), rng, run)


def sampled_rows(n_cells: int) -> NDArray:
    """Sample the cells that stand for all in an estimate."""
    return sample_rows(n_cells, N_ANCHORS, np.random.default_rng(SEED))


def model_rows(n_cells: int) -> NDArray:
    """Choose those of the sampled cells that the resting model is fitted to."""
    rows = sampled_rows(n_cells)
    return rows[sample_rows(len(rows), FITTING_CELLS, np.random.default_rng(SEED))]


def estimate(
    layers: SplicingLayers, selection: Selection, near: Neighborhood, run: Runtime, stored: Sequence[Matrix] = ()
) -> Estimate:
    """Average the counts, unless they are averages or those are `stored`, and fit the resting model."""
    graph, unsmoothed = None, None if layers.smoothed else reduce_spliced(selection, run)
    given = [kind.normalized(selection.genes) for kind in (selection.spliced, selection.unspliced)]
    if not unsmoothed:
        averages = given
    elif stored:
        averages = [some_genes([matrix], selection.genes) for matrix in stored]
    else:
        graph = averaging_neighbors(unsmoothed[1], near, run)
        averages = selection.averages(selection.genes, graph, run)
    rows = model_rows(layers.unspliced.shape[0])
    if (splicing := fit_splicing(averages, rows, take_rows(averages, rows, run))) is None:
        msg = f"Too little signal to estimate velocities from {layers}: under {MIN_GENES} genes have enough counts."
        raise ValueError(msg)
    return Estimate(selection, replace(splicing, raw=given if unsmoothed else ()), graph, unsmoothed)
