import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.inference import layerwise
from keras_sinc.training import smoothing_probe
from tests import helpers


def make_graph():
    rng = np.random.default_rng(0)
    ends = rng.integers(40, size=(2, 90))
    labels, weights = rng.normal(size=40), rng.random(90)
    return ks.Graph(rng.normal(size=(40, 3)), *ends, node_labels=labels, edge_weights=weights)


def test_skip_connection_equals_dense_equation():
    graph = make_graph()
    model = ks.GNN(1, units=4, depth=1, smoothing=0.75)
    h = model.embed(graph, "encoder")
    model.blocks[0].norm.gamma.assign(np.zeros(4))
    adjacency = np.eye(40)
    np.add.at(adjacency, (graph.receivers, graph.senders), graph.edge_weights)
    adjacency /= np.sqrt(np.outer(adjacency.sum(1), adjacency.sum(0)))
    expected = 0.25 * h + 0.75 * adjacency @ h
    np.testing.assert_allclose(model.embed(graph, "block_0"), expected, atol=1e-5)


@pytest.mark.skipif(helpers.BACKEND == "tensorflow", reason="JAX covers the same engine")
def test_sampled_layerwise_and_reloaded_predictions_equal_full_graph(tmp_path, monkeypatch):
    graph = make_graph().with_targets([3, 1, 20])
    model = ks.GNN(1, units=4, depth=2, smoothing=1.0, input_dropout=0.5)
    model.compile("adam", "mse")
    loader = ks.data.NeighborLoader(graph, [-1, -1], batch_size=2)
    model.fit(loader, verbose=0)
    expected = model.predict(graph, verbose=0)
    np.testing.assert_allclose(model.predict(loader, verbose=0), expected, atol=1e-5)
    model.save(tmp_path / "model.keras")
    monkeypatch.setattr(layerwise, "MAX_FULL_GRAPH_SIZE", 0)
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(reloaded.predict(graph, verbose=0), expected, atol=1e-5)


@pytest.mark.any_backend
@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_input_dropout_changes_only_the_training_loss(rate):
    graph = make_graph()
    model = ks.GNN(1, units=4, depth=1, dropout=0.0, input_dropout=rate)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    loss = model.fit(graph, verbose=0).history["loss"][0]
    assert model.evaluate(graph, verbose=0) == model.evaluate(graph, verbose=0)
    assert np.isclose(loss, model.evaluate(graph, verbose=0)) == (rate == 0)


def make_labelled_graph(kind, width=8):
    """Return a graph whose labels follow its communities, a node's features or its neighbours'."""
    rng = np.random.default_rng(0)
    senders, sides = rng.integers(600, size=1500), np.arange(600) % 2
    step = 2 if kind == "community" else 1
    receivers = (senders + step * rng.integers(600, size=1500)) % 600
    nodes = rng.normal(size=(600, width)) + 0.3 * sides[:, None] * (kind == "community")
    graph = ks.Graph(nodes, senders, receivers).to_undirected()
    sums = np.bincount(graph.receivers, nodes[graph.senders, 0], 600)
    labels = {"community": sides, "own": nodes[:, 0] > 0, "neighbors": sums > 0}
    labels["coin flips"] = rng.integers(2, size=600)
    return graph.replace(node_labels=labels[kind]).with_targets(np.arange(120))


def fit_default_model(data, **options):
    model = ks.GNN(1, units=4, **options)
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(data, verbose=0)
    return model


@pytest.mark.any_backend
@pytest.mark.parametrize("kind", ["community", "own", "neighbors", "coin flips"])
@pytest.mark.parametrize("is_sampled", [False, True])
def test_smoothing_is_selected_only_for_communities(kind, is_sampled, monkeypatch):
    if is_sampled:
        monkeypatch.setattr(smoothing_probe, "_MAX_EXACT_EDGES", 0)
    model = fit_default_model(make_labelled_graph(kind))
    assert (model.smoothing > 0, model.input_dropout) == (kind == "community", 0)


@pytest.mark.any_backend
def test_selection_ignores_other_labels_and_respects_arguments():
    graph = make_labelled_graph("community", width=128)
    labels = np.where(np.arange(600) < 120, np.arange(600) // 2 % 2, graph.node_labels)
    model = fit_default_model(graph.replace(node_labels=labels))
    assert (model.smoothing, model.input_dropout) == (0, 0.8)
    model = fit_default_model(graph, smoothing=0.25, input_dropout=0.0)
    assert (model.smoothing, model.input_dropout) == (0.25, 0)


def test_selected_settings_follow_the_weights(tmp_path):
    graph = make_labelled_graph("community")
    model = fit_default_model(graph, depth=1)
    expected = model.predict(graph, verbose=0)
    model.save(tmp_path / "model.keras")
    copies = [keras.saving.load_model(tmp_path / "model.keras")]
    for _ in range(2 if helpers.BACKEND != "tensorflow" else 1):
        copies.append(ks.GNN(1, units=4, depth=1))
        copies[-1].predict(graph, verbose=0)  # compiles it without smoothing
        if len(copies) == 2:
            copies[-1].set_weights(model.get_weights())
        else:
            copies[-1].load_weights(tmp_path / "model.keras")
    for copy in copies:
        assert copy.smoothing == model.smoothing > 0
        np.testing.assert_allclose(copy.predict(graph, verbose=0), expected, atol=1e-5)
