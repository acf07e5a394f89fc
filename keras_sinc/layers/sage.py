"""GraphSAGE."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.base import (
    Conv,
    Inputs,
    aggregate_projected,
)
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs


@register
class SAGEConv(Conv):
    r"""GraphSAGE ([Hamilton et al. 2017](https://arxiv.org/abs/1706.02216)).

    $$h^*_u = W_s h_u + b + W_n \bigoplus_{v \in N(u)} h_v$$

    Edge weights scale the terms of `"mean"` and `"sum"`.

    Args:
        units: The width of the output.
        aggregator: `"mean"`, `"sum"`, `"max"`, or the paper's `"pool"`: the maximum of
            $\mathrm{ReLU}(W_p h_v + b_p)$, with a square $W_p$.
        normalize: Whether to scale each output row to length 1, after the activation.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.SAGEConv(8)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    config_names = ("aggregator", "normalize")

    def __init__(
        self, units: int, *, aggregator: str = "mean", normalize: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(units, **kwargs)
        self.aggregator = checks.validate_choice(
            "aggregator", aggregator, ("mean", "sum", "max", "pool")
        )
        self.normalize = normalize

    def build_weights(self, features: int) -> None:
        """Create `own` ($W_s$), `neighbors` ($W_n$) and `pool` ($W_p$)."""
        self.own = self.add_dense("own", self.receiver_width, self.units, self.use_bias)
        self.neighbors = self.add_dense("neighbors", features, self.units)
        if self.aggregator == "pool":
            self.pool = self.add_dense("pool", features, features, self.use_bias)

    def call(self, x: Inputs, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        sender_x, receiver_x = split_inputs(x)
        if self.aggregator in ("max", "pool"):
            h = keras.ops.relu(self.pool(sender_x)) if self.aggregator == "pool" else sender_x
            h = self.neighbors(ops.aggregate((h, receiver_x), graph, "max"))
        else:
            h = aggregate_projected(self.neighbors, x, graph, self.aggregator)
        h = self.activation(self.own(receiver_x) + h)
        if self.normalize:
            # The floor is inside the root, so that a row of zeros has a finite gradient.
            squares = keras.ops.sum(keras.ops.square(upcast_to_float32(h)), axis=1, keepdims=True)
            h = h * keras.ops.cast(keras.ops.rsqrt(keras.ops.maximum(squares, 1e-8)), h.dtype)
        return h
