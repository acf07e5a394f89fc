"""Conversion of an edge table and a node table, joined by id, to a graph."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from keras_sinc.graph import Graph
from keras_sinc.graph.fields import Array
from keras_sinc.io import read_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.tabular import end_columns
from keras_sinc.io.tabular.roles import Columns, Roles, as_list, build_graph
from keras_sinc.io.tabular.table import Column, Table


def from_dataframes(
    edges: Any,
    nodes: Any = None,
    *,
    node_id: str | None = None,
    label: Columns = None,
    features: Columns = None,
    edge_label: Columns = None,
    directed: bool | None = None,
    source: str | None = None,
    target: str | None = None,
    shared_ids: bool | None = None,
    like: Reference = None,
    **options: Any,
) -> Graph:
    """Build a graph from pandas tables of edges and nodes, joined by node id.

    Args:
        edges: A DataFrame or a `pyarrow.Table` with one row per edge.
        nodes: Likewise, with one row per node. Defaults to the sorted unique endpoints.
        node_id: The id column of `nodes`. Defaults to the column "id", "node_id" or "node"; then
            to the index, if it is named or not integer; then to the first column.
        label: The column of `nodes` to predict. An empty cell means unlabelled.
        features: The columns of `nodes` to encode. Defaults to all except the id and the label.
        edge_label: The column of `edges` to predict. Each row becomes a labelled pair.
        directed: Whether the edges are directed. By default, missing reverse edges are added.
        source: The sender column. Defaults to one with a conventional name such as "source" or
            "src", and then to the first column.
        target: The receiver column, with the analogous default.
        shared_ids: `True` confirms that equal ids in `source` and `target` are the same node.
        like: Reference data or a trained model whose features, edge types and classes to use. Its
            read options are the defaults for the other arguments.
        **options: `exclude`, `edge_features`, `categorical`, `regression`, `unlabelled`, `fill`,
            `weight`, `edge_type`, `edge_time` and `node_category`; see the manual's page on data.

    Returns:
        A `Graph` with node features `(N, F)`, in the row order of `nodes`.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
        >>> nodes = pd.DataFrame({"id": ["a", "b"], "age": [30, 40], "label": ["x", "y"]})
        >>> graph = ks.io.from_dataframes(edges, nodes)
        >>> graph.feature_names, graph.class_names, graph.num_edges
        (('age',), ('x', 'y'), 2)
    """
    roles = Roles.from_arguments(
        like, label=label, features=features, edge_label=edge_label, **options
    )
    ids = IdColumns(source, target, node_id, shared_ids, like)
    edge_table, node_table, key = Table.from_frame(edges, "edges"), None, None
    ends = ids.find_ends(edge_table, roles)
    if nodes is not None:
        node_table = Table.from_frame(nodes, "nodes")
        node_table = prepend_index(node_table, ids.get_node_id(node_table))
        key = ids.find_key(node_table, roles)
    options = ids.validate_ends(edge_table, ends, node_table, key)
    joined = join_tables(edge_table, ends, node_table, key)
    graph = joined.to_graph(roles)._with_read_options(**options)
    directed = read_options.resolve_direction(directed, like)
    return read_options.apply_direction(graph, directed, default=False)


class IdColumns(NamedTuple):
    """The id-related arguments, with defaults from `like`."""

    source: str | None
    target: str | None
    node_id: str | None
    shared_ids: bool | None
    like: Reference

    def get_ends(self, names: Collection[str]) -> list[str | None]:
        """Return the user's `source` and `target`, or those of `like` if both are in `names`."""
        inherited = [read_options.get_options(self.like).get(end) for end in ("source", "target")]
        present = {name.casefold() for name in names}
        is_usable = all(name is not None and name.casefold() in present for name in inherited)
        is_explicit = self.source is not None or self.target is not None
        return inherited if is_usable and not is_explicit else [self.source, self.target]

    def get_node_id(self, nodes: Table) -> str | None:
        """Return the user's `node_id`, or that of `like` if `nodes` has it."""
        inherited = read_options.get_options(self.like).get("node_id")
        is_usable = inherited is not None and (nodes.find_column(inherited) or inherited == "index")
        return inherited if self.node_id is None and is_usable else self.node_id

    def find_ends(self, edges: Table, roles: Roles) -> list[str]:
        """Return the columns of senders and of receivers."""
        source, target = self.get_ends(edges.names)
        reserved = roles.get_reserved_columns(edges)
        return end_columns.find_end_columns(edges, source, target, reserved)

    def find_key(self, nodes: Table, roles: Roles) -> str:
        """Return the column of node ids."""
        if (node_id := self.get_node_id(nodes)) is not None:
            return nodes.require_column("node_id", node_id)
        name = find_id_column(nodes) or next(iter(nodes.names), None)
        if name is None or name in map(
            nodes.find_column, as_list(roles.label) + as_list(roles.features)
        ):
            raise ValueError(
                f"{nodes.source} has no column named 'id'. Pass the id column as `node_id=`. "
                f"Received: {nodes.names[:20]}."
            )
        return name

    def validate_ends(
        self, edges: Table, ends: list[str], nodes: Table | None, key: str | None
    ) -> dict[str, Any]:
        """Raise unless `ends` contain ids of one node set. Return the read options to record."""
        shared_ids = bool(read_options.resolve_option("shared_ids", self.shared_ids, self.like))
        if not shared_ids:
            explicit = None not in self.get_ends(edges.names)
            node_ids = None if nodes is None else nodes.frame[key]
            end_columns.check_end_columns(edges, ends, explicit, node_ids)
        return {"source": ends[0], "target": ends[1], "node_id": key, "shared_ids": shared_ids}


