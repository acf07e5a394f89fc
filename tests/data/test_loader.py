import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.batch import buckets, codec
from keras_sinc.data import GraphLoader
from keras_sinc.graph.fields import ROW_KINDS
from tests import helpers
from tests.graph.test_dataset import GRAPHS

pytestmark = pytest.mark.any_backend


def collect_graph_ids(batches):
    arrays = (keras.tree.map_structure(np.asarray, batch[0]) for batch in batches)
    ids = np.concatenate([codec.decode(x, np).row_sets["graph"].graph_indices for x in arrays])
    return ids[ids >= 0].tolist()


def test_labels_at_two_levels_require_level():
    graphs = helpers.make_random_graphs()
    with pytest.raises(ValueError, match="`level`"):
        GraphLoader(graphs, 4)
    x, y = GraphLoader(graphs, 4, level={"a": "node", "b": "graph"})[0]
    assert (len(y["a"]), len(y["b"])) == (len(x["nodes"]), len(x["graph_sizes"]))


@pytest.mark.parametrize("make_loader", [GraphLoader, ks.data.to_tf_dataset])
def test_shuffle_is_seeded_and_changes_per_epoch(make_loader):
    def collect_epochs(**seed):
        batches = make_loader(helpers.make_random_graphs(), 6, shuffle=True, level="node", **seed)
        return [collect_graph_ids(batches) for _ in range(2)]

    first, second = collect_epochs(seed=3)
    assert sorted(first) == sorted(second) == [*range(20)]
    assert first != second
    assert collect_epochs(seed=3) == [first, second] != collect_epochs(seed=4)
    unseeded = []
    for _ in range(2):
        keras.utils.set_random_seed(5)
        unseeded.append(collect_epochs())
    assert unseeded[0] == unseeded[1] != collect_epochs()


@pytest.mark.parametrize("batch_size", [3, 8])
def test_to_tf_dataset_matches_graph_loader(batch_size, monkeypatch):
    monkeypatch.setattr(buckets, "BLOCK_ROWS", 8)
    arguments = {"batch_size": batch_size, "level": {"a": "node", "c": "graph"}}
    dataset = ks.data.to_tf_dataset(GRAPHS, **arguments)
    for actual, expected in zip(dataset, GraphLoader(GRAPHS, **arguments), strict=True):
        keras.tree.map_structure(
            lambda a, b: np.testing.assert_array_equal(a.numpy(), b, strict=True), actual, expected
        )
    field_names = {
        "nodes",
        "senders",
        "receivers",
        "edges",
        "edge_types",
        "graph_features",
        "pairs",
    }
    assert set(ROW_KINDS) & set(actual[0]) == field_names


def test_to_tf_dataset_uses_only_native_ops():
    dataset = ks.data.to_tf_dataset(helpers.make_random_graphs(), 4, shuffle=True, level="node")
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()


def test_shards_have_equal_shapes_and_cover_all_graphs():
    loader = GraphLoader(helpers.make_random_graphs(9), 7, level="graph", shuffle=True)
    steps = [loader.get_shards(step, range(3), 3) for step in range(2)]
    for shards in steps:
        assert len({tuple(a.shape for a in x.values()) for x, _ in shards}) == 1
    assert sorted(collect_graph_ids(steps[0] + steps[1])) == list(range(9))
