"""The tables and keys of a SQLite file."""

import contextlib
import os
import sqlite3
from pathlib import Path
from typing import NamedTuple

from keras_sinc.io.tabular.table import Table

_SIGNATURE = b"SQLite format 3\x00"


class ForeignKey(NamedTuple):
    """Columns that refer to `parent_columns` or, if that is empty, to the primary key."""

    columns: list[str]
    parent: str
    parent_columns: list[str]


class Relation(NamedTuple):
    """A table's rows, with object columns, and its keys."""

    table: Table
    primary_key: list[str]
    foreign_keys: list[ForeignKey]


def has_signature(path: str | os.PathLike[str]) -> bool:
    """Return whether the file starts as a SQLite database does."""
    with open(path, "rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def load_relations(path: str | os.PathLike[str]) -> dict[str, Relation]:
    """Return all tables of the file by name."""
    import pandas as pd

    if not has_signature(path):
        raise ValueError(f"`path` must be a SQLite database. Received: {path}.")
    relations, uri = {}, f"{Path(path).resolve().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.execute("BEGIN")  # one snapshot of all tables
            query = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
            names = [
                name for (name,) in connection.execute(query) if not name.startswith("sqlite_")
            ]
            for name in names:
                cursor = connection.execute('SELECT * FROM "{}"'.format(name.replace('"', '""')))
                header = [column[0] for column in cursor.description]
                frame = pd.DataFrame(cursor.fetchall(), columns=header, dtype=object)
                table = Table(frame.set_axis(frame.index + 1), f"the table {name!r}")
                keys = _read_foreign_keys(connection, table, name, names)
                relations[name] = Relation(table, _read_primary_key(connection, name), keys)
    except sqlite3.Error as error:
        raise ValueError(f"{path} cannot be read: {error}.") from None
    return relations


def _read_primary_key(connection: sqlite3.Connection, name: str) -> list[str]:
    query = "SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk"
    return [column for (column,) in connection.execute(query, (name,))]


def _read_foreign_keys(
    connection: sqlite3.Connection, table: Table, name: str, names: list[str]
) -> list[ForeignKey]:
    """Return the keys in the order of their columns. SQLite's names ignore letter case."""
    query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
    keys, by_case = dict[int, ForeignKey](), {x.casefold(): x for x in names}
    for key_id, parent, column, parent_column in connection.execute(query, (name,)).fetchall():
        if (parent := by_case.get(parent.casefold())) is None:
            raise ValueError(f"{column!r} in {table.source} refers to a table that does not exist.")
        key = keys.setdefault(key_id, ForeignKey([], parent, []))
        key.columns.append(table.require_column("path", column))
        key.parent_columns.extend([parent_column] if parent_column else [])
    return sorted(keys.values(), key=lambda key: table.names.index(key.columns[0]))
