"""Each layer against its counterpart in PyG, with shared weights. See docs/migrating.md."""

import warnings

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers

if helpers.BACKEND != "torch":  # before the imports, which take seconds
    pytest.skip("the harness checks that the backends agree", allow_module_level=True)

with warnings.catch_warnings(action="ignore"):  # PyG's deprecation warnings
    import torch
    from torch_geometric import nn as pyg

pytestmark = pytest.mark.filterwarnings("ignore:The usage of `scatter")  # PyG warns on a GPU

L = ks.layers
WIDTH, NODE_COUNT = 4, 12
RNG = np.random.default_rng(0)


def make_graph(adjacency):
    """Return the graph of `adjacency`, with random node features and two features per edge."""
    senders, receivers = np.nonzero(adjacency)
    edges = np.random.default_rng(1).normal(size=(len(senders), 2))
    return ks.Graph(
        np.random.default_rng(2).normal(size=(NODE_COUNT, WIDTH)), senders, receivers, edges=edges
    )


# The ring gives every node at least two incoming edges.
RING = sum(np.roll(np.eye(NODE_COUNT), shift, axis=1) for shift in (1, 2))
DIRECTED = (RING + (RNG.random((NODE_COUNT, NODE_COUNT)) < 0.2)) * (1 - np.eye(NODE_COUNT))
GRAPHS = {
    "undirected": make_graph(DIRECTED + DIRECTED.T),
    "directed": make_graph(DIRECTED),
    "loops": make_graph(DIRECTED + DIRECTED.T + np.diag(np.arange(NODE_COUNT) % 2)),
}


def run_layer(layer, graph):
    """Return the outputs. The first call gives the layer random weights."""
    x = helpers.make_unpadded_batch(graph)
    if not layer.built:
        layer(x["nodes"], x)
        for weight in layer.trainable_weights:
            weight.assign(RNG.normal(size=weight.shape) * 0.5)
    return helpers.to_numpy(layer(x["nodes"], x))


def run_pyg(module, graph, *arguments, nodes=None):
    nodes = torch.tensor(graph.nodes if nodes is None else nodes).float()
    edge_index = torch.tensor(np.stack([graph.senders, graph.receivers])).long()
    return module(nodes, edge_index, *map(torch.tensor, arguments)).detach().numpy()


def assign_parameter(parameter, value):
    value = helpers.to_numpy(keras.ops.convert_to_tensor(value))
    parameter.data.copy_(torch.tensor(value.copy()).reshape(parameter.shape))


def copy_dense(linear, dense):
    assign_parameter(linear.weight, dense.kernel.numpy().T)
    if linear.bias is not None:
        assign_parameter(linear.bias, dense.bias if dense.use_bias else np.zeros(dense.units))
    return linear


def make_linear(dense):
    return copy_dense(torch.nn.Linear(*dense.kernel.shape), dense)


def make_gcn(layer, **arguments):
    module = pyg.GCNConv(WIDTH, WIDTH, **arguments)
    copy_dense(module.lin, layer.linear)
    assign_parameter(module.bias, layer.bias)
    return module


def make_sage(layer):
    is_pool = layer.aggregator == "pool"
    aggregator = "max" if is_pool else layer.aggregator
    module = pyg.SAGEConv(WIDTH, WIDTH, aggregator, layer.normalize, project=is_pool)
    copy_dense(module.lin_l, layer.neighbors)
    copy_dense(module.lin_r, layer.own)
    assign_parameter(module.lin_l.bias, layer.own.bias)
    if is_pool:
        copy_dense(module.lin, layer.pool)
    return module


def make_gat(layer, **arguments):
    module = pyg.GATConv(WIDTH, layer.head_units, layer.heads, layer.concat, **arguments)
    copy_dense(module.lin, layer.linear)
    for name, weight in (("att_dst", layer.query_attention), ("att_src", layer.key_attention)):
        assign_parameter(getattr(module, name), weight)
    assign_parameter(module.bias, layer.bias)
    return module


