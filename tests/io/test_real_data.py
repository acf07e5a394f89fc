"""Tests that public datasets load with their published sizes and reduce the training loss."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_sinc as ks

pytestmark = pytest.mark.any_backend


def assert_trains(data, level):
    classes = data.class_names
    model = ks.GNN(len(classes) if classes else 1, level=level, units=4, depth=1, dropout=0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if classes else "mse"
    model.compile("adam", loss)
    first_loss, second_loss = model.fit(data, batch_size=64, epochs=2, verbose=0).history["loss"]
    assert second_loss < first_loss
    return model


@pytest.mark.parametrize("name", ["MUTAG.zip", "PROTEINS", "NCI1"])
def test_read_tu_trains(real_data, name):
    graphs = ks.io.read_tu(real_data / "tu" / name)
    assert_trains(graphs[:: len(graphs) // 40], "graph")


@pytest.mark.parametrize("name", ["minesweeper", "chameleon_filtered", "cora_planetoid", "cora"])
def test_read_npz_trains(real_data, name):
    graph = ks.io.read_npz(real_data / "npz" / f"{name}.npz")
    assert_trains(graph.with_targets(graph.splits[0]["train"]) if graph.splits else graph, "node")


def test_read_csv_lastfm(real_data):
    paths = [real_data / f"csv/lastfm_asia/lastfm_asia_{p}.csv" for p in ("edges", "target")]
    graph = ks.io.read_csv(*paths, label="target")
    assert (graph.nodes.shape, graph.num_edges) == ((7624, 1), 2 * 27806)
    assert graph.class_names == tuple(map(str, range(18)))
    model = assert_trains(graph, "node")
    reloaded = ks.io.read_csv(*paths, like=model)
    np.testing.assert_array_equal(reloaded.node_labels, graph.node_labels)


def test_read_csv_asoiaf(real_data):
    paths = [real_data / f"csv/asoiaf/asoiaf-book1-{part}.csv" for part in ("edges", "nodes")]
    graph = ks.io.read_csv(*paths)
    assert (graph.nodes.shape, graph.num_edges, graph.node_labels) == ((187, 1), 2 * 684, None)
    assert (graph.node_ids[graph.receivers[0]], graph.edge_weights[0]) == ("Jaime-Lannister", 3)
    strength = np.log(np.bincount(graph.receivers, graph.edge_weights))
    assert_trains(graph.replace(node_labels=strength), "node")


def test_from_smiles_esol(real_data):
    table = pd.read_csv(real_data / "csv/esol/delaney-processed.csv")
    graphs = ks.io.from_smiles(table["smiles"], table["measured log solubility in mols per litre"])
    assert (len(graphs), graphs[0].graph_label) == (1128, np.float32(-0.77))
    assert_trains(graphs[:64], "graph")
