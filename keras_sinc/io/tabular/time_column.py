"""Detection of edge times in columns not named "timestamp", which would leak as features."""

import re
from collections.abc import Collection

from keras_sinc.io.tabular import cells, column_names
from keras_sinc.io.tabular.table import Table


def find_time_column(table: Table, excluded: Collection[str | None]) -> str | None:
    """Return the column whose name and values both indicate event times, if any."""
    candidates = []
    for name in table.names:
        head = table.frame[name].head(9).dropna().astype(str)
        may_be_timestamp = re.match(r"\d{9}", "".join(head[:1])) or cells.has_dates(head)
        is_named = column_names.is_time(name)
        if name in excluded or column_names.is_id(name) or not (is_named or may_be_timestamp):
            continue
        column = table[name]
        is_number = cells.infer_kind(column) == "number" and not column.hasnans
        is_sorted = is_number and column.is_monotonic_increasing and column.nunique() > 2
        is_timestamp = cells.has_dates(column) or cells.has_unix_times(column)
        if is_named:
            may_be_duration = column_names.tokenize_name(name)[0] in ("time", "t")
            if is_timestamp or is_sorted or (is_number and not may_be_duration):
                return name
        is_name_match = column_names.is_positional(name) or column_names.has_time_token(name)
        if is_timestamp and (is_sorted or is_name_match):
            candidates.append(name)
    if len(candidates) > 1:
        raise ValueError(
            f"{table.source} has several time columns. Pass one as `edge_time=`, or pass "
            f"`edge_time=None`. Received: {candidates}."
        )
    return candidates[0] if candidates else None


def check_no_other_dates(table: Table, excluded: Collection[str | None]) -> None:
    """Raise for an edge column of dates that has no role."""
    for name in table.names:
        if name not in excluded and cells.has_dates(table.frame[name]):
            raise ValueError(
                f"In {table.source}, {name!r} contains dates, which cannot be features. Pass it as "
                "`edge_time=`, or list the other columns in `edge_features=`."
            )
