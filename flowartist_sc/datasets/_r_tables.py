"""Tables as R's `write.table`, `write.csv` and `write.csv2` save them, whatever the file's extension says.

pandas can guess a separator too, but misreads most of R's forms: see benchmarks/stand_ins.py.
"""

import io
import re
import reprlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
_SEPARATOR_AFTER_FIRST_FIELD = re.compile(r' *(?:"[^"]*"|[^",;\t ]*+) *?([,;\t]| (?=[^,;\t ]))')


class Table(NamedTuple):
    """A two-dimensional array, where it came from, and its names unless they are R's running numbers."""

    source: str
    values: NDArray
    row_names: list[str] | None = None
    column_names: list[str] | None = None


def read_table(path: Path, *, text_pattern: str | None = None) -> Table:
    """Read a table of numbers, or of strings that match `text_pattern`, with or without row and column names."""
    try:
        fields, separator = _read_fields(path)
        body, row_names, column_names = _split_off_names(fields, text_pattern or _NUMBER)
        values = body.to_numpy(dtype=str) if text_pattern else _to_numbers(body, semicolons=separator == ";")
        return Table(str(path), values, _informative(row_names, "row"), _informative(column_names, "column"))
    except ValueError as error:  # the errors of decoding and of pandas' parser are among these
        msg = f"Cannot read {path}: {str(error).strip()}"
        raise ValueError(msg) from error


def _read_fields(path: Path) -> tuple[pd.DataFrame, str]:
    """Split the file into strings, indexed by line number and without empty rows or empty columns at the end."""
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    filled = [line for line in lines if line.strip(',;\t "')]
    if len(filled) < 2:
        msg = "it has fewer than two lines."
        raise ValueError(msg)
    # The header of a vector is one word, so only a row of data shows the separator.
    match = _SEPARATOR_AFTER_FIRST_FIELD.match(filled[-1])
    separator = match[1] if match else ","
    fields = pd.read_csv(
        io.StringIO("\n".join(line.strip(" ") for line in lines)),
        sep=separator,
        names=range(max(line.count(separator) for line in lines) + 1),  # room for rows longer than the header
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,  # or a wide table is parsed a few rows at a time
    )
    stripped = np.frompyfunc(str.strip, 1, 1)(fields.to_numpy())  # as one array, since there is a column for each cell
    is_filled, fields = stripped != "", pd.DataFrame(stripped, fields.index + 1, dtype=object)
    return fields.loc[is_filled.any(axis=1), : np.flatnonzero(is_filled.any(axis=0))[-1]], separator


def _split_off_names(fields: pd.DataFrame, value_pattern: str) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Separate the values from the row names and the column names, either of which may be absent."""
    top = fields.iloc[0]
    is_name = (top != "") & ~top.str.fullmatch(value_pattern)
    # R gives the row names no heading (`write.table`) or an empty one (`write.csv`).
    lacks_heading = "" in (top.iloc[0], top.iloc[-1])
    has_header = lacks_heading or is_name.iloc[-1]
    body = fields.iloc[1:] if has_header else fields
    first = body.iloc[:, 0]
    has_row_names = fields.shape[1] > 1 and (
        lacks_heading or _is_running_number(first.tolist()) or not first.str.fullmatch(value_pattern).any()
    )
    column_names = top[top != ""].tolist() if has_header else []
    if has_row_names:
        body, column_names = body.iloc[:, 1:], column_names if lacks_heading else column_names[1:]
    if has_header and len(column_names) != body.shape[1]:
        msg = (
            f"line {top.name} names {len(column_names)} columns, but the longest row has {body.shape[1]} values. "
            "The file must hold one table, with no title or notes."
        )
        raise ValueError(msg)
    return body, first.tolist() if has_row_names else [], column_names


def _to_numbers(body: pd.DataFrame, *, semicolons: bool) -> NDArray:
    codes, distinct = pd.factorize(body.to_numpy().ravel())  # counts take few values, and parsing is slow
    text = pd.Series(distinct)
    # Semicolons go with decimal commas, unless some point cannot be a thousands mark, as that of 1.234 can.
    if semicolons and not text.str.contains(r"\.(?!\d{3}\b)").any():
        text = text.str.translate(str.maketrans(",.", ".,"))  # swapped, so that points are refused
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)[codes].reshape(body.shape)
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0]
        found = reprlib.repr(body.iat[row, column]) if body.iat[row, column] else "nothing"
        msg = f"line {body.index[row]}, field {body.columns[column] + 1} holds {found} where a number should be."
        raise ValueError(msg)
    return numbers


def _numbers_in(names: list[str]) -> NDArray:
    """Read names such as 7 and V7, which R makes up, as numbers, and others as NaN."""
    return pd.to_numeric(np.array([name.upper().removeprefix("V") for name in names], dtype=object), errors="coerce")


def _is_running_number(names: list[str]) -> bool:
    return np.array_equal(_numbers_in(names), np.arange(len(names)) + 1)


def _informative(names: list[str], axis: str) -> list[str] | None:
    """Drop the names that R made up, after checking that they are complete."""
    if _is_running_number(names):
        return None
    if np.isfinite(_numbers_in(names)).mean() > 0.5:
        msg = f"its {axis} numbers do not run 1, 2, 3, ...; {axis}s were sorted, repeated or deleted after saving."
        raise ValueError(msg)
    return names
