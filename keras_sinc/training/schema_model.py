"""The part of `GraphModel` that validation, inference and saving depend on."""

import dataclasses
import threading
from typing import Any

import keras

from keras_sinc.batch.types import MODEL_FIELDS
from keras_sinc.graph.targets import LevelSpec
from keras_sinc.layers import GraphLayer
from keras_sinc.training import keras_compat
from keras_sinc.training.schema import Schema


@dataclasses.dataclass
class ModelState:
    """Model attributes that Keras must neither track nor save."""

    arguments: dict[str, Any]  # of the constructor
    schema: Schema = dataclasses.field(default_factory=Schema)
    declared_counts: dict[str, int] = dataclasses.field(default_factory=dict)
    activation_functions: dict[Any, Any] = dataclasses.field(default_factory=dict)
    # Keras' loops keep their state on the model, and masks are patched into its layers.
    lock: Any = dataclasses.field(default_factory=threading.RLock)


class SchemaModel(keras_compat.InterruptibleModel):
    """A model with a prediction level and a schema of its input graphs."""

    level: LevelSpec
    network: keras.Model | None  # the inner Functional model, if there is one
    _state: ModelState

    def _get_fields(self) -> tuple[str, ...]:
        """Return the fields to batch. `edge_weights` is included so that it is never ignored."""
        schema = self._state.schema
        return ("edge_weights", *(MODEL_FIELDS if schema.sets else schema.reads or MODEL_FIELDS))

    def _get_schema(self) -> Schema:
        """Return the schema, updated with the cardinalities that the layers were built for."""
        schema = self._state.schema
        for layer in keras_compat.flatten_layers(self):
            counts = {"edge_types": layer.num_edge_types} if isinstance(layer, GraphLayer) else {}
            if isinstance(layer, SchemaModel):
                counts = dict(layer._state.schema.counts)
            for name, count in counts.items():
                if count:
                    schema.counts[name] = min(count, schema.counts.get(name, count))
        return schema
