"""The residual block of `GNN`. Saved models store its weights under these attribute names."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers import GraphLayer, GraphNorm
from keras_sinc.layers.base import Conv, Inputs
from keras_sinc.layers.batch_norm import MaskedBatchNormalization
from keras_sinc.layers.dropout import HashedDropout
from keras_sinc.layers.graph_layer import Shape, is_library_method
from keras_sinc.ops.adjacency import split_inputs


class Block(GraphLayer):
    """`skip(h) + dropout(relu(norm(conv(h))))`. Normalising after the sum keeps hubs in scale.

    `skip` interpolates by `smoothing` between `h` and its GCN-normalised sum over the neighbours.
    """

    def __init__(
        self, conv: keras.Layer, norm: keras.Layer, dropout: float, smoothing: float, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.conv = conv
        self.edge_conv: EdgeFeatureConv | None = None
        self.norm = norm
        self.dropout = HashedDropout(dropout, dtype=self.dtype_policy)
        is_declared = isinstance(conv, GraphLayer)
        self.hops = conv.hops if is_declared else getattr(conv, "hops", 1)
        self.smoothing = smoothing
        self.supports_bipartite = is_declared and conv.supports_bipartite
        self.reads = conv.reads if is_declared else ("edges", "edge_types")

    def build(self, h_shape: Shape, graph_shape: dict[str, Shape]) -> None:
        """Create the weights."""
        # A layer with a `build` of its own is built when it is called.
        if not self.conv.built and is_library_method(type(self.conv).build):
            self.conv.build(h_shape, graph_shape)
        if "edges" in graph_shape and "edges" not in self.reads:
            units = h_shape[1] or 0
            self.edge_conv = EdgeFeatureConv(units, name="edge_conv", dtype=self.dtype_policy)
            self.edge_conv.build(h_shape, graph_shape)
        self.norm.build(h_shape)

    def call(self, h: Inputs, graph: GraphDict, training: bool | None = None) -> Tensor:
        """Return the updated features."""
        update = self.conv(h, graph)
        if self.edge_conv is not None:
            update = update + self.edge_conv(h, graph)
        update = normalize_rows(self.norm, update, graph, ops.get_mask, training)
        skip = split_inputs(h)[1]
        if self.smoothing and self.hops:
            smoothed = ops.aggregate(h, graph, "sym", self_loops=True)
            skip = (1 - self.smoothing) * skip + self.smoothing * smoothed
        return skip + self.dropout(keras.ops.relu(update), training=training)


def normalize_rows(
    norm: keras.Layer, h: Tensor, graph: GraphDict, get_mask: Any, training: bool | None
) -> Tensor:
    """Apply one of `GNN`'s norms. `get_mask(graph)` marks the rows for batch statistics."""
    if isinstance(norm, MaskedBatchNormalization):
        mask = get_mask(graph)[: keras.ops.shape(h)[0]] if training else None
        return norm(h, mask, training=training)
    return norm(h, graph) if isinstance(norm, GraphNorm) else norm(h)


class EdgeFeatureConv(Conv):
    r"""The edge-feature term of a block whose convolution reads no edge features.

    $$h^*_u = W \, \mathrm{mean}_{v \in N(u)} \mathrm{ReLU}(h_v + W_E e_{uv} + b_E)$$
    """

    reads = ("edges",)

    def build_weights(self, features: int) -> None:
        """Create `edge` ($W_E$) and `out` ($W$)."""
        self.edge = self.add_dense("edge", self.edge_width, features, use_bias=True)
        self.out = self.add_dense("out", features, self.units)

    def call(self, x: Tensor, graph: GraphDict) -> Tensor:
        """Map `x` of shape `(nodes, features)` to `(nodes, units)`."""
        return self.out(self.aggregate_with_edges(x, graph, "mean", "relu"))
