"""Reductions over each receiver's edges, with a custom VJP that stores nothing per edge."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch.graph_batch import BatchedEdgeSet, Tiles
from keras_sinc.batch.types import Tensor
from keras_sinc.ops import engines
from keras_sinc.ops.engines import eager
from keras_sinc.ops.operands import SLOT, Message, Operand, Operands


def reduce_messages(
    message: Message, operands: Operands, edge_set: BatchedEdgeSet, reduction: str = "sum"
) -> list[Tensor]:
    """Call `Engine.reduce_messages` over the receivers' edges."""
    engine = engines.select_engine(edge_set.by_receiver)
    return engine.reduce_messages(message, _detach(operands), edge_set.by_receiver, reduction)


def sum_messages(message: Message, operands: Operands, edge_set: BatchedEdgeSet) -> Tensor:
    """Return the sum of each receiver's messages, with its gradient."""
    tiles, call = edge_set.by_receiver, (message, operands, edge_set)
    if engines.select_engine(tiles) is eager and eager.can_store_messages(operands, tiles):
        return eager.sum_with_autograd(message, operands, tiles)
    return attach_gradient(reduce_messages(*call)[0], *call)


def find_maxima(message: Message, operands: Operands, edge_set: BatchedEdgeSet) -> list[Tensor]:
    """Call `Engine.find_maxima` over the receivers' edges."""
    engine = engines.select_engine(edge_set.by_receiver)
    return engine.find_maxima(message, _detach(operands), edge_set.by_receiver)


def attach_gradient(
    value: Tensor, message: Message, operands: Operands, edge_set: BatchedEdgeSet
) -> Tensor:
    """Return `value`, with the gradient of the sum of each receiver's messages."""
    operands = [
        x if backend.needs_gradient(x.table) else x._replace(is_constant=True) for x in operands
    ]
    if all(x.is_constant for x in operands):
        return value
    layouts = [tiles for tiles in (edge_set.by_receiver, edge_set.by_sender) if tiles is not None]

    # The indices are arguments, since JAX cannot map a custom gradient that closes over them.
    def forward(value: Tensor, *arguments: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        def backward(*cotangents: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            upstream = ops.convert_to_tensor(cotangents[0] if upstream is None else upstream)
            # XLA would otherwise store the forward pass's gathers, a row per edge.
            upstream, *saved = backend.prevent_reuse([ops.stop_gradient(upstream), *arguments])
            tensors = iter(saved)
            inputs = [x._replace(table=next(tensors)) for x in operands]
            inputs = [x._replace(rows=next(tensors)) if x.source == SLOT else x for x in inputs]
            tiles = [
                t._replace(**{name: next(tensors) for name in _get_indices(t)}) for t in layouts
            ]
            by_receiver = tiles[0]._replace(owner_count=ops.shape(upstream)[0])
            gradients = engines.select_engine(by_receiver).compute_vjp(
                message, _detach(inputs), upstream, by_receiver, (*tiles, None)[1]
            )
            cast = {i: ops.cast(g, inputs[i].table.dtype) for i, g in gradients.items()}
            return (None, *map(cast.get, range(len(arguments))))

        return value, backward

    indices = [x.rows for x in operands if x.source == SLOT]
    indices += [tensor for tiles in layouts for tensor in _get_indices(tiles).values()]
    return ops.custom_gradient(forward)(value, *(x.table for x in operands), *indices)


def _get_indices(tiles: Tiles) -> dict[str, Tensor]:
    names = "owners", "neighbors", "first_tiles", "overflow_tiles"
    return {name: x for name in names if (x := getattr(tiles, name)) is not None}


def _detach(operands: Operands) -> list[Operand]:
    return [x._replace(table=ops.stop_gradient(x.table)) for x in operands]
