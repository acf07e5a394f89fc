"""The batch that a `GraphModel` is running on.

A Functional model hands its layers plain tensors, so they look up tiles and masks here. That keeps
the batch format out of saved files.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from keras import ops

from keras_sinc.batch import codec
from keras_sinc.batch.graph_batch import BatchedEdgeSet, GraphBatch
from keras_sinc.batch.types import GraphDict, Tensor


@dataclasses.dataclass
class BatchContext:
    """The input of the running model, and the sets that its layers have derived.

    Attributes:
        fields: The plain fields of the input.
        batch: The typed input, or `None` if it is unpadded.
        sum_over_shards: Adds a tensor over all devices.
        derived_masks: The mask of each derived node set and edge set.
        derived_receivers: The `receivers` of each derived edge set.
        hop_blocks: The edge sets that were cut from a sample, each for one hop.
        remaining_hops: By a `HeteroConv`'s `id`, how many hops the layers after it read.
    """

    fields: GraphDict
    batch: GraphBatch | None = None
    sum_over_shards: Callable[[Tensor], Tensor] = lambda x: x
    derived_masks: list[Tensor] = dataclasses.field(default_factory=list)
    derived_receivers: list[Tensor] = dataclasses.field(default_factory=list)
    hop_blocks: list[BatchedEdgeSet] = dataclasses.field(default_factory=list)
    remaining_hops: dict[int, int] = dataclasses.field(default_factory=dict)

    def find_edge_set(self, receivers: Tensor) -> BatchedEdgeSet | None:
        """Return the tiled edge set that has these very `receivers`, if there is one."""
        edge_sets = [*self.batch.edge_sets.values(), *self.hop_blocks] if self.batch else []
        return next((edges for edges in edge_sets if edges.receivers is receivers), None)

    def get_row_mask(self, values: Tensor, name: str) -> Tensor:
        """Return the mask of the set that the rows of `values` belong to.

        No two sets have the same row count. The result is `None` if there is no padding at all.

        Raises:
            ValueError: If the batch is padded and the rows, those of `name`, belong to no set.
        """
        count, result = ops.shape(values)[0], None
        for mask in self._get_masks():
            length = ops.shape(mask)[0]
            # TensorFlow traces once for all sizes. The padding probe has checked static ones.
            if ops.is_tensor(count) or ops.is_tensor(length):
                resized = ops.take(mask, ops.minimum(ops.arange(count), length - 1))
                result = ops.where(count == length, resized, True if result is None else result)
            elif count == length:
                return mask
        if result is None and self.batch is not None:
            raise ValueError(
                f"The rows of {name} belong to no node, edge, pair or graph set, so their padding "
                "is unknown. Keep one row per node on the first axis, declare the rows with "
                "`ops.derive_node_set` or `ops.derive_edge_set`, or turn padding off with "
                f"`GraphLoader(..., pad=False)`. Received: shape {tuple(values.shape)}."
            )
        return result

    def add_derived_set(self, mask: Tensor) -> Tensor:
        """Register a set, and return its `mask`, padded to a row count that no other set has."""
        others = [*self.fields.values(), *self._get_masks()]
        taken = [1, *(ops.shape(x)[0] for x in others if len(x.shape))]
        count = length = ops.shape(mask)[0]
        for _ in taken:
            if any(map(ops.is_tensor, [count, *taken])):
                count += ops.cast(ops.any(ops.equal(count, ops.stack(taken))), "int32")
            else:
                count += count in taken
        self.derived_masks.append(ops.pad(ops.cast(mask, "int32"), [(0, count - length)]) > 0)
        return self.derived_masks[-1]

    def _get_masks(self) -> list[Tensor]:
        if self.batch is None:
            return self.derived_masks
        masks = [row_set.mask for row_set in self.batch.row_sets.values()]
        masks += [masks[0][: ops.shape(hop.node_mask)[0]] for hop in self.batch.hops]
        masks += self.batch.node_masks or [self.batch.edge_set.mask]
        return [*masks, *self.derived_masks]


_CONTEXT: ContextVar[BatchContext | None] = ContextVar("keras_sinc_batch", default=None)


def get_context() -> BatchContext | None:
    """Return the context of the running model, if there is one."""
    return _CONTEXT.get()


def get_batch() -> GraphBatch | None:
    """Return the padded batch of the running model, if there is one."""
    context = _CONTEXT.get()
    return None if context is None else context.batch


@contextlib.contextmanager
def open_batch(x: GraphDict | GraphBatch) -> Iterator[BatchContext]:
    """Make `x`, padded or not, the input of the running model."""
    if not isinstance(x, GraphBatch) and codec.is_padded(x):
        x = codec.decode(x)
    context = BatchContext(x.fields, x) if isinstance(x, GraphBatch) else BatchContext(x)
    token = _CONTEXT.set(context)
    try:
        yield context
    finally:
        _CONTEXT.reset(token)
