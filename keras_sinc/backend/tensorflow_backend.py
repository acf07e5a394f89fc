"""The TensorFlow backend."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_sinc.backend.base import Backend
from keras_sinc.batch.types import Tensor


class _TensorFlowBackend(Backend):
    runs_tf_graphs = True

    def is_on_cpu(self, tensor: Tensor) -> bool:
        return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())

    def is_concrete(self, tensor: Tensor) -> bool:
        return bool(tf.executing_eagerly())

    def take_clipped_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        return tf.gather(values, tf.maximum(rows, 0))  # `keras.ops` would trace index wrapping

    def compile_repeated(
        self, function: Callable[[Any], Any], variables: list[keras.Variable]
    ) -> Callable[[Any], Any]:
        compiled: Callable[[Any], Any] = tf.function(function, autograph=False, jit_compile=True)
        return compiled

    def find_native_distribution(self, model: keras.Model) -> str | None:
        return "tf.distribute" if model.distribute_strategy.num_replicas_in_sync > 1 else None


BACKEND = _TensorFlowBackend()
