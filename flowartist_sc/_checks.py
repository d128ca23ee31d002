"""Checks of arguments."""

import math
from numbers import Integral, Real

import numpy as np

RandomState = int | np.random.Generator | np.random.RandomState | None


def check_count(name: str, value: object, *, low: int, high: float = math.inf) -> None:
    """Raise unless the argument `name` is an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        msg = f"`{name}` must be an integer, not {value!r}."
        raise TypeError(msg)
    check_number(name, value, low=low, high=high)


def check_number(name: str, value: object, *, low: float, high: float = math.inf) -> None:
    """Raise unless the argument `name` is a finite number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        msg = f"`{name}` must be a number, not {value!r}."
        raise TypeError(msg)
    if not (math.isfinite(value) and low <= float(value) <= high):
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        msg = f"`{name}` must be {bounds}{'' if math.isfinite(value) else ' and finite'}, not {value}."
        raise ValueError(msg)


def check_flag(name: str, value: object) -> None:
    """Raise unless the argument `name` is True, False or None."""
    if value is not None and not isinstance(value, bool | np.bool_):
        msg = f"`{name}` must be True, False or None, not {value!r}."
        raise TypeError(msg)


def make_generator(random_state: RandomState) -> np.random.Generator:
    """Turn the `random_state` argument into a generator that can spawn others."""
    msg = f"`random_state` must be an integer from 0 to 2**63 - 1, a numpy generator or None, not {random_state!r}."
    if isinstance(random_state, Integral) and int(random_state) >= 2**63:  # files could not store it
        raise ValueError(msg)
    try:
        rng = np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise type(error)(msg) from error
    return rng if rng.bit_generator.seed_seq is not None else np.random.default_rng(rng.integers(2**63))
