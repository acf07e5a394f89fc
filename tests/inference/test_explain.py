import keras
import networkx as nx
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.layers.registry import CONVS
from tests import helpers


def make_tanh_model(conv, level="node"):
    graph = ks.GraphInput(3)
    h = keras.layers.Activation("tanh")(conv(graph["nodes"], graph))
    h = ks.layers.Readout("sum")(h, graph) if level == "graph" else h
    head = ks.layers.PairScore(2)(h, graph) if level == "pair" else keras.layers.Dense(2)(h)
    return ks.GraphModel(graph, head, level=level)


def test_linear_model_scores_equal_its_terms():
    inputs = ks.GraphInput(2)
    h = ks.layers.SAGEConv(1, aggregator="sum", kernel_initializer="ones")(inputs["nodes"], inputs)
    model = ks.GraphModel(inputs, h, level="node")
    names = {"node_ids": list("abcd"), "feature_names": ["x", "y"]}
    graph = ks.Graph([[1, 2], [3, 0], [5, 1], [7, 7]], [2, 3, 0, 0], [1, 0, 1, 1], **names)
    explanation = model.explain(graph.with_targets([3, 1]), node_id="b", steps=2)
    np.testing.assert_allclose(explanation.edges, [6, 0, 3, 3], atol=1e-5)
    np.testing.assert_allclose(explanation.nodes, [6, 3, 6, 0], atol=1e-5)
    np.testing.assert_allclose(explanation.features, [10, 5], atol=1e-5)
    assert explanation.value == pytest.approx(15)
    assert explanation.to_frame("edges").iloc[0].tolist() == ["c", "b", pytest.approx(6)]
    assert explanation.to_frame("features")["feature"].tolist() == ["x", "y"]


@pytest.mark.any_backend
@pytest.mark.parametrize("name", CONVS)
def test_scores_add_up_for_every_convolution(name):
    model, graph = make_tanh_model(CONVS[name](4)), helpers.make_irregular_graph(hub=False)
    explanation = model.explain(graph, 5, output=1, steps=24)
    value = model.predict(graph, verbose=0)[5, 1]
    empty = model.predict(graph.replace(nodes=0 * graph.nodes), verbose=0)[5, 1]
    assert explanation.value == pytest.approx(value, abs=1e-5)
    assert explanation.nodes.sum() == pytest.approx(value - empty, abs=0.03)
    assert explanation.edges[graph.receivers == 5].all()
    assert name == "cheb" or not explanation.edges[graph.receivers != 5].any()


@pytest.mark.any_backend
@pytest.mark.parametrize("level", ["node", "pair", "graph"])
def test_edge_scores_add_up_to_the_effect_of_all_edges(level):
    model = make_tanh_model(ks.layers.SAGEConv(4), level)
    graphs = [helpers.make_irregular_graph(seed, 10 + seed) for seed in range(2)]
    variants = [graphs, [graph.replace(senders=[], receivers=[]) for graph in graphs]]
    if level == "pair":
        variants = [[g.with_pairs([[0, 1], [2, 5]], hide_edges=False) for g in v] for v in variants]
    target = {"node": 12, "pair": 3, "graph": 1}[level]
    full, edgeless = (model.predict(x, verbose=0)[target] for x in variants)
    explanation = model.explain(variants[0], target)
    assert (explanation.output, explanation.graph.num_nodes) == (full.argmax(), 11)
    assert explanation.edges.sum() == pytest.approx((full - edgeless)[full.argmax()], abs=1e-3)


@pytest.mark.any_backend
@pytest.mark.parametrize("level", ["node", "pair"])
def test_complete_sample_gives_the_full_graphs_scores(level):
    graph, model = helpers.make_irregular_graph(), ks.GNN(1, level=level, depth=2, units=4)
    pairs = graph.with_pairs([[1, 2], [7, 3]], hide_edges=False)
    graph = pairs if level == "pair" else graph.with_targets([9, 3])
    expected = model.explain(graph, 1, steps=3)
    actual = model.explain(ks.data.NeighborLoader(graph, [-1, -1], 2), 1, steps=3)
    np.testing.assert_allclose(actual.edges, expected.edges, atol=1e-5)
    np.testing.assert_allclose(actual.nodes, expected.nodes, atol=1e-5)
    assert np.abs(expected.edges).max() > 1e-3


def make_motif_graph(rng, has_motif):
    """Return a random tree with two marked nodes, which the first edge joins if `has_motif`."""
    tree = nx.random_labeled_tree(12, seed=int(rng.integers(2**31)))
    pairs = list(tree.edges if has_motif else nx.non_edges(tree))
    marked = pairs[rng.integers(len(pairs))]
    edges = np.array(sorted(tree.edges, key=lambda edge: edge != marked))
    nodes = np.eye(2)[np.isin(range(12), marked) * 1]
    return ks.Graph(nodes, *edges.T, graph_label=int(has_motif)).to_undirected()


@pytest.mark.any_backend
def test_planted_motif_ranks_first():
    rng = np.random.default_rng(0)
    graphs = [make_motif_graph(rng, i % 2) for i in range(128)]
    model = ks.GNN(1, level="graph", depth=1, units=16, dropout=0)
    model.compile(keras.optimizers.Adam(0.02), helpers.make_logit_loss())
    model.fit(graphs, epochs=25, verbose=0)
    for graph in (make_motif_graph(rng, True) for _ in range(5)):
        explanation = model.explain(graph, steps=8)
        assert explanation.value > 0
        assert set(explanation.to_frame("edges").index[:2]) == {0, 11}  # the edge and its reverse


@pytest.mark.any_backend
def test_figures_show_ids_and_molecules():
    graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_ids=["a", "$b$", "c"])
    figure = ks.plot.explanation(ks.GNN(1, depth=2, units=4).explain(graph, 2, steps=2))
    assert {text.get_text() for text in figure.axes[0].texts} == {" a", r" \$b\$", " c"}
    molecules = ks.io.from_smiles(["[NH3+]Cc1cc[nH]c1", "[Pt]"])
    model = ks.GNN(1, level="graph", depth=1, units=4)
    for target in range(2):
        assert ks.plot.explanation(model.explain(molecules, target, steps=2)).axes[0].images
    from rdkit import Chem

    rebuilt = Chem.MolToSmiles(ks.io.smiles.rebuild_molecule(molecules[0]))
    assert rebuilt == Chem.CanonSmiles("[NH3+]Cc1cc[nH]c1")


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "arguments", [{"target": 3}, {"output": 1}, {"node_id": "a"}, {"baseline": [0]}, {"steps": 0}]
)
def test_invalid_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        ks.GNN(1, depth=0, units=2).explain(ks.Graph(np.eye(3), [0], [1]), **arguments)


@pytest.mark.any_backend
def test_output_may_be_a_class_name():
    graph = ks.Graph(np.eye(3), [0], [1], node_labels=[0, 1, 2], class_names=list("abc"))
    model = ks.GNN(3, depth=0, units=2)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(graph, verbose=0)
    assert [model.explain(graph, output=name, steps=1).output for name in "cab"] == [2, 0, 1]
    with pytest.raises(ValueError, match="one of"):
        model.explain(graph, output="d")
