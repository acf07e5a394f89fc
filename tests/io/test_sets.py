"""Conversion of heterogeneous graphs: files, PyG and TF-GNN."""

import warnings

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers
from tests.hetero_data import make_citation_graph, make_shop_graph

pytestmark = pytest.mark.any_backend


def assert_equal_batches(actual, expected):
    batches = (ks.data.GraphLoader(x, 9, pad=False)[0] for x in (actual, expected))
    np.testing.assert_equal(*batches)


def make_variants():
    graphs = [make_citation_graph(seed).to_undirected() for seed in range(2)]
    shop = make_shop_graph().with_pairs([[0, 1], [5, 2]], [1, 0], hide_edges=True)
    return [ks.GraphDataset(g.with_targets([4, 1]) for g in graphs), graphs[0], shop]


def test_graph_files_keep_sets_and_targets(tmp_path):
    for graphs in [*make_variants(), make_citation_graph(is_timed=True)]:
        ks.io.save_graphs(tmp_path / "sets.graphs", graphs)
        loaded = ks.io.load_graphs(tmp_path / "sets.graphs")
        assert repr(loaded) == repr(graphs)
        assert_equal_batches(loaded, graphs)


def test_graph_tensors_round_trip_with_readout():
    helpers.import_tfgnn()
    for graphs in make_variants():
        restored = ks.io.from_graph_tensor(ks.io.to_graph_tensor(graphs), receiver="target")
        assert_equal_batches(restored, graphs)
    assert restored.node_sets["user"].ids[:2].tolist() == ["u0", "u1"]


def test_stream_with_readout_predicts_as_its_graphs_do():
    graphs = [make_citation_graph(seed).to_undirected().with_targets([4]) for seed in range(3)]
    stream, model = helpers.make_graph_tensor_dataset(graphs), ks.GNN(1, depth=1, units=4)
    model.compile("adam", helpers.make_logit_loss())
    model.fit(stream, batch_size=2, verbose=0)
    expected = model.predict(graphs, verbose=0)
    np.testing.assert_allclose(model.predict(stream, 2, verbose=0), expected, atol=1e-5)


@pytest.mark.slow
def test_random_graphs_of_published_schemas_train(real_data):
    tfgnn, paths, messages = helpers.import_tfgnn(), sorted(real_data.glob("tfgnn/*/*.pbtxt")), []
    for path in paths:
        spec = tfgnn.create_graph_spec_from_schema_pb(tfgnn.read_schema(str(path)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            graphs = [ks.io.from_graph_tensor(tfgnn.random_graph_tensor(spec)) for _ in range(3)]
        messages += [str(warning.message) for warning in caught]
        model = ks.GNN(1, level="graph", depth=1, units=4)
        model.compile(keras.optimizers.Adam(0.02), "mse")
        graphs = ks.GraphDataset(graphs).replace(graph_label=[0.5, 1.5, 3.0])
        losses = model.fit(ks.data.GraphLoader(graphs, 3, level="graph"), epochs=9, verbose=0)
        assert losses.history["loss"][-1] < losses.history["loss"][0], path
    assert len(paths) == 10
    assert "'amounts' of 'items' (ragged), 'category' of 'items' (text)" in " ".join(messages)


def test_hetero_data_keeps_types_masks_and_pairs():
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch_geometric.data import HeteroData
    data, index = HeteroData(), torch.tensor([[0, 1], [2, 2]])
    data["paper"].update({"x": torch.eye(3), "y": torch.tensor([0, 1, -1])})
    data["paper"].train_mask = torch.tensor([True, False, False])
    data["author"].num_nodes = 2
    data["author", "writes", "paper"].update({"edge_index": index, "edge_attr": torch.eye(2)})
    data["author", "to", "paper"].edge_index = data["paper", "to", "paper"].edge_index = index
    graph = ks.io.from_pyg(data)
    assert list(graph.edge_sets) == ["author__to__paper", "paper__to__paper", "writes"]
    assert graph.edge_sets["writes"].features.tolist() == [[1, 0], [0, 1]]
    np.testing.assert_equal(graph.node_sets["paper"].labels, [0, 1, np.nan])
    model = ks.GNN(1, depth=1, units=2)
    model.compile("adam", helpers.make_logit_loss())
    with pytest.raises(ValueError, match="`splits` its targets"):
        model.fit(graph)
    model.fit(graph.with_targets(graph.node_sets["paper"].splits[0]["train"]), verbose=0)
    data["writes"].update({"edge_label_index": index[:, :1], "edge_label": torch.ones(1)})
    assert ks.io.from_pyg([data, data], like=model)[1].pairs.tolist() == [[0, 2]]
