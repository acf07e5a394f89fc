"""Aggregation over each node's neighbours. A node without any gets 0 from every aggregator."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import expand_to_rank, scale_rows, upcast_to_float32
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.ops import kernel
from keras_sinc.ops.adjacency import (
    Adjacency,
    check_no_edge_weights,
    get_adjacency,
    get_first_tensor,
    split_inputs,
)
from keras_sinc.ops.messages import MessageCall
from keras_sinc.ops.operands import RECEIVER, SENDER, Message, Operand, Operands, identity

LINEAR_AGGREGATORS = ("sum", "mean", "sym")
AGGREGATORS = (*LINEAR_AGGREGATORS, "max", "min", "std")

MIN_VARIANCE = 1e-5  # the gradient of a square root is infinite at 0


def aggregate(
    x: Any, graph: GraphDict, aggregator: str = "sum", *, self_loops: bool = False
) -> Tensor:
    """Reduce the rows of `x` over each node's senders.

    The graph's `edge_weights` scale the terms of `"sum"`, `"mean"` and `"sym"`, and a degree is
    then a sum of absolute weights. The other aggregators reject them.

    Args:
        x: A tensor `(nodes, ...)` or a `ByType`. For a bipartite graph, `(sender_x, receiver_x)`,
            where `receiver_x` is a matrix that only gives the number of receivers.
        graph: A dict with `senders` and `receivers`.
        aggregator: `"sum"`, `"mean"`, `"max"`, `"min"`, `"std"` (the root of a variance of at
            least 1e-5), or `"sym"`: a sum in which an edge from v to u has the weight
            1 / sqrt(in-degree of u * out-degree of v).
        self_loops: Whether each node is one more neighbour of itself, with the weight 1.

    Returns:
        A tensor `(receivers, ...)`.

    Example:
        >>> graph = {"senders": np.array([0, 2]), "receivers": np.array([1, 1])}
        >>> x = np.array([[1.0], [5.0], [3.0]], "float32")
        >>> keras.ops.convert_to_numpy(ks.ops.aggregate(x, graph, "mean")).tolist()
        [[0.0], [2.0], [0.0]]
    """
    x, adjacency, loops = _prepare_inputs(x, graph, self_loops)
    result = _reduce(identity, [x], adjacency, aggregator, loops)
    return ops.cast(result, x.table.dtype)


def aggregate_multiples(
    x: Any, factors: Tensor, graph: GraphDict, aggregator: str, self_loops: bool
) -> Tensor:
    """Return the `"max"`, `"min"` or `"std"` of one column times a row of `factors`."""
    x, adjacency, loops = _prepare_inputs(x, graph, self_loops)
    check_no_edge_weights(graph, f"the aggregator {aggregator!r}")
    factors = upcast_to_float32(factors)
    if aggregator == "std":
        gated = _apply_gates(identity, [x], adjacency)
        return ops.cast(_reduce_std(*gated, adjacency, loops, factors), x.table.dtype)
    bounds = [factors * _reduce(identity, [x], adjacency, name, loops) for name in ("min", "max")]
    return ops.cast((ops.maximum if aggregator == "max" else ops.minimum)(*bounds), x.table.dtype)


def _prepare_inputs(
    x: Any, graph: GraphDict, self_loops: bool
) -> tuple[Operand, Adjacency, Tensor]:
    sender, receiver = split_inputs(x)
    adjacency = get_adjacency(graph, sender, receiver)
    call = MessageCall(lambda _, values: values, None, sender)
    loops = call.compute_self_loops(adjacency) if self_loops else None
    return adjacency.make_sender_operand(sender), adjacency, loops


def aggregate_messages(
    message: Message,
    receiver: Any,
    sender: Any,
    graph: GraphDict,
    aggregator: str = "sum",
    *,
    edge: Tensor = None,
    self_loops: bool = False,
    pure: bool = True,
    variables: Sequence[keras.Variable] | None = None,
) -> Tensor:
    """Reduce `message(receiver[u], sender[v])` over the edges from v into each node u.

    Args:
        message: Maps rows to rows, each on its own. It may use layers and their weights.
        receiver: A tensor `(receivers, ...)`, or a list or dict of those; dict entries are
            gathered only if they are read. `None` means as many receivers as senders.
        sender: Likewise, with a row per sender. It may also be or hold a `ByType`.
        graph: A dict with `senders` and `receivers`.
        aggregator: As in `aggregate`, which also describes `edge_weights`.
        edge: A tensor `(edges, ...)`, which `message` gets as a third argument.
        self_loops: As in `aggregate`. Such a loop has zeros as its `edge`.
        pure: `False` runs `message` once and stores its values. That happens anyway if it uses
            `keras.random`, changes state, or closes over a tensor.
        variables: All the variables that a pure `message` reads. By default, `message` is
            inspected to find them; an omitted variable gets no gradient.

    Returns:
        A tensor `(receivers, ...)`.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([3, 3])}
        >>> users, items = np.ones((2, 1), "float32"), np.full((4, 1), 2.0, "float32")
        >>> total = ks.ops.aggregate_messages(lambda u, v: u * v, items, users, graph)
        >>> keras.ops.convert_to_numpy(total).tolist()
        [[0.0], [0.0], [0.0], [4.0]]
    """
    adjacency = get_adjacency(graph, sender, receiver)
    call = MessageCall(message, receiver, sender, edge)
    function, operands = call.bind_operands(adjacency, variables, pure)
    loops = call.compute_self_loops(adjacency) if self_loops else None
    result = _reduce(function, operands, adjacency, aggregator, loops)
    return ops.cast(result, get_first_tensor(sender, receiver).dtype)


def aggregate_from_senders(
    message: Message, x: Any, graph: GraphDict, aggregator: str, edge: Tensor, variables: list[Any]
) -> Tensor:
    """Reduce `message(None, sender_x[v], edge)`, where `x` may be `(sender_x, receiver_x)`."""
    operand, adjacency, _ = _prepare_inputs(x, graph, self_loops=False)
    bound = MessageCall(message, None, operand.table, edge).bind_operands(adjacency, variables)
    return ops.cast(_reduce(*bound, adjacency, aggregator, None), operand.table.dtype)


def _reduce(
    message: Message, operands: Operands, adjacency: Adjacency, aggregator: str, loops: Tensor
) -> Tensor:
    """Return the aggregate in at least float32. `loops` are the self-loops' messages, if any."""
    return _reduce_gated(*_apply_gates(message, operands, adjacency), adjacency, aggregator, loops)


