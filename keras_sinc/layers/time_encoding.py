"""An encoding of the ages of edges."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sinc.batch.types import Tensor
from keras_sinc.layers.graph_layer import Shape, register

_RATES = 3.0 ** np.arange(12, dtype=np.float32)


@register
class TimeEncoding(keras.layers.Layer):
    r"""Exponential decays $\exp(-3^k \, a / T)$ of an age $a$, for $k = 0, \dots, 11$.

    It maps `graph["edge_ages"]`, of shape `(edges,)`, to edge features `(edges, 12)`. The first
    `fit` sets $T$ to the time span of the training edges, so the unit of time has no effect.

    Args:
        **kwargs: The arguments of `keras.layers.Layer`.

    Example:
        >>> tuple(ks.layers.TimeEncoding()(np.array([0.0, 2.5])).shape)
        (2, 12)
    """

    units = len(_RATES)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: Any = None) -> None:
        """Create `span`, which is 0 until it has been measured, and then counts as 1."""
        self.span = self.add_weight((), "zeros", trainable=False, name="span")

    def call(self, ages: Tensor) -> Tensor:
        """Return the decays, which are between 0 and 1."""
        span = ops.convert_to_tensor(self.span)
        ages = ops.maximum(ages, 0.0) / ops.where(span > 0, span, 1.0)
        # The bound avoids subnormal results, which are slow on a CPU.
        return ops.exp(-ops.minimum(ages[:, None] * ops.convert_to_tensor(_RATES), 20.0))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return `(edges, 12)`."""
        return (input_shape[0], self.units)
