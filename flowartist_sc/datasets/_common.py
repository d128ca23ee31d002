"""The AnnData conventions that all data sets share."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray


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
