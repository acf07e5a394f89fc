import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.inference import layerwise
from tests import helpers


def make_communities(labels=None, size=400):
    """Return a featureless graph whose edges join nodes of equal parity."""
    rng = np.random.default_rng(0)
    senders = rng.integers(size, size=4 * size)
    receivers = (senders + 2 * rng.integers(size, size=4 * size)) % size
    labels, ids = np.arange(size) % 2 if labels is None else labels, [f"n{i}" for i in range(size)]
    graph = ks.Graph(np.ones((size, 1)), senders, receivers, node_labels=labels, node_ids=ids)
    return graph.to_undirected()


def train_model(data, epochs=15):
    model = ks.GNN(1, depth=2, units=8, node_embeddings=True)
    model.compile(keras.optimizers.Adam(0.02), helpers.make_logit_loss(), metrics=["auc"])
    model.fit(data, epochs=epochs, verbose=0)
    return model


@pytest.mark.any_backend
def test_embeddings_learn_communities_and_score_chance_on_coin_flips():
    train, _, test = ks.split_nodes(make_communities(), test=0.6)
    assert train_model(train).evaluate(test, verbose=0)[1] > 0.95
    coin_flips = make_communities(np.random.default_rng(1).integers(2, size=1000), 1000)
    train, _, test = ks.split_nodes(coin_flips, test=0.6)
    assert train_model(train).evaluate(test, verbose=0)[1] == pytest.approx(0.5, abs=0.08)


def test_vectors_follow_ids_through_loaders_and_files(tmp_path, monkeypatch):
    graph = make_communities(size=20)
    model = train_model(ks.data.NeighborLoader(graph, [-1, -1], 20), epochs=3)
    expected = model.predict(graph, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    ids = [*graph.node_ids[::-1], "new"]
    other = ks.Graph(np.ones((21, 1)), 19 - graph.senders, 19 - graph.receivers, node_ids=ids)
    np.testing.assert_allclose(model.predict(other, verbose=0)[19::-1], expected, atol=1e-5)
    if helpers.BACKEND == "torch":
        vectors = model.embed(other, "node_embeddings")
        assert vectors[:20].any(axis=1).all() and not vectors[20].any()
        assert model.with_head(3).embed(other, "node_embeddings").tolist() == vectors.tolist()
        monkeypatch.setattr(layerwise, "MAX_FULL_GRAPH_SIZE", 0)
        np.testing.assert_allclose(model.predict(other, verbose=0)[19::-1], expected, atol=1e-5)
    if helpers.BACKEND == "tensorflow":
        import tensorflow as tf

        model.export(tmp_path / "served", verbose=False)
        request = {name: getattr(other, name) for name in ("nodes", "senders", "receivers")}
        served = tf.saved_model.load(str(tmp_path / "served"))
        outputs = served.serve(request | {"node_ids": ids})
        np.testing.assert_allclose(outputs, model.predict(other, verbose=0), atol=1e-5)


@pytest.mark.any_backend
def test_link_loader_advances_between_fit_calls():
    loader = ks.data.LinkLoader(make_communities(size=40), steps=2)
    model = ks.GNN(1, level="pair", depth=1, units=4, dropout=0, node_embeddings=True)
    model.compile(keras.optimizers.SGD(0.0), helpers.make_logit_loss())
    assert len({model.fit(loader, verbose=0).history["loss"][0] for _ in range(2)}) == 2


@pytest.mark.any_backend
def test_inputs_without_ids_are_rejected():
    graph = make_communities(size=20)
    model = train_model(graph, epochs=1)
    with pytest.raises(ValueError, match="must have `node_ids`"):
        model.predict(graph.replace(node_ids=None))
    with pytest.raises(ValueError, match="such as 'n0'. Received: ids such as '0'"):
        model.predict(graph.replace(node_ids=range(20)))
    with pytest.raises(ValueError, match="matches nodes by id"):
        model.predict_on_batch(helpers.make_padded_batch(graph))
