"""Conversion of PyTorch Geometric's `HeteroData` to heterogeneous graphs."""

from collections import Counter
from typing import Any

from keras_sinc.graph import EdgeSet, HeteroGraph, NodeSet
from keras_sinc.io import pyg_stores, set_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.pyg_stores import FeatureEncoder, get_array, mark_unlabelled
from keras_sinc.io.set_options import SetReference


def convert_hetero_data(
    items: list[Any], keys: list[str] | None, like: Reference
) -> list[HeteroGraph]:
    """Return a graph per item. `keys` are the attributes of the node features, where present."""
    first = items[0]
    if any(item.metadata() != first.metadata() for item in items):
        raise ValueError("All items of `data` must have the same node types and edge types.")
    counts = Counter(relation for _, relation, _ in first.edge_types)
    names = {x: x[1] if counts[x[1]] == 1 else "__".join(x) for x in first.edge_types}
    keys = keys or set_options.get_options(like).get("pyg", {}).get("features")

    def make_encoder(key: Any, name: str, kind: str, attributes: list[str]) -> FeatureEncoder:
        stores, reference = [x[key] for x in items], set_options.get_reference(like, kind, name)
        return FeatureEncoder(
            stores, [x for x in attributes if x in stores[0]], reference, "feature_names"
        )

    node_encoders = {k: make_encoder(k, k, "node_sets", keys or ["x"]) for k in first.node_types}
    edge_encoders = {v: make_encoder(k, v, "edge_sets", ["edge_attr"]) for k, v in names.items()}
    references = [
        {name: SetReference({}, encoder.names) for name, encoder in encoders.items()}
        for encoders in (node_encoders, edge_encoders)
    ]
    graphs = []
    for item in items:
        node_sets = {k: _convert_nodes(item[k], encoder) for k, encoder in node_encoders.items()}
        edge_sets = {v: _convert_edges(item[k], k, edge_encoders[v]) for k, v in names.items()}
        label = get_array(item.stores[0], "y")  # the store of graph-level attributes
        label = label[0] if label is not None and label.shape[:1] == (1,) else label
        graph = HeteroGraph(node_sets, edge_sets, graph_label=label)
        supervised = [key for key in names if "edge_label_index" in item[key]]
        if len(supervised) > 1:
            raise ValueError(f"One edge type may have `edge_label_index`. Received: {supervised}.")
        for key in supervised:
            labels, times = (get_array(item[key], x) for x in ("edge_label", "edge_label_time"))
            options = {"edge_set": names[key], "times": times, "hide_edges": False}
            graph = graph.with_pairs(get_array(item[key], "edge_label_index").T, labels, **options)
        graphs.append(
            set_options.record_options(
                graph, references[0], references[1], like, pyg={"features": keys}
            )
        )
    return graphs


def _convert_nodes(store: Any, encoder: FeatureEncoder) -> NodeSet:
    count, labels = int(store.num_nodes or 0), get_array(store, "y")
    return NodeSet(
        encoder.encode(store),
        count=count,
        labels=None if labels is None else mark_unlabelled(labels, None),
        ids=get_array(store, "n_id"),
        times=get_array(store, "time"),
        splits=pyg_stores.read_splits(store, count),
        feature_names=encoder.names,
    )


def _convert_edges(store: Any, key: tuple[str, str, str], encoder: FeatureEncoder) -> EdgeSet:
    times = get_array(store, "edge_time" if "edge_time" in store else "time")
    return EdgeSet(
        key[0],
        key[2],
        *pyg_stores.get_edge_index(store),
        features=encoder.encode(store),
        weights=get_array(store, "edge_weight"),
        times=times,
        labels=None if "edge_label_index" in store else get_array(store, "edge_label"),
        feature_names=encoder.names,
    )
