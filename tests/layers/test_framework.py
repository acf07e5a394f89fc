"""The NCMP framework, and equivalences between layers."""

import keras
import numpy as np
import pytest

import keras_sinc as ks
from examples.own_layer import MySINC
from keras_sinc.layers.registry import CONVS
from tests import helpers
from tests.layers import equations
from tests.layers.cases import (
    GRAPH,
    add_edge_fields,
    build_case,
    get_dense_arguments,
    get_named_weights,
)

L = ks.layers
X = helpers.make_unpadded_batch(GRAPH)


def compute_output(layer, x=X, **arguments):
    return helpers.to_numpy(layer(x["nodes"], x, **arguments))


@pytest.mark.parametrize(
    ("layer_class", "baseline_class"), [(L.SINCConv, L.SIRConv), (L.SINCAttention, L.GATv2Conv)]
)
def test_layer_with_zero_context_equals_baseline(layer_class, baseline_class):
    layer, baseline = layer_class(4), baseline_class(4)
    assert not np.allclose(compute_output(layer), compute_output(baseline))
    layer.context.set_weights([np.zeros((3, 4))])
    baseline.set_weights([w.numpy() for w in layer.weights if w is not layer.context.kernel])
    np.testing.assert_allclose(compute_output(layer), compute_output(baseline), atol=1e-5)


