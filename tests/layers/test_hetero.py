"""`HeteroConv` and `HGTConv` against dense equations and PyG."""

import warnings

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers
from tests.hetero_data import make_citation_graph

PAPER, AUTHOR = "paper v1.0", "the author"
SETS = make_citation_graph()
GRAPH = ks.HeteroGraph(
    {PAPER: SETS.node_sets[PAPER], AUTHOR: ks.NodeSet(np.random.default_rng(0).random((7, 4)))},
    {
        name: ks.EdgeSet(x.source, x.target, x.senders, x.receivers)
        for name, x in SETS.edge_sets.items()
        if name in ("writes", "is.cited by")
    },
).to_undirected()
ENDS = {name: (x.source, x.target) for name, x in GRAPH.edge_sets.items()}
X = {name: nodes.features.copy() for name, nodes in GRAPH.node_sets.items()}
LAYERS = {
    "sinc": lambda: ks.layers.HeteroConv(ks.layers.SINCConv(4), "max", edge_sets=ENDS),
    "hgt": lambda: ks.layers.HGTConv(4, heads=2, edge_sets=ENDS),
}


def randomize_weights(layer):
    rng = np.random.default_rng(0)
    layer(X, helpers.make_unpadded_batch(GRAPH))
    layer.set_weights([0.5 * rng.normal(size=weight.shape) for weight in layer.weights])
    return helpers.to_numpy(layer(X, helpers.make_unpadded_batch(GRAPH)))


@pytest.mark.any_backend
def test_sinc_context_spans_all_relations():
    layer = ks.layers.HeteroConv(ks.layers.SINCConv(4), edge_sets=ENDS)
    actual = randomize_weights(layer)[PAPER]
    incoming = [
        x for x in zip(layer.convs, GRAPH.edge_sets.values(), strict=True) if x[1].target == PAPER
    ]

    def apply(dense, x):
        return x @ dense.kernel.numpy() + (dense.bias.numpy() if dense.use_bias else 0)

    context, expected = np.zeros((2, 12, 4))
    for conv, edges in incoming:
        np.add.at(context, edges.receivers, apply(conv.context, X[edges.source])[edges.senders])
    for conv, edges in incoming:
        queries, keys = apply(conv.query, X[PAPER]) + context, apply(conv.key, X[edges.source])
        total = np.zeros((12, 4))
        messages = np.maximum(queries[edges.receivers] + keys[edges.senders], 0)
        np.add.at(total, edges.receivers, messages)
        expected += apply(conv.relation, total)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", [pytest.param("sinc", marks=pytest.mark.any_backend), "hgt"])
def test_tiles_give_the_outputs_and_gradients_of_edge_lists(name):
    layer = LAYERS[name]()

    def compute_results(x):
        def compute_loss(papers):
            def call_layer(graph):
                inputs = {key: graph[f"{key}.nodes"] for key in X}
                return layer(inputs, graph)

            outputs = helpers.call_on_batch(call_layer, x | {f"{PAPER}.nodes": papers})
            return sum(keras.ops.sum(keras.ops.sin(outputs[k][: len(X[k])])) for k in X)

        return compute_loss(x[f"{PAPER}.nodes"]), keras.ops.grad(compute_loss)(x[f"{PAPER}.nodes"])

    plain, padded = helpers.make_unpadded_batch(GRAPH), helpers.make_padded_batch(GRAPH)
    layer.build({k: x.shape for k, x in X.items()}, {k: x.shape for k, x in plain.items()})
    compiled = helpers.compile_function(compute_results)
    expected, actual = (helpers.to_numpy(compiled(helpers.to_tensors(x))) for x in (plain, padded))
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
    np.testing.assert_allclose(actual[1][:12], expected[1], atol=1e-4)


@pytest.mark.any_backend
@pytest.mark.parametrize("name", ["sage", "hgt"])
def test_outputs_and_gradients_equal_pyg(name):
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch_geometric import nn
    aliases = {PAPER: "p", AUTHOR: "a"}
    types = [(aliases[a], f"r{i}", aliases[b]) for i, (a, b) in enumerate(ENDS.values())]
    ends = (np.stack([x.senders, x.receivers]) for x in GRAPH.edge_sets.values())
    edges = {key: torch.tensor(x).long() for key, x in zip(types, ends, strict=True)}
    widths = {aliases[key]: x.shape[1] for key, x in X.items()}

    def copy_dense(target, *layers):
        target.weight.data = torch.cat([x.kernel.value.data for x in layers], dim=1).T
        if target.bias is not None:
            target.bias.data = torch.cat([x.bias.value.data for x in layers])

    if name == "sage":
        layer = ks.layers.HeteroConv(ks.layers.SAGEConv(4, use_bias=False), "mean", edge_sets=ENDS)
        randomize_weights(layer)
        convs = {k: nn.SAGEConv((widths[k[0]], widths[k[2]]), 4, bias=False) for k in types}
        peer = nn.HeteroConv(convs, "mean")
        for ours, theirs in zip(layer.convs, convs.values(), strict=True):
            copy_dense(theirs.lin_l, ours.neighbors)
            copy_dense(theirs.lin_r, ours.own)
    else:
        layer, peer = LAYERS["hgt"](), nn.HGTConv(widths, 4, (["p", "a"], types), heads=2)
        randomize_weights(layer)
        for i, key in enumerate("pa"):
            copy_dense(peer.kqv_lin.lins[key], layer.keys[i], layer.queries[i], layer.values[i])
            copy_dense(peer.out_lin.lins[key], layer.outs[i])
            peer.skip[key].data = layer.gates.value.data[i : i + 1]
        for target, kernels in (peer.k_rel, layer.key_kernels), (peer.v_rel, layer.value_kernels):
            target.weight.data = kernels.value.data.transpose(0, 1).reshape(-1, 2, 2)
        for i, key in enumerate(types):
            peer.p_rel["__".join(key)].data = layer.priors.value.data[i : i + 1]

    x = {key: torch.tensor(values, requires_grad=True) for key, values in X.items()}
    actual = layer(x, helpers.make_unpadded_batch(GRAPH))
    expected = peer({aliases[key]: values for key, values in x.items()}, edges)
    results = []
    for outputs in ([actual[key] for key in X], [expected[aliases[key]] for key in X]):
        gradients = torch.autograd.grad(torch.cat(outputs).sin().sum(), list(x.values()))
        results.append(np.concatenate([y.detach().numpy().ravel() for y in (*outputs, *gradients)]))
    np.testing.assert_allclose(*results, atol=1e-4)


@pytest.mark.any_backend
def test_dict_of_layers_selects_edge_sets_and_survives_its_config():
    layer = ks.layers.HeteroConv({"writes": ks.layers.SAGEConv(2)}, edge_sets=ENDS)
    expected, copy = randomize_weights(layer), ks.layers.HeteroConv.from_config(layer.get_config())
    np.testing.assert_equal(randomize_weights(copy), expected)
    np.testing.assert_equal(expected[AUTHOR], X[AUTHOR])
    for conv, message in (
        ({"writes": ks.layers.GCNConv(2)}, "add_self_loops"),
        ({"x": layer}, "'x'"),
    ):
        with pytest.raises(ValueError, match=message):
            randomize_weights(ks.layers.HeteroConv(conv, edge_sets=ENDS))
