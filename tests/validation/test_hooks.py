"""Overridden loss, metric and step methods return correct values or raise."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_sinc as ks
from tests import helpers

GRAPH = helpers.make_irregular_graph(size=33).replace(node_labels=np.arange(33) % 2)


def compute_penalty(x, y_pred, masked):
    if not masked:
        return ops.mean(y_pred**2)
    mask = ks.ops.get_mask(x, "node")[:, None]
    return ops.sum(ops.where(mask, y_pred**2, 0.0)) / ops.sum(ops.cast(mask, "float32"))


class ConvModel(ks.GraphModel):
    def __init__(self, masked):
        super().__init__(level="node")
        self.masked, self.conv = masked, ks.layers.SINCConv(1)
        self.compile("adam", "mse")

    def call(self, graph):
        return self.conv(graph["nodes"], graph)


class CustomLossModel(ConvModel):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        return loss + compute_penalty(x, y_pred, self.masked)


class CustomMetricModel(ConvModel):
    def __init__(self, masked):
        super().__init__(masked)
        self.penalty = keras.metrics.Mean(name="penalty")

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        self.penalty.update_state(compute_penalty(x, y_pred, self.masked))
        return super().compute_metrics(x, y, y_pred, sample_weight)


@pytest.mark.parametrize(
    "model_class", [CustomLossModel, pytest.param(CustomMetricModel, marks=pytest.mark.slow)]
)
def test_overridden_method_must_mask_padding(model_class):
    for method in ("fit", "evaluate"):
        with pytest.raises(ValueError, match="`compute_.*counts padding.*get_mask"):
            getattr(model_class(masked=False), method)(GRAPH, verbose=0)

    model = model_class(masked=True)
    outputs = model.predict(GRAPH, verbose=0)[:, 0]
    expected = np.mean((outputs - GRAPH.node_labels) ** 2) + np.mean(outputs**2)
    history = model.fit(GRAPH, verbose=0).history
    assert sum(values[0] for values in history.values()) == pytest.approx(expected, rel=1e-5)
    assert int(model.optimizer.iterations.numpy()) == 1


@pytest.mark.skipif(helpers.BACKEND != "torch", reason="the step is written for torch")
def test_overridden_train_step_must_mask_padding():
    class CustomStepModel(ConvModel):
        def train_step(self, data):
            self.zero_grad()
            compute_penalty(data[0], self(data[0], training=True), self.masked).backward()
            self.optimizer.apply([weight.value.grad for weight in self.trainable_weights])
            return {}

    with pytest.raises(ValueError, match="`train_step` counts padding"):
        CustomStepModel(masked=False).fit(GRAPH, verbose=0)
    model = CustomStepModel(masked=True)
    before = np.square(model.predict(GRAPH, verbose=0)).mean()
    model.fit(GRAPH, verbose=0)
    assert np.square(model.predict(GRAPH, verbose=0)).mean() < before


def test_overridden_loss_must_mask_non_targets():
    class SquaredError(ConvModel):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            mask = ks.ops.get_mask(x, "node")
            return ops.sum(ops.where(mask, y - y_pred[:, 0], 0.0) ** 2)

    assert np.isfinite(SquaredError(True).evaluate(GRAPH, verbose=0))
    with pytest.raises(ValueError, match="NaN for rows that are unlabelled"):
        SquaredError(True).evaluate(GRAPH.with_targets([3, 4, 5]))


@pytest.mark.skipif(helpers.BACKEND == "jax", reason="the step is written with stateful metrics")
def test_custom_step_can_update_metrics():
    class KerasGuideModel(ConvModel):
        def test_step(self, data):
            x, y = data
            y_pred = self(x, training=False)
            loss = self.compute_loss(y=y, y_pred=y_pred)
            for metric in self.metrics:
                metric.update_state(*([loss] if metric.name == "loss" else [y, y_pred]))
            return {metric.name: metric.result() for metric in self.metrics}

    model = KerasGuideModel(True)
    model.compile("adam", "mse", metrics=["mae"])
    errors = model.predict(GRAPH, verbose=0)[:9, 0] - GRAPH.node_labels[:9]
    logs = model.evaluate(GRAPH.with_targets(range(9)), verbose=0, return_dict=True)
    assert logs == pytest.approx({"loss": np.mean(errors**2), "mae": np.abs(errors).mean()})


@pytest.mark.parametrize(("level", "count"), [("node", 33), ("pair", 1), ("graph", 1)])
def test_get_mask_in_each_batch_form(level, count):
    graph = GRAPH.with_pairs([[0, 1]], hide_edges=False)
    plain, padded = helpers.to_tensors(
        (helpers.make_unpadded_batch(graph), helpers.make_padded_batch(graph))
    )
    context_mask = helpers.call_on_batch(lambda fields: ks.ops.get_mask(fields, level), padded)
    for mask in (ks.ops.get_mask(plain, level), ks.ops.get_mask(padded, level), context_mask):
        assert np.flatnonzero(helpers.to_numpy(mask)).tolist() == list(range(count))
