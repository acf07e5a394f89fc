"""The NCMP framework, as the base class of custom layers."""

import types
from collections.abc import Sequence
from typing import Any, Self

import keras

from keras_sinc import ops
from keras_sinc.backend.tracing import trace_function
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers import config
from keras_sinc.layers.base import (
    Conv,
    Inputs,
    split_shapes,
    validate_choices,
)
from keras_sinc.layers.graph_layer import Shape, register
from keras_sinc.ops.adjacency import split_inputs
from keras_sinc.ops.neighbors import AGGREGATORS


@register
class NCMP(Conv):
    r"""Neighbourhood-contextualized message passing ([equation 12](https://arxiv.org/abs/2511.11046)).

    $$h^*_u = \bigoplus_{v \in N(u)} \psi\big(h_u, h_v, \{h_w : w \in N(u)\}\big)$$

    Override any of the hooks below; each must treat its rows independently. Create sublayers in
    `__init__`, or weights in `build_weights`. The constructor's arguments are saved for you.

    Args:
        units: The width of the output, for your hooks to use.
        aggregator: $\bigoplus$: `"sum"`, `"mean"`, `"sym"`, `"max"`, `"min"` or `"std"`. A list
            gives their results side by side.
        context_aggregator: Likewise, for what `contextualize` returns.
        add_self_loops: Whether every node gets one more self-loop.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> class Difference(ks.layers.NCMP):
        ...     def message(self, receiver, sender, context, edge):
        ...         return sender - receiver
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(Difference(4, aggregator="max")(np.ones((3, 4)), graph).shape)
        (3, 4)
    """

    reads = ("edges",)
    _constructor: types.SimpleNamespace  # which Keras neither tracks nor saves

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Keep the arguments for `get_config`."""
        layer: Self = super().__new__(cls)
        arguments = config.get_constructor_arguments(cls, args, kwargs)
        object.__setattr__(layer, "_constructor", types.SimpleNamespace(arguments=arguments))
        return layer

    def __init__(
        self,
        units: int,
        *,
        aggregator: str | Sequence[str] = "sum",
        context_aggregator: str | Sequence[str] = "sum",
        add_self_loops: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        self.aggregators = validate_choices("aggregator", aggregator, AGGREGATORS)
        self.context_aggregators = validate_choices(
            "context_aggregator", context_aggregator, AGGREGATORS
        )
        self.add_self_loops = add_self_loops

    def prepare(self, x: Tensor) -> Any:
        """Return the tensor, or dict of tensors, that represents a node in the other hooks."""
        return x

    def prepare_receiver(self, x: Tensor) -> Any:
        """Return a receiver's representation, or `None` to use `prepare` for receivers too.

        Override this if receivers need other weights, as they do if their width differs.
        """
        return None

    def contextualize(self, neighbor: Any) -> Tensor:
        """Return a neighbour's contribution to the receiver's context, or `None` for no context."""
        return None

    def summarize(self, node: Any, context: Tensor) -> Any:
        """Return the context that a node's messages get, from its aggregated `context`."""
        return context

    def message(self, receiver: Any, sender: Any, context: Any, edge: Tensor) -> Tensor:
        """Return an edge's message. `edge` holds the edge's features, or is `None`."""
        return sender

    def update(self, node: Any, messages: Tensor) -> Tensor:
        """Return a node's output before the activation, from its aggregated `messages`."""
        return messages

    def call(self, x: Inputs, graph: GraphDict, training: bool | None = None) -> Tensor:
        """Run the hooks, and return a row per receiver."""
        sender_x, receiver_x = split_inputs(x)
        sender, node = self.prepare(sender_x), self.prepare_receiver(receiver_x)
        if node is None:
            node = sender if receiver_x is sender_x else self.prepare(receiver_x)
        options: dict[str, Any] = {"self_loops": self.add_self_loops}
        if (context := self.contextualize(sender)) is not None:
            x = context, receiver_x
            parts = [ops.aggregate(x, graph, name, **options) for name in self.context_aggregators]
            context = self.summarize(node, keras.ops.concatenate(parts, axis=-1))

        def compute_message(receiver: Any, sender: Any, edge: Tensor = None) -> Tensor:
            return self.message(receiver["node"], sender, receiver["context"], edge)

        receiver = {"node": node, "context": context}
        options["edge"] = self.get_edge_features(graph)
        parts = [
            ops.aggregate_messages(compute_message, receiver, sender, graph, name, **options)
            for name in self.aggregators
        ]
        return self.activation(self.update(node, keras.ops.concatenate(parts, axis=-1)))

    def build(self, x_shape: Any, graph_shape: dict[str, Shape] | None = None) -> None:
        """Create the weights, including those of the sublayers that the hooks call."""
        super().build(x_shape, graph_shape)
        try:
            self._trace_hooks(split_shapes(x_shape), (graph_shape or {}).get("edges"))
        except ValueError as error:
            if self.sender_width != self.receiver_width:
                error.add_note("Senders and receivers differ in width: see `prepare_receiver`.")
            raise

    def build_weights(self, features: int) -> None:
        """Override this to create weights for senders of width `features`."""

    def compute_output_spec(self, x: Any, graph: Any, training: bool | None = None) -> Any:
        """Return the spec of the hooks' result, with a row per receiver."""
        shapes = [tensor.shape for tensor in split_inputs(x)]
        spec = self._trace_hooks(shapes, graph["edges"].shape if "edges" in graph else None)
        return keras.KerasTensor((shapes[1][0], *spec.shape[1:]), spec.dtype)

    def _trace_hooks(self, x_shapes: Sequence[Shape], edge_shape: Shape | None) -> Any:
        graph = {name: keras.KerasTensor((3,), "int32") for name in ("senders", "receivers")}
        if edge_shape:
            graph["edges"] = keras.KerasTensor((3, edge_shape[1]), self.compute_dtype)
        widths = dict.fromkeys(shape[1] for shape in x_shapes)
        x = [keras.KerasTensor((2, width), self.compute_dtype) for width in widths]
        return trace_function(self.call, x if x[1:] else x[0], graph)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, including those of a subclass."""
        return config.serialize(self._constructor.arguments | config.get_keras_arguments(self))

    @classmethod
    def from_config(cls, arguments: dict[str, Any]) -> Self:
        """Return a layer with these arguments."""
        return cls(**config.deserialize(arguments))
