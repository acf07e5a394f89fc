import warnings

import numpy as np
import pytest
import torch
from hypothesis import given

import keras_sinc as ks
from tests.io.graphs import random_graphs

with warnings.catch_warnings(action="ignore"):  # PyG emits deprecation warnings on import
    from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset, TemporalData

pytestmark = pytest.mark.any_backend

EDGE = torch.tensor([[0], [1]])


@given(random_graphs())
def test_round_trip(graph):
    keys = {"x": "nodes", "edge_attr": "edges", "edge_weight": "edge_weights", "y": "node_labels"}
    keys["edge_type"] = "edge_types"
    data = Data(
        edge_index=torch.tensor(np.stack([graph.senders, graph.receivers])).long(),
        **{key: torch.tensor(getattr(graph, name)) for key, name in keys.items()},
    )
    restored = ks.io.from_pyg(data, level="node")
    for name in (*keys.values(), "senders", "receivers"):
        np.testing.assert_array_equal(getattr(restored, name), getattr(graph, name))


def make_in_memory_dataset(items):
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(items)
    return dataset


@pytest.mark.parametrize("collect", [list, Batch.from_data_list, make_in_memory_dataset])
def test_graph_collections(collect):
    items = [
        Data(torch.ones(1, 2), EDGE[:, :0], y=torch.tensor([3])),
        Data(torch.zeros(2, 2), EDGE, y=torch.tensor([5])),
    ]
    dataset = ks.io.from_pyg(collect(items))
    assert dataset.fields["graph_label"].tolist() == [3, 5]
    assert (dataset[1].senders.tolist(), dataset[1].receivers.tolist()) == ([0], [1])


def test_masks_become_splits():
    masks = {"train_mask": torch.eye(3)[:, :2].bool(), "test_mask": torch.tensor([0, 0, 1])}
    graph = ks.io.from_pyg(Data(num_nodes=3, y=torch.arange(3), **masks))
    assert [{part: nodes.tolist() for part, nodes in s.items()} for s in graph.splits] == [
        {"train": [0], "test": [2]},
        {"train": [1], "test": [2]},
    ]
    assert (graph.nodes.tolist(), graph.node_labels.tolist()) == ([[1]] * 3, [0, 1, 2])


def test_sparse_and_bfloat16_tensors():
    x, pos = torch.eye(2).to_sparse(), torch.ones(2, 1, dtype=torch.bfloat16, requires_grad=True)
    graph = ks.io.from_pyg(Data(x, EDGE, pos=pos), features=["x", "pos"])
    assert graph.nodes.tolist() == [[1, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (HeteroData(), "at least one node"),
        (3, "must be PyG `Data`"),
        (Data(torch.eye(2), adj_t=torch.eye(2)), "`edge_index` is missing"),
        (Data(torch.eye(2), torch.zeros(3, 2)), r"shape \(2, E\)"),
        ([Data(torch.eye(2), EDGE), Data(torch.eye(2), EDGE + 1)], r"`data\[1\]`.*below 2"),
    ],
)
def test_rejects_invalid_data(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ks.io.from_pyg(data)


def test_temporal_data_has_timed_edges_and_labelled_pairs():
    columns = {"src": [0, 1], "dst": [2, 2], "t": [5, 7], "msg": [[0.5], [1.5]], "y": [1, 0]}
    graph = ks.io.from_pyg(TemporalData(**{k: torch.tensor(v) for k, v in columns.items()}))
    assert (
        graph.pairs.tolist() == np.c_[graph.senders, graph.receivers].tolist() == [[0, 2], [1, 2]]
    )
    assert graph.edge_times.tolist() == graph.pair_times.tolist() == [5, 7]
    assert (graph.edges.tolist(), graph.pair_labels.tolist()) == ([[0.5], [1.5]], [1, 0])


@pytest.mark.parametrize(
    ("attributes", "pairs"),
    [
        ({"y": [1, 0]}, [[0, 1], [1, 2]]),
        ({"edge_label": [1, 0]}, [[0, 1], [1, 2]]),
        ({"edge_label": [1, 0], "edge_label_index": [[3, 0], [1, 2]]}, [[3, 1], [0, 2]]),
        (
            {"pos_edge_label_index": [[3], [1]], "neg_edge_label_index": [[0], [2]]},
            [[3, 1], [0, 2]],
        ),
    ],
)
def test_edge_labels_become_pairs(attributes, pairs):
    tensors = {name: torch.tensor(values) for name, values in attributes.items()}
    graph = ks.io.from_pyg(Data(torch.eye(4), torch.tensor([[0, 1], [1, 2]]), **tensors))
    assert (graph.pairs.tolist(), graph.pair_labels.tolist()) == (pairs, [1, 0])
    assert (graph.num_edges, graph.graph_label, graph.node_labels) == (2, None, None)


def test_integer_features_are_categories():
    first = Data(torch.tensor([[6, 0], [8, 0]]), EDGE, torch.tensor([[2]]))
    second = Data(torch.tensor([[8, 1]]), EDGE[:, :0], torch.zeros(0, 1).long())
    graphs = ks.io.from_pyg([first, second])
    assert graphs.feature_names == ("x[0]=6", "x[0]=8", "x[1]=0", "x[1]=1")
    assert graphs.fields["nodes"].tolist() == [[1, 0, 1, 0], [0, 1, 1, 0], [0, 1, 0, 1]]
    graph = ks.io.from_pyg(second, like=graphs)
    assert (graph.nodes.tolist(), graph.edge_feature_names) == ([[0, 1, 0, 1]], ("edge_attr[0]=2",))
    with pytest.raises(ValueError, match=r"`x\[0\]`.*categories of `like`. Received: 6"):
        ks.io.from_pyg(Data(first.x, EDGE), like=ks.io.from_pyg(Data(second.x)))


@pytest.mark.parametrize("labels", [[0, 1], [1, 2]])
def test_node_types_without_labels_stay_unlabelled(labels):
    data = HeteroData(
        paper={"x": torch.ones(2, 1), "y": torch.tensor(labels)}, author={"x": torch.ones(1, 1)}
    )
    data["author", "writes", "paper"].edge_index = EDGE
    graph = ks.io.from_pyg(data.to_homogeneous())
    np.testing.assert_array_equal(graph.node_labels, [*labels, np.nan])
    assert ks.io.from_pyg(Data(torch.eye(2), y=torch.tensor([-1, 1]))).node_labels.tolist() == [
        -1,
        1,
    ]
