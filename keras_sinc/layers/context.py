"""The context term that `SINCConv` and `SINCAttention` share."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.base import (
    Conv,
    Inputs,
    aggregate_projected,
    validate_choices,
    validate_optional_count,
)
from keras_sinc.ops.adjacency import split_inputs
from keras_sinc.ops.neighbors import AGGREGATORS


class Contextual(Conv):
    r"""A convolution with $\sum_\otimes \bigotimes_{w \in N(u)} W_N^\otimes \varphi(h_w)$."""

    def __init__(
        self,
        units: int,
        *,
        context_aggregator: str | Sequence[str] | None = "sum",
        context_units: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        self._context_aggregators: tuple[str, ...] = ()
        if context_aggregator is not None:
            self._context_aggregators = validate_choices(
                "context_aggregator", context_aggregator, AGGREGATORS
            )
        is_single = context_aggregator is None or isinstance(context_aggregator, str)
        self.context_aggregator = context_aggregator if is_single else self._context_aggregators
        self.context_units = validate_optional_count("context_units", context_units)

    def build_context(self, features: int, width: int) -> None:
        r"""Create `context` (each $W_N$, side by side) and `context_hidden` ($\varphi$)."""
        if not self._context_aggregators:
            return
        if self.context_units:
            self.context_hidden = self.add_dense(
                "context_hidden", features, self.context_units, True
            )
        copies = len(self._context_aggregators) * (self.num_edge_types or 1)
        self.context = self.add_dense("context", self.context_units or features, copies * width)

    def compute_context(self, x: Inputs, graph: GraphDict, self_loops: bool = False) -> Tensor:
        """Return a row per receiver, or `None` for a layer without context."""
        names = self._context_aggregators
        if not names:
            return None
        sender_x, receiver_x = split_inputs(x)
        if self.context_units:
            sender_x = keras.ops.relu(self.context_hidden(sender_x))
        if len(names) == 1 and not self.num_edge_types:
            x = sender_x, receiver_x
            return aggregate_projected(self.context, x, graph, names[0], self_loops)
        kernels = keras.ops.split(self.context.kernel, len(names), 1)
        parts = [self.project_by_type(sender_x, kernel) for kernel in kernels]
        terms = [
            ops.aggregate((part, receiver_x), graph, name, self_loops=self_loops)
            for name, part in zip(names, parts, strict=True)
        ]
        return sum(terms[1:], terms[0])
