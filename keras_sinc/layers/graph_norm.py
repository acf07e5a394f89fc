"""GraphNorm."""

from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.layers.graph_layer import GraphLayer, Shape, register


@register
class GraphNorm(GraphLayer):
    r"""Normalisation over each graph's nodes ([Cai et al. 2021](https://arxiv.org/abs/2009.03294)).

    $$h^*_u = \gamma \, \frac{h_u - \alpha \mu}{\sqrt{\mathrm{mean}_v (h_v - \alpha \mu)^2
        + \varepsilon}} + \beta$$

    $\mu$ is the graph's mean. The learnt $\alpha$ starts at 1.

    Args:
        epsilon: $\varepsilon$.
        gamma_initializer: For $\gamma$.
        **kwargs: The arguments of `keras.layers.Layer`.

    Example:
        >>> graph = {"graph_sizes": np.array([2, 1])}
        >>> tuple(ks.layers.GraphNorm()(np.ones((3, 4)), graph).shape)
        (3, 4)
    """

    def __init__(
        self, epsilon: float = 1e-5, gamma_initializer: Any = "ones", **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.epsilon = float(epsilon)
        self.gamma_initializer = keras.initializers.get(gamma_initializer)

    def build(self, input_shape: Shape) -> None:
        """Create `alpha`, `gamma` and `beta`."""
        settings = {"shape": tuple(input_shape[1:]), "autocast": False}
        self.alpha = self.add_weight(initializer="ones", name="alpha", **settings)
        self.gamma = self.add_weight(initializer=self.gamma_initializer, name="gamma", **settings)
        self.beta = self.add_weight(initializer="zeros", name="beta", **settings)

    def call(self, x: Tensor, graph: GraphDict) -> Tensor:
        """Map `x` of shape `(nodes, features)` to the same shape."""

        def compute_graph_mean(values: Tensor) -> Tensor:
            return ops.to_nodes(ops.readout(values, graph, "mean"), values, graph)

        x = keras.ops.cast(upcast_to_float32(x), self.variable_dtype)
        centered = x - compute_graph_mean(x) * self.alpha
        scale = keras.ops.rsqrt(compute_graph_mean(keras.ops.square(centered)) + self.epsilon)
        return keras.ops.cast(centered * scale * self.gamma + self.beta, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of `x`."""
        return input_shape

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        gamma = keras.initializers.serialize(self.gamma_initializer)
        return {**super().get_config(), "epsilon": self.epsilon, "gamma_initializer": gamma}
