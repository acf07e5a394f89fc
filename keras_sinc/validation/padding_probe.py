"""Probes that run a model on a small batch, with and without padding, and compare the results."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import keras
import numpy as np

from keras_sinc.backend import backend
from keras_sinc.backend.tracing import trace_function
from keras_sinc.batch.types import EncodedBatch, GraphDict
from keras_sinc.graph.fields import ROW_KINDS, Array, get_dtype, split_key
from keras_sinc.layers.graph_layer import is_library_method
from keras_sinc.training.keras_compat import compile_numpy_function, flatten_layers
from keras_sinc.training.layer_patches import patch_attributes
from keras_sinc.training.schema_model import SchemaModel
from keras_sinc.validation.probe_batches import ROW_COUNTS, make_batches

Reference = tuple[EncodedBatch, list[Array]] | None  # a probe batch, and a model's outputs for it

_REORDERING_TOLERANCE = 2e-6  # between two runs whose atomic additions take different orders

# Keras operations that are row-wise, or that `layer_patches` masks.
_ROWWISE_OPERATIONS = frozenset(
    """InputLayer Dense Embedding Identity Activation ReLU LeakyReLU ELU PReLU Dropout
    BatchNormalization Add Subtract Multiply Average Maximum Minimum Relu Sigmoid Tanh Gelu Silu
    Functional Sequential""".split()  # noqa: SIM905
)


def make_specs(shapes: Mapping[str, Sequence[int]]) -> GraphDict:
    """Return the probe batch as `KerasTensor`s, given the row shape of each field."""
    return {
        name: keras.KerasTensor(
            (ROW_COUNTS[ROW_KINDS.get(split_key(name)[1], "graph")], *shape), get_dtype(name)
        )
        for name, shape in shapes.items()
    }


def trace_model(model: keras.Model, x: GraphDict) -> Any:
    """Build `model` for the shapes and dtypes of `x`, and return its symbolic outputs."""
    specs = {name: keras.KerasTensor(values.shape, values.dtype) for name, values in x.items()}
    return trace_function(lambda graph: model(graph, training=False), specs)


def is_padding_safe(model: keras.Model) -> bool:
    """Return whether all operations of `model` are known to be independent of padding."""
    layers = flatten_layers(model)
    operations = [op for layer in layers for op in getattr(layer, "operations", [])]
    return is_library_method(type(model).call) and all(map(is_rowwise, layers + operations))


def is_rowwise(operation: keras.Operation) -> bool:
    """Return whether `operation` is known to treat rows independently, or to mask them."""
    cls, regularizer = type(operation), getattr(operation, "activity_regularizer", None)
    names = ("activation", "message_activation")
    callables = [cls, *(getattr(operation, name) for name in names if hasattr(operation, name))]
    modules = [getattr(function, "__module__", None) or "" for function in callables]
    is_builtin = all(module.startswith(("keras.", "keras_sinc.")) for module in modules)
    is_elementwise = isinstance(regularizer, keras.regularizers.L1 | keras.regularizers.L2 | None)
    if not (is_builtin and is_elementwise):
        return False
    if cls.__name__ in ("LayerNormalization", "Concatenate", "Softmax"):
        return operation.axis in (-1, 1, [-1], [1])
    return cls.__name__ in _ROWWISE_OPERATIONS or cls.__module__.startswith("keras_sinc.")


def get_tolerance(model: keras.Model) -> float:
    """Return the relative rounding error that is allowed between two runs of `model`."""
    if any("16" in layer.compute_dtype for layer in flatten_layers(model)):
        return 0.1
    # An accelerator multiplies float32 matrices with about three decimal digits.
    return 1e-4 if backend.is_on_cpu(keras.ops.zeros(1)) else 5e-3


def disable_dropout(model: keras.Model) -> AbstractContextManager[None]:
    """Return a context in which the `Dropout` layers of `model` have a rate of 0."""
    layers = [x for x in flatten_layers(model) if isinstance(x, keras.layers.Dropout)]
    return patch_attributes((layer, "rate", 0.0) for layer in layers)


def is_finite(arrays: list[Array]) -> bool:
    """Return whether no array contains NaN or infinity."""
    return all(np.isfinite(values).all() for values in arrays)


def check_padding(model: keras.Model, x: EncodedBatch, training: bool) -> None:
    """Raise `ValueError` if the outputs or `add_loss` terms of `model` depend on padding."""
    (plain, padded), tolerance = make_batches(model, x), get_tolerance(model)
    with disable_dropout(model):
        (expected,), (actual,) = (_run_model(model, batch, training) for batch in (plain, padded))
        if not is_finite(expected):
            return
        if not is_finite(actual):
            raise ValueError(
                "This model returns NaN or infinity in padding, whose nodes have no edges and "
                "whose graphs have no nodes, which would corrupt its gradients. Guard its "
                "divisions, or disable padding with `GraphLoader(..., pad=False)`."
            )
        if _are_close(expected, actual, tolerance):
            return
        first, second = _run_model(model, plain, training, run_count=2)
    if _are_close(first, second, tolerance):  # a stochastic model is inconclusive
        raise ValueError(
            "This model's outputs or `add_loss` terms change when a batch is padded: an operation "
            "mixes rows, as a mean over all nodes does. Use `keras_sinc.layers.Readout` for each "
            "graph's nodes, `BatchNormalization` for statistics and `activity_regularizer` for "
            "penalties, select rows with `keras_sinc.ops.get_mask`, or disable padding with "
            "`GraphLoader(..., pad=False)`."
        )


def check_added_losses(model: keras.Model, x: EncodedBatch) -> None:
    """Raise `ValueError` for data-dependent `add_loss` terms, whose reduction is unknown."""
    plain, _ = make_batches(model, x)
    batches = plain, plain | {k: plain[k] * 2 + 1 for k in plain if split_key(k)[1] == "nodes"}
    with patch_attributes((layer, "activity_regularizer", None) for layer in flatten_layers(model)):
        (first,), (second,) = (_run_model(model, x, True, losses_only=True) for x in batches)
    if not _are_close(first, second, _REORDERING_TOLERANCE):
        raise ValueError(
            "This model's `add_loss` terms depend on the graphs, of which each device sees only "
            "its shard. Use `activity_regularizer`, or an output with its own loss."
        )


def check_edge_weights(model: keras.Model, x: EncodedBatch) -> None:
    """Raise `ValueError` if `model` accepts `edge_weights` but ignores them."""
    plain, _ = make_batches(model, x)
    weighted = plain | {"edge_weights": np.linspace(0.5, 2, ROW_COUNTS["edge"], dtype=np.float32)}
    (first,), (second,) = (_run_model(model, batch) for batch in (plain, weighted))
    if _are_close(first, second, 0) and any(np.ptp(values) for values in first):
        raise ValueError(
            "The graphs have `edge_weights`, but this model's outputs do not depend on them. "
            "Drop them with `graph.replace(edge_weights=None)`."
        )


def compute_reference(model: SchemaModel) -> Reference:
    """Return a probe batch and the outputs of `model` for it, or `None` if they are stochastic."""
    rng, shapes = np.random.default_rng(0), model._state.schema.shapes
    x = {name: rng.random((8, *shape)).astype(get_dtype(name)) for name, shape in shapes.items()}
    plain, _ = make_batches(model, x)
    first, second = _run_model(model, plain, run_count=2)
    return (plain, first) if _are_close(first, second, _REORDERING_TOLERANCE) else None


def check_reference(model: keras.Model, reference: Reference) -> None:
    """Raise `ValueError` unless a reloaded `model` reproduces the original's `reference`."""
    tolerance = max(get_tolerance(model), 1e-2)
    if reference and not _are_close(reference[1], _run_model(model, reference[0])[0], tolerance):
        raise ValueError(
            "The outputs of the reloaded model differ from the original's. A layer's "
            "`get_config` omits an argument, or the layer keeps state outside its weights."
        )


def _run_model(
    model: keras.Model,
    x: EncodedBatch,
    training: bool = False,
    run_count: int = 1,
    losses_only: bool = False,
) -> list[list[Array]]:
    """Return the outputs and then the added losses of each run, without changing any state."""

    def call_model(graph: GraphDict) -> Any:
        results = []
        with keras.StatelessScope(collect_losses=True) as scope:
            for _ in range(run_count):
                values = keras.tree.flatten(model(graph, training=training)) * (not losses_only)
                values += [keras.ops.sum(loss) for loss in scope.losses]
                results.append([keras.ops.cast(y, "float32") for y in values])
                scope.losses.clear()
        return results

    return [list(map(np.atleast_1d, result)) for result in compile_numpy_function(call_model)(x)]


def _are_close(expected: list[Array], actual: list[Array], tolerance: float) -> bool:
    """Compare the real rows, which precede the padding."""
    return all(
        np.abs(a - b[: len(a)]).max() <= tolerance * (np.abs(a).max() + 1e-4)
        for a, b in zip(expected, actual, strict=True)
    )
