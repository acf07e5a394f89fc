"""Attention: a softmax over each node's incoming edges."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.ops import kernel
from keras_sinc.ops.adjacency import check_no_edge_weights, get_adjacency
from keras_sinc.ops.engines.segment import compute_slot_messages
from keras_sinc.ops.messages import MessageCall
from keras_sinc.ops.operands import RECEIVER, SENDER, Message, Operand
from keras_sinc.ops.short_axes import scale_last


def attend(
    score: Message,
    receiver: Any,
    sender: Any,
    values: Tensor,
    graph: GraphDict,
    *,
    edge: Tensor = None,
    self_loops: bool = False,
    dropout: Callable[[Tensor], Tensor] | None = None,
    return_weights: bool = False,
    return_normalizer: bool = False,
    variables: Sequence[keras.Variable] | None = None,
) -> Any:
    """Average the senders' `values` at each receiver, weighted by a softmax of the edges' scores.

    Args:
        score: Like the `message` of `aggregate_messages`; it returns `(rows, heads)`.
        receiver: As in `aggregate_messages`.
        sender: As in `aggregate_messages`.
        values: A tensor `(senders, heads, width)`.
        graph: A dict with `senders` and `receivers`.
        edge: A tensor `(edges, ...)`, which `score` gets as a third argument.
        self_loops: Whether each node is one more neighbour of itself, with zeros as its `edge`.
        dropout: A function to apply to the attention weights.
        return_weights: Whether to also return the attention weights before dropout.
        return_normalizer: Whether to instead return the log of the softmax's denominator,
            `(receivers, heads)`, with which softmaxes over several edge sets combine.
        variables: As in `aggregate_messages`.

    Returns:
        A tensor `(receivers, heads, width)` and, if `return_weights`, one `(edges, heads)` in the
        order of the graph's edges. An added self-loop has the rest of its node's total of 1.

    Example:
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 1])}
        >>> scores, values = keras.ops.zeros((2, 1)), np.array([[[1.0]], [[3.0]]], "float32")
        >>> float(ks.ops.attend(lambda u, v: u + v, scores, scores, values, graph)[1, 0, 0])
        2.0
    """
    values = ops.convert_to_tensor(values)
    adjacency = get_adjacency(graph, values, receiver)
    check_no_edge_weights(graph, "attention")
    edge_set, call = adjacency.edge_set, MessageCall(score, receiver, sender, edge)
    function, operands = call.bind_operands(adjacency, variables)

    (shift,) = kernel.reduce_messages(function, operands, edge_set, "max")
    if self_loops:
        loop_scores = call.compute_self_loops(adjacency)
        loop_values = upcast_to_float32(adjacency.get_loop_rows(values))
        if edge_set.full_degrees is not None:  # the loop is always there, unlike sampled edges
            loop_scores -= ops.log(adjacency.extrapolate_sums(ops.ones_like(loop_scores)))
        shift = ops.maximum(shift, loop_scores)
    shift = ops.stop_gradient(shift if self_loops else adjacency.fill_edgeless(shift))

    # The values are often among the score's operands, and are then gathered once.
    count = len(operands)
    is_values = [x.table is values and x.source == SENDER for x in operands]
    value_index = [*is_values, True].index(True)
    if value_index == count:
        operands.append(Operand(values, SENDER))
    gates, gate_index = adjacency.get_gates(), len(operands)
    if gates is not None:
        operands.append(gates)
    if dropout is not None:
        keep_factors = dropout(ops.ones((ops.shape(edge_set.senders)[0], values.shape[1])))
        operands.append(adjacency.make_slot_operand(keep_factors, is_constant=True))
        if self_loops:
            loop_values = loop_values * dropout(ops.ones_like(shift))[..., None]

    def compute_weight(shift: Tensor, *rows: Tensor) -> Tensor:
        # The cap is reached only in empty slots, where it keeps gradients finite.
        return ops.exp(ops.minimum(upcast_to_float32(function(*rows[:count])) - shift, 30.0))

    def get_value(*rows: Tensor) -> Tensor:
        value = upcast_to_float32(rows[value_index])
        value = value if gates is None else value * rows[gate_index][:, None, None]
        return value if dropout is None else value * rows[-1][..., None]

    def compute_terms(shift: Tensor, *rows: Tensor) -> list[Tensor]:
        weight = compute_weight(shift, *rows)
        return [weight, weight[..., None] * get_value(*rows)]

    # With the denominator held constant, the sum of these terms has the softmax's gradient.
    def compute_surrogate(mean: Tensor, shift: Tensor, *rows: Tensor) -> Tensor:
        return scale_last(compute_weight(shift, *rows), get_value(*rows) - mean)

    shifted = [Operand(shift, RECEIVER), *operands]
    total, mean = kernel.reduce_messages(compute_terms, shifted, edge_set)
    if self_loops:
        loop_weights = ops.exp(loop_scores - shift)
        total, mean = total + loop_weights, mean + loop_weights[..., None] * loop_values
    total = ops.stop_gradient(ops.where(total > 0, total, 1.0))
    mean, log_total = ops.stop_gradient(mean / total[..., None]), shift + ops.log(total)

    shifted[0] = Operand(log_total, RECEIVER, is_constant=True)
    centered = [Operand(mean, RECEIVER, is_constant=True), *shifted]
    result = kernel.attach_gradient(mean, compute_surrogate, centered, edge_set)
    if self_loops:
        loop_weights = ops.exp(loop_scores - log_total)
        result = result + _keep_only_gradient(scale_last(loop_weights, loop_values - mean))
    result = ops.cast(result, values.dtype)
    if not (return_weights or return_normalizer):
        return result

    log_total = kernel.attach_gradient(log_total, compute_weight, shifted, edge_set)
    log_total = log_total + _keep_only_gradient(loop_weights) if self_loops else log_total
    if return_normalizer:
        factors = ops.log(adjacency.extrapolate_sums(ops.ones_like(log_total)))
        is_defined = ops.logical_or(edge_set.in_degrees[:, None] > 0, self_loops)
        return result, ops.where(is_defined, log_total + factors, -1e30)
    shifted = [Operand(log_total, RECEIVER), *operands]
    weights = compute_slot_messages(compute_weight, shifted, edge_set.by_receiver)
    return result, adjacency.to_edges(weights)


def _keep_only_gradient(x: Tensor) -> Tensor:
    return x - ops.stop_gradient(x)
