"""The engine for PyTorch, which fuses nothing: it reduces a CSR edge list in cache-sized chunks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import IDENTITY, expand_to_rank, upcast_to_float32
from keras_sinc.batch.graph_batch import Tiles
from keras_sinc.batch.types import Tensor
from keras_sinc.ops import summation
from keras_sinc.ops.operands import (
    RECEIVER,
    SENDER,
    SHARED,
    SLOT,
    Message,
    Operand,
    Operands,
    compute_message_vjp,
    evaluate_message,
    gather_arguments,
    identity,
)
from keras_sinc.ops.summation import SumPlan

CPU_CHUNK_SIZE, ACCELERATOR_CHUNK_SIZE = 2**19, 2**26  # elements per operand and chunk
STORED_CHUNKS = 4  # up to this many, a CPU keeps its messages for the backward pass


class _EdgeList(NamedTuple):
    """The slots of tiles. Only a CPU drops the empty ones: counting them would stall a device."""

    owners: Tensor
    neighbors: Tensor
    slots: Tensor
    is_empty: Tensor  # marks the slots that repeat a real edge; `None` if they were dropped
    runs: Tensor  # each edge's row in a sum by owner, before `finish_sum`
    plan: SumPlan  # of that sum or, with `run_starts`, of the sum of the runs
    run_starts: Tensor = None  # each run's first edge, if the edges are sorted by owner
    offset: int = 0  # of this chunk among all edges

    def get_rows(self, x: Operand) -> Tensor:
        endpoints = {RECEIVER: self.owners, SENDER: self.neighbors}
        return x.rows.ravel()[self.slots] if x.source == SLOT else endpoints.get(x.source)

    def gather_arguments(self, operands: Operands) -> list[Tensor]:
        return gather_arguments(operands, list(map(self.get_rows, operands)))

    @property
    def run_count(self) -> int:
        return int(self.plan.row_count) if self.run_starts is None else len(self.run_starts)

    def finish_sum(self, runs: Tensor) -> Tensor:
        """Return a row per owner from a row per run."""
        plan = self.plan
        if self.run_starts is not None and len(runs) > plan.segment_count:
            runs = backend.segment_reduce(runs, plan.rows, plan.row_count, "sum")
        return plan.finish_sum(runs)

    def fill_empty(self, values: Tensor, fill: float) -> Tensor:
        return values if self.is_empty is None else backend.fill_rows(values, self.is_empty, fill)


def reduce_messages(
    message: Message, operands: Operands, tiles: Tiles, reduction: str = "sum"
) -> list[Tensor]:
    """Implement `Engine.reduce_messages`."""
    if reduction == "sum" and _is_neighbor_sum(message, operands, tiles):
        return [_sum_neighbors(operands[0].table, tiles)]
    totals: list[Tensor] = []
    edges, fill = _get_edge_list(tiles), IDENTITY[reduction]
    row_count = edges.run_count if reduction == "sum" else tiles.owner_count
    for chunk in _iterate_chunks(tiles, operands):
        outputs = evaluate_message(message, chunk.gather_arguments(operands))
        totals = totals or [x.new_full((row_count, *x.shape[1:]), fill) for x in outputs]
        for total, values in zip(totals, outputs, strict=True):
            values = chunk.fill_empty(values.detach(), fill)
            if reduction == "sum":
                _add_to_runs(total, values, chunk)
            else:
                backend.scatter_reduce(total, values, chunk.owners, reduction)
    return list(map(edges.finish_sum, totals)) if reduction == "sum" else totals


def can_store_messages(operands: Operands, tiles: Tiles) -> bool:
    """Return whether the messages are few enough that storing them beats recomputing them."""
    edges = _get_edge_list(tiles)
    # torch's own gradient sums one by one, in the operands' precision.
    is_accurate = not tiles.has_hubs and all(x.table.element_size() >= 4 for x in operands)
    is_small = len(edges.owners) * _get_row_size(operands) <= STORED_CHUNKS * CPU_CHUNK_SIZE
    return is_accurate and is_small and edges.is_empty is None


def sum_with_autograd(message: Message, operands: Operands, tiles: Tiles) -> Tensor:
    """Return the sum of each owner's messages, which are stored for torch's own gradient."""
    edges = _get_edge_list(tiles)
    operands = [x._replace(table=x.table.detach()) if x.is_constant else x for x in operands]
    (values,) = evaluate_message(message, edges.gather_arguments(operands))
    return backend.segment_reduce(values, edges.owners, tiles.owner_count, "sum")


def find_maxima(message: Message, operands: Operands, tiles: Tiles) -> list[Tensor]:
    """Implement `Engine.find_maxima`."""
    maxima = argmax = None
    for chunk in _iterate_chunks(tiles, operands):
        (values,) = evaluate_message(message, chunk.gather_arguments(operands))
        values = chunk.fill_empty(values.detach(), IDENTITY["max"])
        if maxima is None:
            maxima = values.new_full((tiles.owner_count, *values.shape[1:]), IDENTITY["max"])
            argmax = maxima.new_zeros(maxima.shape).int()
        backend.scatter_reduce(maxima, values, chunk.owners, "max")
        # Slots ascend from chunk to chunk, so a later and larger message replaces the argmax.
        is_maximum = values >= backend.take_rows(maxima, chunk.owners)
        slots = is_maximum * expand_to_rank(chunk.slots.int(), values)
        backend.scatter_reduce(argmax, slots, chunk.owners, "max")
    return [maxima, argmax]


def compute_vjp(
    message: Message,
    operands: Operands,
    upstream: Tensor,
    by_receiver: Tiles,
    by_sender: Tiles | None,
) -> dict[int, Tensor]:
    """Implement `Engine.compute_vjp`."""
    if by_sender is not None and _is_neighbor_sum(message, operands, by_sender):
        return {0: _sum_neighbors(upstream, by_sender)}
    edges, upstream = _get_edge_list(by_receiver), upstream.contiguous()
    totals, plans = {}, {}
    for i, x in enumerate(operands):
        if x.is_constant:
            continue
        shape = list(x.table.shape)
        if x.source == RECEIVER:
            shape[0] = edges.run_count
        elif x.source != SHARED:
            plans[i] = _plan_scatter(x, by_receiver)
            shape[0] = plans[i].row_count
        totals[i] = upstream.new_zeros(shape)
    inputs = [*operands, Operand(upstream, RECEIVER)]
    for chunk in _iterate_chunks(by_receiver, inputs):
        *arguments, cotangent = chunk.gather_arguments(inputs)
        cotangent = chunk.fill_empty(cotangent, 0.0)
        gradients = compute_message_vjp(message, arguments, list(totals), cotangent)
        for (i, total), values in zip(totals.items(), gradients, strict=True):
            if operands[i].source == SHARED:
                total += values
            elif operands[i].source == RECEIVER:
                _add_to_runs(total, values.detach(), chunk)
            else:
                rows = plans[i].rows[chunk.offset : chunk.offset + len(values)]
                backend.scatter_reduce(total, values, rows, "sum")
    by_owner = {i: edges.finish_sum(totals[i]) for i in totals if operands[i].source == RECEIVER}
    return totals | by_owner | {i: plan.finish_sum(totals[i]) for i, plan in plans.items()}


def _plan_scatter(x: Operand, tiles: Tiles) -> SumPlan:
    """Plan the sum of all edges' gradients into the rows of a `SENDER` or `SLOT` operand."""
    rows, count = _get_edge_list(tiles).get_rows(x), len(x.table)
    if x.source == SLOT:
        return summation.plan_sum(rows, count, False) if x.has_repeats else SumPlan(rows, count)
    if "sender_plan" not in tiles.cache:
        tiles.cache["sender_plan"] = summation.plan_sum(rows, count, is_sorted=False)
    plan: SumPlan = tiles.cache["sender_plan"]
    return plan


