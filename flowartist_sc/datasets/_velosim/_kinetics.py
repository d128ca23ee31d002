"""Bursty transcription, splicing and decay, integrated with VeloSim's Euler scheme.

    du/dt = transcription * promoter - splicing * u
    ds/dt = splicing * u - degradation * s

Each cell's rates hold for one unit of time, which takes a gene 2 to 350 steps. Taking those steps cell after cell
is too slow in NumPy. But the equations are linear and a promoter has only two states, so we step many cells at once,
from empty and from both states, and afterwards chain the results.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK_SIZE = 32_768  # cells times genes stepped together: small enough to stay in the CPU's cache


class State(NamedTuple):
    """Promoters (on or off) and amounts of RNA, with genes on the last axis."""

    promoter: NDArray
    unspliced: NDArray
    spliced: NDArray


class _Transition(NamedTuple):
    """What a run of steps does to any state; arrays are (cells, genes)."""

    from_off: State  # the outcome when starting without RNA and with the promoter off
    from_on: State
    unspliced_kept: NDArray
    unspliced_converted: NDArray
    spliced_kept: NDArray

    def apply(self, cell: int, state: State) -> State:
        promoter, new_unspliced, new_spliced = (
            np.where(state.promoter, on[cell], off[cell]) for on, off in zip(self.from_on, self.from_off, strict=True)
        )
        return State(
            promoter,
            new_unspliced + self.unspliced_kept[cell] * state.unspliced,
            new_spliced + self.unspliced_converted[cell] * state.unspliced + self.spliced_kept[cell] * state.spliced,
        )


def empty_state(n_genes: int, rng: np.random.Generator) -> State:
    """No RNA yet, and a fair coin for each promoter."""
    return State(rng.random(n_genes) < 0.5, np.zeros(n_genes), np.zeros(n_genes))


def integrate(
    state: State, rates: NDArray, splicing: NDArray, degradation: NDArray, offsets: NDArray, rng: np.random.Generator
) -> list[State]:
    """Run one segment from `state`, and record cell i at time i + offsets[i].

    `rates` is (3, cells, genes), `splicing` and `degradation` are (genes,), and `offsets` is (cells,), from 0 to 1.
    """
    step = _step_size(rates[0], rates[1])
    steps_before, steps_after = _count_steps(step, offsets)
    cells_per_block = max(1, _BLOCK_SIZE // len(splicing))
    snapshots = []
    for first in range(0, len(offsets), cells_per_block):
        block = slice(first, first + cells_per_block)
        per_step = np.stack(np.broadcast_arrays(*rates[:, block], splicing, degradation)) * step[block]
        to_snapshot = _transition(per_step, steps_before[block], rng)
        to_next_cell = _transition(per_step, steps_after[block], rng)
        for cell in range(per_step.shape[1]):
            snapshots.append(to_snapshot.apply(cell, state))
            state = to_next_cell.apply(cell, snapshots[-1])
    return snapshots


def _step_size(activation: NDArray, inactivation: NDArray) -> NDArray:
    """VeloSim's step: at most 1/2, and so are the chances that a promoter flips during it."""
    burst_period = 1 / activation + 1 / inactivation
    return burst_period / (2 * np.maximum(np.ceil(burst_period * np.maximum(activation, inactivation)), burst_period))


def _count_steps(step: NDArray, offsets: NDArray) -> tuple[NDArray, NDArray]:
    """Count each gene's steps up to each cell's snapshot, and from there to the end of the cell's unit of time."""
    before, after = np.empty((2, *step.shape), dtype=np.int16)
    first_tick = step[0]  # steps do not divide the unit, so each gene's clock runs over into the next cell
    for cell, (size, offset) in enumerate(zip(step, offsets, strict=True)):
        total = (1 - first_tick) // size + 1
        before[cell] = np.clip(np.rint((offset - first_tick) / size) + 1, 1, total)
        after[cell] = total - before[cell]
        first_tick = first_tick + total * size - 1
    return before, after


def _transition(per_step: NDArray, n_steps: NDArray, rng: np.random.Generator) -> _Transition:
    """Sum up `n_steps` (cells, genes) steps; `per_step` stacks the five rates, each multiplied by the step size."""
    *_, splicing, degradation = per_step
    unspliced_kept, spliced_kept = (1 - splicing) ** n_steps, (1 - degradation) ** n_steps
    converted = splicing * (unspliced_kept - spliced_kept) / (degradation - splicing)  # a geometric series
    from_off, from_on = _step_from_empty(per_step, n_steps, rng)
    return _Transition(from_off, from_on, unspliced_kept, converted, spliced_kept)


def _step_from_empty(per_step: NDArray, n_steps: NDArray, rng: np.random.Generator) -> tuple[State, State]:
    """Take the steps without initial RNA, once with the promoter off at first and once with it on."""
    # With the longest runs first, those still going are always a leading slice.
    order = np.argsort(-n_steps, axis=None, kind="stable")
    still_going = n_steps.size - np.bincount(n_steps.ravel()).cumsum()[:-1]
    activation, inactivation, transcription, splicing, degradation = (
        rate.ravel()[order].astype(np.float32) for rate in per_step
    )
    promoter = np.tile([[False], [True]], n_steps.size)
    unspliced, spliced = np.zeros((2, *promoter.shape), dtype=np.float32)
    for n in still_going:
        draw = rng.random(n, dtype=np.float32)
        # One draw serves both flips: neither chance exceeds 1/2, so a draw that turns on never turns off.
        promoter[:, :n] = (draw < activation[:n]) | (promoter[:, :n] & (draw < 1 - inactivation[:n]))
        converted = splicing[:n] * unspliced[:, :n]
        unspliced[:, :n] += transcription[:n] * promoter[:, :n] - converted
        spliced[:, :n] += converted - degradation[:n] * spliced[:, :n]
    place = np.empty_like(order)
    place[order] = np.arange(order.size)
    place = place.reshape(n_steps.shape)
    from_off, from_on = (State(promoter[i][place], unspliced[i][place], spliced[i][place]) for i in range(2))
    return from_off, from_on
