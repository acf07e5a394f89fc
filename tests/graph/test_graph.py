import numpy as np
import pytest
import scipy.sparse

import keras_sinc as ks

pytestmark = pytest.mark.any_backend

ARGUMENTS = {"nodes": np.arange(8.0).reshape(4, 2), "senders": [0, 1, 3], "receivers": [1, 0, 2]}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("senders", [0, 1, 4], r"below 4.*senders\[2\]=4"),
        ("receivers", [0, -1, 2], "negative"),
        ("senders", [0, 1.5, 2], "integers"),
        ("senders", [0, np.nan, 2], "integers"),
        ("senders", [0, 2**32, 2], "int32"),
        ("senders", [0, 2**70, 2], "int32"),
        ("senders", [0, 1], "equal lengths. Received: 2 and 3"),
        ("senders", [True, False, True], "dtype bool"),
        ("senders", [[0, 1, 2]], "1-dimensional"),
        ("senders", None, "numbers"),
        ("nodes", [[1.0], [np.nan], [1], [1]], r"nodes\[1, 0\]=nan"),
        ("nodes", [[1e39], [1], [1], [1]], "finite in float32"),
        ("nodes", [["a"], ["b"], ["c"], ["d"]], "numbers"),
        ("nodes", [[1, 2], [3], [4], [5]], "rectangular"),
        ("nodes", np.zeros((0, 2)), "at least one node"),
        ("nodes", np.zeros((4, 2, 2)), "shape"),
        ("nodes", np.ma.masked_equal([1, 2, 3, 4], 2), "masked"),
        ("edges", np.ones((2, 5)), "one row per edge"),
        ("edge_weights", [1, np.inf, 1], "finite"),
        ("edge_types", [0, 0.5, 1], "integers"),
        ("edge_times", [0, np.nan, 1], "finite"),
        ("node_categories", [0, 1, -1, 0], "negative"),
        ("node_labels", [0, 1], "one row per node"),
        ("node_labels", {"a": [0, 1, np.inf, 0]}, "finite"),
        ("graph_label", "toxic", "numbers"),
        ("graph_features", [[1, 2]], "1-dimensional"),
        ("node_ids", ["a"], "one row per node"),
        ("splits", {"train": [0]}, "list of dicts"),
        ("splits", [{"train": [7]}], "below 4"),
        ("feature_names", ["only"], "2 columns. Received: 1"),
    ],
)
def test_invalid_argument_is_named_in_error(name, value, message):
    with pytest.raises((ValueError, TypeError), match=message) as exc_info:
        ks.Graph(**ARGUMENTS | {name: value})
    assert name in str(exc_info.value)


def test_fields_are_cast_without_losing_precision():
    graph = ks.Graph(
        scipy.sparse.csr_matrix(ARGUMENTS["nodes"]),
        np.array([0.0, 1, 3]),
        np.array([1, 0, 2], np.uint8),
        node_categories=[257, 0, 1, 2**24 + 1],
        edge_times=[1.8e9, 1.8e9 + 30, 0],
    )
    np.testing.assert_array_equal(graph.nodes, ARGUMENTS["nodes"].astype("f4"), strict=True)
    np.testing.assert_array_equal(graph.senders, np.int32([0, 1, 3]), strict=True)
    assert graph.node_categories.tolist() == [257, 0, 1, 2**24 + 1]
    assert graph.edge_times[1] - graph.edge_times[0] == 30
    assert (graph.num_nodes, graph.num_edges) == (4, 3)


def test_graph_is_immutable():
    nodes = np.ones((2, 1), np.float32)
    view = nodes[:]
    view.flags.writeable = False
    graphs = [ks.Graph(nodes, [], []), ks.Graph(view, [], [])]
    nodes[0] = 5
    assert [graph.nodes[0, 0] for graph in graphs] == [1, 1]
    with pytest.raises(ValueError, match="read-only"):
        graphs[0].nodes[0] = 2
    with pytest.raises(AttributeError):
        graphs[0].nodes = nodes


