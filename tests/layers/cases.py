"""The configurations of every convolution, with their equations and their test data."""

import functools
import itertools

import keras
import numpy as np

import keras_sinc as ks
from tests import helpers
from tests.layers import equations
from tests.layers.custom_layer import Gated

L = ks.layers
UNITS = 4
AGGREGATORS = ("sum", "mean", "sym", "max")


def glu(x):
    first, second = np.split(x, 2, axis=-1)
    return first / (1 + np.exp(-second))


# Name: the layer, its equation, the arguments of both, and those of the equation alone.
CASES = {
    f"sinc-{outer}-{inner}": (
        L.SINCConv,
        equations.sinc,
        {"aggregator": outer, "context_aggregator": inner},
    )
    for outer, inner in itertools.product(AGGREGATORS, AGGREGATORS)
} | {
    "sinc-narrow": (L.SINCConv, equations.sinc, {"hidden_units": 2, "use_bias": False}),
    "sinc-tanh": (L.SINCConv, equations.sinc, {"message_activation": "tanh"}, {"sigma": np.tanh}),
    "sinc-glu": (L.SINCConv, equations.sinc, {"message_activation": "glu"}, {"sigma": glu}),
    "sinc-prelu": (
        L.SINCConv,
        equations.sinc,
        {
            "aggregator": "sym",
            "message_activation": keras.layers.serialize(keras.layers.PReLU(name="slope")),
        },
    ),
    "sir": (L.SIRConv, equations.sir, {}),
    "sir-max": (L.SIRConv, equations.sir, {"aggregator": "max"}),
    "gcn": (L.GCNConv, equations.gcn, {}),
    "gcn-no-loops": (L.GCNConv, equations.gcn, {"add_self_loops": False}),
    "sage": (L.SAGEConv, equations.sage, {}),
    "sage-pool": (L.SAGEConv, equations.sage, {"aggregator": "pool", "normalize": True}),
    "gat": (L.GATConv, equations.gat, {"heads": 2, "negative_slope": 0.1}),
    "gat-mean": (L.GATConv, equations.gat, {"heads": 3, "concat": False, "add_self_loops": False}),
    "gatv2": (L.GATv2Conv, equations.gatv2, {"heads": 2, "dropout": 0.5}),
    "gatv2-shared": (
        L.GATv2Conv,
        equations.gatv2,
        {"share_weights": True, "projection_bias": True, "add_self_loops": False},
    ),
    "gin": (L.GINConv, equations.gin, {"epsilon": 0.3}),
    "gin-learnt": (L.GINConv, equations.gin, {"train_epsilon": True, "hidden_units": 5}),
    "pna": (L.PNAConv, equations.pna, {"delta": 1.3}),
    "pna-paper": (
        L.PNAConv,
        equations.pna,
        {"aggregators": ["sum", "max", "std"], "scalers": ["identity"], "size_norm": True},
    ),
    "egc-s": (L.EGConv, equations.egc, {}),
    "egc-m": (L.EGConv, equations.egc, {"aggregators": ["mean", "min", "std"], "heads": 2}),
    "egc-no-loops": (
        L.EGConv,
        equations.egc,
        {"aggregators": ["sum", "max", "std"], "heads": 1, "bases": 2, "add_self_loops": False},
    ),
    "sinc-contexts": (
        L.SINCConv,
        equations.sinc,
        {"context_aggregator": ["sum", "max", "std"], "context_units": 5, "dropout": 0.5},
    ),
    "sinc-attention": (
        L.SINCAttention,
        equations.gatv2,
        {"heads": 2, "context_aggregator": "mean"},
    ),
    "mpnn": (L.MPNNConv, equations.mpnn, {}),
    "mlp": (L.NodeMLP, equations.mlp, {}),
    "cheb": (L.ChebConv, equations.cheb, {"degree": 3}),
    "ncmp": (Gated, equations.gated, {"aggregator": ["sym", "min"], "add_self_loops": True}),
    # What follows a plus sign is a field that the graph then has.
    "ncmp+edges": (
        Gated,
        equations.gated,
        {"aggregator": "std", "context_aggregator": ["max", "mean"]},
    ),
    "sinc+edges+weights+types": (
        L.SINCConv,
        equations.sinc,
        {"aggregator": "sym", "context_aggregator": "mean", "num_edge_types": 3},
    ),
    "sinc-max+edges+types": (
        L.SINCConv,
        equations.sinc,
        {"aggregator": "max", "context_aggregator": ["max", "sym"], "num_edge_types": 3},
    ),
    "sir+edges": (L.SIRConv, equations.sir, {}),
    "gcn+weights": (L.GCNConv, equations.gcn, {}),
    "gcn+weights+types": (L.GCNConv, equations.gcn, {"num_edge_types": 3}),
    "sage+weights": (L.SAGEConv, equations.sage, {}),
    "egc+weights": (L.EGConv, equations.egc, {}),
    "cheb+weights": (L.ChebConv, equations.cheb, {}),
    "gin+edges+weights": (L.GINConv, equations.gin, {}),
    "mpnn+edges+weights": (L.MPNNConv, equations.mpnn, {"aggregator": "mean", "edge_units": 2}),
    "pna+edges": (L.PNAConv, equations.pna, {"delta": 1.3, "scalers": ["attenuation"]}),
    "gatv2+edges": (L.GATv2Conv, equations.gatv2, {"heads": 2}),
    "sinc-attention+edges": (
        L.SINCAttention,
        equations.gatv2,
        {"context_aggregator": "sum", "add_self_loops": False, "share_weights": True},
    ),
}

