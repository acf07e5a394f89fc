"""The term that a pair's history adds to `GNN`'s pair score."""

from typing import Any

import keras
from keras import ops

from keras_sinc.batch.types import Tensor
from keras_sinc.graph.pair_history import COLUMNS
from keras_sinc.layers import TimeEncoding


class HistoryEncoder(keras.layers.Layer):
    """A two-layer network of the logarithms of a history's counts, and of its encoded age."""

    def __init__(self, units: int, is_timed: bool, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.age_encoder = TimeEncoding() if is_timed else None
        self.hidden = keras.layers.Dense(units, "relu", dtype=self.dtype_policy)
        self.out = keras.layers.Dense(units, dtype=self.dtype_policy)

    def build(self, input_shape: Any = None) -> None:
        """Create the weights."""
        if self.age_encoder is not None:
            self.age_encoder.build((None,))
        self.hidden.build((None, len(COLUMNS) - 1 + TimeEncoding.units * bool(self.age_encoder)))
        self.out.build((None, self.hidden.units))

    def call(self, history: Tensor, directed: bool = True) -> Tensor:
        """Map `(pairs, 6)` to `(pairs, units)`. Unless `directed`, a pair's order has no effect."""
        counts = [history[:, i] for i in range(len(COLUMNS) - 1)]
        for i in () if directed else (0, 3):
            counts[i : i + 2] = ops.maximum(*counts[i : i + 2]), ops.minimum(*counts[i : i + 2])
        parts = [ops.log1p(ops.stack(counts, axis=1))]
        if self.age_encoder is not None:
            has_contact = (counts[0] + counts[1])[:, None] > 0
            parts.append(ops.where(has_contact, self.age_encoder(history[:, -1]), 0.0))
        return self.out(self.hidden(ops.concatenate(parts, axis=1)))
