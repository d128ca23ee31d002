"""Argument checks and AnnData conventions that all data sets share."""

import math
from collections.abc import Mapping
from numbers import Integral, Real

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

RandomState = int | np.random.Generator | None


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


def make_generator(random_state: RandomState) -> np.random.Generator:
    """Turn the `random_state` argument into a generator."""
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        msg = f"`random_state` must be a non-negative integer, a numpy Generator or None, not {random_state!r}."
        raise type(error)(msg) from error


def assemble(layers: Mapping[str, NDArray], *, x_layer: str, pseudotime: NDArray, branch: NDArray | None) -> AnnData:
    """Wrap (cells, genes) `layers` and the truth about each cell; `X` is a copy of `layers[x_layer]`."""
    stored = {key: np.ascontiguousarray(layer, dtype=np.float32) for key, layer in layers.items()}
    n_obs, n_vars = stored[x_layer].shape
    obs = pd.DataFrame({"pseudotime": pseudotime}, index=[f"cell{i}" for i in range(n_obs)])
    if branch is not None:
        # Categories in order of appearance make legends follow the flow.
        obs["branch"] = pd.Categorical(branch, categories=pd.unique(branch))
    var = pd.DataFrame(index=[f"gene{i}" for i in range(n_vars)])
    return AnnData(stored[x_layer].copy(), obs=obs, var=var, layers=stored)
