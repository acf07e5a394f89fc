"""Sums and products over short axes, such as a head's features.

XLA on a CPU takes several nanoseconds per element to reduce such an axis, in a backward pass
too, and as long for a batch of tiny matrix products. These forms avoid both.
"""

import functools
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch.types import Tensor

_MAX_UNROLLED_SIZE = 16


def _is_xla_cpu(x: Tensor) -> bool:
    return backend.uses_xla and backend.is_on_cpu(x)


def sum_last(x: Tensor) -> Tensor:
    """Sum over the last axis.

    Args:
        x: A tensor `(rows, ..., width)`.

    Returns:
        A tensor `(rows, ...)`.

    Example:
        >>> keras.ops.convert_to_numpy(ks.ops.sum_last(keras.ops.ones((1, 2, 3)))).tolist()
        [[3.0, 3.0]]
    """
    if not _is_xla_cpu(x):
        return ops.sum(x, axis=-1)
    width = x.shape[-1]
    sums = ops.matmul(ops.reshape(x, (-1, width)), ops.ones((width, 1), x.dtype))
    return ops.reshape(sums, (-1, *x.shape[1:-1]))


def scale_last(factors: Tensor, x: Tensor) -> Tensor:
    """Return `factors[..., None] * x`."""
    if not _is_xla_cpu(x):
        return factors[..., None] * x
    repeated = ops.matmul(ops.reshape(factors, (-1, 1)), ops.ones((1, x.shape[-1]), factors.dtype))
    return ops.reshape(repeated, (-1, *factors.shape[1:], x.shape[-1])) * x


def matmul_rows(first: Tensor, second: Tensor) -> Tensor:
    """Multiply two small matrices for each row.

    Args:
        first: A tensor `(rows, m, k)`.
        second: A tensor `(rows, k, n)`.

    Returns:
        A tensor `(rows, m, n)`.

    Example:
        >>> tuple(ks.ops.matmul_rows(keras.ops.ones((5, 2, 3)), keras.ops.ones((5, 3, 4))).shape)
        (5, 2, 4)
    """
    if not _is_xla_cpu(first) or max(*first.shape[1:], second.shape[2]) > _MAX_UNROLLED_SIZE:
        return ops.matmul(first, second)

    def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
        pairs = zip(ops.unstack(a, a.shape[2], 2), ops.unstack(b, b.shape[1], 1), strict=True)
        return functools.reduce(ops.add, (u[:, :, None] * v[:, None, :] for u, v in pairs))

    def forward(a: Tensor, b: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
            upstream = ops.convert_to_tensor(upstream)
            a_t, b_t = ops.swapaxes(a, 1, 2), ops.swapaxes(b, 1, 2)
            return multiply_matrices(upstream, b_t), multiply_matrices(a_t, upstream)

        return multiply_matrices(a, b), backward

    return ops.custom_gradient(forward)(first, second)
