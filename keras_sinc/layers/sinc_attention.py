"""Attention whose scores see the neighbourhood."""

from typing import Any

from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.base import Inputs
from keras_sinc.layers.context import Contextual
from keras_sinc.layers.gatv2 import GATv2Conv
from keras_sinc.layers.graph_layer import register


@register
class SINCAttention(Contextual, GATv2Conv):
    r"""GATv2 with SINC-GCN's context in its scores; with $W_N = 0$ it is GATv2.

    The context is that of [SINC-GCN](https://arxiv.org/abs/2511.11046). In each head:

    $$h^*_u = b + \sum_{v \in N(u)} \mathrm{softmax}_v\Big(a^\top \mathrm{LeakyReLU}\big(
        W_Q h_u + W_K h_v + \bigotimes_{w \in N(u)} W_N h_w\big)\Big) \, W_K h_v$$

    An added self-loop is part of $N(u)$ in the context too.

    Args:
        units: The width of the output.
        **kwargs: The arguments of `GATv2Conv`, and `context_aggregator` and `context_units` as in
            `SINCConv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.SINCAttention(8, heads=2)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    config_names = (*GATv2Conv.config_names, "context_aggregator", "context_units")

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)

    def build_weights(self, features: int) -> None:
        """Create GATv2's weights, and `context` ($W_N$)."""
        super().build_weights(features)
        self.build_context(features, self.heads * self.head_units)

    def compute_query(self, x: Inputs, key: Tensor, graph: GraphDict) -> Tensor:
        """Return the query plus the context."""
        query = super().compute_query(x, key, graph)
        context = self.compute_context(x, graph, self.add_self_loops)
        return query if context is None else query + self.split_heads(context)
