"""PyTorch Geometric equivalents of the keras-sinc layers, with identical initial weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric import nn as geometric

from benchmarks.workloads import EDGE_FEATURES, Workload, make_initial_weight
from keras_sinc.ops.neighbors import MIN_VARIANCE


class SINCConv(geometric.MessagePassing):
    """SINC-GCN with the same optimizations: per-node products, context summed before projection."""

    def __init__(self, features: int, units: int, layer: str) -> None:
        super().__init__(aggr="max" if layer == "sinc-max" else "sum")
        self.query = nn.Linear(features, units)
        self.key = nn.Linear(features, units, bias=False)
        self.context = None if layer == "sir" else nn.Linear(features, units, bias=False)
        self.edge = nn.Linear(EDGE_FEATURES, units, bias=False) if "edges" in layer else None
        self.relation = nn.Linear(units, units, bias=False)
        self.bias = nn.Parameter(torch.zeros(units))
        self.neighbor_sum = geometric.SimpleConv("sum")

    def forward(self, x: Tensor, edge_index: Tensor, adjacency: Tensor, edges: Tensor) -> Tensor:
        """Apply equation 15."""
        query = self.query(x)
        if self.context is not None:
            query = query + self.context(self.neighbor_sum(x, adjacency))
        h = self.propagate(edge_index, query=query, key=self.key(x), edges=edges)
        return (h if self.aggr == "max" else self.relation(h)) + self.bias

    def message(self, query_i: Tensor, key_j: Tensor, edges: Tensor) -> Tensor:
        """Return the term inside the outer aggregation."""
        h = torch.relu(query_i + key_j if self.edge is None else query_i + key_j + self.edge(edges))
        return self.relation(h) if self.aggr == "max" else h


class _GatedConv(nn.Module):
    """`GatedGraphConv` for one step, after a projection to its width."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.project = nn.Identity() if features == units else nn.Linear(features, units, False)
        self.conv = geometric.GatedGraphConv(units, 1)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return self.conv(self.project(x), adjacency)


class _ClampedStd(geometric.StdAggregation):
    """Standard deviation with the variance clamped to `MIN_VARIANCE`, where PyG returns 0."""

    def forward(
        self, x: Tensor, index: Any = None, ptr: Any = None, dim_size: Any = None, dim: int = -2
    ) -> Tensor:
        has_edges = self.reduce(torch.ones_like(x[..., :1]), index, ptr, dim_size, dim, "max")
        variance = self.var_aggr(x, index, ptr, dim_size, dim)
        return variance.clamp(min=MIN_VARIANCE).sqrt() * has_edges


def assign_weight(parameter: Tensor, value: np.ndarray) -> None:
    """Copy the Keras weight `value` into `parameter`, transposing it to the torch layout."""
    parameter.data.copy_(torch.tensor(value.T.copy()).reshape(parameter.shape))


def init_linear(linear: nn.Module, name: str) -> None:
    """Assign `linear` the initial weights of the Keras `Dense` layer called `name`."""
    assign_weight(linear.weight, make_initial_weight(f"{name}/kernel", *linear.weight.shape[::-1]))
    if linear.bias is not None:
        assign_weight(linear.bias, make_initial_weight(f"{name}/bias", len(linear.bias)))


