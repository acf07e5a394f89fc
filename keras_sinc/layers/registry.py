"""The convolutions that `GNN` knows by name."""

import functools
from collections.abc import Callable

from keras_sinc import layers
from keras_sinc.layers.base import Conv

CONVS: dict[str, Callable[..., Conv]] = {
    # A summed context grows with the degree, and in a deep network dominates the two other terms.
    "sinc": functools.partial(layers.SINCConv, context_aggregator="mean"),
    "sir": layers.SIRConv,
    "gcn": layers.GCNConv,
    "sage": layers.SAGEConv,
    "gat": layers.GATConv,
    "gatv2": layers.GATv2Conv,
    "gin": layers.GINConv,
    "pna": layers.PNAConv,
    "egc-s": layers.EGConv,
    "egc-m": functools.partial(layers.EGConv, aggregators=("sym", "max", "std")),
    "mpnn": layers.MPNNConv,
    "cheb": layers.ChebConv,
    "sinc-attention": functools.partial(layers.SINCAttention, context_aggregator="mean"),
}

# Those whose intermediate values grow with a node's degree.
SUMMING_CONVS = ("sinc", "sir", "gin", "mpnn")
