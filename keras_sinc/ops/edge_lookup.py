"""The edge set behind a layer's `graph`: the running batch's, or one built from its indices."""

import functools
import logging

import keras
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch import codec, context
from keras_sinc.batch.graph_batch import BatchedEdgeSet, Tiles
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks


def get_edge_set(graph: GraphDict, sender_count: Tensor, receiver_count: Tensor) -> BatchedEdgeSet:
    """Return the edges of `graph`, from `sender_count` nodes to `receiver_count` nodes.

    Under the batch's own `receivers`, edges keep its tiles even if `senders` has been replaced.
    """
    codec.check_is_plain(graph)
    batch, active = context.get_batch(), context.get_context()
    tiled = active.find_edge_set(graph.get("receivers")) if active else None
    if tiled is not None:
        check_row_count("The receivers' `x`", receiver_count, "node", tiled.in_degrees)
        if graph.get("senders") is tiled.senders:
            check_row_count("The senders' `x`", sender_count, "node", tiled.out_degrees)
            return tiled
    if batch is not None and batch.is_sample:
        raise ValueError(
            "The model changes `senders` or `receivers`, but `NeighborLoader` has sampled along "
            "the graph's own edges. Change the graph before it goes to the loader."
        )

    senders = get_indices(graph, "senders", sender_count)
    receivers = get_indices(graph, "receivers", receiver_count)
    check_row_count("`receivers`", receivers.shape[0], "entry of `senders`", senders)
    if tiled is None:
        # One padding edge spares every backend the empty reductions of an edgeless graph.
        senders, receivers = (
            ops.pad(x, [(0, 1)], constant_values=-1) for x in (senders, receivers)
        )
    is_real = ops.minimum(senders, receivers) >= 0
    senders, receivers = ops.where(is_real, senders, -1), ops.maximum(receivers, 0)
    if tiled is None:
        _check_is_declared(graph)
        tiles = Tiles(receivers[None], senders[None, :, None], 1, receiver_count, {})
    else:
        neighbors = ops.reshape(senders, ops.shape(tiled.by_receiver.neighbors))
        tiles = tiled.by_receiver
        tiles = Tiles(tiles.owners, neighbors, tiles.width, tiles.owner_count, {}, has_gaps=True)
    ones = ops.cast(is_real, "int32")
    in_degrees = backend.segment_reduce(ones, receivers, receiver_count, "sum")
    out_degrees = backend.segment_reduce(ones, ops.maximum(senders, 0), sender_count, "sum")
    return BatchedEdgeSet(senders, receivers, tiles, None, in_degrees, out_degrees)


def _check_is_declared(graph: GraphDict) -> None:
    """Log a warning if a padded batch loses its tiles without a call of `derive_edge_set`."""
    active = context.get_context()
    if (
        active
        and active.batch
        and all(graph["receivers"] is not x for x in active.derived_receivers)
    ):
        _warn_untiled()


@functools.cache
def _warn_untiled() -> None:
    logging.getLogger("keras_sinc").warning(
        "A layer got other `receivers` than the batch's, so it runs on an edge list, which is "
        "slower than tiles. Replace only `senders`, or declare the edges with "
        "`keras_sinc.ops.derive_edge_set`."
    )


def check_row_count(name: str, row_count: Tensor, unit: str, reference: Tensor) -> None:
    """Raise if `row_count` is known to differ from that of `reference`, one row per `unit`."""
    expected = reference.shape[0]
    if isinstance(row_count, int) and isinstance(expected, int) and row_count != expected:
        raise ValueError(
            f"{name} must have one row per {unit} ({expected}). Received: {row_count}."
        )


def get_indices(graph: GraphDict, name: str, limit: Tensor, column: int | None = None) -> Tensor:
    """Return a field, or one `column` of it, as int32. Eager values must be below `limit`."""
    if graph.get(name) is None:
        raise ValueError(f"`graph` needs `{name}`. Received: the keys {sorted(graph)}.")
    values = ops.convert_to_tensor(graph[name])
    is_integer = keras.backend.is_int_dtype(values.dtype) or 0 in tuple(values.shape)
    has_shape = len(values.shape) == 1 if column is None else tuple(values.shape[1:]) == (2,)
    if not (has_shape and is_integer):
        shape = "vector" if column is None else "(pairs, 2) matrix"
        raise ValueError(
            f"`{name}` must be a {shape} of integers. "
            f"Received: {values.dtype} of shape {values.shape}."
        )
    values = values if column is None else values[:, column]
    if is_eager_and_unpadded(values):
        checks.validate_indices(name, ops.convert_to_numpy(values), int(limit))
    return ops.cast(values, "int32")


def is_eager_and_unpadded(tensor: Tensor) -> bool:
    """Return whether `tensor` can be read, and cannot hold padding."""
    return context.get_batch() is None and backend.is_concrete(tensor)
