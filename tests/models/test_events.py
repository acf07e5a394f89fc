"""Edge ages, pair histories and sampled link training."""

import itertools

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.graph import pair_history
from keras_sinc.graph.timed_links import TimedLinks
from tests import helpers
from tests.hetero_data import make_shop_graph

pytestmark = pytest.mark.any_backend


def train_model(model, data, epochs):
    model.compile(keras.optimizers.Adam(0.02), helpers.make_logit_loss(), metrics=["auc"])
    model.fit(data, epochs=epochs, verbose=0)
    return model


def make_events(count=300, size=12, seed=0):
    rng = np.random.default_rng(seed)
    times = rng.integers(count // 2, size=count)
    return ks.Graph(np.ones((size, 1)), *rng.integers(size, size=(2, count)), edge_times=times)


@pytest.mark.parametrize("encode_times", [True, False])
def test_only_edge_ages_reveal_the_order_of_events(encode_times):
    times = np.datetime64("2024-01-01") + np.random.default_rng(0).integers(99, size=(2, 400))
    labels = np.append([np.nan] * 2, times[0] < times[1])  # whether node 0 wrote before node 1
    edges = np.repeat([0, 1], 400), np.tile(np.arange(2, 402), 2)
    nodes = np.eye(3)[[0, 1, *[2] * 400]]
    graph = ks.Graph(nodes, *edges, edge_times=times.ravel(), node_labels=labels)
    train, _, test = ks.split_nodes(graph, test=0.5)
    model = train_model(ks.GNN(1, depth=1, units=16, encode_times=encode_times), train, 60)
    auc = model.evaluate(test, verbose=0)[1]
    assert auc > 0.9 if encode_times else auc == pytest.approx(0.5, abs=0.02)


def test_latest_strategy_takes_the_newest_earlier_edges_with_their_ages():
    graph = ks.Graph(np.ones((6, 1)), [1, 2, 3, 4, 5], [0] * 5, edge_times=[30, 10, 50, 20, 40])
    loader = ks.data.NeighborLoader(graph.with_targets([0], times=[40]), [2], 1, strategy="latest")
    sample = loader.draw_sample(0)
    assert (sample.edge_indices.tolist(), sample.graph.edge_ages.tolist()) == ([3, 0], [20, 10])
    untimed = ks.data.NeighborLoader(graph.with_targets([0]), [1], 1, strategy="latest")
    assert untimed.draw_sample(0).edge_indices.tolist() == [2]
    with pytest.raises(ValueError, match="edge times"):
        ks.data.NeighborLoader(graph.replace(edge_times=None), [1], 1, strategy="latest")


def test_pair_history_equals_a_direct_count(monkeypatch):
    monkeypatch.setattr(pair_history, "_CHUNK_SIZE", 16)
    graph, rng = make_events(), np.random.default_rng(1)
    pairs = np.array(list(itertools.permutations(range(12), 2)))
    graph = graph.with_pairs(pairs, times=rng.integers(80, size=len(pairs)))
    events = list(zip(graph.senders, graph.receivers, graph.edge_times, strict=True))
    expected = []
    for (u, v), now in zip(pairs, graph.pair_times, strict=True):
        past = [(a, b, t) for a, b, t in events if t < now]
        first, second = ({a + b - x for a, b, _ in past if x in (a, b)} - {x} for x in (u, v))
        counts = [sum((a, b) == ends for a, b, _ in past) for ends in ((u, v), (v, u))]
        age = min((now - t for a, b, t in past if {a, b} == {u, v}), default=0)
        expected.append([*counts, len(first & second), len(first), len(second), age])
    np.testing.assert_array_equal(pair_history.add_pair_history(graph).pair_history, expected)


def test_timed_negatives_keep_sender_and_time_and_ignore_later_edges():
    graph = make_events(size=30)
    later = graph.edge_times >= 100
    changed = graph.replace(receivers=np.where(later, graph.receivers[::-1], graph.receivers))
    links = [TimedLinks(x) for x in (graph, changed)]
    rows = np.flatnonzero(links[0].times < 100)
    (pairs, times), other = (x.sample_negatives(rows, np.random.default_rng(0)) for x in links)
    np.testing.assert_equal((pairs, times), other)
    np.testing.assert_equal((pairs[:, 0], times), (links[0].pairs[rows, 0], links[0].times[rows]))
    events = set(zip(graph.senders, graph.receivers, graph.edge_times, strict=True))
    assert not events & set(zip(*pairs.T, times, strict=True))


@pytest.mark.parametrize("is_random", [False, True])
def test_history_finds_repeated_contacts_and_random_events_score_chance(is_random):
    rng = np.random.default_rng(0)
    senders = rng.integers(200, size=2000)
    receivers = rng.integers(200, size=2000) if is_random else rng.permutation(200)[senders]
    graph = ks.Graph(np.ones((200, 1)), senders, receivers, edge_times=np.arange(2000))
    train, _, test = ks.split_links(graph, test=0.25)
    loader = ks.data.LinkLoader(train, fanouts=[3], batch_size=200, strategy="latest")
    model = ks.GNN(1, level="pair", directed=True, depth=1, units=8, pair_history=True)
    test = graph.with_pairs(test.pairs, test.pair_labels, times=test.pair_times)
    auc = train_model(model, loader, 2).evaluate(ks.data.NeighborLoader(test, [3], 500), verbose=0)[
        1
    ]
    assert auc == pytest.approx(0.5, abs=0.07) if is_random else auc > 0.98


@pytest.mark.parametrize("fanouts", [None, [4, 4]])
@pytest.mark.parametrize("is_random", [False, True])
def test_held_out_purchases_are_learned_or_score_chance(is_random, fanouts):
    train, _, test = ks.split_links(make_shop_graph(0, 300, 100, is_random), test=0.2)
    held_out = {*map(tuple, test.pairs[test.pair_labels == 1].tolist())}
    for name, order in ("buys", 1), ("buys_reverse", -1):
        edges = test.edge_sets[name]
        assert not held_out & {*zip(*(edges.senders, edges.receivers)[::order], strict=True)}
    model = ks.GNN(1, level="pair", depth=2, units=8)
    auc = train_model(model, ks.data.LinkLoader(train, fanouts=fanouts), 4).evaluate(
        test, verbose=0
    )[1]
    assert auc == pytest.approx(0.5, abs=0.07) if is_random else auc > 0.7  # the best is 0.76


def test_timed_model_reloads_and_sampling_equals_the_full_graph(tmp_path):
    graph = make_events(60).with_pairs([[0, 1], [5, 2]], [0, 1], times=99)
    model = train_model(ks.GNN(1, level="pair", depth=2, units=4, pair_history=True), graph, 2)
    expected = model.predict(graph, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    loader = ks.data.NeighborLoader(graph, [-1, -1], 1)
    np.testing.assert_allclose(model.predict(loader, verbose=0), expected, atol=1e-5)
    reversed_pairs = graph.with_pairs(graph.pairs[:, ::-1], times=99)
    np.testing.assert_allclose(model.predict(reversed_pairs, verbose=0), expected, atol=1e-5)
    assert model.embed(make_events(60)).shape == (12, 4)
