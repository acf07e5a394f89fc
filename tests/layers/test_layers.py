"""Layer-specific behaviour that the harness does not cover."""

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.layers.base import aggregate_projected
from keras_sinc.layers.registry import CONVS
from tests import helpers

L = ks.layers


def test_analytic_sinc_weights_solve_unique_signature():
    graphs = ks.datasets.unique_signature(200, max_weight=10, edge_prob=0.1)
    layer = L.SINCConv(1, hidden_units=2, aggregator="max", use_bias=False)
    graph = ks.GraphInput(1)
    model = ks.GraphModel(graph, layer(graph["nodes"], graph), level="node")
    layer.query.set_weights([np.zeros((1, 2))])
    layer.key.set_weights([np.array([[1, -1]])])
    layer.context.set_weights([np.array([[-1, 1]])])
    layer.relation.set_weights([np.array([[-1], [-1]])])

    predicted = model.predict(graphs, verbose=0)[:, 0] == 0
    has_neighbor = np.bincount(graphs.joined_indices("receivers"), minlength=graphs.num_nodes) > 0
    labels = graphs.fields["node_labels"][has_neighbor]
    assert 0.1 < labels.mean() < 0.9
    np.testing.assert_array_equal(predicted[has_neighbor], labels)


@pytest.mark.parametrize("aggregator", ["sum", "mean", "max"])
@pytest.mark.parametrize("make_batch", [helpers.make_unpadded_batch, helpers.make_padded_batch])
def test_readout_output_and_gradient_match_numpy(aggregator, make_batch):
    graphs = [g.replace(nodes=g.nodes - 5) for g in helpers.make_random_graphs(5)]
    layer = L.Readout.from_config(L.Readout(aggregator).get_config())
    x = helpers.to_tensors(make_batch(graphs))

    def run_readout(h):
        return helpers.call_on_batch(lambda graph: layer(h, graph), x)[:5]

    run_step = helpers.compile_function(lambda h: (run_readout(h), keras.ops.grad(run_readout)(h)))
    pooled, gradient = helpers.to_numpy(run_step(x["nodes"]))

    expected = [getattr(np, aggregator)(g.nodes, axis=0) for g in graphs]
    np.testing.assert_allclose(pooled, expected, rtol=1e-5)
    compute_gradient = {
        "sum": np.ones_like,
        "mean": lambda h: np.ones_like(h) / len(h),
        "max": lambda h: h == h.max(0),
    }[aggregator]
    expected = np.concatenate([compute_gradient(g.nodes) for g in graphs])
    np.testing.assert_allclose(gradient[: len(expected)], expected, rtol=1e-6)
    assert not gradient[len(expected) :].any()


