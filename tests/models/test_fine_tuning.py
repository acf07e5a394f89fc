import keras
import numpy as np
import pandas as pd
import pytest

import keras_sinc as ks


def make_graph(label):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(30), "size": rng.normal(50, 9, 30)})
    nodes[label] = rng.choice([f"{label} 1", f"{label} 2"], 30)
    edges = pd.DataFrame(rng.integers(30, size=(60, 2)), columns=["source", "target"])
    return ks.io.from_dataframes(edges.assign(length=rng.random(60)), nodes, label=label)


def train_model(model, graph):
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(graph, epochs=2, verbose=0)
    return model


@pytest.mark.any_backend
@pytest.mark.parametrize("level", ["node", "pair", "graph"])
def test_new_head_keeps_embeddings(level):
    graph = make_graph("old")
    source = train_model(ks.GNN(1, units=4, depth=2), graph)
    model = source.with_head(3, level=level)
    expected = source.embed(graph, "block_1")
    np.testing.assert_allclose(model.embed(graph, "block_1"), expected, atol=1e-6)
    rows = {"node": 30, "pair": 1, "graph": 1}[level]
    graph = graph.with_pairs([[0, 1]], hide_edges=False)
    assert model.predict(graph, verbose=0).shape == (rows, 3)
    assert (model.feature_names, model.class_names) == (("size",), None)
    assert model.with_head(1, level="node").predict(make_graph("old"), verbose=0).shape == (30, 1)


def test_frozen_body_is_unchanged_also_after_reloading(tmp_path):
    source = train_model(ks.GNN(1, units=4, depth=1, normalization="batch"), make_graph("old"))
    graph, source_weights = make_graph("new"), source.get_weights()
    train_model(source.with_head(1, freeze=True), graph).save(tmp_path / "frozen.keras")
    model = keras.saving.load_model(tmp_path / "frozen.keras")
    head = model.head.get_weights()[0]
    model.fit(graph, verbose=0)
    assert not np.array_equal(model.head.get_weights()[0], head)
    np.testing.assert_allclose(model.embed(graph), source.embed(graph), atol=1e-6)
    assert (model.class_names, model.read_options["label"]) == (("new 1", "new 2"), ["new"])

    model.trainable = True
    train_model(model, graph).save(tmp_path / "unfrozen.keras")
    reloaded = keras.saving.load_model(tmp_path / "unfrozen.keras")
    assert len(reloaded.trainable_weights) == len(source.trainable_weights)
    assert not np.allclose(reloaded.embed(graph), source.embed(graph))
    np.testing.assert_equal(source.get_weights(), source_weights)


@pytest.mark.any_backend
def test_unbuilt_model_has_no_body_to_copy():
    with pytest.raises(ValueError, match="trained"):
        ks.GNN(1).with_head(2)


@pytest.mark.any_backend
def test_freeze_body_argument_applies_at_the_first_fit():
    model = train_model(ks.GNN(1, units=4, depth=1, freeze_body=True), make_graph("old"))
    assert [w.path for w in model.trainable_weights] == [w.path for w in model.head.weights]
    assert model.get_config()["freeze_body"]
