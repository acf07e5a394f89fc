"""Inputs that are rejected because they would silently give wrong results."""

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers
from tests.helpers import build_small_model, make_logit_loss, make_random_graphs

GRAPHS = make_random_graphs()
GRAPH = helpers.make_irregular_graph().replace(node_labels=np.arange(24) % 2)
SPARSE = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def make_gnn(outputs=1, loss=None, metrics=None, **arguments):
    model = ks.GNN(outputs, units=4, depth=0, **arguments)
    model.compile("sgd", loss or make_logit_loss(), metrics=metrics)
    return model


@pytest.mark.any_backend
def test_splits_without_targets_are_rejected():
    graph = GRAPH.replace(splits=[{"train": [0, 1, 2], "test": [3, 4]}])
    model = make_gnn()
    for data in (graph, [graph], ks.data.GraphLoader(graph, 1), ks.data.to_tf_dataset(graph, 1)):
        for method in (model.fit, model.evaluate):
            with pytest.raises(ValueError, match="`splits` but no targets.*with_targets"):
                method(data)
    with pytest.raises(ValueError, match="`splits` but no targets"):
        model.fit(graph, validation_split=0.5)
    with pytest.raises(ValueError, match="`splits` its targets"):
        model.fit(ks.data.to_tf_dataset(graph, 1).prefetch(1))
    assert len(model.predict(graph, verbose=0)) == 24


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("train", "validation", "count"),
    [
        (GRAPH.with_targets([1, 2, 3]), GRAPH.with_targets([3, 4]), 1),
        (GRAPH, GRAPH.with_targets([3, 4]), 2),
        (GRAPH.with_targets([2, 3]), GRAPH.replace().to_undirected().with_targets([3, 4]), 1),
        (GRAPHS[:3], [GRAPHS[2], GRAPHS[3]], GRAPHS[2].num_nodes),
    ],
)
def test_overlapping_targets_are_rejected(train, validation, count):
    with pytest.raises(ValueError, match=f"overlap in {count} node-level"):
        make_gnn().fit(train, validation_data=validation)


@pytest.mark.any_backend
def test_same_indices_in_another_graph_do_not_overlap():
    other = GRAPH.replace(nodes=GRAPH.nodes + 1).with_targets([2, 3])
    assert (
        "val_loss"
        in make_gnn().fit(GRAPH.with_targets([2, 3]), validation_data=other, verbose=0).history
    )


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": "binary_crossentropy"},
        {"loss": keras.losses.BinaryFocalCrossentropy()},
        {"loss": "sparse_categorical_crossentropy", "outputs": 2},
        {"metrics": [keras.metrics.AUC()]},
        {"metrics": ["binary_accuracy"]},
        {"metrics": [keras.metrics.Precision()]},
        {"metrics": [keras.metrics.F1Score()]},
        {"metrics": [ks.metrics.BalancedAccuracy()]},
        {"metrics": [ks.metrics.RocAuc()]},
    ],
)
def test_logits_are_rejected_for_probability_scorers(arguments):
    with pytest.raises(ValueError, match="expects probabilities.*from_logits=True"):
        make_gnn(**arguments).fit(GRAPHS)


@pytest.mark.any_backend
def test_output_kind_mismatches_are_rejected():
    model = build_small_model()
    model.compile("sgd", "bce")
    with pytest.raises(ValueError, match="expects probabilities"):
        model.fit(GRAPHS)
    with pytest.raises(ValueError, match="expects logits"):
        make_gnn(activation="sigmoid").fit(GRAPHS)
    with pytest.raises(ValueError, match="expects predicted class ids"):
        make_gnn(metrics=[keras.metrics.Accuracy()]).fit(GRAPHS)


@pytest.mark.any_backend
def test_zero_threshold_accepts_logits():
    model = make_gnn(metrics=[keras.metrics.Recall(thresholds=0)])
    expected = (model.predict(GRAPH, verbose=0)[GRAPH.node_labels == 1] > 0).mean()
    assert model.evaluate(GRAPH, verbose=0)[1] == pytest.approx(expected)


@pytest.mark.parametrize(("built_for", "declared"), [("node", "graph"), ("graph", "node")])
def test_output_level_mismatch_is_rejected(built_for, declared):
    network = build_small_model(level=built_for).network
    with pytest.raises(
        ValueError, match=f"`level` is '{declared}', but the output has a row per {built_for}"
    ):
        ks.GraphModel(network.input, network.output, level=declared).predict(GRAPHS)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("outputs", "loss", "labels", "pattern"),
    [
        (1, None, np.arange(24) % 2 * 2 - 1, "from 0 to 1.*Received: -1"),
        (3, SPARSE, np.arange(24) % 3 - 1, "from 0 to 2.*Received: -1"),
        (3, SPARSE, np.arange(24) % 4, "Received: 3"),
        (3, SPARSE, np.arange(24) / 24, "Received: 0.04"),
        (1, SPARSE, np.zeros(24), "needs an output per class"),
        (2, None, np.zeros(24), r"needs labels of shape \(2,\)"),
        (2, "mse", np.zeros((24, 1)), r"needs labels of shape \(2,\)"),
        (1, "mse", np.zeros((24, 3)), "do not fit"),
        (2, SPARSE, np.zeros((24, 2)), "needs a class id"),
        (
            2,
            "cosine_similarity",
            np.c_[np.zeros(24), np.full(24, np.nan)],
            "NaN in only some columns",
        ),
        (1, None, np.full(24, np.nan), "No target has a label"),
        (1, None, None, "no labels"),
        (1, None, {"a": np.zeros(24), "b": np.zeros(24)}, "keys"),
    ],
)
def test_incompatible_labels_are_rejected(outputs, loss, labels, pattern):
    with pytest.raises(ValueError, match=pattern):
        make_gnn(outputs, loss).fit(GRAPH.replace(node_labels=labels))


