"""Readers for the `DATA` argument of the commands."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_sinc import Graph, GraphDataset, GraphModel, HeteroGraph, datasets, io
from keras_sinc.graph import checks
from keras_sinc.graph.fields import Array, gather_rows
from keras_sinc.io import molecules, read_options, smiles, sqlite
from keras_sinc.io.tabular import delimited, labels
from keras_sinc.io.tabular.csv import has_names
from keras_sinc.io.tabular.parquet import is_parquet, read_parquet
from keras_sinc.io.tabular.table import Table

_TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
_FILE_OPTIONS = ("header", "separator", "decimal", "encoding", "comments")


class Source(NamedTuple):
    """A graph whose items are its nodes, or a dataset whose items are its graphs.

    Attributes:
        data: The graph or graphs.
        ids: The id of each item.
        table: The user's node or molecule table. It has a row per item, and those in `errors`.
        errors: The reason why a row of `table` is not an item, by its 0-based index.
        smiles: The SMILES of each item, if they are molecules.
    """

    data: Graph | HeteroGraph | GraphDataset
    ids: Array
    table: Table | None = None
    errors: dict[int, str] | None = None
    smiles: list[str] | None = None

    def get_item_rows(self) -> Array:
        """Return each item's row index in `table`."""
        errors = self.errors or {}
        return molecules.get_valid_rows(len(self.ids) + len(errors), errors)


def read_source(
    paths: list[str], options: dict[str, Any], like: GraphModel | None = None
) -> Source:
    """Read a TU dataset, an npz, tables, a database, or a published dataset.

    Args:
        paths: The command's data arguments.
        options: The arguments of `read_csv` that the user passed, and `smiles`, a column name.
            With `label=[]`, tables are read without labels.
        like: A trained model whose feature encoding to reuse.
    """
    files = find_files(paths)
    path = files[0]
    if len(files) == 2:
        return _read_graph_tables(files, options, like)
    if _is_database(path):
        return _read_database(path, options, like)
    if _is_table(path):
        return _read_molecules(path, options, like)
    options = {k: v for k, v in options.items() if k != "exclude" and (k, v) != ("label", [])}
    if names := sorted(set(options) - {"directed", "regression"}):
        raise ValueError(f"`{names[0]}=` applies only to tables. Received: {path}.")
    data: Graph | GraphDataset
    if path.suffix.lower() == ".npz":
        data = io.read_npz(path, like=like, **options)
    elif path.exists():
        data = io.read_tu(path, regression=options.get("regression"), like=like)
    else:
        data = datasets.load(paths[0], like=like, **options)
    if isinstance(data, GraphDataset):
        return Source(data, np.arange(len(data)) + 1)  # TU graph ids are 1-based
    return Source(data, np.arange(data.num_nodes) if data.node_ids is None else data.node_ids)


def find_files(paths: list[str]) -> list[Path]:
    """Return the one or two paths that `DATA` denotes. A dataset's name is returned unchanged."""
    files = [Path(path) for path in paths]
    if len(files) == 1 and files[0].is_dir() and not any(files[0].rglob("*_A.txt")):
        files = _find_tables(files[0])
    if len(files) > 2:
        raise ValueError(
            f"Pass one dataset, or an edge file and then a node file. Received: {paths}."
        )
    is_name = len(files) == 1 and files[0].name == paths[0] and not files[0].suffix
    for file in files:
        if not file.exists() and not is_name:
            raise ValueError(f"`DATA` must be an existing path. Received: {file}.")
    return files


def read_item_table(paths: list[str], options: dict[str, Any]) -> Table | None:
    """Return the node or molecule table of `DATA`, or `None` if it is not tabular."""
    path = find_files(paths)[-1]
    if _is_database(path):
        raise ValueError("A database is split by its rows' times by default. Omit `--split time`.")
    return _read_table(path, options, lambda row: False) if _is_table(path) else None


def _is_database(path: Path) -> bool:
    return path.is_file() and sqlite.has_signature(path)


def _read_database(path: Path, options: dict[str, Any], like: GraphModel | None) -> Source:
    """Read a SQLite file, whose items are the rows of the table with the label."""
    if names := sorted(set(options) - {"label", "exclude", "regression"}):
        raise ValueError(f"`{names[0]}=` does not apply to a database. Received: {path}.")
    label = options.get("label", [])
    if like is None and len(label) != 1:
        raise ValueError("Pass the one column to predict as `--label TABLE.COLUMN`.")
    arguments = options | {"label": label[0] if label else None}
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        graph = io.read_database(path, like=like, **arguments)
    for note in notes:
        print(note.message)
    name = graph.read_options["database"]["label"][0]
    table = sqlite.load_relations(path)[name].table
    return Source(graph, graph.node_sets[name].get_ids(), table)


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in (".npz", ".zip")


