"""From cell identity to the rates at which each gene's promoter switches and transcribes."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

# Quantiles of the rates that VeloSim fitted to the mouse brain data of Zeisel et al. (2015).
# Columns: probability, then log10 of promoter activation, promoter inactivation and transcription.
_REFERENCE_QUANTILES = np.array(
    [
        [0.0001, -1.563, -1.044, 0.888],
        [0.001, -1.448, -0.902, 1.075],
        [0.005, -1.347, -0.765, 1.189],
        [0.01, -1.290, -0.682, 1.225],
        [0.025, -1.168, -0.532, 1.281],
        [0.05, -0.963, -0.349, 1.338],
        [0.1, -0.565, -0.040, 1.414],
        [0.15, -0.287, 0.213, 1.481],
        [0.2, -0.063, 0.425, 1.553],
        [0.25, 0.085, 0.575, 1.623],
        [0.3, 0.186, 0.692, 1.694],
        [0.35, 0.265, 0.783, 1.760],
        [0.4, 0.334, 0.857, 1.818],
        [0.45, 0.397, 0.921, 1.869],
        [0.5, 0.460, 0.979, 1.915],
        [0.55, 0.523, 1.034, 1.961],
        [0.6, 0.591, 1.088, 2.008],
        [0.65, 0.671, 1.140, 2.057],
        [0.7, 0.778, 1.191, 2.107],
        [0.75, 0.950, 1.243, 2.163],
        [0.8, 1.222, 1.298, 2.226],
        [0.85, 1.477, 1.359, 2.305],
        [0.9, 1.679, 1.432, 2.417],
        [0.95, 1.851, 1.533, 2.596],
        [0.975, 1.945, 1.618, 2.762],
        [0.99, 2.027, 1.718, 3.002],
        [0.995, 2.073, 1.786, 3.243],
        [0.999, 2.154, 1.945, 3.810],
        [0.9999, 2.245, 2.088, 3.956],
    ]
)
_HIGH_EXPRESSION_LOG2_BOOST = 5


def draw_rates(
    factors: NDArray,
    n_genes: int,
    rng: np.random.Generator,
    *,
    effect_probability: float,
    burstiness: float,
    transcription_scale: float,
    high_expression_share: float,
) -> NDArray:
    """Turn (cells, rates, factors) into (rates, cells, genes): activation, inactivation and transcription."""
    n_cells, n_rates, n_factors = factors.shape
    probabilities, *log_quantiles = _REFERENCE_QUANTILES.T
    rates = np.empty((n_rates, n_cells, n_genes))
    for i, quantiles in enumerate(log_quantiles):
        weights = rng.normal(size=(n_factors, n_genes)) * (rng.random((n_factors, n_genes)) < effect_probability)
        scores = factors[:, i] @ weights
        # Cells and genes are ranked together, so genes keep their differences in level.
        ranks = rankdata(scores).reshape(scores.shape)
        rates[i] = 10 ** np.interp((ranks - 0.5) / scores.size, probabilities, quantiles)
    rates[:2, :, : n_genes // 2] /= 10**burstiness
    rates[2] *= transcription_scale * _high_expression_boost(rates[2], high_expression_share, rng)
    return rates


def _high_expression_boost(transcription: NDArray, share: float, rng: np.random.Generator) -> NDArray:
    """Per gene, 1 or, for a random `share` of them, a factor from 16 to 32 that rises with their expression."""
    n_genes = transcription.shape[1]
    chosen = rng.choice(n_genes, math.ceil(share * n_genes), replace=False)
    relative_rank = rankdata(transcription[:, chosen].sum(axis=0)) / len(chosen)
    boost = np.ones(n_genes)
    boost[chosen] = 2 ** (_HIGH_EXPRESSION_LOG2_BOOST - 1 + relative_rank)
    return boost