def test_invalid_label_in_later_batch_gives_nan():
    graphs = [GRAPH, GRAPH.replace(node_labels=-GRAPH.node_labels)]
    assert np.isnan(make_gnn().evaluate(ks.data.to_tf_dataset(graphs, 1).prefetch(1), verbose=0))


def test_ignore_class_is_unlabelled():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    model, labels = make_gnn(2, loss, ["accuracy"]), np.arange(24) % 3 - 1
    graph = GRAPH.replace(node_labels=labels)
    expected = model.evaluate(graph.with_targets(labels >= 0), verbose=0)
    assert model.evaluate(graph, verbose=0) == pytest.approx(expected)


@pytest.mark.any_backend
def test_schema_mismatch_is_rejected():
    named = GRAPH.replace(feature_names=["C", "N", "O"], class_names=["no", "yes"])
    model = make_gnn()
    with pytest.raises(ValueError, match="feature_names"):
        model.fit(named, validation_data=named.replace(nodes=-named.nodes, feature_names=[*"CNS"]))
    model.fit(named, verbose=0)
    with pytest.raises(ValueError, match="`feature_names`.*like=model.*'S', not 'O'"):
        model.predict(named.replace(feature_names=["C", "N", "S"]))
    with pytest.raises(ValueError, match="`class_names`"):
        model.evaluate(named.replace(class_names=["yes", "no"]))
    for built in (model, build_small_model()):
        with pytest.raises(ValueError, match=r"`nodes` must have.*\(3,\).*shape \(2,\)"):
            built.predict(GRAPH.replace(nodes=GRAPH.nodes[:, :2]))


def test_ignored_edge_weights_are_rejected():
    class NodesOnlyModel(ks.GraphModel):
        def call(self, graph):
            return graph["nodes"]

    declared = ks.GraphInput(3, edge_weights=True)
    convs = [ks.layers.GATConv(1), ks.layers.PNAConv(1), ks.layers.SIRConv(1, aggregator="max")]
    models = [ks.GraphModel(declared, c(declared["nodes"], declared), level="node") for c in convs]
    unweighted_model, attention_model = make_gnn(), ks.GNN(1, conv="gatv2", depth=1)
    unweighted_model.predict(GRAPH, verbose=0)
    for model in (
        unweighted_model,
        build_small_model(),
        NodesOnlyModel(level="node"),
        attention_model,
        *models,
    ):
        with pytest.raises(ValueError, match=r"`edge_weights`.*replace\(edge_weights=None\)"):
            model.predict(GRAPH.replace(edge_weights=np.ones(GRAPH.num_edges)))
    assert len(attention_model.predict(GRAPH, verbose=0)) == GRAPH.num_nodes


@pytest.mark.any_backend
def test_ignored_edge_times_are_rejected():
    timed = GRAPH.replace(edge_times=np.arange(GRAPH.num_edges)).with_targets([3], times=[5])
    with pytest.raises(ValueError, match="ignore `edge_times`"):
        make_gnn().fit(timed)


@pytest.mark.any_backend
def test_categories_beyond_declared_count_are_rejected():
    graph = ks.GraphInput(3, node_categories=4)
    model = ks.GraphModel(
        graph, keras.layers.Embedding(4, 1)(graph["node_categories"]), level="node"
    )
    with pytest.raises(ValueError, match="`node_categories`.*Received: 23"):
        model.predict(GRAPH.replace(node_categories=np.arange(24)))
    with pytest.raises(ValueError, match="reads `node_categories`"):
        model.predict(GRAPH)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"x": np.ones((3, 3))}, "`x` must be a `Graph`"),
        ({"x": []}, "empty"),
        ({"y": np.ones(24)}, "Omit `y`"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"sample_weight": [1, 2]}, "`sample_weight` must have one row per node-level target"),
        ({"class_weight": {2: 1.0}}, "`class_weight` must map classes from 0 to 1"),
        ({"validation_split": 0.001}, "leaves one side empty"),
        ({"x": ks.data.GraphLoader(GRAPH, 1), "validation_split": 0.5}, "needs graphs"),
        ({"x": ks.data.GraphLoader(GRAPHS, 4, level="graph")}, "level='graph'"),
    ],
)
def test_fit_rejects_invalid_arguments(arguments, pattern):
    with pytest.raises((ValueError, TypeError), match=pattern):
        make_gnn().fit(**{"x": GRAPH} | arguments)
