"""Configs made from a constructor's arguments, so that a user's subclass needs no `get_config`."""

import inspect
from typing import Any

import keras


def get_constructor_arguments(cls: type[Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """Return a call's arguments by name, with defaults, so that new defaults change no model."""
    signature = inspect.signature(cls.__init__)
    try:
        bound = signature.bind(None, *args, **kwargs)
    except TypeError:
        return {}  # `__init__` is about to raise the proper error
    bound.apply_defaults()
    arguments = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            arguments.update(value)
        elif kind is not inspect.Parameter.VAR_POSITIONAL:
            arguments[name] = value
    return arguments


def get_keras_arguments(layer: keras.Layer) -> dict[str, Any]:
    """Return Keras' own arguments, if the constructor of `layer` takes `**kwargs`."""
    if inspect.getfullargspec(type(layer).__init__).varkw is None:
        return {}
    return {"name": layer.name, "trainable": layer.trainable, "dtype": layer.dtype_policy}


def serialize(values: dict[str, Any]) -> dict[str, Any]:
    """Return each value as JSON."""
    return {name: keras.saving.serialize_keras_object(value) for name, value in values.items()}


def deserialize(config: dict[str, Any], custom_objects: Any = None) -> dict[str, Any]:
    """Invert `serialize`."""
    return {
        name: keras.saving.deserialize_keras_object(value, custom_objects)
        for name, value in config.items()
    }
