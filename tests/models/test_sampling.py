"""Models on sampled neighbourhoods."""

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.batch import codec, context
from keras_sinc.data import NeighborLoader
from keras_sinc.layers.registry import CONVS
from tests import helpers
from tests.models.sampling_data import (
    GRAPH,
    PLAIN,
    SIZE,
    TARGETS,
    UNTIMED,
    assert_close,
    run_predict,
)


def make_weighted_model(level="node"):
    graph = ks.GraphInput(3, 2, edge_weights=True, edge_types=3)
    h = ks.layers.SINCConv(4, aggregator="sym", context_aggregator="mean")(graph["nodes"], graph)
    h = ks.layers.GCNConv(2)(h, graph)
    return ks.GraphModel(
        graph, ks.layers.PairScore()(h, graph) if level == "pair" else h, level=level
    )


@pytest.mark.any_backend
def test_full_fanout_matches_full_graph_for_each_layer():
    graph = ks.GraphInput(3, 2, edge_types=3)
    h = ks.layers.GCNConv(3, add_self_loops=False)(graph["nodes"], graph)
    factories = [factory for name, factory in CONVS.items() if name != "cheb"]
    convs = [factory(4) for factory in factories] + [ks.layers.PNAConv(4, size_norm=True)]
    rows = [conv(h, graph) for conv in convs] + [ks.layers.ChebConv(4)(graph["nodes"], graph)]
    model = ks.GraphModel(graph, keras.layers.Concatenate()(rows), level="node")
    data = GRAPH.replace(edge_weights=None).with_targets(TARGETS)
    assert_close(
        run_predict(model, NeighborLoader(data, [-1, -1], 4, shuffle=True)),
        run_predict(model, data),
    )


def test_pairs_with_weights_and_hidden_edges():
    model, pairs = (
        make_weighted_model("pair"),
        np.stack([GRAPH.senders[:9], GRAPH.receivers[:9]], 1),
    )
    hidden, kept = (UNTIMED.with_pairs(pairs, hide_edges=hide) for hide in (True, False))
    results = [run_predict(model, NeighborLoader(data, [-1, -1], 4)) for data in (hidden, kept)]
    assert_close(results[0], run_predict(model, hidden))
    assert_close(results[1], run_predict(model, kept))
    assert np.abs(results[0] - results[1]).max() > 1e-3


@pytest.mark.any_backend
def test_timed_target_sees_only_earlier_edges():
    model, times = make_weighted_model(), 1.7e9 + np.resize([0, 4, 10], len(TARGETS))
    timed = GRAPH.with_targets(TARGETS, times=times)
    results = run_predict(model, NeighborLoader(timed, [-1, -1], 8))
    for time in set(times):
        past = GRAPH._from_validated(
            vars(GRAPH) | GRAPH._gather_edge_fields(GRAPH.edge_times < time)
        )
        assert_close(
            results[times == time], run_predict(model, past.with_targets(TARGETS[times == time]))
        )


@pytest.mark.any_backend
def test_future_edges_do_not_affect_training():
    cutoff = 1.7e9 + 6
    future = GRAPH.edge_times >= cutoff
    other = GRAPH.replace(
        senders=np.where(future, TARGETS[0], GRAPH.senders),
        edges=np.where(future[:, None], 1e3, GRAPH.edges),
        edge_weights=np.where(future, 1e30, GRAPH.edge_weights),
    )
    results = []
    for graph in (GRAPH, other):
        keras.utils.set_random_seed(0)
        conv = ks.layers.SINCConv(4, aggregator="sym")
        model = ks.GNN(1, conv=conv, depth=1, dropout=0)
        model.compile("sgd", helpers.make_logit_loss())
        timed = graph.with_targets(TARGETS, times=np.full(len(TARGETS), cutoff))
        loader = NeighborLoader(timed, [2], 11, seed=0)
        results.append(model.fit(loader, epochs=2, verbose=0).history["loss"])
    assert results[0] == results[1]