def _apply_gates(
    message: Message, operands: Operands, adjacency: Adjacency
) -> tuple[Message, Operands]:
    if (gates := adjacency.get_gates()) is None:
        return message, operands
    return lambda gate, *rows: scale_rows(upcast_to_float32(message(*rows)), gate), [
        gates,
        *operands,
    ]


def _reduce_gated(
    message: Message, operands: Operands, adjacency: Adjacency, aggregator: str, loops: Tensor
) -> Tensor:
    if checks.validate_choice("aggregator", aggregator, AGGREGATORS) in LINEAR_AGGREGATORS:
        return _reduce_linear(message, operands, adjacency, aggregator, loops)
    check_no_edge_weights(adjacency.graph, f"the aggregator {aggregator!r}")
    if aggregator == "min":
        loops = None if loops is None else -loops
        if message is identity:
            operands = [operands[0]._replace(table=-operands[0].table)]
            return -_reduce_gated(identity, operands, adjacency, "max", loops)
        return -_reduce_gated(lambda *rows: -message(*rows), operands, adjacency, "max", loops)
    if aggregator == "std":
        return _reduce_std(message, operands, adjacency, loops)
    maxima = _reduce_max(message, operands, adjacency)
    if loops is None:
        return adjacency.fill_edgeless(maxima)
    return adjacency.fill_edgeless(ops.maximum(maxima, loops), loops)


def _reduce_std(
    message: Message, operands: Operands, adjacency: Adjacency, loops: Tensor, factors: Tensor = 1.0
) -> Tensor:
    """Return the standard deviation of the messages times `factors`."""
    # Centred first, for accuracy. The variance's gradient with respect to the mean is 0.
    mean = ops.stop_gradient(_reduce_linear(message, operands, adjacency, "mean", loops))
    variance = _reduce_linear(
        lambda center, *rows: ops.square(upcast_to_float32(message(*rows)) - center),
        [Operand(mean, RECEIVER, is_constant=True), *operands],
        adjacency,
        "mean",
        None if loops is None else ops.square(loops - mean),
    )
    deviation = ops.sqrt(ops.maximum(variance * factors**2, MIN_VARIANCE))
    return adjacency.fill_edgeless(deviation) if loops is None else deviation