def test_ncmp_reproduces_gcn():
    gcn = L.GCNConv(4)
    expected = compute_output(gcn)

    class MyGCN(L.NCMP):
        def prepare(self, x):
            return gcn.linear(x)

    actual = compute_output(MyGCN(4, aggregator="sym", add_self_loops=True))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_example_layer_equals_sinc_conv():
    custom, builtin = MySINC(4), L.SINCConv(4)
    compute_output(custom)
    expected = compute_output(builtin)
    custom.set_weights(builtin.get_weights())
    np.testing.assert_allclose(compute_output(custom), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.any_backend
def test_1_wl_equivalent_graphs_have_equal_outputs():
    def make_cycles(*successors):
        return ks.Graph(np.ones(6), np.arange(6), successors).to_undirected()

    graphs = [
        make_cycles(1, 2, 3, 4, 5, 0),
        make_cycles(1, 2, 0, 4, 5, 3),
        make_cycles(1, 2, 3, 4, 5, 2),
    ]
    graph = ks.GraphInput(1)
    rows = [
        make_layer(4, activation="tanh")(graph["nodes"], graph) for make_layer in CONVS.values()
    ]
    pooled = L.Readout()(keras.layers.Concatenate()(rows), graph)
    model = ks.GraphModel(graph, pooled, level="graph")
    hexagon, triangles, lollipop = model.predict(graphs, verbose=0)
    np.testing.assert_allclose(hexagon, triangles, atol=1e-5)
    assert not np.allclose(hexagon, lollipop, atol=1e-3)


@pytest.mark.parametrize("case", ["gat", "gatv2+edges", "sinc-attention+edges"])
def test_attention_weights_follow_edge_order(case):
    layer, equation = build_case(case)
    graph, dense_arguments = add_edge_fields(case, GRAPH), get_dense_arguments(case, GRAPH)
    attention = equation(
        get_named_weights(layer), [GRAPH.nodes] * 2, return_weights=True, **dense_arguments
    )
    counts = equations.add_loops(dense_arguments["counts"], layer.add_self_loops)
    indices = GRAPH.receivers, GRAPH.senders
    expected = attention[indices] / counts[indices][:, None]
    _, actual = compute_output(layer, helpers.make_unpadded_batch(graph), return_attention=True)
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    symbolic = ks.GraphInput(3, 2 * ("edges" in case))
    model = ks.GraphModel(symbolic, layer(symbolic["nodes"], symbolic), level="node")
    actual = model.attention([graph] * 3, batch_size=2)
    np.testing.assert_allclose(actual, np.vstack([expected] * 3), atol=1e-5)


def test_attention_gradient_matches_finite_difference():
    layer, x = build_case("gat")[0], helpers.to_tensors(X)
    upstream = np.random.default_rng(0).normal(size=(GRAPH.num_edges, 2)).astype("f4")

    def compute_loss(nodes):
        _, attention = layer(nodes, x, return_attention=True)
        return keras.ops.sum(attention * helpers.to_tensors(upstream))

    step = np.random.default_rng(1).normal(size=GRAPH.nodes.shape).astype("f4") * 1e-3
    finite_difference = (
        helpers.to_numpy(compute_loss(X["nodes"] + step) - compute_loss(X["nodes"] - step)) / 2
    )
    gradient = helpers.to_numpy(keras.ops.grad(compute_loss)(x["nodes"]))
    assert (gradient * step).sum() == pytest.approx(finite_difference, rel=0.03)


@pytest.mark.parametrize("field", ["edges", pytest.param("edge_weights", marks=pytest.mark.slow)])
def test_edge_field_gradient_matches_finite_difference(field):
    layer = build_case("mpnn+edges+weights")[0]
    graph = add_edge_fields("+edges+weights", GRAPH)

    def compute_gradients(x):
        def compute_loss(scale):
            def call_on_graph(g):
                return layer(g["nodes"], g | {field: keras.ops.tanh(g[field] * scale)})

            return keras.ops.sum(helpers.call_on_batch(call_on_graph, x)[:24])

        one = helpers.to_tensors(np.float32(1))
        return keras.ops.grad(compute_loss)(one), (
            compute_loss(one + 2e-3) - compute_loss(one - 2e-3)
        ) / 4e-3

    actual, expected = helpers.to_numpy(
        helpers.compile_function(compute_gradients)(
            helpers.to_tensors(helpers.make_padded_batch(graph))
        )
    )
    assert actual == pytest.approx(expected, rel=0.02)


def test_gradient_reaches_tensor_captured_by_message():
    def sum_messages(factor, x):
        def call_on_graph(g):
            return ks.ops.aggregate_messages(lambda _, s: s * factor, None, g["nodes"], g)

        return keras.ops.sum(helpers.call_on_batch(call_on_graph, x))

    compute_gradient = helpers.compile_function(keras.ops.grad(sum_messages))
    actual = compute_gradient(
        *helpers.to_tensors((np.float32(2), helpers.make_padded_batch(GRAPH)))
    )
    assert helpers.to_numpy(actual) == pytest.approx(GRAPH.nodes[GRAPH.senders].sum(), rel=1e-4)


def test_message_dropout_reuses_mask_in_backward_pass():
    class DropoutConv(L.NCMP):
        def build_weights(self, features):
            self.message_dropout = keras.layers.Dropout(0.5)

        def message(self, receiver, sender, context, edge):
            return self.message_dropout(sender)

    loops = ks.Graph(np.ones(400), np.arange(400), np.arange(400))
    layer, x = DropoutConv(1), helpers.to_tensors(helpers.make_padded_batch(loops))
    layer.build((None, 1))

    def compute_squares(nodes):
        return keras.ops.square(helpers.call_on_batch(lambda g: layer(nodes, g, training=True), x))

    # A kept message is 2, with a derivative of 2, so its square has a gradient of 8. A different
    # dropout mask in the backward pass would leave only a quarter of the gradients nonzero.
    gradients = helpers.to_numpy(keras.ops.grad(compute_squares)(x["nodes"]))[:400]
    assert set(gradients.ravel()) == {0, 8}
    assert (gradients > 0).mean() == pytest.approx(0.5, abs=0.08)


def test_sinc_dropout_is_training_only():
    layer = L.SINCConv(4, dropout=0.5)
    np.testing.assert_allclose(compute_output(layer), compute_output(layer), atol=1e-5)
    assert not np.allclose(compute_output(layer, training=True), compute_output(layer))


@pytest.mark.any_backend
def test_layers_reject_mismatched_edge_fields():
    with_edges = helpers.make_unpadded_batch(add_edge_fields("+edges", GRAPH))
    typed = helpers.make_unpadded_batch(add_edge_fields("+types", GRAPH))
    with pytest.raises(ValueError, match="has 2 edge features.*built for none"):
        compute_output(build_case("gin")[0], with_edges)
    with pytest.raises(ValueError, match="has no edge features.*built for 2"):
        compute_output(build_case("sir+edges")[0])
    with pytest.raises(ValueError, match="Pass `num_edge_types`"):
        compute_output(L.GCNConv(2), typed)
    with pytest.raises(ValueError, match="`edge_types` must be below 2"):
        compute_output(L.GCNConv(2, num_edge_types=2), typed)


def test_graph_norm_and_attention_readout_match_numpy():
    graphs = helpers.make_random_graphs(5)
    graph = ks.GraphInput(3)
    norm, readout = L.GraphNorm(), L.Readout("attention")
    outputs = {"node": norm(graph["nodes"], graph), "graph": readout(graph["nodes"], graph)}
    model = ks.GraphModel(graph, outputs, level={name: name for name in outputs})
    norm.set_weights([np.full(3, value) for value in (0.5, 2, 1)])
    actual = model.predict(graphs, batch_size=2, verbose=0)

    centered = [g.nodes - 0.5 * g.nodes.mean(0) for g in graphs]
    expected = [2 * h / np.sqrt(np.square(h).mean(0) + 1e-5) + 1 for h in centered]
    np.testing.assert_allclose(actual["node"], np.vstack(expected), atol=1e-4)
    scores = [np.exp(g.nodes @ readout.gate.kernel.numpy()) for g in graphs]
    attention = [score / score.sum() for score in scores]
    expected = [(weights * g.nodes).sum(0) for weights, g in zip(attention, graphs, strict=True)]
    np.testing.assert_allclose(actual["graph"], expected, atol=1e-5)
    np.testing.assert_allclose(model.attention(graphs), np.vstack(attention), atol=1e-5)


@pytest.mark.parametrize("directed", [False, True])
def test_pair_score_matches_numpy(directed):
    layer, x = L.PairScore(2, directed=directed), X | {"pairs": np.array([[0, 5], [5, 0]])}
    actual, weights = compute_output(layer, x), get_named_weights(layer)
    first, second = GRAPH.nodes[x["pairs"].T]
    if directed:
        first, second = (
            equations.dense(weights, "first", first),
            equations.dense(weights, "second", second),
        )
    np.testing.assert_allclose(actual, equations.dense(weights, "out", first * second), atol=1e-5)
    assert np.allclose(*actual) != directed
