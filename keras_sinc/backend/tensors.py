"""Shape and dtype utilities on `keras.ops`."""

import math

import keras
from keras import ops

from keras_sinc.batch.types import Tensor

IDENTITY = {"sum": 0.0, "max": -math.inf}  # by reduction


def upcast_to_float32(x: Tensor) -> Tensor:
    """Return `x` in at least float32, since half precision cannot hold a long sum."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    return x if dtype in ("float32", "float64") else ops.cast(x, "float32")


def expand_to_rank(vector: Tensor, like: Tensor) -> Tensor:
    """Return `vector`, which has an entry per row of `like`, shaped to broadcast against it."""
    return vector[(slice(None), *[None] * (len(like.shape) - 1))]


def scale_rows(x: Tensor, factors: Tensor) -> Tensor:
    """Return `x` with each row multiplied by its entry of `factors`."""
    return x * expand_to_rank(ops.cast(factors, x.dtype), x)
