"""Leakage tests: random labels must give a chance-level AUC in each documented workflow."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_sinc as ks

pytestmark = pytest.mark.any_backend

TOLERANCE = 0.09  # over three standard errors for 250 held-out labels of each class


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_model(level):
    model = ks.GNN(1, level=level, depth=1, units=32, dropout=0)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    metrics = [ks.metrics.RocAuc(from_logits=True, name="auc")]
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=metrics)
    return model


def assert_chance_auc(level, train, test, epochs=30):
    model = make_model(level)
    model.fit(train, epochs=epochs, verbose=0)
    auc = model.evaluate(test, verbose=0, return_dict=True)["auc"]
    assert auc == pytest.approx(0.5, abs=TOLERANCE)


def sample_pairs(rng, node_count, count):
    """Return distinct pairs (u, v) with u < v, in random order."""
    pairs = np.unique(np.sort(rng.integers(node_count, size=(2 * count, 2)), axis=1), axis=0)
    return rng.permutation(pairs[pairs[:, 0] < pairs[:, 1]])[:count]


def make_table(pairs, **columns):
    return pd.DataFrame({"source": pairs[:, 0], "target": pairs[:, 1], **columns})


def get_indices(graph, ids):
    return np.searchsorted(graph.node_ids, ids)


def test_node_labels(rng):
    columns = {"x": rng.normal(size=2000), "label": rng.integers(2, size=2000)}
    nodes = pd.DataFrame({"id": range(2000), **columns})
    graph = ks.io.from_dataframes(make_table(sample_pairs(rng, 2000, 4000)), nodes)
    train, _, test = ks.split_nodes(graph, test=0.3)
    assert_chance_auc("node", train, test)


def test_node_ids_correlated_with_class(rng):
    labels = rng.integers(2, size=2000)
    ids = rng.permutation(2000) + 10**6 * labels
    nodes = pd.DataFrame({"id": range(2000), "facebook_id": ids, "label": labels})
    graph = ks.io.from_dataframes(make_table(sample_pairs(rng, 2000, 4000)), nodes)
    train, _, test = ks.split_nodes(graph, test=0.3)
    assert_chance_auc("node", train, test)


def test_edge_column_named_label(rng):
    pairs, labels = sample_pairs(rng, 3000, 2000), rng.integers(2, size=2000)
    graph = ks.io.from_dataframes(make_table(pairs, label=labels))
    train, test = (
        graph.with_pairs(get_indices(graph, pairs[rows]), labels[rows], hide_edges=False)
        for rows in (slice(1400), slice(1400, None))
    )
    assert_chance_auc("pair", train, test)


@pytest.mark.parametrize("timed", [False, True])
def test_edges_read_with_edge_label(rng, timed):
    table = make_table(sample_pairs(rng, 1000, 2000), fraud=rng.integers(2, size=2000))
    if timed:  # earlier labels are an input
        table["timestamp"] = rng.integers(500, size=2000)
        graph = ks.io.from_dataframes(table, edge_label="fraud", edge_features="fraud")
    else:  # each edge is listed in both directions
        reverse = table.rename(columns={"source": "target", "target": "source"})
        graph = ks.io.from_dataframes(pd.concat([table, reverse]), edge_label="fraud")
    train, _, test = ks.split_links(graph, test=0.3)
    if timed:
        train, test = (ks.data.NeighborLoader(part, [-1], 700) for part in (train, test))
    assert_chance_auc("pair", train, test, epochs=15)


def test_random_links(rng):
    graph = ks.Graph(rng.normal(size=(500, 8)), *sample_pairs(rng, 500, 2500).T).to_undirected()
    train, _, test = ks.split_links(graph, test=0.2)
    assert_chance_auc("pair", ks.data.LinkLoader(train), test, epochs=8)


@pytest.mark.parametrize("variant", ["undirected", "directed", "shuffled", "categories"])
def test_unbalanced_bipartite_links(rng, variant):
    users, items = np.divmod(rng.choice(60 * 1440, 3000, replace=False), 1440)
    is_item, indices = np.arange(1500) >= 60, np.arange(1500)
    if variant == "shuffled":
        indices = rng.permutation(1500)
        is_item[indices] = is_item.copy()
    graph = ks.Graph(np.eye(2)[is_item * 1], indices[users], indices[60 + items])
    if variant == "categories":
        graph = graph.replace(node_categories=is_item * 1)
    train, _, test = ks.split_links(
        graph if variant == "directed" else graph.to_undirected(), test=0.2
    )
    assert_chance_auc("pair", ks.data.LinkLoader(train), test, epochs=4)


def test_timed_links_with_later_node_activity(rng):
    pairs, times = sample_pairs(rng, 12_000, 1500), np.arange(1500) * 2
    loops = pairs.ravel()[:, None].repeat(2, axis=1)
    senders, receivers = np.concatenate([pairs, loops]).T
    edge_times = np.concatenate([times, times.repeat(2) + 1])
    graph = ks.Graph(np.ones(12_000), senders, receivers, edge_times=edge_times).to_undirected()
    train, _, test = ks.split_links(graph, test=0.3)
    assert_chance_auc("pair", ks.data.LinkLoader(train), test, epochs=4)


def test_timed_pairs_with_later_reverse_edges(rng):
    pairs, answered = np.arange(3000).reshape(-1, 2), rng.integers(2, size=1500)
    messages = make_table(pairs, timestamp=1)
    answers = make_table(pairs[answered == 1, ::-1], timestamp=100)
    graph = ks.io.from_dataframes(pd.concat([messages, answers]))
    parts = (
        graph.with_pairs(pairs[rows], answered[rows], times=[50] * 750, hide_edges=False)
        for rows in (slice(750), slice(750, None))
    )
    assert_chance_auc("pair", *(ks.data.NeighborLoader(part, [-1], 750) for part in parts))


def test_timed_pairs_with_hide_edges(rng):
    """Removing a later pair's edge for all pairs would leak that the later pair exists."""
    pairs, repeats = np.arange(3000).reshape(-1, 2), rng.integers(2, size=1500)
    graph = ks.Graph(np.ones(3001), *pairs.T, edge_times=np.ones(1500)).to_undirected()

    def make_loader(rows):
        early = np.column_stack([pairs[rows, 0], np.full(750, 3000)])
        late = pairs[rows][repeats[rows] == 1]
        labels = np.concatenate([repeats[rows], np.full(len(late), np.nan)])
        times = np.repeat([50, 100], [750, len(late)])
        part = graph.with_pairs(np.concatenate([early, late]), labels, times=times, hide_edges=True)
        return ks.data.NeighborLoader(part, [-1], 1500)

    assert_chance_auc("pair", make_loader(slice(750)), make_loader(slice(750, None)))


def test_validation_split_with_both_pair_directions(rng):
    pairs, labels = sample_pairs(rng, 1500, 1500), rng.integers(2, size=1500)
    graph = ks.Graph(rng.normal(size=(1500, 64)), *pairs.T).to_undirected()
    both_directions = np.concatenate([pairs, pairs[:, ::-1]])
    graph = graph.with_pairs(both_directions, np.tile(labels, 2), hide_edges=False)
    history = make_model("pair").fit(graph, validation_split=0.35, epochs=40, verbose=0).history
    assert history["auc"][-1] > 0.95
    assert history["val_auc"][-1] == pytest.approx(0.5, abs=TOLERANCE)


def test_tf_dataset_stream(rng):
    graphs = ks.GraphDataset(
        ks.Graph(rng.normal(size=(3, 4)), [0, 1], [1, 2], graph_label=rng.integers(2))
        for _ in range(1200)
    )
    train, test = (
        ks.data.to_tf_dataset(part, 200).prefetch(2) for part in (graphs[:600], graphs[600:])
    )
    assert_chance_auc("graph", train, test, epochs=15)
