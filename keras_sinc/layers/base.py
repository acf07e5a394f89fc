"""The base class of the graph convolutions."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.backend import backend
from keras_sinc.batch import context
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers import cardinalities
from keras_sinc.layers.graph_layer import GraphLayer, Shape, is_library_method
from keras_sinc.ops.adjacency import split_inputs
from keras_sinc.ops.neighbors import LINEAR_AGGREGATORS, aggregate_from_senders, aggregate_multiples

Activation = str | Callable[[Tensor], Tensor] | None
Inputs = Tensor | tuple[Tensor, Tensor]  # `x`, or `(sender_x, receiver_x)`


def validate_choices(name: str, values: Sequence[str], choices: Collection[str]) -> tuple[str, ...]:
    """Return `values`, one or more of `choices`, as a tuple."""
    values = [values] if isinstance(values, str) else values
    if not isinstance(values, Sequence) or not values:
        raise ValueError(f"`{name}` must name at least one of {list(choices)}. Received: {values}.")
    return tuple(checks.validate_choice(name, value, choices) for value in values)


def validate_optional_count(name: str, value: int | None, minimum: int = 1) -> int | None:
    """Return `value` if it is `None` or an integer of at least `minimum`."""
    return None if value is None else checks.validate_count(name, value, minimum)


class _Projection(keras.layers.Dense):
    """A `Dense` that `quantize` skips: convolutions read its kernel, and rebuild it as floats."""

    def __call__(self, x: Tensor) -> Tensor:
        # Keras' argument handling takes as long as a small product, and torch pays it every step.
        return super().__call__(x) if isinstance(x, keras.KerasTensor) else self.call(x)

    def call(self, x: Tensor) -> Tensor:
        operands = [x, self.kernel, *[self.bias] * self.use_bias]
        return backend.apply_linear(*(keras.ops.cast(x, self.compute_dtype) for x in operands))

    def quantize(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{self.path!r} is part of a graph layer, and is not quantized.")


class Conv(GraphLayer):
    """The base class of the convolutions.

    `layer(x, graph)` maps `(nodes, features)` to `(nodes, units)`. On a bipartite graph,
    `layer((sender_x, receiver_x), graph)` returns `(receivers, units)`: `senders` then indexes
    `sender_x` and `receivers` indexes `receiver_x`, and the two widths may differ.

    Args:
        units: The width of the output.
        activation: Applied to the output.
        use_bias: Whether the layer has biases.
        kernel_initializer: For every weight matrix.
        bias_initializer: For every bias.
        kernel_regularizer: For every weight matrix.
        num_edge_types: For a layer that reads edge types. By default, as many as `GraphInput` or
            the model's first graphs have; 0 ignores them.
        **kwargs: The arguments of `keras.layers.Layer`.

    Example:
        >>> users, items = np.ones((2, 3)), np.ones((4, 5))
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([3, 0])}
        >>> tuple(ks.layers.SAGEConv(8)((users, items), graph).shape)
        (4, 8)
    """

    config_names: tuple[str, ...] = ()  # a subclass's arguments, stored under the same names
    hops = 1
    supports_bipartite = True
    add_self_loops = False

    def __init__(
        self,
        units: int,
        *,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        num_edge_types: int | None = None,
        **kwargs: Any,
    ) -> None:
        # Keras would also cast the graph's edge weights, which half precision cannot hold.
        super().__init__(**{"autocast": False, **kwargs})
        if num_edge_types is not None and "edge_types" not in self.reads:
            raise ValueError(f"`{type(self).__name__}` has no use for `num_edge_types`.")
        self.num_edge_types = validate_optional_count("num_edge_types", num_edge_types, 0)
        self.sender_width = self.receiver_width = self.edge_width = 0
        self.units = checks.validate_count("units", units)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)

    def __call__(self, x: Inputs, graph: GraphDict, **kwargs: Any) -> Any:
        """Run the layer on `x` or `(sender_x, receiver_x)`, and a dict with the edges."""
        sender_x, receiver_x = split_inputs(x)
        inputs = [sender_x] if sender_x is receiver_x else [sender_x, receiver_x]
        batch = context.get_batch()  # in a sample, the receivers are the leading senders
        lacks_loops = self.add_self_loops and not (batch and batch.is_sample)
        if len(inputs) == 2 and (lacks_loops or not self.supports_bipartite):
            remedy = "Pass `add_self_loops=False`." if lacks_loops else "Use another layer."
            raise ValueError(
                f"`{type(self).__name__}` needs senders and receivers in one node set, but `x` is "
                f"`(sender_x, receiver_x)`. {remedy}"
            )
        inputs = [
            x if isinstance(x, keras.KerasTensor) else keras.ops.cast(x, self.compute_dtype)
            for x in inputs
        ]
        shapes = [tuple(inputs[i].shape[1:]) for i in (0, -1)]
        if self.sender_width and shapes != [(self.sender_width,), (self.receiver_width,)]:
            raise ValueError(
                f"{self.name!r} was built for {self.sender_width} sender features and "
                f"{self.receiver_width} receiver features. Received: `x` with rows of {shapes}."
            )
        with cardinalities.set_defaults(cardinalities.get_declared(graph)):
            return super().__call__(tuple(inputs) if inputs[1:] else inputs[0], graph, **kwargs)

    def build(self, x_shape: Any, graph_shape: dict[str, Shape] | None = None) -> None:
        """Create the weights, given the shape or shapes of `x` and those of the graph's fields."""
        self.sender_width, self.receiver_width = (_get_width("x", s) for s in split_shapes(x_shape))
        shapes = {name: (graph_shape or {}).get(name) for name in self.reads}
        if shapes.get("edge_types"):
            self.num_edge_types = cardinalities.resolve_count("edge_types", self.num_edge_types)
        if edge_shape := shapes.get("edges"):
            self.edge_width = _get_width("edges", edge_shape)
        self.build_weights(self.sender_width)
        if isinstance(self.activation, keras.Layer) and not self.activation.built:
            self.activation.build((None, self.units))

    def build_weights(self, features: int) -> None:
        """Create the weights for senders of width `features`, and receivers of `receiver_width`."""
        raise NotImplementedError

    def compute_output_shape(self, input_shape: Any) -> Shape:
        """Return `(receivers, units)`."""
        return (split_shapes(input_shape)[1][0], self.units)

    def get_edge_features(self, graph: GraphDict) -> Tensor:
        """Return the graph's `edges` or `None`. Raise unless the layer was built for that."""
        edges = graph.get("edges") if "edges" in self.reads else None
        width = 0 if edges is None else edges.shape[-1]
        if width != self.edge_width and is_library_method(type(self).build):
            raise ValueError(
                f"`graph` has {width or 'no'} edge features, but {self.name!r} was built for "
                f"{self.edge_width or 'none'}."
            )
        return None if edges is None else keras.ops.cast(edges, self.compute_dtype)

    def aggregate_with_edges(
        self, x: Inputs, graph: GraphDict, aggregator: str, activation: Activation = None
    ) -> Tensor:
        """Aggregate `activation(sender_x + self.edge(edges))`, or `sender_x` without `edges`."""
        if (edges := self.get_edge_features(graph)) is None:
            return ops.aggregate(x, graph, aggregator)

        def compute_message(_: None, sender: Tensor, edge: Tensor) -> Tensor:
            return keras.activations.get(activation)(sender + self.edge(edge))

        variables = self.edge.variables
        return aggregate_from_senders(compute_message, x, graph, aggregator, edges, variables)

    def project_by_type(self, x: Tensor, kernel: Tensor, has_loops: bool = False) -> Any:
        """Return `x @ kernel`, which has a part per edge type, if any, and one if `has_loops`."""
        kernel = keras.ops.cast(kernel, x.dtype)
        if not self.num_edge_types:
            return keras.ops.matmul(x, kernel)
        kernel = keras.ops.reshape(kernel, (x.shape[1], self.num_edge_types + has_loops, -1))
        loops = keras.ops.matmul(x, kernel[:, -1]) if has_loops else None
        return ops.ByType(x, loops, kernel[:, : self.num_edge_types])

    def add_dense(self, name: str, input_width: int, units: int, use_bias: bool = False) -> Any:
        """Return a built `Dense` sublayer with this layer's settings, or `None` for no inputs."""
        if not input_width:
            return None
        layer = _Projection(
            units,
            use_bias=use_bias,
            kernel_initializer=_clone_initializer(self.kernel_initializer),
            bias_initializer=_clone_initializer(self.bias_initializer),
            kernel_regularizer=self.kernel_regularizer,
            dtype=self.dtype_policy,
            name=name,
        )
        layer.build((None, input_width))
        return layer

    def add_kernel(self, name: str, *shape: int) -> keras.Variable:
        """Return a new weight with this layer's kernel settings."""
        initializer = _clone_initializer(self.kernel_initializer)
        return self.add_weight(shape, initializer, regularizer=self.kernel_regularizer, name=name)

    def add_bias(self) -> keras.Variable | None:
        """Return a new output bias, if `use_bias`."""
        initializer = _clone_initializer(self.bias_initializer)
        return self.add_weight((self.units,), initializer, name="bias") if self.use_bias else None

    def activate_with_bias(self, h: Tensor) -> Tensor:
        """Add `self.bias`, unless it is `None`, and apply the activation."""
        return self.activation(h if self.bias is None else h + keras.ops.cast(self.bias, h.dtype))

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        shared = ("units", "activation", "use_bias")
        settings = ("kernel_initializer", "bias_initializer", "kernel_regularizer")
        config: dict[str, Any] = super().get_config()
        types = ("num_edge_types",) if "edge_types" in self.reads else ()
        for name in (*shared, *settings, *types, *self.config_names):
            value = getattr(self, name)
            if name.endswith("activation") and not isinstance(value, keras.Layer):
                value = keras.activations.serialize(value)
            elif isinstance(value, tuple):
                value = list(value)
            else:
                value = keras.saving.serialize_keras_object(value)
            config[name] = value
        return config


