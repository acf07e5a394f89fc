"""Encoding of table columns as class labels or regression targets."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.fields import Array
from keras_sinc.io import encoding
from keras_sinc.io.encoding import Names, Reference
from keras_sinc.io.tabular import cells
from keras_sinc.io.tabular.table import Table

_ADVICE = "Leave a missing label empty, or pass its marker as `unlabelled=`."
_NUMBER = r"[-+]?\d+([.,]\d+)?"
_MAX_MARKERS = 2  # up to this many strings among numeric classes count as missing-label markers


def clear_markers(table: Table, columns: list[str], markers: Collection[str]) -> Table:
    """Return `table` with the cells of `columns` that equal one of `markers` set to missing."""
    cleared = {}
    for name in columns if markers else ():
        column = table.frame[name]
        codes, names = cells.to_categories(table, name, column)
        marker_codes = [i for i, text in enumerate(names) if text.removesuffix(".0") in markers]
        is_marker = np.isin(codes, marker_codes)
        if column.dtype == "category":
            cleared[name] = column.cat.remove_categories(set(column[is_marker]))
        else:
            cleared[name] = column.mask(is_marker).infer_objects()
    return table.replace_columns(cleared)


def encode_columns(
    table: Table,
    columns: list[str],
    like: Reference,
    regression: bool | None,
    categorical: bool = False,
) -> tuple[Array, Names | None]:
    """Return the labels, with NaN for empty cells, and the class names if they are classes.

    Args:
        table: The table.
        columns: One column of any type, or several numeric columns.
        like: Reference data or a trained model whose classes to use.
        regression: Whether numbers are regression targets. `None` infers it from the values.
        categorical: Whether to encode every value as a class, without validating its spelling.
    """
    if len(columns) > 1:
        arrays = [cells.to_numbers(table, name, table[name], _ADVICE) for name in columns]
        return np.column_stack(arrays), None
    name, column = columns[0], table[columns[0]]
    kind, known_names = cells.infer_kind(column), encoding.get_names(like, "class_names")
    if regression or kind in ("vector", "time"):
        return cells.to_numbers(table, name, column, _ADVICE), None
    is_inferred = known_names is None and not categorical
    if is_inferred and kind == "number" and regression is None:
        values = cells.to_numbers(table, name, column)
        if like is not None:  # `like` has no class names, so its labels were not encoded
            return (column.to_numpy() if column.dtype.kind in "iu" else values), None
        if not _are_classes(values, f"{name!r} in {table.source}"):
            return values, None
    codes, names = cells.to_categories(table, name, column)
    if is_inferred and kind == "text":
        is_text = column.notna() & ~column.astype(str).str.fullmatch(_NUMBER)
        is_rare = column[is_text].nunique() <= _MAX_MARKERS
        is_rare &= column[~is_text].nunique() > 1
        if (markers := column.isin(cells.NA_VALUES) | (is_text & is_rare)).any():
            marker_values = column[markers].unique().tolist()
            advice = f"Leave a missing label empty, or pass `unlabelled={marker_values}`."
            table.reject_cells(name, markers, f"{advice} {cells.suggest_categorical(name)}")
        if not all(map(str.isdigit, names)):
            cells.check_is_text(table, name, column)
        cells.check_spelling(table, name, codes, names)
    return encoding.encode_classes(codes, names, known_names, f"{name!r} in {table.source}")


def encode_values(
    argument: str, values: Any, row_count: int, like: Reference, regression: bool | None
) -> tuple[Any, Names | None]:
    """Apply `encode` to a list, array, DataFrame or dict of labels with `row_count` rows."""
    import pandas as pd

    if values is None:
        return None, None
    if isinstance(values, Mapping):
        return checks.validate_labels(argument, values, row_count, "item"), None
    frame = pd.DataFrame(values)
    if len(frame) != row_count or not frame.shape[1]:
        raise ValueError(f"`{argument}` must have {row_count} rows. Received: shape {frame.shape}.")
    table = Table.from_frame(frame.rename(columns={0: argument}), argument)
    labels, names = encode_columns(
        table, table.names, like, regression, categorical=regression is False
    )
    return checks.validate_labels(argument, labels), names


def _are_classes(values: Array, source: str) -> bool:
    classes = np.unique(values[~np.isnan(values)])
    if (classes != np.floor(classes)).any():
        return False
    is_dense = classes[0] in (0, 1) and classes[-1] < 1.1 * len(classes)
    is_sparse = len(classes) > cells.LOW_CARDINALITY and not is_dense
    if is_sparse or (classes[0] < 0 and len(classes) > 2):
        raise ValueError(
            f"{source} is ambiguous. Pass `regression=True` for regression targets, or "
            f"`regression=False` for classes. {_ADVICE} Received: {len(classes)} unique integers "
            f"from {classes[0]:g} to {classes[-1]:g}."
        )
    return True
