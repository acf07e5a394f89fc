"""Batch normalisation over the rows that a mask selects."""

import keras
from keras import ops

from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch import context
from keras_sinc.batch.types import Tensor


def compute_masked_moments(x: Tensor, mask: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance along `axis` where `mask` is `True`, over all devices."""
    mask, active = ops.cast(mask, "bool")[..., None], context.get_context()
    reduced_axes = [i for i in range(len(x.shape)) if i != axis % len(x.shape)]

    def sum_rows(values: Tensor) -> Tensor:
        total = ops.sum(ops.where(mask, values, 0.0), reduced_axes, keepdims=True)
        return total if active is None else active.sum_over_shards(total)

    count = ops.maximum(sum_rows(ops.ones_like(x)), 1.0)
    mean = sum_rows(x) / count
    return ops.ravel(mean), ops.ravel(sum_rows(ops.square(ops.where(mask, x - mean, 0.0))) / count)


class MaskedBatchNormalization(keras.layers.BatchNormalization):
    """Batch normalisation of the last axis, with the weights of Keras' and an explicit row mask."""

    def call(self, inputs: Tensor, row_mask: Tensor = None, training: bool | None = None) -> Tensor:
        """Normalise `inputs`; in training, by the statistics of the rows where `row_mask` holds."""
        x, moving = upcast_to_float32(inputs), (self.moving_mean, self.moving_variance)
        *moments, beta, gamma = (ops.cast(v, x.dtype) for v in (*moving, self.beta, self.gamma))
        if training and self.trainable:
            previous, moments = moments, list(compute_masked_moments(x, row_mask))
            for variable, old, new in zip(moving, previous, moments, strict=True):
                variable.assign(old * self.momentum + new * (1.0 - self.momentum))
        x = ops.batch_normalization(x, *moments, -1, beta, gamma, self.epsilon)
        return ops.cast(x, self.compute_dtype)
