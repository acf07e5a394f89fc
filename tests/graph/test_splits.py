import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from keras_sinc.graph.node_groups import compute_node_groups
from tests import helpers

pytestmark = pytest.mark.any_backend


def as_set(pairs, symmetric=False):
    pair_set = set(map(tuple, np.asarray(pairs).tolist()))
    return pair_set | {pair[::-1] for pair in pair_set} if symmetric else pair_set


def get_edge_set(graph):
    return as_set(np.c_[graph.senders, graph.receivers])


def test_split_nodes_and_split_graphs_are_stratified_and_seeded():
    labels = np.r_[np.zeros(80), np.ones(20), np.full(7, np.nan)]
    graph = ks.Graph(np.ones(107), [], [], node_labels=labels)
    parts = [part.targets for part in ks.split_nodes(graph, 0.2, 0.1)]
    assert sorted(np.concatenate(parts)) == list(range(100))
    assert [(len(part), labels[part].sum()) for part in parts] == [(70, 14), (20, 4), (10, 2)]
    repeated, other = (ks.split_nodes(graph, 0.2, 0.1, seed=seed)[2].targets for seed in (0, 1))
    assert repeated.tolist() == parts[2].tolist() != other.tolist()

    graphs = [ks.Graph([i], [], [], graph_label=label) for i, label in enumerate(labels)]
    actual = [part.fields["nodes"].ravel().tolist() for part in ks.split_graphs(graphs, 0.2, 0.1)]
    assert actual == [part.tolist() for part in parts]
    with pytest.raises(ValueError, match="would be empty"):
        ks.split_graphs(graphs[:3])


@given(seed=st.integers(0, 10**6), directed=st.booleans())
def test_split_links_removes_both_directions_of_held_out_links(seed, directed):
    graph = helpers.make_irregular_graph(seed)
    graph = graph if directed else graph.to_undirected()
    train, val, test = ks.split_links(graph, 0.2, 0.2, negatives=2, seed=seed)
    pairs, labels = np.vstack([val.pairs, test.pairs]), np.r_[val.pair_labels, test.pair_labels]
    held_out = as_set(pairs[labels == 1], symmetric=True)
    assert (
        get_edge_set(train)
        == get_edge_set(val)
        == get_edge_set(test)
        == get_edge_set(graph) - held_out
    )
    assert as_set(pairs[labels == 1]) <= get_edge_set(graph)
    assert not as_set(pairs[labels == 0]) & (get_edge_set(graph) | {(i, i) for i in range(24)})
    assert len(as_set(pairs)) == len(pairs) == 3 * labels.sum()


def test_link_loader_hides_positives_and_resamples_negatives():
    graph = helpers.make_irregular_graph().to_undirected()
    loader, negatives = ks.data.LinkLoader(graph, steps=3, seed=0), []
    for _ in range(2):
        positives, sampled = set(), set()
        for x, y in loader:
            batch = helpers.to_numpy(helpers.call_on_batch(lambda g: g, helpers.to_tensors(x)))
            hidden = as_set(x["pairs"][y == 1], symmetric=True)
            visible = as_set(np.c_[batch["senders"], batch["receivers"]]) - {(-1, -1)}
            assert visible == get_edge_set(graph) - hidden
            assert (y == 0).sum() == (y == 1).sum()
            positives, sampled = positives | hidden, sampled | as_set(x["pairs"][y == 0])
        assert positives == {(u, v) for u, v in get_edge_set(graph) if u != v}
        assert not sampled & get_edge_set(graph)
        negatives.append(sampled)
    assert negatives[0] != negatives[1]


def test_link_loader_rejects_complete_graph():
    complete = ks.Graph(np.ones(6), *np.nonzero(np.ones((6, 6))))
    with pytest.raises(ValueError, match="too few pairs"):
        ks.data.LinkLoader(complete)[0]


def make_timed_graph(seed, edge_count=200):
    rng = np.random.default_rng(seed)
    edges, times = rng.integers(40, size=(2, edge_count)), rng.integers(30, size=edge_count)
    return ks.Graph(np.ones(40), *edges, edge_times=times)


def as_events(pairs, times):
    return set(map(tuple, np.column_stack([pairs, times]).tolist()))


@given(seed=st.integers(0, 10**6), directed=st.booleans())
def test_split_links_is_chronological_with_edge_times(seed, directed):
    graph = make_timed_graph(seed) if directed else make_timed_graph(seed).to_undirected()
    train, val, test = ks.split_links(graph, 0.2, 0.2, seed=seed)
    assert train.edge_times.max() < val.pair_times.min()
    assert val.pair_times.max() < test.pair_times.min()
    events = as_events(np.c_[graph.senders, graph.receivers], graph.edge_times)
    for part in (val, test):
        assert part.num_edges == (graph.edge_times < part.pair_times.min()).sum()
        positive, negative = part.pair_labels == 1, part.pair_labels == 0
        assert as_events(part.pairs[positive], part.pair_times[positive]) <= events
        assert not as_events(part.pairs[negative], part.pair_times[negative]) & events
        np.testing.assert_array_equal(part.pairs[negative, 0], part.pairs[positive, 0])
        np.testing.assert_array_equal(part.pair_times[negative], part.pair_times[positive])


