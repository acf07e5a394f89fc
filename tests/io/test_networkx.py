import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from tests.io.graphs import STRINGS, assert_graphs_equal, get_edge_list, random_graphs

pytestmark = pytest.mark.any_backend

IDS = STRINGS | st.integers(-3, 3) | st.tuples(st.integers(0, 2), STRINGS) | st.frozensets(STRINGS)


@given(random_graphs(IDS))
def test_round_trip(graph):
    assert_graphs_equal(ks.io.from_networkx(ks.io.to_networkx(graph), like=graph), graph)


@given(
    st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 3)), min_size=1),
)
def test_round_trip_for_each_graph_class(graph_class, edges):
    source = graph_class()
    source.add_weighted_edges_from(edges)
    graph = ks.io.from_networkx(source)
    assert get_edge_list(graph, "edge_weights") == sorted(source.to_directed().edges(data="weight"))
    restored = ks.io.to_networkx(graph, directed=source.is_directed())
    assert nx.utils.graphs_equal(graph_class(restored), source)


def test_attribute_encoding():
    source = nx.Graph()
    source.add_node((0, 1), club="b", colour="red", at=np.array([1, 2]))
    source.add_node("x", colour="blue", at=(3, 4))
    source.add_edge((0, 1), "x", weight=3, road=True)
    source.add_edge("x", "x", road=False)
    graph = ks.io.from_networkx(source, label="club")
    assert graph.node_ids.tolist() == [(0, 1), "x"]
    assert graph.feature_names == ("colour=blue", "colour=red", "at[0]", "at[1]")
    assert graph.nodes.tolist() == [[0, 1, 1, 2], [1, 0, 3, 4]]
    np.testing.assert_array_equal(graph.node_labels, [0, np.nan])
    assert (graph.edge_weights.tolist(), graph.edges.tolist()) == ([3, 1, 3], [[1], [0], [1]])
    del source.nodes[0, 1]["at"]
    with pytest.raises(ValueError, match=r"'at' at node \(0, 1\).*an empty cell"):
        ks.io.from_networkx(source)


def test_round_trip_preserves_optional_fields():
    graph = ks.Graph(
        np.eye(3),
        [0],
        [2],
        node_categories=[4, 0, 4],
        edge_times=np.array(["2024-01-31"], "datetime64[s]"),
        graph_features=[1, 2],
        graph_label=0.5,
        node_ids=["a", "b", "c"],
        splits=[{"train": [2], "test": [1, 0]}],
    )
    restored = ks.io.from_networkx(ks.io.to_networkx(graph))
    for name in ("nodes", "node_categories", "edge_times", "graph_features", "graph_label"):
        np.testing.assert_array_equal(getattr(restored, name), getattr(graph, name))
    assert restored.splits[0]["test"].tolist() == [1, 0]


def test_graph_list_shares_categories_and_classes():
    first, second = nx.path_graph(2), nx.empty_graph(1)
    for source, element, label in ((first, "O", "toxic"), (second, "C", "safe")):
        nx.set_node_attributes(source, element, "element")
        nx.set_edge_attributes(source, 1.5, "order")
        source.graph["y"] = label
    dataset = ks.io.from_networkx([first, second], graph_label="y")
    assert dataset.fields["nodes"].tolist() == [[0, 1], [0, 1], [1, 0]]
    assert (dataset.fields["graph_label"].tolist(), dataset.class_names) == (
        [1, 0],
        ("safe", "toxic"),
    )
    assert ks.io.from_networkx(second, like=dataset).edges.shape == (0, 1)


def test_rejects_invalid_arguments():
    invalid = nx.Graph([(1, 0, {"km": 2}), (0, "x", {"km": "far"})])
    with pytest.raises(ValueError, match=r"'km' at edge \(0, 'x'\).*Received: 'far'"):
        ks.io.from_networkx([nx.Graph([(0, 1, {"km": 1})]), invalid])
    with pytest.raises(TypeError, match="must be a networkx graph"):
        ks.io.from_networkx(np.eye(2))
    with pytest.raises(ValueError, match="no nodes"):
        ks.io.from_networkx(nx.Graph())
    graph = ks.Graph([1, 2], [0, 1], [1, 0], edge_weights=[1, 2])
    with pytest.raises(ValueError, match="requires a reverse edge with equal fields"):
        ks.io.to_networkx(graph, directed=False)
    with pytest.raises(ValueError, match="duplicate ids"):
        ks.io.to_networkx(graph.replace(node_ids=["a", "a"]))
    with pytest.raises(ValueError, match="the attribute 'label'"):
        ks.io.to_networkx(graph.replace(feature_names=["label"], node_labels=[0, 1]))


@pytest.mark.parametrize("node_count", [6, 34])
def test_ignores_default_gexf_label(node_count, tmp_path):
    nx.write_gexf(
        nx.karate_club_graph().subgraph([*range(node_count - 1), 33]), tmp_path / "club.gexf"
    )
    source = nx.read_gexf(tmp_path / "club.gexf")
    graph = ks.io.from_networkx(source, label="club")
    assert (graph.class_names, graph.feature_names) == (("Mr. Hi", "Officer"), ("constant",))
    assert graph.edges is None
    assert ks.io.from_networkx(source).node_labels is None


def test_edge_attribute_as_label():
    source = nx.Graph([(0, 1, {"sign": "+"}), (1, 2, {"sign": "-"})])
    graph = ks.io.from_networkx(source, edge_label="sign")
    assert (graph.pairs.tolist(), graph.pair_labels.tolist()) == ([[0, 1], [1, 2]], [0, 1])
    assert (graph.num_edges, graph.edges) == (4, None)