def make_gatv2(layer, **arguments):
    module = pyg.GATv2Conv(
        WIDTH, layer.head_units, layer.heads, edge_dim=layer.edge_width, **arguments
    )
    copy_dense(module.lin_l, layer.key)
    copy_dense(module.lin_r, layer.query)
    if layer.edge_width:
        copy_dense(module.lin_edge, layer.edge)
    assign_parameter(module.att, layer.attention)
    assign_parameter(module.bias, layer.bias)
    return module


def make_gin(layer):
    network = torch.nn.Sequential(
        torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, WIDTH)
    )
    if layer.edge_width:
        module = pyg.GINEConv(network, layer.epsilon, edge_dim=2)
        copy_dense(module.lin, layer.edge)
    else:
        module = pyg.GINConv(network, layer.epsilon)
    copy_dense(network[0], layer.hidden)
    copy_dense(network[2], layer.out)
    return module


def make_pna(layer):
    histogram = torch.tensor([0, 0, 0, 1])  # the layer's `delta` is log(1 + 3)
    aggregators, scalers = list(layer.aggregators), list(layer.scalers)
    module = pyg.PNAConv(WIDTH, WIDTH, aggregators, scalers, histogram, edge_dim=layer.edge_width)
    kernels = [layer.receiver.kernel.numpy(), layer.sender.kernel.numpy()]
    if layer.edge_width:
        copy_dense(module.edge_encoder, layer.edge)
        kernels.append(np.eye(WIDTH))
    assign_parameter(module.pre_nns[0][0].weight, np.vstack(kernels).T)
    assign_parameter(module.pre_nns[0][0].bias, layer.receiver.bias)
    copy_dense(module.post_nns[0][0], layer.update)
    module.lin = torch.nn.Identity()
    return module


def make_egc(layer):
    aggregators = [name.replace("sym", "symnorm") for name in layer.aggregators]
    module = pyg.EGConv(WIDTH, WIDTH, aggregators, layer.heads, layer.bases)
    copy_dense(module.bases_lin, layer.basis)
    copy_dense(module.comb_lin, layer.combination)
    assign_parameter(module.bias, layer.bias)
    return module


def make_cheb(layer):
    module = pyg.ChebConv(WIDTH, WIDTH, K=layer.degree + 1)
    kernels = np.split(layer.linear.kernel.numpy(), layer.degree + 1)
    for linear, kernel in zip(module.lins, kernels, strict=True):
        assign_parameter(linear.weight, kernel.T)
    assign_parameter(module.bias, layer.linear.bias)
    return module


def make_mpnn(layer):
    gated = pyg.GatedGraphConv(WIDTH, num_layers=1)
    assign_parameter(gated.weight, layer.linear.kernel)
    order = np.arange(3 * WIDTH).reshape(3, -1)[[1, 0, 2]].ravel()  # torch's reset gate is first
    for dense, name in ((layer.gru_message, "ih"), (layer.gru_state, "hh")):
        assign_parameter(getattr(gated.rnn, f"weight_{name}"), dense.kernel.numpy()[:, order].T)
        assign_parameter(getattr(gated.rnn, f"bias_{name}"), dense.bias.numpy()[order])
    if not layer.edge_width:
        return gated
    last = torch.nn.Linear(layer.edge_units, WIDTH**2)
    network = torch.nn.Sequential(torch.nn.Linear(2, layer.edge_units), torch.nn.ReLU(), last)
    conv = pyg.NNConv(WIDTH, WIDTH, network, root_weight=False, bias=False)
    copy_dense(network[0], layer.edge)
    assign_parameter(last.weight, layer.bases.kernel.numpy().reshape(layer.edge_units, -1).T)
    assign_parameter(last.bias, layer.linear.kernel)
    return lambda x, edge_index, edges: gated.rnn(conv(x, edge_index, edges), x)


