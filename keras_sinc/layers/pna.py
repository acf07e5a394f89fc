"""PNA."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph.fields import Array
from keras_sinc.layers.base import (
    Conv,
    Inputs,
    validate_choices,
)
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import check_no_edge_weights, split_inputs

_AGGREGATORS = ("sum", "mean", "max", "min", "std")
_POWERS = {"identity": 0, "amplification": 1, "attenuation": -1}


@register
class PNAConv(Conv):
    r"""Principal neighbourhood aggregation ([Corso et al. 2020](https://arxiv.org/abs/2004.05718)).

    $$h^*_u = U \Big[ h_u \,\Big\|\, \big\Vert_{\alpha, \oplus}
        \Big(\frac{\log(d_u + 1)}{\delta}\Big)^\alpha
        \bigoplus_{v \in N(u)} M [h_v \| h_u] \Big]$$

    $M$ and $U$ are linear, and messages are as wide as $h_u$. Each scaler is applied to the
    unscaled aggregates. Edge features join $[h_v \| h_u]$.

    Args:
        units: The width of the output.
        aggregators: Any of `"sum"`, `"mean"`, `"max"`, `"min"` and `"std"`.
        scalers: Any of `"identity"`, `"amplification"` and `"attenuation"`: $\alpha$ = 0, 1, -1.
        delta: The mean of $\log(d + 1)$ over the training nodes. By default, `GraphModel.fit`
            measures it when it first trains the layer, and it is 1 until then.
        size_norm: Whether to divide the output by the root of its graph's node count.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.PNAConv(8)(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    reads = ("edges",)
    config_names = ("aggregators", "scalers", "delta", "size_norm")

    def __init__(
        self,
        units: int,
        *,
        aggregators: Sequence[str] = ("mean", "max", "min", "std"),
        scalers: Sequence[str] = tuple(_POWERS),
        delta: float | None = None,
        size_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        self.aggregators = validate_choices("aggregators", aggregators, _AGGREGATORS)
        self.scalers = validate_choices("scalers", scalers, _POWERS)
        if delta is not None and not 0 < delta < np.inf:
            raise ValueError(f"`delta` must be a positive number. Received: {delta}.")
        self.delta = None if delta is None else float(delta)
        self.size_norm = size_norm

    def build_weights(self, features: int) -> None:
        """Create `sender`, `receiver` and `edge` (the parts of $M$) and `update` ($U$)."""
        width = self.receiver_width
        self.sender = self.add_dense("sender", features, width)
        self.receiver = self.add_dense("receiver", width, width, self.use_bias)
        self.edge = self.add_dense("edge", self.edge_width, width)
        width *= 1 + len(self.aggregators) * len(self.scalers)
        self.update = self.add_dense("update", width, self.units, self.use_bias)
        self.measured_delta = None
        if self.delta is None and set(self.scalers) != {"identity"}:
            self.measured_delta = self.add_weight(
                shape=(), initializer="zeros", trainable=False, autocast=False, name="delta"
            )

    def adapt_to_degrees(self, get_degrees: Callable[[], Array]) -> None:
        r"""Set $\delta$ from the training nodes' in-degrees, unless it is set."""
        if self.measured_delta is not None and self.measured_delta.numpy() == 0:
            self.measured_delta.assign(np.log1p(get_degrees()).mean())

    def call(self, x: Inputs, graph: GraphDict) -> Tensor:
        """Return the receivers' features, of shape `(receivers, units)`."""
        check_no_edge_weights(graph, "`PNAConv`")
        degrees = keras.ops.cast(ops.in_degrees(x, graph), self.variable_dtype)[:, None]
        sender_x, x = split_inputs(x)
        sender_term, receiver_term = self.sender(sender_x), self.receiver(x)
        # The receiver's term is the same in all its messages, so it is added once, afterwards.
        repeats = {"sum": degrees, "std": 0 * degrees}
        aggregates = keras.ops.concatenate(
            [
                self.aggregate_with_edges((sender_term, x), graph, name)
                + receiver_term * keras.ops.cast(repeats.get(name, degrees > 0), x.dtype)
                for name in self.aggregators
            ],
            axis=1,
        )
        scale = keras.ops.log1p(keras.ops.maximum(degrees, 1.0)) / self._get_delta()
        # A scaler commutes with its part of U, which saves a copy of the aggregates for each.
        kernel = keras.ops.cast(self.update.kernel, x.dtype)
        receiver_kernel, parts = kernel[: x.shape[1]], kernel[x.shape[1] :]
        h = keras.ops.matmul(x, receiver_kernel)
        if self.use_bias:
            h = h + keras.ops.cast(self.update.bias, x.dtype)
        for name, part in zip(self.scalers, keras.ops.split(parts, len(self.scalers)), strict=True):
            factor = keras.ops.cast(scale ** _POWERS[name], x.dtype)
            h = h + factor * keras.ops.matmul(aggregates, part)
        if self.size_norm:
            sizes = keras.ops.cast(ops.graph_sizes_by_node(x, graph), self.variable_dtype)
            h = h * keras.ops.cast(keras.ops.rsqrt(sizes), h.dtype)[:, None]
        return self.activation(h)

    def _get_delta(self) -> Tensor:
        if self.measured_delta is None:
            return self.delta or 1.0
        delta = keras.ops.convert_to_tensor(self.measured_delta)
        return keras.ops.where(delta > 0, delta, 1.0)
