"""Conversion between networkx graphs and `Graph`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_sinc.graph import Graph, GraphDataset
from keras_sinc.graph.fields import ROW_KINDS, Array
from keras_sinc.io import encoding, read_options
from keras_sinc.io.encoding import Names, Reference
from keras_sinc.io.tabular import labels
from keras_sinc.io.tabular.roles import Columns, Roles, build_graph
from keras_sinc.io.tabular.table import Table


def from_networkx(
    graph: Any,
    *,
    label: Columns = None,
    features: Columns = None,
    graph_label: str | None = "label",
    like: Reference = None,
    **options: Any,
) -> Any:
    """Convert a networkx graph to a `Graph`, or a list of them to a `GraphDataset`.

    Attributes are encoded like the columns in `from_dataframes`. An undirected edge becomes two
    directed edges, and a self-loop one. If only some edges have a weight, the others get 1.

    Args:
        graph: A `Graph`, `DiGraph`, `MultiGraph` or `MultiDiGraph` of networkx with any node ids,
            or a list of them.
        label: The node attribute to predict. A node without it is unlabelled.
        features: The node attributes to encode. Defaults to all except the label.
        graph_label: The key of the graph-level label in `graph.graph`.
        like: Reference data or a trained model whose features, classes and options to use.
        **options: As in `from_dataframes`.

    Returns:
        A `Graph` with node features `(N, F)`, or a `GraphDataset` if `graph` is a list.

    Example:
        >>> import networkx as nx
        >>> graph = ks.io.from_networkx(nx.path_graph(3))
        >>> graph.num_nodes, graph.num_edges
        (3, 4)
    """
    roles = Roles.from_arguments(like, label=label, features=features, **options)
    directed = read_options.resolve_direction(None, like)
    is_required = graph_label not in ("label", None)
    if graph_label == "label":
        graph_label = read_options.get_options(like).get("graph_label", graph_label)
    is_single = hasattr(graph, "is_multigraph") or not isinstance(graph, Iterable)
    sources = [graph] if is_single else list(graph)
    for i, source in enumerate(sources):
        name = "`graph`" if is_single else f"`graph[{i}]`"
        if not hasattr(source, "is_multigraph"):
            raise TypeError(f"{name} must be a networkx graph. Received: {type(source).__name__}.")
        if not len(source):
            raise ValueError(f"{name} has no nodes, but a graph needs at least one.")
    if not sources:
        raise ValueError("`graph` is an empty list, but a dataset needs at least one graph.")

    # All graphs are encoded as one table, so that they share category codes.
    endpoints, records = zip(*map(_read_edges, sources), strict=True)
    node_table, edge_table = _build_tables(sources, endpoints, records)
    if roles.weight and (weight := edge_table.find_column(roles.weight)):
        edge_table.frame[weight] = edge_table.frame[weight].fillna(1)
    fields = roles.encode_tables(node_table, edge_table)
    graph_labels = [None] * len(sources)
    fields["read_options"]["graph_label"] = graph_label
    if is_required or any(graph_label in source.graph for source in sources):
        table = _build_table([source.graph for source in sources], range(len(sources)), "graph")
        column = table.require_column("graph_label", graph_label)
        values, names = labels.encode_columns(table, [column], like, roles.regression)
        graph_labels, fields["class_names"] = list(values), fields.get("class_names") or names

    graphs, starts, kinds = [], {"node": 0, "edge": 0}, ROW_KINDS | {"edge_labels": "edge"}
    for source, edges, target in zip(sources, endpoints, graph_labels, strict=True):
        stops = {"node": starts["node"] + len(source), "edge": starts["edge"] + len(edges)}
        graph_fields = {
            name: field[starts[kinds[name]] : stops[kinds[name]]] if name in kinds else field
            for name, field in fields.items()
            if field is not None
        }
        result = _convert_graph(source, edges, graph_fields | {"graph_label": target})
        is_directed = directed if source.is_directed() else False
        graphs.append(read_options.apply_direction(result, is_directed, default=True))
        starts = stops
    return graphs[0] if is_single else GraphDataset(graphs)


def _read_edges(source: Any) -> tuple[Array, list[Any]]:
    """Return endpoints `(E, 2)` and attributes, avoiding the GC overhead of a tuple per edge."""
    indices = {node: i for i, node in enumerate(source)}
    endpoints: list[int] = []
    records = []
    for sender, receiver, record in source.edges(data=True):
        endpoints += indices[sender], indices[receiver]
        records.append(record)
    return np.array(endpoints, np.int32).reshape(-1, 2), records


def _build_tables(
    sources: list[Any], endpoints: Sequence[Array], records: Sequence[list[Any]]
) -> tuple[Table, Table]:
    """Return the node and edge attributes of all `sources` as two tables indexed by node id."""
    import pandas as pd

    ids = pd.Index(np.fromiter(itertools.chain.from_iterable(sources), object), dtype=object)
    offsets = itertools.accumulate(map(len, sources), initial=0)
    codes = np.concatenate(list(map(np.add, endpoints, offsets)))
    pairs = pd.MultiIndex([ids, ids], list(codes.T), verify_integrity=False)  # graphs share ids
    nodes = _build_table([data for graph in sources for data in graph.nodes.values()], ids, "node")
    # GEXF gives every node a `label`, by default its id.
    if "label" in nodes.names and all(isinstance(node, str) for node in ids):
        is_id = nodes.frame["label"].to_numpy(object) == ids.to_numpy()
        nodes = nodes.drop_columns(["label"] if is_id.all() else [])
    return nodes, _build_table(list(itertools.chain.from_iterable(records)), pairs, "edge")


def _build_table(records: list[Mapping[Any, Any]], index: Any, row_name: str) -> Table:
    import pandas as pd

    keys = dict.fromkeys(itertools.chain.from_iterable(records))
    columns = {key: np.fromiter((record.get(key) for record in records), object) for key in keys}
    frame = pd.DataFrame(columns, index=index).infer_objects().rename(columns=str)
    return Table(frame, f"the graph's {row_name} data", row_name)


def _convert_graph(source: Any, edges: Array, fields: dict[str, Any]) -> Graph:
    indices = {node: i for i, node in enumerate(source)}
    splits = source.graph.get("splits")
    fields["splits"] = splits and [{p: [indices[n] for n in s[p]] for p in s} for s in splits]
    fields["graph_features"] = source.graph.get("graph_features")
    fields |= {"senders": edges[:, 0], "receivers": edges[:, 1], "node_ids": indices}
    return build_graph(fields)


def to_networkx(graph: Graph, *, directed: bool = True) -> Any:
    """Convert a `Graph` to a networkx graph whose nodes are its `node_ids`.

    Each named feature becomes an attribute; unnamed features become one list, "features". The
    other fields get the attribute names that `from_networkx` reads by default.

    Args:
        graph: The graph to convert.
        directed: `False` merges each edge with its reverse, which must exist with equal fields.

    Returns:
        A networkx `DiGraph` or `Graph`, or the multigraph class if there are parallel edges.

    Example:
        >>> graph = ks.Graph(np.eye(2), [0], [1], node_ids=["a", "b"])
        >>> list(ks.io.to_networkx(graph).edges)
        [('a', 'b')]
    """
    try:
        import networkx as nx
    except ImportError as error:
        raise ImportError("`to_networkx` needs networkx: `pip install networkx`.") from error
    if not isinstance(graph, Graph):
        raise TypeError(f"`graph` must be one `Graph`. Received: {type(graph).__name__}.")
    ids = list(range(graph.num_nodes)) if graph.node_ids is None else graph.node_ids.tolist()
    if len(set(ids)) < len(ids):
        raise ValueError("`graph.node_ids` has duplicate ids, whose nodes networkx would merge.")

    nodes = _get_label_columns(graph.node_labels, graph.class_names)
    if graph.feature_names != encoding.CONSTANT_NAMES or (graph.nodes != 1).any():
        nodes += _get_feature_columns(graph.nodes, graph.feature_names)
    nodes.append((Roles.node_category, graph.node_categories))
    edges = [
        *_get_feature_columns(graph.edges, graph.edge_feature_names),
        (Roles.weight, graph.edge_weights),
        (Roles.edge_type, _decode_names(graph.edge_types, graph.edge_type_names)),
        (Roles.edge_time, graph.edge_times),
    ]
    edge_mask = np.ones(graph.num_edges, bool) if directed else _mask_forward_edges(graph)
    senders, receivers = graph.senders[edge_mask], graph.receivers[edge_mask]
    is_multi = not np.diff(np.sort(senders.astype(np.int64) * len(ids) + receivers)).all()
    classes = (nx.DiGraph, nx.MultiDiGraph) if directed else (nx.Graph, nx.MultiGraph)
    result = classes[is_multi]()
    result.add_nodes_from(zip(ids, _iterate_records(nodes, len(ids)), strict=True))
    records = itertools.compress(_iterate_records(edges, graph.num_edges), edge_mask)
    id_array = np.fromiter(ids, object)
    rows = zip(id_array[senders].tolist(), id_array[receivers].tolist(), records, strict=True)
    if is_multi:  # a multigraph's `add_edges_from` builds two adjacency views per edge
        for sender, receiver, record in rows:
            result.get_edge_data(sender, receiver, result.add_edge(sender, receiver)).update(record)
    else:
        result.add_edges_from(rows)

    attributes = _get_label_columns(graph.graph_label, graph.class_names)
    attributes.append(("graph_features", graph.graph_features))
    result.graph.update(
        *_iterate_records([(k, v[None]) for k, v in attributes if v is not None], 1)
    )
    if graph.splits:
        result.graph["splits"] = [{p: [ids[i] for i in s[p]] for p in s} for s in graph.splits]
    return result


_Columns = list[tuple[Any, Array | None]]


def _get_feature_columns(matrix: Array | None, names: Names | None) -> _Columns:
    if matrix is None or names is None:
        return [("features", matrix)]
    return list(zip(names, matrix.T, strict=True))


def _get_label_columns(values: Any, names: Names | None) -> _Columns:
    if isinstance(values, dict):
        return list(values.items())
    return [("label", _decode_names(values, names))]


def _decode_names(codes: Array | None, names: Names | None) -> Array | None:
    """Map class or type codes to their names, as integers if all names are integers."""
    if codes is None or names is None:
        return codes
    is_int = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    lookup = np.array([*(map(int, names) if is_int else names), None], object)
    return np.asarray(lookup[np.nan_to_num(codes, nan=-1).astype(int)], object)


def _iterate_records(columns: _Columns, row_count: int) -> Iterator[dict[str, Any]]:
    """Return an attribute dict per row, omitting `None` and NaN values."""
    present = [(key, column) for key, column in columns if column is not None]
    for key, count in Counter(key for key, _ in present).items():
        if count > 1:
            raise ValueError(f"Two fields of `graph` map to the attribute {key!r}. Rename one.")
    if not present:
        return ({} for _ in range(row_count))
    keys, arrays = zip(*present, strict=True)
    rows = zip(*(a if a.dtype.kind == "M" else a.tolist() for a in arrays), strict=True)
    items = map(zip, itertools.repeat(keys), rows)
    if any(array.dtype == object or np.isnan(array).any() for array in arrays):
        return ({k: v for k, v in row if v is not None and v == v} for row in items)
    return map(dict, items)


def _mask_forward_edges(graph: Graph) -> Array:
    """Return a mask that selects one edge of each reverse pair, or raise if an edge has none."""
    fields = (graph.edges, graph.edge_weights, graph.edge_types, graph.edge_times)
    columns = [c for field in fields if field is not None for c in np.atleast_2d(field.T)]
    endpoints = [graph.senders, graph.receivers]
    sort_keys = [[*columns, *endpoints], [*columns, *endpoints[::-1]]]
    forward, backward = map(np.lexsort, sort_keys)
    if any((a[forward] != b[backward]).any() for a, b in zip(*sort_keys, strict=True)):
        raise ValueError(
            "`directed=False` requires a reverse edge with equal fields for every edge. Call "
            "`graph.to_undirected()` first, or pass `directed=True`."
        )
    return np.asarray(graph.senders <= graph.receivers)
