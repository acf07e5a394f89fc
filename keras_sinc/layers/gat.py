"""GAT."""

import keras

from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.attention import AttentionConv, AttentionInputs
from keras_sinc.layers.base import Inputs
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs


@register
class GATConv(AttentionConv):
    r"""The graph attention layer of [Veličković et al. (2018)](https://arxiv.org/abs/1710.10903).

    In each head:

    $$h^*_u = b + \sum_{v \in N(u)} \mathrm{softmax}_v\big(
        \mathrm{LeakyReLU}(a_Q^\top W h_u + a_K^\top W h_v)\big) \, W h_v$$

    Receivers of another width than the senders have a $W$ of their own.

    Args:
        units: The width of the output.
        **kwargs: The arguments of `AttentionConv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.GATConv(8, heads=2)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    def build_weights(self, features: int) -> None:
        """Create `linear` ($W$), `query_attention`, `key_attention` and `bias`."""
        width = self.heads * self.head_units
        self.linear = self.add_dense("linear", features, width)
        if self.receiver_width != features:
            self.receiver_linear = self.add_dense("receiver_linear", self.receiver_width, width)
        self.query_attention = self.add_kernel("query_attention", self.heads, self.head_units)
        self.key_attention = self.add_kernel("key_attention", self.heads, self.head_units)
        self.bias = self.add_bias()

    def prepare_attention(self, x: Inputs, graph: GraphDict) -> AttentionInputs:
        """Return the score, its operands at each endpoint, and the values."""
        sender_x, receiver_x = split_inputs(x)
        h = receiver_h = self.linear(sender_x)
        if receiver_x is not sender_x:
            is_shared = self.receiver_width == self.sender_width
            receiver_h = (self.linear if is_shared else self.receiver_linear)(receiver_x)

        def project_heads(h: Tensor, a: Tensor) -> Tensor:  # one product, with a block per head
            eye = keras.ops.eye(self.heads, dtype=self.compute_dtype)
            blocks = keras.ops.cast(a, h.dtype)[:, :, None] * eye[:, None, :]
            return h @ keras.ops.reshape(blocks, (-1, self.heads))

        def compute_score(query: Tensor, key: Tensor) -> Tensor:
            return keras.ops.leaky_relu(query + key, self.negative_slope)

        query = project_heads(receiver_h, self.query_attention)
        return compute_score, query, project_heads(h, self.key_attention), self.split_heads(h)
