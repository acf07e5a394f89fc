import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.layers.registry import CONVS
from tests import helpers


@pytest.mark.parametrize(
    "conv", [pytest.param(x, marks=() if x == "sinc" else pytest.mark.any_backend) for x in CONVS]
)
def test_each_convolution_trains(conv):
    graphs = helpers.make_random_graphs(12)
    model = ks.GNN(1, conv=conv, level="graph", units=8, depth=1, dropout=0)
    model.compile(keras.optimizers.Adam(0.02), helpers.make_logit_loss())
    losses = model.fit(graphs, epochs=80, verbose=0).history["loss"]
    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.any_backend
def test_learns_from_unscaled_features():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 600))
    nodes = np.c_[5000 + signal, 1e6 * noise, np.full(600, 7e4)]
    senders = rng.permutation(600)
    graph = ks.Graph(nodes, senders, np.arange(600), node_labels=signal[senders] > 0)
    model = ks.GNN(1, depth=1)
    model.compile("adam", helpers.make_logit_loss(), metrics=["accuracy"])
    history = model.fit(graph, validation_split=0.3, epochs=40, verbose=0).history
    assert history["val_accuracy"][-1] > 0.9

    scale = model.feature_scaler.scale.numpy()
    model.fit(graph.replace(nodes=nodes * 2), verbose=0)
    np.testing.assert_array_equal(model.feature_scaler.scale.numpy(), scale)


@pytest.mark.any_backend
def test_conv_layer_is_cloned_per_block():
    template = ks.layers.SINCConv(6, aggregator="max")
    model = ks.GNN(2, conv=template, depth=2)
    assert model.predict(helpers.make_irregular_graph(), verbose=0).shape == (24, 2)
    first, second = (block.conv for block in model.blocks)
    assert (first.aggregator, first.units, template.built) == ("max", 6, False)
    assert not np.array_equal(first.key.kernel.numpy(), second.key.kernel.numpy())


def test_nests_in_functional_model():
    graphs, graph = helpers.make_random_graphs(), ks.GraphInput(3)
    inner = ks.GNN(4, level="graph", depth=1)
    model = ks.GraphModel(graph, 2 * inner(graph), level="graph")
    expected = 2 * helpers.to_numpy(inner(helpers.make_unpadded_batch(graphs)))
    np.testing.assert_allclose(model.predict(graphs, verbose=0), expected, atol=1e-5)
    with pytest.raises(TypeError, match="`predict`"):
        inner(graphs)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"conv": "gnn"}, "`conv` must be one of 'sinc'"),
        ({"level": "edge"}, "`level`"),
        ({"depth": -1}, "`depth`"),
        ({"activation": "softmax"}, "always 1"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        ks.GNN(1, **arguments)


@pytest.mark.any_backend
@pytest.mark.parametrize("conv", ["gcn", "sage", "gat", "egc-s", "cheb"])
def test_encode_edges_learns_edge_label(conv):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300)
    graph = ks.Graph(
        np.ones(300), rng.permutation(300), range(300), edges=values, node_labels=values > 0
    )
    model = ks.GNN(1, conv=conv, depth=1, units=8, dropout=0)
    model.compile(keras.optimizers.Adam(0.03), helpers.make_logit_loss())
    model.fit(graph.with_targets(range(200)), epochs=30, verbose=0)
    assert np.mean((model.predict(graph, verbose=0)[200:, 0] > 0) == (values[200:] > 0)) > 0.9
