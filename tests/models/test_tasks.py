"""Links, missing labels, and the fields that `GNN` reads."""

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers

GRAPHS = helpers.make_graphs_with_all_fields(6)


def make_community_graph():
    rng = np.random.default_rng(0)
    groups = np.arange(120) % 8
    adjacency = (rng.random((120, 120)) < 0.4) & (groups[:, None] == groups)
    return ks.Graph(np.eye(8)[groups], *np.nonzero(adjacency)).to_undirected()


@pytest.mark.any_backend
@pytest.mark.slow
def test_link_prediction_resamples_negatives_each_epoch():
    graph = make_community_graph()
    train, val, _ = ks.split_links(graph, 0.1, 0.1)
    model = ks.GNN(1, level="pair", depth=1, units=16)
    auc = keras.metrics.AUC(from_logits=True, name="auc")
    model.compile(keras.optimizers.Adam(0.01), helpers.make_logit_loss(), metrics=[auc])
    with pytest.raises(ValueError, match="overlap"):
        model.fit(ks.data.LinkLoader(graph), validation_data=val)

    loader, epochs = ks.data.LinkLoader(train), set()
    record_pairs = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: epochs.add(loader[0][0]["pairs"].tobytes())
    )
    history = model.fit(
        loader, validation_data=val, epochs=8, callbacks=[record_pairs], verbose=0
    ).history
    assert history["val_auc"][-1] > 0.9
    assert len(epochs) == 8
    assert model.embed(train).shape == (120, 16)


@pytest.mark.parametrize(
    ("conv", "level"),
    [
        ("sinc", "graph"),
        pytest.param("gin", "node", marks=pytest.mark.any_backend),
        pytest.param("gcn", "pair", marks=pytest.mark.any_backend),
    ],
)
def test_gnn_reads_all_fields(conv, level):
    model = ks.GNN(1, conv=conv, level=level, depth=1, units=8, normalization="graph")
    model.compile("adam", helpers.make_logit_loss())
    model.fit(GRAPHS, verbose=0)
    before = model.predict(GRAPHS, verbose=0)
    for field in ("edges", "edge_weights", "edge_types", "node_categories", "graph_features"):
        changed = [g.replace(**{field: getattr(g, field)[::-1]}) for g in GRAPHS]
        assert not np.allclose(model.predict(changed, verbose=0), before, atol=1e-6), field
    with pytest.raises(ValueError, match="`num_node_categories`.*Received: 4"):
        model.predict(GRAPHS[0].replace(node_categories=np.full(GRAPHS[0].num_nodes, 4)))
    with pytest.raises(ValueError, match="reads `graph_features`"):
        model.predict(GRAPHS[0].replace(graph_features=None))


def test_missing_multi_label_entries_are_masked():
    rng = np.random.default_rng(0)
    labels = np.where(rng.random((40, 3)) < 0.3, np.nan, rng.integers(2, size=(40, 3)))
    graphs = [
        g.replace(graph_label=y)
        for g, y in zip(helpers.make_random_graphs(40), labels, strict=True)
    ]
    model = helpers.build_small_model(3, "graph", "sigmoid")
    metrics = [
        "accuracy",
        keras.metrics.AUC(multi_label=True, num_thresholds=5000, name="auc"),
        keras.metrics.Precision(class_id=1, name="precision"),
    ]
    model.compile("sgd", "bce", metrics=metrics)
    assert np.isfinite(model.fit(graphs, batch_size=7, verbose=0).history["loss"]).all()

    p, is_labelled = model.predict(graphs, verbose=0), ~np.isnan(labels)
    ordered = [q[y == 1][:, None] > q[y == 0] for q, y in zip(p.T, labels.T, strict=True)]
    expected = {
        "loss": -np.log(np.where(labels == 1, p, 1 - p))[is_labelled].mean(),
        "accuracy": ((p > 0.5) == labels)[is_labelled].mean(),
        "auc": np.mean([pairs.mean() for pairs in ordered]),
        "precision": labels[is_labelled[:, 1] & (p[:, 1] > 0.5), 1].mean(),
    }
    actual = model.evaluate(graphs, batch_size=7, verbose=0, return_dict=True)
    assert actual == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("reduction", ["sum", "sum_over_batch_size"])
