"""Results are independent of padding, or the model is rejected."""

import keras
import numpy as np
import pytest
from keras import metrics, ops

import keras_sinc as ks
from keras_sinc.ops import kernel
from tests import helpers
from tests.helpers import (
    build_small_model,
    compute_cross_entropy,
    make_logit_loss,
    make_random_graphs,
)


def call_unpadded(model, graphs, **arguments):
    return helpers.to_numpy(model(helpers.make_unpadded_batch(graphs), **arguments))


@pytest.mark.parametrize("level", [pytest.param("node", marks=pytest.mark.any_backend), "graph"])
def test_results_are_independent_of_batch_size(level):
    graphs = make_random_graphs(300)
    labels = graphs.fields["node_labels" if level == "node" else "graph_label"]
    model = build_small_model(level=level)
    balanced = ks.metrics.BalancedAccuracy(from_logits=True)
    model.compile(
        "sgd", make_logit_loss(), metrics=["accuracy", metrics.AUC(from_logits=True), balanced]
    )

    logits = call_unpadded(model, graphs)
    is_correct = (logits[:, 0] > 0) == labels
    expected = [
        compute_cross_entropy(labels, logits).mean(),
        is_correct.mean(),
        float(metrics.AUC(from_logits=True)(labels, logits)),
        (is_correct[labels == 0].mean() + is_correct[labels == 1].mean()) / 2,
    ]
    for batch_size in (1, 7, 256):
        actual = model.evaluate(graphs, batch_size=batch_size, verbose=0)
        np.testing.assert_allclose(actual, expected, atol=2e-5)
    np.testing.assert_allclose(model.predict(graphs, batch_size=7, verbose=0), logits, atol=1e-5)


@pytest.mark.any_backend
def test_roc_auc_masks_padding_after_reload(tmp_path):
    graphs = make_random_graphs(40)
    model = build_small_model(level="node")
    model.compile("sgd", make_logit_loss(), metrics=[ks.metrics.RocAuc(from_logits=True)])
    model.fit(graphs, batch_size=7, verbose=0)
    model.save(tmp_path / "model.keras")

    labels, logits = graphs.fields["node_labels"], call_unpadded(model, graphs)[:, 0]
    expected = (np.sign(logits[labels == 1, None] - logits[labels == 0]).mean() + 1) / 2
    actual = keras.saving.load_model(tmp_path / "model.keras").evaluate(graphs, batch_size=7)
    assert actual[1] == pytest.approx(expected, abs=1e-3)


def make_keras_metrics(task):
    if task == "classes":
        iou = metrics.MeanIoU(3, sparse_y_pred=False)
        return [
            metrics.SparseTopKCategoricalAccuracy(2),
            metrics.SparseCategoricalCrossentropy(),
            iou,
        ]
    if task == "values":
        return [
            metrics.R2Score(),
            metrics.RootMeanSquaredError(),
            metrics.CosineSimilarity(),
            metrics.MeanAbsoluteError(),
        ]
    binary = [
        metrics.Precision(),
        metrics.FalsePositives(),
        metrics.F1Score("macro", 0.5),
        metrics.BinaryAccuracy(),
    ]
    binary += [
        metrics.AUC(multi_label=True),
        metrics.AUC(curve="PR"),
        metrics.RecallAtPrecision(0.5),
    ]
    return binary + [metrics.BinaryIoU()] * (task == "binary")


@pytest.mark.parametrize(
    "task",
    [
        "classes",
        *(
            pytest.param(task, marks=pytest.mark.slow)
            for task in ("binary", "multi-label", "values")
        ),
    ],
)
def test_keras_metrics_match_unpadded_values(task):
    rng = np.random.default_rng(0)
    width, activation, loss, sample_labels = {
        "binary": (1, "sigmoid", "bce", lambda n: rng.integers(2, size=(n, 1))),
        "multi-label": (3, "sigmoid", "bce", lambda n: rng.integers(2, size=(n, 3))),
        "classes": (
            3,
            "softmax",
            "sparse_categorical_crossentropy",
            lambda n: rng.integers(0, 3, n),
        ),
        "values": (2, None, "huber", lambda n: rng.normal(size=(n, 2))),
    }[task]
    graphs = ks.GraphDataset(
        g.replace(node_labels=sample_labels(g.num_nodes)) for g in make_random_graphs()
    )
    model = build_small_model(width, activation=activation)
    model.compile("sgd", loss, metrics=make_keras_metrics(task))
    labels, outputs = graphs.fields["node_labels"].astype("f4"), call_unpadded(model, graphs)
    expected = [helpers.to_numpy(keras.losses.get(loss)(labels, outputs)).mean()]
    expected += [float(metric(labels, outputs)) for metric in make_keras_metrics(task)]
    np.testing.assert_allclose(model.evaluate(graphs, batch_size=7, verbose=0), expected, atol=1e-5)


