"""An ONNX model for graphs of any size, converted from TensorFlow and checked in ONNX Runtime."""

import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy as np

from keras_sinc.graph.fields import ROW_KINDS, Array, get_dtype, split_key
from keras_sinc.saving import onnx_ops, saved_model
from keras_sinc.training.schema import Schema
from keras_sinc.training.schema_model import SchemaModel
from keras_sinc.validation import padding_probe

_OPSET = 18  # the first whose scatters reduce by maximum
# The nodes and edges of each graph, in each request with which the conversion is checked.
_REQUESTS = (((1, 0),), ((4, 0), (2, 0)), ((7, 16), (1, 0), (5, 3)), ((150, 700),))


class ConversionError(ValueError):
    """A model's ONNX form fails or computes other outputs."""


def check_requirements(model: SchemaModel) -> None:
    """Raise unless the extra is installed, and `model` has only inputs that ONNX supports."""
    if not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
        raise ImportError('`format="onnx"` needs `pip install keras-sinc[onnx]`.')
    if model._state.schema.vocabulary is not None:
        raise ValueError('`format="onnx"` does not support `node_embeddings`. Use a SavedModel.')


def write_onnx_model(model: SchemaModel, path: Path) -> list[str]:
    """Write the model if it agrees with TensorFlow's outputs, and return its inputs' names."""
    import onnxruntime
    import tensorflow as tf
    import tf2onnx

    call_model, signature = saved_model.trace_serving_function(model)

    def call_on_tensors(*tensors: Any) -> Any:
        outputs = call_model(dict(zip(signature, tensors, strict=True)))
        return outputs if isinstance(outputs, dict) else {"output_0": outputs}

    specs, schema = list(signature.values()), model._get_schema()
    names = [spec.name for spec in specs]
    function = tf.function(call_on_tensors, input_signature=specs, autograph=False)
    requests = [_make_request(schema, sizes) for sizes in _REQUESTS]
    requests = [{name: x[name] for name in signature} for x in requests]
    expected = [function(*x.values()) for x in requests]
    tolerance = max(padding_probe.get_tolerance(model), 1e-3)
    try:
        proto, _ = tf2onnx.convert.from_function(
            function, specs, _OPSET, custom_op_handlers=onnx_ops.HANDLERS
        )
        proto.metadata_props.add(key="names", value=json.dumps(schema.names))
        content = proto.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        for x, outputs in zip(requests, expected, strict=True):
            feed = dict(zip(names, x.values(), strict=True))
            for actual, y in zip(session.run(list(outputs), feed), outputs.values(), strict=True):
                scale = np.abs(y).max(initial=1e-3)
                np.testing.assert_allclose(actual, y, 0, tolerance * scale, strict=True)
    except Exception as error:  # the converter and the runtime raise unrelated types
        raise ConversionError(
            "This model does not convert to an ONNX model with the same outputs. Export a "
            f"SavedModel instead. The cause: {str(error).strip()[:500]}"
        ) from None
    path.write_bytes(content)
    return names


def _make_request(schema: Schema, sizes: tuple[tuple[int, int], ...]) -> dict[str, Array]:
    """Return random inputs for graphs with these node and edge counts in each set."""
    rng, (node_counts, edge_counts) = np.random.default_rng(0), np.transpose(sizes)
    starts = np.cumsum(node_counts) - node_counts
    counts = {"node": node_counts.sum(), "edge": edge_counts.sum()}
    x = {}
    for key, shape in schema.shapes.items():
        field = split_key(key)[1]
        row_count = counts.get(ROW_KINDS.get(field, ""), len(sizes))
        x[key] = rng.random((row_count, *shape)) * schema.counts.get(key, 1)
        if field in ("senders", "receivers"):
            x[key] = starts.repeat(edge_counts) + rng.integers(node_counts.repeat(edge_counts))
        elif field == "graph_sizes":
            x[key] = node_counts
    x["pairs"] = np.column_stack([starts, starts + node_counts - 1])
    return {name: values.astype(get_dtype(name)) for name, values in x.items()}