class TableJoin(NamedTuple):
    """The node and edge tables without id columns, and each edge's endpoints as node indices."""

    nodes: Table
    edges: Table
    ids: Array
    ends: list[Array]

    def to_graph(self, roles: Roles) -> Graph:
        """Return the directed graph, with the remaining columns encoded."""
        fields = {"senders": self.ends[0], "receivers": self.ends[1], "node_ids": self.ids}
        return build_graph(fields | roles.encode_tables(self.nodes, self.edges))


def join_tables(edges: Table, ends: list[str], nodes: Table | None, key: str | None) -> TableJoin:
    """Look up each edge's endpoints in the column `key` of `nodes`."""
    nodes, ids, codes = join_ids([(edges, name) for name in ends], nodes, key)
    if not len(ids):
        raise ValueError(f"{edges.source} has no edges, and `nodes` is absent or empty.")
    return TableJoin(nodes, edges.drop_columns(ends), ids, codes)


def join_ids(
    ends: list[tuple[Table, str]], nodes: Table | None, key: str | None
) -> tuple[Table, Array, list[Array]]:
    """Return the nodes' other columns, their ids, and the node indices in each column of `ends`."""
    import pandas as pd

    for edges, name in ends:
        _check_no_missing_ids(edges, name)
    columns = [edges.frame[name] for edges, name in ends]
    if nodes is None or key is None:
        unique_ids = _map_threaded(_get_unique, columns)
        first, *others = (pd.Index(ids, tupleize_cols=False) for ids in unique_ids)
        ids = first.append(others).unique().infer_objects()
        if ids.dtype != object or ids.inferred_type == "string":  # mixed types have no order
            ids = ids.sort_values()
        nodes = Table(pd.DataFrame(index=range(len(ids))), "the absent table `nodes`")
    else:
        _check_no_missing_ids(nodes, key)
        ids = pd.Index(nodes.frame[key], tupleize_cols=False)
        if not ids.is_unique:
            nodes.reject_cells(key, ids.duplicated(), "Node ids must be unique.")
        nodes = nodes.drop_columns([key])
    codes = _map_threaded(functools.partial(_find_indices, ids), columns)
    for (edges, name), indices in zip(ends, codes, strict=True):
        advice = f"The id is not in {nodes.source}, whose first ids are {ids[:3].tolist()}."
        edges.reject_cells(name, indices < 0, advice)
    return nodes, ids.to_numpy(), codes


def _map_threaded(function: Callable[[Column], Any], columns: list[Column]) -> list[Any]:
    """Map `function` over `columns` in threads; Arrow hashes ids without holding the GIL."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, columns))


def _get_unique(column: Column) -> Any:
    values = column.unique()
    return np.asarray(values) if column.dtype == "category" else values


def _find_indices(ids: Any, column: Column) -> Array:
    """Return each cell's index in `ids`, or -1 if it is absent."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    if all(p.dtype != object and pd.api.types.is_string_dtype(p.dtype) for p in (ids, column)):
        # pandas would create a Python string per cell, and Arrow's pool would keep the hash table.
        indices = pc.index_in(pa.array(column), pa.array(ids), memory_pool=pa.system_memory_pool())
        return np.asarray(indices.fill_null(-1))
    # Each thread needs a copy, because an index builds its hash table lazily.
    return np.asarray(ids.copy(deep=True).get_indexer(column), np.int32)


def find_id_column(nodes: Table) -> str | None:
    """Return the column with a conventional name for ids, if there is one."""
    neo4j = next((name for name in nodes.names if re.search(r":ID(\(.*\))?$", name)), None)
    return next(filter(None, map(nodes.find_column, ("id", "node_id", "node", "~id"))), neo4j)


def prepend_index(nodes: Table, node_id: str | None) -> Table:
    """Return `nodes` with its index as the first column if the index contains the ids."""
    index = nodes.frame.index
    name = "index" if index.name is None else str(index.name)
    if node_id is None:
        # An unnamed integer index is usually a by-product of filtering or sorting.
        is_id = not find_id_column(nodes) and (index.name is not None or index.dtype.kind != "i")
    else:
        is_id = str(node_id) == name
    if not is_id or nodes.find_column(name):
        return nodes
    frame = nodes.frame.assign(**{name: index.to_flat_index()})
    return dataclasses.replace(nodes, frame=frame[[name, *nodes.names]])


def _check_no_missing_ids(table: Table, name: str) -> None:
    table.reject_cells(name, table.frame[name].isna(), "Every row needs an id.")
