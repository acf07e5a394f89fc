"""Adam along the principal axes of the gradients, for networks of a few hundred weights."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sinc.batch.types import Tensor

_BETA_1, _BETA_2 = 0.95, 0.99
_CLIP_NORM = 0.02
_PRODUCT_DECAY = 0.64  # factor by which `rotate_axes` scales the accumulated outer products


class RotatedAdam(keras.optimizers.SGD):
    """SOAP (Vyas et al., 2024) with one full matrix for all weights, on clipped gradients.

    To count the neighbours that match a sum, large terms must cancel exactly. The loss is therefore
    ill-conditioned in directions that are not axis-aligned, where Adam converges slowly. Call
    `rotate_axes` after each epoch.
    """

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Create the state with identity axes, which makes the update equal to Adam's."""
        if self.built:
            return
        super().build(variables)
        size = sum(math.prod(variable.shape) for variable in variables)
        self._axes = self.add_variable((size, size), "identity", "float32", name="axes")
        self._products = self.add_variable((size, size), dtype="float32", name="products")
        self._mean = self.add_variable((size,), dtype="float32", name="mean")
        self._square = self.add_variable((size,), dtype="float32", name="square")

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> Any:
        """Pass the rotated Adam direction to SGD as the gradient."""
        if not self.built:
            self.build(trainable_variables)
        gradient = ops.concatenate([ops.ravel(grad) for grad in grads])
        gradient = gradient * _CLIP_NORM / ops.maximum(ops.norm(gradient), _CLIP_NORM)
        self._products.assign_add(ops.outer(gradient, gradient))

        rotated = ops.matmul(gradient[None], self._axes)[0]
        self._mean.assign_add((1 - _BETA_1) * (rotated - self._mean))
        self._square.assign_add((1 - _BETA_2) * (ops.square(rotated) - self._square))
        step = ops.cast(self.iterations + 1, "float32")
        bias_correction = ops.sqrt(1 - ops.power(_BETA_2, step)) / (1 - ops.power(_BETA_1, step))
        direction = bias_correction * self._mean / (ops.sqrt(self._square) + 1e-8)

        offsets = np.cumsum([math.prod(grad.shape) for grad in grads])[:-1].tolist()
        parts = ops.split(ops.matmul(self._axes, direction[:, None]), offsets)
        updates = [ops.reshape(part, grad.shape) for part, grad in zip(parts, grads, strict=True)]
        return super().apply(updates, trainable_variables)

    def rotate_axes(self) -> None:
        """Set the axes to the eigenvectors of the outer products, and transform Adam's moments."""
        products = self._products.numpy()
        axes = np.linalg.eigh(products.astype(np.float64))[1]
        rotation = self._axes.numpy().T @ axes
        self._mean.assign(self._mean.numpy() @ rotation)
        self._square.assign(self._square.numpy() @ np.square(rotation))
        self._axes.assign(axes)
        self._products.assign(_PRODUCT_DECAY * products)
