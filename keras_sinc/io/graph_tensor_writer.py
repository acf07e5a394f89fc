"""Conversion of graphs to the `GraphTensor` of TensorFlow GNN."""

import os
from typing import Any

import numpy as np

from keras_sinc.graph import GraphDataset, Graphs, as_dataset, checks
from keras_sinc.graph.fields import LABEL_FIELDS, Array, Level
from keras_sinc.io import graph_tensor_sets
from keras_sinc.io.graph_tensor_parts import (
    EDGE_FIELDS,
    HIDDEN_STATE,
    ID,
    MASKS,
    encode_ids,
    encode_labels,
)


def to_graph_tensor(graphs: Graphs, *, node_set: str = "nodes", edge_set: str = "edges") -> Any:
    """Convert graphs to a scalar `GraphTensor` with one component per graph.

    Features become `hidden_state`, labels `label` (or `label/KEY`) and node ids `#id`. Each edge
    type becomes an edge set. Feature and class names are dropped. `from_graph_tensor` is the
    inverse.

    Args:
        graphs: A `Graph`, a list of them or a `GraphDataset`, without targets or pairs; or
            `HeteroGraph`s, whose sets keep their names, and whose targets become `_readout`.
        node_set: The name of the node set.
        edge_set: The name of the edge set, or the name prefix for unnamed edge types.

    Returns:
        A `tfgnn.GraphTensor` of rank 0, whose node features have shape `(total nodes, F)`.

    Example:
        >>> tensor = ks.io.to_graph_tensor(ks.Graph(np.eye(2), [0], [1]))  # doctest: +SKIP
        >>> tensor.node_sets["nodes"]["hidden_state"].shape  # doctest: +SKIP
        TensorShape([2, 2])
    """
    tfgnn, dataset = _import_tfgnn(), as_dataset(graphs)
    if dataset.set_schema is not None:
        return graph_tensor_sets.write_sets(tfgnn, dataset)
    fields = dict(dataset.fields)
    for name in {"targets", "pairs"} & set(fields):
        raise ValueError(f"A `GraphTensor` cannot store `{name}`. Convert before `with_{name}`.")
    if "edge_times" in fields and fields["edge_times"].dtype.kind == "M":
        fields["edge_times"] = fields["edge_times"].astype(np.int64)

    def get_features(state: str, *others: str, level: Level | None = None) -> dict[str, Array]:
        arrays = {
            HIDDEN_STATE if n == state else n: fields[n] for n in (state, *others) if n in fields
        }
        return arrays | encode_labels(fields.get(LABEL_FIELDS[level]) if level else None)

    graph_ids = np.repeat(np.arange(len(dataset)), dataset.sizes["edge"])
    indices = [dataset.joined_indices(name) for name in ("senders", "receivers")]
    edge_sets = {
        name: tfgnn.EdgeSet.from_fields(
            features={key: a[rows] for key, a in get_features("edges", *EDGE_FIELDS).items()},
            sizes=np.bincount(graph_ids[rows], minlength=len(dataset)).astype(np.int32),
            adjacency=tfgnn.Adjacency.from_indices(*((node_set, index[rows]) for index in indices)),
        )
        for name, rows in _group_edges(dataset, edge_set).items()
    }
    features = get_features("nodes", "node_categories", level="node") | _encode_extras(dataset)
    sizes = dataset.sizes["node"].astype(np.int32)
    nodes = tfgnn.NodeSet.from_fields(features=features, sizes=sizes)
    features = get_features("graph_features", level="graph")
    context = tfgnn.Context.from_fields(features=features, sizes=np.ones_like(sizes))
    return tfgnn.GraphTensor.from_pieces(context, {node_set: nodes}, edge_sets)


def _group_edges(graphs: GraphDataset, prefix: str) -> dict[str, Any]:
    types = graphs.fields.get("edge_types")
    if types is None:
        return {prefix: slice(None)}
    count = max(int(types.max(initial=0)) + 1, 2)  # a single edge set would be read as untyped
    names = graphs.edge_type_names or [f"{prefix}_{i:0{len(str(count))}}" for i in range(count)]
    return {name: types == i for i, name in enumerate(names)}


def _encode_extras(graphs: GraphDataset) -> dict[str, Array]:
    """Return the node ids, if every graph has them, and the splits as masks."""
    features = {}
    ids = [extra["node_ids"] for extra in graphs.extras.values() if extra["node_ids"] is not None]
    if len(ids) == len(graphs):
        features[ID] = encode_ids(ids)
    split_count = max((len(extra["splits"] or ()) for extra in graphs.extras.values()), default=0)
    for i, extra in graphs.extras.items():
        for column, split in enumerate(extra["splits"] or ()):
            for part, nodes in split.items():
                key = MASKS[checks.validate_choice("splits", part, MASKS)]
                if key not in features:
                    features[key] = np.zeros((graphs.num_nodes, split_count), bool)
                features[key][graphs.starts["node"][i] + nodes, column] = True
    return features


def _import_tfgnn() -> Any:
    """Import TF-GNN, which requires `tf.keras` to resolve to Keras 2."""
    variable = "TF_USE_LEGACY_KERAS"
    was_unset = variable not in os.environ
    os.environ.setdefault(variable, "1")
    try:
        import tensorflow_gnn
    except ImportError as error:
        raise ImportError(
            f'Importing TF-GNN failed: {error}\nInstall "keras-sinc[tfgnn]", and set {variable}=1 '
            "before the first use of `tf.keras`."
        ) from error
    finally:
        if was_unset:
            del os.environ[variable]
    return tensorflow_gnn
