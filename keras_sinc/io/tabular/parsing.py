"""Type inference for text columns."""

import re

import numpy as np

from keras_sinc.io.tabular import cells
from keras_sinc.io.tabular.table import Column, Table

_HEAD_ROWS = 100  # checked first, because a prefix rules out most types


def parse_column(table: Table, name: str, *, separator: str, decimal: str | None) -> Column:
    """Return a column as booleans or numbers if every cell parses, and otherwise as text."""
    text = table.frame[name]
    is_missing = text.isin(cells.NA_VALUES)
    present = text.mask(is_missing) if is_missing.any() else text
    if not present.count():
        return text
    if all_match(present, r"(?i)true|false"):
        return present.str.lower() == "true"
    if all_match(present, r"[-+]?(0|[1-9]\d{0,17})"):
        return _cast_column(present.str.removeprefix("+"), "int64")
    default_decimal = decimal or ("," if separator == ";" else ".")
    if all_match(present, _get_float_pattern(default_decimal, grouped=False)):
        return _parse_floats(present, default_decimal, grouped=False)
    candidates = [
        _parse_floats(present, mark, grouped=True)
        for mark in decimal or ".,"
        if all_match(present, _get_float_pattern(mark, grouped=True))
    ]
    if len(candidates) > 1:
        is_ambiguous = (candidates[0] != candidates[1]).fillna(False)
        advice = (
            'The separator may mark decimals or thousands. Pass `decimal="."` or `decimal=","`.'
        )
        table.reject_cells(name, is_ambiguous, advice)
    return candidates[0] if candidates else text


def parse_integer_ids(columns: list[Column]) -> list[Column]:
    """Return `columns` as integers if that is lossless for every id (not so for "007")."""
    integer = r"(0|-?[1-9]\d{0,17})"
    if any(column.hasnans for column in columns):
        return columns
    columns = [_remove_exponents(column) for column in columns]
    if not all(all_match(column, integer) for column in columns):
        if not all(all_match(column, integer + r"(\.0+)?") for column in columns):
            return columns
        # pandas writes integers this way once their column has contained NaN.
        columns = [column.str.replace(r"\.0+$", "", regex=True) for column in columns]
    return [_cast_column(column, "int64").astype(np.int64) for column in columns]


def _remove_exponents(column: Column) -> Column:
    """Rewrite integers in the format of `numpy.savetxt`, `2.600000000000000000e+01`, as `26`."""
    if not len(column) or not all_match(column, r"\d\.\d{18}e\+(0\d|1[0-4])"):
        return column
    values = _cast_column(column, "float64")
    if (values.to_numpy(float) % 1).any():
        return column
    return _cast_column(_cast_column(values, "int64"), "string").astype(column.dtype)


def all_match(text: Column, pattern: str) -> bool:
    """Return whether every non-empty cell matches `pattern`."""
    return all(part.str.fullmatch(f"(?:{pattern})").all() for part in (text.head(_HEAD_ROWS), text))


def _get_group_pattern(decimal: str) -> str:
    return f"[{',' if decimal == '.' else '.'}' \u00a0\u202f]"


def _get_float_pattern(decimal: str, grouped: bool) -> str:
    """Return a regex for a number. It excludes leading zeros, which indicate a code."""
    point = re.escape(decimal)
    groups = rf"|[1-9]\d{{0,2}}({_get_group_pattern(decimal)}\d{{3}})+" if grouped else ""
    sign = "[-+\u2212]" if grouped else "[-+]"
    return rf"{sign}?((0|[1-9]\d*{groups})({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"


def _parse_floats(text: Column, decimal: str, grouped: bool) -> Column:
    if grouped:
        text = text.str.replace(_get_group_pattern(decimal), "", regex=True)
        text = text.str.replace("\u2212", "-")
    return _cast_column(text if decimal == "." else text.str.replace(",", "."), "float64")


def _cast_column(text: Column, dtype: str) -> Column:
    return text.astype(f"{dtype}[pyarrow]")
