"""Dropout that draws a random number per row and per column, not per element."""

import keras
from keras import ops

from keras_sinc.batch.types import Tensor


class HashedDropout(keras.layers.Dropout):
    """`Dropout` whose mask comes from products of random odd integers, modulo 2³².

    The elements of each row, and those of each column, are exactly independent.
    """

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        """Return `inputs` of shape `(rows, width)`, with a fraction `rate` dropped in training."""
        if not (training and self.rate and len(inputs.shape) == 2):
            return super().call(inputs, training)
        row_count, width = ops.shape(inputs)
        draws = keras.random.randint((width + row_count,), 0, 2**31 - 1, seed=self.seed_generator)
        factors = 2 * draws + 1
        is_kept = factors[width:, None] * factors[:width] >= int(self.rate * 2**32) - 2**31
        return inputs * (ops.cast(is_kept, inputs.dtype) * (1 / (1 - self.rate)))
