import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from tests.io.graphs import get_edge_list, random_graphs

pytestmark = pytest.mark.any_backend


@given(
    random_graphs(parallel_edges=False),
    st.sampled_from(["coo", "csr", "csc", "lil", "dok", "dia", "array"]),
)
def test_round_trip(graph, matrix_format):
    entries = (graph.edge_weights, (graph.senders, graph.receivers))
    matrix = scipy.sparse.coo_matrix(entries, [graph.num_nodes] * 2).asformat(matrix_format)
    restored = ks.io.from_scipy(matrix, graph.nodes, node_ids=graph.node_ids)
    assert get_edge_list(restored, "edge_weights") == get_edge_list(graph, "edge_weights")
    np.testing.assert_array_equal(restored.nodes, graph.nodes)


def test_sums_duplicate_entries_and_drops_zeros():
    matrix = scipy.sparse.csr_array(([0.5, 0.5, 0], [1, 1, 0], [0, 2, 3]), (2, 2))
    graph = ks.io.from_scipy(matrix)
    assert (get_edge_list(graph), graph.edge_weights, matrix.nnz) == ([(0, 1)], None, 3)
    assert graph.nodes.tolist() == [[1], [1]]
    assert get_edge_list(ks.io.from_scipy(matrix, directed=False)) == [(0, 1), (1, 0)]


def test_dataframe_features_and_string_labels():
    reference = ks.io.from_scipy(np.eye(2), pd.DataFrame({"c": ["x", "y"]}), node_labels=["b", "a"])
    graph = ks.io.from_scipy([[0]], pd.DataFrame({"c": ["y"]}), node_labels=["b"], like=reference)
    assert (graph.nodes.tolist(), graph.node_labels.tolist()) == ([[0, 1]], [1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"adjacency": np.ones((2, 5))}, "square"),
        ({"adjacency": [[np.nan]]}, "`adjacency.data` must be finite"),
        ({"adjacency": np.eye(2), "nodes": np.eye(3)}, "one row per row of `adjacency`"),
        ({"adjacency": np.eye(2), "node_labels": [1]}, "`node_labels` must have 2 rows"),
    ],
)
def test_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ks.io.from_scipy(**arguments)
