import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.layers import hetero
from tests import helpers
from tests.hetero_data import make_citation_graph, make_shop_graph

PAPER, AUTHOR = "paper v1.0", "the author"


def make_graphs(level, count=3):
    graphs = [make_citation_graph(i, 9 + 2 * i, 4 + i, graph_label=i % 2) for i in range(count)]
    options = {"edge_set": "writes", "hide_edges": False}
    if level == "pair":
        graphs = [graph.with_pairs([[0, 1], [3, 8]], [0, 1], **options) for graph in graphs]
    return ks.GraphDataset(graphs)


def train_model(model, data, epochs=2, **options):
    model.compile(keras.optimizers.Adam(0.02), helpers.make_logit_loss(), metrics=["auc"])
    model.fit(data, epochs=epochs, verbose=0, **options)
    return model


def build_functional_model(graph, make_layer):
    inputs = ks.GraphInput(like=graph)
    h = {name: inputs[f"{name}.nodes"] for name in graph.node_sets}
    h = make_layer(outputs=[PAPER])(h, inputs)[PAPER]
    outputs = keras.layers.Dense(1)(keras.layers.BatchNormalization()(h))
    return ks.GraphModel(inputs, outputs, level="node")


@pytest.mark.parametrize(
    "level", ["node", *(pytest.param(x, marks=pytest.mark.any_backend) for x in ("pair", "graph"))]
)
def test_batches_equal_single_unpadded_graphs_after_reloading(level, tmp_path):
    graphs = make_graphs(level)
    model = train_model(ks.GNN(1, level=level, depth=1, units=4), graphs, batch_size=2)
    actual = model.predict(graphs, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    inputs = [
        helpers.make_unpadded_batch(graph)
        for graph in graphs[: 3 if helpers.BACKEND == "torch" else 1]
    ]
    call = helpers.compile_function(model)
    expected = np.concatenate([helpers.to_numpy(call(x)) for x in inputs])
    np.testing.assert_allclose(actual[: len(expected)], expected, atol=1e-4)
    assert len(actual) == {"node": 33, "pair": 6, "graph": 3}[level]


@pytest.mark.any_backend
@pytest.mark.parametrize("conv", ["sinc", "gcn", "sage"])
@pytest.mark.parametrize("level", ["node", "pair"])
def test_complete_samples_equal_the_full_graph(conv, level):
    graph = make_graphs(level)[2].to_undirected()
    graph = graph.with_targets([5, 0, 7]) if level == "node" else graph
    loader = ks.data.NeighborLoader(graph, dict.fromkeys(graph.edge_sets, (-1, -1)), 2)
    model = train_model(ks.GNN(1, level=level, conv=conv, depth=2, units=4, smoothing=0.5), loader)
    expected = model.predict(graph, verbose=0)
    np.testing.assert_allclose(model.predict(loader, verbose=0), expected, atol=1e-4)
    unpadded = ks.data.GraphLoader(graph, 1, level={}, pad=False)
    np.testing.assert_allclose(model.predict(unpadded, verbose=0), expected, atol=1e-4)
    explanations = [model.explain(x, 1, steps=2) for x in (graph, loader)]
    for kind in ("nodes", "edges", "features"):
        for name, scores in getattr(explanations[0], kind).items():
            np.testing.assert_allclose(getattr(explanations[1], kind)[name], scores, atol=1e-4)
    assert set(explanations[0].to_frame("edges")["set"]) >= {"writes", "is.cited by"}
    assert model.embed(loader).shape == ((3, 4) if level == "node" else (2, 2, 4))


@pytest.mark.any_backend
@pytest.mark.parametrize("normalization", ["layer", "batch"])
def test_skipping_distant_receivers_changes_no_update(normalization, monkeypatch):
    graph = make_citation_graph(paper_count=60, is_timed=True).with_targets([5, 0, 7])
    hops, trim_receivers = set(), hetero.trim_receivers

    def record_hop(x, view, hop):
        hops.add(hop)
        return trim_receivers(x, view, hop)

    weights = []
    for replacement in (record_hop, lambda x, view, _: (x, view)):
        monkeypatch.setattr(hetero, "trim_receivers", replacement)
        keras.utils.set_random_seed(0)
        model = ks.GNN(1, depth=2, units=4, dropout=0.0, normalization=normalization)
        model.compile(keras.optimizers.SGD(0.5), "mse")
        model.fit(ks.data.NeighborLoader(graph, [2, 2], 3), epochs=2, verbose=0)
        weights.append(np.concatenate([np.ravel(w) for w in model.get_weights()]))
    np.testing.assert_allclose(*weights, atol=1e-4)
    assert hops == ({0, 1} if normalization == "layer" else set())


@pytest.mark.any_backend
def test_shared_functional_layer_computes_its_farthest_hop():
    graph = make_citation_graph(paper_count=60).to_undirected().with_targets([5, 0, 7])
    inputs, conv = ks.GraphInput(like=graph), ks.layers.HeteroConv(ks.layers.SAGEConv(4))
    h = {name: keras.layers.Dense(4)(inputs[f"{name}.nodes"]) for name in graph.node_sets}
    model = ks.GraphModel(inputs, conv(conv(h, inputs), inputs)[PAPER], level="node")
    assert model._count_remaining_hops()[id(conv)] == 1
    actual = model.predict(ks.data.NeighborLoader(graph, [-1, -1], 2), verbose=0)
    np.testing.assert_allclose(actual, model.predict(graph, verbose=0), atol=1e-5)


@pytest.mark.any_backend
def test_fanouts_apply_per_edge_set():
    graph = make_citation_graph(paper_count=40).with_targets([1, 2, 3])
    fanouts = {"writes": [1], "is.cited by": [-1], "hosts": [1], "none": [1]}
    sample = ks.data.NeighborLoader(graph, fanouts, 3).draw_sample(0).graph
    degrees = {k: np.bincount(x.receivers, minlength=4)[1:4] for k, x in graph.edge_sets.items()}
    expected = [0, degrees["is.cited by"].sum(), 0, np.minimum(degrees["writes"], 1).sum()]
    assert np.bincount(sample.edge_types, minlength=4).tolist() == expected


@pytest.mark.any_backend
@pytest.mark.parametrize("is_random", [False, True])
def test_relations_are_told_apart_and_coin_flips_score_chance(is_random):
    rng, count = np.random.default_rng(0), 800
    signs, (likes, hates) = rng.normal(size=50), rng.integers(50, size=(2, count))
    labels = rng.integers(2, size=count) if is_random else signs[likes] > signs[hates]
    nodes = {"user": ks.NodeSet(count=count, labels=labels), "item": ks.NodeSet(signs)}
    ends = {"likes": likes, "hates": hates}
    edges = {name: ks.EdgeSet("item", "user", x, np.arange(count)) for name, x in ends.items()}
    train, _, test = ks.split_nodes(ks.HeteroGraph(nodes, edges), test=0.6)
    auc = train_model(ks.GNN(1, depth=1, units=8), train, 30).evaluate(test, verbose=0)[1]
    assert auc == pytest.approx(0.5, abs=0.08) if is_random else auc > 0.97


@pytest.mark.any_backend
@pytest.mark.parametrize("name", ["sinc", "hgt"])
def test_functional_model_reloads_and_samples(name, tmp_path):
    graph = make_citation_graph()
    edges = {k: x for k, x in graph.edge_sets.items() if x.weights is None}
    graph = ks.HeteroGraph(graph.node_sets, edges)

    def make_layer(**options):
        if name == "hgt":
            return ks.layers.HGTConv(4, heads=2, **options)
        return ks.layers.HeteroConv(ks.layers.SINCConv(4), **options)

    model = train_model(build_functional_model(graph, make_layer), graph)
    expected = model.predict(graph, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    loader = ks.data.NeighborLoader(graph, [-1], 5)
    np.testing.assert_allclose(model.predict(loader, verbose=0), expected, atol=1e-5)


@pytest.mark.skipif(helpers.BACKEND != "tensorflow", reason="exports in-process")
def test_saved_model_takes_flat_keys_and_ids(tmp_path):
    import tensorflow as tf
    from tensorflow.core.protobuf import saved_model_pb2

    graph = make_citation_graph(is_timed=True, graph_label=1)
    model = ks.GNN(1, level="graph", depth=1, units=4, node_embeddings=True)
    model.predict(graph, verbose=0)
    model.id_embedding.embeddings.assign(np.random.default_rng(0).normal(size=(22, 4)))
    model.export(tmp_path, verbose=False)
    served, x = tf.saved_model.load(str(tmp_path)), helpers.make_unpadded_batch(graph)
    request = {key: values.tolist() for key, values in x.items() if key != "pairs"}
    request |= {f"{k}.node_ids": list(map(str, v.get_ids())) for k, v in graph.node_sets.items()}
    np.testing.assert_allclose(served.serve(request), model.predict(graph, verbose=0), atol=1e-5)
    names = {key.replace(" ", "_") for key in request}
    proto = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    assert set(proto.meta_graphs[0].signature_def["serving_default"].inputs) == names
    with pytest.raises(tf.errors.InvalidArgumentError, match="`hosts.senders` must be at least"):
        served.serve(request | {"hosts.senders": [2] * 5})


@pytest.mark.any_backend
def test_other_sets_or_targets_are_rejected():
    graph = make_citation_graph()
    model = train_model(ks.GNN(1, depth=1, units=4), graph, 1, validation_split=0.25)
    unlabelled = {**graph.node_sets, PAPER: ks.NodeSet(graph.node_sets[PAPER].features)}
    actual = model.predict(ks.HeteroGraph(unlabelled, graph.edge_sets), verbose=0)
    np.testing.assert_array_equal(actual, model.predict(graph, verbose=0))
    assert model.with_head(3).predict(graph, verbose=0).shape == (12, 3)
    for data, message in [
        (graph.with_targets([0], node_set=AUTHOR), "predicts for `node_set='paper v1.0'`"),
        (graph.to_undirected(), "was built for the sets"),
        (graph.to_homogeneous(), "Received: `Graph`s"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(data)
    with pytest.raises(ValueError, match="which nodes to predict"):
        ks.GNN(1).predict(make_shop_graph())
    with pytest.raises(ValueError, match="joins two node sets"):
        ks.GNN(1, conv="cheb").predict(graph)
    with pytest.raises(ValueError, match="overlap"):
        model.fit(graph.with_targets([0, 1]), validation_data=graph.with_targets([1, 2]))