# The layer's factory, its PyG counterpart's factory, and the graph kinds on which they differ.
CASES = {
    "gcn": (lambda: L.GCNConv(WIDTH), make_gcn, ("directed", "loops")),
    "sage": (lambda: L.SAGEConv(WIDTH), make_sage, ()),
    "sage-sum": (lambda: L.SAGEConv(WIDTH, aggregator="sum", normalize=True), make_sage, ()),
    "sage-pool": (lambda: L.SAGEConv(WIDTH, aggregator="pool"), make_sage, ()),
    "gat": (lambda: L.GATConv(WIDTH, heads=2), make_gat, ("loops",)),
    "gat-mean": (lambda: L.GATConv(WIDTH, heads=3, concat=False), make_gat, ("loops",)),
    "gatv2": (lambda: L.GATv2Conv(WIDTH, heads=2, projection_bias=True), make_gatv2, ("loops",)),
    "gatv2+edges": (
        lambda: L.GATv2Conv(WIDTH),
        lambda x: make_gatv2(x, fill_value=0.0),
        ("loops",),
    ),
    "gin": (lambda: L.GINConv(WIDTH, epsilon=0.3), make_gin, ()),
    "gin+edges": (lambda: L.GINConv(WIDTH), make_gin, ()),
    "pna": (lambda: L.PNAConv(WIDTH, delta=np.log(4)), make_pna, ()),
    "pna+edges": (lambda: L.PNAConv(WIDTH, delta=np.log(4)), make_pna, ()),
    "egc-s": (lambda: L.EGConv(WIDTH), make_egc, ("directed", "loops")),
    "egc-m": (
        lambda: L.EGConv(WIDTH, aggregators=["sym", "max", "std"], heads=2),
        make_egc,
        ("directed", "loops"),
    ),
    "cheb": (lambda: L.ChebConv(WIDTH), make_cheb, ("directed", "loops")),
    "mpnn": (lambda: L.MPNNConv(WIDTH), make_mpnn, ()),
    "mpnn+edges": (lambda: L.MPNNConv(WIDTH), make_mpnn, ()),
}


def assert_close(actual, reference):
    np.testing.assert_allclose(actual, reference, atol=2e-4 * np.abs(reference).max())


def assert_different(actual, reference):
    assert np.abs(actual - reference).max() > 1e-2 * np.abs(reference).max()


def remove_loops(graph):
    return graph._from_validated(
        vars(graph) | graph._gather_edge_fields(graph.senders != graph.receivers)
    )


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize("case", CASES)
def test_conv_matches_pyg_except_for_documented_differences(case, kind):
    make_layer, make_counterpart, differences = CASES[case]
    graph, layer = GRAPHS[kind] if "+" in case else GRAPHS[kind].replace(edges=None), make_layer()
    actual = run_layer(layer, graph)
    reference = run_pyg(make_counterpart(layer), graph, *[graph.edges] * ("+" in case))
    (assert_different if kind in differences else assert_close)(actual, reference)
    if kind == "loops" and kind in differences:
        assert_close(run_layer(layer, remove_loops(graph)), reference)


def test_directed_degree_normalization_differs_from_pyg():
    graph, adjacency = GRAPHS["directed"].replace(edges=None), (DIRECTED.T > 0) * 1.0

    def normalize_adjacency(matrix, receiver_axis, sender_axis):
        return matrix / np.sqrt(np.outer(matrix.sum(receiver_axis), matrix.sum(sender_axis)))

    gcn, cheb, egc = (
        L.GCNConv(WIDTH),
        L.ChebConv(WIDTH, degree=1),
        L.EGConv(WIDTH, heads=1, bases=1),
    )
    actual = [run_layer(layer, graph) for layer in (gcn, cheb, egc)]
    reference = [
        run_pyg(module, graph) for module in (make_gcn(gcn), make_cheb(cheb), make_egc(egc))
    ]
    for outputs, looped_axes, cheb_axes in ((actual, (1, 0), (1, 0)), (reference, (1, 1), (0, 0))):
        smoothed = np.float32(
            normalize_adjacency(adjacency + np.eye(NODE_COUNT), *looped_axes) @ graph.nodes
        )
        terms = np.float32(
            np.c_[graph.nodes, -normalize_adjacency(adjacency, *cheb_axes) @ graph.nodes]
        )
        combined = egc.combination(graph.nodes.copy()) * egc.basis(smoothed) + egc.bias
        expected = helpers.to_numpy([gcn.linear(smoothed) + gcn.bias, cheb.linear(terms), combined])
        assert_close(np.array(outputs), np.array(expected))