def test_timed_link_loader_includes_only_earlier_edges():
    times = np.arange(99)
    graph = ks.Graph(np.ones(100), times, times + 1, edge_times=times)  # edge i has time i
    positives = []
    for x, y in ks.data.LinkLoader(graph, seed=0):
        visible = helpers.to_numpy(
            helpers.call_on_batch(lambda g: g["senders"], helpers.to_tensors(x))
        )
        positives += x["pairs"][y == 1, 0].tolist()
        assert set(visible) - {-1} == set(range(x["pairs"][y == 1, 0].min()))
    assert sorted(positives) == list(range(min(positives), 99))
    assert min(positives) < 30


def test_timed_split_rejects_too_few_distinct_times():
    graph = make_timed_graph(0).replace(edge_times=np.ones(200))
    for function in (ks.split_links, ks.data.LinkLoader):
        with pytest.raises(ValueError, match=r"replace\(edge_times=None\)"):
            function(graph)


@given(seed=st.integers(0, 10**6))
def test_labelled_pairs_are_split_by_time_or_unordered_pair(seed):
    graph = make_timed_graph(seed)
    pairs, labels = np.c_[graph.senders, graph.receivers], np.r_[np.nan, np.arange(199) % 2]
    parts = ks.split_links(graph.with_pairs(pairs, labels, times=graph.edge_times), 0.2, 0.2)
    assert parts[0].pair_times.max() < parts[1].pair_times.min()
    assert parts[1].pair_times.max() < parts[2].pair_times.min()
    assert sum(len(part.pairs) for part in parts) == 199

    untimed = graph.replace(edge_times=None).with_pairs(pairs, labels, hide_edges=False)
    train, val, test = (as_set(p.pairs, symmetric=True) for p in ks.split_links(untimed, 0.2, 0.2))
    assert train | val | test == as_set(pairs[1:], symmetric=True)
    assert not (train & val or train & test or val & test)


@given(seed=st.integers(0, 10**6), use_categories=st.booleans())
def test_negatives_match_node_groups_of_positives(seed, use_categories):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat([0, 1, 2], [6, 40, 40]))
    if not use_categories:
        groups = np.minimum(groups, 1)
    users, others = np.flatnonzero(groups == 0), np.flatnonzero(groups > 0)
    adjacency = np.zeros((86, 86))
    adjacency[np.resize(users, 70), others[:70]] = 1  # six stars, and ten isolated nodes
    graph = ks.io.from_scipy(adjacency + adjacency.T)
    graph = graph.replace(node_categories=groups if use_categories else None)
    _, val, test = ks.split_links(graph, 0.2, 0.2, seed=seed)
    x, y = ks.data.LinkLoader(graph, seed=seed)[0]
    for pairs, labels in [
        (val.pairs, val.pair_labels),
        (test.pairs, test.pair_labels),
        (x["pairs"], y),
    ]:
        positives, negatives = (np.sort(groups[pairs[labels == label]], 1) for label in (1, 0))
        np.testing.assert_array_equal(negatives, positives)


def test_odd_cycle_in_last_edges_makes_graph_non_bipartite():
    senders, receivers = np.divmod(np.arange(36), 6)
    graph = ks.Graph(np.ones(12), senders, receivers + 6)
    assert compute_node_groups(graph).tolist() == [0] * 6 + [1] * 6
    graph = graph.replace(senders=[*graph.senders, 0], receivers=[*graph.receivers, 1])
    assert not compute_node_groups(graph).any()


@pytest.mark.parametrize("seed", range(4))
def test_groups_stay_in_one_split_and_a_dominant_group_trains(seed):
    groups = np.array(["large"] * 100 + [f"g{i // 2}" for i in range(100)])
    graphs = [ks.Graph([[i]], [], [], graph_label=np.nan if i == 0 else 1.0) for i in range(200)]
    parts = ks.split_graphs(graphs, groups=groups, seed=seed)
    indices = [part.fields["nodes"].ravel().astype(int) for part in parts]
    assert sorted(np.concatenate(indices)) == list(range(1, 200))
    assert sum(len(set(groups[rows])) for rows in indices) == 51
    assert "large" in groups[indices[0]]
    assert [len(part) for part in parts[1:]] == [20, 20]
    other = ks.split_graphs(graphs, groups=groups, seed=seed + 1)[2]
    assert set(other.fields["nodes"].ravel()) != set(indices[2])


@pytest.mark.parametrize(
    ("groups", "message"),
    [([0, 1] * 5, "3 distinct"), ([0, 1, 2], "`groups`"), ([*range(9), None], "row 9")],
)
def test_invalid_groups_are_rejected(groups, message):
    with pytest.raises(ValueError, match=message):
        ks.split_graphs([ks.Graph([[1]], [], [])] * 10, groups=groups)
