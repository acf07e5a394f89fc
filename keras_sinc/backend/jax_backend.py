"""The JAX backend."""

from collections.abc import Callable
from typing import Any

import jax
import keras

from keras_sinc.backend.base import Backend
from keras_sinc.batch.types import Tensor


class _JaxBackend(Backend):
    is_stateless = True

    def is_on_cpu(self, tensor: Tensor) -> bool:
        return bool(jax.default_backend() == "cpu")

    def is_concrete(self, tensor: Tensor) -> bool:
        return not isinstance(tensor[:0] + 0, jax.core.Tracer)  # `jit` traces constants' ops too

    def take_clipped_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        return jax.numpy.take(values, rows, axis=0, mode="clip")

    def prevent_reuse(self, tensors: list[Tensor]) -> list[Tensor]:
        return list(jax.lax.optimization_barrier(tensors))

    def compile_inference(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        # A program cannot hold weights that span hosts as constants.
        return jax.jit(function) if self.count_hosts() == 1 else function

    def compile_repeated(
        self, function: Callable[[Any], Any], variables: list[keras.Variable]
    ) -> Callable[[Any], Any]:
        def call_statelessly(values: list[Tensor], x: Any) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(x)

        compiled = self.compile_inference(call_statelessly)
        return lambda x: compiled([variable.value for variable in variables], x)

    def count_hosts(self) -> int:
        return int(jax.process_count())

    def get_accelerator_bytes(self) -> int:
        return int((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0))


BACKEND = _JaxBackend()
