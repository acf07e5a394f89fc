"""Graphs, models and backend utilities that many tests use."""

import warnings

import keras
import numpy as np

import keras_sinc as ks
from keras_sinc.batch import codec, context

BACKEND = keras.backend.backend()


def to_numpy(tree):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, tree)


def to_tensors(tree):
    return keras.tree.map_structure(keras.ops.convert_to_tensor, tree)


def compile_function(function):
    """Return `function` as the backend's `fit` would run it."""
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.function(function, jit_compile=True, autograph=False)
    return function


def make_irregular_graph(seed=0, size=24, features=3, hub=True):
    """Return a directed graph with hubs, isolated nodes, a self-loop and repeated edges."""
    rng = np.random.default_rng(seed)
    connected_count = size - 3  # the last two nodes are isolated, and the one before only sends
    senders = [*rng.integers(connected_count, size=size), 2, 4, 4, connected_count]
    receivers = [*rng.integers(connected_count, size=size), 2, 5, 5, 3]
    if hub:
        senders += [*range(connected_count), *[1] * connected_count]
        receivers += [*[0] * connected_count, *range(connected_count)]
    order = rng.permutation(len(senders))
    nodes = rng.normal(size=(size, features))
    return ks.Graph(nodes, np.array(senders)[order], np.array(receivers)[order])


def count_edges(graph):
    """Return the matrix whose entry (u, v) is the number of edges from v to u."""
    counts = np.zeros((graph.num_nodes, graph.num_nodes))
    np.add.at(counts, (graph.receivers, graph.senders), 1)
    return counts


def make_random_graphs(count=20, seed=0, classes=2, features=3, **constant):
    """Return directed graphs of uneven sizes, with node labels and a graph label."""
    rng = np.random.default_rng(seed)
    graphs = []
    for size in rng.integers(1, 14, count):
        ends = rng.integers(size, size=(2, rng.integers(3 * size)))
        fields = {
            "node_labels": rng.integers(classes, size=size),
            "graph_label": rng.integers(classes),
        }
        graphs.append(ks.Graph(rng.normal(size=(size, features)), *ends, **fields | constant))
    return ks.GraphDataset(graphs)


def make_graphs_with_all_fields(count, seed=0):
    """Return `make_random_graphs` with every field that a model can read."""
    rng = np.random.default_rng(seed)
    return ks.GraphDataset(
        g.replace(
            edges=rng.normal(size=(g.num_edges, 2)),
            edge_weights=rng.normal(size=g.num_edges),
            edge_types=rng.integers(3, size=g.num_edges),
            node_categories=rng.integers(4, size=g.num_nodes),
            graph_features=rng.normal(size=2),
        ).with_pairs(rng.integers(g.num_nodes, size=(3, 2)), [0, 1, 1], hide_edges=False)
        for g in make_random_graphs(count, seed)
    )


def make_unpadded_batch(graphs):
    """Return all graphs as one unpadded `x`."""
    return ks.data.GraphLoader(graphs, 10**6, level={}, pad=False)[0][0]


def make_padded_batch(graphs):
    """Return all graphs as one padded `x`."""
    return ks.data.GraphLoader(graphs, 10**6, level={})[0][0]


def call_on_batch(function, x):
    """Return `function(graph)` for `x`, which is decoded as in a `GraphModel` if it is padded."""
    if not codec.is_padded(x):
        return function(x)
    with context.open_batch(x) as active:
        return function(active.fields)


def build_small_model(
    outputs=1, level="node", activation=None, between=lambda h, graph: h, features=3
):
    graph = ks.GraphInput(features)
    h = ks.layers.SINCConv(6, aggregator="mean", activation="tanh")(graph["nodes"], graph)
    h = between(h, graph)
    if level == "graph":
        h = ks.layers.Readout("mean")(h, graph)
    return ks.GraphModel(graph, keras.layers.Dense(outputs, activation)(h), level=level)


def make_logit_loss():
    return keras.losses.BinaryCrossentropy(from_logits=True)


def compute_cross_entropy(labels, logits):
    """Return the binary cross-entropy of each row."""
    logits = np.ravel(logits).astype(float)
    return np.logaddexp(0, logits) - np.ravel(labels) * logits


def import_tfgnn():
    from keras_sinc.io.graph_tensor_writer import _import_tfgnn

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # those of Keras 2 and protobuf
        return _import_tfgnn()


def make_graph_tensor_dataset(graphs):
    """Return a `tf.data.Dataset` with a scalar `GraphTensor` per graph, parsed from records."""
    import tensorflow as tf

    tfgnn = import_tfgnn()
    tensors = [ks.io.to_graph_tensor(graph) for graph in graphs]
    spec = tfgnn.create_graph_spec_from_schema_pb(
        tfgnn.create_schema_pb_from_graph_spec(tensors[0])
    )
    records = [tfgnn.write_example(tensor).SerializeToString() for tensor in tensors]
    parse = tf.autograph.experimental.do_not_convert(lambda r: tfgnn.parse_single_example(spec, r))
    return tf.data.Dataset.from_tensor_slices(records).map(parse)
