import numpy as np
import pytest

import keras_sinc as ks
from tests.hetero_data import make_citation_graph, make_shop_graph

pytestmark = pytest.mark.any_backend
NODES = {"b": ks.NodeSet([[1, 2], [3, 4]], labels=[0, 1]), "a": ks.NodeSet([5], ids=["x"])}


def test_to_homogeneous_gives_each_set_its_columns():
    edges = {"r": ks.EdgeSet("a", "b", [0], [1], features=[7], weights=[0.5])}
    graph = ks.HeteroGraph(NODES, edges).with_targets([1]).to_undirected().to_undirected()
    merged = graph.to_homogeneous()
    assert merged.nodes.tolist() == [[5, 0, 0], [0, 1, 2], [0, 3, 4]]
    assert merged.node_ids.tolist() == [("a", "x"), ("b", 0), ("b", 1)]
    assert (merged.senders.tolist(), merged.receivers.tolist()) == ([0, 2], [2, 0])
    assert (merged.edges.tolist(), merged.edge_weights.tolist()) == ([[7, 0], [0, 7]], [0.5, 0.5])
    assert (merged.edge_type_names, merged.targets.tolist()) == (("r", "r_reverse"), [2])
    np.testing.assert_equal(merged.node_labels, [np.nan, 0, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ks.NodeSet(), "`features`, `ids` or `count`"),
        (lambda: ks.NodeSet(np.eye(2), count=3), "`features`"),
        (lambda: ks.HeteroGraph(NODES, {"r": ks.EdgeSet("a", "c", [], [])}), r"\['r'\].target"),
        (lambda: ks.HeteroGraph(NODES, {"r": ks.EdgeSet("a", "b", [1], [1])}), "senders.*below 1"),
        (lambda: ks.HeteroGraph({"a": np.eye(2)}, {}), "`NodeSet`s"),
        (lambda: make_shop_graph().with_pairs([[0, 40]]), r"pairs\[:, 1\].*below 40"),
        (lambda: ks.GraphDataset([make_shop_graph(), make_citation_graph()]), "their sets"),
        (lambda: ks.split_links(make_citation_graph()), "`edge_set`"),
        (lambda: ks.split_links(make_citation_graph(is_timed=True), edge_set="hosts"), "`times`"),
    ],
)
def test_invalid_input_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_timed_split_hides_later_edges_of_both_directions():
    _, val, test = ks.split_links(make_shop_graph(is_timed=True), val=0.2, test=0.2)
    assert [x.times.max() + 1 for x in test.edge_sets.values()] == [test.pair_times.min()] * 2
    assert val.pair_times.max() < test.pair_times.min()
    assert test.pairs[:, 1].max() < 40 <= test.pairs[:, 0].max()


def test_edge_labels_become_pairs():
    edges = make_shop_graph().edge_sets["buys"]
    labelled = ks.EdgeSet("user", "item", edges.senders, edges.receivers, labels=edges.receivers)
    parts = ks.split_links(ks.HeteroGraph(make_shop_graph().node_sets, {"buys": labelled}))
    assert [len(part.pairs) for part in parts] == [306, 18, 36]
    assert all((part.pairs[:, 1] == part.pair_labels).all() for part in parts)
