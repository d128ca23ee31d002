"""Checks of arguments. Each raises a ValueError that names the argument, what it must be and what it is."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import NoReturn

import numpy as np

RandomState = int | np.random.Generator | np.random.RandomState | None


def _refuse(name: str, wanted: str, value: object) -> NoReturn:
    msg = f"`{name}` must be {wanted}, not {value!r}."
    raise ValueError(msg)


def check_number(name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    """Ask for a finite number from `low` to `high`."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and abs(value) < math.inf):  # type: ignore[operator,arg-type]
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        _refuse(name, f"{'an integer' if whole else 'a finite number'} {bounds}", value)


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Ask for an integer from `low` to `high`."""
    check_number(name, value, low, high, whole=True)


def check_positive(name: str, value: object) -> None:
    """Ask for a finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        _refuse(name, "a positive number", value)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Ask for one of the `choices`."""
    if np.ndim(value) or value not in list(choices):  # type: ignore[arg-type]
        _refuse(name, f"one of {list(choices)}", value)


def make_generator(random_state: RandomState) -> np.random.Generator:
    """Turn the `random_state` argument into a generator that can spawn others."""
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | np.random.SeedSequence | None):
        check_integer("random_state", random_state, 0, 2**63 - 1)  # files could not store a larger one
    rng = np.random.default_rng(random_state)
    return rng if rng.bit_generator.seed_seq is not None else np.random.default_rng(rng.integers(2**63))
