"""The layers with which `GNN` scales its inputs and its regression outputs."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sinc.batch.types import Tensor
from keras_sinc.data.column_statistics import ColumnSample, compute_feature_scaling
from keras_sinc.graph.fields import Array
from keras_sinc.layers.graph_layer import Shape

_LIMIT = 6.0  # scaled values are unchanged up to this magnitude, and stay below twice that
_NO_LIMIT = 1e38


class _Scaler(keras.layers.Layer):
    """A `shift` and a `scale` per column. A scale of 0 marks a column that is not yet measured."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)

    def build(self, input_shape: Shape) -> None:
        shape = tuple(input_shape[-1:])
        self.shift = self.add_weight(shape=shape, initializer="zeros", trainable=False)
        self.scale = self.add_weight(shape=shape, initializer="zeros", trainable=False)

    def _get_scale(self) -> Tensor:
        scale = ops.convert_to_tensor(self.scale)
        return ops.where(scale > 0, scale, 1.0)


class Standardize(_Scaler):
    """Standardisation with soft clipping of outliers. It is the identity until `adapt`."""

    def build(self, input_shape: Shape) -> None:
        """Create `shift`, `scale` and `limit`."""
        super().build(input_shape)
        initializer = keras.initializers.Constant(_NO_LIMIT)
        self.limit = self.add_weight(shape=(), initializer=initializer, trainable=False)

    @property
    def is_adapted(self) -> bool:
        """Whether `adapt` has been called."""
        return bool(self.scale.numpy().any() or self.limit.numpy() == _LIMIT)

    def adapt(self, sample: ColumnSample) -> None:
        """Measure the columns that have held only zeros so far."""
        shift, scale = self.shift.numpy().copy(), self.scale.numpy().copy()
        columns, is_first = (
            np.flatnonzero((scale == 0) & (sample.magnitudes > 0)),
            not self.is_adapted,
        )
        if is_first:
            self.limit.assign(_LIMIT)
        if len(columns):  # after the first call, a shift would change the outputs for zeros
            shift[columns], scale[columns] = compute_feature_scaling(sample, columns, is_first)
            self.shift.assign(shift)
            self.scale.assign(scale)

    def scale_array(self, x: Array) -> Array:
        """Return about what `call` does, in NumPy, with outliers clipped instead of compressed."""
        scale = self.scale.numpy()
        x = (np.asarray(x, np.float32) - self.shift.numpy()) / np.where(scale > 0, scale, 1)
        return np.asarray(x.clip(-self.limit.numpy(), self.limit.numpy(), out=x))

    def call(self, x: Tensor) -> Tensor:
        """Return the scaled columns."""
        limit = ops.convert_to_tensor(self.limit)
        x = ops.clip((x - self.shift) / self._get_scale(), -_NO_LIMIT, _NO_LIMIT)
        clipped = ops.minimum(ops.maximum(x, -limit), limit)
        return clipped + (x - clipped) / (1 + ops.abs(x - clipped) / limit)

    def load_own_variables(self, store: Any) -> None:
        """Load the variables. Format 1 has no `limit`, and bounds nothing."""
        stored = {key: store[key] for key in store.keys()}  # noqa: SIM118 (a store is no dict)
        super().load_own_variables({"2": np.float32(_NO_LIMIT)} | stored)


class LabelScaler(_Scaler):
    """A float32 affine map from the head's outputs to the labels' units; at first the identity."""

    def call(self, x: Tensor) -> Tensor:
        """Return `x * scale + shift`."""
        return x * self._get_scale() + self.shift

    def load_own_variables(self, store: Any) -> None:
        """Load the variables. Format 1 has none, and keeps the identity in later training too."""
        identity = {"0": np.zeros(self.shift.shape), "1": np.ones(self.scale.shape)}
        super().load_own_variables(store if len(store.keys()) else identity)