def test_node_ids_preserve_types():
    ids = [1, "1", (2, 3), None]
    assert ks.Graph(**ARGUMENTS, node_ids=ids).node_ids.tolist() == ids


def test_with_targets_preserves_order_and_returns_copy():
    graph = ks.Graph(**ARGUMENTS)
    assert graph.with_targets([3, 0]).targets.tolist() == [3, 0]
    assert graph.with_targets([False, True, False, True]).targets.tolist() == [1, 3]
    assert graph.with_targets([1, 0], weights=[2, 3]).with_targets([2]).target_weights is None
    assert graph.targets is None


@pytest.mark.parametrize(
    ("nodes", "weights", "message"),
    [
        ([0, 1, 1, 0], None, r"astype\(bool\)"),
        ([2, 2], None, "repeat"),
        ([4], None, "below 4"),
        ([True, False], None, "one row per"),
        ([], None, "at least one target"),
        ([0, 2], [1], "`weights` must have one row per target"),
        ([0, 2], [1, -1], "`weights` must not be negative"),
    ],
)
def test_with_targets_rejects_invalid_arguments(nodes, weights, message):
    with pytest.raises(ValueError, match=message):
        ks.Graph(**ARGUMENTS).with_targets(nodes, weights=weights)


def test_with_pairs_requires_hide_edges_for_existing_edge():
    graph = ks.Graph(**ARGUMENTS, edges=[10, 20, 30])
    with pytest.raises(ValueError, match="hide_edges"):
        graph.with_pairs([[2, 3]])
    assert graph.with_pairs([[0, 3]]).num_edges == 3
    assert graph.with_pairs([[0, 1]], hide_edges=False).num_edges == 3
    hidden = graph.with_pairs([[0, 1]], [1], hide_edges=True)
    assert (hidden.senders.tolist(), hidden.edges.tolist()) == ([3], [[30]])


def test_to_undirected_adds_only_missing_edges():
    graph = ks.Graph(ARGUMENTS["nodes"], [0, 1, 3, 2], [1, 0, 2, 2], edge_weights=[1, 2, 3, 4])
    undirected = graph.to_undirected()
    assert undirected.senders.tolist() == [0, 1, 3, 2, 2]
    assert undirected.receivers.tolist() == [1, 0, 2, 2, 3]
    assert undirected.edge_weights.tolist() == [1, 2, 3, 4, 3]
    typed = graph.replace(edge_types=[0, 1, 0, 0]).to_undirected()
    assert typed.edge_types.tolist() == [0, 1, 0, 0, 0, 1, 0]


def test_replace_validates_and_preserves_other_fields():
    graph = ks.Graph(**ARGUMENTS, edge_weights=[1, 2, 3], feature_names=["a", "b"]).with_targets(
        [2]
    )
    changed = graph.replace(edge_weights=None, nodes=np.ones((4, 3)))
    assert (changed.edge_weights, changed.feature_names) == (None, None)
    assert changed.targets.tolist() == [2]
    with pytest.raises(ValueError, match="colour"):
        graph.replace(colour=1)
    with pytest.raises(ValueError, match="senders"):
        graph.replace(senders=[9, 9, 9])
    with pytest.raises(ValueError, match="targets"):
        graph.replace(nodes=np.ones((5, 2)))


@pytest.mark.parametrize("matrix_format", ["coo", "csr", "csc", "lil", "dok"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float64])
def test_sparse_features_equal_dense_features_across_chunks(matrix_format, dtype):
    expected = np.zeros((7, 100_000), dtype)
    expected[[0, 2, 3, 6], [5, 0, 99_999, 7]] = [1, 2, 3, 4]
    graph = ks.Graph(scipy.sparse.coo_array(expected).asformat(matrix_format), [], [])
    np.testing.assert_array_equal(graph.nodes, expected.astype(np.float32), strict=True)
    assert not graph.nodes.flags.writeable


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_sparse_features_must_be_finite(value):
    matrix = scipy.sparse.coo_array(([value], ([4], [9])), (5, 100_000))
    with pytest.raises(ValueError, match=r"finite.*nodes\[4, 9\]"):
        ks.Graph(matrix, [], [])
