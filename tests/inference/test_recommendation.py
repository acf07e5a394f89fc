import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.inference import recommendation
from tests import helpers
from tests.hetero_data import make_shop_graph


def score_all_pairs(model, graph, shape):
    pairs = np.argwhere(np.ones(shape))
    return model.predict(graph.with_pairs(pairs, hide_edges=False), verbose=0).reshape(shape)


def test_top_items_equal_those_of_scoring_every_pair(monkeypatch):
    monkeypatch.setattr(recommendation, "_CHUNK_SIZE", 50)
    graph = make_shop_graph(user_count=5, item_count=20)
    options = {"directed": True, "activation": "sigmoid", "node_embeddings": True}
    model = ks.GNN(1, level="pair", depth=0, units=4, **options)
    scores, edges = score_all_pairs(model, graph, (5, 20)), graph.edge_sets["buys"]
    scores[edges.senders, edges.receivers] = -1
    frame = model.recommend(graph, ["u3", "u0", "u4"], k=3)
    expected = np.argsort(-scores[[3, 0, 4]], axis=1)[:, :3]
    assert frame["target"].tolist() == (expected.ravel() + 100).tolist()
    assert frame[["source", "rank"]].values.tolist()[2:4] == [["u3", 3], ["u0", 1]]
    np.testing.assert_allclose(frame["score"][:3], scores[3, expected[0]], atol=1e-5)
    assert len(model.recommend(graph, k=99)) == 5 * 14
    with pytest.raises(ValueError, match="'u9'"):
        model.recommend(graph, ["u9"])


@pytest.mark.any_backend
def test_metrics_equal_their_definitions():
    inputs = ks.GraphInput(1)
    scorer = ks.layers.PairScore(hidden_units=1, kernel_initializer="ones")
    model = ks.GraphModel(inputs, scorer(inputs["nodes"], inputs), level="pair")
    # Scores grow with the features. Node 0 has seen node 6, and node 3 ties with node 2.
    graph = ks.Graph([1, 2, 3, 3, 5, 6, 7], [0, 1, 0], [6, 6, 1])
    metrics = ks.evaluate_ranking(model, graph.with_pairs([[0, 4], [0, 3], [1, 3]]), k=3)
    gains = 1 / np.log2([2, 3])
    expected = {"recall": 0.25, "ndcg": gains[1] / gains.sum() / 2, "mrr": (1 / 2 + 1 / 4) / 2}
    assert metrics == pytest.approx(expected)
    doubled = ks.GraphModel(inputs, 2 * scorer(inputs["nodes"], inputs), level="pair")
    with pytest.raises(ValueError, match="output is that of its `PairScore`"):
        doubled.recommend(graph)


def test_ranking_loss_equals_a_softmax_per_first_node():
    pairs, labels = [[0, 1], [2, 1], [0, 3], [0, 4], [2, 3], [1, 4]], [1, 1, 0, 0, 0, 1]
    graph = ks.Graph(np.random.default_rng(0).normal(size=(5, 3)), [], []).with_pairs(pairs, labels)
    model = ks.GNN(1, level="pair", depth=0, units=4)
    model.compile(keras.optimizers.SGD(0.0), ks.losses.RankingLoss())
    loss = model.fit(graph, verbose=0).history["loss"][0]
    s = np.exp(model.predict(graph, verbose=0)[:, 0])
    expected = -np.log(s[0] / (s[0] + s[2] + s[3]) * s[1] / (s[1] + s[4])) / 3
    assert loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.any_backend
@pytest.mark.parametrize("is_random", [False, True])
def test_ranking_learns_tastes_or_scores_chance(is_random):
    train, _, test = ks.split_links(make_shop_graph(0, 300, 46, is_random), test=0.3)
    model = ks.GNN(1, level="pair", depth=1, units=8)
    model.compile(keras.optimizers.Adam(0.03), ks.losses.RankingLoss(), metrics=["auc"])
    model.fit(ks.data.LinkLoader(train, negatives=2), epochs=5, verbose=0)
    recall = ks.evaluate_ranking(model, test, k=21)["recall"]
    assert recall == pytest.approx(0.5, abs=0.08) if is_random else recall > 0.95


def test_average_precision_equals_its_definition():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(2, size=60), rng.integers(-8, 8, size=60).astype("float32")
    expected = np.mean([labels[scores >= score].mean() for score in scores[labels == 1]])
    metric = ks.metrics.AveragePrecision(from_logits=True)
    for rows in (slice(25), slice(25, None)):
        metric.update_state(labels[rows], scores[rows])
    assert helpers.to_numpy(metric.result()) == pytest.approx(expected, rel=1e-5)