class BatchNormModel(ks.GraphModel):
    """Batch norm over edges, nodes and graphs, after ops that lose Keras' masks."""

    def __init__(self):
        super().__init__(level="graph")
        self.conv = ks.layers.SINCConv(4)
        self.norms = [keras.layers.BatchNormalization(momentum=0.5) for _ in range(3)]
        self.penalised = keras.layers.Dense(4, activity_regularizer=keras.regularizers.L2(0.1))
        self.readout = ks.layers.Readout("sum")
        self.head = keras.layers.Dense(1)

    def call(self, graph, training=None):
        edges = self.norms[0](graph["edges"], training=training)
        h = self.conv(graph["nodes"], graph)
        h = h + ops.segment_sum(edges, graph["receivers"], ops.shape(h)[0])
        h = self.penalised(self.norms[1](ops.relu(h) + 1, training=training))
        return self.head(self.norms[2](self.readout(h, graph), training=training))


def test_training_steps_match_unpadded_steps():
    rng = np.random.default_rng(0)
    graphs = [g.replace(edges=rng.normal(2, size=g.num_edges)) for g in make_random_graphs(13)]
    models = [BatchNormModel(), BatchNormModel()]
    for model in models:
        model(helpers.make_unpadded_batch(graphs))
        model.set_weights(models[0].get_weights())
        model.compile(keras.optimizers.SGD(0.1), make_logit_loss())
    before, losses = models[0].get_weights(), []
    for model, pad in zip(models, (True, False), strict=True):
        loader = ks.data.GraphLoader(graphs, 7, level="graph", pad=pad)
        losses.append(model.fit(loader, verbose=0).history["loss"])

    np.testing.assert_allclose(*losses, rtol=1e-5)
    for padded, plain in zip(*(model.get_weights() for model in models), strict=True):
        np.testing.assert_allclose(padded, plain, atol=2e-5, rtol=1e-5)
    assert not np.allclose(before[0], models[0].get_weights()[0])
    first, second = (np.vstack([g.edges for g in part]) for part in (graphs[:7], graphs[7:]))
    expected = first.mean() / 4 + second.mean() / 2
    assert models[0].norms[0].moving_mean.numpy().item() == pytest.approx(expected, rel=1e-5)


def test_batch_norm_statistics_with_several_bucket_sizes(monkeypatch):
    monkeypatch.setattr(ks.batch.buckets, "MIN_BUCKET_ROWS", 1)
    graph = ks.GraphInput(3)
    norm = keras.layers.BatchNormalization(momentum=0.0)
    model = ks.GraphModel(graph, keras.layers.Dense(1)(norm(graph["nodes"] + 1)), level="node")
    model.compile("sgd", make_logit_loss())
    graphs = make_random_graphs(43)
    model.fit(graphs, batch_size=40, shuffle=False, verbose=0)
    last = graphs[40:].fields["nodes"] + 1
    np.testing.assert_allclose(norm.moving_mean.numpy(), last.mean(0), rtol=1e-5)
    np.testing.assert_allclose(norm.moving_variance.numpy(), last.var(0), rtol=1e-5)


@pytest.mark.any_backend
def test_sixteen_sum_layers_stay_finite():
    graphs = ks.datasets.unique_signature(9, edge_prob=0.05)
    graph = ks.GraphInput(1)
    h = graph["nodes"]
    for _ in range(16):
        h = ks.layers.SINCConv(4, activation="relu", bias_initializer="ones")(h, graph)
    model = ks.GraphModel(graph, keras.layers.Dense(1)(h), level="node")
    model.compile(keras.optimizers.Adam(), make_logit_loss())
    expected = compute_cross_entropy(
        graphs.fields["node_labels"], call_unpadded(model, graphs)
    ).mean()
    assert model.fit(graphs, verbose=0).history["loss"] == [pytest.approx(expected, rel=1e-3)]
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize("functional", [True, pytest.param(False, marks=pytest.mark.any_backend)])
def test_fit_uses_tiles(functional, monkeypatch):
    model = build_small_model() if functional else ks.GNN(1, units=4, depth=1)
    model.compile("sgd", make_logit_loss())
    model.evaluate(make_random_graphs(), verbose=0)
    widths, reduce = [], kernel.sum_messages
    monkeypatch.setattr(
        kernel, "sum_messages", lambda *a: widths.append(a[2].by_receiver.width) or reduce(*a)
    )
    model.fit(make_random_graphs(), verbose=0)
    assert set(widths) == {4}


