"""Execution on a sample with one block per hop: a layer computes only rows that later ones read.

A sample's nodes are in breadth-first order, so the nodes within k hops of a target are a prefix.
"""

from typing import Any, cast

import keras
from keras import ops

from keras_sinc.batch import codec
from keras_sinc.batch.context import BatchContext, get_context
from keras_sinc.batch.graph_batch import BatchedEdgeSet, FullDegrees, GraphBatch
from keras_sinc.batch.types import EDGE_FIELDS, NODE_FIELDS, GraphDict, Tensor
from keras_sinc.layers.graph_layer import GraphLayer
from keras_sinc.layers.pair_score import PairScore
from keras_sinc.ops.adjacency import split_inputs
from keras_sinc.ops.edge_lookup import get_edge_set


class HopTrimmer:
    """Calls row-wise operations and convolutions on the rows of the hops that are still needed.

    Args:
        active: The context of a sample.
        graph: The model's inputs.
        hop_count: The model's receptive field, at most the sample's.
    """

    def __init__(self, active: BatchContext, graph: GraphDict, hop_count: int) -> None:
        batch = cast(GraphBatch, active.batch)
        masks = [*(hop.node_mask for hop in batch.hops), batch.row_sets["node"].graph_indices]
        self._hop_count = hop_count
        self._row_counts = [ops.shape(mask)[0] for mask in masks]
        # By `id`, the hop of each tensor with a row per node, and the tensor, to keep it alive.
        inputs = [graph[name] for name in NODE_FIELDS if name in graph]
        self._hops = {id(x): (len(batch.hops), x) for x in inputs}

    def __call__(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        """Return `operation(*args, **kwargs)` for as many rows as all its arguments have."""
        is_conv = isinstance(operation, GraphLayer)
        graph = (kwargs.pop("graph") if "graph" in kwargs else args[1]) if is_conv else None
        args = args[:1] if is_conv else args
        leaves = keras.tree.flatten((args, kwargs))
        if not (hops := [self._hops[id(x)][0] for x in leaves if id(x) in self._hops]):
            return operation(*args, *[graph] * is_conv, **kwargs)
        hop = min(self._hop_count, *hops)
        trimmed = {id(x): self._trim(x, hop) for x in leaves if id(x) in self._hops}
        args, kwargs = keras.tree.map_structure(lambda x: trimmed.get(id(x), x), (args, kwargs))
        if is_conv:
            x = kwargs.pop("x") if "x" in kwargs else args[0]
            outputs, hop = self._call_conv(operation, x, graph, hop, kwargs), hop - operation.hops
        else:
            outputs = operation(*args, **kwargs)
        if not isinstance(operation, PairScore):
            self._hops[id(outputs)] = hop, outputs
        return outputs

    def restore_rows(self, x: Tensor) -> Tensor:
        """Return `x`, padded with zeros to a row per node of the sample if it was trimmed."""
        if id(x) not in self._hops:
            return x
        padding = (0, self._row_counts[-1] - ops.shape(x)[0])
        return ops.pad(x, [padding] + [(0, 0)] * (len(x.shape) - 1))

    def _trim(self, x: Tensor, hop: int) -> Tensor:
        return x if self._hops[id(x)][0] == hop else x[: self._row_counts[hop]]

    def _call_conv(self, conv: GraphLayer, x: Any, graph: Any, hop: int, kwargs: Any) -> Tensor:
        if not conv.hops:
            return conv(x, graph, **kwargs)
        sender_count = receiver_count = self._row_counts[hop]
        if conv.supports_bipartite and conv.hops == 1:
            (sender_x, receiver_x), receiver_count = split_inputs(x), self._row_counts[hop - 1]
            x = sender_x, receiver_x[:receiver_count]
        edges = get_edge_set(graph, self._row_counts[-1], self._row_counts[-1])
        block = cut_block(graph, edges, hop - 1, sender_count, receiver_count)
        return conv(x, block, **kwargs)[: self._row_counts[hop - conv.hops]]


def cut_block(
    graph: GraphDict, edges: BatchedEdgeSet, hop: int, sender_count: Tensor, receiver_count: Tensor
) -> GraphDict:
    """Return `graph` with only the `edges` into the nodes within `hop` hops of a target."""
    (node_mask, tile_mask), full = edges.hops[hop], cast(FullDegrees, edges.full_degrees)
    node_count, tile_count = ops.shape(node_mask)[0], ops.shape(tile_mask)[0]
    width = edges.by_receiver.width
    owners = ops.where(tile_mask, ops.ravel(edges.by_receiver.owners)[:tile_count], 0)
    neighbors = ops.reshape(edges.by_receiver.neighbors, (-1, width))[:tile_count]
    neighbors = ops.where(tile_mask[:, None], neighbors, -1)
    tiles = codec.split_into_blocks(owners, neighbors, receiver_count, ops)
    if hop == len(edges.hops) - 1:  # the outermost block has all of the sample's tiles
        tiles = edges.by_receiver._replace(owner_count=receiver_count, cache={})
    in_degrees = ops.where(node_mask, edges.in_degrees[:node_count], 0)
    in_degrees = ops.pad(in_degrees, [(0, receiver_count - node_count)])

    fields = {name: graph[name][: tile_count * width] for name in EDGE_FIELDS if name in graph}
    fields |= codec.list_edges(tiles, ops)
    counts = receiver_count, sender_count, sender_count
    full = FullDegrees(*(x if x is None else x[:n] for x, n in zip(full, counts, strict=True)))
    weights = fields.get("edge_weights") if graph.get("edge_weights") is edges.weights else None
    endpoints, degrees = (fields["senders"], fields["receivers"]), (in_degrees, full.out_degrees)
    block = BatchedEdgeSet(*endpoints, tiles, None, *degrees, full, weights)
    cast(BatchContext, get_context()).hop_blocks.append(block)
    return {**graph, **fields}


def trim_receivers(x: Any, graph: GraphDict, hop: int) -> tuple[Any, GraphDict]:
    """Return a convolution's arguments for only the receivers within `hop` hops of a target."""
    sender_x, receiver_x = split_inputs(x)
    edges = get_edge_set(graph, ops.shape(sender_x)[0], ops.shape(receiver_x)[0])
    if hop >= len(edges.hops):
        return x, graph
    counts = ops.shape(sender_x)[0], ops.shape(edges.hops[hop].node_mask)[0]
    return (sender_x, receiver_x[: counts[1]]), cut_block(graph, edges, hop, *counts)
