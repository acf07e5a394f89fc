"""Products of rows with one matrix per edge type, at a cost that grows with the edges alone."""

from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch.types import Tensor
from keras_sinc.ops import summation

_GROUP_SIZE = 64  # rows that share a matrix in the batched product
_MIN_TYPES = 32  # for unknown sizes, as under TensorFlow


def is_faster(sender_count: int | None, slot_count: int | None, type_count: int) -> bool:
    """Return whether `project_rows` beats projecting every sender with every type's matrix."""
    if not (isinstance(sender_count, int) and isinstance(slot_count, int)):
        return type_count >= _MIN_TYPES
    return sender_count * type_count > 2 * (slot_count + type_count * _GROUP_SIZE)


def project_rows(x: Tensor, kernel: Tensor, rows: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
    """Return a table with every `x[rows[i]] @ kernel[:, types[i]]`, and each one's index in it."""
    count, type_count = ops.shape(rows)[0], kernel.shape[1]
    group_count = count // _GROUP_SIZE + type_count
    # Sorted by type, with each type's rows padded to whole groups.
    sizes = backend.segment_reduce(ops.ones_like(types), types, type_count, "sum")
    padding = -sizes % _GROUP_SIZE
    ranks = backend.scatter_reduce(
        ops.zeros_like(types), ops.arange(count, dtype="int32"), ops.argsort(types), "sum"
    )
    indices = ranks + backend.take_rows(ops.cast(ops.cumsum(padding) - padding, "int32"), types)
    sources = backend.segment_reduce(rows, indices, group_count * _GROUP_SIZE, "sum")
    is_first = ops.cast(indices % _GROUP_SIZE == 0, "int32")
    group_types = backend.segment_reduce(
        types * is_first, indices // _GROUP_SIZE, group_count, "sum"
    )

    groups = ops.reshape(summation.gather_rows(x, sources), (-1, _GROUP_SIZE, x.shape[1]))
    matrices = backend.take_rows(ops.transpose(kernel, (1, 0, 2)), group_types)
    return ops.reshape(ops.matmul(groups, matrices), (-1, kernel.shape[2])), indices
