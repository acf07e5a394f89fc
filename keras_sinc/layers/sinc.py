"""SINC-GCN."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.backend.tracing import trace_function
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.base import (
    Activation,
    Inputs,
    get_variables,
    validate_optional_count,
)
from keras_sinc.layers.context import Contextual
from keras_sinc.layers.dropout import HashedDropout
from keras_sinc.layers.graph_layer import register
from keras_sinc.ops.adjacency import split_inputs
from keras_sinc.ops.neighbors import LINEAR_AGGREGATORS


@register
class SINCConv(Contextual):
    r"""SINC-GCN, whose messages see the receiver's whole neighbourhood.

    Equation 15 of [Enhancing Graph Representations with Neighborhood-Contextualized
    Message-Passing](https://arxiv.org/abs/2511.11046):

    $$h^*_u = \bigoplus_{v \in N(u)} W_R \, \sigma\Big(W_Q h_u + b_Q + W_K h_v
        + \bigotimes_{w \in N(u)} W_N h_w\Big) + b_R$$

    The `Dense` sublayers `query`, `key`, `context` and `relation` are $W_Q$, $W_K$, $W_N$ and
    $W_R$. A node without neighbours gets $b_R$. Edge features add $W_E e_{uv}$ inside $\sigma$.
    Each edge type has its own $W_K$ and $W_N$. Edge weights scale both sums.

    Args:
        units: The width of the output.
        hidden_units: The width inside $\sigma$; by default, `units`.
        aggregator: $\bigoplus$: `"sum"`, `"mean"`, `"sym"` or `"max"`.
        context_aggregator: $\bigotimes$: one of those, `"min"` or `"std"`. A list adds a term for
            each, with a $W_N$ of its own. `None` leaves the context out.
        context_units: The width of a ReLU layer that each neighbour passes before $W_N$; by
            default there is none.
        message_activation: $\sigma$: a name, a function or a layer.
        dropout: The fraction of each term inside $\sigma$ to drop in training. Node terms are
            dropped once per node, not per edge.
        activation: Applied to the output.
        use_bias: Whether there are $b_Q$ and $b_R$.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(ks.layers.SINCConv(8, aggregator="mean")(np.ones((3, 4)), graph).shape)
        (3, 8)
    """

    reads = ("edges", "edge_types")
    config_names: tuple[str, ...] = (
        "hidden_units",
        "aggregator",
        "context_aggregator",
        "context_units",
        "message_activation",
        "dropout",
    )

    def __init__(
        self,
        units: int,
        *,
        hidden_units: int | None = None,
        aggregator: str = "sum",
        context_aggregator: str | Sequence[str] | None = "sum",
        context_units: int | None = None,
        message_activation: Activation = "relu",
        dropout: float = 0.0,
        activation: Activation = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"context_aggregator": context_aggregator, "context_units": context_units}
        super().__init__(units, activation=activation, use_bias=use_bias, **kwargs)
        self.hidden_units = validate_optional_count("hidden_units", hidden_units)
        self.aggregator = checks.validate_choice(
            "aggregator", aggregator, (*LINEAR_AGGREGATORS, "max")
        )
        self.message_activation = keras.activations.get(message_activation)
        self.dropout = checks.validate_rate("dropout", dropout)
        if dropout:
            self.drop = HashedDropout(dropout, dtype=self.dtype_policy)

    def build_weights(self, features: int) -> None:
        """Create the four matrices, and `edge` ($W_E$)."""
        hidden = self.hidden_units or self.units
        self.query = self.add_dense("query", self.receiver_width, hidden, self.use_bias)
        self.key = self.add_dense("key", features, hidden * (self.num_edge_types or 1))
        self.build_context(features, hidden)
        self.edge = self.add_dense("edge", self.edge_width, hidden)
        # Tracing builds an activation with weights, and finds the width of one such as GLU.
        activated = trace_function(self.message_activation, keras.KerasTensor((1, hidden)))
        self.relation = self.add_dense("relation", activated.shape[1], self.units, self.use_bias)

    def call(
        self, x: Inputs, graph: GraphDict, training: bool | None = None, context: Tensor = None
    ) -> Tensor:
        """Return `(receivers, units)`. A `context` replaces the layer's own term."""
        has_dropout = self.dropout and training

        def apply_dropout(term: Tensor) -> Tensor:
            return self.drop(term, training=True) if has_dropout else term

        sender_x, receiver_x = split_inputs(x)
        query = apply_dropout(self.query(receiver_x))
        if self.num_edge_types and not has_dropout:
            key = self.project_by_type(sender_x, self.key.kernel)
        else:  # dropout is applied per node and type, so it needs all of those products
            key = apply_dropout(self.key(sender_x))
            if count := self.num_edge_types:
                key = ops.ByType(keras.ops.reshape(key, (-1, count, key.shape[1] // count)))
        context = self.compute_context(x, graph) if context is None else context
        if context is not None:
            query = query + apply_dropout(context)
        relation = self.relation if self.aggregator == "max" else None

        def compute_message(q: Tensor, k: Tensor, e: Tensor = None) -> Tensor:
            h = q + k if e is None else q + k + apply_dropout(self.edge(e))
            h = self.message_activation(h)
            return h if relation is None else relation(h)

        edge = self.get_edge_features(graph)
        is_pure = not (has_dropout and self.edge_width) and _is_builtin(self.message_activation)
        variables = get_variables(self.edge, relation) if is_pure else None
        h = ops.aggregate_messages(
            compute_message, query, key, graph, self.aggregator, edge=edge, variables=variables
        )
        if relation is None:  # W_R commutes with a linear aggregator, so it runs once per node
            h = self.relation(h)
        elif self.use_bias:
            bias = keras.ops.cast(relation.bias, h.dtype)
            h = keras.ops.where(ops.in_degrees(x, graph)[:, None] > 0, h, bias)
        return self.activation(h)


def _is_builtin(activation: Any) -> bool:
    return activation is getattr(keras.activations, getattr(activation, "__name__", ""), None)
