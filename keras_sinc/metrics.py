"""Classification metrics that Keras does not provide."""

import math
from typing import Any

import keras
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch.types import Tensor
from keras_sinc.layers.graph_layer import register

__all__ = ["AveragePrecision", "BalancedAccuracy", "RocAuc"]

# Bins are uniform in asinh(logit): 0.001 wide near 0, and 0.1% of the logit up to about 1,500.
_BINS_PER_UNIT = 1024
_BIN_COUNT = 16 * _BINS_PER_UNIT


class _CountMetric(keras.Metric):
    """A metric to maximize, whose `counts` variable is created by the first update."""

    def __init__(self, from_logits: bool, name: str, dtype: Any) -> None:
        super().__init__(name=name, dtype=dtype)
        self.from_logits = from_logits
        self._direction = "up"  # read by callbacks with `mode="auto"`
        self.counts: Any = None

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments."""
        return {**super().get_config(), "from_logits": self.from_logits}


@register
class BalancedAccuracy(_CountMetric):
    """The mean per-class recall, accumulated over all batches.

    Classes that never occur in the labels are excluded. Outputs `(B,)` or `(B, 1)` are binary.
    For outputs `(B, C)`, the prediction is the argmax, and labels are class ids or one-hot.

    Args:
        from_logits: Whether a binary output is a logit rather than a probability.
        name: The name of the metric in the logs.
        dtype: The dtype of the result.

    Example:
        >>> metric = ks.metrics.BalancedAccuracy()
        >>> float(metric(np.array([0, 0, 1]), np.array([0.1, 0.8, 0.9])))
        0.75
    """

    def __init__(
        self, from_logits: bool = False, name: str = "balanced_accuracy", dtype: Any = None
    ) -> None:
        super().__init__(from_logits, name, dtype)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        """Accumulate the true positives and the label count of each class."""
        y_true, y_pred = ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred)
        width = y_pred.shape[-1] if len(y_pred.shape) > 1 else 1
        if width == 1:
            predicted = y_pred > (0.0 if self.from_logits else 0.5)
        else:
            predicted = ops.argmax(y_pred, axis=-1)
            if len(y_true.shape) == len(y_pred.shape) and y_true.shape[-1] == width:
                y_true = ops.argmax(y_true, axis=-1)
        labels, predicted = (ops.cast(ops.ravel(y), "int32") for y in (y_true, predicted))
        class_count = max(width, 2)
        if self.counts is None:
            self.counts = self.add_variable((class_count, 2), "zeros", name="counts")

        weights = ops.ones_like(labels, dtype=self.dtype)
        if sample_weight is not None:
            weights = weights * ops.ravel(ops.cast(sample_weight, self.dtype))
        correct = ops.where(labels == predicted, weights, 0.0)
        counts = ops.stack([correct, weights], axis=1)
        self.counts.assign_add(backend.segment_reduce(counts, labels, class_count, "sum"))

    def result(self) -> Tensor:
        """Return the balanced accuracy of the accumulated counts."""
        if self.counts is None:
            return ops.zeros((), self.dtype)
        correct, totals = self.counts[:, 0], self.counts[:, 1]
        class_count = ops.sum(ops.cast(totals > 0, self.dtype))
        return ops.divide_no_nan(ops.sum(ops.divide_no_nan(correct, totals)), class_count)


@register
class RocAuc(_CountMetric):
    """The area under the ROC curve, accumulated over all batches.

    Keras' `AUC` bins probabilities uniformly, so confident predictions tie and the area is
    underestimated. This metric bins logits, with a resolution of 0.001, or 0.1% for large logits.

    For outputs `(B, C)`, the result is the mean over the columns: multi-label for labels `(B, C)`,
    and one-vs-rest for class ids `(B,)`. NaN labels are excluded, as are columns without both
    positives and negatives. The result is NaN if no column remains.

    Args:
        from_logits: Whether the outputs are logits rather than probabilities.
        name: The name of the metric in the logs.
        dtype: The dtype of the result.

    Example:
        >>> metric = ks.metrics.RocAuc(from_logits=True)
        >>> float(metric(np.array([0, 0, 1, 1]), np.array([-2.0, 21.0, 20.0, 22.0])))
        0.75
    """

    def __init__(self, from_logits: bool = False, name: str = "roc_auc", dtype: Any = None) -> None:
        super().__init__(from_logits, name, dtype)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        """Accumulate the negatives and positives of each logit bin."""
        labels, scores = (ops.cast(ops.convert_to_tensor(y), self.dtype) for y in (y_true, y_pred))
        width = math.prod(scores.shape[1:])
        scores = ops.reshape(scores, (-1, width))
        labels = ops.reshape(labels, (-1, math.prod(labels.shape[1:])))
        has_label = ~ops.isnan(labels)
        logits = scores if self.from_logits else ops.log(scores) - ops.log1p(-scores)
        if labels.shape[1] == 1 < width:
            labels = ops.cast(labels == ops.arange(width, dtype=self.dtype), self.dtype)
            logits = _compute_log_odds(logits) if self.from_logits else logits
        if self.counts is None:
            self.counts = self.add_variable((width * _BIN_COUNT, 2), "zeros", name="counts")

        positions = ops.nan_to_num(ops.arcsinh(logits) * _BINS_PER_UNIT) + _BIN_COUNT // 2
        bins = ops.cast(ops.clip(positions, 0, _BIN_COUNT - 1), "int32")
        bins = bins + _BIN_COUNT * ops.arange(width, dtype="int32")
        weights = ops.where(ops.isnan(logits), logits, 1.0)  # NaN outputs make the result NaN
        if sample_weight is not None:
            factors = ops.cast(ops.convert_to_tensor(sample_weight), self.dtype)
            weights = weights * ops.reshape(factors, (-1, math.prod(factors.shape[1:])))
        counts = ops.stack([1 - labels, labels], axis=2) * weights[..., None]
        counts = ops.reshape(ops.where(has_label[..., None], counts, 0.0), (-1, 2))
        self.counts.assign_add(
            backend.segment_reduce(counts, ops.ravel(bins), width * _BIN_COUNT, "sum")
        )

    def result(self) -> Tensor:
        """Return the area for the accumulated counts. A tie contributes one half."""
        if self.counts is None:
            return ops.full((), math.nan, self.dtype)
        counts = ops.reshape(self.counts, (-1, _BIN_COUNT, 2))
        totals = ops.sum(counts, axis=1, keepdims=True)
        areas = ops.sum(counts[..., 1] / totals[..., 1] * self._score_bins(counts, totals), axis=1)
        is_valid = ops.all(ops.not_equal(totals[:, 0], 0), axis=1)
        return ops.sum(ops.where(is_valid, areas, 0.0)) / ops.sum(ops.cast(is_valid, self.dtype))

    def _score_bins(self, counts: Tensor, totals: Tensor) -> Tensor:
        """Return the score of a positive in each bin, from the lowest logit up."""
        negatives = counts[..., 0] / totals[..., 0]
        return ops.cumsum(negatives, axis=1) - negatives / 2


@register
class AveragePrecision(RocAuc):
    """The mean over the positives of the precision at their score, accumulated over all batches.

    It bins logits and averages over columns as `RocAuc` does.

    Args:
        from_logits: Whether the outputs are logits rather than probabilities.
        name: The name of the metric in the logs.
        dtype: The dtype of the result.

    Example:
        >>> metric = ks.metrics.AveragePrecision(from_logits=True)
        >>> float(metric(np.array([1, 0, 0, 1]), np.array([-2.0, 21.0, 20.0, 22.0])))
        0.75
    """

    def __init__(
        self, from_logits: bool = False, name: str = "average_precision", dtype: Any = None
    ) -> None:
        super().__init__(from_logits, name, dtype)

    def _score_bins(self, counts: Tensor, totals: Tensor) -> Tensor:
        above = ops.flip(ops.cumsum(ops.flip(counts, 1), axis=1), 1)
        return ops.divide_no_nan(above[..., 1], ops.sum(above, axis=2))


def _compute_log_odds(logits: Tensor) -> Tensor:
    """Return each class's log-odds against the rest, under a softmax of `logits`."""
    is_top = ops.argmax(logits, axis=1)[:, None] == ops.arange(logits.shape[1], dtype="int32")
    # The largest probability may round to 1, so its complement is summed from the others.
    others = ops.logsumexp(ops.where(is_top, -math.inf, logits), axis=1, keepdims=True)
    log_probabilities = ops.log_softmax(logits, axis=1)
    return ops.where(
        is_top, logits - others, log_probabilities - ops.log1p(-ops.exp(log_probabilities))
    )
