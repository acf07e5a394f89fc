"""Conversion of the `GraphTensor` of TensorFlow GNN to graphs.

`select` extracts tensors and can run in a tf.data pipeline; `assemble` builds graphs from their
NumPy values.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import Graph, GraphDataset, as_dataset, checks
from keras_sinc.graph.fields import Array
from keras_sinc.io import encoding, graph_tensor_readout, graph_tensor_sets
from keras_sinc.io.encoding import Reference
from keras_sinc.io.graph_tensor_parts import (
    EDGE_FIELDS,
    ID,
    MASKS,
    GraphTensorOptions,
    Names,
    PartSelector,
    concat_features,
    decode_ids,
    get_features,
    unpack_labels,
)
from keras_sinc.io.graph_tensor_readout import READOUT
from keras_sinc.io.tabular.roles import as_list

_NODE_FIELDS = ("node_categories", ID, *MASKS.values())


def from_graph_tensor(
    graph: Any,
    *,
    node_set: str | None = None,
    edge_set: Names = None,
    features: Names | Mapping[str, Names] = None,
    edge_features: Names | Mapping[str, Names] = None,
    graph_features: Names = None,
    label: Names = None,
    edge_weight: str | None = None,
    receiver: str | int | None = None,
    like: Reference = None,
) -> Graph | GraphDataset:
    """Convert a TF-GNN `GraphTensor` to one graph per component.

    The nodes that `_readout` reads become targets or pairs.

    Args:
        graph: A scalar, batched or merged `GraphTensor`.
        node_set: The one node set to read. By default, several give `HeteroGraph`s.
        edge_set: The edge sets to read. Defaults to all. In a `Graph`, several
            become `edge_types`, numbered in the sorted order of their names.
        features: The node features to concatenate into `nodes` `(N, F)`. Defaults to
            `hidden_state`, or else to all except labels and names that start with `#`. `#id`
            becomes the ids. A warning names the text and ragged features that are skipped. For
            several sets, this may be a dict by set.
        edge_features: The edge features, with the same default.
        graph_features: The context features, with the same default.
        label: A feature of the nodes, of `_readout` or of the context; a list gives a dict of
            labels. Defaults to `label` or `labels`.
        edge_weight: The edge feature that becomes `edge_weights`.
        receiver: The endpoint that receives an edge's message: `"target"` (the default),
            `"source"`, or `"both"`, which adds missing reverse edges.
        like: Reference data or a trained model whose features, edge types and options to use.

    Returns:
        A single graph for a scalar `GraphTensor` with one component, else a `GraphDataset`.

    Example:
        >>> tensor = ks.io.to_graph_tensor(ks.Graph(np.eye(2), [0], [1]))  # doctest: +SKIP
        >>> ks.io.from_graph_tensor(tensor).receivers.tolist()  # doctest: +SKIP
        [1]
    """
    if not hasattr(graph, "node_sets"):
        raise TypeError(f"`graph` must be a `GraphTensor`. Received: {type(graph).__name__}.")
    import tensorflow as tf

    names = (node_set, edge_set, features, edge_features, graph_features, label, edge_weight)
    choice = GraphTensorOptions(*names, receiver=receiver, like=like).resolve(graph)
    graphs = assemble_graphs(
        tf.nest.map_structure(lambda t: t.numpy(), select_tensors(graph, choice)), choice
    )
    return graphs[0] if graph.rank == 0 and len(graphs) == 1 else graphs


def select_tensors(graph: Any, choice: GraphTensorOptions) -> dict[str, Any]:
    """Return the parts that `choice` selects, as nested dicts of dense tensors."""
    graph = graph.merge_batch_to_components() if graph.rank else graph
    node_sets = sorted(name for name in graph.node_sets if not name.startswith("_"))
    if choice.node_set is None and len(node_sets) != 1:
        return graph_tensor_sets.select_sets(graph, choice)
    name = node_sets[0] if choice.node_set is None else choice.node_set
    nodes = graph.node_sets[checks.validate_choice("node_set", name, sorted(graph.node_sets))]
    selector, edge_sets = PartSelector(graph, choice, [name, READOUT]), {}
    weight = as_list(choice.edge_weight)
    for key in _select_edge_sets(graph, name, choice.edge_set):
        edges = graph.edge_sets[key]
        for feature in weight:
            checks.validate_choice("edge_weight", feature, sorted(edges.features))
        fields = (*EDGE_FIELDS, *weight)
        part = selector.select_part(edges.features, "edge_features", fields)
        for feature in weight:
            part["fields"]["edge_weights"] = part["fields"].pop(feature)
        senders, receivers = edges.adjacency.source, edges.adjacency.target
        if choice.get_receiver() == "source":
            senders, receivers = receivers, senders
        part["fields"] |= {"senders": senders, "receivers": receivers}
        edge_sets[key] = part | {"sizes": edges.sizes}
    part = selector.select_part(nodes.features, "features", _NODE_FIELDS)
    selected = {"node": part | {"sizes": nodes.sizes}, "edge": edge_sets}
    selected["graph"] = selector.select_part(graph.context.features, "graph_features")
    if READOUT in graph.node_sets:
        selected["readout"] = {
            "sizes": graph.node_sets[READOUT].sizes,
            "edges": graph_tensor_readout.select_readout_edges(graph, name),
            "labels": selector.select_labels(graph.node_sets[READOUT].features),
        }
    selector.warn_skipped()
    return selected


def _select_edge_sets(graph: Any, node_set: str, requested: Names) -> list[str]:
    selected, edge_sets = [], sorted(name for name in graph.edge_sets if not name.startswith("_"))
    for name in edge_sets if requested is None else as_list(requested):
        edges = graph.edge_sets[checks.validate_choice("edge_set", name, sorted(graph.edge_sets))]
        node_sets = {tag: pair[0] for tag, pair in edges.adjacency.get_indices_dict().items()}
        if node_sets == {0: node_set, 1: node_set} and hasattr(edges.adjacency, "source"):
            selected.append(name)
        elif requested is not None or set(node_sets.values()) == {node_set}:
            raise ValueError(
                f"The edge set {name!r} must be an `Adjacency` from {node_set!r} to itself. Select "
                f"others with `edge_set`. Received: endpoints in {list(node_sets.values())}."
            )
    if edge_sets and not selected and requested is None:
        raise ValueError(
            f"No edge set lies within the node set {node_set!r}. Pass `edge_set=[]` to read its "
            f"nodes without edges. Received: {edge_sets}."
        )
    return selected


def _merge_edge_sets(parts: Mapping[str, Any], like: Reference) -> tuple[dict[str, Any], Array]:
    """Return all edges as `Graph` arguments sorted by graph, and each edge's graph index."""
    set_names = sorted(parts["edge"])
    if not set_names:
        return {"senders": [], "receivers": []}, np.zeros(0, int)
    types = encoding.get_names(like, "edge_type_names")
    types = types or (tuple(set_names) if len(set_names) > 1 else None)
    set_fields, set_graph_ids, layouts = [], [], []
    for name in set_names:
        part = parts["edge"][name]
        set_graph_ids.append(np.repeat(np.arange(len(part["sizes"])), part["sizes"]))
        fields = {key: values.ravel() for key, values in part["fields"].items()}
        edges, names = concat_features(part)
        layouts.append((sorted(fields), {n: f.shape[1] for n, f in get_features(part).items()}))
        if layouts[-1] != layouts[0]:
            raise ValueError(
                f"The edge sets {set_names[0]!r} and {name!r} have different features. Select "
                "common ones with `edge_features=`, or none with `edge_features=[]`."
            )
        if types is not None:
            code = encoding.remap_codes(np.zeros(1, int), [name], types, "The `GraphTensor`")
            fields["edge_types"] = np.repeat(code, len(set_graph_ids[-1]))
        set_fields.append(fields if edges is None else fields | {"edges": edges})
    graph_ids = np.concatenate(set_graph_ids)
    order = np.argsort(graph_ids, kind="stable")
    joined = {key: np.concatenate([f[key] for f in set_fields])[order] for key in set_fields[0]}
    return joined | {"edge_feature_names": names, "edge_type_names": types}, graph_ids[order]


