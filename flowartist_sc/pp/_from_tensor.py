"""Turn a slices x entities x features array into an AnnData."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from .._core.compute.matrices import dense


def _checked_tensor(tensor: ArrayLike) -> NDArray:
    remedy = "Give every slice the same entities and features, with NaN where an entity was not seen."
    try:
        values: np.ma.MaskedArray = np.ma.asarray(tensor)
    except ValueError as error:
        msg = f"The slices of `tensor` differ in shape. {remedy}"
        raise ValueError(msg) from error
    if values.ndim != 3 or not values.size or values.dtype.kind not in "fiub":
        msg = (
            "`tensor` must hold numbers as slices x entities x features, "
            f"but has type {values.dtype} and shape {values.shape}. {remedy}"
        )
        raise ValueError(msg)
    return np.where(np.ma.getmaskarray(values), np.nan, dense(values.data))


def _axis_labels(name: str, given: ArrayLike | None, size: int) -> pd.Index:
    labels = pd.Index(np.arange(size) if given is None else given)
    if len(labels) != size or not labels.is_unique or labels.hasnans:
        msg = f"`{name}` must hold {size} different labels, but has {labels.nunique()} among {len(labels)} values."
        raise ValueError(msg)
    return labels


def _column(labels: pd.Index, codes: NDArray) -> ArrayLike:
    """Keep numbers as they are; text becomes categories in the order of its axis."""
    return labels[codes] if labels.dtype.kind in "iuf" else pd.Categorical(labels[codes], labels.tolist(), ordered=True)


def from_tensor(
    tensor: ArrayLike,
    *,
    slices: ArrayLike | None = None,
    tracks: ArrayLike | None = None,
    features: ArrayLike | None = None,
) -> AnnData:
    """Make one observation of each entity in each slice.

    Parameters
    ----------
    tensor
        Slices x entities x features, such as frames x cells x measurements, or epochs x units x activations. An entity
        whose features are all NaN or masked in a slice was not seen there, and gets no row.
    slices
        The time or name of each slice. By default 0, 1, 2, ...
    tracks, features
        The name of each entity and of each feature.

    Returns
    -------
    The entities of the first slice, then those of the second, and so on, with a copy of the values in `X`, and with
    `obs["slice"]` and `obs["track"]`.

    Examples
    --------
    >>> adata = from_tensor(np.zeros((5, 20, 3)), slices=[0, 1, 2, 4, 8])
    >>> adata.shape
    (100, 3)
    """
    values = _checked_tensor(tensor)
    slice_labels, track_labels, feature_labels = map(
        _axis_labels, ("slices", "tracks", "features"), (slices, tracks, features), values.shape
    )
    seen = ~np.isnan(values).all(axis=2)
    if not seen.any():
        msg = "`tensor` is NaN throughout: no entity was seen in any slice."
        raise ValueError(msg)
    if (bad := ~np.isfinite(values) & seen[..., None]).any():
        where = tuple(int(index) for index in np.unravel_index(bad.argmax(), bad.shape))
        msg = (
            f"`tensor` holds {values[where]} at (slice, entity, feature) {where}. Mend it, "
            "or set all features of that entity in that slice to NaN to mark a gap."
        )
        raise ValueError(msg)
    in_slice, entity = np.nonzero(seen)
    obs = pd.DataFrame(
        {"slice": _column(slice_labels, in_slice), "track": _column(track_labels, entity)},
        index=np.flatnonzero(seen).astype(str),
    )
    return AnnData(values[seen], obs=obs, var=pd.DataFrame(index=feature_labels.astype(str)))
