"""Hierarchical segment sums, whose rounding error does not grow with the length of a segment.

Adding a million equal float32 values one by one is off by almost 1%. Here a long segment's values
go to spill rows of about `RUN_LENGTH` values each, and the spill rows are then added likewise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch.types import Tensor

RUN_LENGTH = 128
_DYNAMIC_LEVELS = 2  # where the row count is unknown; enough for `RUN_LENGTH ** 4` values


class SumPlan(NamedTuple):
    """Where each value is added, in a buffer of a row per segment followed by the spill rows."""

    rows: Tensor
    segment_count: Tensor
    spill_ids: Tensor = None  # each spill row's segment, sorted; `None` if there are none

    @property
    def row_count(self) -> Tensor:
        """The number of rows in the buffer."""
        spill_count = 0 if self.spill_ids is None else ops.shape(self.spill_ids)[0]
        return self.segment_count + spill_count

    def finish_sum(self, buffer: Tensor) -> Tensor:
        """Return the segments' sums from the filled `buffer`, which may be modified in place."""
        if self.spill_ids is None:
            return buffer
        count, ids = self.segment_count, self.spill_ids
        total, values = buffer[:count], ops.copy(buffer[count:])
        for _ in range(_count_levels(ids.shape[0])):
            runs, is_head, head_ids = _find_runs(ids)
            total = backend.scatter_reduce(
                total, backend.fill_rows(values, is_head, 0.0), ids, "sum"
            )
            heads, ids = backend.fill_rows(values, ~is_head, 0.0), head_ids
            values = backend.segment_reduce(heads, runs, ops.shape(ids)[0], "sum")
        return backend.scatter_reduce(total, values, ids, "sum")


def plan_sum(ids: Tensor, segment_count: Tensor, is_sorted: bool) -> SumPlan:
    """Plan the sum by `ids` of any shape. If `is_sorted`, equal ids are adjacent but for zeros."""
    flat = ops.ravel(ids)
    if not _count_levels(flat.shape[0]) or backend.has_short_segments(flat, RUN_LENGTH):
        return SumPlan(ids, segment_count)
    if is_sorted:
        runs, is_head, spill_ids = _find_runs(flat)
        rows = ops.where(is_head, segment_count + runs, flat)
    else:
        rows, spill_ids = _spread_long_segments(ops.cast(flat, "int32"), segment_count)
    return SumPlan(ops.reshape(rows, ops.shape(ids)), segment_count, spill_ids)


def segment_sum(values: Tensor, ids: Tensor, segment_count: Tensor, is_sorted: bool) -> Tensor:
    """Return the sum of each segment's rows of `values`."""
    if backend.runs_tf_graphs and backend.is_on_cpu(values):  # two casts cost less than levels
        total = backend.segment_reduce(ops.cast(values, "float64"), ids, segment_count, "sum")
        return ops.cast(total, values.dtype)
    plan = plan_sum(ids, segment_count, is_sorted)
    return plan.finish_sum(backend.segment_reduce(values, plan.rows, plan.row_count, "sum"))


def gather_rows(values: Tensor, ids: Tensor, is_sorted: bool = False) -> Tensor:
    """Return `values[ids]`, with a gradient that is summed hierarchically and in float32."""
    is_float = keras.backend.is_float_dtype(values.dtype)
    if not (is_float and backend.needs_gradient(values) and _count_levels(ids.shape[0])):
        return backend.take_rows(values, ids)

    def forward(values: Tensor, ids: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        def backward(*cotangents: Tensor, upstream: Tensor = None) -> tuple[Tensor, None]:
            upstream = ops.convert_to_tensor(cotangents[0] if upstream is None else upstream)
            total = segment_sum(upcast_to_float32(upstream), ids, ops.shape(values)[0], is_sorted)
            return ops.cast(total, values.dtype), None

        return backend.take_rows(values, ids), backward

    return ops.custom_gradient(forward)(values, ids)


def _count_levels(row_count: int | None) -> int:
    """Return how often `row_count` rows must be added in runs until one run holds them."""
    if row_count is None:
        return _DYNAMIC_LEVELS
    if not isinstance(row_count, int):  # a symbolic size, while JAX infers shapes
        return 0
    return 0 if row_count <= RUN_LENGTH else 1 + _count_levels(-(-row_count // RUN_LENGTH))


def _find_runs(ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's run, whether it has the first id of that run, and those first ids."""
    runs, head_ids = ops.arange(ops.shape(ids)[0], dtype="int32") // RUN_LENGTH, ids[::RUN_LENGTH]
    return runs, ops.equal(ids, backend.take_rows(head_ids, runs)), head_ids


def _spread_long_segments(ids: Tensor, segment_count: Tensor) -> tuple[Tensor, Tensor]:
    """Return a row for each of the unsorted `ids`, and the spill rows' segments."""
    size = ops.shape(ids)[0]
    lengths = backend.segment_reduce(ops.ones_like(ids), ids, segment_count, "sum")
    spill_counts = ops.where(lengths > RUN_LENGTH, lengths // RUN_LENGTH, 0)
    ends = ops.cast(ops.cumsum(spill_counts), "int32")
    # Scrambled, so that a segment at evenly spaced indices still reaches all of its spill rows.
    indices = ops.arange(size, dtype="int32")
    counts = backend.take_rows(spill_counts, ids)
    offsets = (indices + indices // 251 + indices // 65521) % ops.maximum(counts, 1)
    rows = ops.where(counts > 0, segment_count + backend.take_rows(ends, ids) - 1 - offsets, ids)
    markers = backend.segment_reduce(ops.ones_like(ends), ends, size // RUN_LENGTH + 1, "sum")
    return rows, ops.minimum(ops.cast(ops.cumsum(markers), "int32"), segment_count - 1)
