"""EGC-S and EGC-M."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.base import (
    Conv,
    Inputs,
    aggregate_projected,
    validate_choices,
)
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs
from keras_sinc.ops.neighbors import AGGREGATORS


@register
class EGConv(Conv):
    r"""The efficient graph convolution of [Tailor et al. (2022)](https://arxiv.org/abs/2104.01481).

    In each head:

    $$h^*_u = b + \sum_{\oplus} \sum_{i=1}^{B} (C h_u + c)_{\oplus, i}
        \bigoplus_{v \in N(u)} \Theta_i h_v$$

    One aggregator gives EGC-S, and several give EGC-M. Edge weights scale the terms of `"sym"`,
    `"sum"` and `"mean"`.

    Args:
        units: The width of the output, which the heads split between them.
        aggregators: Any of `"sym"`, `"sum"`, `"mean"`, `"max"`, `"min"` and `"std"`.
        heads: By default 8, or the largest of 4, 2 and 1 that divides `units`.
        bases: $B$, the number of matrices $\Theta_i$ that the heads share.
        add_self_loops: Whether every node gets one more self-loop.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.EGConv(8, aggregators=["sym", "max"])(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    config_names = ("aggregators", "heads", "bases", "add_self_loops")

    def __init__(
        self,
        units: int,
        *,
        aggregators: Sequence[str] = ("sym",),
        heads: int | None = None,
        bases: int = 4,
        add_self_loops: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        self.aggregators = validate_choices("aggregators", aggregators, AGGREGATORS)
        self.heads = math.gcd(units, 8) if heads is None else checks.validate_count("heads", heads)
        if units % self.heads:
            raise ValueError(f"`units` ({units}) must be a multiple of `heads` ({heads}).")
        self.bases = checks.validate_count("bases", bases)
        self.add_self_loops = add_self_loops

    def build_weights(self, features: int) -> None:
        r"""Create `basis` (all $\Theta_i$), `combination` ($C$) and `bias`."""
        self.basis = self.add_dense("basis", features, self.bases * self.units // self.heads)
        term_count = self.heads * len(self.aggregators) * self.bases
        self.combination = self.add_dense(
            "combination", self.receiver_width, term_count, self.use_bias
        )
        self.bias = self.add_bias()

    def call(self, x: Inputs, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        term_count = len(self.aggregators) * self.bases
        aggregates = [
            aggregate_projected(self.basis, x, graph, name, self.add_self_loops)
            for name in self.aggregators
        ]
        h = ops.matmul_rows(
            keras.ops.reshape(self.combination(split_inputs(x)[1]), (-1, self.heads, term_count)),
            keras.ops.reshape(
                keras.ops.concatenate(aggregates, axis=1),
                (-1, term_count, self.units // self.heads),
            ),
        )
        return self.activate_with_bias(keras.ops.reshape(h, (-1, self.units)))