def build_conv(layer: str, name: str, features: int, workload: Workload) -> nn.Module:
    """Return the equivalent of the keras-sinc layer of type `layer` called `name`."""
    units, cached = workload.units, len(workload.graphs) == 1

    def get_weight(suffix: str, *shape: int) -> np.ndarray:
        return make_initial_weight(f"{name}/{suffix}", *shape)

    def init_linears(**sublayers: nn.Module | None) -> None:
        for suffix, linear in sublayers.items():
            if linear is not None and not isinstance(linear, nn.Identity):
                init_linear(linear, f"{name}/{suffix}")

    conv: Any
    bias_name = "bias"
    if layer == "gcn":
        conv = geometric.GCNConv(features, units, cached=cached)
        init_linears(linear=conv.lin)
    elif layer == "sage":
        conv = geometric.SAGEConv(features, units)
        init_linears(neighbors=conv.lin_l, own=conv.lin_r)
        assign_weight(conv.lin_l.bias, get_weight("own/bias", units))
    elif layer == "gat":
        conv = geometric.GATConv(features, units)
        init_linears(linear=conv.lin)
        assign_weight(conv.att_dst, get_weight("query_attention", 1, units))
        assign_weight(conv.att_src, get_weight("key_attention", 1, units))
    elif layer == "gatv2":
        conv = geometric.GATv2Conv(features, units, bias=False)
        conv.bias = nn.Parameter(torch.zeros(units))
        init_linears(key=conv.lin_l, query=conv.lin_r)
        assign_weight(conv.att, get_weight("attention", 1, units))
    elif layer == "gin":
        sublayers = nn.Linear(features, units), nn.ReLU(), nn.Linear(units, units)
        conv = geometric.GINConv(nn.Sequential(*sublayers))
        init_linears(hidden=sublayers[0], out=sublayers[2])
    elif layer == "pna":
        conv = _build_pna(features, workload, get_weight)
        init_linears(update=conv.post_nns[0][0])
    elif layer.startswith("egc"):
        aggregators = ["symnorm"] if layer == "egc-s" else ["symnorm", "max", "std"]
        conv = geometric.EGConv(features, units, aggregators, cached=cached)
        init_linears(basis=conv.bases_lin, combination=conv.comb_lin)
    elif layer == "cheb":
        conv, bias_name = geometric.ChebConv(features, units, K=3), "linear/bias"
        kernels = np.split(get_weight("linear/kernel", 3 * features, units), 3)
        for linear, kernel in zip(conv.lins, kernels, strict=True):
            assign_weight(linear.weight, kernel)
    elif layer == "mpnn":
        conv = _build_gated(features, units, get_weight)
        init_linears(project=conv.project)
    else:
        conv, bias_name = SINCConv(features, units, layer), "relation/bias"
        sublayers = ("query", "key", "context", "edge", "relation")
        init_linears(**{suffix: getattr(conv, suffix) for suffix in sublayers})
    if getattr(conv, "bias", None) is not None:
        assign_weight(conv.bias, get_weight(bias_name, units))
    return conv


def _build_pna(
    features: int, workload: Workload, get_weight: Callable[..., np.ndarray]
) -> nn.Module:
    graphs = workload.graphs
    degrees = np.bincount(graphs.joined_indices("receivers"), minlength=graphs.num_nodes)
    scalers = ["identity", "amplification", "attenuation"]
    histogram = torch.tensor(np.bincount(degrees))
    conv = geometric.PNAConv(
        features, workload.units, ["mean", "max", "min", _ClampedStd()], scalers, histogram
    )
    conv.lin = nn.Identity()  # mixes towers, and there is only one
    kernels = [get_weight(f"{role}/kernel", features, features) for role in ("receiver", "sender")]
    assign_weight(conv.pre_nns[0][0].weight, np.vstack(kernels))
    assign_weight(conv.pre_nns[0][0].bias, get_weight("receiver/bias", features))
    return conv


def _build_gated(features: int, units: int, get_weight: Callable[..., np.ndarray]) -> nn.Module:
    gated = _GatedConv(features, units)
    assign_weight(gated.conv.weight, get_weight("linear/kernel", units, units).T)
    gates = np.arange(3 * units).reshape(3, -1)[[1, 0, 2]].ravel()  # torch has the reset gate first
    for keras_name, torch_name in (("gru_message", "ih"), ("gru_state", "hh")):
        kernel = get_weight(f"{keras_name}/kernel", units, 3 * units)
        bias = get_weight(f"{keras_name}/bias", 3 * units)
        assign_weight(getattr(gated.conv.rnn, f"weight_{torch_name}"), kernel[:, gates])
        assign_weight(getattr(gated.conv.rnn, f"bias_{torch_name}"), bias[gates])
    return gated
