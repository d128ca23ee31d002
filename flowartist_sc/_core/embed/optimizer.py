"""Adam on a weighted sum of losses."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from ..compute.runtime import Runtime

History = dict[str, NDArray]
ADAM = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


def one_cycle(peak: float, n_steps: int) -> NDArray:
    """Return learning rates that rise briefly to `peak`, and then fall to zero."""
    return peak * np.interp(np.arange(n_steps) / n_steps, [0, 0.1, 1], [0.1, 1, 0])


def minimize(
    next_losses: Callable[[], dict[str, Tensor]],
    weights: Mapping[str, float],
    parameters: Sequence[Tensor],
    rates: NDArray,
    run: Runtime,
    label: str,
) -> History:
    """Take one Adam step at each of the `rates`, and return the value of each loss at every step.

    `next_losses` returns the losses of a new batch, one for each of the `weights`.
    """
    factors, record = run.tensor(np.array(list(weights.values()), dtype=float)), []
    # torch's Adam class imports its compiler, which takes longer than a whole fit: see benchmarks/stand_ins.py.
    values = [parameter.data for parameter in parameters]
    means, squares = ([torch.zeros_like(value) for value in values] for _ in range(2))
    counts = [value.new_zeros(()) for value in values]
    for rate in run.track(rates, len(rates), label):
        with torch.enable_grad():
            terms = next_losses()
            losses = torch.stack([terms[name] for name in weights])
            gradients = torch.autograd.grad(losses @ factors, parameters)
        adam(values, list(gradients), means, squares, [], counts, fused=True, lr=float(rate), **ADAM)  # type: ignore[arg-type]
        record.append(losses.detach())
    history = torch.stack(record).cpu().numpy()
    if not (finite := np.isfinite(history).all(axis=1)).all():
        msg = f"The loss stopped being finite at step {finite.argmin()} of {label}. Lower `learning_rate`."
        raise FloatingPointError(msg)
    return dict(zip(weights, history.T.copy(), strict=True))
