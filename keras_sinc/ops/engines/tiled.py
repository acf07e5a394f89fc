"""The engine for tiles under XLA, which fuses the gathers, the message and the reduction."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keras import ops

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import IDENTITY, expand_to_rank, upcast_to_float32
from keras_sinc.batch.graph_batch import Tiles
from keras_sinc.batch.types import Tensor
from keras_sinc.ops import summation
from keras_sinc.ops.engines import blocks
from keras_sinc.ops.engines.blocks import Selector
from keras_sinc.ops.operands import (
    RECEIVER,
    SENDER,
    SHARED,
    SLOT,
    Message,
    Operand,
    Operands,
    Tensors,
    compute_message_vjp,
    evaluate_message,
    get_first_rows,
)
from keras_sinc.ops.summation import SumPlan

_BINARY_OPS = {"sum": ops.add, "max": ops.maximum}


class _OutputSpec(NamedTuple):
    """The shape of one result of a scan, and the row that each value is reduced into."""

    rows: Tensor  # `(blocks, rows, columns)`, or `None` for one value per block
    row_count: Tensor
    example_row: Tensor
    has_repeats: bool = True  # whether a row may get many values
    is_by_owner: bool = False


def reduce_messages(
    message: Message, operands: Operands, tiles: Tiles, reduction: str = "sum"
) -> list[Tensor]:
    """Implement `Engine.reduce_messages`."""

    def reduce_block(operands: Operands, block: Tiles) -> list[Tensor]:
        columns = zip(*_evaluate_columns(message, operands, block, reduction), strict=True)
        return [functools.reduce(_BINARY_OPS[reduction], parts) for parts in columns]

    examples = evaluate_message(message, get_first_rows(operands))
    specs = [_make_owner_spec(tiles, example) for example in examples]
    return _scan_blocks(reduce_block, specs, operands, tiles, reduction)


def find_maxima(message: Message, operands: Operands, tiles: Tiles) -> list[Tensor]:
    """Implement `Engine.find_maxima`."""
    shape = ops.shape(tiles.neighbors)
    all_slots = ops.reshape(ops.arange(ops.size(tiles.neighbors), dtype="int32"), shape)

    def update_maxima(totals: list[Tensor], select: Selector) -> list[Tensor]:
        block, block_operands = blocks.select_block(tiles, operands, select)
        columns = _evaluate_columns(message, block_operands, block, "max")
        slots = ops.unstack(select(all_slots), block.width, axis=1)
        row_maxima = functools.reduce(ops.maximum, (values for (values,) in columns))
        argmax = expand_to_rank(slots[0], row_maxima)
        for (values,), slot in zip(columns, slots, strict=True):
            argmax = ops.where(values >= row_maxima, expand_to_rank(slot, values), argmax)
        # Slots ascend from block to block, so a later and larger message replaces the argmax.
        maxima = backend.scatter_reduce(totals[0], row_maxima, block.owners, "max")
        argmax = ops.where(row_maxima >= backend.take_rows(maxima, block.owners), argmax, -1)
        return [maxima, backend.scatter_reduce(totals[1], argmax, block.owners, "max")]

    (example,) = evaluate_message(message, get_first_rows(operands))
    maxima = _make_accumulator(tiles.owner_count, example, IDENTITY["max"], tiles)
    totals = [maxima, ops.cast(maxima > 0, "int32") - 1]
    if backend.is_on_cpu(maxima):
        return _loop_over_blocks(update_maxima, totals, tiles)
    return update_maxima(totals, blocks.merge_blocks(tiles))


def compute_vjp(
    message: Message,
    operands: Operands,
    upstream: Tensor,
    by_receiver: Tiles,
    by_sender: Tiles | None,
) -> dict[int, Tensor]:
    """Implement `Engine.compute_vjp`, where possible by one gathering pass per endpoint."""
    inputs = [*operands, Operand(upstream, RECEIVER, is_constant=True)]
    if by_sender is None or any(x.source in (SLOT, SHARED) for x in operands):
        return _scatter_gradients(message, inputs, by_receiver)
    gradients: dict[int, Tensor] = {}
    for owner, tiles in ((RECEIVER, by_receiver), (SENDER, by_sender)):
        indices = [i for i, x in enumerate(inputs) if x.source == owner and not x.is_constant]

        def differentiate_message(*rows: Tensor, indices: list[int] = indices) -> Tensors:
            return compute_message_vjp(message, rows[:-1], indices, rows[-1])

        if indices:
            swapped = [x._replace(source=RECEIVER if x.source == owner else SENDER) for x in inputs]
            tiles = tiles._replace(owner_count=ops.shape(inputs[indices[0]].table)[0])
            totals = reduce_messages(differentiate_message, swapped, tiles)
            gradients.update(zip(indices, totals, strict=True))
    return gradients


def _scatter_gradients(message: Message, inputs: Operands, tiles: Tiles) -> dict[int, Tensor]:
    """Return the gradients from one scattering pass. The last of `inputs` is the upstream one."""
    indices = [i for i, x in enumerate(inputs) if not x.is_constant]

    def differentiate_block(operands: Operands, block: Tiles) -> list[Tensor]:
        columns = _gather_columns(operands, blocks.get_valid_rows(operands, block), block)
        gradients = [
            compute_message_vjp(message, row[:-1], indices, backend.fill_rows(row[-1], empty, 0.0))
            for row, empty in columns
        ]
        return list(map(join_columns, indices, zip(*gradients, strict=True)))

    def join_columns(index: int, columns: Tensors) -> Tensor:
        if inputs[index].source in (SENDER, SLOT):
            return ops.concatenate(columns)
        total = functools.reduce(ops.add, columns)
        return total[None] if inputs[index].source == SHARED else total

    def make_spec(x: Operand) -> _OutputSpec:
        if x.source == SHARED:
            return _OutputSpec(None, 1, x.table[None], has_repeats=False)
        if x.source == RECEIVER:
            return _make_owner_spec(tiles, x.table[:1])
        rows = x.rows if x.source == SLOT else ops.maximum(tiles.neighbors, 0)
        has_repeats = x.source == SENDER or x.has_repeats
        return _OutputSpec(rows, ops.shape(x.table)[0], x.table[:1], has_repeats)

    specs = [make_spec(inputs[i]) for i in indices]
    totals = zip(indices, _scan_blocks(differentiate_block, specs, inputs, tiles), strict=True)
    return {i: total[0] if inputs[i].source == SHARED else total for i, total in totals}


def _make_owner_spec(tiles: Tiles, example_row: Tensor) -> _OutputSpec:
    return _OutputSpec(tiles.owners[..., None], tiles.owner_count, example_row, is_by_owner=True)


def _scan_blocks(
    function: Callable[[Operands, Tiles], list[Tensor]],
    specs: list[_OutputSpec],
    operands: Operands,
    tiles: Tiles,
    reduction: str = "sum",
) -> list[Tensor]:
    """Reduce the column-major values that `function` returns for each block into `specs`."""
    plans = [
        summation.plan_sum(spec.rows, spec.row_count, spec.is_by_owner)
        if reduction == "sum" and spec.has_repeats and tiles.has_hubs
        else SumPlan(spec.rows, spec.row_count)
        for spec in specs
    ]

    def evaluate_block(select: Selector) -> Iterator[tuple[Tensor, Tensor]]:
        block, block_operands = blocks.select_block(tiles, operands, select)
        for values, plan in zip(function(block_operands, block), plans, strict=True):
            rows = ops.zeros((1, 1), "int32") if plan.rows is None else select(plan.rows)
            yield values, ops.ravel(ops.transpose(rows))

    def add_block(totals: list[Tensor], select: Selector) -> list[Tensor]:
        parts = zip(totals, evaluate_block(select), strict=True)
        return [backend.scatter_reduce(total, *part, reduction) for total, part in parts]

    # First tiles are in the order of the result, so they need no scatter. That measures faster only
    # for messages that XLA fuses whole; the intermediates of others need a block to stay in cache.
    is_fusible = all(x.source in (RECEIVER, SENDER) and len(x.table.shape) < 3 for x in operands)
    is_plain_sum = reduction == "sum" and len(specs) == 1 and specs[0].is_by_owner
    if tiles.first_tiles is not None and is_fusible and is_plain_sum:
        (plan,), count = plans, tiles.owner_count

        def sum_tiles() -> Tensor:
            ((values, _),) = evaluate_block(blocks.take_tiles(tiles, tiles.first_tiles[:count]))
            spill_rows = [(0, plan.row_count - count)] + [(0, 0)] * (len(values.shape) - 1)
            overflow = blocks.take_tiles(tiles, tiles.overflow_tiles)
            return add_block([ops.pad(values, spill_rows)], overflow)[0]

        # On a CPU, the branch keeps XLA from fusing the operands' producers into every gather.
        make_zeros = functools.partial(_make_accumulator, plan.row_count, specs[0].example_row, 0.0)
        if backend.is_on_cpu(tiles.owners):
            buffers = [
                ops.cond(_count_used_blocks(tiles) > 0, sum_tiles, lambda: make_zeros(tiles))
            ]
        else:
            buffers = [sum_tiles()]
    # Even one block takes the loop: outside one, XLA keeps the forward gathers for the gradient.
    # On an accelerator, each iteration would cost a launch and a host synchronisation.
    elif backend.is_on_cpu(tiles.owners):
        buffers = [
            _make_accumulator(plan.row_count, spec.example_row, IDENTITY[reduction], tiles)
            for plan, spec in zip(plans, specs, strict=True)
        ]
        buffers = _loop_over_blocks(add_block, buffers, tiles)
    else:
        parts = zip(evaluate_block(blocks.merge_blocks(tiles)), plans, strict=True)
        buffers = [backend.segment_reduce(*part, plan.row_count, reduction) for part, plan in parts]
    return [plan.finish_sum(buffer) for plan, buffer in zip(plans, buffers, strict=True)]


def _count_used_blocks(tiles: Tiles) -> Tensor:
    first_slots = tiles.owners[:, 0] if tiles.has_gaps else tiles.neighbors[:, 0, 0]
    return ops.sum(ops.cast(first_slots >= 0, "int32"))


def _make_accumulator(row_count: Tensor, example_row: Tensor, fill: float, tiles: Tiles) -> Tensor:
    # The condition is never true. Without that dependency on the inputs, XLA would allocate the
    # accumulators of all layers at the start of a step.
    example_row = upcast_to_float32(example_row)
    zeros = ops.zeros((row_count, *example_row.shape[1:]), example_row.dtype)
    return zeros + ops.where(_count_used_blocks(tiles) < 0, example_row, fill)


def _loop_over_blocks(
    update: Callable[[list[Tensor], Selector], list[Tensor]], totals: list[Tensor], tiles: Tiles
) -> list[Tensor]:
    """Apply `update` to `totals` for each block that has edges."""

    def run_iteration(index: Tensor, totals: list[Tensor]) -> list[Tensor]:
        # A slice would make TensorFlow compile for every batch, and with a clipped index XLA
        # would hoist a single block's work out of the loop.
        return update(totals, functools.partial(ops.take, indices=index, axis=0))

    return list(ops.fori_loop(0, _count_used_blocks(tiles), run_iteration, totals))


def _gather_columns(
    operands: Operands, rows: Tensors, block: Tiles
) -> Iterator[tuple[Tensors, Tensor]]:
    """Yield for each column of `block` the message's arguments, and which slots are empty.

    Callers unroll their reduction over these: XLA does not fuse a gather into an axis reduction.
    """
    columns = [None if r is None else ops.unstack(r, r.shape[1] or block.width, 1) for r in rows]
    arguments = [x.table for x in operands]
    for column, is_empty in enumerate(ops.unstack(block.neighbors < 0, block.width, axis=1)):
        for i, (x, indices) in enumerate(zip(operands, columns, strict=True)):
            if indices is not None and (x.source != RECEIVER or not column):
                arguments[i] = backend.take_clipped_rows(x.table, indices[column])
        yield list(arguments), is_empty


def _evaluate_columns(
    message: Message, operands: Operands, block: Tiles, reduction: str
) -> list[list[Tensor]]:
    """Return the results for each column of `block`, with the reduction's identity if empty."""
    # Replaced, not multiplied by 0: an empty slot's message may be infinite.
    return [
        [backend.fill_rows(x, empty, IDENTITY[reduction]) for x in evaluate_message(message, row)]
        for row, empty in _gather_columns(operands, blocks.get_rows(operands, block), block)
    ]
