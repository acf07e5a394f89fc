"""The baseline that ignores the graph."""

import keras

from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.base import (
    Conv,
    Inputs,
)
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs


@register
class NodeMLP(Conv):
    r"""A two-layer network on each node alone, which shows what the edges add.

    $$h^*_u = W_2 \, \mathrm{ReLU}(W_1 h_u + b_1) + b_2$$

    Args:
        units: The width of the output.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.NodeMLP(8)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    hops = 0

    def build_weights(self, features: int) -> None:
        """Create `hidden` ($W_1$) and `out` ($W_2$)."""
        self.hidden = self.add_dense("hidden", self.receiver_width, self.units, self.use_bias)
        self.out = self.add_dense("out", self.units, self.units, self.use_bias)

    def call(self, x: Inputs, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        return self.activation(self.out(keras.ops.relu(self.hidden(split_inputs(x)[1]))))