def _reduce_linear(
    message: Message, operands: Operands, adjacency: Adjacency, aggregator: str, loops: Tensor
) -> Tensor:
    weights = adjacency.get_weights()
    factors = [] if weights is None else [adjacency.make_slot_operand(weights)]

    def compute_degrees(outgoing: bool) -> Tensor:
        if weights is None:
            degrees = ops.cast(adjacency.get_degrees(outgoing), "float32")
        else:
            degrees = adjacency.compute_strengths(weights, outgoing)
        return ops.where(degrees > 0, degrees, 1.0) if loops is None else degrees + 1

    if aggregator == "sym":
        scale = ops.rsqrt(compute_degrees(outgoing=True))
        loops = None if loops is None else scale_rows(loops, adjacency.get_loop_rows(scale))
        if message is identity and operands[0].source == SENDER:  # once per node, not per edge
            operands = [Operand(scale_rows(upcast_to_float32(operands[0].table), scale), SENDER)]
        else:
            factors.append(Operand(scale, SENDER, is_constant=weights is None))

    def scale_message(*rows: Tensor) -> Tensor:
        value = upcast_to_float32(message(*rows[len(factors) :]))
        for factor in rows[: len(factors)]:
            value = scale_rows(value, factor)
        return value

    function = scale_message if factors else message
    total = kernel.sum_messages(function, [*factors, *operands], adjacency.edge_set)
    total = adjacency.extrapolate_sums(total)
    total = total if loops is None else total + loops
    if aggregator == "sum":
        return total
    count = expand_to_rank(ops.cast(compute_degrees(outgoing=False), total.dtype), total)
    return total / count if aggregator == "mean" else total * ops.rsqrt(count)


def _reduce_max(message: Message, operands: Operands, adjacency: Adjacency) -> Tensor:
    edge_set = adjacency.edge_set
    if not any(backend.needs_gradient(x.table) for x in operands):
        return kernel.reduce_messages(message, operands, edge_set, "max")[0]
    if message is identity:
        return _reduce_stored_max(operands[0], adjacency)

    # A message may round differently when it is recomputed, so the gradient is routed by slot.
    def select_maximum(argmax: Tensor, slot: Tensor, *rows: Tensor) -> Tensor:
        is_maximum = argmax == expand_to_rank(slot, argmax)
        return ops.where(is_maximum, upcast_to_float32(message(*rows)), 0.0)

    maxima, argmax = kernel.find_maxima(message, operands, edge_set)
    slots = ops.arange(ops.shape(edge_set.senders)[0], dtype="int32")
    routing = [Operand(argmax, RECEIVER, True), adjacency.make_slot_operand(slots, True)]
    return kernel.attach_gradient(maxima, select_maximum, [*routing, *operands], edge_set)


def _reduce_stored_max(x: Operand, adjacency: Adjacency) -> Tensor:
    """Return the maxima of stored values. These compare exactly, so ties share the gradient."""
    (maxima,) = kernel.reduce_messages(identity, [x], adjacency.edge_set, "max")

    def count_tie(maximum: Tensor, value: Tensor) -> Tensor:
        return ops.cast(upcast_to_float32(value) >= maximum, maximum.dtype)

    def share_maximum(fraction: Tensor, maximum: Tensor, value: Tensor) -> Tensor:
        value = upcast_to_float32(value)
        return ops.where(value >= maximum, value * fraction, 0.0)

    operands = [Operand(maxima, RECEIVER, is_constant=True), x]
    (tie_counts,) = kernel.reduce_messages(count_tie, operands, adjacency.edge_set)
    operands.insert(0, Operand(1 / ops.maximum(tie_counts, 1.0), RECEIVER, is_constant=True))
    return kernel.attach_gradient(maxima, share_maximum, operands, adjacency.edge_set)
