"""Node sets and edge sets that a layer derives or replaces."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_sinc as ks
from keras_sinc.backend import backend
from keras_sinc.batch import buckets
from keras_sinc.ops import edge_lookup
from tests import helpers

GRAPHS = helpers.make_random_graphs(9, node_labels=None)


@keras.saving.register_keras_serializable("tests")
class HalveNodes(ks.layers.GraphLayer):
    """Keeps the rows of even index; with `drop_negative`, only if their first feature is > 0."""

    def __init__(self, drop_negative=False, **kwargs):
        super().__init__(**kwargs)
        self.drop_negative = drop_negative

    def call(self, x, graph):
        graph_indices = ks.ops.get_graph_indices(x, graph)[::2]
        mask = x[::2, 0] > 0 if self.drop_negative else None
        return ks.ops.derive_node_set(x[::2], graph, graph_indices, mask)[:2]

    def compute_output_spec(self, x, graph):
        indices = {k: keras.KerasTensor((None,), "int32") for k in ("senders", "receivers")}
        fields = {
            "nodes": keras.KerasTensor(x.shape),
            "graph_sizes": keras.KerasTensor((None,), "int32"),
        }
        return keras.KerasTensor(x.shape), indices | fields


def train_norm(build_outputs, pad, graphs=GRAPHS):
    """Return a model after one step, and the batch statistics of its `BatchNormalization`."""
    graph, norm = ks.GraphInput(3), keras.layers.BatchNormalization(momentum=0.0)
    model = ks.GraphModel(graph, build_outputs(graph, norm), level="graph")
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(ks.data.GraphLoader(graphs, len(graphs), pad=pad), verbose=0)
    return model, np.stack([norm.moving_mean.numpy(), norm.moving_variance.numpy()])


@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("drop_negative", [False, True])
def test_batch_norm_after_halving_has_unpadded_statistics(pad, drop_negative):
    graphs = GRAPHS if drop_negative else GRAPHS[:4]

    def build_outputs(graph, norm):
        h, pooled = HalveNodes(drop_negative)(graph["nodes"], graph)
        return ks.layers.Readout()(norm(h), pooled)[:, :1]

    model, statistics = train_norm(build_outputs, pad, graphs)
    rows, ids = graphs.fields["nodes"][::2], np.repeat(range(len(graphs)), graphs.sizes["node"])
    is_kept = (rows[:, 0] > 0) | (not drop_negative)
    rows, ids = rows[is_kept], ids[::2][is_kept]
    np.testing.assert_allclose(statistics, [rows.mean(0), rows.var(0)], atol=1e-5)
    normalized = (rows[:, 0] - rows[:, 0].mean()) / np.sqrt(rows[:, 0].var() + 1e-3)
    predictions = model.predict(ks.data.GraphLoader(graphs, len(graphs), pad=pad), verbose=0)
    np.testing.assert_allclose(
        predictions[:, 0], np.bincount(ids, normalized, len(graphs)), atol=1e-4
    )


class NormalizeEdges(ks.layers.GraphLayer):
    """Normalises the differences along the edges that ascend in the first feature."""

    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def build(self, x_shape):
        self.norm.build(x_shape)

    def call(self, x, graph, training=None):
        def subtract_endpoints(graph):
            return ops.take(x, graph["receivers"], 0) - ops.take(x, graph["senders"], 0)

        mask = subtract_endpoints(graph)[:, 0] > 0
        graph = ks.ops.derive_edge_set(graph, graph["senders"], graph["receivers"], mask)
        edge = self.norm(subtract_endpoints(graph), training=training)
        return ks.ops.aggregate_messages(lambda _, v, e: e, None, x, graph, edge=edge)

    def compute_output_shape(self, x_shape):
        return x_shape


@pytest.mark.parametrize("pad", [True, False])
def test_batch_norm_on_derived_edges_has_unpadded_statistics(pad, caplog):
    edge_lookup._warn_untiled.cache_clear()
    _, statistics = train_norm(
        lambda graph, norm: ks.layers.Readout()(NormalizeEdges(norm)(graph["nodes"], graph), graph)[
            :, :1
        ],
        pad,
    )
    nodes = GRAPHS.fields["nodes"]
    rows = nodes[GRAPHS.joined_indices("receivers")] - nodes[GRAPHS.joined_indices("senders")]
    rows = rows[rows[:, 0] > 0]
    np.testing.assert_allclose(statistics, [rows.mean(0), rows.var(0)], atol=1e-5)
    assert "derive_edge_set" not in caplog.text


def test_batch_norm_on_undeclared_rows_is_rejected():
    def build_outputs(graph, norm):
        h = ops.reshape(norm(ops.reshape(graph["nodes"], (-1, 1))), (-1, 3))
        return ks.layers.Readout()(h, graph)[:, :1]

    with pytest.raises(ValueError, match=r"belong to no node.*derive_node_set"):
        train_norm(build_outputs, pad=True)


@pytest.mark.parametrize("is_on_cpu", [True, False])
def test_replaced_senders_keep_the_tiles(is_on_cpu, monkeypatch):
    monkeypatch.setattr(backend, "is_on_cpu", lambda _: is_on_cpu)
    monkeypatch.setattr(buckets, "BLOCK_ROWS", 4)
    graph = helpers.make_irregular_graph()

    def aggregate_from_late_senders(nodes, x):
        def aggregate_nodes(g):
            g = g | {"senders": ops.where(g["senders"] > 9, g["senders"] + 0, -1)}
            assert edge_lookup.get_edge_set(g, *[nodes.shape[0]] * 2).by_receiver.width > 1
            return ks.ops.aggregate(nodes, g, "mean")

        return helpers.call_on_batch(aggregate_nodes, x)

    def compute_outputs_and_gradient(x):
        gradient = ops.grad(aggregate_from_late_senders)(x["nodes"], x)
        return aggregate_from_late_senders(x["nodes"], x), gradient

    x = helpers.to_tensors(helpers.make_padded_batch(graph))
    outputs, gradient = helpers.to_numpy(helpers.compile_function(compute_outputs_and_gradient)(x))
    counts = helpers.count_edges(graph) * (np.arange(24) > 9)
    means = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    np.testing.assert_allclose(outputs[:24], means @ graph.nodes, atol=1e-5)
    np.testing.assert_allclose(gradient[:24, 0], means.sum(0), atol=1e-5)


def test_replaced_receivers_are_correct_and_logged(caplog):
    edge_lookup._warn_untiled.cache_clear()
    graph = helpers.make_irregular_graph()

    def aggregate_reversed(g):
        return ks.ops.aggregate(
            g["nodes"], g | {"senders": g["receivers"], "receivers": g["senders"]}
        )

    x = helpers.to_tensors(helpers.make_padded_batch(graph))
    actual = helpers.to_numpy(helpers.call_on_batch(aggregate_reversed, x))
    np.testing.assert_allclose(actual[:24], helpers.count_edges(graph).T @ graph.nodes, atol=1e-5)
    assert "derive_edge_set" in caplog.text


@pytest.mark.skipif(helpers.BACKEND != "tensorflow", reason="exports without a child process")
def test_derived_node_set_is_exported(tmp_path):
    import tensorflow as tf

    graph = ks.GraphInput(3)
    h, pooled = HalveNodes(drop_negative=True)(graph["nodes"], graph)
    ks.GraphModel(graph, ks.layers.Readout()(h, pooled), level="graph").export(tmp_path / "served")
    x = helpers.make_unpadded_batch(GRAPHS)
    del x["pairs"]
    rows, ids = x["nodes"][::2], np.repeat(range(len(GRAPHS)), x["graph_sizes"])[::2]
    expected = np.bincount(ids, np.maximum(rows[:, 0], 0), len(GRAPHS))
    actual = tf.saved_model.load(tmp_path / "served").serve(x).numpy()
    np.testing.assert_allclose(actual[:, 0], expected, atol=1e-5)


@pytest.mark.any_backend
def test_empty_derived_node_set_without_padding():
    graph = ks.GraphInput(3)
    h, pooled = HalveNodes(drop_negative=True)(graph["nodes"], graph)
    h = keras.layers.BatchNormalization()(ks.layers.GATConv(2)(h, pooled))
    model = ks.GraphModel(graph, ks.layers.Readout("max")(h, pooled), level="graph")
    loader = ks.data.GraphLoader(ks.Graph(-np.ones((3, 3)), [0], [1]), 1, pad=False)
    assert model.predict(loader, verbose=0).tolist() == [[0, 0]]


@pytest.mark.any_backend
@pytest.mark.parametrize("mask", [[0, 2], [[True], [False]], [True]])
def test_invalid_mask_is_rejected(mask):
    with pytest.raises(ValueError, match="`mask` must"):
        ks.ops.derive_node_set(np.ones((2, 1)), {}, np.zeros(2, int), np.array(mask))
