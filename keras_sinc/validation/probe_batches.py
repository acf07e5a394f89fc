"""The small batches on which a model is probed."""

from typing import Any

import numpy as np

from keras_sinc.batch.types import EncodedBatch, list_model_keys, select_prefix
from keras_sinc.data import GraphLoader
from keras_sinc.graph import EdgeSet, Graph, NodeSet, joining
from keras_sinc.graph.fields import ROW_KINDS, Array
from keras_sinc.graph.sets import SetLayout, SetSchema
from keras_sinc.training.schema_model import SchemaModel

# Node, edge and pair counts of three graphs. All totals differ, so a row count identifies a level.
_GRAPH_SIZES = ((5, 9, 2), (3, 3, 1), (6, 12, 2))
ROW_COUNTS = {"node": 14, "edge": 24, "pair": 5, "graph": 3}
_OTHER_SET_SIZE = 3  # per graph, in each node set that has no outputs


def make_batches(model: SchemaModel, x: EncodedBatch) -> list[EncodedBatch]:
    """Return the probe batch, unpadded and padded: three small graphs with values from `x`."""
    rng, sets, graphs = np.random.default_rng(0), model._state.schema.sets, []
    x = {key: x[key] for key in list_model_keys(x) if key != "pair_history" or len(x["pairs"])}
    for nodes, edges, pairs in _GRAPH_SIZES:
        counts = {"node": nodes, "edge": edges, "pair": pairs, "graph": 1}
        fields = _sample_fields(select_prefix(x, ""), counts, rng)
        if "graph_features" in fields:
            fields["graph_features"] = fields["graph_features"][0]
        if sets is None:
            graph = Graph(fields["nodes"], *_sample_edges(nodes, nodes, edges, rng))
            ranges = [slice(0, nodes)] * 2
        else:
            graph = _make_joined_graph(sets, x, counts, rng)
            ends = sets.edge_sets[sets.edge_set] if sets.edge_set else [sets.output_set] * 2
            ranges = [graph.sets.ranges[name] for name in ends]
        if len(x.get("pairs", ())):
            columns = [rng.integers(rows.start, rows.stop, pairs, np.int32) for rows in ranges]
            fields["pairs"] = np.column_stack(columns)
        graphs.append(graph._with_fields(fields))
    return [GraphLoader(graphs, len(graphs), pad=pad)[0][0] for pad in (False, True)]


def _sample_fields(x: EncodedBatch, counts: dict[str, int], rng: Any) -> dict[str, Any]:
    """Return random rows of each field of `x` that holds no node indices."""

    def sample_rows(name: str) -> Array:
        values, count = np.asarray(x[name]), counts[ROW_KINDS[name]]
        if name == "edge_weights" or not len(values):
            return np.ones((count, *values.shape[1:]), values.dtype)
        return np.asarray(values[rng.integers(len(values), size=count)])

    indices = ("senders", "receivers", "pairs", "graph_sizes")
    return {name: sample_rows(name) for name in x if name not in indices}


def _sample_edges(source_count: int, target_count: int, count: int, rng: Any) -> list[Array]:
    # Every node receives an edge, since a custom mean may divide by the in-degree.
    return [rng.integers(source_count, size=count), np.arange(count) % target_count]


def _make_joined_graph(sets: SetSchema, x: EncodedBatch, counts: dict[str, int], rng: Any) -> Graph:
    node_sets, edge_sets, embedding_rows = {}, {}, []
    sizes = {k: counts["node"] if k == sets.output_set else _OTHER_SET_SIZE for k in sets.node_sets}
    for name, size in sizes.items():
        fields = _sample_fields(select_prefix(x, name), counts | {"node": size}, rng)
        node_sets[name] = NodeSet(fields["nodes"])
        embedding_rows += [fields["embedding_rows"]] if "embedding_rows" in fields else []
    for name, (source, target) in sets.edge_sets.items():
        fields = _sample_fields(select_prefix(x, name), counts, rng)
        edge_sets[name] = EdgeSet(
            source,
            target,
            *_sample_edges(sizes[source], sizes[target], counts["edge"], rng),
            features=fields.get("edges"),
            weights=fields.get("edge_weights"),
            times=fields.get("edge_ages"),
        )
    graph = joining.join_sets(SetLayout(node_sets, edge_sets, sets.node_set, sets.edge_set))
    rows = np.concatenate(embedding_rows) if embedding_rows else None
    return graph._with_fields({"embedding_rows": rows})
