import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.backend import backend
from keras_sinc.ops.neighbors import AGGREGATORS
from tests import helpers
from tests.layers import equations


def make_star(leaves):
    """Return a graph in which node 0 receives from all other nodes."""
    size = len(leaves) + 1
    return ks.Graph([0, *leaves], np.arange(1, size), np.zeros(size - 1))


def run_aggregate(x, aggregator, dtype="float32"):
    def aggregate_nodes(graph):
        return ks.ops.aggregate(keras.ops.cast(graph["nodes"], dtype), graph, aggregator)

    return helpers.to_numpy(helpers.call_on_batch(aggregate_nodes, helpers.to_tensors(x)))


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("on_cpu", [True, False])
def test_aggregators_on_cpu_and_accelerator_paths(aggregator, on_cpu, monkeypatch):
    monkeypatch.setattr(backend, "is_on_cpu", lambda _: on_cpu)
    monkeypatch.setattr(ks.batch.buckets, "BLOCK_ROWS", 8)
    graph = helpers.make_irregular_graph()
    expected = equations.reduce(helpers.count_edges(graph), graph.nodes, aggregator)
    actual = run_aggregate(helpers.make_padded_batch(graph), aggregator)
    np.testing.assert_allclose(actual[: graph.num_nodes], expected, atol=1e-5)
    assert not actual[graph.num_nodes :].any()


def test_std_is_accurate_with_large_mean():
    actual = run_aggregate(helpers.make_unpadded_batch(make_star([1000, 1000.1, 1000.2])), "std")
    assert actual[0, 0] == pytest.approx(np.std([0, 0.1, 0.2]), rel=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_sums_in_float32(dtype):
    assert (
        run_aggregate(helpers.make_padded_batch(make_star(np.full(100_000, 3))), "mean", dtype)[
            0, 0
        ]
        == 3
    )


def test_tied_maxima_share_the_gradient():
    x = helpers.to_tensors(helpers.make_unpadded_batch(make_star([2, 1, 2])))
    actual = keras.ops.grad(lambda h: ks.ops.aggregate(h, x, "max"))(x["nodes"])
    assert helpers.to_numpy(actual).ravel().tolist() == [0, 0.5, 0, 0.5]


def test_attention_is_stable_for_large_scores():
    x = helpers.to_tensors(
        helpers.make_padded_batch(make_star([-5000, -5001, -9000]).to_undirected())
    )

    def run_attention(h):
        def attend(graph):
            return ks.ops.attend(lambda _, s: s, None, h, h[:, None], graph)

        return helpers.call_on_batch(attend, x)

    assert helpers.to_numpy(run_attention(x["nodes"]))[0] == pytest.approx(-5000 - 1 / (1 + np.e))
    assert np.isfinite(helpers.to_numpy(keras.ops.grad(run_attention)(x["nodes"]))).all()


def test_aggregate_messages_returns_a_row_per_receiver():
    graph = {"senders": np.array([0, 1, 1]), "receivers": np.array([3, 3, 0])}
    senders, receivers = np.array([[1], [2]], "float32"), np.full((4, 1), 10, "float32")
    actual = ks.ops.aggregate_messages(lambda u, v: u + v, receivers, senders, graph)
    assert helpers.to_numpy(actual).ravel().tolist() == [12, 0, 0, 23]
    with pytest.raises(ValueError, match="`receivers` must be below 2"):
        ks.ops.aggregate_messages(lambda _, v: v, None, senders, graph)
    with pytest.raises(ValueError, match="`self_loops`"):
        ks.ops.aggregate((senders, receivers), graph, self_loops=True)
    with pytest.raises(ValueError, match=r"one row per receiver \(4\). Received: 2"):
        ks.ops.aggregate_messages(lambda u, v: v, [receivers, senders], senders, graph)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"senders": [0, 3], "receivers": [1, 1]}, "`senders` must be below 3"),
        ({"senders": [0, 1], "receivers": [-1, 1]}, "`receivers` must not be negative"),
        ({"senders": [0.0, 1], "receivers": [1, 1]}, "`senders` must be a vector of integers"),
        ({"senders": [0], "receivers": [1, 1]}, r"`senders` \(1\). Received: 2"),
        ({"senders": [0]}, "needs `receivers`"),
        ({"senders": [0], "receivers": [1], "edge_weights": [2.0, 1]}, "`edge_weights` must have"),
    ],
)
def test_invalid_graph_dict_is_rejected(graph, message):
    with pytest.raises(ValueError, match=message):
        ks.layers.GCNConv(2)(np.ones((3, 2)), {k: np.array(v) for k, v in graph.items()})


@pytest.mark.skipif(helpers.BACKEND != "jax", reason="reads the memory plan of a JAX program")
def test_gradient_stores_nothing_per_edge():
    import jax

    graphs = ks.datasets.unique_signature(64, edge_prob=0.9)
    layer = ks.layers.SINCConv(64)
    layer.build((None, 1))
    x = helpers.to_tensors(helpers.make_padded_batch(graphs))
    step = jax.grad(lambda h, x: helpers.call_on_batch(lambda g: layer(h, g), x).sum())
    plan = jax.jit(step).lower(x["nodes"], x).compile().memory_analysis()
    assert plan.temp_size_in_bytes < graphs.num_edges * 64 * 4 / 4


@pytest.mark.parametrize("layout", [helpers.make_unpadded_batch, helpers.make_padded_batch])
@pytest.mark.parametrize("aggregator", ["max", "min"])
def test_extremum_gradient_tolerates_rounding_in_recomputation(aggregator, layout, monkeypatch):
    monkeypatch.setattr(ks.batch.buckets, "BLOCK_ROWS", 8)
    graph, x = (
        helpers.make_irregular_graph(),
        helpers.to_tensors(layout(helpers.make_irregular_graph())),
    )
    factor = [2.0]

    def compute_gradient(x):
        def aggregate_scaled(graph, nodes):
            factor[0] = 2.0
            result = ks.ops.aggregate_messages(
                lambda _, sender: sender * factor[0], None, nodes, graph, aggregator
            )
            factor[0] = 2.0002  # what the backward pass computes, as under TF32
            return result

        return keras.ops.grad(lambda h: helpers.call_on_batch(lambda g: aggregate_scaled(g, h), x))(
            x["nodes"]
        )

    expected = np.zeros(graph.nodes.shape)
    for receiver in np.unique(graph.receivers):
        senders = graph.senders[graph.receivers == receiver]
        indices = getattr(graph.nodes[senders], f"arg{aggregator}")(axis=0)
        expected[senders[indices], np.arange(3)] += 2
    gradient = helpers.to_numpy(helpers.compile_function(compute_gradient)(x))
    np.testing.assert_allclose(gradient[: graph.num_nodes], expected, rtol=1e-3)
