"""Conversion of PyTorch Geometric data to graphs."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_sinc.graph import Graph, GraphDataset, checks
from keras_sinc.graph.fields import LEVELS, Array, Level
from keras_sinc.io import encoding, pyg_sets, read_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.pyg_stores import (
    FeatureEncoder,
    get_array,
    get_edge_index,
    is_temporal,
    mark_unlabelled,
    read_splits,
)
from keras_sinc.io.tabular.roles import as_list

_FIELD_KEYS = {
    "edge_weights": "edge_weight",
    "edge_types": "edge_type",
    "edge_times": "edge_time",
    "node_categories": "node_type",
    "node_ids": "n_id",
}


def from_pyg(
    data: Any,
    *,
    features: str | Sequence[str] | None = None,
    level: Level | None = None,
    like: Reference = None,
) -> Any:
    """Convert PyTorch Geometric data to a graph or a dataset.

    Reads `x`, `pos`, `edge_index`, `edge_attr`, `edge_weight`, `edge_type`, `edge_time`,
    `node_type`, `n_id` and `y`. `train_mask`, `val_mask` and `test_mask` become `splits`.
    `edge_label_index`, or a label per edge, becomes pairs. Integer features are one-hot encoded as
    categories. The edges are unchanged.

    Args:
        data: A `Data`, `TemporalData` or `HeteroData`, or a `Batch`, dataset or list of them. An
            edge set is named by its relation or, if that repeats, as `source__relation__target`.
        features: The attributes to concatenate into the node features `(N, F)`. Defaults to `x`,
            or to `pos` if there is no `x`.
        level: Whether `y` labels each `"node"`, each edge (`"pair"`) or the `"graph"`. By
            default, it is inferred from the length of `y`.
        like: Reference data or a trained model whose categories and options to use.

    Returns:
        A `Graph` or a `HeteroGraph` for one object, and otherwise a `GraphDataset`.

    Example:
        >>> import torch  # doctest: +SKIP
        >>> from torch_geometric.data import Data  # doctest: +SKIP
        >>> data = Data(x=torch.eye(2), edge_index=torch.tensor([[0], [1]]))  # doctest: +SKIP
        >>> ks.io.from_pyg(data).nodes.shape  # doctest: +SKIP
        (2, 2)
    """
    if hasattr(data, "to_data_list") and not is_temporal(data):
        data = data.to_data_list()
    is_single = hasattr(data, "stores") or not isinstance(data, Iterable)
    items = [data] if is_single else list(data)
    for item in items:
        if not hasattr(item, "stores"):
            raise TypeError(f"`data` must be PyG `Data` objects. Received: {type(item).__name__}.")
    if not items:
        raise ValueError("`data` is empty, but a dataset needs at least one graph.")
    if hasattr(items[0], "to_homogeneous"):
        converted = pyg_sets.convert_hetero_data(items, as_list(features), like)
        return converted[0] if is_single else GraphDataset(converted)
    options = dict(read_options.get_options(like).get("pyg", {}))
    options |= {} if features is None else {"features": as_list(features)}
    options |= {} if level is None else {"level": level}
    level = checks.validate_choice("level", options.get("level") or _infer_level(items), LEVELS)
    keys = options.get("features", [key for key in ("x", "pos") if key in items[0]][:1])
    edge_keys = ["edge_attr"] * any(get_array(item, "edge_attr") is not None for item in items)
    node_encoder = FeatureEncoder(items, keys, like, "feature_names")
    edge_encoder = FeatureEncoder(items, edge_keys, like, "edge_feature_names")
    directed = read_options.get_options(like).get("directed")
    graphs = []
    for i, item in enumerate(items):
        try:
            fields = {"edges": edge_encoder.encode(item), "edge_feature_names": edge_encoder.names}
            fields |= {"nodes": node_encoder.encode(item), "feature_names": node_encoder.names}
            graph = _convert_data(item, fields, level)._with_read_options(pyg=options)
        except ValueError as error:
            raise ValueError(f"In `data{'' if is_single else [i]}`: {error}") from None
        graphs.append(read_options.apply_direction(graph, directed, default=True))
    return graphs[0] if is_single else GraphDataset(graphs)


def _infer_level(items: list[Any]) -> Level:
    """Infer the label level from the length of `y`."""
    if is_temporal(items[0]):
        return "pair"
    labelled = [item for item in items if "y" in item]
    for level in LEVELS[:2]:
        get_count = _count_nodes if level == "node" else operator.attrgetter("num_edges")
        is_match = all(np.shape(get_array(i, "y"))[:1] == (get_count(i),) for i in labelled)
        if is_match and any(get_count(item) > 1 for item in items):
            return level
    return "graph"


def _count_nodes(data: Any) -> int:
    return int(data.num_nodes or 0)


def _convert_data(data: Any, fields: dict[str, Any], level: Level) -> Graph:
    node_count, edge_index = _count_nodes(data), get_edge_index(data)
    if fields["nodes"] is None:
        fields |= encoding.make_constant_nodes(node_count)
    fields |= {field: get_array(data, key) for field, key in _FIELD_KEYS.items()}
    if "edge_time" not in data and "time" in data and data.is_edge_attr("time"):
        fields["edge_times"] = get_array(data, "time")
    y = get_array(data, "y")
    if y is not None and level == "node":
        fields["node_labels"] = mark_unlabelled(y, fields["node_categories"])
    elif y is not None and level == "graph":
        if y.shape[:1] not in ((), (1,)) and y.ndim > 1:
            raise ValueError(f"`y` needs one row, or one per node or edge. Received: {y.shape}.")
        fields["graph_label"] = y[0] if y.shape[:1] == (1,) else y
    splits = read_splits(data, node_count)
    graph = Graph(senders=edge_index[0], receivers=edge_index[1], splits=splits, **fields)
    return _attach_pairs(graph, data, y if level == "pair" else None)


def _attach_pairs(graph: Graph, data: Any, y: Array | None) -> Graph:
    """Return `graph` with the pairs that `data` labels, if any."""
    labels, times = get_array(data, "edge_label"), get_array(data, "edge_label_time")
    pairs, types = get_array(data, "edge_label_index"), None
    if "pos_edge_label_index" in data:
        parts = [get_array(data, f"{sign}_edge_label_index") for sign in ("pos", "neg")]
        parts = [part for part in parts if part is not None]
        pairs = np.hstack(parts)
        labels = (np.arange(pairs.shape[1]) < parts[0].shape[1]).astype(np.int32)
    elif pairs is None:
        if labels is None and y is None:
            return graph
        pairs, labels = np.stack([graph.senders, graph.receivers]), labels if y is None else y
        times, types = graph.edge_times, graph.edge_types
    if labels is not None:
        if len(labels) != pairs.shape[1]:
            raise ValueError(
                f"`edge_label` or `y` must have {pairs.shape[1]} rows, one per pair. Call "
                "`to_homogeneous()` before splitting the links, or use `split_links`. Received: "
                f"{len(labels)}."
            )
        labels = mark_unlabelled(labels, types)
    return graph.with_pairs(pairs.T, labels, times=times, hide_edges=False)
