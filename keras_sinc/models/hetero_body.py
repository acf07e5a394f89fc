"""The encoders and blocks that `GNN` builds for heterogeneous graphs."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph.fields import join_key, split_key
from keras_sinc.graph.sets import SetSchema
from keras_sinc.layers import GraphLayer, HeteroConv, TimeEncoding
from keras_sinc.layers.dropout import HashedDropout
from keras_sinc.layers.graph_layer import Shape
from keras_sinc.layers.hetero_layer import NodeTensors, pad_empty_sets, select_edge_set
from keras_sinc.layers.scalers import Standardize
from keras_sinc.models.blocks import Block, EdgeFeatureConv, normalize_rows
from keras_sinc.models.node_defaults import MIN_DROPOUT_WIDTH
from keras_sinc.validation.receptive_field import is_local


class HeteroBlock(GraphLayer):
    """A `Block` for the node sets `outputs`, with a copy of `template`'s convolution per edge set.

    Its smoothing averages a node and the mean of each edge set into it.
    """

    def __init__(
        self, template: Block, schema: SetSchema, outputs: Collection[str], **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        options: dict[str, Any] = {"edge_sets": schema.edge_sets, "dtype": self.dtype_policy}
        self.conv = HeteroConv(template.conv, outputs=sorted(outputs), name="conv", **options)
        self.edge_conv: HeteroConv | None = None
        self._targets = tuple(sorted({target for _, target in self.conv.edge_sets.values()}))
        norm, self._outputs = template.norm, tuple(sorted(outputs))
        configs = (norm.get_config() | {"name": f"norm_{i}"} for i in range(len(self._targets)))
        self.norms = [type(norm).from_config(config) for config in configs]
        self.dropout = HashedDropout(template.dropout.rate, dtype=self.dtype_policy)
        self.smoothing, self.reads = template.smoothing, template.reads

    def build(self, h_shape: dict[str, Shape], graph_shape: dict[str, Shape]) -> None:
        """Create the weights."""
        self.conv.build(h_shape, graph_shape)
        ends, shape = self.conv.edge_sets, next(iter(h_shape.values()))
        names = [name for name in ends if join_key(name, "edges") in graph_shape]
        if names and "edges" not in self.reads:
            edge_sets = {name: ends[name] for name in names}
            conv = EdgeFeatureConv(shape[1] or 0, dtype=self.dtype_policy)
            self.edge_conv = HeteroConv(
                conv, edge_sets=edge_sets, name="edge_conv", dtype=self.dtype_policy
            )
            self.edge_conv.build(h_shape, graph_shape)
        for norm in self.norms:
            norm.build(shape)

    def call(self, h: NodeTensors, graph: GraphDict, training: bool | None = None) -> NodeTensors:
        """Return the updated features of the node sets `outputs`."""
        updates, outputs = self.conv(h, graph), {name: h[name] for name in self._outputs}
        if self.edge_conv is not None:
            terms = self.edge_conv(h, graph)
            for name in {target for _, target in self.edge_conv.edge_sets.values()}:
                updates[name] = updates[name] + terms[name]
        means = self._average_relations(h, graph) if self.smoothing else {}
        for name, norm in zip(self._targets, self.norms, strict=True):
            view, skip = ops.select_set(graph, name), h[name]
            update = normalize_rows(norm, updates[name], view, _mask_real_rows, training)
            if self.smoothing:
                skip = (1 - self.smoothing) * skip + self.smoothing * means[name]
            outputs[name] = skip + self.dropout(keras.ops.relu(update), training=training)
        return outputs

    def _average_relations(self, h: NodeTensors, graph: GraphDict) -> NodeTensors:
        h, trim = pad_empty_sets(h)
        totals, counts = dict(h), dict.fromkeys(h, 1.0)
        for name, (source, target) in self.conv.edge_sets.items():
            x, view = (h[source], h[target]), select_edge_set(graph, name, target)
            has_edges = keras.ops.cast(ops.in_degrees(x, view)[:, None] > 0, x[1].dtype)
            totals[target] = totals[target] + ops.aggregate(x, view, "mean")
            counts[target] = counts[target] + has_edges
        means: NodeTensors = trim({name: totals[name] / counts[name] for name in self._targets})
        return means


def _mask_real_rows(view: GraphDict) -> Tensor:
    rows = keras.ops.arange(keras.ops.shape(view["nodes"])[0], dtype="int32")
    return rows < keras.ops.sum(view["graph_sizes"]) if "graph_sizes" in view else rows >= 0


class HeteroBody(GraphLayer):
    """An encoder per node set, and blocks that compute only what the sets `outputs` depend on."""

    def __init__(
        self,
        templates: Sequence[Block],
        schema: SetSchema,
        outputs: Collection[str],
        units: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.units, self.input_dropout, needed = units, 0.0, set(outputs)
        blocks: list[HeteroBlock] = []
        for template in reversed(templates):
            block = HeteroBlock(
                template, schema, needed, name=template.name, dtype=template.dtype_policy
            )
            needed = needed | {source for source, _ in block.conv.edge_sets.values()}
            blocks.insert(0, block)
        self.blocks, self._input_sets = blocks, tuple(sorted(needed))
        self.feature_dropout = HashedDropout(0.5, dtype=self.dtype_policy)
        self.min_dropout_width = 0

    def build(self, graph_shape: dict[str, Shape]) -> None:
        """Create the weights."""
        shapes = dict(graph_shape)
        self.scaled_keys = tuple(sorted(k for k in shapes if split_key(k)[1] in ("nodes", "edges")))
        self.scalers = [Standardize(name=f"scaler_{i}") for i in range(len(self.scaled_keys))]
        for key, scaler in zip(self.scaled_keys, self.scalers, strict=True):
            scaler.build(shapes[key])
        self.encoders = []
        for i, name in enumerate(self._input_sets):
            encoder = keras.layers.Dense(self.units, name=f"encoder_{i}", dtype=self.dtype_policy)
            encoder.build(shapes[join_key(name, "nodes")])
            self.encoders.append(encoder)
        for name, field in map(split_key, graph_shape):
            if field == "edge_ages":
                width = shapes.get(join_key(name, "edges"), (0, 0))[1] or 0
                shapes[join_key(name, "edges")] = (None, width + TimeEncoding.units)
        for block in self.blocks:
            block.build(dict.fromkeys(self._input_sets, (None, self.units)), shapes)

    def set_input_dropout(self, rate: float, is_selected: bool) -> None:
        """Set the rate. One that `is_selected` from the data applies only to wide features."""
        self.input_dropout = self.feature_dropout.rate = rate
        self.min_dropout_width = MIN_DROPOUT_WIDTH if is_selected else 2  # 1 may be the constant

    def count_remaining_hops(self) -> dict[int, int]:
        """Return the hops after each convolution, by `id`; nothing unless all layers are local."""
        remaining, hops = dict[int, int](), 0
        for block in reversed(self.blocks):
            if not all(map(is_local, [block.conv, *block.norms])):
                return {}
            remaining |= {id(conv): hops for conv in (block.conv, block.edge_conv) if conv}
            hops += max(block.conv.hops, 1)
        return remaining

    def compute_sets(
        self,
        graph: GraphDict,
        encode_ages: Callable[[Tensor], Tensor] | None,
        embed_nodes: Callable[[Tensor], Tensor] | None,
        training: bool | None,
    ) -> NodeTensors:
        """Return the last block's features, with the `GNN`'s time encoding and node embeddings."""
        pairs = zip(self.scaled_keys, self.scalers, strict=True)
        graph = {**graph, **{key: scaler(graph[key]) for key, scaler in pairs}}
        for name, field in map(split_key, list(graph)):
            if field == "edge_ages" and encode_ages is not None:
                key, encoded = join_key(name, "edges"), encode_ages(graph[join_key(name, field)])
                parts = [graph[key], encoded] if key in graph else [encoded]
                graph[key] = keras.ops.concatenate(parts, axis=1)
        h: dict[str, Tensor] = {}
        for name, encoder in zip(self._input_sets, self.encoders, strict=True):
            x = graph[join_key(name, "nodes")]
            if self.input_dropout and x.shape[1] >= self.min_dropout_width:
                x = self.feature_dropout(x, training=training)
            h[name] = encoder(x)
            if embed_nodes is not None:
                h[name] = h[name] + embed_nodes(graph[join_key(name, "embedding_rows")])
        for block in self.blocks:
            h = block(h, graph, training=training)
        return h
