"""Reader for SQLite databases, whose foreign keys become edges."""

import copy
import difflib
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import EdgeSet, HeteroGraph, NodeSet, checks
from keras_sinc.graph.fields import Array
from keras_sinc.io import encoding, set_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.set_options import SetReference
from keras_sinc.io.sqlite import ForeignKey, Relation, load_relations
from keras_sinc.io.tabular import database_columns, set_tables
from keras_sinc.io.tabular.roles import as_list
from keras_sinc.io.tabular.set_tables import EdgeTable, NodeTable
from keras_sinc.io.tabular.table import Table


def read_database(
    path: str | os.PathLike[str],
    *,
    label: str | tuple[str, str] | None = None,
    times: Mapping[str, str | None] | None = None,
    exclude: list[str] | None = None,
    regression: bool | None = None,
    like: Reference = None,
) -> HeteroGraph:
    """Read a SQLite file, without writing to it, as a `HeteroGraph` with reverse edges.

    Each table is a node set, and each foreign key an edge set named `"table.column"`. A table with
    two foreign keys that nothing refers to is instead one edge set, unless it has the label. A
    null key gives no edge. One warning names dangling keys and columns that are not encoded.

    Args:
        path: The database file.
        label: The column to predict, as `"table.column"` or `(table, column)`.
        times: For a table, the column of its rows' times, or `None`. By default, that is its
            column of dates, or the latest of several. A row is invisible to earlier targets.
        exclude: Tables, and columns as `"table.column"`, to omit.
        regression: Whether a numeric label is a regression target; by default, not for integers.
        like: A graph from this function, or a model trained on one, whose options to repeat.

    Returns:
        A graph whose ids are the primary keys, as tuples if they have several columns.

    Example:
        >>> graph = ks.io.read_database("shop.db", label="customer.churned")  # doctest: +SKIP
    """
    passed = {"label": label, "times": times, "exclude": exclude, "regression": regression}
    options = set_options.get_options(like).get("database", {})
    options = options | {name: value for name, value in passed.items() if value is not None}
    relations, notes = load_relations(path), list[str]()
    columns = {f"{name}.{x}": (name, x) for name in relations for x in relations[name].table.names}
    excluded = as_list(options.get("exclude"))
    for name in excluded if exclude else ():
        checks.validate_choice("exclude", name, [*relations, *columns])
    relations = {name: x for name, x in relations.items() if name not in excluded}
    for name in options.get("times", ()):
        checks.validate_choice("times", name, relations)
    label_table, label_column = _find_label(options.get("label"), columns, label is None)
    if label_table and {label_table, f"{label_table}.{label_column}"} & set(excluded):
        raise ValueError(
            f"`exclude` must not contain the label or its table. Received: {excluded}."
        )
    keys = {
        name: [
            k
            for k in x.foreign_keys
            if k.parent in relations and f"{name}.{k.columns[0]}" not in excluded
            if not (name == label_table and label_column in k.columns)  # its edge would leak it
        ]
        for name, x in relations.items()
    }
    parents = {key.parent for name in keys for key in keys[name]}
    junctions = {k for k in keys if len(keys[k]) == 2 and k not in {*parents, label_table}}

    node_sets, edge_sets, node_references, edge_references = {}, {}, {}, {}
    for name, relation in relations.items():
        indices = [
            _find_parents(relation.table, key, relations[key.parent], notes) for key in keys[name]
        ]
        omitted = {
            *relation.primary_key,
            *(x for key in relation.foreign_keys for x in key.columns),
        }
        omitted |= {columns[x][1] for x in excluded if x in columns and columns[x][0] == name}
        kind = "edge_sets" if name in junctions else "node_sets"
        reference = set_options.get_reference(like, kind, name)
        target = label_column if name == label_table else None
        table, features, time = database_columns.prepare_table(
            relation.table,
            omitted,
            target,
            options.get("times", {}).get(name, ""),
            reference,
            notes,
        )
        if name in junctions:
            is_valid = (indices[0] >= 0) & (indices[1] >= 0)
            source, sink = ((key.parent, "") for key in keys[name])
            spec = EdgeTable(None, source, sink, features=features, time=time, weight=None)
            edge_sets[name], edge_references[name] = set_tables.encode_edge_set(
                table.select_rows(is_valid), spec, [rows[is_valid] for rows in indices], reference
            )
            continue
        labels = [target] if target and table.frame[target].count() else []
        node_spec = NodeTable(None, label=labels, features=features, time=time)
        node_spec.options["regression"] = options.get("regression") if labels else None
        node_sets[name], node_references[name] = set_tables.encode_node_set(
            table, _get_ids(relation), node_spec, reference
        )
        for key, rows in zip(keys[name], indices, strict=True):
            key_name = f"{name}.{'+'.join(key.columns)}"
            key_name += f".{key.parent}" * (key_name in edge_sets)
            edge_sets[key_name] = EdgeSet(
                name, key.parent, np.flatnonzero(rows >= 0), rows[rows >= 0]
            )
            edge_references[key_name] = SetReference({})
    if label_table and label_table not in {*parents, *options.get("times", ())}:
        node_sets[label_table] = _inherit_times(label_table, node_sets, edge_sets)
    if notes:
        warnings.warn(f"In {path}: {' '.join(notes)}", stacklevel=2)
    graph = HeteroGraph(node_sets, edge_sets).to_undirected()
    options |= {"label": [label_table, label_column]} if label_table else {}
    references = node_references, edge_references
    return set_options.record_options(graph, *references, like, label_table, database=options)


