"""The choice of a database table's features and times. A column that is no feature is named."""

from collections.abc import Collection
from typing import Any

from keras_sinc.io import encoding
from keras_sinc.io.set_options import SetReference
from keras_sinc.io.tabular import cells, column_names, features
from keras_sinc.io.tabular.table import Table

_TIME = "#time"
_MISSING_SUFFIX = " is null"
_BIRTH_TOKENS = {"birth", "birthday", "birthdate", "dob", "born"}


def prepare_table(
    table: Table,
    omitted: Collection[str],
    label: str | None,
    time: str | None,
    like: SetReference | None,
    notes: list[str],
) -> tuple[Table, list[str] | None, str | None]:
    """Return a typed table, its feature columns unless `like` has them, and its time column.

    Args:
        table: The rows, in object columns.
        omitted: Keys and excluded columns.
        label: The column to predict.
        time: The column of times, `None` for none, or `""` to detect it.
        like: How the table was encoded before.
        notes: Gets a sentence on columns that are not encoded.
    """
    time = time and table.require_column("times", time)
    table = table.drop_columns([x for x in omitted if x not in (label, time)])
    table = Table(table.frame.infer_objects(), table.source)
    dates = [x for x in table.names if x != label and _has_times(x, table[x])]
    if time != "":
        sources = [time] if time else []
    elif like is not None:
        sources = dates if _TIME in like.read_options.values() else []
    else:
        sources = dates
    sources = [x for x in sources if time or not _BIRTH_TOKENS & set(column_names.tokenize_name(x))]
    if label and len(sources) > 1:
        raise ValueError(
            f"The targets' time in {table.source} is ambiguous. Pass one of {sources}, or `None`, "
            "in `times=`."
        )
    added = {_TIME: _merge_times(table, sources, notes)} if sources else {}
    candidates = [x for x in table.names if x not in (label, time, *dates)]
    known = like and (like.edge_feature_names or like.feature_names)
    for name in candidates:
        column, flag = table[name], name + _MISSING_SUFFIX
        is_number = cells.infer_kind(column) == "number" or name in (known or ())
        if is_number and (column.hasnans or flag in (known or ())):
            added |= {name: column.where(column.notna(), 0).infer_objects(), flag: column.isna()}
        elif values := {
            x.removeprefix(f"{name}=") for x in known or () if x.startswith(f"{name}=")
        }:
            added[name] = column.where(column.map(encoding.format_value).isin(values))
    unseen = [x for x in candidates if x in added and added[x].count() < table[x].count()]
    unseen += [
        x
        for x in candidates
        if x in (known or ()) and x in added and x + _MISSING_SUFFIX not in (known or ())
    ]
    table = table.replace_columns(added)
    if like is not None:
        if unseen:
            notes.append(
                f"{unseen} of {table.source} have new categories or nulls, which count as 0."
            )
        return table, None, _TIME if sources else None
    candidates += [x for x in added if x.endswith(_MISSING_SUFFIX)]
    selected = [name for name in candidates if _is_encodable(table, name)]
    if skipped := [x for x in [*candidates, *dates] if x not in (*selected, *sources)]:
        notes.append(f"The columns {skipped} of {table.source} are no features.")
    return table, selected, _TIME if sources else None


def _has_times(name: str, column: Any) -> bool:
    is_named = column_names.has_time_token(name) and column.count()
    return cells.has_dates(column) or bool(is_named and cells.has_unix_times(column.dropna()))


def _merge_times(table: Table, names: list[str], notes: list[str]) -> Any:
    """Return each row's latest time among `names`. A row without any gets the table's latest."""
    import pandas as pd

    columns = []
    for name in names:
        present = table.select_rows(table[name].notna())
        values = cells.to_times(present, name, present[name], "Pass `times=` for the table.")
        if cells.has_unix_times(present[name]):  # other tables may have dates
            values = pd.to_datetime(values, unit="ms" if values.min() > 1e11 else "s")
        columns.append(pd.Series(values, present.frame.index).reindex(table.frame.index))
    if len({column.dtype.kind == "M" for column in columns}) > 1:
        raise TypeError(f"{names} in {table.source} must be all dates or all numbers.")
    times = pd.concat(columns, axis=1).max(axis=1)
    if count := times.isna().sum():
        notes.append(f"{count} rows of {table.source} have no time, and count as its latest.")
    return times.fillna(times.max())


def _is_encodable(table: Table, name: str) -> bool:
    """Return whether the default encoding of a column succeeds and gives a feature."""
    if table.frame[name].dtype == object and table.frame[name].map(type).eq(bytes).any():
        return False
    try:
        return features.encode_columns(table, [name], explicit=False)[1] is not None
    except ValueError:
        return False
