"""A model as nested dicts of plain arrays."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from .._core.embed.model import MapTransform, Model, Reference
from .._core.expression.components import Reduction
from .._core.expression.scores import Scores, View
from .read import LoadedData

SUFFIXES = ("", "_oddness", "_total")  # of the fields of `Scores`


def model_to_dict(model: Model, loaded: LoadedData) -> dict[str, Any]:
    """Store the model with the names of the layers and genes that it reads."""
    views, graph_features, confidence, dead_ends = model.anchors
    anchors = {view + suffix: column for view in views for suffix, column in zip(SUFFIXES, views[view], strict=True)}
    anchors |= {"graph": graph_features, "confidence": confidence, "dead_end": dead_ends}
    return {
        "reductions": {
            view: asdict(each) for view, each in [*model.reductions.items(), ("flow", model.flow_reduction)]
        },
        "transforms": model.transforms,
        "anchors": {name: column for name, column in anchors.items() if column is not None},
        "xi": model.xi,
        "psi": model.psi,
        "frame": asdict(model.to_map),
        "places": {role: asdict(place) for role, place in loaded.places.items()},
        "widths": {view: matrix.shape[1] for view, matrix in loaded.data.views.items()},
        "estimated": loaded.estimated,
        **({} if loaded.genes is None else {"genes": np.asarray(loaded.genes, dtype=object)}),
    }


def model_from_dict(stored: Mapping[str, Any]) -> Model:
    """Rebuild the model."""
    reductions, anchors = (
        {view: Reduction(**arrays) for view, arrays in stored["reductions"].items()},
        stored["anchors"],
    )
    views = {
        view: Scores(*(anchors.get(view + suffix) for suffix in SUFFIXES)) for view in get_args(View) if view in anchors
    }
    reference = Reference(views, anchors["graph"], anchors["confidence"], anchors.get("dead_end"))
    flow, to_map = reductions.pop("flow"), MapTransform(**stored["frame"])
    return Model(reductions, flow, stored["transforms"], reference, stored["xi"], stored["psi"], to_map)
