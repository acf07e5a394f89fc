"""Intermediate activations of a model: embeddings and attention weights."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_sinc.batch import codec, context, tiling
from keras_sinc.batch.types import EncodedBatch, Tensor
from keras_sinc.data import GraphLoader, NeighborLoader
from keras_sinc.graph import Graph, GraphDataset, as_dataset, joining, links, pair_history
from keras_sinc.graph.dataset import add_edge_ages
from keras_sinc.graph.fields import Array
from keras_sinc.graph.hetero import wrap_graph
from keras_sinc.inference import predictions
from keras_sinc.layers import GraphLayer
from keras_sinc.layers.scalers import LabelScaler
from keras_sinc.training import keras_compat, layer_patches
from keras_sinc.training.schema_model import SchemaModel

# Takes a layer's `call` and its arguments. Returns the call's result, and the tensor to capture.
Hook = Callable[..., tuple[Any, Tensor]]
Loader = GraphLoader | NeighborLoader
LayerRef: TypeAlias = keras.Layer | str | None


def compute_embeddings(model: SchemaModel, loader: Loader, layer: LayerRef) -> Array:
    """Return the output of `layer` or, by default, the input of the last layer that has weights."""
    layers = [x for x in _inline_layers(model) if x.weights and not isinstance(x, LabelScaler)]
    layers = layers if layer is None else [_find_layer(model, layer)]
    return _capture_rows(
        model, loader, layers, _capture_input if layer is None else _capture_output
    )


def compute_attention(model: SchemaModel, loader: Loader, layer: LayerRef) -> Array:
    """Return an attention layer's weights; by default, those of the last one over edges."""
    if model._state.schema.sets is not None:
        raise ValueError("`attention` does not support a `HeteroGraph`. Use `explain`.")
    parent = model if layer is None else _find_layer(model, layer)
    layers = [parent, *keras_compat.flatten_layers(parent)]
    layers = [x for x in layers if isinstance(x, GraphLayer) and x.attention_level]
    if not layers:
        raise ValueError(f"{parent.name!r} has no attention layer.")
    layers = [x for x in layers if x.attention_level == "edge"] or layers
    return _capture_rows(model, loader, layers, _capture_attention)


