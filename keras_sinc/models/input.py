"""Symbolic graphs, for the Functional API."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np

from keras_sinc.batch.set_packing import SetPacker
from keras_sinc.batch.types import GraphDict, list_model_keys
from keras_sinc.graph import GraphDataset, Graphs, as_dataset, checks
from keras_sinc.graph.fields import get_dtype
from keras_sinc.graph.sets import SetSchema
from keras_sinc.layers import cardinalities


def GraphInput(  # noqa: N802 (named like `keras.Input`)
    node_features: int | None = None,
    edge_features: int | None = None,
    *,
    edge_weights: bool = False,
    edge_types: int = 0,
    node_categories: int = 0,
    graph_features: int = 0,
    edge_ages: bool = False,
    like: Graphs | None = None,
) -> dict[str, keras.KerasTensor]:
    """Create the symbolic input of a Functional graph model.

    Args:
        node_features: The width of `nodes`.
        edge_features: The width of `edges`.
        edge_weights: Whether the model reads `edge_weights`.
        edge_types: The number of distinct `edge_types`.
        node_categories: The number of distinct `node_categories`.
        graph_features: The width of `graph_features`.
        edge_ages: Whether the model reads the ages of timed edges, for `layers.TimeEncoding`.
        like: Graphs whose fields to declare, instead of the other arguments. For a `HeteroGraph`,
            the keys are such as `"paper.nodes"`, `"paper.graph_sizes"` and `"writes.senders"`.

    Returns:
        A dict of `KerasTensor`s: `nodes` of shape `(nodes, node_features)`, `senders` and
        `receivers` of shape `(edges,)`, `graph_sizes` (nodes per graph) of shape `(graphs,)`,
        `pairs` of shape `(pairs, 2)`, and each other requested field of `Graph`. Graphs need pairs
        only for a pair-level output.

    Example:
        >>> graph = ks.GraphInput(3, edge_features=2)
        >>> graph["edges"].shape
        (None, 2)
        >>> ks.layers.SINCConv(8)(graph["nodes"], graph).shape
        (None, 8)
    """
    if like is not None:
        if node_features is not None:
            raise ValueError("Pass `node_features` or `like`, not both.")
        return _declare_fields(as_dataset(like))
    shapes: dict[str, tuple[int, ...]]
    shapes = {"nodes": (checks.validate_count("node_features", node_features),)}
    shapes |= {"senders": (), "receivers": (), "graph_sizes": (), "pairs": (2,)}
    if width := checks.validate_count("edge_features", edge_features or 0, 0):
        shapes["edges"] = (width,)
    if width := checks.validate_count("graph_features", graph_features, 0):
        shapes["graph_features"] = (width,)
    if edge_weights:
        shapes["edge_weights"] = ()
    if edge_ages:
        shapes["edge_ages"] = ()
    counts = {"edge_types": edge_types, "node_categories": node_categories}
    shapes |= {name: () for name, count in counts.items() if checks.validate_count(name, count, 0)}

    return create_inputs(shapes, {name: count for name, count in counts.items() if count})


def _declare_fields(graphs: GraphDataset) -> dict[str, keras.KerasTensor]:
    x = graphs.fields | {"graph_sizes": np.zeros(0), "pairs": np.zeros((0, 2))}
    if graphs.set_schema is not None:
        x = SetPacker(graphs, None).gather_sets(np.arange(0)).x
    elif "edge_times" in x:
        x["edge_ages"] = x["edge_times"]
    shapes = {key: x[key].shape[1:] for key in list_model_keys(x)}
    return create_inputs(shapes, cardinalities.count_values(graphs), graphs.set_schema)


def create_inputs(
    shapes: Mapping[str, Sequence[int]], counts: Mapping[str, int], sets: SetSchema | None = None
) -> dict[str, keras.KerasTensor]:
    """Return an input for each row shape, which declares the cardinalities and the sets."""
    graph = {
        k: keras.Input(shapes[k], dtype=get_dtype(k), name=k.replace("/", "_")) for k in shapes
    }
    declare_metadata(graph, counts, sets)
    return graph


def declare_metadata(graph: GraphDict, counts: Mapping[str, int], sets: SetSchema | None) -> None:
    """Attach to the symbolic inputs what their shapes do not say."""
    for name in counts.keys() & graph.keys():
        graph[name].num_values = int(counts[name])
    if sets is not None:
        graph["pairs"].set_schema = sets
