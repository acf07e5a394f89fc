"""ChebNet."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.base import (
    Conv,
)
from keras_sinc.layers.graph_layer import register


@register
class ChebConv(Conv):
    r"""The Chebyshev filter of [Defferrard et al. (2016)](https://arxiv.org/abs/1606.09375).

    $$H^* = b + \sum_{k=0}^{K} T_k(\hat L) \, H \, W_k, \qquad \hat L = -D^{-1/2} A D^{-1/2}$$

    Here $\lambda_{max} = 2$, and edge weights are the entries of $A$. Powers of $\hat L$ need one
    node set, so the layer rejects bipartite inputs.

    Args:
        units: The width of the output.
        degree: $K$, the polynomial's degree: the number of hops that a node reads.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.ChebConv(8, degree=3)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    config_names = ("degree",)
    supports_bipartite = False

    def __init__(self, units: int, *, degree: int = 2, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.degree = self.hops = checks.validate_count("degree", degree)

    def build_weights(self, features: int) -> None:
        """Create `linear`: the $W_k$ stacked by row, and $b$."""
        self.linear = self.add_dense(
            "linear", features * (self.degree + 1), self.units, self.use_bias
        )

    def call(self, x: Tensor, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        terms = [x, -ops.aggregate(x, graph, "sym")]
        for _ in range(self.degree - 1):
            terms.append(-2 * ops.aggregate(terms[-1], graph, "sym") - terms[-2])
        return self.activation(self.linear(keras.ops.concatenate(terms, axis=1)))