def _capture_input(call: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
    return call(*args, **kwargs), args[0] if args else next(iter(kwargs.values()))


def _capture_output(call: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
    return (result := call(*args, **kwargs)), result


def _capture_attention(call: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
    result, weights = call(*args, **kwargs | {"return_attention": True})
    return ((result, weights) if kwargs.get("return_attention") else result), weights


def select_rows(graph: Graph, node_set: str) -> Graph:
    """Return a joined `graph` whose batches have the rows of `node_set`."""
    if graph.sets is None:
        raise ValueError(f"`node_set` needs a `HeteroGraph`. Received: {node_set!r}.")
    return joining.select_node_set(graph, node_set)


def add_placeholder_pairs(
    graphs: GraphDataset, is_sample: bool, edge_set: str | None
) -> GraphDataset:
    """Return `graphs` with a placeholder pair each, so that a pair-level model can run on them."""
    if "pairs" in graphs.fields:
        return graphs
    if graphs.set_schema is not None:
        graphs = graphs.map_graphs(lambda g: links.select_links(wrap_graph(g), edge_set))
    fields: dict[str, Any] = {"pairs": np.zeros((len(graphs), 2), np.int32)}
    fields["pair_history"] = np.zeros((len(graphs), len(pair_history.COLUMNS)), np.float32)
    if graphs.set_schema is not None:
        offsets = [graphs.extras[i]["sets"].get_pair_offsets() for i in range(len(graphs))]
        fields["pairs"] = np.minimum(offsets, graphs.sizes["node"][:, None] - 1).astype(np.int32)
    if is_sample or "target_times" not in graphs.fields:  # these pairs have no times to check
        graphs, fields["edge_times"] = add_edge_ages(graphs), None
    fields["targets"] = None if is_sample else graphs.fields.get("targets")
    return graphs._replace_fields(fields, {"pair": np.ones(len(graphs), int)})


def _inline_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the layers of `model`, with each nested model replaced by its layers."""
    nested = [_inline_layers(x) if isinstance(x, keras.Model) else [x] for x in model.layers]
    return [layer for layers in nested for layer in layers]


def _find_layer(model: keras.Model, layer: LayerRef) -> keras.Layer:
    layers = keras_compat.flatten_layers(model)
    for group in (model.layers, layers):
        if len(matches := [x for x in group if x is layer or x.name == layer]) == 1:
            return matches[0]
    raise ValueError(
        "`layer` must be one of the model's layers, or a unique layer name. The top-level layers "
        f"are {[x.name for x in model.layers]}. Received: {layer!r}."
    )


def _capture_rows(
    model: SchemaModel, loader: Loader, layers: list[keras.Layer], hook: Hook
) -> Array:
    """Return the tensor that `hook` captures at the last call of any of `layers`, in order."""
    row_kinds: list[Any] = []
    has_pair_targets = isinstance(loader, NeighborLoader) and loader.level == "pair"

    def run_batch(x: EncodedBatch) -> dict[str, Tensor]:
        captured: list[tuple[Tensor, Tensor]] = []

        def call_hook(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result, value = hook(call, *args, **kwargs)
            batch = context.get_batch()
            edges = batch and batch.edge_sets.get("")
            captured.append((value, edges and edges.senders))
            return result

        patches = [(layer, "call", functools.partial(call_hook, layer.call)) for layer in layers]
        with layer_patches.patch_attributes(patches):
            model(codec.drop_hops(x), training=False)
        if not captured:
            raise ValueError("The model never calls that `layer`, or has none with weights.")
        value, senders = captured[-1]
        levels = {rows.mask.shape[0]: level for level, rows in codec.decode_row_sets(x).items()}
        levels |= {} if senders is None else {senders.shape[0]: "edge"}
        values = keras.tree.flatten(value)  # of several node sets, one has the batch's rows
        value = next((y for y in values if y.shape[0] in levels), values[0])
        row_kinds[:] = [levels.get(value.shape[0])]
        if row_kinds[0] is None:
            raise ValueError(
                "`layer` must have a row per input node, edge, pair or graph; after pooling, "
                f"choose the readout. Received: rows of shape {tuple(value.shape)}."
            )
        if row_kinds[0] == "edge":
            return {"outputs": keras.ops.cast(value, "float32"), "senders": senders}
        if has_pair_targets and row_kinds[0] == "node":
            tables = value, values[-1] if senders is None else value
            ends = [keras.ops.take(y, x["pairs"][:, i], axis=0) for i, y in enumerate(tables)]
            value, row_kinds[0] = keras.ops.stack(ends, axis=1), "pair"
        return predictions.attach_ids(keras.ops.cast(value, "float32"), x)

    # `row_kinds` is filled while `run_batch` is traced, so it is cached with its program.
    compiled, kinds = model._state.activation_functions.setdefault(
        (hook, has_pair_targets, *map(id, layers)),
        (keras_compat.compile_numpy_function(run_batch, model), row_kinds),
    )
    batches = [compiled(x) for x, *_ in loader]
    if kinds[0] == "edge" and isinstance(loader, NeighborLoader):
        return _average_by_edge(loader, batches)
    results = keras.tree.map_structure(lambda *a: np.concatenate(a), *batches)
    if kinds[0] != "edge":
        return np.asarray(predictions.order_by_target(results, kinds[0], loader.graphs))
    rows = results["outputs"][results["senders"] >= 0]
    ordered = np.empty_like(rows)
    ordered[tiling.get_edge_order(loader.graphs)] = rows
    return np.asarray(ordered)


def _average_by_edge(loader: NeighborLoader, batches: list[dict[str, Array]]) -> Array:
    """Return a row per edge of the graph: its mean over the targets at its receiver, or 0."""
    graphs = loader.graphs
    totals = np.zeros((graphs.num_edges, *batches[0]["outputs"].shape[1:]), np.float32)
    counts = np.zeros(graphs.num_nodes, np.float32)
    for index, outputs in enumerate(batches):
        sample = loader.draw_sample(index)
        targets = np.asarray(sample.graph.targets)
        order = tiling.get_edge_order(as_dataset(sample.graph))
        into_target = np.isin(sample.graph.receivers[order], targets)
        rows = outputs["outputs"][outputs["senders"] >= 0]
        np.add.at(totals, sample.edge_indices[order[into_target]], rows[into_target])
        np.add.at(counts, sample.node_indices[targets], 1)
    return np.asarray((totals.T / np.maximum(counts, 1)[graphs.fields["receivers"]]).T)
