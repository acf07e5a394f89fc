"""Conversion of several tables, joined by ids, to a heterogeneous graph."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import EdgeSet, HeteroGraph, NodeSet
from keras_sinc.graph.fields import Array
from keras_sinc.io import set_options
from keras_sinc.io.encoding import CONSTANT_NAMES, Reference
from keras_sinc.io.set_options import SetReference
from keras_sinc.io.tabular import cells, dataframes, delimited, parquet, parsing
from keras_sinc.io.tabular.csv import has_names
from keras_sinc.io.tabular.roles import Columns, Roles
from keras_sinc.io.tabular.table import Table

_MIN_LIST_FRACTION = 0.1  # of a column's cells that contain "|", if it holds lists
_MAX_LIST_ITEMS = 1000
_FILE_OPTIONS = ("header", "separator", "decimal", "encoding", "comments")
_SHARED_OPTIONS = ("categorical", "regression", "unlabelled", "fill", *_FILE_OPTIONS)


class NodeTable:
    """A table with a row per node, and the roles of its columns, for `from_tables`.

    Args:
        table: A DataFrame, a `pyarrow.Table`, or the path of a delimited or Parquet file.
        node_id: The id column. By default, the one named as in an edge table that refers to this
            set, and then as in `from_dataframes`.
        label: The column to predict.
        features: The columns to encode; by default, all that have no other role.
        time: The column that says when each node came to exist, as `NodeSet`'s `times` do.
        **options: `exclude`, `categorical`, `regression`, `unlabelled` and `fill` as in
            `from_dataframes`, and the file options of `read_csv`.

    Example:
        >>> users = ks.io.NodeTable("users.csv", label="churned", exclude=["email"])
    """

    def __init__(
        self,
        table: Any,
        *,
        node_id: str | None = None,
        label: Columns = None,
        features: Columns = None,
        time: str | None = None,
        **options: Any,
    ) -> None:
        self.table, self.node_id, self.time = table, node_id, time
        self.options = _validate_options(options, "exclude") | {"label": label}
        self.options["features"] = features


class EdgeTable:
    """A table with a row per edge, and the roles of its columns, for `from_tables`.

    Args:
        table: A DataFrame, a `pyarrow.Table`, or the path of a delimited or Parquet file.
        source: The senders' node set, and the column of their ids.
        target: Likewise, for the receivers.
        label: The column to predict. It is a feature only if `features` lists it, which requires
            times.
        features: The columns to encode; by default, all that have no other role.
        **options: `time` and `weight`, each a column or `None`, which are detected as in
            `from_dataframes`; its `categorical`, `regression`, `unlabelled` and `fill`; and the
            file options of `read_csv`.

    Example:
        >>> rates = ks.io.EdgeTable("ratings.csv", ("user", "userId"), ("movie", "movieId"))
    """

    def __init__(
        self,
        table: Any,
        source: tuple[str, str],
        target: tuple[str, str],
        *,
        label: Columns = None,
        features: Columns = None,
        **options: Any,
    ) -> None:
        for name, end in ("source", source), ("target", target):
            if not isinstance(end, tuple | list) or len(end) != 2:
                raise TypeError(f"`{name}` must be (node set, column). Received: {end!r}.")
        self.table, self.ends = table, (tuple(source), tuple(target))
        self.options = _validate_options(options, "time", "weight")
        if "time" in options:
            self.options["edge_time"] = self.options.pop("time")
        self.options |= {"edge_label": label, "edge_features": features}


def from_tables(
    nodes: Mapping[str, Any] | None = None,
    edges: Mapping[str, EdgeTable] | None = None,
    *,
    directed: bool | None = None,
    like: Reference = None,
) -> HeteroGraph:
    """Build a `HeteroGraph` from a table per node set and per edge set.

    Columns are encoded as in `from_dataframes`. Cells such as `"Action|Comedy"` give a feature per
    item.

    Args:
        nodes: For each name, a `NodeTable` or just its table. A node set without a table has the
            sorted ids that its edges use.
        edges: An `EdgeTable` for each name.
        directed: Unless it is `True`, each edge set `name` gets a reverse, `name_reverse`.
        like: A graph from this function, or a model trained on one, whose encoding to repeat.

    Returns:
        A graph whose node sets are in the order of their tables' rows.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"user": ["a", "b"], "item": [7, 7]})
        >>> ks.io.from_tables(edges={"buys": ks.io.EdgeTable(rows, ("u", "user"), ("i", "item"))})
        HeteroGraph(1 'i', 2 'u'; 2 'buys', 2 'buys_reverse')
    """
    specs = {k: x if isinstance(x, NodeTable) else NodeTable(x) for k, x in (nodes or {}).items()}
    edge_tables, columns = {}, dict[str, list[tuple[str, Table, str]]]()
    for name, spec in (edges := edges or {}).items():
        if not isinstance(spec, EdgeTable):
            raise TypeError(f"`edges[{name!r}]` must be an `EdgeTable`. Received: {type(spec)}.")
        table = edge_tables[name] = _load_table(spec, f"edges[{name!r}]", [e[1] for e in spec.ends])
        for end, (node_set, column) in zip(("source", "target"), spec.ends, strict=True):
            columns.setdefault(node_set, []).append(
                (name, table, table.require_column(end, column))
            )

    if columns and (unused := set(specs) - set(columns)):
        raise ValueError(f"No edge table refers to `nodes[{min(unused)!r}]`, only to {[*columns]}.")
    node_sets, indices, node_references = {}, dict[tuple[str, ...], Array](), {}
    for name in dict.fromkeys([*specs, *columns]):
        reference, used = set_options.get_reference(like, "node_sets", name), columns.get(name, [])
        node_spec, node_table, key = specs.get(name), None, None
        if node_spec is not None:
            names = [node_spec.node_id] if node_spec.node_id else [column for *_, column in used]
            node_table, key = _find_key(
                _load_table(node_spec, f"nodes[{name!r}]", names[:1]), node_spec, names
            )
        table, ids, codes = _join_ids(node_table, key, [(x, column) for _, x, column in used])
        indices |= {(x[0], name, x[2]): rows for x, rows in zip(used, codes, strict=True)}
        # The id columns of edges in the same table are no features.
        links = [
            x[2]
            for group in columns.values()
            for x in group
            if node_spec and edges[x[0]].table is node_spec.table
        ]
        table = table.drop_columns(list(set(links) & set(table.names)))
        node_sets[name], node_references[name] = encode_node_set(
            table, ids, node_spec or NodeTable(None), reference
        )

    edge_sets, edge_references = {}, {}
    for name, spec in edges.items():
        table, reference = edge_tables[name], set_options.get_reference(like, "edge_sets", name)
        ends = [
            (node_set, table.require_column("source", column)) for node_set, column in spec.ends
        ]
        table = table.drop_columns([column for _, column in ends])
        if any(x.table is spec.table for x in specs.values()) and not spec.options["edge_features"]:
            table = table.drop_columns(table.names)  # a node table's other columns are the nodes'
        edge_sets[name], edge_references[name] = encode_edge_set(
            table, spec, [indices[name, *end] for end in ends], reference
        )
    directed = (
        set_options.get_options(like).get("directed", False) if directed is None else directed
    )
    graph = HeteroGraph(node_sets, edge_sets)
    graph = graph if directed else graph.to_undirected()
    return set_options.record_options(
        graph, node_references, edge_references, like, directed=directed
    )


def _validate_options(options: dict[str, Any], *names: str) -> dict[str, Any]:
    if unknown := set(options) - {*names, *_SHARED_OPTIONS}:
        raise TypeError(
            f"The options are {[*names, *_SHARED_OPTIONS]}. Received: {min(unknown)!r}."
        )
    return dict(options)


def _get_roles(spec: NodeTable | EdgeTable, like: SetReference | None, **defaults: Any) -> Roles:
    options = {name: value for name, value in spec.options.items() if name not in _FILE_OPTIONS}
    return Roles.from_arguments(like, **options | defaults)


def _load_table(spec: NodeTable | EdgeTable, argument: str, names: list[str]) -> Table:
    """Return the table of `spec`, whose header, if it is a file, has `names`."""
    if not isinstance(spec.table, str | os.PathLike):
        return Table.from_frame(spec.table, argument)
    if parquet.is_parquet(spec.table):
        return parquet.read_parquet(spec.table)
    options: dict[str, Any] = {name: spec.options.get(name) for name in _FILE_OPTIONS}
    options["whitespace"] = isinstance(spec, EdgeTable)
    return delimited.read_table(spec.table, lambda row: has_names(row, names), **options)


def _find_key(table: Table, spec: NodeTable, names: list[str]) -> tuple[Table, str]:
    """Return `table`, with its index as a column if that has the ids, and the id column."""
    named = dataframes.find_id_column(table) or next(filter(table.find_column, names), None)
    ids = dataframes.IdColumns(None, None, spec.node_id or named, None, None)
    table = dataframes.prepend_index(table, ids.node_id)
    return table, ids.find_key(table, _get_roles(spec, None))


def _join_ids(
    nodes: Table | None, key: str | None, ends: list[tuple[Table, str]]
) -> tuple[Table, Array, list[Array]]:
    """Return the nodes' other columns, their ids, and the node indices in each of `ends`."""
    sources = ends + ([(nodes, key)] if nodes is not None and key is not None else [])
    columns = [table.frame[name] for table, name in sources]
    is_text = [table.parse is not None for table, _ in sources]  # a file's cells are strings
    parsed = iter(
        parsing.parse_integer_ids([c for c, x in zip(columns, is_text, strict=True) if x])
    )
    columns = [next(parsed) if x else column for column, x in zip(columns, is_text, strict=True)]
    if any(is_text) and len({cells.infer_kind(column) for column in columns} - {"empty"}) > 1:
        columns = [column.astype("string") for column in columns]
    tables = [t.replace_columns({n: c}) for (t, n), c in zip(sources, columns, strict=True)]
    ends = [(table, name) for table, (_, name) in zip(tables, ends, strict=False)]
    return dataframes.join_ids(ends, None if nodes is None else tables[-1], key)


