import datetime
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.io import graph_file
from tests import helpers
from tests.hetero_data import make_citation_graph

pytestmark = pytest.mark.any_backend


def make_graph(node_ids=("a", 7, ("b", 1.5))):
    graph = ks.Graph(
        np.arange(6).reshape(3, 2),
        [0, 1],
        [1, 2],
        node_categories=[0, 2, 1],
        edges=[[0.5], [1.5]],
        edge_weights=[1, 2],
        edge_types=[1, 0],
        edge_times=np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        graph_features=[3.0],
        node_labels={"x": [0, 1, 0], "y": [0.5, np.nan, 1]},
        graph_label=2,
        node_ids=node_ids,
        splits=[{"train": [0], "test": [2, 1]}],
        feature_names=["größe", "b"],
        edge_feature_names=["e"],
        edge_type_names=["s", "t"],
        class_names=["no", "yes"],
    )
    time = np.datetime64("2022-01-01")
    return graph.to_undirected().with_pairs([[0, 2]], [1], weights=[2], times=time, hide_edges=True)


def assert_graphs_equal(actual, expected, ignored=("edge_cache",)):
    for name in set(ks.Graph.__dataclass_fields__) - set(ignored):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name), err_msg=name)
        dtypes = (getattr(getattr(graph, name), "dtype", None) for graph in (actual, expected))
        assert len(set(dtypes)) == 1, name


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("ids", [("a", 7, ("b", 1.5)), np.array(["x", "yy", "z"]), np.arange(3)])
def test_every_field_round_trips(tmp_path, mmap, ids):
    graph = make_graph(ids)
    for saved in graph, graph.with_targets([2, 0], weights=[1, 3]):
        ks.io.save_graphs(tmp_path / "file", saved)
        loaded = ks.io.load_graphs(tmp_path / "file", mmap=mmap)
        assert_graphs_equal(loaded, saved)
        assert isinstance(loaded.nodes, np.memmap) == mmap
        assert not loaded.nodes.flags.writeable


@pytest.mark.parametrize("mmap", [False, True])
def test_loaded_dataset_trains_and_keeps_overlap_detection(tmp_path, mmap):
    graphs = ks.GraphDataset(ks.Graph(np.ones(n), [], [], graph_label=n / 2) for n in (1, 2, 3))
    ks.io.save_graphs(tmp_path / "file", graphs)
    loaded = ks.io.load_graphs(tmp_path / "file", mmap=mmap)
    for actual, expected in zip(loaded, graphs, strict=True):
        assert_graphs_equal(actual, expected)
    model = ks.GNN(1, level="graph", units=4, depth=1)
    model.compile(keras.optimizers.SGD(), "mse")
    model.fit(loaded, verbose=0)
    np.testing.assert_equal(model.predict(loaded, verbose=0), model.predict(graphs, verbose=0))
    with pytest.raises(ValueError, match="overlap in 2"):
        model.fit(loaded, validation_data=graphs[1:], verbose=0)


def test_version_1_file_loads():
    loaded = ks.io.load_graphs(Path(__file__).parents[1] / "stored" / "1-graph.graphs")
    assert_graphs_equal(loaded, make_graph(), ignored=("edge_cache", "origin"))


def test_version_2_file_loads():
    loaded = ks.io.load_graphs(Path(__file__).parents[1] / "stored" / "2-sets.graphs")
    batches = (helpers.make_unpadded_batch(x) for x in (loaded, make_citation_graph(is_timed=True)))
    np.testing.assert_equal(*batches)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "not a readable file"),
        (lambda data: b"source,target\n1,2\n", "not a readable file"),
        (lambda data: data[:-30], "not a readable file"),
        (lambda data: data.replace(np.float32([4, 5]).tobytes(), bytes(8)), "checksum"),
        (lambda data: data.replace(b'"version": 2', b'"version": 9'), "later keras-sinc"),
        (lambda data: data.replace(b'"<i8"', b'"|O8"'), "not a readable file"),
    ],
)
def test_corrupt_file_is_rejected(tmp_path, corrupt, message):
    path = tmp_path / "file"
    ks.io.save_graphs(path, make_graph())
    assert graph_file.FORMAT_VERSION == 2
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        ks.io.load_graphs(path)


def test_unsupported_ids_leave_existing_file_unchanged(tmp_path):
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(TypeError, match="`node_ids`.*Received: date"):
        ks.io.save_graphs(tmp_path / "file", make_graph([datetime.date(2020, 1, 1), 1, 2]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