def split_shapes(x_shape: Any) -> tuple[Shape, Shape]:
    """Return the shapes of `sender_x` and `receiver_x`, from those of `x`."""
    is_pair = len(x_shape) == 2 and isinstance(x_shape[0], tuple | list)
    return (x_shape[0], x_shape[1]) if is_pair else (x_shape, x_shape)


def clone_conv(conv: keras.Layer, **changes: Any) -> keras.Layer:
    """Return an unbuilt copy of `conv`, with those `changes` that its config has a key for."""
    config = conv.get_config()
    return type(conv).from_config(config | {k: v for k, v in changes.items() if k in config})


def get_variables(*layers: keras.Layer | None) -> list[keras.Variable]:
    """Return the variables of the `layers` that are not `None`."""
    return [variable for layer in layers if layer is not None for variable in layer.variables]


def aggregate_projected(
    dense: keras.Layer, x: Inputs, graph: GraphDict, aggregator: str, self_loops: bool = False
) -> Tensor:
    """Aggregate `dense(sender_x)`, on the cheaper side of `dense` if the two commute."""
    sender_x, receiver_x = split_inputs(x)
    batch = context.get_batch()  # a sample's block has far fewer receivers than senders
    is_cheaper = sender_x.shape[-1] < dense.units or (batch is not None and batch.is_sample)
    if aggregator in LINEAR_AGGREGATORS and is_cheaper:
        return dense(ops.aggregate(x, graph, aggregator, self_loops=self_loops))
    if sender_x.shape[-1] == 1 < dense.units:
        factors = dense(keras.ops.ones((1, 1), sender_x.dtype))
        return aggregate_multiples(x, factors, graph, aggregator, self_loops)
    return ops.aggregate((dense(sender_x), receiver_x), graph, aggregator, self_loops=self_loops)


def _get_width(name: str, shape: Shape) -> int:
    if len(shape) != 2 or shape[1] is None:
        raise ValueError(f"`{name}` must have shape (rows, features). Received: {tuple(shape)}.")
    return shape[1]


def _clone_initializer(initializer: Any) -> Any:
    """Return a copy, since one initializer object gives the same values at every call."""
    if isinstance(initializer, keras.Initializer):
        return type(initializer).from_config(initializer.get_config())
    return initializer
