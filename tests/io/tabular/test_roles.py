"""Tests that labels, ids and times are not features, and that `like=` restores read options."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_sinc as ks
from tests import helpers
from tests.io.graphs import get_edge_list

pytestmark = pytest.mark.any_backend

PATH_EDGES = pd.DataFrame({"source": range(40), "target": range(1, 41)})
RANDOM_BITS = np.random.default_rng(0).integers(2, size=40)


@pytest.mark.parametrize("name", ["label", "Label", "y", "class", "state_label", "transaction_id"])
def test_edge_labels_and_ids_are_not_default_features(name):
    edges = PATH_EDGES.assign(**{name: RANDOM_BITS if "id" not in name else range(40)}, km=1.5)
    assert ks.io.from_dataframes(edges).edge_feature_names == ("km",)
    assert ks.io.from_dataframes(edges, edge_features=name).edge_feature_names == (name,)


def test_edge_label_creates_labelled_pairs():
    edges = PATH_EDGES[:3].assign(weight=["no", "yes", None], km=1.5)
    graph = ks.io.from_dataframes(edges, edge_label="weight")
    assert (graph.pairs.tolist(), graph.class_names) == ([[0, 1], [1, 2], [2, 3]], ("no", "yes"))
    np.testing.assert_array_equal(graph.pair_labels, [0, 1, np.nan])
    assert (graph.num_edges, graph.edge_weights, graph.edge_feature_names) == (6, None, ("km",))
    for role in ("edge_features", "weight", "edge_type"):
        with pytest.raises(ValueError, match="also an input"):
            ks.io.from_dataframes(
                PATH_EDGES.assign(sign=RANDOM_BITS), edge_label="sign", **{role: "sign"}
            )


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("is_fraud", RANDOM_BITS, RANDOM_BITS),
        ("verdict", np.array(["ok", "fraud"])[RANDOM_BITS], RANDOM_BITS),
        ("weight", (2 * RANDOM_BITS - 1) * (np.arange(40) % 10 + 1), RANDOM_BITS),
        ("price", np.arange(40) * 1.5, np.log1p(np.arange(40))),
    ],
)
def test_rejects_labels_leaked_by_default_column(name, values, labels):
    edges = PATH_EDGES.assign(**{name: values})
    graph = ks.io.from_dataframes(edges)
    with pytest.raises(ValueError, match=f"'{name}.*determines `labels`.*`edge_label=`"):
        graph.with_pairs(PATH_EDGES.to_numpy()[::-1], labels[::-1], hide_edges=False)
    shuffled = np.random.default_rng(1).permutation(labels)
    assert len(graph.with_pairs(PATH_EDGES.to_numpy(), shuffled, hide_edges=False).pairs) == 40
    explicit = ks.io.from_dataframes(edges, edge_features=name)
    assert len(explicit.with_pairs(PATH_EDGES.to_numpy(), labels, hide_edges=False).pairs) == 40


def test_rejects_label_copy_on_visible_edge():
    edges = PATH_EDGES.assign(fraud=RANDOM_BITS, copy=RANDOM_BITS)
    with pytest.raises(ValueError, match="'copy' determines"):
        ks.io.from_dataframes(edges, edge_label="fraud")
    noisy = edges.assign(copy=RANDOM_BITS + np.arange(40) / 50)
    assert ks.io.from_dataframes(noisy, edge_label="fraud").edge_feature_names == ("copy",)
    for arguments in ({}, {"edge_features": "fraud"}):
        graph = ks.io.from_dataframes(
            edges.assign(timestamp=range(40)), edge_label="fraud", **arguments
        )
        with pytest.raises(ValueError, match="determines"):
            graph.with_pairs(
                graph.pairs[::-1], graph.pair_labels[::-1], times=graph.pair_times[::-1] + 1
            )


def test_like_creates_unlabelled_pairs_and_requires_times():
    edges = PATH_EDGES.assign(fraud=RANDOM_BITS, date="2024-01-31")
    graph = ks.io.from_dataframes(edges, edge_label="fraud")
    unlabelled = ks.io.from_dataframes(edges.drop(columns="fraud"), like=graph)
    assert (unlabelled.pairs.tolist(), unlabelled.pair_labels, len(unlabelled.pair_times)) == (
        graph.pairs.tolist(),
        None,
        40,
    )
    with pytest.raises(ValueError, match="`edge_time` must be a column.*Received: 'date'"):
        ks.io.from_dataframes(edges.drop(columns="date"), like=graph)


def test_id_columns_are_not_numeric_features():
    ids = np.random.default_rng(0).permutation(41) + 1000
    columns = {"facebook_id": ids, "userId": ids, "index": ids, "account_number": ids, "paid": ids}
    nodes = pd.DataFrame({"id": range(41), "city_id": ids % 2 + 7, **columns})
    assert ks.io.from_dataframes(PATH_EDGES, nodes).feature_names == (
        "city_id=7",
        "city_id=8",
        "paid",
    )
    assert ks.io.from_dataframes(PATH_EDGES, nodes, features="userId").feature_names == ("userId",)


@pytest.mark.parametrize(
    ("name", "values", "is_time"),
    [
        ("time", 1.7e9 + RANDOM_BITS, True),
        ("t", np.arange(40), True),
        ("created_at", "2024-01-31", True),
        ("ts", RANDOM_BITS, True),
        ("sent_at", 1.7e9 + RANDOM_BITS, True),
        ("InvoiceDate", "2024-01-31", True),
        ("block", 1.7e9 + np.arange(40), True),
        ("travel_time", np.arange(40), False),
        ("time", RANDOM_BITS + 30, False),
        ("revenue", 1.7e9 + RANDOM_BITS, False),
    ],
)
def test_time_column_detection(name, values, is_time):
    graph = ks.io.from_dataframes(PATH_EDGES.assign(**{name: values}))
    assert (graph.edge_times is not None, graph.edges is None) == (is_time, is_time)


@pytest.mark.parametrize("marker", ["unknown", "?", -1])
def test_unlabelled_marker(marker):
    nodes = pd.DataFrame({"id": range(4), "y": [0, 1, marker, 2]})
    with pytest.raises(ValueError, match="`unlabelled="):
        ks.io.from_dataframes(PATH_EDGES[:3], nodes, label="y")
    graph = ks.io.from_dataframes(PATH_EDGES[:3], nodes, label="y", unlabelled=marker)
    np.testing.assert_array_equal(graph.node_labels, [0, 1, np.nan, 2])
    assert graph.class_names == ("0", "1", "2")


def train_and_reload(graph, directory):
    model = ks.GNN(1, depth=1, units=4)
    model.compile("sgd", helpers.make_logit_loss())
    model.fit(graph, verbose=0)
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


def test_saved_model_restores_read_options(tmp_path):
    paths = tmp_path / "edges.csv", tmp_path / "nodes.csv"
    paths[0].write_bytes("p:q:km:kind:at\né:b:1.250:x:3\nb:c:2,5:y:1\n".encode("cp1252"))
    rows = "age:name:zip:plan:won\n:é:10:0:yes\n30:b:9:1:?\n4:c:9:0:no\n"
    paths[1].write_bytes(rows.encode("cp1252"))
    options = {"encoding": "cp1252", "separator": ":", "decimal": ",", "directed": True}
    options |= {"source": "q", "target": "p", "node_id": "name", "label": "won", "fill": -1}
    options |= {"weight": "km", "edge_type": "kind", "edge_time": "at", "unlabelled": "?"}
    graph = ks.io.read_csv(*paths, categorical="zip", node_category="plan", **options)
    model = train_and_reload(graph, tmp_path)

    reloaded = ks.io.read_csv(*paths, like=model)
    fields = ("edge_weights", "edge_types", "edge_times")
    assert get_edge_list(reloaded, *fields) == [("b", "é", 1250, 0, 3), ("c", "b", 2.5, 1, 1)]
    assert reloaded.nodes.tolist() == [[-1, 0, 1], [30, 1, 0], [4, 1, 0]]
    assert reloaded.node_categories.tolist() == [0, 1, 0]
    np.testing.assert_array_equal(reloaded.node_labels, [1, np.nan, 0])

    paths[1].write_bytes("name:plan:zip:age\né:0:9:\nb:0:9:1\nc:1:10:2\n".encode("cp1252"))
    unlabelled = ks.io.read_csv(*paths, like=model, directed=False, fill=7)
    assert (unlabelled.node_labels, unlabelled.num_edges, unlabelled.nodes[0, 0]) == (None, 4, 7)


def test_like_restores_direction_and_dropped_fields(tmp_path):
    edges = PATH_EDGES.assign(weight=2.0)
    reference = (
        ks.io.from_dataframes(edges, directed=True).replace(edge_weights=None).to_undirected()
    )
    reloaded = ks.io.from_dataframes(edges, like=reference)
    assert (reloaded.num_edges, reloaded.edge_weights) == (80, None)
    assert ks.io.from_scipy([[0, 1], [0, 0]], like=reference).num_edges == 2

    graph = ks.Graph(
        np.ones(41), PATH_EDGES["source"], PATH_EDGES["target"], node_labels=[0, *RANDOM_BITS]
    )
    model = train_and_reload(graph, tmp_path)
    assert ks.io.from_dataframes(PATH_EDGES, like=model).num_edges == 40
    with pytest.raises(ValueError, match="trained on directed edges.*`like=model`"):
        model.predict(ks.io.from_dataframes(PATH_EDGES))
