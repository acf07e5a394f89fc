"""Models of every kind. `python -m tests.saving.zoo DIRECTORY KIND...` checks saved ones."""

import sys
from pathlib import Path

import keras
import numpy as np

import keras_sinc as ks
from keras_sinc.layers.registry import CONVS
from tests import helpers
from tests.layers.custom_layer import Gated

GRAPHS = helpers.make_graphs_with_all_fields(8)


def make_edgeless_graphs():
    no_edges = dict.fromkeys(["senders", "receivers", "edge_weights", "edge_types"], ())
    return [GRAPHS[0].replace(edges=np.zeros((0, 2)), **no_edges)]


def build_all_layers_model():
    graph = ks.GraphInput(
        3, 2, edge_weights=True, edge_types=3, node_categories=4, graph_features=2
    )
    unweighted = {name: x for name, x in graph.items() if name != "edge_weights"}
    convs = [make_conv(4) for make_conv in CONVS.values()] + [
        ks.layers.SINCConv(4, aggregator="max")
    ]
    rows = [conv(graph["nodes"], unweighted) for conv in [*convs, Gated(4)]]
    rows.append(ks.GNN(2, conv="gcn", units=4, depth=1, dropout=0)(graph))
    h = ks.layers.GraphNorm()(keras.layers.Concatenate()(rows), graph)
    pooled = [ks.layers.Readout(name)(h, graph) for name in ("sum", "mean", "max", "attention")]
    outputs = {
        "node": keras.layers.Dense(1)(h),
        "pair": ks.layers.PairScore(directed=True)(h, graph),
        "graph": keras.layers.Dense(1)(keras.layers.Concatenate()(pooled)),
    }
    return ks.GraphModel(graph, outputs, level={name: name for name in outputs})


@keras.saving.register_keras_serializable("tests")
class EdgeTypeModel(ks.GraphModel):
    """A model that infers the number of edge types from its data."""

    def __init__(self, units):
        super().__init__(level="pair")
        self.conv = ks.layers.SINCConv(units)
        self.score = ks.layers.PairScore()

    def call(self, graph):
        return self.score(self.conv(graph["nodes"], graph), graph)


KINDS = {
    "all_layers": build_all_layers_model,
    "gnn": lambda: ks.GNN(1, level="graph", units=4, depth=1, dropout=0),
    "subclassed": lambda: EdgeTypeModel(4),
}


def compute_results(model):
    """Return predictions and, if compiled, the loss before and after a step of its optimizer."""
    values = keras.tree.flatten(model.predict(GRAPHS, verbose=0))
    if model.compiled:
        values += model.fit(GRAPHS, epochs=2, verbose=0).history["loss"]
    return np.concatenate(list(map(np.ravel, values)))


def save_models(directory):
    for name, build_model in KINDS.items():
        model = build_model()
        if name != "all_layers":  # whose training step would take XLA most of a minute
            optimizer = keras.optimizers.Adam(0.01, epsilon=1e-3)
            model.compile(optimizer, helpers.make_logit_loss(), metrics="accuracy")
            model.fit(GRAPHS, epochs=2, verbose=0)
        model.save(directory / f"{name}.keras")
        np.save(directory / f"{name}.npy", compute_results(model))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        path = Path(sys.argv[1], f"{name}.keras")
        actual, expected = (
            compute_results(keras.saving.load_model(path)),
            np.load(path.with_suffix(".npy")),
        )
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-4, err_msg=name)
