"""The graphs of the sampling and layer-wise inference tests."""

import numpy as np

import keras_sinc as ks

RNG = np.random.default_rng(0)
SIZE, EDGES = 200, 500
GRAPH = ks.Graph(
    RNG.normal(size=(SIZE, 3)),
    *RNG.integers(SIZE, size=(2, EDGES)),
    edges=RNG.normal(size=(EDGES, 2)),
    edge_weights=RNG.normal(size=EDGES),
    edge_types=RNG.integers(3, size=EDGES),
    edge_times=1.7e9 + RNG.integers(10, size=EDGES),
    node_categories=RNG.integers(4, size=SIZE),
    graph_features=[1.0, 2.0],
    node_labels=RNG.integers(2, size=SIZE),
)
UNTIMED = GRAPH.replace(edge_times=None)
PLAIN = ks.Graph(GRAPH.nodes, GRAPH.senders, GRAPH.receivers, node_labels=GRAPH.node_labels)
TARGETS = RNG.permutation(SIZE)[:11]


def run_predict(model, x):
    return model.predict(x, verbose=0)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5 * max(np.abs(expected).max(), 1))
