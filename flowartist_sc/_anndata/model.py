"""A model as nested dicts of plain arrays."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from .._core.model import Frame, Model
from .._core.projection import Reduction
from .read import Source


def model_to_dict(model: Model, source: Source) -> dict[str, Any]:
    """Store the model with the names of the layers and genes that it reads."""
    places = {role: {"slot": place.slot, "key": place.key} for role, place in source.places.items()}
    genes = {} if source.genes is None else {"genes": np.asarray(source.genes, dtype=object)}
    widths = {role: matrix.shape[1] for role, matrix in source.dataset.matrices.items()}
    return {**asdict(model), "places": places, "widths": widths, "estimated": source.estimated, **genes}


def model_from_dict(stored: Mapping[str, Any]) -> Model:
    """Rebuild the model."""
    reductions = {name: Reduction(**arrays) for name, arrays in stored["reductions"].items()}
    return Model(
        reductions, stored["transforms"], stored["anchors"], stored["xi"], stored["psi"], Frame(**stored["frame"])
    )