def expand_lists(table: Table, known_names: tuple[str, ...] | None) -> Table:
    """Replace each column of `"a|b"` cells with boolean columns such as `"genres|a"`."""
    for name in table.names:
        column, prefix = table.frame[name], f"{name}|"
        items = [x.removeprefix(prefix) for x in known_names or () if x.startswith(prefix)]
        if not items and (known_names is not None or cells.infer_kind(column) != "text"):
            continue
        text = column.astype("string").reset_index(drop=True)
        if not items and text.str.contains("|", regex=False).mean() < _MIN_LIST_FRACTION:
            continue
        parts = text.str.split("|", regex=False).explode().astype("string").str.strip().dropna()
        items = items or sorted(set(parts) - {""})
        if len(items) <= _MAX_LIST_ITEMS:
            groups = parts.index.to_series().groupby(parts.to_numpy()).groups
            flags = {prefix + x: np.isin(range(len(text)), groups.get(x, ())) for x in items}
            table = table.drop_columns([name]).append_parsed(flags)
    return table


def encode_node_set(
    table: Table, ids: Any, spec: NodeTable, like: SetReference | None
) -> tuple[NodeSet, SetReference]:
    """Return the node set of `table`, which has no id column, and how it was encoded."""
    time, times = spec.time or (like and like.read_options.get("time")), None
    if time:
        time = table.require_column("time", time)
        times, table = cells.to_times(table, time, table[time]), table.drop_columns([time])
    roles = _get_roles(spec, like, node_category=None)
    if roles.features is None:
        table = expand_lists(table, like and like.feature_names)
    fields = roles.encode_nodes(table)
    fields["read_options"] |= {"time": time} if time else {}
    is_constant = fields["feature_names"] == CONSTANT_NAMES
    node_set = NodeSet(
        None if is_constant else fields["nodes"],
        count=len(table),
        labels=fields.get("node_labels"),
        ids=ids,
        times=times,
        feature_names=None if is_constant else fields["feature_names"],
        class_names=fields.get("class_names"),
    )
    return node_set, SetReference.from_fields(fields)


def encode_edge_set(
    table: Table, spec: EdgeTable, indices: list[Array], like: SetReference | None
) -> tuple[EdgeSet, SetReference]:
    """Return the edge set of `table`, which has no id columns, and how it was encoded."""
    try:
        fields = _get_roles(spec, like, edge_type=None).encode_edges(table)
    except ValueError as error:  # an `EdgeTable`'s arguments have no prefix
        raise ValueError(re.sub(r"`edge_(time|label|features)\b", r"`\1", str(error))) from None
    fields["feature_names"] = CONSTANT_NAMES  # so that `like` without edge features selects none
    edge_set = EdgeSet(
        spec.ends[0][0],
        spec.ends[1][0],
        *indices,
        features=fields["edges"],
        weights=fields.get("edge_weights"),
        times=fields.get("edge_times"),
        labels=fields.get("edge_labels"),
        feature_names=fields["edge_feature_names"],
        class_names=fields.get("class_names"),
    )
    return edge_set, SetReference.from_fields(fields)
