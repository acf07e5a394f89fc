"""Temporary patches that keep padding out of the stock Keras layers that reduce over rows."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_sinc.backend.tensors import expand_to_rank
from keras_sinc.batch.context import BatchContext
from keras_sinc.batch.types import Tensor
from keras_sinc.layers.batch_norm import MaskedBatchNormalization, compute_masked_moments
from keras_sinc.training import keras_compat


@contextlib.contextmanager
def mask_stock_layers(model: keras.Model, context: BatchContext, lock: Any) -> Iterator[None]:
    """Restrict batch normalisation and activity regularizers to real rows within the context.

    Keras' masks cannot do this: they are silently dropped after `h + ...`, or any other operation.
    """
    wrappers: list[tuple[keras.Layer, str, Callable[..., Any]]] = []
    for layer in keras_compat.flatten_layers(model):
        is_norm = isinstance(layer, keras.layers.BatchNormalization)
        if is_norm and layer.trainable and not isinstance(layer, MaskedBatchNormalization):
            wrappers.append((layer, "call", _normalize))
            wrappers.append((layer, keras_compat.MOMENTS_METHOD, _compute_moments))
        if layer.activity_regularizer is not None:
            wrappers.append((layer, "activity_regularizer", _regularize))
    # A generator, so that the original attributes are read only once the lock is acquired.
    patches = ((x, name, partial(f, x, getattr(x, name), context)) for x, name, f in wrappers)
    with lock if wrappers else contextlib.nullcontext(), patch_attributes(patches):
        yield


@contextlib.contextmanager
def patch_attributes(patches: Iterable[tuple[keras.Layer, str, Any]]) -> Iterator[None]:
    """Apply each `(layer, name, value)` within the context, bypassing Keras' tracking."""
    with contextlib.ExitStack() as stack:
        for layer, name, value in patches:
            attributes = vars(layer)
            if name in attributes:
                stack.callback(attributes.update, {name: attributes[name]})
            stack.callback(attributes.pop, name, None)
            attributes[name] = value
        yield


def _normalize(
    layer: keras.Layer,
    call: Callable[..., Tensor],
    context: BatchContext,
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor = None,
) -> Tensor:
    rows = context.get_row_mask(inputs, f"the input of {layer.name!r}") if training else None
    if rows is not None:
        rows = ops.broadcast_to(expand_to_rank(rows, inputs[..., 0]), ops.shape(inputs)[:-1])
        mask = rows if mask is None else ops.logical_and(rows, mask)
    return call(inputs, training=training, mask=mask)


def _compute_moments(
    layer: keras.Layer, original: Callable[..., Any], _: BatchContext, x: Tensor, mask: Tensor
) -> Any:
    return original(x, mask) if mask is None else compute_masked_moments(x, mask, layer.axis)


def _regularize(
    layer: keras.Layer, regularizer: Callable[..., Tensor], context: BatchContext, x: Tensor
) -> Tensor:
    if (mask := context.get_row_mask(x, f"the output of {layer.name!r}")) is None:
        return regularizer(x)
    penalty = regularizer(ops.where(expand_to_rank(mask, x), x, 0.0))
    fraction = ops.mean(ops.cast(mask, penalty.dtype))  # Keras then divides by all rows
    return ops.divide_no_nan(*map(context.sum_over_shards, (penalty, fraction)))
