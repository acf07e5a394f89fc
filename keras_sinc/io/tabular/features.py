"""Encoding of table columns as named features.

A number or a boolean gives the feature `age`, a vector `position[0]`, `position[1]`, ..., and a
category `colour=red`, `colour=blue`, .... The names thus fully specify how to encode a new table.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from keras_sinc.graph.fields import Array
from keras_sinc.io import encoding
from keras_sinc.io.encoding import Names
from keras_sinc.io.tabular import cells, column_names
from keras_sinc.io.tabular.table import Column, Table

_MAX_CATEGORIES = 1000


def encode_columns(
    table: Table,
    columns: Sequence[str],
    *,
    explicit: bool,
    categorical: Collection[str] = (),
    fill: float | None = None,
) -> tuple[Array | None, Names | None]:
    """Return the feature matrix `(rows, F)` of `columns` and its `F` names.

    Args:
        table: The table.
        columns: The columns to encode.
        explicit: Whether the user listed `columns`. If not, empty, id and name columns are skipped.
        categorical: Columns to encode as categories regardless of their contents.
        fill: The replacement for empty cells in numeric columns.
    """
    blocks: list[Array] = []
    names: list[str] = []
    for name in columns:
        column = table[name]
        kind = cells.infer_kind(column)
        if kind == "empty" and not explicit:
            continue
        is_id = not explicit and name not in categorical and _is_id_column(name, column, kind)
        if is_id and column.nunique() > min(0.9 * column.count(), _MAX_CATEGORIES):
            continue
        if is_id or name in categorical or kind in ("category", "text"):
            is_inferred = kind == "text" and name not in categorical and not is_id
            if is_inferred:
                cells.check_is_text(table, name, column)
                if not explicit and cells.is_mostly_unique(column):
                    continue
            codes, values = cells.to_categories(table, name, column)
            if is_inferred:
                _check_categories(table, name, codes, values)
            block, suffixes = _to_one_hot(table, codes, values), [f"={value}" for value in values]
        else:
            block, suffixes = _encode_numbers(table, name, column, fill)
        blocks.append(block)
        names += [name + suffix for suffix in suffixes]
    return (np.hstack(blocks), tuple(names)) if names else (None, None)


def encode_like(table: Table, known_names: Names, fill: float | None = None) -> Array:
    """Return the feature matrix whose columns are `known_names`, in that order."""
    encoding.check_feature_size(len(table), len(known_names), table.source)
    matrix = np.ones((len(table), len(known_names)), np.float32)
    for name, indices in map_columns(table, known_names).items():
        column, suffixes = table[name], list(indices)
        if suffixes[0].startswith("="):
            values = tuple(suffix[1:] for suffix in suffixes)
            source = f"{name!r} in {table.source}"
            codes = encoding.remap_codes(*cells.to_categories(table, name, column), values, source)
            block = _to_one_hot(table, codes, values)
        else:
            block, suffixes = _encode_numbers(table, name, column, fill)
            if set(suffixes) != set(indices):
                expected = [known_names[i] for i in indices.values()][:5]
                table.reject_cells(name, column.notna(), f"`like` has {expected} for this column.")
        matrix[:, [indices[suffix] for suffix in suffixes]] = block
    return matrix


def map_columns(table: Table, known_names: Names) -> dict[str, dict[str, int]]:
    """Map each source column of `known_names` to its features' suffixes and indices."""
    columns: dict[str, dict[str, int]] = {}
    is_constant = known_names == encoding.CONSTANT_NAMES and not table.find_column(known_names[0])
    if is_constant or not len(table):
        return columns
    for index, feature in enumerate(known_names):
        offsets = [match.start() for match in re.finditer(r"=|\[\d+\]$", feature)]
        for offset in (len(feature), *offsets):
            if name := table.find_column(feature[:offset]):
                columns.setdefault(name, {})[feature[offset:]] = index
                break
        else:
            raise ValueError(
                f"`like` has the feature {feature!r}, but {table.source} has no column for it. "
                f"Received: {table.names[:20]}."
            )
    return columns


def _is_id_column(name: str, column: Column, kind: str) -> bool:
    """Return whether a column holds identifiers, whose magnitudes have no meaning."""
    if kind != "text" and (kind != "number" or (column.dropna().astype(float) % 1).any()):
        return False
    is_counter = kind == "number" and column.max() - column.min() + 1 == len(column)
    is_counter = is_counter and column_names.is_positional(name)
    is_serial = is_counter or column_names.is_serial_number(name)
    return (is_serial and cells.is_mostly_unique(column)) or column_names.is_id(name)


def _check_categories(table: Table, name: str, codes: Array, values: Names) -> None:
    if len(values) > _MAX_CATEGORIES:
        raise ValueError(
            f"In {table.source}, {name!r} has {len(values)} unique strings, each of which would "
            f"become a feature. Omit the column. {cells.suggest_categorical(name)}"
        )
    cells.check_spelling(table, name, codes, values)


def _to_one_hot(table: Table, codes: Array, values: Sequence[str]) -> Array:
    encoding.check_feature_size(len(codes), len(values), table.source)
    return encoding.to_one_hot(codes, len(values))


def _encode_numbers(
    table: Table, name: str, column: Column, fill: float | None
) -> tuple[Array, list[str]]:
    values = cells.to_numbers(table, name, column).astype(np.float32)
    if fill is not None:
        values[np.isnan(values)] = fill
    advice = "A feature needs a number in every row. Fill the cell, or pass `fill=`."
    table.reject_cells(name, np.isnan(values), advice)
    if values.ndim == 1:
        return values[:, None], [""]
    return values, [f"[{i}]" for i in range(values.shape[1])]