def test_edge_weights_match_pyg_unless_negative():
    graph = GRAPHS["undirected"].replace(edges=None)
    weights = np.float32(1 + (graph.senders + graph.receivers) % 3)
    for layer, make_counterpart in ((L.GCNConv(WIDTH), make_gcn), (L.ChebConv(WIDTH), make_cheb)):
        actual = run_layer(layer, graph.replace(edge_weights=weights))
        assert_close(actual, run_pyg(make_counterpart(layer), graph, weights))
        assert np.isfinite(run_layer(layer, graph.replace(edge_weights=-weights))).all()
        assert np.isnan(run_pyg(make_counterpart(layer), graph, -weights)).any()


def test_attention_defaults_differ_from_pyg():
    graph, gat, gatv2 = GRAPHS["undirected"], L.GATConv(WIDTH), L.GATv2Conv(WIDTH)
    actual = run_layer(gat, graph)
    assert_close(actual, run_pyg(make_gat(gat), graph))
    assert_different(actual, run_pyg(make_gat(gat, edge_dim=2), graph, graph.edges * 5))
    assert_different(run_layer(gatv2, graph), run_pyg(make_gatv2(gatv2), graph, graph.edges * 1))
    assert pyg.GATv2Conv(WIDTH, WIDTH).lin_l.bias is not None
    assert gatv2.key.bias is None


def test_single_neighbor_std_differs_from_pyg():
    graph = ks.Graph(GRAPHS["directed"].nodes[:2], [0, 1], [1, 0])
    x = helpers.make_unpadded_batch(graph)
    assert helpers.to_numpy(ks.ops.aggregate(x["nodes"], x, "std")) == pytest.approx(1e-5**0.5)
    assert not run_pyg(pyg.SimpleConv("std"), graph).any()


def test_typed_gcn_normalizes_by_total_degree():
    graph = GRAPHS["undirected"].replace(edges=None)
    types = (graph.senders + graph.receivers).astype(np.int64) % 2
    layer = L.GCNConv(WIDTH, num_edge_types=2, use_bias=False)
    actual = run_layer(layer, graph.replace(edge_types=types))
    *kernels, root = np.split(layer.linear.kernel.numpy(), 3, axis=1)
    mean, total = (pyg.RGCNConv(WIDTH, WIDTH, 2, aggr=name, bias=False) for name in ("mean", "add"))
    for module in (mean, total):
        assign_parameter(module.weight, np.stack(kernels))
        assign_parameter(module.root, root)
    assert_different(actual, run_pyg(mean, graph, types))
    factors = (np.bincount(graph.receivers)[:, None] + 1) ** -0.5
    assert_close(actual, factors * run_pyg(total, graph, types, nodes=factors * graph.nodes))


def test_readouts_and_graph_norm_match_pyg():
    graphs = ks.GraphDataset(
        [GRAPHS["directed"], ks.Graph(RNG.normal(size=(3, WIDTH)), [], [], edges=np.zeros((0, 2)))]
    )
    x, batch = torch.tensor(graphs.fields["nodes"]), torch.tensor([0] * NODE_COUNT + [1] * 3)
    for name in ("sum", "mean", "max"):
        pool = getattr(pyg, f"global_{name.replace('sum', 'add')}_pool")
        assert_close(run_layer(L.Readout(name), graphs), pool(x, batch).numpy())
    readout, norm, module = L.Readout("attention"), L.GraphNorm(), pyg.GraphNorm(WIDTH)
    actual = run_layer(readout, graphs)
    assert_close(
        actual, pyg.AttentionalAggregation(make_linear(readout.gate))(x, batch).detach().numpy()
    )
    actual = run_layer(norm, graphs)
    for name, weight in (("weight", norm.gamma), ("bias", norm.beta), ("mean_scale", norm.alpha)):
        assign_parameter(getattr(module, name), weight)
    assert_close(actual, module(x, batch).detach().numpy())
