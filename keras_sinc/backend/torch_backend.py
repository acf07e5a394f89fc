"""The PyTorch backend, which runs eagerly and pays for every operation."""

from collections.abc import Callable

import keras
import numpy as np
import torch

from keras_sinc.backend.base import Backend
from keras_sinc.backend.tensors import IDENTITY
from keras_sinc.backend.tracing import IS_TRACING
from keras_sinc.batch.types import Tensor


class _TorchBackend(Backend):
    uses_xla = False

    def is_on_cpu(self, tensor: Tensor) -> bool:
        return bool(tensor.device.type == "cpu")

    def is_concrete(self, tensor: Tensor) -> bool:
        # Keras traces on the meta device or, where an op lacks it, with placeholder values.
        return not (IS_TRACING.get() or tensor.is_meta or torch.compiler.is_compiling())

    def apply_linear(self, x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
        return torch.nn.functional.linear(x, kernel.T, bias)

    def segment_reduce(self, values: Tensor, ids: Tensor, count: Tensor, reduction: str) -> Tensor:
        # `keras.ops` expands `ids` to the shape of `values`, which is slow.
        total = values.new_full((count, *values.shape[1:]), IDENTITY[reduction])
        return self.scatter_reduce(total, values, ids, reduction)

    def scatter_reduce(self, total: Tensor, values: Tensor, ids: Tensor, reduction: str) -> Tensor:
        if reduction == "sum":
            return total.index_add_(0, ids.long(), values)
        index = ids.long().view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        return total.scatter_reduce_(0, index, values, "amax")

    def has_short_segments(self, ids: Tensor, limit: int) -> bool:
        return ids.is_cpu and self.is_concrete(ids) and np.bincount(ids.numpy()).max() <= limit

    def take_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        return values.index_select(0, rows)

    def fill_rows(self, values: Tensor, mask: Tensor, fill: float) -> Tensor:
        if self.is_on_cpu(values) and self.is_concrete(values):  # where `torch.where` is slow
            return values.index_fill(0, mask.nonzero()[:, 0], fill)
        return super().fill_rows(values, mask, fill)

    def needs_gradient(self, tensor: Tensor) -> bool:
        return bool(torch.is_grad_enabled() and tensor.requires_grad)

    def compute_vjp(
        self, function: Callable[[list[Tensor]], Tensor], inputs: list[Tensor], upstream: Tensor
    ) -> list[Tensor]:
        # The default would materialise the product with `upstream`, and its sum.
        inputs = [x.detach().requires_grad_() for x in inputs]
        with torch.enable_grad():
            result = function(inputs)
        if not result.requires_grad:
            return [torch.zeros_like(x) for x in inputs]
        return list(torch.autograd.grad(result, inputs, upstream, materialize_grads=True))

    def get_random_state(self, tensor: Tensor) -> bytes:
        device = tensor.device
        module = torch if device.type in ("cpu", "meta") else torch.get_device_module(device)
        state = module.get_rng_state() if module is torch else module.get_rng_state(device)
        return bytes(state.numpy().tobytes())

    def compile_inference(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        wrapped: Callable[..., Tensor] = torch.no_grad()(function)
        return wrapped

    def find_native_distribution(self, model: keras.Model) -> str | None:
        group = torch.distributed
        is_active = group.is_available() and group.is_initialized() and group.get_world_size() > 1
        return "torch.distributed" if is_active else None


BACKEND = _TorchBackend()
