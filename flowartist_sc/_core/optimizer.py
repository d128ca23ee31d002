"""Adam, with the backward pass of one batch running beside the forward pass of the next."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from .runtime import Runtime

History = dict[str, NDArray]
Gradients = tuple[Tensor, ...]
ADAM = {"beta2": 0.99, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


def one_cycle(peak: float, n_steps: int) -> NDArray:
    """Return learning rates that rise briefly to `peak`, and then fall to zero."""
    return peak * np.interp(np.arange(n_steps) / n_steps, [0, 0.1, 1], [0.1, 1, 0])


def _in_turn(forward: Callable[[], Tensor], backward: Callable[[Tensor], Gradients]) -> Generator[Gradients]:
    while True:
        yield backward(forward())


def _overlapped(
    forward: Callable[[], Tensor], backward: Callable[[Tensor], Gradients], run: Runtime
) -> Generator[Gradients]:
    """Yield gradients that are one step old. Backward passes need no Python, so they can truly run beside it.

    Nothing runs while the caller updates the weights, so one thread gives the same result as two.
    """
    loss = forward()
    with ThreadPoolExecutor(1) as helper:
        while True:
            gradients = helper.submit(backward, loss).result if run.n_threads > 1 else partial(backward, loss)
            loss = forward()
            yield gradients()


def minimize(
    next_losses: Callable[[], dict[str, Tensor]],
    weights: Mapping[str, float],
    parameters: Sequence[Tensor],
    rates: NDArray,
    run: Runtime,
    label: str,
    *,
    overlap: bool = False,
) -> History:
    """Take one Adam step at each of the `rates`, and return the value of each loss at every step.

    `next_losses` returns the losses of a new batch, one for each of the `weights`.
    """
    factors, record = run.tensor(np.array(list(weights.values()), dtype=float)), []

    def forward() -> Tensor:
        with torch.enable_grad():
            terms = next_losses()
            values = torch.stack([terms[name] for name in weights])
            record.append(values.detach())
            return values @ factors

    backward = partial(torch.autograd.grad, inputs=parameters)
    # Autograd must not notice the updates, since with `overlap` they come between the two passes of a batch.
    values = [parameter.data for parameter in parameters]
    # torch's Adam class imports its compiler, which takes longer than a whole fit; the function does not.
    means, squares = ([torch.zeros_like(value) for value in values] for _ in range(2))
    counts = [value.new_zeros(()) for value in values]
    constants = {**ADAM, "beta1": 0.8 if overlap else 0.9}  # gradients that come late need less momentum
    with closing(_overlapped(forward, backward, run) if overlap else _in_turn(forward, backward)) as gradients:
        for rate in run.track(rates, len(rates), label):
            adam(values, list(next(gradients)), means, squares, [], counts, fused=True, lr=float(rate), **constants)  # type: ignore[arg-type]
    history = torch.stack(record[: len(rates)]).cpu().numpy()
    if not (finite := np.isfinite(history).all(axis=1)).all():
        msg = f"The loss stopped being finite at step {finite.argmin()} of {label}. Lower `learning_rate`."
        raise FloatingPointError(msg)
    return dict(zip(weights, history.T.copy(), strict=True))
