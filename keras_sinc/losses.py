"""Losses that Keras does not provide."""

from typing import Any

import keras
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch.types import Tensor
from keras_sinc.layers.graph_layer import register

__all__ = ["RankingLoss"]

_LOWEST = -1e30


@register
class RankingLoss(keras.losses.Loss):
    r"""The sampled softmax loss of a pair-level model with one logit, for recommendation.

    Each pair labelled 1 competes with the batch's pairs labelled 0 that have the same first node:

    $$\ell_{uv} = -\log \frac{e^{s_{uv}}}{e^{s_{uv}} + \sum_w e^{s_{uw}}}$$

    With one negative, that is Bayesian personalised ranking. The value depends on the negatives
    that a batch has, and only a `GraphModel` groups the pairs.

    Args:
        name: The name of the loss.
        **kwargs: The arguments of `keras.losses.Loss`.

    Example:
        >>> model = ks.GNN(1, level="pair", units=4, depth=1)
        >>> model.compile("adam", ks.losses.RankingLoss())
    """

    def __init__(self, name: str = "ranking_loss", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Return the loss of each row, given its result of `compute_margins` as `y_pred`."""
        return ops.softplus(-ops.ravel(y_pred))


def compute_margins(queries: Tensor, labels: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return labels that keep only positives, and each score minus its negatives' log-sum-exp.

    Args:
        queries: An integer per pair, equal among the pairs that compete.
        labels: 1, 0 or NaN per pair.
        scores: The logits, `(pairs, 1)`.
    """
    order, count = ops.argsort(queries), ops.shape(queries)[0]
    ordered = ops.take(queries, order)
    is_start = ops.cast(ops.not_equal(ordered[1:], ordered[:-1]), "int32")
    ids = ops.cast(ops.take(ops.pad(ops.cumsum(is_start), [(1, 0)]), ops.argsort(order)), "int32")
    labels, scores = ops.cast(labels, "float32"), ops.cast(scores, "float32")
    is_negative = ops.reshape(ops.equal(labels, 0), (-1, 1))
    masked = ops.where(is_negative, scores, _LOWEST)
    maxima = backend.segment_reduce(ops.stop_gradient(masked), ids, count, "max")
    shift = backend.take_rows(maxima, ids)
    totals = backend.segment_reduce(ops.exp(masked - shift), ids, count, "sum")
    # Without negatives, the margin is huge, and the loss 0.
    margins = ops.minimum(scores - shift - ops.log(backend.take_rows(totals, ids)), 80.0)
    return ops.where(labels > 0, labels, float("nan")), margins
