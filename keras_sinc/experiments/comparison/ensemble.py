"""The mean of several trained models, as one model."""

import copy
from collections.abc import Mapping

import keras

from keras_sinc import GraphModel
from keras_sinc.models.input import create_inputs


def average_models(models: Mapping[str, GraphModel]) -> GraphModel:
    """Return the mean of `models`, which it renames. All read equal fields."""
    first = next(iter(models.values()))
    schema = first._get_schema()
    inputs = create_inputs(schema.shapes, schema.counts)
    for name, model in models.items():
        model.name = name
    outputs = keras.layers.Average()([model(inputs) for model in models.values()])
    ensemble = GraphModel(inputs, outputs, level=first.level, name="ensemble")
    ensemble._state.schema = copy.deepcopy(schema)
    return ensemble