def _find_tables(directory: Path) -> list[Path]:
    """Return the only table in `directory`, or its edge table followed by its node table."""
    tables = sorted(p for p in directory.iterdir() if p.name.lower().endswith(_TABLE_SUFFIXES))
    edges = [path for path in tables if "edge" in path.name.lower()]
    if len(tables) == 1 or (len(tables), len(edges)) == (2, 1):
        return edges + [path for path in tables if path not in edges]
    raise ValueError(
        f"{directory} contains neither a TU dataset nor two tables of which one has 'edge' in its "
        "name. Pass the edge file and then the node file."
    )


def _read_table(
    path: Path,
    options: dict[str, Any],
    is_header: Callable[[list[str]], bool],
    whitespace: bool = False,
) -> Table:
    if not is_parquet(path):
        file_format: dict[str, Any] = {name: options.get(name) for name in _FILE_OPTIONS}
        return delimited.read_table(path, is_header, **file_format, whitespace=whitespace)
    return read_parquet(path)


def _read_graph_tables(
    files: list[Path], options: dict[str, Any], like: GraphModel | None
) -> Source:
    if "smiles" in options:
        raise ValueError(f"`--smiles` applies to one table of molecules. Received: {len(files)}.")
    table: Table | None
    if all(map(is_parquet, files)):
        edges, table = (_read_table(file, {}, bool) for file in files)
        options = {name: value for name, value in options.items() if name not in _FILE_OPTIONS}
        graph = io.from_dataframes(edges.frame, table.frame, like=like, **options)
    else:
        graph = io.read_csv(*files, like=like, **options)
        key, stored = graph.read_options["node_id"], graph.read_options
        is_header = functools.partial(has_names, names=[key])
        tables = (_read_table(files[1], stored, is_header, whitespace=x) for x in (False, True))
        matching = (x for x in tables if key in x.names and len(x) == graph.num_nodes)
        table = next(matching, None)
    return Source(graph, np.asarray(graph.node_ids), table)


def _read_molecules(path: Path, options: dict[str, Any], like: GraphModel | None) -> Source:
    """Read a table with a SMILES column as one graph per valid row."""
    name = options.get("smiles", "smiles")

    def is_header(row: list[str]) -> bool:
        return any(name.casefold() in cell.casefold() for cell in row)

    table = _read_table(path, options, is_header)
    if len(table.names) == 1 and len(table) and options.get("label") == []:
        # In a single column, a blank line is an empty cell, whose row must keep its position.
        first, last = table.frame.index[[0, -1]]
        table = dataclasses.replace(table, frame=table.frame.reindex(range(first, last + 1)))
    column = _find_smiles_column(table, options.get("smiles"), like)
    selected = _find_label_columns(table, column, options)
    fields: dict[str, Any] = {}
    class_names = None
    if selected:
        cleaned = labels.clear_markers(table, selected, options.get("unlabelled", ()))
        is_categorical = selected[0] in map(table.find_column, options.get("categorical", ()))
        arguments = like, options.get("regression"), is_categorical
        values, class_names = labels.encode_columns(cleaned, selected, *arguments)
        fields["graph_label"] = checks.validate_labels("--label", values)
    errors: dict[int, str] = {}
    graphs = smiles.convert_molecules(molecules.to_list(table.frame[column]), errors, like)
    if graphs is None:
        raise ValueError(f"{column!r} in {path} has no valid SMILES. Its first row: {errors[0]}.")
    rows = molecules.get_valid_rows(len(table), errors)
    fields = {name: gather_rows(field, rows) for name, field in fields.items()}
    stored_options = {"smiles": column, "label": selected}
    graphs = graphs._replace_fields(
        fields, {}, class_names=class_names, read_options=stored_options
    )
    first_column = table.frame[table.names[0]]
    is_id = table.names[0] not in selected and first_column.notna().all() and first_column.is_unique
    ids = (first_column if is_id else table.frame[column]).to_numpy()[rows]
    return Source(graphs, ids, table, errors, table.frame[column].iloc[rows].tolist())


def _find_smiles_column(table: Table, name: str | None, like: GraphModel | None) -> str:
    if name is not None:
        return table.require_column("--smiles", name)
    inherited = read_options.get_options(like).get("smiles", "smiles")
    column = table.find_column(inherited) or table.find_column("smiles")
    candidates = [column] if column else [n for n in table.names if "smiles" in n.casefold()]
    if len(candidates) != 1:
        raise ValueError(
            f"{table.source} has no column 'smiles'. Pass its name as `--smiles`, or add that "
            f"header. For edges, pass the node file after it. Received: {table.names[:20]}."
        )
    return candidates[0]


def _find_label_columns(table: Table, smiles_column: str, options: dict[str, Any]) -> list[str]:
    if "label" in options:
        return [table.require_column("--label", name) for name in options["label"]]
    excluded = {smiles_column, *map(table.find_column, options.get("exclude", ()))}
    candidates = [name for name in table.names if name not in excluded]
    default = table.find_column("label") or table.find_column("target")
    if not default and len(candidates) != 1:
        raise ValueError(f"Pass the column to predict as `--label`, one of {candidates}.")
    return [default or candidates[0]]
