"""Global pooling, from nodes to graphs."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.graph_layer import GraphLayer, Shape, register
from keras_sinc.ops.segments import READOUTS

AGGREGATORS = (*READOUTS, "attention")


@register
class Readout(GraphLayer):
    """Global pooling, which maps `(nodes, features)` to `(graphs, features)`.

    Args:
        aggregator: `"sum"`, `"mean"`, `"max"`, or `"attention"`: a mean weighted by a softmax of
            learnt scores, one per node.
        **kwargs: The arguments of `keras.layers.Layer`.

    Example:
        >>> graph = {"graph_sizes": np.array([2, 1])}
        >>> tuple(ks.layers.Readout("mean")(np.ones((3, 4)), graph).shape)
        (2, 4)
    """

    def __init__(self, aggregator: str = "sum", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.aggregator = checks.validate_choice("aggregator", aggregator, AGGREGATORS)
        self.attention_level = "node" if aggregator == "attention" else None

    def build(self, input_shape: Shape) -> None:
        """Create `gate`, which scores the nodes for attention."""
        if self.attention_level:
            self.gate = keras.layers.Dense(1, use_bias=False, dtype=self.dtype_policy, name="gate")
            self.gate.build(input_shape)

    def call(self, x: Tensor, graph: GraphDict, return_attention: bool = False) -> Any:
        """Return `(graphs, features)` and, if `return_attention`, weights `(nodes, 1)`."""
        if not self.attention_level:
            if return_attention:
                raise ValueError('`return_attention` needs `aggregator="attention"`.')
            return ops.readout(x, graph, self.aggregator)

        def reduce_by_graph(values: Tensor, aggregator: str) -> Tensor:
            return ops.to_nodes(ops.readout(values, graph, aggregator), x, graph)

        scores = upcast_to_float32(self.gate(x))
        scores = scores - reduce_by_graph(keras.ops.stop_gradient(scores), "max")
        weights = keras.ops.exp(keras.ops.minimum(scores, 30.0))  # only padding reaches the cap
        weights = weights / reduce_by_graph(weights, "sum")
        pooled = keras.ops.cast(ops.readout(weights * upcast_to_float32(x), graph), x.dtype)
        return (pooled, weights) if return_attention else pooled

    def compute_output_spec(self, x: Any, graph: Any, return_attention: bool = False) -> Any:
        """Return the specs of the results of `call`."""
        pooled = keras.KerasTensor((None, *x.shape[1:]), self.compute_dtype)
        return (pooled, keras.KerasTensor((x.shape[0], 1))) if return_attention else pooled

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {**super().get_config(), "aggregator": self.aggregator}
