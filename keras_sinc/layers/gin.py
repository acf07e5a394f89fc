"""GIN."""

from typing import Any

import keras

from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.base import (
    Conv,
    Inputs,
    validate_optional_count,
)
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs


@register
class GINConv(Conv):
    r"""The graph isomorphism network of [Xu et al. (2019)](https://arxiv.org/abs/1810.00826).

    $$h^*_u = \mathrm{MLP}\Big((1 + \varepsilon) h_u + \sum_{v \in N(u)} h_v\Big)$$

    The MLP has two layers. With edge features, $\mathrm{ReLU}(h_v + W_E e_{uv} + b_E)$ replaces
    $h_v$ ([Hu et al. 2020](https://arxiv.org/abs/1905.12265)). Edge weights scale the terms.
    Receivers of another width are first projected to the senders'.

    Args:
        units: The width of the output.
        hidden_units: The width of the network's hidden layer; by default, `units`.
        epsilon: The value of $\varepsilon$, or its initial value.
        train_epsilon: Whether $\varepsilon$ is learnt.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.GINConv(8)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    reads = ("edges",)
    config_names = ("hidden_units", "epsilon", "train_epsilon")

    def __init__(
        self,
        units: int,
        *,
        hidden_units: int | None = None,
        epsilon: float = 0.0,
        train_epsilon: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        self.hidden_units = validate_optional_count("hidden_units", hidden_units)
        self.epsilon = float(epsilon)
        self.train_epsilon = train_epsilon

    def build_weights(self, features: int) -> None:
        """Create the network's layers `hidden` and `out`, `edge` and `learnt_epsilon`."""
        width = self.hidden_units or self.units
        self.hidden = self.add_dense("hidden", features, width, self.use_bias)
        self.out = self.add_dense("out", width, self.units, self.use_bias)
        self.edge = self.add_dense("edge", self.edge_width, features, self.use_bias)
        if self.receiver_width != features:
            self.project = self.add_dense("project", self.receiver_width, features)
        if self.train_epsilon:
            initializer = keras.initializers.Constant(self.epsilon)
            self.learnt_epsilon = self.add_weight((), initializer, name="epsilon")

    def call(self, x: Inputs, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        h = split_inputs(x)[1]
        h = h if self.receiver_width == self.sender_width else self.project(h)
        eps = keras.ops.cast(self.learnt_epsilon, h.dtype) if self.train_epsilon else self.epsilon
        h = (1 + eps) * h + self.aggregate_with_edges(x, graph, "sum", "relu")
        return self.activation(self.out(keras.ops.relu(self.hidden(h))))
