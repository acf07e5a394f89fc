"""A decoder from nodes to pairs."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.base import (
    Activation,
    Conv,
    Inputs,
    validate_optional_count,
)
from keras_sinc.layers.graph_layer import Shape, register
from keras_sinc.ops.adjacency import split_inputs


@register
class PairScore(Conv):
    r"""A score for each of the graph's `pairs`, of shape `(pairs, units)`.

    $$s_{uv} = W (h_u \odot h_v) + b \quad \text{or, directed,} \quad
        s_{uv} = W \big((W_1 h_u + b_1) \odot (W_2 h_v + b_2)\big) + b$$

    With `x = (first_x, second_x)`, each column of `pairs` indexes its own tensor. Their widths
    may differ if `directed`.

    Args:
        units: Outputs per pair: 1 for links, or the number of classes.
        directed: Whether $(u, v)$ may score differently from $(v, u)$.
        hidden_units: The width of a ReLU layer before $W$, which also sees the sum of the two
            factors; by default there is none.
        activation: Of the output. Without one, scores are logits.
        **kwargs: The arguments of `Conv`.

    Example:
        >>> graph = {"pairs": np.array([[0, 1], [2, 0]])}
        >>> tuple(ks.layers.PairScore()(np.ones((3, 4)), graph).shape)
        (2, 1)
    """

    config_names = ("directed", "hidden_units")
    hops = 0

    def __init__(
        self,
        units: int = 1,
        *,
        directed: bool = False,
        hidden_units: int | None = None,
        activation: Activation = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation=activation, **kwargs)
        self.directed = directed
        self.hidden_units = validate_optional_count("hidden_units", hidden_units)

    def build_weights(self, features: int) -> None:
        """Create `first` and `second` ($W_1$, $W_2$), `hidden` and `out` ($W$)."""
        if self.receiver_width != features and not self.directed:
            raise ValueError(
                "Node sets of two widths need `directed=True`. "
                f"Received: {features} and {self.receiver_width}."
            )
        if self.directed:
            self.first = self.add_dense("first", features, features, self.use_bias)
            self.second = self.add_dense("second", self.receiver_width, features, self.use_bias)
        if self.hidden_units:
            self.hidden = self.add_dense("hidden", 2 * features, self.hidden_units, self.use_bias)
        self.out = self.add_dense("out", self.hidden_units or features, self.units, self.use_bias)

    def call(self, x: Inputs, graph: GraphDict, offset: Tensor = None) -> Tensor:
        """Return the scores `(pairs, units)`. An `offset` per pair is added to the product."""
        first, second = self.project_ends(x)
        return self.activation(self.score_rows(*ops.pair_ends(first, graph, second), offset))

    def project_ends(self, x: Inputs) -> tuple[Tensor, Tensor]:
        """Return each node's factor as the first and as the second node of a pair."""
        first, second = split_inputs(x)
        return (self.first(first), self.second(second)) if self.directed else (first, second)

    def score_all(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the first logit of every combination of factors, `(len(first), len(second))`."""
        if self.hidden_units:
            rows = keras.ops.repeat(first, len(second), 0), keras.ops.tile(second, (len(first), 1))
            return keras.ops.reshape(self.score_rows(*rows)[:, 0], (len(first), -1))
        scores = (first * self.out.kernel[:, 0]) @ keras.ops.transpose(second)
        return scores + self.out.bias[0] if self.use_bias else scores

    def score_rows(self, first: Tensor, second: Tensor, offset: Tensor = None) -> Tensor:
        """Return the logits for the factors in equal rows of `first` and `second`."""
        h = first * second if offset is None else first * second + offset
        if self.hidden_units:
            h = keras.ops.relu(self.hidden(keras.ops.concatenate([h, first + second], axis=1)))
        return self.out(h)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return `(pairs, units)`."""
        return (None, self.units)