class FunctionLayer(keras.layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, h, training=None):
        return self.function(self, h, training)


@pytest.mark.parametrize(
    "between",
    [
        pytest.param(lambda h, _: h - ops.mean(h, axis=0), marks=pytest.mark.any_backend),
        pytest.param(lambda h, _: keras.layers.Softmax(axis=0)(h), marks=pytest.mark.any_backend),
        lambda h, _: FunctionLayer(lambda layer, h, _: layer.add_loss(ops.mean(h**2)) or h)(h),
        pytest.param(
            lambda h, _: FunctionLayer(lambda _, h, training: h - ops.mean(h) if training else h)(
                h
            ),
            marks=pytest.mark.any_backend,
        ),
    ],
)
def test_cross_row_operation_is_rejected(between):
    model = build_small_model(between=lambda h, g: keras.layers.Dropout(0.5)(between(h, g)))
    model.compile("sgd", make_logit_loss())
    with pytest.raises(ValueError, match=r"mixes rows.*pad=False"):
        model.fit(make_random_graphs(), verbose=0)
    loader = ks.data.GraphLoader(make_random_graphs(), 20, level="node", pad=False)
    assert np.isfinite(model.fit(loader, verbose=0).history["loss"]).all()


@pytest.mark.any_backend
def test_rowwise_layers_pass_probe():
    def add_noise(h, _):
        return keras.layers.GaussianNoise(0.1)(h - ops.mean(h, axis=1, keepdims=True))

    model = build_small_model(between=add_noise)
    model.compile("sgd", make_logit_loss())
    assert np.isfinite(model.fit(make_random_graphs(), verbose=0).history["loss"]).all()


def test_nan_in_padding_is_rejected():
    model = build_small_model(between=lambda h, _: h / ops.sum(ops.abs(h), axis=1, keepdims=True))
    model.compile("sgd", make_logit_loss())
    with pytest.raises(ValueError, match="NaN or infinity in padding"):
        model.fit(make_random_graphs())


class UnweightedMetric(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_pred)


@pytest.mark.parametrize(
    ("make_arguments", "pattern"),
    [
        (lambda: {"loss": "mse", "metrics": [UnweightedMetric()]}, "must apply `sample_weight`"),
        (lambda: {"loss": "mse", "metrics": [lambda y, p: ops.mean(p)]}, "a value per row"),
        (lambda: {"loss": lambda y, p: ops.mean((y - p) ** 2)}, "a scalar for the batch"),
        (lambda: {"loss": lambda y, p: (y - p - ops.mean(p)) ** 2}, "mixes rows"),
    ],
)
def test_padding_dependent_scorer_is_rejected(make_arguments, pattern):
    model = build_small_model()
    model.compile("sgd", **make_arguments())
    with pytest.raises(ValueError, match=pattern):
        model.evaluate(make_random_graphs(), verbose=0)


def test_plain_model_requires_unpadded_batches():
    graphs = make_random_graphs(graph_label=None)
    graph = ks.GraphInput(3)
    model = keras.Model(graph, ks.layers.GCNConv(1)(ks.GNN(4, units=4, depth=1)(graph), graph))
    model.compile("sgd", make_logit_loss())
    expected = compute_cross_entropy(
        graphs.fields["node_labels"], call_unpadded(model, graphs)
    ).mean()
    history = model.fit(ks.data.GraphLoader(graphs, 20, pad=False), verbose=0)
    assert np.isfinite(history.history["loss"]).all()
    assert model.evaluate(ks.data.GraphLoader(graphs, 20, pad=False), verbose=0) < expected
    with pytest.raises(ValueError, match="pad=False"), pytest.warns(match="Ignored fields"):
        model.fit(ks.data.GraphLoader(graphs, 20), verbose=0)


def test_custom_loop_rejects_padded_batches():
    x = helpers.make_padded_batch(make_random_graphs())
    for call in (ks.GNN(1, depth=1), lambda x: ks.layers.GCNConv(1)(x["nodes"], x)):
        with pytest.raises(ValueError, match="pad=False"):
            call(x)