def _inherit_times(
    name: str, node_sets: dict[str, NodeSet], edge_sets: dict[str, EdgeSet]
) -> NodeSet:
    """Return the node set `name`. Without times, it gets the latest of its rows' parents'."""
    import pandas as pd

    nodes = copy.copy(node_sets[name])
    inherited = [
        pd.Series(times[edges.receivers], edges.senders)
        for edges in edge_sets.values()
        if edges.source == name and (times := node_sets[edges.target].times) is not None
    ]
    if nodes.times is None and any(map(len, inherited)):
        latest = pd.concat(inherited).groupby(level=0).max()
        latest = latest.reindex(range(nodes.count), fill_value=latest.max())
        vars(nodes)["times"] = checks.validate_times("times", latest.to_numpy())
    return nodes


def _find_label(label: Any, columns: dict[str, Any], is_inherited: bool) -> tuple[Any, Any]:
    if label is None:
        return None, None
    name = label if isinstance(label, str) else ".".join(label)
    matches = [
        pair
        for key, pair in columns.items()
        if name.casefold() in (key.casefold(), pair[1].casefold())
    ]
    if is_inherited and not matches:  # new data may lack the column
        return label[0], None
    if len(matches) != 1:
        close = difflib.get_close_matches(name, columns, cutoff=0.3)
        raise ValueError(
            f"`label` must be one column, as `table.column`. Received: {label!r}, which matches "
            f"{len(matches)}. The closest are {close}."
        )
    return matches[0][0], matches[0][1]


def _get_ids(relation: Relation) -> Any:
    frame, key = relation.table.frame, relation.primary_key
    if len(key) == 1:
        return frame[key[0]].infer_objects().to_numpy()
    return list(frame[key].itertuples(index=False, name=None)) if key else None


def _find_parents(table: Table, key: ForeignKey, parent: Relation, notes: list[str]) -> Array:
    """Return the index of each row's parent, or -1 for a null or dangling key."""
    import pandas as pd

    names = [
        parent.table.require_column("path", x) for x in key.parent_columns or parent.primary_key
    ]
    if len(names) != len(key.columns):
        raise ValueError(f"{key.columns} in {table.source} must refer to a key of {key.parent!r}.")
    children, parents = table.frame[key.columns], parent.table.frame[names]
    is_set, rows = (
        children.notna().all(axis=1).to_numpy(),
        np.flatnonzero(parents.notna().all(axis=1)),
    )

    def encode_keys(frame: Any) -> Any:
        """Return an index in which 1, 1.0 and "1" are equal, as under SQLite's type affinity."""
        if not are_integers:
            frame = frame.map(encoding.format_value)
        return (
            pd.MultiIndex.from_frame(frame)
            if len(names) > 1
            else pd.Index(frame.iloc[:, 0].infer_objects())
        )

    frames = children[is_set], parents.iloc[rows]
    are_integers = all(pd.api.types.infer_dtype(x[name]) == "integer" for x in frames for name in x)
    queries, index = map(encode_keys, frames)
    if not index.is_unique:
        raise ValueError(
            f"{names} in {parent.table.source} must be unique, as {table.source} refers to it."
        )
    indices = np.full(len(table), -1)
    indices[is_set] = np.append(rows, -1)[index.get_indexer(queries)]
    if count := np.count_nonzero(is_set & (indices < 0)):
        notes.append(
            f"{count} values of {key.columns} in {table.source} match no row, and give no edge."
        )
    return indices
