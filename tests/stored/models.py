"""The stored models and their data. `python -m tests.stored.models` writes the missing files."""

from pathlib import Path

import keras
import numpy as np

import keras_sinc as ks
from keras_sinc.layers.registry import CONVS
from keras_sinc.saving.record import FORMAT_VERSION
from tests import helpers

DIRECTORY = Path(__file__).parent / "models"
SMILES = ["CCO", "c1ccccc1N", "C[C@H](N)C(=O)O", "C[C@H]1CC[C@@H](O)CC1", "F/C=C/F", "[Na+]"]
SIZE_ARGUMENTS = {"units": 4, "depth": 1}
KINDS = (*CONVS, "pair", "pair-directed", "molecules", "regression", "nested")
NEW_KINDS = ("embeddings",)  # those that the current format added


def make_graphs(kind, like=None):
    """Return the graphs that the model of this `kind` is trained on."""
    if kind == "molecules":
        return ks.io.from_smiles(SMILES, np.linspace(-3.5, 2, len(SMILES)), like=like)
    graphs = []
    for index, graph in enumerate(helpers.make_graphs_with_all_fields(6)):
        nodes = graph.nodes * [1, 50, 0.01] + [0, 1000, 0]
        nodes[0, 0] += 300 * (index == 0)  # an outlier
        labels = 40 * graph.nodes[:, 0] + 500 if kind == "regression" else graph.node_labels
        graphs.append(graph.replace(nodes=nodes, node_labels=labels, edge_weights=None))
    return ks.GraphDataset(graphs)


def make_model(kind):
    """Return an untrained model of this `kind`."""
    if kind == "embeddings":
        return ks.GNN(1, node_embeddings=True, smoothing=0.5, **SIZE_ARGUMENTS)
    if kind in CONVS:
        return ks.GNN(1, conv=kind, **SIZE_ARGUMENTS)
    if kind == "nested":
        inputs = ks.GraphInput(3, 2, edge_types=3)
        return ks.GraphModel(inputs, ks.GNN(1, conv="sage", **SIZE_ARGUMENTS)(inputs), level="node")
    level = {"molecules": "graph", "regression": "node"}.get(kind, "pair")
    return ks.GNN(1, level=level, directed=kind == "pair-directed", **SIZE_ARGUMENTS)


def write_model(kind, path):
    """Train a model for three steps, and store it with its predictions."""
    keras.utils.set_random_seed(0)
    model, graphs = make_model(kind), make_graphs(kind)
    if kind in ("molecules", "regression"):
        model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    else:
        metrics = [ks.metrics.RocAuc(from_logits=True)]
        model.compile(keras.optimizers.Adam(0.05), helpers.make_logit_loss(), metrics=metrics)
    model.fit(graphs, epochs=3, verbose=0)
    model.save(path)
    np.save(path.with_suffix(".npy"), model.predict(graphs, verbose=0))


if __name__ == "__main__":
    DIRECTORY.mkdir(exist_ok=True)
    for kind in NEW_KINDS:
        path = DIRECTORY / f"{FORMAT_VERSION}-{kind}.keras"
        if not path.exists():
            write_model(kind, path)
