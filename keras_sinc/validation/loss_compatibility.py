"""Checks that labels, outputs, losses and metrics are compatible with each other."""

import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sinc.backend.tracing import trace_function
from keras_sinc.batch.types import BatchLabels, Tensor
from keras_sinc.graph.fields import Array, is_labelled
from keras_sinc.training import masked_rows
from keras_sinc.training.data_adapter import to_numpy
from keras_sinc.training.objective import Objective
from keras_sinc.training.output_objective import OutputObjective
from keras_sinc.training.scorer_spec import OutputKind, ScorerSpec, get_scorer_name

ClassNames = tuple[str, ...] | None


def check_objective(
    objective: Objective, y: BatchLabels, is_complete: bool = False, class_names: ClassNames = None
) -> None:
    """Raise `ValueError` if a loss or a metric cannot score `y`. The first call builds the metrics.

    Args:
        objective: A built objective.
        y: NumPy labels, structured as in a batch.
        is_complete: Whether `y` has all labels, and not only those of one batch.
        class_names: The names of the data's classes, if it has any.
    """
    for output in objective.outputs:
        if output.needs_labels:
            labels = output.get_labels(y)
            if is_complete and not is_labelled(labels).any():
                raise ValueError(f"No target has a label{output.message_suffix}: all are NaN.")
            _check_scorers(output, labels, None if isinstance(y, Mapping) else class_names)


def _check_scorers(output: OutputObjective, labels: Array, class_names: ClassNames) -> None:
    shape = masked_rows.resolve_label_shape(labels.shape[1:], output.shape)
    labels = labels[is_labelled(labels)].reshape(-1, *shape)
    if output.ignore_class is not None and not shape:
        labels = labels[labels != output.ignore_class]
    if not output.is_validated:
        output.create_metrics(has_class_ids=shape != output.shape)
    if class_names and output.loss is not None and shape == (1,):
        _check_is_not_regression(output.loss_spec, labels, class_names)
    scorers = [(output.loss, output.loss_spec)] * (output.loss is not None) + output.metrics
    for _, spec in scorers:
        _check_outputs(spec, output.kind, output.shape[-1])
        _check_labels(spec, labels, output.shape)
    if output.is_validated:
        return

    def build_metrics(y: Tensor, y_pred: Tensor) -> Tensor:
        # Some metrics create their state at the first update, which is too late on JAX.
        output.update_metrics(masked_rows.mask_rows(y, y_pred))
        return y

    trace_function(build_metrics, *(keras.KerasTensor((3, *s)) for s in (shape, output.shape)))
    for scorer, spec in scorers:
        if not spec.is_rowwise:
            _check_padding(scorer, labels if len(labels) else np.zeros((1, *shape)), output.shape)
    output.is_validated = True


def _check_outputs(spec: ScorerSpec, kind: OutputKind, width: int) -> None:
    """Raise `ValueError` if a scorer would misinterpret `width` outputs of this `kind`."""
    if kind == "logits" and spec.outputs == "probabilities":
        raise ValueError(
            f"`{spec.name}` expects probabilities, but the model returns logits. Pass it "
            "`from_logits=True` (or a threshold of 0) where it has that argument, or give the "
            'model\'s output a "sigmoid" or "softmax" `activation`.'
        )
    if kind == "probabilities" and spec.outputs == "logits":
        raise ValueError(
            f"`{spec.name}` expects logits, but the model returns probabilities. Remove "
            "`from_logits=True`, or the output's `activation`."
        )
    if kind is not None and spec.labels == "exact":
        raise ValueError(
            f"`{spec.name}` expects predicted class ids, but the model returns {kind}. Use "
            'the metric "accuracy", or an IoU with `sparse_y_pred=False`.'
        )
    if width == 1 and spec.labels in ("ids", "one-hot"):
        raise ValueError(
            f"`{spec.name}` needs an output per class, but the model has one output. Add "
            "outputs, or use a binary loss and binary metrics."
        )


