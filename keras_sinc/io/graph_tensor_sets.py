"""Conversion between a `GraphTensor` with several node sets and `HeteroGraph`s."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import EdgeSet, GraphDataset, HeteroGraph, NodeSet, checks
from keras_sinc.graph.fields import Array, Labels, gather_rows, map_field
from keras_sinc.graph.hetero import unwrap_graph
from keras_sinc.io import graph_tensor_readout
from keras_sinc.io.graph_tensor_parts import (
    EDGE_FIELDS,
    HIDDEN_STATE,
    ID,
    GraphTensorOptions,
    PartSelector,
    concat_features,
    decode_ids,
    encode_ids,
    encode_labels,
    unpack_labels,
)
from keras_sinc.io.graph_tensor_readout import READOUT
from keras_sinc.io.tabular.roles import as_list

_NODE_TIMES = "node_times"


def select_sets(graph: Any, choice: GraphTensorOptions) -> dict[str, Any]:
    """Return all sets as nested dicts of dense tensors. An edge set is under its endpoints."""
    selector, selected = PartSelector(graph, choice, list(graph.node_sets)), dict[str, Any]()
    selected["node_sets"] = {
        name: selector.select_part(nodes.features, "features", (ID, _NODE_TIMES), name)
        | {"sizes": nodes.sizes}
        for name, nodes in graph.node_sets.items()
        if not name.startswith("_")
    }
    names = sorted(name for name in graph.edge_sets if not name.startswith("_"))
    requested = names if choice.edge_set is None else as_list(choice.edge_set)
    selected["edge_sets"], selected["readout"] = {}, {}
    for name in [checks.validate_choice("edge_set", name, names) for name in requested]:
        edges, weight = graph.edge_sets[name], as_list(choice.edge_weight)
        if not hasattr(edges.adjacency, "source"):
            raise ValueError(f"The edge set {name!r} has hyperedges. Omit it with `edge_set=`.")
        part = selector.select_part(edges.features, "edge_features", (*EDGE_FIELDS, *weight), name)
        for feature in set(weight) & set(part["fields"]):
            part["fields"]["edge_weights"] = part["fields"].pop(feature)
        adjacency = edges.adjacency
        ends = [
            (adjacency.source_name, adjacency.source),
            (adjacency.target_name, adjacency.target),
        ]
        ends = ends[::-1] if choice.get_receiver() == "source" else ends
        part |= {"source": dict(ends[:1]), "target": dict(ends[1:]), "sizes": edges.sizes}
        selected["edge_sets"][name] = part
    selected["graph"] = selector.select_part(graph.context.features, "graph_features")
    selected["graph"]["sizes"] = graph.context.sizes
    if READOUT in graph.node_sets:
        readout = graph.node_sets[READOUT]
        selected["readout"] = {
            "sizes": readout.sizes,
            "labels": selector.select_labels(readout.features),
            "edges": graph_tensor_readout.select_readout_edges(graph, None),
        }
    selector.warn_skipped()
    return selected


def assemble_sets(parts: Mapping[str, Any], choice: GraphTensorOptions) -> GraphDataset:
    """Build a graph per component from the result of `select_sets`, as NumPy arrays."""
    readout, count = parts["readout"], len(next(iter(parts["node_sets"].values()))["sizes"])
    starts = {k: np.append(0, np.cumsum(x["sizes"])) for k, x in parts["node_sets"].items()}
    labels = unpack_labels(readout.get("labels", {}), choice.label)
    graph_labels = unpack_labels(parts["graph"]["labels"], choice.label)
    has_node_labels = any(part["labels"] for part in parts["node_sets"].values())
    if readout and labels is None and not has_node_labels and (readout["sizes"] == 1).all():
        labels, graph_labels = graph_labels, None  # the root's label
    roots = graph_tensor_readout.order_roots(readout) if readout else []

    def split_part(part: Mapping[str, Any], **arrays: Any) -> Callable[[int], dict[str, Any]]:
        """Return a function from a component to its rows of the features and of `arrays`."""
        bounds = np.append(0, np.cumsum(part["sizes"]))
        arrays["features"], names = concat_features(part) if "features" in part else (None, None)
        arrays = {name: values for name, values in arrays.items() if values is not None}
        return lambda i: (
            {k: gather_rows(v, slice(bounds[i], bounds[i + 1])) for k, v in arrays.items()}
            | ({"feature_names": names} if names else {})
        )

    def get_field(part: Mapping[str, Any], name: str) -> Array | None:
        return part["fields"][name].ravel() if name in part["fields"] else None

    def to_local(name: str, indices: Array, i: int) -> Array:
        if ((indices < starts[name][i]) | (indices >= starts[name][i + 1])).any():
            raise ValueError("The `GraphTensor` has an edge from one component to another.")
        return np.asarray(indices - starts[name][i])

    get_nodes = {
        name: split_part(
            part,
            labels=unpack_labels(part["labels"], choice.label),
            ids=decode_ids(part["fields"]),
            times=get_field(part, _NODE_TIMES),
        )
        for name, part in parts["node_sets"].items()
    }
    get_edges = {
        name: split_part(
            part,
            senders=next(iter(part["source"].values())),
            receivers=next(iter(part["target"].values())),
            weights=get_field(part, "edge_weights"),
            times=get_field(part, "edge_times"),
        )
        for name, part in parts["edge_sets"].items()
    }
    get_context = split_part(parts["graph"], labels=graph_labels)
    get_roots = readout and split_part(
        readout, labels=labels, rows=np.column_stack([x for _, x in roots])
    )

    def build_graph(i: int) -> HeteroGraph:
        nodes = {
            k: f(i) | {"count": int(starts[k][i + 1] - starts[k][i])} for k, f in get_nodes.items()
        }
        edge_sets = {}
        for name, part in parts["edge_sets"].items():
            (source,), (target,), fields = part["source"], part["target"], get_edges[name](i)
            fields["senders"] = to_local(source, fields["senders"], i)
            fields["receivers"] = to_local(target, fields["receivers"], i)
            edge_sets[name] = EdgeSet(source, target, **fields)
        context = {k: gather_rows(v, 0) for k, v in get_context(i).items() if k != "feature_names"}
        fields, names = get_roots(i) if roots else {}, [name for name, _ in roots]
        rows = [to_local(name, fields["rows"][:, j], i) for j, name in enumerate(names)]
        matches = [k for k, x in edge_sets.items() if [x.source, x.target] == names]
        if len(roots) == 2 and not matches:  # pairs need an edge set that names their node sets
            edge_sets[READOUT] = EdgeSet(names[0], names[1], [], [])
        if len(roots) == 1 and "labels" in fields:
            scatter = functools.partial(_scatter_rows, rows[0], nodes[names[0]]["count"])
            nodes[names[0]]["labels"] = map_field(scatter, fields["labels"])
        graph = HeteroGraph(
            {name: NodeSet(**arguments) for name, arguments in nodes.items()},
            edge_sets,
            graph_label=context.get("labels"),
            graph_features=context.get("features"),
        )
        graph = graph.to_undirected() if choice.get_receiver() == "both" else graph
        if len(roots) == 2:  # a sampled subgraph has only what its pairs may see
            times = unwrap_graph(graph).edge_times
            options = {"times": None if times is None else times.max(initial=0) + 1}
            options |= {"edge_set": [*matches, READOUT][0], "hide_edges": False}
            return graph.with_pairs(np.column_stack(rows), fields.get("labels"), **options)
        return graph.with_targets(rows[0], node_set=names[0]) if roots else graph

    graphs = GraphDataset(map(build_graph, range(count)))
    options = {"graph_tensor": choice.get_options()}
    graphs = graphs._replace_fields({}, {}, read_options=options)
    if roots:
        graph_tensor_readout.check_roots_receive(graphs, choice.get_receiver())
    return graphs


def _scatter_rows(rows: Array, count: int, values: Array) -> Array:
    scattered = np.full((count, *values.shape[1:]), np.nan, np.float32)
    scattered[rows] = values
    return scattered


def write_sets(tfgnn: Any, dataset: GraphDataset) -> Any:
    """Return a scalar `GraphTensor` with a component per `HeteroGraph`, and any `_readout`."""
    graphs: list[Any] = list(dataset)

    def join_field(items: list[Any], field: str) -> Any:
        parts = [getattr(x, field) for x in items]
        if any(part is None for part in parts):
            return None
        joined = (
            {k: np.concatenate([x[k] for x in parts]) for k in parts[0]}
            if isinstance(parts[0], dict)
            else np.concatenate(parts)
        )
        return map_field(lambda x: x.astype(np.int64) if x.dtype.kind == "M" else x, joined)

    def get_features(items: list[Any], labels: Labels | None, **fields: str) -> dict[str, Array]:
        arrays = {key: join_field(items, field) for key, field in fields.items()}
        return {k: v for k, v in arrays.items() if v is not None} | encode_labels(labels)

    def offset_indices(name: str, parts: list[Array]) -> tuple[str, Array]:
        starts = np.cumsum([0, *(graph.node_sets[name].count for graph in graphs)])
        return name, np.concatenate(
            [x + start for x, start in zip(parts, starts, strict=False)]
        ).astype(np.int32)

    def make_edge_set(sizes: Any, ends: list[Any], features: dict[str, Array]) -> Any:
        adjacency = tfgnn.Adjacency.from_indices(*ends)
        return tfgnn.EdgeSet.from_fields(
            features=features, sizes=np.int32(sizes), adjacency=adjacency
        )

    node_sets, edge_sets = {}, {}
    for name in graphs[0].node_sets:
        items = [graph.node_sets[name] for graph in graphs]
        fields = {HIDDEN_STATE: "features", _NODE_TIMES: "times"}
        features = get_features(items, join_field(items, "labels"), **fields)
        if all(x.ids is not None for x in items):
            features[ID] = encode_ids([x.ids for x in items])
        sizes = np.array([x.count for x in items], np.int32)
        node_sets[name] = tfgnn.NodeSet.from_fields(features=features, sizes=sizes)
    for name, first in graphs[0].edge_sets.items():
        items = [graph.edge_sets[name] for graph in graphs]
        fields = {HIDDEN_STATE: "features", "edge_weights": "weights", "edge_times": "times"}
        ends = [
            offset_indices(first.source, [x.senders for x in items]),
            offset_indices(first.target, [x.receivers for x in items]),
        ]
        features = get_features(items, join_field(items, "labels"), **fields)
        edge_sets[name] = make_edge_set([x.count for x in items], ends, features)

    roots, kind = {}, "pair" if "pairs" in dataset.fields else "target"
    if {"pair_times", "pair_weights", "target_weights"} & set(dataset.fields):
        raise ValueError(f"`{READOUT}` cannot store the times or the weights of targets or pairs.")
    if kind == "pair":
        edges = graphs[0].edge_sets[graphs[0].edge_set]
        for column, end in enumerate(("source", "target")):
            roots[end] = offset_indices(getattr(edges, end), [g.pairs[:, column] for g in graphs])
    elif "targets" in dataset.fields:
        roots["seed"] = offset_indices(graphs[0].node_set, [graph.targets for graph in graphs])
    if roots:
        sizes, labels = dataset.sizes[kind].astype(np.int32), dataset.fields.get("pair_labels")
        node_sets[READOUT] = tfgnn.NodeSet.from_fields(features=encode_labels(labels), sizes=sizes)
        for key, root in roots.items():
            rows = READOUT, np.arange(sizes.sum(), dtype=np.int32)
            edge_sets[f"{READOUT}/{key}"] = make_edge_set(sizes, [root, rows], {})
    features = encode_labels(dataset.fields.get("graph_label"))
    if "graph_features" in dataset.fields:
        features[HIDDEN_STATE] = dataset.fields["graph_features"]
    context = tfgnn.Context.from_fields(features=features, sizes=np.ones(len(graphs), np.int32))
    return tfgnn.GraphTensor.from_pieces(context, node_sets, edge_sets)
