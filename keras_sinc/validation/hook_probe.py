"""Probes that overridden loss, metric and step methods are independent of padding."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_sinc.batch import codec
from keras_sinc.batch.types import Batch, BatchLabels, EncodedBatch
from keras_sinc.data import LinkLoader
from keras_sinc.graph.fields import Array, Level, is_labelled
from keras_sinc.layers.graph_layer import is_library_method
from keras_sinc.training import keras_compat
from keras_sinc.training.data_adapter import DataAdapter, to_numpy
from keras_sinc.training.objective import as_output_dict
from keras_sinc.training.schema_model import SchemaModel
from keras_sinc.validation import padding_probe, probe_batches


def is_overridden(model: keras.Model, name: str) -> bool:
    """Return whether the model's method `name` is neither Keras' nor this package's."""
    method = getattr(type(model), name)
    return not is_library_method(method) and not method.__module__.startswith("keras.")


def check_hooks(model: SchemaModel, adapter: DataAdapter, training: bool, is_sharded: bool) -> None:
    """Raise `ValueError` if padding changes the results of an overridden method."""
    step = "train_step" if training else "test_step"
    runners: dict[str, Callable[..., list[Array]]] = {}
    if is_overridden(model, "compute_loss"):
        runners["compute_loss"] = _run_loss
    if names := [name for name in (step, "compute_metrics") if is_overridden(model, name)]:
        runners["` or `".join(names)] = functools.partial(_run_step, is_sharded=is_sharded)
    for name, run in runners.items():
        inputs = probe_batches.make_batches(model, adapter.first_x)
        plain, padded = (_make_batch(model, adapter, x) for x in inputs)
        with padding_probe.disable_dropout(model):
            expected, actual = (run(model, batch, training) for batch in (plain, padded))
            if not padding_probe.is_finite(expected):
                continue
            if _has_unlabelled_rows(model, adapter):
                partly_labelled = _make_batch(model, adapter, inputs[0], unlabelled_count=1)
                if not padding_probe.is_finite(run(model, partly_labelled, training)):
                    raise ValueError(
                        f"This model's `{name}` returns NaN for rows that are unlabelled or not "
                        "targets, whose labels are NaN. Select rows with `~keras.ops.isnan(y)`."
                    )
            if _are_close(expected, actual, model):
                continue
            if not _are_close(expected, run(model, plain, training), model):
                continue  # a stochastic method is inconclusive
        raise ValueError(
            f"This model's `{name}` counts padding, whose labels are NaN. Select the real rows "
            "with `keras_sinc.ops.get_mask(x, level)`, or disable padding with "
            "`GraphLoader(..., pad=False)`."
        )


def _has_unlabelled_rows(model: SchemaModel, adapter: DataAdapter) -> bool:
    """Return whether some real row of `adapter` has no label."""
    if adapter.labels is None or (codec.is_sample(adapter.first_x) and model.level == "node"):
        return adapter.labels is not None
    for name, labels in as_output_dict(adapter.labels).items():
        level = _get_level(model, name)
        if (graphs := adapter.graphs) is None:
            count = codec.decode_row_sets(adapter.first_x)[level].mask.sum()
        else:  # `LinkLoader` has the first batch's labels
            count = 0 if isinstance(adapter.loader, LinkLoader) else graphs.sizes[level].sum()
        if is_labelled(labels).sum() < count:
            return True
    return False


def _get_level(model: SchemaModel, name: str) -> Level:
    return model.level[name] if isinstance(model.level, dict) else model.level


def _make_batch(
    model: SchemaModel, adapter: DataAdapter, x: EncodedBatch, unlabelled_count: int = 0
) -> Batch:
    """Return the probe batch `x` with labels and weights from `adapter`; NaN in padding."""

    def sample_rows(values: BatchLabels, fill: float, name: str = "") -> BatchLabels:
        if isinstance(values, dict):
            return {key: sample_rows(array, fill, key) for key, array in values.items()}
        if values is None:
            return None
        level = _get_level(model, name)
        count = probe_batches.ROW_COUNTS[level]
        row_set = codec.decode_row_sets(x).get(level)
        capacity = count if row_set is None else len(row_set.mask)
        rows = np.zeros((capacity, *values.shape[1:]), np.float32)
        if len(labelled_rows := np.flatnonzero(is_labelled(values))):
            rows[:count] = values[np.random.default_rng(0).choice(labelled_rows, count)]
        rows[count - unlabelled_count :] = fill
        return rows

    supervision = sample_rows(adapter.labels, np.nan), sample_rows(adapter.weights, 0)
    # A step unpacks as many items as the real batches have; `train_on_batch` always passes three.
    return x, *(v for v in supervision if v is not None or isinstance(adapter.data, tuple))


def _run_loss(model: SchemaModel, batch: Batch, training: bool) -> list[Array]:
    has_training = "training" in inspect.signature(model.compute_loss).parameters
    kwargs = {"training": training} if has_training else {}

    def compute_loss(tensors: Batch) -> Any:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(tensors)
        with keras.StatelessScope(collect_losses=True):
            outputs = model(x, training=training)
            loss = model.compute_loss(x=x, y=y, y_pred=outputs, sample_weight=weights, **kwargs)
        return keras.ops.cast(loss, "float32")

    arrays = tuple(item for item in batch if item is not None)
    return [keras_compat.compile_numpy_function(compute_loss)(arrays)]


def _run_step(model: SchemaModel, batch: Batch, training: bool, is_sharded: bool) -> list[Array]:
    """Return the logs and the weight update of one step, and revert the step."""
    if is_sharded:
        raise ValueError(
            "On several devices, a custom `train_step`, `test_step` or `compute_metrics` "
            "cannot be checked for padding. Override `compute_loss`, or pass metrics to `compile`."
        )
    optimizer = model.optimizer.variables if training else []
    variables = [*model.variables, *model.metrics_variables, *optimizer]
    snapshot = {id(variable): np.array(variable.numpy()) for variable in variables}
    # Prefer the moments, which scale with the gradient: Adam's first update keeps only its sign.
    compared = [v for v in optimizer if len(v.shape)] or model.trainable_variables
    try:
        model.reset_metrics()
        logs = to_numpy(keras_compat.run_step(model, batch, training))
        updates = [np.ravel(v.numpy() - snapshot[id(v)]) for v in compared]
    finally:
        for variable in variables:
            variable.assign(snapshot[id(variable)])
    values = [np.asarray(value, float) for value in keras.tree.flatten(logs)]
    return [*map(np.nan_to_num, values), np.concatenate([np.zeros(1), *updates])]


def _are_close(expected: list[Array], actual: list[Array], model: SchemaModel) -> bool:
    tolerance = min(10 * padding_probe.get_tolerance(model), 0.2)
    return all(
        np.linalg.norm(np.ravel(a - b)) <= tolerance * (np.linalg.norm(np.ravel(a)) + 1e-4)
        for a, b in zip(expected, actual, strict=True)
    )
