"""The base class of the attention layers: heads, self-loops and dropout."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.base import (
    Conv,
    Inputs,
)
from keras_sinc.ops.adjacency import split_inputs

AttentionInputs = tuple[Callable[..., Tensor], Any, Any, Tensor]


class AttentionConv(Conv):
    """The base class of the attention layers.

    `layer(x, graph, return_attention=True)` also returns the weights, `(edges, heads)`, in the
    order of the graph's edges. An added self-loop has the rest of its node's total of 1.

    Args:
        units: The width of the output.
        heads: The number of attention heads.
        concat: Whether the heads split `units` between them, or are `units` wide and averaged.
        negative_slope: Of the LeakyReLU in the score.
        dropout: The fraction of attention weights to drop in training.
        add_self_loops: Whether every node gets one more self-loop.
        **kwargs: The arguments of `Conv`.
    """

    attention_level = "edge"
    config_names: tuple[str, ...] = (
        "heads",
        "concat",
        "negative_slope",
        "dropout",
        "add_self_loops",
    )

    def __init__(
        self,
        units: int,
        *,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        self.heads = checks.validate_count("heads", heads)
        if concat and units % heads:
            raise ValueError(
                f"`units` ({units}) is the width of all heads together, so it must be a multiple "
                f"of `heads` ({heads})."
            )
        self.concat = concat
        self.head_units = units // heads if concat else units
        self.negative_slope = negative_slope
        self.dropout = checks.validate_rate("dropout", dropout)
        self.add_self_loops = add_self_loops
        if dropout:
            self.drop = keras.layers.Dropout(dropout, dtype="float32")

    def split_heads(self, h: Tensor) -> Tensor:
        """Split a projection into `(nodes, heads, head_units)`."""
        return keras.ops.reshape(h, (-1, self.heads, self.head_units))

    def prepare_attention(self, x: Inputs, graph: GraphDict) -> AttentionInputs:
        """Return the first four arguments of `ops.attend`. The score may only call `self.edge`."""
        raise NotImplementedError

    def call(
        self,
        x: Inputs,
        graph: GraphDict,
        training: bool | None = None,
        return_attention: bool = False,
    ) -> Any:
        """Return `(receivers, units)` and, if `return_attention`, weights `(edges, heads)`."""
        has_dropout = self.dropout and training
        outputs = ops.attend(
            *self.prepare_attention(x, graph),
            graph,
            edge=self.get_edge_features(graph),
            self_loops=self.add_self_loops,
            dropout=functools.partial(self.drop, training=True) if has_dropout else None,
            return_weights=return_attention,
            variables=self.edge.variables if self.edge_width else [],
        )
        h = outputs[0] if return_attention else outputs
        h = keras.ops.reshape(h, (-1, self.units)) if self.concat else keras.ops.mean(h, axis=1)
        h = self.activate_with_bias(h)
        return (h, outputs[1]) if return_attention else h

    def compute_output_spec(
        self, x: Any, graph: Any, training: bool | None = None, return_attention: bool = False
    ) -> Any:
        """Return the specs of the results of `call`."""
        h = keras.KerasTensor((split_inputs(x)[1].shape[0], self.units), self.compute_dtype)
        return (h, keras.KerasTensor((None, self.heads))) if return_attention else h
