"""MPNN."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.base import (
    Conv,
    Inputs,
)
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs
from keras_sinc.ops.neighbors import LINEAR_AGGREGATORS, aggregate_from_senders


@register
class MPNNConv(Conv):
    r"""One message-passing step of [Gilmer et al. (2017)](https://arxiv.org/abs/1704.01212).

    $$h^*_u = \mathrm{GRU}\Big(h_u, \bigoplus_{v \in N(u)} A(e_{uv}) \, h_v\Big), \qquad
        A(e) = B_0 + \sum_k \mathrm{ReLU}(W_E e + b_E)_k \, B_k$$

    Without edge features, $A = B_0$. An input of another width is first projected to `units`.

    Args:
        units: The width of the output.
        edge_units: The width of the edge network's hidden layer.
        aggregator: `"sum"`, `"mean"` or `"sym"`. Edge weights scale its terms.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.MPNNConv(8)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    reads = ("edges",)
    config_names = ("edge_units", "aggregator")

    def __init__(
        self, units: int, *, edge_units: int = 8, aggregator: str = "sum", **kwargs: Any
    ) -> None:
        super().__init__(units, **kwargs)
        self.edge_units = checks.validate_count("edge_units", edge_units)
        self.aggregator = checks.validate_choice("aggregator", aggregator, LINEAR_AGGREGATORS)

    def build_weights(self, features: int) -> None:
        """Create `project`, `linear` ($B_0$), `edge` ($W_E$), `bases` ($B_k$) and the GRU's."""
        units = self.units
        if features != units:
            self.project = self.add_dense("project", features, units)
        if self.receiver_width not in (features, units):
            self.receiver_project = self.add_dense("receiver_project", self.receiver_width, units)
        self.linear = self.add_dense("linear", units, units)
        if self.edge_width:
            self.edge = self.add_dense("edge", self.edge_width, self.edge_units, self.use_bias)
            self.bases = self.add_dense("bases", self.edge_units * units, units)
        self.gru_message = self.add_dense("gru_message", units, 3 * units, self.use_bias)
        self.gru_state = self.add_dense("gru_state", units, 3 * units, self.use_bias)

    def call(self, x: Inputs, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        sender_x, receiver_x = split_inputs(x)
        sender_h = h = self._project(sender_x)
        h = h if receiver_x is sender_x else self._project(receiver_x)
        messages = self.linear(ops.aggregate((sender_h, h), graph, self.aggregator))
        if (edges := self.get_edge_features(graph)) is not None:
            # The B_k commute with the sum, so no edge needs a matrix of its own.
            def multiply_outer(_: None, sender: Tensor, edge: Tensor) -> Tensor:
                return edge[:, :, None] * sender[:, None, :]

            edges, x = keras.ops.relu(self.edge(edges)), (sender_h, h)
            total = aggregate_from_senders(multiply_outer, x, graph, self.aggregator, edges, [])
            total = keras.ops.reshape(total, (-1, self.edge_units * self.units))
            messages = messages + self.bases(total)

        m, s = (keras.ops.split(t, 3, 1) for t in (self.gru_message(messages), self.gru_state(h)))
        update, reset = keras.ops.sigmoid(m[0] + s[0]), keras.ops.sigmoid(m[1] + s[1])
        return self.activation(update * h + (1 - update) * keras.ops.tanh(m[2] + reset * s[2]))

    def _project(self, x: Tensor) -> Tensor:
        if x.shape[1] == self.units:
            return x
        return (self.project if x.shape[1] == self.sender_width else self.receiver_project)(x)