def test_sampled_sums_are_unbiased():
    leaves = np.arange(1, 41)
    star = ks.Graph(np.minimum(np.arange(41), 1) * 2.0, leaves, 0 * leaves).with_targets([0])
    graph = ks.GraphInput(1)
    convs = [
        ks.layers.SINCConv(4),
        ks.layers.GCNConv(4),
        ks.layers.GATConv(4),
        ks.layers.PNAConv(4, aggregators=["sum", "mean"]),
    ]
    h = keras.layers.Concatenate()([conv(graph["nodes"], graph) for conv in convs])
    model = ks.GraphModel(graph, h, level="node")
    assert_close(run_predict(model, NeighborLoader(star, [3], 1)), run_predict(model, star))


@pytest.mark.slow
def test_sampled_training_matches_full_graph():
    train = PLAIN.with_targets(np.arange(SIZE), weights=np.random.default_rng(0).random(SIZE))
    results = []
    for data in (train, NeighborLoader(train, [-1, -1], SIZE)):
        keras.utils.set_random_seed(0)
        model = ks.GNN(1, units=4, depth=2, dropout=0, normalization="batch")
        model(helpers.make_unpadded_batch(PLAIN))  # builds before a loader consumes seeds
        model.compile("sgd", helpers.make_logit_loss(), metrics=["accuracy"])
        history = model.fit(data, epochs=2, verbose=0).history
        results.append(history["loss"] + history["accuracy"])
    assert_close(*results)
    assert_close(
        model.evaluate(NeighborLoader(train, [-1, -1], 64), verbose=0),
        model.evaluate(train, verbose=0),
    )
    sparse_loader = NeighborLoader(train, [1, 1], 64, shuffle=True)
    assert model.evaluate(sparse_loader, verbose=0) == model.evaluate(sparse_loader, verbose=0)


@pytest.mark.any_backend
def test_overlapping_sampled_targets_are_rejected():
    model = ks.GNN(1, depth=1)
    model.compile("sgd", helpers.make_logit_loss())
    train, validation = (
        NeighborLoader(PLAIN.with_targets(part), [2], 8) for part in ([2, 3], [3, 4])
    )
    with pytest.raises(ValueError, match="overlap in 1"):
        model.fit(train, validation_data=validation)


def build_residual_model():
    """Return a Functional model with skip connections, self-loops and a two-hop layer."""
    graph = ks.GraphInput(3, 2, edge_weights=True)
    h = keras.layers.Dense(4)(graph["nodes"])
    update = ks.layers.GCNConv(4)(x=h, graph=graph)
    h = h + keras.layers.BatchNormalization()(update)
    h = keras.layers.Concatenate()([graph["nodes"], h, ks.layers.ChebConv(2)(h, graph)])
    h = ks.layers.SINCConv(4, aggregator="mean", context_aggregator="sym")(h, graph)
    return ks.GraphModel(graph, keras.layers.Dense(1)(h), level="node")


@pytest.mark.parametrize(
    "build_model",
    [
        build_residual_model,
        pytest.param(
            lambda: ks.GNN(1, conv="gcn", depth=3, units=4, dropout=0, normalization="batch"),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_hop_blocks_train_like_untrimmed_sample(build_model, monkeypatch):
    graph = UNTIMED.replace(edge_types=None).with_targets(TARGETS)
    row_counts, aggregate = set(), ks.ops.aggregate

    def record_rows(*args, **kwargs):
        outputs = aggregate(*args, **kwargs)
        if context.get_batch() is not None:
            row_counts.add(outputs.shape[0])
        return outputs

    def train_model():
        keras.utils.set_random_seed(0)
        model = build_model()
        model.compile(keras.optimizers.SGD(0.1), helpers.make_logit_loss(), metrics=["accuracy"])
        loader = NeighborLoader(graph, [3, 2, 2, 2, 2], len(TARGETS), seed=0)
        history = model.fit(loader, verbose=0).history
        return [*map(np.array, history.values()), *model.get_weights()]

    monkeypatch.setattr(ks.ops, "aggregate", record_rows)
    trimmed = train_model()
    assert len(row_counts - {None}) >= 2
    monkeypatch.setattr(codec, "decode_hops", lambda _: ())
    for actual, expected in zip(trimmed, train_model(), strict=True):
        assert_close(actual, expected)


@pytest.mark.any_backend
def test_stream_of_samples_with_too_few_hops_is_rejected():
    batches = (batch for batch in NeighborLoader(PLAIN, [2], 50))
    with pytest.raises(ValueError, match="2 hops away"):
        ks.GNN(1, depth=2).predict(batches, verbose=0)
