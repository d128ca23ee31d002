"""Read which slice and which entity each observation belongs to."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted
from numpy.typing import NDArray

from .._core.multiway.tracks import Tracks
from .._logging import warn
from .keys import read_column

BLANK_LABELS = ["", "nan", "NaN", "NA", "<NA>", "None"]  # what is left of a missing value after `astype(str)`
ONE_NUMBER = re.compile(r"(\D*?)((?:(?<![^\s_=])-)?\d+(?:\.\d+)?)(\D*)")  # "day-1" is day 1, but "day -1" is not


def _labels(adata: AnnData, key: str) -> pd.Categorical:
    labels = pd.Categorical(read_column(adata.obs, key, "obs")).remove_unused_categories()
    return labels.set_categories(labels.categories[~labels.categories.astype(str).isin(BLANK_LABELS)])


def _numbers_in(labels: pd.Index) -> NDArray | None:
    """Read labels as times if they are numbers, dates (in days), or the same text around different numbers."""
    if labels.dtype.kind in "iuf":
        return labels.to_numpy(np.float64)
    if labels.dtype.kind in "mM":
        return ((labels - labels.min()) / pd.Timedelta(days=1)).to_numpy(np.float64)
    matches = [match for label in labels if (match := ONE_NUMBER.fullmatch(str(label)))]
    if len({match.group(1, 3) for match in matches}) != 1:
        return None
    numbers = np.array([float(match[2]) for match in matches])
    return numbers if len(set(numbers)) == len(labels) else None


def _times(slices: pd.Categorical, key: str) -> NDArray:
    """Return the time of each category. The alphabet is never taken for the order of time."""
    labels, numbers = slices.categories, _numbers_in(slices.categories)
    if numbers is not None and not np.isfinite(numbers).all():
        msg = f"`obs[{key!r}]` holds an infinite time. Mend or remove those observations."
        raise ValueError(msg)
    if numbers is not None and (not slices.ordered or (np.diff(numbers) > 0).all()):
        return numbers
    shown = labels[:6].tolist()
    if numbers is not None:
        warn(f"The ordered categories of `obs[{key!r}]` run {shown}, against their numbers. Following the categories.")
    texts = labels.astype(str).tolist()
    if not slices.ordered and texts in (sorted(texts), natsorted(texts)):
        msg = (
            f"Cannot tell the order in time of the slices {shown} in `obs[{key!r}]`. "
            "Give times as numbers, or use `pandas.Categorical(..., categories=[first, ..., last], ordered=True)`."
        )
        raise ValueError(msg)
    return np.arange(len(labels), dtype=np.float64)


def read_tracks(adata: AnnData, slice_key: str, track_key: str, *, timed: bool) -> Tracks:
    """Read the slices and tracks. Unless `timed`, the slices need no order, and their times mean nothing."""
    slices, labels = _labels(adata, slice_key), _labels(adata, track_key)
    if (missing := slices.codes < 0).any():
        msg = (
            f"`obs[{slice_key!r}]` is missing in {missing.sum()} observations, first "
            f"{adata.obs_names[missing.argmax()]!r}. Give each a slice, or remove them."
        )
        raise ValueError(msg)
    if len(slices.categories) < 2:
        msg = f"Tracks need at least two slices, but `obs[{slice_key!r}]` has {slices.categories.tolist()}."
        raise ValueError(msg)
    times, place = np.unique(_times(slices, slice_key) if timed else range(len(slices.categories)), return_inverse=True)
    entities = labels.codes.astype(np.int64)
    entities[labels.codes < 0] = len(labels.categories) + np.arange(np.sum(labels.codes < 0))
    tracks = Tracks(place[slices.codes], entities, times)
    if not tracks.followed().any():
        msg = (
            f"No label of `obs[{track_key!r}]` occurs in two slices of `obs[{slice_key!r}]`. "
            "`track_key` must name what stays the same over time, such as a clone's barcode."
        )
        raise ValueError(msg)
    return tracks
