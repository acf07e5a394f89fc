"""Hypothesis strategies for round-trip tests, and comparisons that ignore edge order."""

import numpy as np
from hypothesis import strategies as st

import keras_sinc as ks

NUMBERS = st.floats(-1e6, 1e6, width=32)
STRINGS = st.sampled_from(
    ["007", "7", "NA", "nan", "a b", "é", "x,y", 'say "x"', "1e3", "-0", "#1"]
)


@st.composite
def random_graphs(draw, ids=STRINGS, parallel_edges=True):
    node_ids = draw(st.lists(ids, min_size=1, max_size=5, unique=True))
    node_count = len(node_ids)
    node = st.integers(0, node_count - 1)
    endpoints = draw(
        st.lists(st.tuples(node, node), min_size=1, max_size=8, unique=not parallel_edges)
    )

    def draw_rows(count, cell=NUMBERS):
        return draw(st.lists(cell, min_size=count, max_size=count))

    return ks.Graph(
        draw_rows(node_count, st.tuples(NUMBERS, NUMBERS)),
        *zip(*endpoints, strict=True),
        edges=draw_rows(len(endpoints)),
        edge_weights=draw_rows(len(endpoints), st.sampled_from([0.5, 2.0, -3.0])),
        edge_types=draw_rows(len(endpoints), st.integers(0, 1)),
        node_labels=[1, *draw_rows(node_count - 1, st.sampled_from([0, 1, np.nan]))],
        node_ids=node_ids,
        feature_names=["p", "q"],
        edge_feature_names=["length"],
        edge_type_names=["likes", "knows"],
        class_names=["yes", "no"],
    )


def get_edge_list(graph, *fields):
    """Return sorted `(sender id, receiver id, *fields)` tuples."""
    ids = np.arange(graph.num_nodes) if graph.node_ids is None else graph.node_ids
    columns = [ids[graph.senders], ids[graph.receivers], *(getattr(graph, f) for f in fields)]
    return sorted(zip(*(column.tolist() for column in columns), strict=True), key=repr)


def assert_graphs_equal(actual, expected):
    fields = [
        name
        for name in ("edges", "edge_weights", "edge_types")
        if getattr(expected, name) is not None
    ]
    assert get_edge_list(actual, *fields) == get_edge_list(expected, *fields)
    for name in ("nodes", "node_labels", "node_ids"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    for name in ("feature_names", "edge_feature_names", "edge_type_names", "class_names"):
        assert getattr(actual, name) == getattr(expected, name)


def to_tables(graph):
    """Convert a graph from `random_graphs` to the columns of an edge and a node table."""
    edges = {
        "length": graph.edges[:, 0].tolist(),
        "target": graph.node_ids[graph.receivers],
        "source": graph.node_ids[graph.senders],
        "weight": graph.edge_weights,
        "edge_type": [graph.edge_type_names[i] for i in graph.edge_types],
    }
    nodes = {
        "label": [None if np.isnan(y) else graph.class_names[int(y)] for y in graph.node_labels],
        "q": graph.nodes[:, 1].tolist(),
        "p": graph.nodes[:, 0].tolist(),
        "id": graph.node_ids,
    }
    return edges, nodes
