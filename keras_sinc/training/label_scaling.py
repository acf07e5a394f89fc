"""Gradient scaling, which makes a regression loss train as it would on targets of scale 1."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sinc.batch.types import Tensor
from keras_sinc.graph.fields import Array
from keras_sinc.training.scorer_spec import get_scorer_name


def compute_gradient_factors(loss: Any, shift: Array, scale: Array) -> Array | None:
    """Return for each column the factor that makes the gradient at an error of one `scale` 2.

    The result is `None` unless an error in either direction raises the loss, as in regression.
    """
    width, function = len(scale), loss.call if isinstance(loss, keras.Loss) else loss
    labels = np.tile(np.abs(shift) + 2 * scale, (2, 1))
    errors = np.stack([scale, -scale])
    labels, outputs = (ops.convert_to_tensor(y, "float32") for y in (labels, labels + errors))
    # The gradient is used, since a loss such as log-cosh rounds to 0 for small errors.
    gradients = ops.grad(lambda rows: ops.mean(function(labels, rows)))(outputs)
    increases = 2 * ops.convert_to_numpy(gradients).astype(float) * errors
    if "cosine" in get_scorer_name(loss) or not (np.isfinite(increases) & (increases > 0)).all():
        return None
    return np.asarray(2 / (width * increases.mean(axis=0)))


def scale_gradient(outputs: Tensor, factors: Array) -> Tensor:
    """Return `outputs`, with the gradient of each column multiplied by its factor."""
    constant = ops.stop_gradient(outputs)
    return constant + (outputs - constant) * ops.convert_to_tensor(factors, outputs.dtype)
