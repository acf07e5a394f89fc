"""The reference engine: a message per slot, then `segment_sum` or `segment_max`.

It accepts any tiles, and under XLA it reduces plain edge lists.
"""

from collections.abc import Callable

from keras import ops

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import IDENTITY, expand_to_rank
from keras_sinc.batch.graph_batch import Tiles
from keras_sinc.batch.types import Tensor
from keras_sinc.ops import summation
from keras_sinc.ops.engines import blocks
from keras_sinc.ops.operands import (
    RECEIVER,
    SHARED,
    Message,
    Operand,
    Operands,
    compute_message_vjp,
    evaluate_message,
    gather_arguments,
)


def compute_slot_messages(message: Message, operands: Operands, tiles: Tiles) -> Tensor:
    """Return the message of every slot, in one tensor that the backend can differentiate."""
    rows = _get_flat_rows(operands, tiles, blocks.get_valid_rows)
    return message(*gather_arguments(operands, rows, summation.gather_rows))


def reduce_messages(
    message: Message, operands: Operands, tiles: Tiles, reduction: str = "sum"
) -> list[Tensor]:
    """Implement `Engine.reduce_messages`."""
    outputs, owners = _evaluate_slots(message, operands, tiles, reduction)
    if reduction == "max":
        return [backend.segment_reduce(x, owners, tiles.owner_count, "max") for x in outputs]
    return [summation.segment_sum(x, owners, tiles.owner_count, tiles.width > 1) for x in outputs]


def find_maxima(message: Message, operands: Operands, tiles: Tiles) -> list[Tensor]:
    """Implement `Engine.find_maxima`."""
    (values,), owners = _evaluate_slots(message, operands, tiles, "max")
    maxima = backend.segment_reduce(values, owners, tiles.owner_count, "max")
    slots = expand_to_rank(ops.arange(ops.shape(owners)[0], dtype="int32"), values)
    slots = ops.where(values >= backend.take_rows(maxima, owners), slots, -1)
    return [
        maxima,
        backend.scatter_reduce(ops.full_like(maxima, -1, "int32"), slots, owners, "max"),
    ]


def compute_vjp(
    message: Message, operands: Operands, upstream: Tensor, by_receiver: Tiles, _: Tiles | None, /
) -> dict[int, Tensor]:
    """Implement `Engine.compute_vjp`."""
    indices = [i for i, x in enumerate(operands) if not x.is_constant]
    operands = [*operands, Operand(upstream, RECEIVER)]
    rows = _get_flat_rows(operands, by_receiver, blocks.get_valid_rows)
    *arguments, upstream = gather_arguments(operands, rows)
    upstream = backend.fill_rows(upstream, ops.ravel(by_receiver.neighbors) < 0, 0.0)
    gradients = compute_message_vjp(message, arguments, indices, upstream)
    return {
        i: values
        if operands[i].source == SHARED
        else summation.segment_sum(values, rows[i], ops.shape(operands[i].table)[0], False)
        for i, values in zip(indices, gradients, strict=True)
    }


def _get_flat_rows(
    operands: Operands, tiles: Tiles, get_rows: Callable[[Operands, Tiles], list[Tensor]]
) -> list[Tensor]:
    block, operands = blocks.select_block(tiles, operands, blocks.merge_blocks(tiles))
    return [None if rows is None else ops.ravel(rows) for rows in get_rows(operands, block)]


def _evaluate_slots(
    message: Message, operands: Operands, tiles: Tiles, reduction: str
) -> tuple[list[Tensor], Tensor]:
    """Return each result per slot, with the identity of `reduction` in empty ones, and owners."""
    get_rows = blocks.get_rows if tiles.width == 1 else blocks.get_valid_rows
    *rows, owners = _get_flat_rows([*operands, Operand(None, RECEIVER)], tiles, get_rows)
    outputs = evaluate_message(message, gather_arguments(operands, rows))
    is_empty = ops.ravel(tiles.neighbors) < 0
    return [backend.fill_rows(x, is_empty, IDENTITY[reduction]) for x in outputs], owners
