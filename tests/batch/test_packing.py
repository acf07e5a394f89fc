import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.data import GraphLoader

pytestmark = pytest.mark.any_backend


def test_unpadded_batch_is_plain_dict():
    graphs = [ks.Graph([1, 2], [0], [1], graph_label=1), ks.Graph([3, 4], [1], [0], graph_label=0)]
    x, y = GraphLoader(graphs, 2, pad=False)[0]
    assert {name: array.tolist() for name, array in x.items()} == {
        "nodes": [[1], [2], [3], [4]],
        "senders": [0, 3],
        "receivers": [1, 2],
        "graph_sizes": [2, 2],
        "pairs": [],
    }
    assert {array.dtype.name for array in x.values()} == {"float32", "int32"}
    assert y.tolist() == [1, 0]


def test_batch_contains_only_target_labels():
    graph = ks.Graph(np.ones(4), [], [], node_labels=[1, 2, 3, 4], splits=[{"train": [0]}])
    assert len(GraphLoader(graph, 1)[0]) == 1
    _, y, weights = GraphLoader(graph.with_targets([3, 1], weights=[5, 6]), 1)[0]
    assert {i: y[i] for i in np.flatnonzero(~np.isnan(y))} == {1: 2, 3: 4}
    assert weights[:4].tolist() == [0, 6, 0, 5]
