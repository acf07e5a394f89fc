"""The loss and the metrics of one model output."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sinc.batch.types import BatchLabels, Tensor
from keras_sinc.graph.fields import Array
from keras_sinc.metrics import RocAuc
from keras_sinc.training import label_scaling, masked_rows
from keras_sinc.training.masked_rows import MaskedRows, RowMetric
from keras_sinc.training.scorer_spec import OutputKind, ScorerSpec, infer_spec


class OutputObjective:
    """The scorers of one output.

    Args:
        name: The output's key; empty if the model has a single output.
        shape: The shape of one row of the output.
        kind: The kind of output, as far as its activation determines it.
        arguments: This output's `loss`, `loss_weights`, `metrics` and `weighted_metrics`.
    """

    def __init__(
        self, name: str, shape: tuple[int, ...], kind: OutputKind, arguments: dict[str, Any]
    ) -> None:
        self.name, self.shape = name, shape or (1,)
        self.message_suffix = f" for the output {name!r}" if name else ""
        self.loss = None if arguments["loss"] is None else keras.losses.get(arguments["loss"])
        self.loss_weight = 1.0 if arguments["loss_weights"] is None else arguments["loss_weights"]
        self.is_summed = getattr(self.loss, "reduction", "") in masked_rows.SUM_REDUCTIONS
        self.loss_spec = infer_spec(self.loss, self.shape[-1])
        config = self.loss.get_config() if isinstance(self.loss, keras.Loss) else {}
        self.ignore_class = config.get("ignore_class")
        self.metrics: list[tuple[RowMetric, ScorerSpec]] = []
        self._metric_identifiers = [
            (identifier, argument == "weighted_metrics")
            for argument in ("metrics", "weighted_metrics")
            for identifier in keras.tree.flatten(arguments[argument])
            if identifier is not None
        ]
        self.needs_labels = self.loss is not None or bool(self._metric_identifiers)
        self.kind = kind or self.loss_spec.outputs
        if kind == "raw":  # logits, unless the loss is a regression loss
            self.kind = None if self.loss_spec.is_regression else "logits"
        self.is_validated = self._has_class_ids = False
        self._label_scaling: tuple[Array, Array] | None = None
        self._gradient_factors: Array | None = None

    @property
    def may_be_regression(self) -> bool:
        """Whether there is a loss that is not known to take classes."""
        takes_values = self.loss_spec.labels in ("values", None)
        return self.loss is not None and takes_values and not self._has_class_ids

    def is_regression(self, labels: Array, shift: Array, scale: Array) -> bool:
        """Return whether the loss is minimal where the outputs equal `labels`."""
        if self.loss_spec.labels is None and not ((labels < 0) | (labels > 1)).any():
            return False  # a custom loss may treat these as one-hot classes
        return label_scaling.compute_gradient_factors(self.loss, shift, scale) is not None

    def set_label_scaling(self, scaling: tuple[Array, Array] | None) -> bool:
        """Set the labels' `(shift, scale)` for gradient scaling, and return whether it changed."""
        if np.array_equal(np.asarray(scaling), np.asarray(self._label_scaling)):
            return False
        self._label_scaling, self._gradient_factors = scaling, None
        if scaling is not None:
            self._gradient_factors = label_scaling.compute_gradient_factors(self.loss, *scaling)
        return True

    def get_labels(self, labels: BatchLabels) -> Tensor:
        """Return this output's labels from those of a batch."""
        if labels is None:
            raise ValueError(
                f"The graphs have no labels{self.message_suffix} at the model's `level`. Give them "
                "`node_labels`, a `graph_label` or labelled pairs, and a graph with `splits` its "
                "targets."
            )
        if not isinstance(labels, Mapping):
            return labels
        if self.name in labels or (not self.name and len(labels) == 1):
            return labels.get(self.name, next(iter(labels.values())))
        raise ValueError(
            f"The labels have no unique entry{self.message_suffix}. Give the model a dict of "
            f"outputs with keys among those of the labels. Received: the keys {list(labels)}."
        )

    def create_metrics(self, has_class_ids: bool) -> None:
        """Create `metrics`, with unique names, for labels that are class ids or not."""
        self.metrics, self._has_class_ids = [], has_class_ids
        prefix = f"{self.name}_" if self.name else ""
        for identifier, weighted in self._metric_identifiers:
            metric, spec = self._resolve_metric(identifier)
            name = identifier if isinstance(identifier, str) else metric.name
            used_names = [other.name for other, _ in self.metrics]
            candidates = [prefix + name, *[f"{prefix}weighted_{name}"] * weighted]
            candidates += [f"{candidates[-1]}_{i + 1}" for i in range(len(used_names))]
            name = next(candidate for candidate in candidates if candidate not in used_names)
            is_multiclass_auc = isinstance(metric, RocAuc) and spec.labels == "classes"
            wrapper = RowMetric(metric, name, spec, weighted)
            wrapper.needs_ids = is_multiclass_auc and not has_class_ids
            self.metrics.append((wrapper, spec))

    def _resolve_metric(self, identifier: Any) -> tuple[keras.Metric, ScorerSpec]:
        width, alias = self.shape[-1], identifier.lower() if isinstance(identifier, str) else None
        if alias in ("accuracy", "acc"):
            if self._has_class_ids:
                identifier = keras.metrics.SparseCategoricalAccuracy()
            elif width > 1 and self.loss_spec.labels != "binary":
                identifier = keras.metrics.CategoricalAccuracy()
            elif self.kind == "logits":
                spec = ScorerSpec("accuracy", True, entry_masking="flatten" if width > 1 else None)
                return _LogitAccuracy(), spec
            else:
                identifier = keras.metrics.BinaryAccuracy()
        elif alias == "auc":
            identifier = RocAuc(from_logits=self.kind != "probabilities")
        metric = keras.metrics.get(identifier)
        spec = infer_spec(metric, width)
        is_multiclass = self._has_class_ids or self.loss_spec.labels == "one-hot"
        if isinstance(metric, RocAuc) and is_multiclass:
            spec = spec._replace(labels="classes", entry_masking=None)
        if isinstance(metric, keras.Metric):
            return metric, spec
        return keras.metrics.MeanMetricWrapper(
            lambda *pair: masked_rows.validate_row_values(metric(*pair), metric), name=spec.name
        ), spec

    def apply_class_weight(self, rows: MaskedRows, class_weight: dict[int, float]) -> MaskedRows:
        """Return `rows` with each weight multiplied by the weight of the row's class."""
        is_one_hot = len(rows.labels.shape) > 1 and self.shape[-1] > 1
        classes = ops.argmax(rows.labels, -1) if is_one_hot else ops.round(ops.ravel(rows.labels))
        table = [class_weight.get(c, 1.0) for c in range(max(self.shape[-1], 2))]
        factors = ops.take(ops.convert_to_tensor(table, "float32"), ops.cast(classes, "int32"))
        return rows._replace(weights=rows.weights * ops.cast(factors, rows.weights.dtype))

    def compute_loss(self, rows: MaskedRows) -> tuple[Tensor, Tensor]:
        """Return the loss, and its weight in an epoch's mean."""
        if (factors := self._gradient_factors) is not None:
            rows = rows._replace(outputs=label_scaling.scale_gradient(rows.outputs, factors))
        rows = masked_rows.mask_entries(rows, self.loss_spec.entry_masking)
        value, count = masked_rows.compute_loss(self.loss, rows)
        if self.loss_spec.entry_masking and self.is_summed:
            value = value / math.prod(self.shape)  # Keras sums each row's mean
        if self.loss_spec.labels in ("ids", "one-hot", "binary"):
            # The host sees only the first batch of a stream, and a compiled step cannot raise.
            max_label = self.shape[-1] - 1 if self.loss_spec.labels == "ids" else 1
            is_invalid = ops.logical_or(ops.min(rows.labels) < 0, ops.max(rows.labels) > max_label)
            value = ops.where(is_invalid, np.nan, value)
        return value, count

    def update_metrics(self, rows: MaskedRows) -> None:
        """Add a batch to the metrics."""
        for metric, _ in self.metrics:
            metric.update_state(rows._replace(outputs=ops.stop_gradient(rows.outputs)))


class _LogitAccuracy(keras.metrics.BinaryAccuracy):
    """The `"accuracy"` metric for binary logits."""

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        super().update_state(y_true, ops.cast(y_pred > 0, y_pred.dtype), sample_weight)
