"""`fit`, `evaluate` and `predict` on data sets of `GraphTensor`s."""

import functools

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.batch.padder import Padder
from tests import helpers

GRAPHS = helpers.make_random_graphs(23)


@functools.cache
def make_stream():
    return helpers.make_graph_tensor_dataset(GRAPHS).cache()


def make_model(level="node"):
    keras.utils.set_random_seed(0)
    model = helpers.build_small_model(level=level)
    model.compile("sgd", helpers.make_logit_loss(), metrics=["accuracy"])
    return model


@pytest.mark.parametrize(
    "level",
    [
        pytest.param("node", marks=pytest.mark.any_backend),
        pytest.param("graph", marks=pytest.mark.slow),
    ],
)
def test_stream_training_matches_in_memory_training(level):
    first, second = make_model(level), make_model(level)
    settings = {"batch_size": 5, "epochs": 2, "verbose": 0}
    expected = first.fit(GRAPHS, shuffle=False, validation_data=GRAPHS, **settings).history
    unknown_length = make_stream().filter(lambda _: True)
    actual = second.fit(unknown_length, validation_data=make_stream(), **settings).history
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5)
    predictions = first.predict(GRAPHS, verbose=0)
    merged = make_stream().batch(4).map(lambda graph: graph.merge_batch_to_components())
    for data in (make_stream().batch(1), merged):
        np.testing.assert_allclose(second.predict(data, verbose=0), predictions, atol=1e-5)


@pytest.mark.any_backend
@pytest.mark.parametrize("level", ["node", "graph"])
def test_labels_and_weights_in_dataset_tuples(level):
    def split_label(graph):
        label = (graph.context if level == "graph" else graph.node_sets["nodes"])["label"]
        return graph.remove_features(["label"], {"nodes": ["label"]}), label, label + 1

    model = make_model(level)
    weights = GRAPHS.fields["graph_label" if level == "graph" else "node_labels"] + 1
    expected = model.evaluate(GRAPHS, sample_weight=weights, verbose=0)
    for data in (make_stream().map(split_label), make_stream().batch(7).map(split_label)):
        assert model.evaluate(data, verbose=0) == pytest.approx(expected, rel=1e-5)


@pytest.mark.any_backend
def test_label_among_features_is_rejected():
    def rename_features(graph):
        nodes = graph.node_sets["nodes"]
        features = {"x": nodes["hidden_state"], "y": nodes["label"]}
        return graph.replace_features({}, {"nodes": features}), nodes["label"]

    model = ks.GNN(1, depth=1, units=4)
    model.compile("sgd", helpers.make_logit_loss())
    with pytest.raises(ValueError, match="'y' is the label"):
        model.fit(make_stream().map(rename_features), verbose=0)
    model.fit(ks.data.GraphTensorStream(make_stream().map(rename_features), label="y"), verbose=0)
    assert model.feature_names == ("x[0]", "x[1]", "x[2]")
    assert len(model.predict(make_stream().map(rename_features), verbose=0)) == GRAPHS.num_nodes


def test_invalid_label_in_infinite_stream_raises(monkeypatch):
    monkeypatch.setattr(ks.training.stream_adapter, "_PREFIX_GRAPHS", 4)
    invalid = helpers.make_graph_tensor_dataset(
        [GRAPHS[0].replace(node_labels=GRAPHS[0].node_labels + 7)]
    )
    with pytest.raises(ValueError, match="labels from 0 to 1"):
        make_model().fit(make_stream().concatenate(invalid).repeat(), batch_size=8, verbose=0)


@pytest.mark.any_backend
def test_streamed_batches_have_few_shapes():
    pad, rng, shapes = Padder("node"), np.random.default_rng(0), set()
    for size in np.geomspace(2, 20_000, 60).astype(int):
        graph = ks.Graph(np.ones(size), *rng.integers(size, size=(2, 3 * size)))
        (x,) = pad(ks.GraphDataset([graph]))
        shapes.add(tuple(sorted((name, array.shape) for name, array in x.items())))
    assert len(shapes) <= 2 * np.log2(20_000 / 32)
    assert len({tuple(name for name, _ in shape) for shape in shapes}) == 1