def test_multi_column_regression_matches_keras_loss(reduction):
    graph = helpers.make_irregular_graph()
    graph = graph.replace(node_labels=graph.nodes[:, :2])
    model, loss = helpers.build_small_model(2), keras.losses.MeanSquaredError(reduction)
    model.compile("sgd", loss)
    weights = np.linspace(0, 2, 24)
    expected = loss(graph.node_labels.copy(), model.predict(graph, verbose=0), weights)
    actual = model.evaluate(graph, sample_weight=weights, verbose=0)
    assert actual == pytest.approx(helpers.to_numpy(expected), rel=1e-5)


@pytest.mark.any_backend
@pytest.mark.parametrize("reduction", ["sum", None])
def test_summed_loss_is_independent_of_batch_size(reduction):
    graphs, model = helpers.make_random_graphs(9), helpers.build_small_model()
    model.compile("sgd", keras.losses.MeanSquaredError(reduction))
    errors = model.predict(graphs, verbose=0)[:, 0] - graphs.fields["node_labels"]
    for batch_size in (2, 9):
        loss = model.evaluate(graphs, batch_size=batch_size, verbose=0)
        assert loss == pytest.approx(np.square(errors).sum(), rel=1e-5)


@pytest.mark.parametrize(
    "task",
    [
        "ids",
        *(
            pytest.param(task, marks=pytest.mark.any_backend)
            for task in ("binary", "several labels", "one-hot")
        ),
    ],
)
def test_auc_alias_is_roc_auc(task):
    graph, rng = helpers.make_irregular_graph(), np.random.default_rng(0)
    ids = rng.integers(3, size=24)
    flags = np.c_[ids == 0, np.where(ids == 1, np.nan, ids), np.ones(24)] / [1, 2, 1]
    labels, loss = {
        "binary": (ids == 0, keras.losses.BinaryCrossentropy),
        "several labels": (flags, keras.losses.BinaryCrossentropy),
        "ids": (ids, keras.losses.SparseCategoricalCrossentropy),
        "one-hot": (np.eye(3)[ids], keras.losses.CategoricalCrossentropy),
    }[task]
    model = helpers.build_small_model(1 if task == "binary" else 3)
    model.compile("sgd", loss(from_logits=True), metrics=["auc"])
    scores, columns = model.predict(graph, verbose=0), np.reshape(labels, (24, -1))[:, :2]
    if task in ("ids", "one-hot"):
        scores, columns = np.exp(scores) / np.exp(scores).sum(1, keepdims=True), np.eye(3)[ids]
    differences = [s[y == 1, None] - s[y == 0] for s, y in zip(scores.T, columns.T, strict=False)]
    expected = np.mean([(np.sign(d).mean() + 1) / 2 for d in differences])
    logs = model.evaluate(graph.replace(node_labels=labels), verbose=0, return_dict=True)
    assert logs["auc"] == pytest.approx(expected, abs=5e-3)


@pytest.mark.any_backend
def test_reversed_pairs_overlap_unless_scorer_is_directed():
    graph, pairs = helpers.make_irregular_graph(), np.array([[0, 1], [2, 3]])
    train, val = (graph.with_pairs(p, [0, 1], hide_edges=False) for p in (pairs, pairs[:, ::-1]))
    symmetric, directed = (ks.GNN(1, level="pair", depth=0, directed=d) for d in (False, True))
    for model in (symmetric, directed):
        model.compile("sgd", helpers.make_logit_loss())
    with pytest.raises(ValueError, match="overlap in 2 pair-level"):
        symmetric.fit(train, validation_data=val)
    assert "val_loss" in directed.fit(train, validation_data=val, verbose=0).history
    negatives = [[1, 0], *([node, 23] for node in range(4))]  # two random samples may share one
    val = graph.with_pairs([*negatives, [5, 6]], [0] * 5 + [1], hide_edges=False)
    assert "val_loss" in symmetric.fit(train, validation_data=val, verbose=0).history


def test_quantize_leaves_graph_layers_unchanged(tmp_path):
    inputs, x = ks.GraphInput(3), helpers.make_unpadded_batch(helpers.make_irregular_graph())
    outputs = ks.layers.PNAConv(4, delta=1.0)(inputs["nodes"], inputs)
    plain = keras.Model(inputs, outputs)
    expected = plain.predict_on_batch(x)
    with pytest.raises(ValueError, match="does not support `quantize`"):
        ks.GraphModel(inputs, outputs, level="node").quantize("int8")
    with pytest.warns(UserWarning):
        plain.quantize("int8")
    plain.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict_on_batch(x), expected, atol=1e-5)
