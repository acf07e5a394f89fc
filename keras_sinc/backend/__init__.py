"""The operations that differ by Keras backend. No other directory tests which backend is active."""

import importlib

import keras

from keras_sinc.backend.base import Backend
from keras_sinc.graph import checks

_NAMES = ("jax", "tensorflow", "torch")
_NAME = checks.validate_choice("KERAS_BACKEND", keras.backend.backend(), _NAMES)

backend: Backend = importlib.import_module(f"{__name__}.{_NAME}_backend").BACKEND
