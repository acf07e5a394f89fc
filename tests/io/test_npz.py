import numpy as np
import pytest

import keras_sinc as ks

pytestmark = pytest.mark.any_backend

EDGE_LAYOUT = {
    "node_features": np.eye(3),
    "edges": np.array([[0, 1], [1, 2]]),
    "node_labels": np.array([5, 2, 5]),
    "train_masks": np.array([[1, 0, 0], [0, 1, 1]], bool),
    "test_masks": np.array([[0, 1, 1], [1, 0, 0]]),
}
CSR_LAYOUT = {
    "adj_data": [1.0, 2.5],
    "adj_indices": [1, 0],
    "adj_indptr": [0, 1, 1, 2],
    "adj_shape": [3, 3],
    "attr_data": [4.0],
    "attr_indices": [1],
    "attr_indptr": [0, 0, 1, 1],
    "attr_shape": [3, 2],
    "labels": [2, 0, 2],
    "class_names": ["x", "y", "z"],
    "node_names": ["a", "b", "c"],
}


class FailsOnUnpickle:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.fixture
def read(tmp_path):
    def read_arrays(arrays, **arguments):
        np.savez(tmp_path / "graph.npz", **{k: v for k, v in arrays.items() if v is not None})
        return ks.io.read_npz(tmp_path / "graph.npz", **arguments)

    return read_arrays


def test_edge_list_layout(read):
    graph = read(EDGE_LAYOUT)
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0, 1, 1, 2], [1, 2, 0, 1])
    assert (graph.node_labels.tolist(), graph.class_names) == ([1, 0, 1], ("2", "5"))
    assert [{k: v.tolist() for k, v in split.items()} for split in graph.splits] == [
        {"train": [0], "test": [1, 2]},
        {"train": [1, 2], "test": [0]},
    ]
    assert read(EDGE_LAYOUT, directed=True).num_edges == 2
    assert (
        read(EDGE_LAYOUT | {"node_labels": [5, 5, 5]}, like=graph).node_labels.tolist() == [1] * 3
    )


def test_csr_layout(read):
    graph = read(CSR_LAYOUT, directed=True)
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0, 2], [1, 0])
    assert graph.edge_weights.tolist() == [1, 2.5]
    assert graph.nodes.tolist() == [[0, 0], [0, 4], [0, 0]]
    assert (graph.node_labels.tolist(), graph.class_names) == ([2, 0, 2], ("x", "y", "z"))
    assert graph.node_ids.tolist() == ["a", "b", "c"]


def test_csr_layout_defaults_to_undirected_without_self_loops(read):
    arrays = CSR_LAYOUT | {"adj_indices": [1, 2]}
    graph = read(arrays)
    assert (graph.senders.tolist(), graph.receivers.tolist()) == ([0, 1], [1, 0])
    assert graph.edge_weights is None
    assert read(arrays, like=read(arrays, directed=True)).receivers.tolist() == [1, 2]


def test_integer_regression_targets(read):
    graph = read(EDGE_LAYOUT, regression=True)
    assert (graph.node_labels.tolist(), graph.class_names) == ([5, 2, 5], None)
    assert read(EDGE_LAYOUT, like=graph).node_labels.tolist() == [5, 2, 5]


def test_missing_and_continuous_labels(read):
    labels = read(EDGE_LAYOUT | {"node_labels": [3, np.nan, 1]}).node_labels
    np.testing.assert_array_equal(labels, [1, np.nan, 0])
    assert read(EDGE_LAYOUT | {"node_labels": [3, 0.5, 1]}).node_labels.tolist() == [3, 0.5, 1]


def test_never_unpickles(read):
    pickled = np.array([FailsOnUnpickle()] * 3)
    assert read(CSR_LAYOUT | {"node_names": pickled, "metadata": pickled}).node_ids is None
    with pytest.raises(ValueError, match="`labels` is not a plain array"):
        read(CSR_LAYOUT | {"labels": pickled})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (EDGE_LAYOUT | {"edges": None}, "`edges` is missing"),
        (EDGE_LAYOUT | {"edges": [[0, 3]]}, "`edges` must be below 3"),
        (EDGE_LAYOUT | {"edges": [[0, 1, 2], [1, 2, 0]]}, r"shape \(E, 2\)"),
        (EDGE_LAYOUT | {"node_labels": [0, -1, 1]}, "negative class.*Received: -1"),
        (EDGE_LAYOUT | {"test_masks": [[0, 1, 1]]}, "as many splits"),
        (CSR_LAYOUT | {"adj_indices": [1, 9]}, "not a valid CSR matrix"),
        (CSR_LAYOUT | {"attr_shape": [3, 10**10]}, "the limit"),
    ],
)
def test_invalid_array_error_names_file(read, arrays, message):
    with pytest.raises(ValueError, match=f"graph.npz.*{message}"):
        read(arrays)


def test_rejects_non_npz_file(tmp_path):
    (tmp_path / "page.npz").write_text("<html>")
    with pytest.raises(ValueError, match=r"not a complete \.npz"):
        ks.io.read_npz(tmp_path / "page.npz")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("minesweeper", (10000, 78804, 2, 10)),
        ("chameleon_filtered", (890, 17708, 5, 10)),
        ("cora_planetoid", (2708, 10556, 7, 1)),
        ("cora", (2708, 10556, 7, 0)),
    ],
)
def test_published_graph_sizes(real_data, name, counts):
    graph = ks.io.read_npz(real_data / "npz" / f"{name}.npz")
    splits = len(graph.splits or [])
    assert (graph.num_nodes, graph.num_edges, len(graph.class_names), splits) == counts
