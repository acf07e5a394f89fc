"""Tests of the `GraphTensor` converters against the real `tensorflow-gnn` package."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from keras_sinc.graph.fields import get_arrays
from keras_sinc.io import from_graph_tensor, to_graph_tensor
from tests import helpers

pytestmark = pytest.mark.any_backend


@pytest.fixture(scope="module")
def tfgnn():
    return helpers.import_tfgnn()


def make_graph_tensor(tfgnn, nodes=None, edge_sets=None, context=None, **extra_node_sets):
    """Build 3 "paper" nodes. An edge set is `(sources, targets, features[, source_set])`."""

    def make_edge_set(sources, targets, features, source="paper"):
        endpoints = (source, np.int32(sources)), ("paper", np.int32(targets))
        adjacency = tfgnn.Adjacency.from_indices(*endpoints)
        return tfgnn.EdgeSet.from_fields(
            sizes=[len(sources)], features=features, adjacency=adjacency
        )

    node_sets = {"paper": nodes or {}} | extra_node_sets
    return tfgnn.GraphTensor.from_pieces(
        tfgnn.Context.from_fields(features=context or {}, sizes=[1]),
        {k: tfgnn.NodeSet.from_fields(sizes=[3], features=f) for k, f in node_sets.items()},
        {k: make_edge_set(*e) for k, e in (edge_sets or {"cites": ([0, 1], [1, 2], {})}).items()},
    )


@given(seed=st.integers(0, 10**6), count=st.integers(2, 4), keyed=st.booleans())
def test_round_trip(tfgnn, seed, count, keyed):
    rng = np.random.default_rng(seed)
    graphs = ks.GraphDataset(
        g.replace(
            edges=rng.normal(size=(g.num_edges, 2)),
            edge_weights=rng.normal(size=g.num_edges),
            edge_types=np.sort(rng.integers(3, size=g.num_edges)),
            edge_times=rng.integers(2**40, size=g.num_edges),
            node_categories=rng.integers(5, size=g.num_nodes),
            graph_features=rng.normal(size=2),
            node_labels={"only": g.node_labels} if keyed else g.node_labels,
            node_ids=[f"é{i}" for i in range(g.num_nodes)],
            splits=[{"train": np.arange(g.num_nodes) % 2 == 0}],
        )
        for g in helpers.make_random_graphs(count, seed)
    )
    restored = from_graph_tensor(to_graph_tensor(graphs))
    assert set(restored.fields) == set(graphs.fields)
    assert isinstance(restored.fields["node_labels"], dict) == keyed
    for name, field in graphs.fields.items():
        np.testing.assert_array_equal(get_arrays(restored.fields[name]), get_arrays(field), name)
    assert restored[1].node_ids.tolist() == graphs[1].node_ids.tolist()
    assert restored[1].splits[0]["train"].tolist() == graphs[1].splits[0]["train"].tolist()


def test_scalar_batched_and_merged_tensors(tfgnn):
    graphs = helpers.make_random_graphs(5)
    batched = next(iter(helpers.make_graph_tensor_dataset(graphs).batch(5)))
    for tensor in (batched, batched.merge_batch_to_components()):
        actual = from_graph_tensor(tensor)
        for name, field in graphs.fields.items():
            np.testing.assert_array_equal(actual.fields[name], field, name)
    graph = from_graph_tensor(to_graph_tensor(graphs[3]))
    assert isinstance(graph, ks.Graph)
    assert (graph.senders.tolist(), graph.graph_label) == (
        graphs[3].senders.tolist(),
        graphs[3].graph_label,
    )


def test_feature_and_label_selection(tfgnn):
    nodes = {"year": [1, 2, 3], "words": [[0.5, 1]] * 3, "topic": [0, 1, 0], "#id": [7, 8, 9]}
    tensor = make_graph_tensor(tfgnn, nodes, {"cites": ([0], [1], {"w": [2.0], "age": [4]})})
    graph = from_graph_tensor(tensor, label="topic", edge_weight="w")
    assert graph.feature_names == ("words[0]", "words[1]", "year")
    assert graph.nodes[2].tolist() == [0.5, 1, 3]
    assert (graph.node_labels.tolist(), graph.node_ids.tolist()) == ([0, 1, 0], [7, 8, 9])
    assert (graph.edge_weights.tolist(), graph.edges.tolist()) == ([2], [[4]])
    selected = from_graph_tensor(tensor, features=["year", "words"])
    assert selected.nodes[2].tolist() == [3, 0.5, 1]
    assert from_graph_tensor(tensor, like=selected).feature_names == selected.feature_names
    assert from_graph_tensor(make_graph_tensor(tfgnn)).nodes.tolist() == [[1]] * 3


def test_edge_sets_become_types(tfgnn):
    sets = {
        "refutes": ([2], [0], {}),
        "cites": ([0, 1], [1, 2], {}),
        "writes": ([0], [0], {}, "author"),
    }
    tensor = make_graph_tensor(tfgnn, None, sets, author={})
    graph = from_graph_tensor(tensor, node_set="paper")
    assert graph.edge_type_names == ("cites", "refutes")
    assert (graph.senders.tolist(), graph.edge_types.tolist()) == ([0, 1, 2], [0, 0, 1])
    single_set = from_graph_tensor(tensor, node_set="paper", edge_set="refutes", like=graph)
    assert single_set.edge_types.tolist() == [1]


def test_rejects_unsupported_structures(tfgnn):
    import tensorflow as tf

    mixed = {"a": ([0], [1], {"w": [1.0]}), "b": ([0], [1], {})}
    two_node_sets = make_graph_tensor(tfgnn, None, {"writes": ([0], [0], {}, "author")}, author={})
    for tensor, arguments, message in [
        (two_node_sets, {"node_set": "paper"}, "No edge set.*'writes'"),
        (
            two_node_sets,
            {"node_set": "paper", "edge_set": "writes"},
            "'writes' must be an `Adjacency`",
        ),
        (
            make_graph_tensor(tfgnn, {"title": ["a", "b", "c"]}),
            {"features": "title"},
            "'title' is text",
        ),
        (
            make_graph_tensor(tfgnn, {"tags": tf.ragged.constant([[1], [], [2, 3]])}),
            {"features": "tags"},
            "'tags' is ragged",
        ),
        (make_graph_tensor(tfgnn, {"size": [1, np.nan, 2]}), {}, "`size` must be finite"),
        (make_graph_tensor(tfgnn, {"y": [0, 1, 0]}), {"label": "z"}, "`label` must be one of 'y'"),
        (
            make_graph_tensor(tfgnn, {"y": [0, 1, 0]}),
            {"label": "y", "features": "y"},
            "must not include the label",
        ),
        (make_graph_tensor(tfgnn, None, mixed), {}, "'a' and 'b' have different features"),
        (make_graph_tensor(tfgnn, None, {"a": ([0], [5], {})}), {}, "`receivers` must be below 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_graph_tensor(tensor, **arguments)
    with pytest.raises(ValueError, match="`targets`"):
        to_graph_tensor(helpers.make_irregular_graph().with_targets([3]))


def make_sample(tfgnn, label, seeds=None):
    """Build a sampled subgraph with a readout: root 0 cites node 1, which cites node 2."""
    base = make_graph_tensor(tfgnn, {"year": [0.0, 0, 2 * label - 1]})
    readout_edges = {
        f"_readout/{key}": tfgnn.EdgeSet.from_fields(
            sizes=[1], adjacency=tfgnn.Adjacency.from_indices(("paper", [node]), ("_readout", [0]))
        )
        for key, node in (seeds or {"seed": 0}).items()
    }
    readout = tfgnn.NodeSet.from_fields(sizes=[1], features={"label": [label]})
    node_sets, edge_sets = {**base.node_sets, "_readout": readout}, {**base.edge_sets}
    return tfgnn.GraphTensor.from_pieces(base.context, node_sets, edge_sets | readout_edges)


def test_sample_roots_become_targets(tfgnn):
    sample = make_sample(tfgnn, 1)
    for arguments in ({}, {"node_set": "paper"}, {"receiver": "target"}):
        with pytest.raises(ValueError, match="receive no message.*`receiver='source'`"):
            from_graph_tensor(sample, **arguments)
    graph = from_graph_tensor(sample, receiver=tfgnn.SOURCE)
    assert (graph.targets.tolist(), graph.receivers.tolist()) == ([0], [0, 1])
    np.testing.assert_array_equal(graph.node_labels, [1, np.nan, np.nan])
    assert from_graph_tensor(sample, like=graph).receivers.tolist() == [0, 1]
    link = from_graph_tensor(make_sample(tfgnn, 1, {"source": 2, "target": 0}), receiver="both")
    assert (link.pairs.tolist(), link.pair_labels.tolist(), link.num_edges) == ([[2, 0]], [1], 4)


@pytest.mark.parametrize("separate_labels", [False, True])
def test_sample_stream_learns_from_root_neighborhoods(tfgnn, separate_labels):
    import tensorflow as tf

    def split_label(graph):
        label = graph.node_sets["_readout"]["label"]
        return graph.remove_features(node_sets={"_readout": ["label"]}), label

    first, second = (tf.data.Dataset.from_tensors(make_sample(tfgnn, y)) for y in (0, 1))
    samples = first.concatenate(second).repeat(4)
    samples = samples.map(split_label) if separate_labels else samples
    model = ks.GNN(1, depth=2, units=8, dropout=0)
    model.compile(keras.optimizers.Adam(0.05), helpers.make_logit_loss())
    model.fit(ks.data.GraphTensorStream(samples, receiver="source"), epochs=25, verbose=0)
    assert (model.predict(samples, verbose=0)[:, 0] > 0).tolist() == [False, True] * 4
