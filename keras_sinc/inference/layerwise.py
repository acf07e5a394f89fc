"""Layer-wise inference: `GNN.predict` on a large graph, by block and by chunk of nodes."""

import functools
from collections.abc import Callable
from typing import cast

import keras
import numpy as np

from keras_sinc.batch import codec, context
from keras_sinc.batch.context import BatchContext
from keras_sinc.batch.padder import Padder
from keras_sinc.batch.types import EncodedBatch, GraphDict, Tensor
from keras_sinc.data.edge_index import EdgeIndex
from keras_sinc.data.prefetch import Prefetcher
from keras_sinc.data.sampler import Sampler
from keras_sinc.graph import Graph, GraphDataset, as_dataset
from keras_sinc.graph.dataset import add_edge_ages
from keras_sinc.graph.fields import Array, Level
from keras_sinc.layers import GraphLayer, GraphNorm
from keras_sinc.layers.hop_trimming import HopTrimmer
from keras_sinc.training.data_adapter import DataAdapter
from keras_sinc.training.keras_compat import compile_numpy_function
from keras_sinc.training.schema_model import SchemaModel
from keras_sinc.validation.receptive_field import is_trimmable

MAX_FULL_GRAPH_SIZE = 2**26  # feature elements plus edges, up to which one forward pass is used
CHUNK_SIZE = 2**22  # elements that one step reads; larger buffers would page-fault at every step

Stage = Callable[[GraphDict], Tensor]


def is_applicable(gnn: SchemaModel, graphs: GraphDataset) -> bool:
    """Return whether `graphs` is one large graph, and each block of `gnn` reads at most one hop."""
    if graphs.set_schema is not None or gnn._state.schema.sets is not None:
        return False
    width = max(gnn.encoder.units, graphs.fields["nodes"].shape[1])
    is_large = graphs.num_nodes * width + graphs.num_edges > MAX_FULL_GRAPH_SIZE
    is_local = all(
        isinstance(x.conv, GraphLayer) and x.hops < 2 and not isinstance(x.norm, GraphNorm)
        for x in gnn.blocks
    )
    return len(graphs) == 1 and is_large and is_local


def predict_layerwise(gnn: SchemaModel, graphs: GraphDataset, verbose: int | str) -> Array:
    """Return the outputs for the graph's targets. The host stores two feature rows per node."""
    graph = add_edge_ages(graphs)[0]
    level = cast(Level, gnn.level)
    sampler = Sampler(_replace_fields(graph), level)
    sample = sampler.sample_subgraph(np.arange(1), [1], np.random.default_rng(0))
    subgraph = sample.graph._with_fields({"nodes": graph.nodes[sample.node_indices]})
    first_x = Padder(None, gnn._get_fields())(as_dataset(subgraph))[0]
    gnn._validate_data(DataAdapter(None, first_x, graphs=graphs), "predict")

    masks = [np.zeros(graph.num_nodes, bool)]  # the nodes that each stage must compute
    targets = {"node": graph.targets, "pair": graph.pairs}.get(level)
    masks[0][slice(None) if targets is None else targets] = True
    for _ in gnn.blocks:
        masks.insert(0, masks[0].copy())
        masks[0][graph.senders[masks[1][graph.receivers]]] = True

    total = sum(np.count_nonzero(mask) for mask in masks)
    progress = keras.utils.Progbar(
        total, verbose=1 if verbose == "auto" else verbose, unit_name="row"
    )

    def run_stage(stage: Stage, features: Array, mask: Array, fanouts: list[int]) -> Array:
        targets = np.flatnonzero(mask).astype(np.int32)
        inputs = _replace_fields(graph, nodes=features, targets=targets, pairs=None)
        outputs = np.zeros((len(mask), gnn.encoder.units), np.float32)
        return _run_in_chunks(gnn, stage, inputs, fanouts, outputs, progress.add)

    def call_block(block: GraphLayer, x: GraphDict) -> Tensor:
        x = {**gnn._encode_edge_features(x), "nodes": keras.ops.cast(x["nodes"], gnn.compute_dtype)}
        if not is_trimmable(block.conv):
            return block(x["nodes"], x)
        return HopTrimmer(cast(BatchContext, context.get_context()), x, 1)(block, x["nodes"], x)

    def call_head(x: GraphDict) -> Tensor:
        return gnn._decode_outputs(keras.ops.cast(x["nodes"], gnn.compute_dtype), x)

    h = run_stage(gnn._encode_nodes, graph.nodes, masks[0], [])
    for block, mask in zip(gnn.blocks, masks[1:], strict=True):
        h = run_stage(functools.partial(call_block, block), h, mask, [-1])
    if level != "graph":
        return _run_in_chunks(gnn, call_head, _replace_fields(graph, nodes=h), [])
    x = {"nodes": h}
    if graph.graph_features is not None and "graph_features" in gnn._get_fields():
        x["graph_features"] = graph.graph_features[None]
    return np.asarray(compile_numpy_function(call_head)(x))


def _replace_fields(graph: Graph, **fields: Array | None) -> Graph:
    """Return `graph` with these `fields`, and without its targets' labels, weights and times."""
    unused = ("node_labels", "pair_labels", "target_weights", "target_times", "pair_times")
    return graph._from_validated(vars(graph) | dict.fromkeys(unused) | fields)


def _run_in_chunks(
    gnn: SchemaModel,
    stage: Stage,
    graph: Graph,
    fanouts: list[int],
    out: Array | None = None,
    on_rows: Callable[[int], None] = lambda _: None,
) -> Array:
    """Return a row of `stage` per target, or `out`, a row per node, with the targets' rows set."""
    level: Level = "pair" if gnn.level == "pair" and out is None else "node"
    sampler, fields = Sampler(graph, level), gnn._get_fields()
    row_counts = np.full(sampler.target_count, 2 if level == "pair" else 1)
    if fanouts:
        row_counts += EdgeIndex.from_graph(graph, "receivers").get_degrees(
            np.asarray(graph.targets)
        )
    width = max(gnn.encoder.units, graph.nodes.shape[1])
    ends = np.flatnonzero(np.diff(np.cumsum(row_counts) // max(CHUNK_SIZE // width, 1))) + 1
    chunks = np.split(np.arange(sampler.target_count), ends)
    pad, capacity, rng = Padder(None, fields), max(map(len, chunks)), np.random.default_rng(0)

    def make_batch(index: int) -> EncodedBatch:
        return sampler.sample_subgraph(chunks[index], fanouts, rng).to_batch(pad, index, capacity)[
            0
        ]

    def run_batch(x: EncodedBatch) -> Tensor:
        with context.open_batch(x) as active:
            outputs = stage({name: active.fields[name] for name in fields if name in active.fields})
        if level == "node":
            rows = codec.decode_row_sets(x)["node"].target_rows
            outputs = keras.ops.take(outputs, keras.ops.maximum(rows, 0), axis=0)
        return outputs if out is None else keras.ops.cast(outputs, "float32")

    compiled, prefetcher, parts = compile_numpy_function(run_batch, gnn), Prefetcher(), []
    for i, chunk in enumerate(chunks):
        outputs = compiled(prefetcher.get_result(make_batch, range(len(chunks))[i : i + 2]))[
            : len(chunk)
        ]
        on_rows(len(chunk))
        if out is None:
            parts.append(outputs)
        else:
            out[np.asarray(graph.targets)[chunk]] = outputs
    return np.concatenate(parts) if out is None else out