def assemble_graphs(parts: Mapping[str, Any], choice: GraphTensorOptions) -> GraphDataset:
    """Build graphs from the result of `select`, after its conversion to NumPy arrays."""
    if "node_sets" in parts:
        return graph_tensor_sets.assemble_sets(parts, choice)
    sizes, node_fields = parts["node"]["sizes"].astype(np.int64), parts["node"]["fields"]
    if not len(sizes) or not sizes.all():
        raise ValueError(
            "The `GraphTensor` has an empty component or no components, but a graph needs at least "
            "one node. Filter those out and do not pad: keras-sinc pads its batches."
        )
    nodes, names = concat_features(parts["node"])
    arguments, graph_ids = _merge_edge_sets(parts, choice.like)
    arguments |= {"nodes": nodes, "feature_names": names}
    if nodes is None:
        arguments |= encoding.make_constant_nodes(sizes.sum())
    if "node_categories" in node_fields:
        arguments["node_categories"] = node_fields["node_categories"].ravel()
    merged = Graph(node_labels=unpack_labels(parts["node"]["labels"], choice.label), **arguments)
    for kind in ("feature_names", "edge_feature_names"):
        if (names := getattr(merged, kind)) is not None:
            encoding.check_names(kind, names, choice.like, "The `GraphTensor`")

    starts = np.cumsum(sizes) - sizes
    options: dict[str, Any] = {"graph_tensor": choice.get_options()}
    if choice.get_receiver() == "both":
        graph_ids = np.concatenate([graph_ids, graph_ids[merged._find_one_way_edges()]])
        merged, order = merged.to_undirected(), np.argsort(graph_ids, kind="stable")
        merged = merged._from_validated(vars(merged) | merged._gather_edge_fields(order))
        graph_ids = graph_ids[order]
        options["directed"] = False
    fields: dict[str, Any] = {}
    for name in ("senders", "receivers"):
        fields[name] = (getattr(merged, name) - starts[graph_ids]).astype(np.int32)
        if ((fields[name] < 0) | (fields[name] >= sizes[graph_ids])).any():
            raise ValueError("The `GraphTensor` has an edge from one component to another.")
    fields["graph_features"] = concat_features(parts["graph"])[0]
    label = unpack_labels(parts["graph"]["labels"], choice.label)
    if label is not None:
        fields["graph_label"] = checks.validate_labels("label", label, len(sizes), "component")
    counts = {"node": sizes, "edge": np.bincount(graph_ids, minlength=len(sizes))}
    graphs = as_dataset(merged)._replace_fields(
        fields,
        counts,
        origins=merged.origin + np.arange(len(sizes)),
        extras=_build_extras(node_fields, starts, sizes),
        edge_cache={},
        read_options=options,
    )
    if "readout" in parts:
        labels = unpack_labels(parts["readout"]["labels"], choice.label)
        graphs = graph_tensor_readout.attach_readout(graphs, parts["readout"], labels)
        graph_tensor_readout.check_roots_receive(graphs, choice.get_receiver())
    return graphs


def _build_extras(fields: dict[str, Array], starts: Array, sizes: Array) -> dict[int, Any]:
    """Return each graph's node ids and splits, keyed by graph index."""
    ids = decode_ids(fields)
    masks = {p: fields[k].reshape(len(fields[k]), -1) for p, k in MASKS.items() if k in fields}
    split_count = min((mask.shape[1] for mask in masks.values()), default=0)
    extras = {}
    for i, rows in enumerate(map(slice, starts, starts + sizes) if masks or ID in fields else ()):
        splits = [
            {part: np.flatnonzero(mask[rows, split]) for part, mask in masks.items()}
            for split in range(split_count)
        ]
        node_ids = None if ids is None else ids[rows]
        extras[i] = {"node_ids": node_ids, "splits": splits or None, "has_targets": False}
    return extras
