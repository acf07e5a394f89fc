"""Targets, weights, validation and input types."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_sinc as ks
from tests import helpers
from tests.helpers import (
    build_small_model,
    compute_cross_entropy,
    make_logit_loss,
    make_random_graphs,
)


def compile_frozen(model, **arguments):
    model.compile(keras.optimizers.SGD(0.0), **{"loss": make_logit_loss()} | arguments)
    return model


def make_labelled_graph():
    return helpers.make_irregular_graph().replace(node_labels=np.arange(24) % 3 == 0)


@pytest.mark.slow
def test_input_types_give_identical_rows():
    graphs = make_random_graphs(graph_label=None)
    graphs = ks.GraphDataset(g.with_targets(np.arange(g.num_nodes)[::-2]) for g in graphs)
    model = compile_frozen(build_small_model())
    expected = np.concatenate(
        [helpers.to_numpy(model(helpers.make_unpadded_batch(g)))[g.targets] for g in graphs]
    )
    labels = np.concatenate([g.node_labels[g.targets] for g in graphs])
    shuffled = {"batch_size": 10, "shuffle": True}
    for make_input in (
        lambda: graphs,
        lambda: list(graphs),
        lambda: ks.data.GraphLoader(graphs, **shuffled),
        lambda: ks.data.GraphLoader(graphs, 20, pad=False),
        lambda: ks.data.to_tf_dataset(graphs, **shuffled),
        lambda: ks.data.to_tf_dataset(graphs, **shuffled).prefetch(1),
        lambda: (batch for batch in ks.data.GraphLoader(graphs, 10)),
    ):
        np.testing.assert_allclose(model.predict(make_input(), verbose=0), expected, atol=1e-5)
        loss = model.evaluate(make_input(), verbose=0)
        assert loss == pytest.approx(compute_cross_entropy(labels, expected).mean(), rel=1e-5)
    repeated = ks.data.to_tf_dataset(graphs, 10).repeat(2)
    np.testing.assert_allclose(
        model.predict(repeated, verbose=0), [*expected, *expected], atol=1e-5
    )


def test_stream_with_growing_batches():
    graphs = ks.datasets.unique_signature(140, edge_prob=0.5)
    parts = [graphs[:2], graphs[2:4], graphs[4:]]
    model = build_small_model(features=1)
    stream = (batch for part in parts for batch in ks.data.GraphLoader(part, 200))
    expected = helpers.to_numpy(model(helpers.make_unpadded_batch(graphs)))
    np.testing.assert_allclose(model.predict(stream, verbose=0), expected, atol=1e-4)


def test_on_batch_methods():
    graphs = make_random_graphs(graph_label=None)
    model = compile_frozen(build_small_model())
    x, y = ks.data.GraphLoader(graphs, 20)[0]
    expected = compute_cross_entropy(graphs.fields["node_labels"], model.predict_on_batch(x)).mean()
    assert model.test_on_batch(x, y) == pytest.approx(expected, rel=1e-5)
    assert model.train_on_batch(x, y) == pytest.approx(expected, rel=1e-5)


def test_weights_affect_only_loss_and_weighted_metrics():
    graph, nodes = make_labelled_graph(), np.array([9, 2, 3, 20, 7])
    weights, class_weight = np.array([1, 2, 0, 4, 0.5]), {0: 0.5, 1: 3}
    model = compile_frozen(build_small_model(), metrics=["accuracy"], weighted_metrics=["accuracy"])
    logits, labels = model.predict(graph, verbose=0)[nodes, 0], graph.node_labels[nodes]
    losses, is_correct = compute_cross_entropy(labels, logits), (logits > 0) == labels

    def assert_logs(logs, weights, prefix=""):
        actual = [logs[prefix + name] for name in ("loss", "accuracy", "weighted_accuracy")]
        expected = [
            (losses * weights).mean(),
            is_correct.mean(),
            np.average(is_correct, weights=weights),
        ]
        np.testing.assert_allclose(np.ravel(actual), expected, rtol=1e-5)

    weighted = graph.with_targets(nodes, weights=weights)
    assert_logs(model.evaluate(weighted, verbose=0, return_dict=True), weights)
    combined_weights = weights * np.where(labels, 3, 0.5)
    assert_logs(model.fit(weighted, class_weight=class_weight, verbose=0).history, combined_weights)
    assert_logs(model.evaluate(weighted, verbose=0, return_dict=True), weights)
    history = model.fit(graph.with_targets(nodes), sample_weight=weights, verbose=0).history
    assert_logs(history, weights)


@pytest.mark.slow
def test_graph_weights_and_class_weights_with_tf_data():
    graphs, weights = make_random_graphs(classes=3), np.arange(20.0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model = compile_frozen(build_small_model(3, "graph"), loss=loss)
    labels = graphs.fields["graph_label"]
    losses = helpers.to_numpy(loss.call(labels, model.predict(graphs, verbose=0)))
    actual = model.evaluate(graphs, batch_size=7, sample_weight=weights, verbose=0)
    assert actual == pytest.approx((losses * weights).mean(), rel=1e-5)
    dataset = ks.data.to_tf_dataset(graphs, 7, shuffle=True, level="graph")
    actual = model.fit(dataset, epochs=2, class_weight={2: 5}, verbose=0).history["loss"]
    assert actual == pytest.approx([(losses * np.where(labels == 2, 5, 1)).mean()] * 2, rel=1e-5)


@pytest.mark.parametrize("shape", [(24,), (24, 1)])
@pytest.mark.parametrize("flat_output", [False, True])
def test_labels_do_not_broadcast_and_nan_is_unlabelled(shape, flat_output):
    labels = np.where(np.arange(24) % 4, np.linspace(-1, 1, 24), np.nan)
    graph = ks.GraphInput(3)
    out = keras.layers.Dense(1)(graph["nodes"])
    model = ks.GraphModel(graph, ops.squeeze(out, 1) if flat_output else out, level="node")
    compile_frozen(model, loss=lambda y, p: (y - p) ** 2, metrics=["mae"])
    data = helpers.make_irregular_graph().replace(node_labels=labels.reshape(shape))
    errors = model.predict(data, verbose=0).ravel() - labels
    expected = [np.nanmean(errors**2), np.nanmean(abs(errors))]
    assert model.evaluate(data, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_unlabelled_batch_does_not_affect_loss():
    graphs = [
        g.replace(graph_label=np.nan if i < 4 else 1) for i, g in enumerate(make_random_graphs(8))
    ]
    model = compile_frozen(build_small_model(level="graph"))
    expected = compute_cross_entropy(1, model.predict(graphs, verbose=0)[4:]).mean()
    history = model.fit(graphs, batch_size=4, shuffle=False, verbose=0).history
    assert history["loss"] == [pytest.approx(expected, rel=1e-5)]
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


class ThreeLevels(ks.GraphModel):
    def __init__(self):
        super().__init__(level={"atom": "node", "bond": "pair", "toxic": "graph"})
        self.conv, self.readout = ks.layers.GCNConv(1), ks.layers.Readout("mean")

    def call(self, graph):
        h = self.conv(graph["nodes"], graph)
        endpoints = [ops.take(h, graph["pairs"][:, i], axis=0) for i in (0, 1)]
        return {"atom": h, "bond": endpoints[0] - 2 * endpoints[1], "toxic": self.readout(h, graph)}


def test_dict_outputs_at_three_levels():
    graphs = ks.GraphDataset(
        g.replace(node_labels={"atom": g.node_labels, "unused": g.nodes}).with_pairs(
            [[0, g.num_nodes - 1]] * (i % 3 + 1), [i % 2] * (i % 3 + 1), hide_edges=False
        )
        for i, g in enumerate(make_random_graphs())
    )
    model = compile_frozen(ThreeLevels(), loss_weights={"bond": 3}, metrics={"toxic": ["accuracy"]})
    outputs = helpers.to_numpy(model(helpers.make_unpadded_batch(graphs)))
    predicted = model.predict(graphs, batch_size=7, verbose=0)
    fields = graphs.fields
    labels = {"atom": fields["node_labels"]["atom"], "bond": fields["pair_labels"]}
    labels["toxic"] = fields["graph_label"]
    expected = {f"{k}_loss": compute_cross_entropy(labels[k], outputs[k]).mean() for k in outputs}
    expected["loss"] = sum(expected.values()) + 2 * expected["bond_loss"]
    expected["toxic_accuracy"] = ((outputs["toxic"][:, 0] > 0) == labels["toxic"]).mean()
    for name in outputs:
        np.testing.assert_allclose(predicted[name], outputs[name], atol=1e-5)
    assert model.evaluate(graphs, batch_size=7, verbose=0, return_dict=True) == pytest.approx(
        expected
    )


@pytest.mark.any_backend
def test_validation_split_with_sample_weight():
    graph = ks.Graph(np.ones((40, 3)), [], [], node_labels=np.arange(40) >= 30)
    model = compile_frozen(build_small_model())
    per_class = compute_cross_entropy([0, 1], model.predict(graph, verbose=0)[:2])
    weights = np.where(graph.node_labels, 2, 1)
    logs = model.fit(graph, validation_split=0.2, sample_weight=weights, verbose=0).history
    expected = [pytest.approx(0.75 * per_class[0] + 0.25 * 2 * per_class[1], rel=1e-5)]
    assert (logs["loss"], logs["val_loss"]) == (expected, expected)


def test_keras_callbacks(tmp_path):
    graphs = make_random_graphs(40)
    model = build_small_model(level="graph")
    metric = ks.metrics.BalancedAccuracy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.05), make_logit_loss(), metrics=[metric])
    monitor = "val_balanced_accuracy"
    callbacks = [
        keras.callbacks.EarlyStopping(monitor, patience=2, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", monitor, save_best_only=True),
        keras.callbacks.ReduceLROnPlateau(patience=1),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    history = model.fit(
        graphs[:25], validation_data=graphs[25:], epochs=50, callbacks=callbacks, verbose=0
    ).history
    assert len(history["loss"]) < 50
    assert len((tmp_path / "log.csv").read_text().split()) == len(history["loss"]) + 1
    for best in (model, keras.saving.load_model(tmp_path / "best.keras")):
        assert best.evaluate(graphs[25:], verbose=0)[1] == pytest.approx(max(history[monitor]))


def test_steps_per_execution():
    graphs = make_random_graphs()
    model = compile_frozen(build_small_model(), steps_per_execution=2)
    expected = compute_cross_entropy(
        graphs.fields["node_labels"], model.predict(graphs, 4, 0)
    ).mean()
    history = model.fit(graphs, batch_size=4, epochs=2, verbose=0).history
    assert history["loss"] == pytest.approx([expected] * 2, rel=1e-5)


def test_overridden_loss_is_reported():
    class Penalised(ks.GNN):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred, sample_weight, training) + 10

    model, graphs = compile_frozen(Penalised(1, depth=0)), make_random_graphs()
    expected = compute_cross_entropy(
        graphs.fields["node_labels"], model.predict(graphs, verbose=0)
    ).mean()
    assert model.evaluate(graphs, verbose=0) == pytest.approx(expected + 10)


@pytest.mark.skipif(helpers.BACKEND != "tensorflow", reason="only TensorFlow leaves XLA off")
def test_xla_is_enabled_by_default():
    assert compile_frozen(build_small_model()).jit_compile
    model = compile_frozen(build_small_model(), jit_compile=False)
    assert not model.jit_compile
    assert np.isfinite(
        model.fit(make_random_graphs(), batch_size=7, verbose=0).history["loss"]
    ).all()
