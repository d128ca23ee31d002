"""Find a matrix by name wherever it is stored, and reduce it to coordinates."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._core.compute.runtime import Runtime
from .._core.expression.components import Reduction
from .._core.expression.scores import project_view
from .._core.expression.values import Values
from .._core.multiway.features import checked_sample, fit_components
from . import layers
from .errors import naming_bad_values
from .keys import map_keys
from .layers import Place

POSITIONS = (*layers.SMOOTHED, "spliced", "X")


def result_name(key_added: str | None, default: str) -> str:
    """Check a `key_added`, and fall back on the tool's own name."""
    return default if key_added is None else map_keys(key_added, default).record


def name_list(argument: str, given: str | Sequence[str]) -> list[str]:
    """Read an argument that names one matrix or several."""
    keys = [given] if isinstance(given, str) else list(given) if np.iterable(given) else []
    if not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        msg = f"`{argument}` must list the names of one or more entries, each once, not {given!r}."
        raise ValueError(msg)
    return [str(key) for key in keys]


def find_matrix(adata: AnnData, key: str | None, argument: str) -> Place:
    """Find "X", a layer or an entry of `obsm`; by default, the positions that `tl.flowartist` would take."""
    if key is None:
        found = layers.find(adata, *POSITIONS)
    else:
        found = layers.find(adata, key) or layers.find(adata, key, f"X_{key}", slot="obsm")
    if found is None:
        msg = f"No matrix {key or 'X'!r} ({layers.inventory(adata)}). Pass one of these in `{argument}`."
        raise KeyError(msg)
    return found


@contextmanager
def reading(adata: AnnData, place: Place) -> Iterator[None]:
    """Name the matrix, cell and gene of any bad value that is met."""
    with naming_bad_values(adata, {"positions": place}, None if place.slot == "obsm" else adata.var_names):
        yield


def read_sample(
    adata: AnnData, place: Place, counts: bool | None, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, Values]:
    """Read some rows and say what they hold."""
    with reading(adata, place):
        return checked_sample(place.read(adata), layers.value_hints(adata, place, counts), rng, run)


def read_points(
    adata: AnnData, place: Place, counts: bool | None, n_pcs: int | None, rng: np.random.Generator, run: Runtime
) -> tuple[NDArray, Reduction]:
    """Return the principal components of a matrix, and the reduction that gives them."""
    sample, held = read_sample(adata, place, counts, rng, run)
    if not np.ptp(sample, axis=0).any():
        msg = f"{place} is the same in all observations, so it cannot say who is near whom. Use another matrix."
        raise ValueError(msg)
    reduction = fit_components(sample, held, n_pcs, rng)
    with reading(adata, place):
        return project_view(place.read(adata), reduction, run).values, reduction