def _is_neighbor_sum(message: Message, operands: Operands, tiles: Tiles) -> bool:
    return message is identity and operands[0].source == SENDER and tiles.width > 1


def _sum_neighbors(table: Tensor, tiles: Tiles) -> Tensor:
    import torch

    rows, edges = upcast_to_float32(table).reshape(len(table), -1), _get_edge_list(tiles)
    if edges.run_starts is not None:
        total = edges.finish_sum(_sum_bags(rows, edges.neighbors, edges.run_starts))
    else:  # a bag per tile spreads a hub over the device; empty slots read an added row of zeros
        slots = edges.neighbors.masked_fill(edges.is_empty, len(rows)).view(-1, tiles.width)
        sums = _sum_bags(torch.nn.functional.pad(rows, (0, 0, 0, 1)), slots, None)
        total = summation.segment_sum(sums, tiles.owners.ravel(), tiles.owner_count, True)
    return total.view(-1, *table.shape[1:])


def _sum_bags(table: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    import torch

    return torch.nn.functional.embedding_bag(rows, table.contiguous(), starts, mode="sum")


def _add_to_runs(total: Tensor, values: Tensor, chunk: _EdgeList) -> None:
    import torch

    if chunk.run_starts is None:
        backend.scatter_reduce(total, values, chunk.runs, "sum")
        return
    first, stop = int(chunk.runs[0]), int(chunk.runs[-1]) + 1
    starts = (chunk.run_starts[first:stop] - chunk.offset).clamp_(min=0)
    rows = torch.arange(len(values), device=starts.device)
    sums = _sum_bags(values.reshape(len(values), -1), rows, starts)
    total[first:stop] += sums.view(-1, *total.shape[1:])


def _get_row_size(operands: Operands) -> int:
    return max([1, *(math.prod(x.table.shape[1:]) for x in operands if x.source != SHARED)])


def _iterate_chunks(tiles: Tiles, operands: Operands) -> Iterator[_EdgeList]:
    edges = _get_edge_list(tiles)
    elements = CPU_CHUNK_SIZE if backend.is_on_cpu(tiles.owners) else ACCELERATOR_CHUNK_SIZE
    size = max(elements // _get_row_size(operands), 1)
    for start in range(0, len(edges.owners), size):
        columns = [None if x is None else x[start : start + size] for x in edges[:5]]
        yield _EdgeList._make([*columns, edges.plan, edges.run_starts, start])


def _get_edge_list(tiles: Tiles) -> _EdgeList:
    if "edge_list" not in tiles.cache:
        tiles.cache["edge_list"] = _build_edge_list(tiles)
    edges: _EdgeList = tiles.cache["edge_list"]
    return edges


def _build_edge_list(tiles: Tiles) -> _EdgeList:
    import torch

    owners, neighbors = tiles.owners.ravel().long(), tiles.neighbors.ravel()
    is_real = neighbors >= 0
    if backend.is_on_cpu(is_real) and backend.is_concrete(is_real) and is_real.any():
        slots = is_real.nonzero()[:, 0]
        owners = owners.index_select(0, slots // tiles.width)
        neighbors, is_empty = neighbors.index_select(0, slots), None
        if tiles.width > 1:
            runs = _split_runs(owners, tiles.owner_count)
            return _EdgeList(owners, neighbors.long(), slots, None, *runs)
    else:
        # An empty slot repeats its tile's first edge or, failing that, the very first.
        slots = torch.arange(len(is_real), device=is_real.device)
        slots = torch.where(is_real, slots, slots - slots % tiles.width)
        slots, is_empty = slots * is_real[slots], ~is_real
        owners, neighbors = owners[slots // tiles.width], neighbors[slots].clamp(min=0)
    plan = summation.plan_sum(owners, tiles.owner_count, is_sorted=tiles.width > 1)
    return _EdgeList(owners, neighbors.long(), slots, is_empty, plan.rows, plan)


def _split_runs(owners: Tensor, node_count: int) -> tuple[Tensor, SumPlan, Tensor]:
    """Split each node's sorted edges into one or more runs of at most `RUN_LENGTH`.

    Returns:
        Each edge's run, the plan for the sum of the runs, and each run's first edge.
    """
    import torch

    bounds = torch.searchsorted(owners, torch.arange(node_count + 1, device=owners.device))
    starts, degrees = bounds[:-1], bounds.diff()
    if degrees.max() <= summation.RUN_LENGTH:
        return owners, SumPlan(None, node_count), starts
    run_counts = (degrees - 1).clamp(min=0) // summation.RUN_LENGTH + 1
    ranks = torch.arange(len(owners), device=owners.device) - starts[owners]
    runs = (run_counts.cumsum(0) - run_counts)[owners] + ranks // summation.RUN_LENGTH
    run_owners = torch.repeat_interleave(run_counts)
    lengths = runs.bincount(minlength=len(run_owners))
    return runs, summation.plan_sum(run_owners, node_count, True), lengths.cumsum(0) - lengths
