"""Shape inference that creates weights but computes nothing."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import keras

IS_TRACING = ContextVar("keras_sinc_is_tracing", default=False)


class _TracedFunction(keras.Operation):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.error: Exception | None = None

    def call(self, *args: Any) -> Any:
        try:
            return self.function(*args)
        except Exception as error:
            self.error = error
            raise


def trace_function(function: Callable[..., Any], *specs: Any) -> Any:
    """Return the `KerasTensor`s that `function` gives for `specs`."""
    operation = _TracedFunction(function)
    token = IS_TRACING.set(True)
    try:
        return operation.compute_output_spec(*specs)
    except Exception as error:
        raise operation.error or error from None  # without Keras' advice on output shapes
    finally:
        IS_TRACING.reset(token)