def test_readout_defaults_to_one_graph_and_rejects_wrong_sizes():
    pooled = L.Readout()(np.ones((3, 1)), {"senders": np.zeros(1)})
    assert helpers.to_numpy(pooled).tolist() == [[3]]
    with pytest.raises(ValueError, match="`graph_sizes` adds up to 2"):
        L.Readout()(np.ones((3, 1)), {"graph_sizes": np.array([1, 1])})


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("make_layer", "message"),
    [
        (lambda: L.SINCConv(4, aggregator="avg"), "`aggregator`.*'sum', 'mean', 'sym', 'max'"),
        (lambda: L.SINCConv(4, context_aggregator="avg"), "`context_aggregator`.*'sum'"),
        (lambda: L.SAGEConv(4, aggregator="lstm"), "`aggregator`.*'pool'"),
        (lambda: L.PNAConv(4, aggregators=["var"]), "`aggregators`.*'std'"),
        (lambda: L.PNAConv(4, scalers=[]), "`scalers`"),
        (lambda: L.Readout("set2set"), "`aggregator`.*'mean'"),
        (lambda: L.GATConv(5, heads=2), "multiple of `heads`"),
        (lambda: L.GATConv(4, dropout=1), "`dropout`"),
        (lambda: L.GCNConv(0), "`units`"),
        (lambda: L.GCNConv(2.5), "`units`"),
    ],
)
def test_layers_reject_invalid_arguments(make_layer, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_layer()


def test_attention_dropout_is_training_only_and_unbiased():
    node_count = 2000
    graph = {"senders": np.arange(node_count), "receivers": np.arange(node_count)}
    layer = L.GATConv(1, dropout=0.25, add_self_loops=False, kernel_initializer="ones")
    x = np.ones((node_count, 1))
    np.testing.assert_allclose(helpers.to_numpy(layer(x, graph)), 1, rtol=1e-6)
    dropped = helpers.to_numpy(layer(x, graph, training=True))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert dropped.mean() == pytest.approx(1, abs=0.06)


@pytest.mark.any_backend
def test_sublayers_have_distinct_initial_weights_and_shared_regularizer():
    layer = L.SINCConv(3, kernel_initializer=keras.initializers.HeNormal(), kernel_regularizer="l2")
    layer.build((None, 3))
    assert not np.array_equal(layer.query.kernel.numpy(), layer.key.kernel.numpy())
    assert len(layer.losses) == 4


@pytest.mark.any_backend
def test_pna_measures_delta_on_first_fit():
    graphs = helpers.make_random_graphs()
    model = ks.GNN(1, conv="pna", units=4, depth=1)
    model.compile("sgd", helpers.make_logit_loss())
    for data in (graphs, graphs[:19]):
        model.fit(data, verbose=0)
    degrees = np.bincount(graphs.joined_indices("receivers"), minlength=graphs.num_nodes)
    assert model.blocks[0].conv.measured_delta.numpy() == pytest.approx(np.log(degrees + 1).mean())


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "sinc" else pytest.mark.slow) for n in CONVS],
)
def test_mixed_precision_is_close_to_float32(name):
    x = helpers.make_unpadded_batch(helpers.make_irregular_graph())
    full, mixed = CONVS[name](8), CONVS[name](8, dtype="mixed_bfloat16")
    expected = helpers.to_numpy(full(x["nodes"], x))
    mixed.build(x["nodes"].shape)
    mixed.set_weights(full.get_weights())
    actual = helpers.to_numpy(mixed(x["nodes"], x))
    assert actual.dtype.name == "bfloat16"
    np.testing.assert_allclose(actual.astype("f4"), expected, atol=0.03 * np.abs(expected).max())


@pytest.mark.parametrize("self_loops", [pytest.param(False, marks=pytest.mark.slow), True])
def test_aggregate_projected_matches_projecting_first(self_loops):
    x = helpers.to_tensors(helpers.make_padded_batch(helpers.make_irregular_graph(features=1)))
    names = ("max", "min", "std")
    dense = keras.layers.Dense(4, use_bias=False)
    dense.build((None, 1))
    kernel = helpers.to_tensors(np.array([[-30, -1e-3, 0.5, 2]], "float32"))  # spans std's epsilon
    upstream = np.random.default_rng(0).normal(size=(24, 12)).astype("float32")

    def compute_output_and_gradients(aggregate):
        def compute_output(kernel, nodes):
            def call_aggregators(graph):
                parts = [aggregate(nodes, graph, name) for name in names]
                return keras.ops.concatenate(parts, axis=1)[:24] * helpers.to_tensors(upstream)

            with keras.StatelessScope([(dense.kernel, kernel)]):
                return helpers.call_on_batch(call_aggregators, x)

        def run_step(*inputs):
            return compute_output(*inputs), *keras.ops.grad(compute_output, (0, 1))(*inputs)

        return map(helpers.to_numpy, helpers.compile_function(run_step)(kernel, x["nodes"]))

    narrow = compute_output_and_gradients(
        lambda h, g, name: aggregate_projected(dense, h, g, name, self_loops)
    )
    wide = compute_output_and_gradients(
        lambda h, g, name: ks.ops.aggregate(dense(h), g, name, self_loops=self_loops)
    )
    for actual, expected in zip(narrow, wide, strict=True):
        assert expected.any()
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
