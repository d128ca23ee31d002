"""Counts of cells that rest in ways that fool velocity estimators, and of a lineage that moves."""

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

N_CELLS, N_GENES = 1200, 400


def with_counts(spliced, unspliced, obs=None):
    layers = {"spliced": spliced.astype(np.float32), "unspliced": unspliced.astype(np.float32)}
    return ad.AnnData(obs=obs, layers=layers)


def sequenced(rng, spliced, unspliced, **obs):
    """Give genes their levels and ratios, and cells their depths."""
    n_cells, n_genes = spliced.shape
    level = np.outer(rng.lognormal(0, 0.35, n_cells), rng.lognormal(0.8, 0.9, n_genes))
    counts = rng.poisson(level * spliced), rng.poisson(level * unspliced * rng.uniform(0.15, 0.6, n_genes))
    return with_counts(*counts, pd.DataFrame(obs, index=np.arange(n_cells).astype(str)))


def gradient(rng):
    return np.exp(np.outer(rng.uniform(-1, 1, N_CELLS), rng.normal(size=N_GENES)))


def one_state(rng):
    return sequenced(rng, *np.ones((2, N_CELLS, N_GENES)))


def background(rng):
    expression = gradient(rng)
    return sequenced(rng, expression, expression + rng.uniform(0, 0.8, N_GENES) * expression.mean(axis=0))


def stability(rng):
    expression = gradient(rng)
    return sequenced(rng, expression, expression ** rng.uniform(0.5, 1, N_GENES))


def cell_types(rng, n_types=4):
    """Types with their own splicing ratios, each spread along two axes."""
    kind = rng.integers(n_types, size=N_CELLS)
    expression = np.exp(
        rng.normal(0, 0.6, (n_types, N_GENES))[kind]
        + rng.uniform(-1, 1, (N_CELLS, 2)) @ rng.normal(0, 0.3, (2, N_GENES))
    )
    ratios = rng.lognormal(0, 0.15, (n_types, N_GENES))[kind]
    return sequenced(rng, expression, expression * ratios, branch=kind.astype(str))


def lineage(rng):
    """Each gene's transcription switches once, and its RNA follows by the rate equations."""
    grid, switch = np.linspace(0, 1, 300), rng.uniform(0, 0.85, N_GENES)
    on = 0.1 + 1 / (1 + np.exp(rng.choice([-20, 20], N_GENES) * (grid[:, None] - switch)))
    unspliced, spliced, decay = on.copy(), on.copy(), rng.uniform(5, 10, N_GENES) / len(grid)
    for step in range(1, len(grid)):
        unspliced[step] = unspliced[step - 1] + 0.08 * (on[step] - unspliced[step - 1])
        spliced[step] = spliced[step - 1] + decay * (unspliced[step] - spliced[step - 1])
    at = rng.integers(len(grid), size=N_CELLS)
    return sequenced(rng, spliced[at], unspliced[at], pseudotime=grid[at], branch="lineage")


def hidden_cycle(rng):
    """A cycle in a quarter of the genes, beneath four larger sources of variation along which no cell moves."""
    phase, peak = rng.uniform(0, 2 * np.pi, (N_CELLS, 1)), rng.uniform(0, 2 * np.pi, N_GENES)
    swing = 0.5 * (np.arange(N_GENES) < 100)
    rest = np.exp(rng.uniform(-1, 1, (N_CELLS, 4)) @ rng.normal(0, 0.4, (4, N_GENES)))
    return sequenced(rng, *(rest * (1 + swing * np.cos(phase - peak + lead)) for lead in (0, 0.7)), phase=phase[:, 0])


def with_gaps(adata):
    time = adata.obs["pseudotime"]
    return adata[~(time.between(0.28, 0.4) | time.between(0.6, 0.72))].copy()


def _changed(change):
    def apply(adata, rng):
        return with_counts(
            *change(rng, *(sp.csr_array(adata.layers[key]).toarray().astype(int) for key in ("spliced", "unspliced"))),
            adata.obs,
        )

    return apply


@_changed
def ambient_rna(rng, spliced, unspliced):
    return spliced + rng.poisson(rng.beta(2, 12, (len(spliced), 1)) * spliced.mean(axis=0)), unspliced


@_changed
def damage(rng, spliced, unspliced):
    """Three cells in ten lose some cytoplasm, and each gene has its own share in the nucleus."""
    lost = rng.uniform(0, 0.9, (len(spliced), 1)) * (rng.random((len(spliced), 1)) < 0.3)
    return rng.binomial(spliced, 1 - lost * rng.beta(4, 2, spliced.shape[1])), unspliced


@_changed
def second_chemistry(rng, spliced, unspliced):
    second = rng.random((len(spliced), 1)) < 0.5
    return (rng.binomial(m, np.where(second, rng.beta(6, 4, m.shape[1]), 1)) for m in (spliced, unspliced))


@_changed
def doublets(rng, spliced, unspliced):
    is_double, partner = rng.random((len(spliced), 1)) < 0.08, rng.permutation(len(spliced))
    return (m + is_double * m[partner] for m in (spliced, unspliced))


ARTEFACTS = {"ambient RNA": ambient_rna, "damage": damage, "second chemistry": second_chemistry, "doublets": doublets}
WAYS_TO_REST = {
    "one state": one_state,
    "background": background,
    "stability": stability,
    "cell types": cell_types,
    **{name: lambda rng, artefact=artefact: artefact(cell_types(rng), rng) for name, artefact in ARTEFACTS.items()},
}
