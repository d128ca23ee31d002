"""Say in the user's own names where the core met a bad value."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
from anndata import AnnData

from .._core.expression.faults import BadValueError
from .._core.expression.values import UnclearValuesError
from .layers import Place


@contextmanager
def naming_bad_values(
    adata: AnnData, places: dict[str, Place], genes: pd.Index | None, *, counts_guessed: bool = False
) -> Iterator[None]:
    """Turn the core's row and column numbers into the user's names."""
    try:
        yield
    except UnclearValuesError as error:
        msg = (
            f"Cannot tell whether {places.get(error.args[0], error.args[0])} holds counts or their logarithms. Pass "
            "`counts=True` or `counts=False`, or keep the unsmoothed counts in the object."
        )
        raise ValueError(msg) from None
    except BadValueError as error:
        role, what, row, column = error.args
        place = places.get(role, f"The {role} matrix")
        by_name = genes is not None and role != "representation"
        feature = f"gene {genes[column]!r}" if genes is not None and by_name else f"column {column}"
        remedy = "Mend or remove such entries"
        if counts_guessed and "negative" in what and role in ("positions", "spliced"):
            remedy += ", or pass `counts=False` if these are not counts"
        msg = f"{place} holds {what}, at cell {adata.obs_names[row]!r} and {feature}. {remedy}."
        raise ValueError(msg) from None
