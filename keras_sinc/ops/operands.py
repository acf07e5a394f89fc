"""A message as a pure function of operands, each of which provides a row for every edge.

It must depend on nothing else, because the backward pass computes it again.
"""

from collections.abc import Callable, Sequence
from typing import Final, Literal, NamedTuple

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch.types import Tensor

Tensors = Sequence[Tensor]
Message = Callable[..., Tensor]  # may return a list of tensors where it gets no gradient

RECEIVER: Final = "receiver"
SENDER: Final = "sender"
SLOT: Final = "slot"
SHARED: Final = "shared"  # the table is passed whole, as a weight is


class Operand(NamedTuple):
    """A table, and the `source` of the row index with which an edge reads it."""

    table: Tensor
    source: Literal["receiver", "sender", "slot", "shared"]
    is_constant: bool = False  # whether it gets no gradient
    rows: Tensor = None  # for `SLOT`: a row index for each slot of the tiles by receiver
    has_repeats: bool = False  # for `SLOT`: whether several slots may have the same row


Operands = Sequence[Operand]


def identity(values: Tensor) -> Tensor:
    """Return `values`. Engines have fast paths for this message."""
    return values


def evaluate_message(message: Message, arguments: Tensors) -> list[Tensor]:
    """Return the one or more results of `message`, in at least float32."""
    outputs = message(*arguments)
    return list(map(upcast_to_float32, outputs if isinstance(outputs, list) else [outputs]))


def get_first_rows(operands: Operands) -> list[Tensor]:
    """Return the arguments of a message for one edge."""
    return [x.table if x.source == SHARED else x.table[:1] for x in operands]


def gather_arguments(
    operands: Operands, rows: Tensors, take: Message = backend.take_rows
) -> list[Tensor]:
    """Return the arguments of a message, given each operand's `rows`."""
    pairs = zip(operands, rows, strict=True)
    return [x.table if x.source == SHARED else take(x.table, indices) for x, indices in pairs]


def compute_message_vjp(
    message: Message, arguments: Tensors, indices: list[int], upstream: Tensor
) -> list[Tensor]:
    """Return the gradients of `message` for the `arguments` at `indices`, in at least float32."""

    def call_message(variables: Tensors) -> Tensor:
        merged = dict(enumerate(arguments)) | dict(zip(indices, variables, strict=True))
        return upcast_to_float32(message(*merged.values()))

    gradients = backend.compute_vjp(call_message, [arguments[i] for i in indices], upstream)
    return list(map(upcast_to_float32, gradients))
