"""Read layers as a tensor, and write and read back the trees on its axes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._core.multiway.organize import Layers, Ordered
from .errors import naming_bad_values
from .features import POSITIONS
from .keys import VELOCITY, names, read_column
from .layers import Place, find, has_splicing

COUPLED = "coupled"
USUAL_LAYERS = (("Mu", "M_u", "unspliced"), POSITIONS, (VELOCITY,))


def default_layers(adata: AnnData) -> list[str]:
    """Name the unspliced counts, the spliced counts and the velocities, as far as the object has them."""
    return [place.key for keys in USUAL_LAYERS if (place := find(adata, *keys))] or ["X"]


def is_velocity(layer: str) -> bool:
    """Whether a layer's name says that it holds rates of change."""
    return VELOCITY in layer.lower().split("_")


@contextmanager
def reading_layers(adata: AnnData, keys: Sequence[str]) -> Iterator[Layers]:
    """Find the layers, and name the layer, cell and gene of any bad value that is met in them."""
    places: dict[str, Place] = {}
    for key in keys:
        if (place := find(adata, key)) is None:
            msg = f"No layer {key!r} (found {names(adata.layers)}). Pass some of these, or 'X', as `layers`."
            raise KeyError(msg)
        places[key] = place
    velocities = [key for key in keys if is_velocity(key)]
    expression = next((key for key in (*POSITIONS, *keys) if key in keys and key not in velocities), None)
    with naming_bad_values(adata, places, adata.var_names):
        matrices = {key: place.read(adata) for key, place in places.items()}
        yield Layers(matrices, velocities, expression, has_splicing(adata))


def read_time(adata: AnnData, key: str) -> NDArray:
    """Read a column of numbers, or of ordered categories, to line up the cells by."""
    column = read_column(adata.obs, key, "obs")
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        column = column.cat.codes.where(column.notna())
    if not pd.api.types.is_numeric_dtype(column) or not np.isfinite(column.to_numpy(float, na_value=np.nan)).all():
        msg = f"`obs[{key!r}]` cannot order the cells. Give a finite number or an ordered category for every cell."
        raise ValueError(msg)
    return column.to_numpy(float)


def _folders(codes: NDArray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [str(code) for code in range(codes.max() + 1)])


def write_trees(adata: AnnData, key: str, cells: Ordered, genes: Ordered, params: dict[str, Any]) -> None:
    """Write both trees, and remove the levels of an earlier run, which may have had more."""
    for slot, axis in (("obs", cells), ("var", genes)):
        columns = {"cluster": _folders(axis.clusters), "order": axis.rank}
        columns |= {f"level{depth}": _folders(level) for depth, level in enumerate(axis.levels.T, start=1)}
        frame = getattr(adata, slot)
        frame = frame if isinstance(frame, pd.DataFrame) else frame.to_memory()
        stale = [name for name in frame.columns if re.fullmatch(rf"{re.escape(key)}_level\d+", str(name))]
        setattr(adata, slot, frame.drop(columns=stale).assign(**{f"{key}_{name}": columns[name] for name in columns}))
    adata.uns[key] = {"params": params}


def read_order(adata: AnnData, key: str, slot: str) -> tuple[NDArray, pd.Categorical]:
    """Return the rows of "obs" or "var" that are in the tree, in its order, and their clusters."""
    frame = getattr(adata, slot)
    if key not in adata.uns or f"{key}_order" not in frame.columns:
        msg = f"No coupled trees under {key!r}. Run `tl.coupled_trees` first, or pass its `key_added` as `key`."
        raise KeyError(msg)
    order = np.argsort(read_column(frame, f"{key}_order", slot).to_numpy(), kind="stable")
    clusters = pd.Categorical(read_column(frame, f"{key}_cluster", slot))
    order = order[clusters.codes[order] >= 0]
    if not len(order):
        msg = f"There is nothing to draw: `{slot}` has no rows with a `{key}_cluster`."
        raise ValueError(msg)
    return order, clusters[order]
