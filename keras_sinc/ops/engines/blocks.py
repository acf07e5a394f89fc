"""Index arithmetic on one block of tiles, which the XLA engines share."""

from collections.abc import Callable

from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch.graph_batch import Tiles
from keras_sinc.batch.types import Tensor
from keras_sinc.ops.operands import RECEIVER, SENDER, SLOT, Operand, Operands

Selector = Callable[[Tensor], Tensor]  # from `(blocks, rows, columns)` to `(rows, columns)`


def merge_blocks(tiles: Tiles) -> Selector:
    """Return the selector that treats all blocks of `tiles` as one."""
    return lambda values: ops.reshape(values, (-1, values.shape[2] or tiles.width))


def take_tiles(tiles: Tiles, indices: Tensor) -> Selector:
    """Return the selector of the `tiles` at `indices`. Where one is negative, its tile is empty."""

    def select(values: Tensor) -> Tensor:
        rows = backend.take_clipped_rows(merge_blocks(tiles)(values), indices)
        return ops.where(indices[:, None] < 0, -1, rows) if values is tiles.neighbors else rows

    return select


def select_block(tiles: Tiles, operands: Operands, select: Selector) -> tuple[Tiles, list[Operand]]:
    """Return one block of `tiles`, and `operands` with that block's slots."""
    owners = ops.ravel(select(tiles.owners[..., None]))
    block = tiles._replace(owners=owners, neighbors=select(tiles.neighbors))
    return block, [x._replace(rows=select(x.rows)) if x.source == SLOT else x for x in operands]


def get_rows(operands: Operands, block: Tiles) -> list[Tensor]:
    """Return each operand's row indices in `block`. Those of empty slots may be -1."""
    endpoints = {RECEIVER: block.owners[:, None], SENDER: block.neighbors}
    return [x.rows if x.source == SLOT else endpoints.get(x.source) for x in operands]


def get_valid_rows(operands: Operands, block: Tiles) -> list[Tensor]:
    """Return a row index per slot. An empty slot repeats a real edge, so its gradient is finite."""

    def fill_empty_slots(x: Operand, rows: Tensor) -> Tensor:
        is_empty = block.neighbors < 0
        rows = ops.broadcast_to(rows, ops.shape(is_empty))
        if x.source == RECEIVER and block.has_gaps:  # all slots of a tile share their receiver
            is_empty = ops.all(is_empty, axis=1, keepdims=True)
        fallback = ops.where(is_empty[:, :1], rows[:1, :1], rows[:, :1])
        return ops.maximum(ops.where(is_empty, fallback, rows), 0)

    pairs = zip(operands, get_rows(operands, block), strict=True)
    return [None if rows is None else fill_empty_slots(x, rows) for x, rows in pairs]
