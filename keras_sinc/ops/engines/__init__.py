"""The `Engine` protocol, and the choice among its implementations."""

from typing import Protocol

from keras_sinc.backend import backend
from keras_sinc.batch.graph_batch import Tiles
from keras_sinc.batch.types import Tensor
from keras_sinc.ops.engines import eager, segment, tiled
from keras_sinc.ops.operands import Message, Operands


class Engine(Protocol):
    """Reductions over each receiver's edges, from which `ops` builds sums, maxima and softmaxes.

    Results are at least float32 and have no gradient. An edgeless node's maximum is undefined.
    """

    def reduce_messages(
        self, message: Message, operands: Operands, tiles: Tiles, reduction: str = "sum"
    ) -> list[Tensor]:
        """Return the `"sum"` or `"max"` of each result of `message`, with a row per owner."""

    def find_maxima(self, message: Message, operands: Operands, tiles: Tiles) -> list[Tensor]:
        """Return each owner's largest messages, and the slots that they came from."""

    def compute_vjp(
        self,
        message: Message,
        operands: Operands,
        upstream: Tensor,
        by_receiver: Tiles,
        by_sender: Tiles | None,
        /,
    ) -> dict[int, Tensor]:
        """Return the gradient of the summed messages for each non-constant operand, by index."""


def select_engine(tiles: Tiles) -> Engine:
    """Return the fastest engine for `tiles` on the active backend."""
    if not backend.uses_xla:
        return eager
    return tiled if tiles.width > 1 else segment
