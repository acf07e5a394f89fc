"""GCN."""

from typing import Any

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.base import (
    Conv,
    Inputs,
    aggregate_projected,
)
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs


@register
class GCNConv(Conv):
    r"""The graph convolution of [Kipf and Welling (2017)](https://arxiv.org/abs/1609.02907).

    $$h^*_u = b + \sum_{v \in N(u)} \frac{W h_v}{\sqrt{d^{in}_u \, d^{out}_v}}$$

    Edge weights scale the terms, and a degree is then a sum of absolute weights. With edge types,
    each type has its own $W$, and so have the added self-loops. Unlike in R-GCN (Schlichtkrull et
    al. 2018), the degrees count the edges of all types.

    Args:
        units: The width of the output.
        add_self_loops: Uses $A + I$, as the paper does: every node gets one more self-loop.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.GCNConv(8)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    reads = ("edge_types",)
    config_names = ("add_self_loops",)

    def __init__(self, units: int, *, add_self_loops: bool = True, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.add_self_loops = add_self_loops

    def build_weights(self, features: int) -> None:
        """Create `linear` (each $W$, side by side) and `bias`."""
        copies = self.num_edge_types + self.add_self_loops if self.num_edge_types else 1
        self.linear = self.add_dense("linear", features, self.units * copies)
        self.bias = self.add_bias()

    def call(self, x: Inputs, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        loops, (sender_x, receiver_x) = self.add_self_loops, split_inputs(x)
        if self.num_edge_types:
            h = self.project_by_type(sender_x, self.linear.kernel, loops)
            h = ops.aggregate((h, receiver_x), graph, "sym", self_loops=loops)
        else:
            h = aggregate_projected(self.linear, x, graph, "sym", loops)
        return self.activate_with_bias(h)
