"""The interface of a backend module, with defaults on `keras.ops`."""

import abc
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_sinc.backend.tensors import expand_to_rank
from keras_sinc.batch.types import Tensor


class Backend(abc.ABC):
    """The capabilities and operations of one Keras backend.

    Attributes:
        uses_xla: Whether steps are compiled by XLA, which fuses gathers into their consumers.
        is_stateless: Whether steps take and return the weights, detached from their variables.
        runs_tf_graphs: Whether steps are TensorFlow graphs, which read `tf.data` natively and can
            be written as a SavedModel.
    """

    uses_xla = True
    is_stateless = False
    runs_tf_graphs = False

    @abc.abstractmethod
    def is_on_cpu(self, tensor: Tensor) -> bool:
        """Return whether the computation that `tensor` is part of runs on a CPU."""

    @abc.abstractmethod
    def is_concrete(self, tensor: Tensor) -> bool:
        """Return whether the host can read `tensor`, as it cannot while a program is traced."""

    def apply_linear(self, x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
        """Return `x @ kernel + bias`."""
        return ops.matmul(x, kernel) if bias is None else ops.matmul(x, kernel) + bias

    def segment_reduce(self, values: Tensor, ids: Tensor, count: Tensor, reduction: str) -> Tensor:
        """Return the `"sum"` or `"max"` of `count` segments. An empty one's max is undefined."""
        reduce = ops.segment_sum if reduction == "sum" else ops.segment_max
        return reduce(values, ids, num_segments=count)

    def scatter_reduce(self, total: Tensor, values: Tensor, ids: Tensor, reduction: str) -> Tensor:
        """Reduce `values` into the rows `ids` of `total`, which may be modified in place."""
        return ops.scatter_update(total, ids[:, None], values, reduction.replace("sum", "add"))

    def has_short_segments(self, ids: Tensor, limit: int) -> bool:
        """Return `True` if the host can tell cheaply that no id occurs over `limit` times."""
        return False

    def take_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        """Return `values[rows]`, for `rows` in range."""
        return ops.take(values, rows, axis=0)

    def take_clipped_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        """Return `values[max(rows, 0)]`."""
        return self.take_rows(values, ops.maximum(rows, 0))

    def fill_rows(self, values: Tensor, mask: Tensor, fill: float) -> Tensor:
        """Return `values` with `fill` in the rows where `mask` is `True`."""
        return ops.where(expand_to_rank(mask, values), fill, values)

    def needs_gradient(self, tensor: Tensor) -> bool:
        """Return `False` if `tensor` is known to get no gradient. XLA prunes unused gradients."""
        return True

    def compute_vjp(
        self, function: Callable[[list[Tensor]], Tensor], inputs: list[Tensor], upstream: Tensor
    ) -> list[Tensor]:
        """Return the vector-Jacobian product of `function(inputs)` with `upstream`."""
        return list(ops.grad(lambda inputs: function(inputs) * upstream)(inputs))

    def prevent_reuse(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return `tensors`, such that a compiler recomputes what it has computed from them."""
        return tensors

    def get_random_state(self, tensor: Tensor) -> bytes:
        """Return the state of a random generator for `tensor` that is no Keras variable."""
        return b""

    def compile_inference(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Return `function` in its fastest form for a few calls without gradients."""
        return function

    def compile_repeated(
        self, function: Callable[[Any], Any], variables: list[keras.Variable]
    ) -> Callable[[Any], Any]:
        """Return `function` compiled for many calls, between which `variables` may change."""
        return self.compile_inference(function)

    def count_hosts(self) -> int:
        """Return the number of processes that `keras.distribution` spans."""
        return 1

    def get_accelerator_bytes(self) -> int:
        """Return the accelerator memory in which batches can be gathered, or 0."""
        return 0

    def find_native_distribution(self, model: keras.Model) -> str | None:
        """Return the name of the backend's own distribution API, if `model` runs under it."""
        return None
