"""Losses and metrics over the labelled rows of one output."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_sinc.backend.tensors import expand_to_rank
from keras_sinc.batch.types import Tensor
from keras_sinc.training import keras_compat
from keras_sinc.training.scorer_spec import EntryMasking, ScorerSpec, get_scorer_name

SUM_REDUCTIONS = ("sum", "none", None)


class MaskedRows(NamedTuple):
    """The rows of one output. A masked row is a copy of a labelled row, with weight 0."""

    labels: Tensor
    outputs: Tensor
    mask: Tensor  # 1.0 for a labelled row, else 0.0
    weights: Tensor


def resolve_label_shape(labels: tuple[int, ...], output: tuple[int, ...]) -> tuple[int, ...]:
    """Return the row shape in which labels are scored: that of `output`, or that of class ids."""
    for shape in (output, output[:-1]):
        if labels in (shape, (*shape, 1)) or (*labels, 1) == shape:
            return shape
    raise ValueError(
        f"The labels do not fit an output with rows of shape {output}. Give the model an output "
        f"for each column of the labels. Received: rows of shape {labels}."
    )


def mask_rows(
    labels: Tensor, outputs: Tensor, weights: Tensor = None, ignore_class: int | None = None
) -> MaskedRows:
    """Mask the unlabelled rows. Replacing them by a labelled row keeps any loss finite."""
    dtype = keras.backend.result_type(outputs.dtype, "float32")
    labels, outputs = ops.cast(labels, dtype), ops.cast(outputs, dtype)
    outputs = outputs[:, None] if len(outputs.shape) == 1 else outputs
    shape = resolve_label_shape(tuple(labels.shape[1:]), tuple(outputs.shape[1:]))
    labels = ops.reshape(labels, (-1, *shape))

    missing = ops.isnan(labels)
    if ignore_class is not None:
        missing = ops.logical_or(missing, labels == ignore_class)
    if shape:
        missing = ops.all(missing, axis=tuple(range(1, len(shape) + 1)))
    mask = 1 - ops.cast(missing, dtype)
    indices = ops.arange(ops.shape(mask)[0], dtype="int32")
    is_first = indices == ops.min(ops.where(missing, ops.shape(mask)[0] - 1, indices))

    def take_first(x: Tensor) -> Tensor:  # as a sum, for which devices exchange only one row
        return ops.sum(ops.where(expand_to_rank(is_first, x), x, 0.0), axis=0, keepdims=True)

    fill = ops.nan_to_num(take_first(labels)) * ops.max(mask)
    labels = ops.where(expand_to_rank(missing, labels), fill, labels)
    outputs = ops.where(expand_to_rank(missing, outputs), take_first(outputs), outputs)
    weights = mask if weights is None else mask * ops.cast(ops.ravel(weights), dtype)
    return MaskedRows(labels, outputs, mask, weights)


def mask_entries(rows: MaskedRows, mode: EntryMasking) -> MaskedRows:
    """Mask labels that are NaN in only some columns of their row.

    Args:
        rows: The result of `mask_rows`.
        mode: `"flatten"` makes each entry a row. `"zero"` makes a missing entry a true negative,
            and `"weight"` also gives it a weight of 0. `None` leaves `rows` unchanged.
    """
    if mode is None:
        return rows
    is_valid = ops.logical_and(~ops.isnan(rows.labels), expand_to_rank(rows.mask > 0, rows.labels))
    mask = ops.cast(is_valid, rows.mask.dtype)
    weights = mask * expand_to_rank(rows.weights, mask)
    if mode == "flatten":
        labels = ops.reshape(ops.where(is_valid, rows.labels, np.nan), (-1, 1))
        return mask_rows(labels, ops.reshape(rows.outputs, (-1, 1)), weights)
    labels, outputs = (ops.where(is_valid, x, 0.0) for x in (rows.labels, rows.outputs))
    rows = rows._replace(labels=labels, outputs=outputs)
    return rows._replace(mask=mask, weights=weights) if mode == "weight" else rows


def validate_row_values(values: Tensor, scorer: Any) -> Tensor:
    """Return the `values` that a loss or a metric function computed. Raise for a scalar."""
    if not len(values.shape):
        raise ValueError(
            f"{get_scorer_name(scorer)!r} returns a scalar for the batch, which would include "
            "padding and unlabelled rows. Return a value per row: reduce over `axis=-1` only."
        )
    return values


def compute_loss(loss: Any, rows: MaskedRows) -> tuple[Tensor, Tensor]:
    """Return the loss under its own `reduction`, and its weight in an epoch's mean."""
    call, reduction = (loss.call, loss.reduction) if isinstance(loss, keras.Loss) else (loss, "")
    values = validate_row_values(call(rows.labels, rows.outputs), loss)
    if len(values.shape) > 1:
        reduce = ops.sum if reduction in SUM_REDUCTIONS else ops.mean
        values = reduce(values, axis=tuple(range(1, len(values.shape))))
    total = ops.sum(ops.where(rows.weights > 0, values * rows.weights, 0.0))
    count = ops.sum(rows.weights if reduction == "mean_with_sample_weight" else rows.mask)
    return total if reduction in SUM_REDUCTIONS else ops.divide_no_nan(total, count), count


class RowMetric(keras.Metric):
    """A wrapper that restricts a compiled metric to the labelled rows."""

    def __init__(self, metric: keras.Metric, name: str, spec: ScorerSpec, weighted: bool) -> None:
        super().__init__(name=name)
        self.metric, self.weighted, self.entry_masking = metric, weighted, spec.entry_masking
        self.needs_ids = False  # whether one-hot labels are converted to class ids
        keras_compat.copy_direction(metric, self)

    def update_state(self, rows: MaskedRows) -> None:
        """Add a batch."""
        rows = mask_entries(rows, self.entry_masking)
        labels = ops.argmax(rows.labels, axis=-1) if self.needs_ids else rows.labels
        # An IoU counts in integers, and warns about float weights.
        mask = ops.cast(rows.mask, "int32") if "int" in self.metric.dtype else rows.mask
        weights = rows.weights if self.weighted else mask
        self.metric.update_state(labels, rows.outputs, sample_weight=weights)

    def reset_state(self) -> None:
        """Reset the wrapped metric."""
        self.metric.reset_state()

    def result(self) -> Any:
        """Return the wrapped metric's value."""
        return self.metric.result()
