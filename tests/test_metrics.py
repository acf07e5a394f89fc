import keras
import numpy as np
import pytest

from keras_sinc.metrics import BalancedAccuracy, RocAuc


def test_balanced_accuracy_is_mean_recall_over_batches():
    metric = BalancedAccuracy(from_logits=True)
    metric.update_state(np.array([0, 0, 0]), np.array([[-1.0], [-1], [0.2]]))
    metric.update_state(np.array([[1], [0]]), np.array([0.2, -3]))
    assert float(metric.result()) == pytest.approx((3 / 4 + 1) / 2)
    metric.reset_state()
    assert float(metric.result()) == 0


def test_balanced_accuracy_with_probabilities_and_sample_weights():
    metric = BalancedAccuracy()
    value = metric(
        np.array([0, 1, 1]), np.array([0.2, 0.4, 0.9]), sample_weight=np.array([1, 3, 1])
    )
    assert float(value) == pytest.approx((1 + 1 / 4) / 2)


@pytest.mark.parametrize("encode", [np.array, lambda y: np.eye(4)[y], lambda y: np.c_[y]])
def test_balanced_accuracy_excludes_absent_classes(encode):
    value = BalancedAccuracy()(encode([0, 0, 2, 3]), np.eye(4)[[0, 1, 2, 0]])
    assert float(value) == pytest.approx((0.5 + 1 + 0) / 3)


@pytest.mark.parametrize(("scale", "from_logits"), [(0.1, True), (100, True), (1, False)])
def test_roc_auc_matches_pairwise_ranking_at_any_scale(scale, from_logits):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(2, size=600), rng.random(600)
    logits = (rng.normal(size=600) + labels - 2) * scale
    is_ordered = logits[labels == 1, None] > logits[labels == 0]
    expected = np.average(is_ordered, weights=np.outer(weights[labels == 1], weights[labels == 0]))
    outputs = logits if from_logits else 1 / (1 + np.exp(-logits))
    metric = RocAuc(from_logits)
    for rows in (slice(300), slice(300, None)):
        metric.update_state(labels[rows], outputs[rows, None], weights[rows])
    assert float(metric.result()) == pytest.approx(expected, abs=2e-4)


def test_roc_auc_with_ties_single_class_and_nan_outputs():
    def compute_metric(labels, outputs):
        return float(RocAuc()(np.array(labels), np.array(outputs, "float32")))

    assert compute_metric([0, 0, 1, 1], [0, 0.3, 0.3, 1]) == pytest.approx(3.5 / 4)
    assert np.isnan(compute_metric([1, 1, 1, 1], [0, 0.3, 0.3, 1]))
    assert np.isnan(compute_metric([0, 0, 1, 1], [0, 0.3, np.nan, 1]))


def compute_reference_auc(is_positive, scores):
    return (scores[is_positive, None] > scores[~is_positive]).mean()


def test_roc_auc_averages_columns_with_both_classes():
    rng = np.random.default_rng(0)
    labels = np.column_stack([rng.integers(2, size=(200, 2)), np.ones(200)])
    logits = rng.normal(size=labels.shape) + labels
    assert float(RocAuc(from_logits=True)(labels, labels * 2 - 1)) == pytest.approx(1)
    areas = [
        compute_reference_auc(labels[50:, 0] == 1, logits[50:, 0]),
        compute_reference_auc(labels[:, 1] == 1, logits[:, 1]),
    ]
    labels[:50, 0] = np.nan
    assert float(RocAuc(True)(labels, logits)) == pytest.approx(np.mean(areas), abs=5e-4)


def test_roc_auc_is_one_vs_rest_for_class_ids():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    logits = (rng.normal(size=(300, 3)) + np.eye(3)[labels]) * 20 + rng.normal(size=(300, 1)) * 50
    odds = [logits[:, c] - np.logaddexp(*np.delete(logits, c, axis=1).T) for c in range(3)]
    expected = np.mean([compute_reference_auc(labels == c, odds[c]) for c in range(3)])
    assert float(RocAuc(from_logits=True)(labels, logits)) == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("metric_class", [BalancedAccuracy, RocAuc])
def test_config_round_trip(metric_class):
    clone = keras.metrics.deserialize(keras.metrics.serialize(metric_class(True, name="b")))
    assert (clone.from_logits, clone.name) == (True, "b")