def _check_labels(spec: ScorerSpec, labels: Array, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` for `labels` that a scorer would broadcast, or that are out of range.

    Args:
        spec: The scorer's requirements.
        labels: The labelled rows, in the shape in which the scorer receives them.
        shape: The shape of one row of the output.
    """
    if spec.entry_masking is None and np.isnan(labels).any():
        raise ValueError(
            f"Some rows of the labels are NaN in only some columns, which `{spec.name}` cannot "
            "mask. Use a Keras loss or metric that scores each column independently, or make each "
            "column an output, with a dict of labels."
        )
    are_ids = labels.shape[1:] != shape
    if spec.labels not in (None, "classes") and are_ids != (spec.labels == "ids"):
        expected = "a class id" if spec.labels == "ids" else f"labels of shape {shape}"
        raise ValueError(
            f"`{spec.name}` needs {expected} for each row of an output of shape {shape}. Class ids "
            "need an output per class and `SparseCategorical` losses and metrics or, for two "
            f"classes, one output and binary ones. Received: rows of shape {labels.shape[1:]}."
        )
    if spec.labels in (None, "values", "exact"):
        return
    max_label = shape[-1] - 1 if are_ids else 1
    is_invalid = (labels < 0) | (labels > max_label) | (are_ids & (labels != np.floor(labels)))
    if is_invalid.any():
        raise ValueError(
            f"`{spec.name}` needs {'class ' * are_ids}labels from 0 to {max_label} for an output "
            f"of shape {shape}. Number the classes from 0, give the model an output for each, and "
            f"mark a missing label with NaN. Received: {labels[is_invalid][0]:g}."
        )


def _check_is_not_regression(spec: ScorerSpec, labels: Array, class_names: tuple[str, ...]) -> None:
    """Raise `ValueError` if one output would be regressed on class indices."""
    if not spec.is_regression and (spec.labels is not None or len(class_names) < 3):
        return
    are_numbers = all(re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", name) for name in class_names)
    are_indices = class_names == tuple(map(str, range(len(class_names))))
    is_binary = len(class_names) == 2 and not are_numbers
    # Otherwise the labels were replaced after reading, for example by one-versus-rest labels.
    are_classes = np.isin(labels, range(len(class_names))).all()
    are_classes &= len(class_names) == 2 or (labels > 1).any()
    if are_classes and not (are_indices or is_binary):
        raise ValueError(
            f"The labels were read as the classes {list(class_names[:6])}, so `{spec.name}` "
            f"would regress on their indices 0 to {len(class_names) - 1}. Read them with "
            "`regression=True`, or give the model an output per class and a cross-entropy loss."
        )


def _check_padding(scorer: Any, labels: Array, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` if masked rows change the value of a loss or of a `RowMetric`."""
    rng = np.random.default_rng(0)
    labels = np.unique(labels[:1000], axis=0).astype(np.float32)
    labels = labels[rng.permutation(11) % len(labels)]
    outputs = rng.uniform(0.05, 0.95, (29, *shape)).astype(np.float32)
    padded = np.concatenate([labels, np.full((18, *labels.shape[1:]), np.nan, np.float32)])

    def compute_score(y: Array) -> Any:
        rows = masked_rows.mask_rows(*map(ops.convert_to_tensor, (y, outputs[: len(y)])))
        if not isinstance(scorer, masked_rows.RowMetric):
            return to_numpy(masked_rows.compute_loss(scorer, rows)[0])
        scorer.reset_state()
        scorer.update_state(rows)
        return np.hstack([value.ravel() for value in keras.tree.flatten(to_numpy(scorer.result()))])

    if np.allclose(compute_score(labels), compute_score(padded), 1e-3, 1e-6, equal_nan=True):
        return
    if isinstance(scorer, masked_rows.RowMetric):
        raise ValueError(
            f"The metric {scorer.name!r} would count padding and unlabelled rows. A `Metric` must "
            "apply `sample_weight`, and a function must return a value per row. Or compute it "
            "from the result of `predict`."
        )
    raise ValueError(
        f"The `loss` {get_scorer_name(scorer)!r} mixes rows, so it would count padding and "
        "unlabelled ones. Compute each row's value independently; `class_weight` balances classes."
    )


def validate_class_weight(objective: Objective, class_weight: Any) -> dict[int, float] | None:
    """Return `class_weight` as Python numbers, if it names classes of the only trained output."""
    if class_weight is None:
        return None
    outputs = [output for output in objective.outputs if output.loss is not None]
    if len(outputs) != 1:
        raise ValueError("`class_weight` needs a model with one loss. Use `sample_weight`.")
    spec, shape = outputs[0].loss_spec, outputs[0].shape
    if spec.labels == "values" or (spec.labels == "binary" and shape[-1] > 1) or len(shape) > 1:
        raise ValueError(
            f"`class_weight` needs one class per target, which `{spec.name}` does not have here. "
            "Use `sample_weight`."
        )
    class_count = max(shape[-1], 2)
    if not isinstance(class_weight, Mapping) or not all(
        c in range(class_count) and 0 <= weight < np.inf for c, weight in class_weight.items()
    ):
        raise ValueError(
            f"`class_weight` must map classes from 0 to {class_count - 1} to weights of at least "
            f"0. Received: {class_weight}."
        )
    return {int(c): float(weight) for c, weight in class_weight.items()}