GRAPH = helpers.make_irregular_graph()
# A value for each receiver and sender. A loop's features are zeros, as an added loop's are.
_rng = np.random.default_rng(4)
EDGE_TABLES = {
    "edges": _rng.normal(size=(24, 24, 2)) * (1 - np.eye(24))[..., None],
    "weights": np.where(np.eye(24), 1.5, _rng.normal(size=(24, 24)) + 0.5),
    "types": _rng.integers(3, size=(24, 24)),
}


def add_edge_fields(case, graph):
    """Return `graph` with the fields that the name `case` asks for."""
    fields = {k: EDGE_TABLES[k][graph.receivers, graph.senders] for k in case.split("+")[1:]}
    return graph.replace(**{k if k == "edges" else f"edge_{k}": v for k, v in fields.items()})


def get_dense_arguments(case, graph, sender_count=None, receiver_count=None):
    """Return `graph` as the arguments of an equation."""
    counts = helpers.count_edges(graph)[:receiver_count, :sender_count]
    rows, columns = counts.shape
    fields = {name: EDGE_TABLES[name][:rows, :columns] for name in case.split("+")[1:]}
    return {"counts": counts * fields.pop("weights", 1), **fields}


@functools.cache
def build_case(case, receiver_width=None):
    """Return the layer with random weights, and its equation; bipartite with `receiver_width`."""
    layer_class, equation, arguments, *equation_arguments = CASES[case]
    x_shape = GRAPH.nodes.shape
    if receiver_width is not None:
        layer, x_shape = layer_class(UNITS, **arguments), (x_shape, (None, receiver_width))
        disabled = [name for name in ("add_self_loops", "size_norm") if getattr(layer, name, False)]
        arguments = arguments | dict.fromkeys(disabled, False)
    layer = layer_class(UNITS, **arguments)
    fields = helpers.make_unpadded_batch(add_edge_fields(case, GRAPH))
    layer.build(x_shape, {name: field.shape for name, field in fields.items()})
    rng = np.random.default_rng(1)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(size=weight.shape) * 0.5)
    return layer, functools.partial(equation, **arguments, **dict(*equation_arguments))


def get_named_weights(layer):
    paths = [weight.path.removeprefix(f"{layer.name}/") for weight in layer.trainable_weights]
    values = [weight.numpy().astype(float) for weight in layer.trainable_weights]
    return dict(zip(paths, values, strict=True))
