"""GATv2."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.attention import AttentionConv, AttentionInputs
from keras_sinc.layers.base import Inputs
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs


@register
class GATv2Conv(AttentionConv):
    r"""The attention layer of [Brody et al. (2022)](https://arxiv.org/abs/2105.14491).

    In each head:

    $$h^*_u = b + \sum_{v \in N(u)} \mathrm{softmax}_v\big(
        a^\top \mathrm{LeakyReLU}(W_Q h_u + W_K h_v)\big) \, W_K h_v$$

    Edge features add $W_E e_{uv}$ inside the LeakyReLU; an added self-loop has none.

    Args:
        units: The width of the output.
        share_weights: Whether $W_Q$ is $W_K$.
        projection_bias: Whether $W_Q$ and $W_K$ have biases. `use_bias` decides on $b$.
        **kwargs: The arguments of `AttentionConv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.GATv2Conv(8, heads=2)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    reads = ("edges",)
    config_names: tuple[str, ...] = (
        *AttentionConv.config_names,
        "share_weights",
        "projection_bias",
    )

    def __init__(
        self,
        units: int,
        *,
        share_weights: bool = False,
        projection_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        self.share_weights = share_weights
        self.projection_bias = projection_bias

    def build_weights(self, features: int) -> None:
        """Create `key`, `query`, `edge`, `attention` ($a$) and `bias`."""
        if self.share_weights and self.receiver_width != features:
            raise ValueError(
                "`share_weights=True` needs senders and receivers of one width. "
                f"Received: {features} and {self.receiver_width}."
            )
        width = self.heads * self.head_units
        self.key = self.add_dense("key", features, width, self.projection_bias)
        if not self.share_weights:
            self.query = self.add_dense("query", self.receiver_width, width, self.projection_bias)
        self.edge = self.add_dense("edge", self.edge_width, width)
        self.attention = self.add_kernel("attention", self.heads, self.head_units)
        self.bias = self.add_bias()

    def compute_query(self, x: Inputs, key: Tensor, graph: GraphDict) -> Tensor:
        """Return the receiver's term inside the LeakyReLU."""
        sender_x, receiver_x = split_inputs(x)
        if self.share_weights and receiver_x is sender_x:
            return key
        return self.split_heads((self.key if self.share_weights else self.query)(receiver_x))

    def prepare_attention(self, x: Inputs, graph: GraphDict) -> AttentionInputs:
        """Return the score, its operands at each endpoint, and the values."""
        key = self.split_heads(self.key(split_inputs(x)[0]))
        query = self.compute_query(x, key, graph)
        # A copy per node: a weight that the score read itself would need the scattering VJP.
        attention = keras.ops.zeros_like(query) + keras.ops.cast(self.attention, query.dtype)

        def compute_score(receiver: list[Tensor], k: Tensor, e: Tensor = None) -> Tensor:
            q, a = receiver
            hidden = q + k if e is None else q + k + self.split_heads(self.edge(e))
            return ops.sum_last(a * keras.ops.leaky_relu(hidden, self.negative_slope))

        return compute_score, [query, attention], key, key
