"""Type inference and conversion for one column: numbers, vectors, categories or times."""

import re
import unicodedata
from numbers import Real

import numpy as np

from keras_sinc.graph.fields import Array
from keras_sinc.io import encoding
from keras_sinc.io.encoding import Names
from keras_sinc.io.tabular.table import Column, Table

# The missing-value markers of R, databases and spreadsheets.
NA_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")

# A column with at most this many unique values may be categorical, regardless of the row count.
LOW_CARDINALITY = 20

_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date", "timedelta64", "timedelta"), "time"),
    "boolean": "boolean",
    "categorical": "category",
}
_QUANTITY = re.compile(r"[-+(\u2212$€£¥\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+|\s[^\d\s]+)?[-)%$€£¥]?")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\w{{1,3}}\1\d{{1,4}}([T ].*)?"
    rf"|(\w+,? )?(\d\d? {_MONTH}|{_MONTH} \d\d?),? (\d{{4}}|\d\d:).*"
)


def infer_kind(column: Column) -> str:
    """Return "empty", "number", "boolean", "vector", "category", "time" or "text"."""
    import pandas as pd

    is_present = column.notna().to_numpy()
    if not is_present.any():
        return "empty"
    first = column.iloc[is_present.argmax()]
    if isinstance(first, list | tuple) or getattr(first, "ndim", 0) > 0:
        return "vector"
    return _KINDS.get(pd.api.types.infer_dtype(column, skipna=True), "text")


def to_numbers(table: Table, name: str, column: Column, advice: str = "") -> Array:
    """Return floats `(rows,)` or `(rows, width)`, with NaN for empty cells."""
    import pandas as pd

    kind = infer_kind(column)
    if kind == "vector":
        values = _stack_vectors(table, name, column)
    else:
        if kind == "time":
            table.reject_cells(name, column.notna(), "Convert times to numbers or omit the column.")
        if kind in ("text", "category"):
            cells = column.astype(object)
            column = pd.to_numeric(cells, errors="coerce")
            advice = f"It must be a plain number. {advice}".strip()
            table.reject_cells(name, column.isna() & cells.notna(), advice)
        values = np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    overflows = np.abs(values) > np.finfo(np.float32).max
    table.reject_cells(name, overflows, "It must be finite in float32.")
    return values


def _stack_vectors(table: Table, name: str, column: Column) -> Array:
    is_present = column.notna().to_numpy()
    values: Array = np.empty((0, 0))
    for row, cell in zip(np.flatnonzero(is_present), column[is_present], strict=True):
        try:
            vector = np.asarray(cell, np.float64).ravel()
            if not len(values):
                values = np.full((len(column), len(vector)), np.nan)
            values[row] = vector.reshape(values.shape[1])
        except (TypeError, ValueError):
            advice = "Lists must be numeric and have the same length in every row."
            table.reject_cells(name, np.arange(len(column)) == row, advice)
    return values


def to_categories(table: Table, name: str, column: Column) -> tuple[Array, Names]:
    """Return each row's category index, -1 for empty cells, and the sorted category names."""
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.cat.codes.to_numpy(), column.cat.categories.tolist()
        ordered = values
    else:
        try:
            codes, unique_values = pd.factorize(column)
        except TypeError as error:
            raise TypeError(f"In {table.source}, {name!r} cannot be categories: {error}") from None
        values = unique_values.tolist()
        is_numeric = all(isinstance(value, Real) for value in values)
        ordered = sorted(values, key=None if is_numeric else encoding.format_value)
    names = tuple(filter(None, dict.fromkeys(map(encoding.format_value, ordered))))
    indices = {text: i for i, text in enumerate(names)}
    lookup = [indices.get(encoding.format_value(value), -1) for value in values]
    return np.array([*lookup, -1], np.int32)[codes], names


def _sample_texts(column: Column) -> list[str]:
    return [str(value).strip() for value in column.iloc[:100_000].dropna().iloc[:1000]]


def has_dates(column: Column) -> bool:
    """Return whether most cells are dates, as text or as date objects."""
    texts = _sample_texts(column)
    return 2 * sum(bool(_DATE.fullmatch(text)) for text in texts) > len(texts)


def has_unix_times(column: Column) -> bool:
    """Return whether all cells are seconds or milliseconds since 1970, from 1990 to 2100."""
    if infer_kind(column) != "number" or column.hasnans:
        return False
    low, high = float(column.min()), float(column.max())
    return any(low >= 6.3e8 * unit and high <= 4.1e9 * unit for unit in (1, 1000))


def check_is_text(table: Table, name: str, column: Column) -> None:
    """Reject numbers and dates stored as text, which would be encoded as categories."""
    texts = _sample_texts(column)
    if has_dates(column):
        advice = "Convert dates to numbers, or omit the column."
        table.reject_cells(name, column.notna(), f"{advice} {suggest_categorical(name)}")
    if 2 * sum(bool(_QUANTITY.fullmatch(text)) for text in texts) >= len(texts):
        advice = "The column stores numbers as text. Remove their formatting. "
        is_plain = column.astype(str).str.fullmatch(r"-?(0|[1-9][0-9]*)([.,][0-9]+)?")
        for mask in (column.notna() & ~is_plain, column.notna()):
            table.reject_cells(name, mask, advice + suggest_categorical(name))


def check_spelling(table: Table, name: str, codes: Array, names: Names) -> None:
    """Reject categories that differ only in spelling, such as "red" and "Red"."""
    spellings: dict[str, str] = {}
    for code, text in enumerate(names):
        key = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (first := spellings.setdefault(key, text)) != text:
            advice = f"Another row has {first!r}; use one spelling. {suggest_categorical(name)}"
            table.reject_cells(name, codes == code, advice)


def suggest_categorical(name: str) -> str:
    """Return the hint that tells how to disable the checks on column `name`."""
    return f"To use the values as categories, pass `categorical=[{name!r}]`."


def is_mostly_unique(column: Column) -> bool:
    """Return whether most values are unique, as in a column of names or free text."""
    return bool(column.astype(str).nunique() > max(LOW_CARDINALITY, 0.9 * column.count()))


def to_times(table: Table, name: str, column: Column, advice: str = "") -> Array:
    """Return numeric times unchanged, and dates as `datetime64` in UTC."""
    import pandas as pd

    if infer_kind(column) not in ("number", "empty"):
        column = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        column = column.dt.tz_localize(None)
    advice = f"A time must be a number or a date such as 2024-01-31. {advice}".strip()
    table.reject_cells(name, column.isna(), advice)
    return np.asarray(column.infer_objects().to_numpy())
