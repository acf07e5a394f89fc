"""The JSON metadata record of a `GraphModel` in a `.keras` file."""

import json
from typing import Any

import numpy as np

from keras_sinc.graph.fields import NAME_FIELDS
from keras_sinc.graph.vocabulary import NodeVocabulary
from keras_sinc.training.schema import Schema

FORMAT_VERSION = 3
_RECORD_KEY = "keras_sinc"


def write_record(schema: Schema, store: Any) -> None:
    """Write the names and the read options to the weight `store`, since they describe weights."""
    record: dict[str, Any] = {"version": FORMAT_VERSION, **schema.names}
    record["read_options"] = schema.read_options
    if schema.vocabulary is not None:
        record["node_ids"] = schema.vocabulary.ids
    store[_RECORD_KEY] = np.frombuffer(json.dumps(record).encode(), np.uint8)


def read_record(schema: Schema, store: Any) -> dict[str, Any]:
    """Read the record of `store` into `schema`, and return the other entries."""
    entries = {key: store[key] for key in store.keys()}  # noqa: SIM118 (a store is not a dict)
    if _RECORD_KEY in entries:  # a nested model's weights may come from a plain Keras model
        record = json.loads(np.asarray(entries.pop(_RECORD_KEY)).tobytes())
        if record["version"] > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {record['version']}, but this keras-sinc reads "
                f"up to {FORMAT_VERSION}. Upgrade it."
            )
        schema.names = {key: tuple(record[key]) for key in NAME_FIELDS if record.get(key)}
        schema.read_options = record.get("read_options", {})  # version 1 has none
        if "node_ids" in record:  # since version 3
            schema.vocabulary = NodeVocabulary(record["node_ids"])
    return entries
