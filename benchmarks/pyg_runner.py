"""Benchmark runner for PyTorch Geometric: eager, compiled, or with a sparse adjacency matrix."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_add_pool

import keras_sinc as ks
from benchmarks import pyg_layers
from benchmarks.report import Result
from benchmarks.timing import Timer, measure_ms
from benchmarks.workloads import Workload
from keras_sinc.graph.fields import Level

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Network(nn.Module):
    """The model of a workload."""

    def __init__(self, workload: Workload, layer: str) -> None:
        super().__init__()
        widths = [workload.feature_count] + [workload.units] * (workload.depth - 1)
        self.convs = nn.ModuleList(
            pyg_layers.build_conv(layer, str(i), width, workload) for i, width in enumerate(widths)
        )
        self.head = nn.Linear(workload.units, 1)
        pyg_layers.init_linear(self.head, "head")
        self.has_readout = workload.level == "graph"

    def forward(
        self,
        h: Tensor,
        edge_index: Tensor,
        adjacency: Tensor,
        edges: Tensor,
        graph_ids: Tensor,
        graph_count: int,
    ) -> Tensor:
        """Return one logit per node or per graph."""
        for conv in self.convs:
            is_sinc = isinstance(conv, pyg_layers.SINCConv)
            h = torch.relu(conv(h, edge_index, adjacency, edges) if is_sinc else conv(h, adjacency))
        return self.head(global_add_pool(h, graph_ids, graph_count) if self.has_readout else h)


def _to_pyg_data(graph: ks.Graph, level: Level) -> Data:
    order = np.lexsort((graph.senders, graph.receivers))  # CSR order, which also speeds up gathers
    labels = graph.node_labels if level == "node" else graph.graph_label
    return Data(
        x=torch.tensor(graph.nodes),
        edge_index=torch.tensor(np.stack([graph.senders[order], graph.receivers[order]])).long(),
        edge_attr=None if graph.edges is None else torch.tensor(graph.edges[order]),
        y=torch.tensor(labels).float().reshape(-1, 1),
    )


def _to_device(batch: Batch, sparse: bool) -> tuple[tuple[Any, ...], Tensor]:
    batch = batch.to(DEVICE)
    adjacency, size = batch.edge_index, batch.num_nodes
    if sparse:
        senders, receivers = adjacency
        row_offsets = torch.searchsorted(receivers, torch.arange(size + 1, device=DEVICE))
        ones = torch.ones(len(senders), device=DEVICE)
        adjacency = torch.sparse_csr_tensor(row_offsets, senders, ones, (size, size))
    x = batch.x, batch.edge_index, adjacency, batch.edge_attr, batch.batch, batch.num_graphs
    return x, batch.y


def run_benchmark(workload: Workload, layer: str, mode: str, serve: bool = False) -> Result:
    """Return the timings and the untrained model's outputs."""
    graphs = [_to_pyg_data(graph, workload.level) for graph in workload.graphs]
    network = Network(workload, layer).to(DEVICE)
    initial_weights = {name: value.clone() for name, value in network.state_dict().items()}
    model = torch.compile(network, dynamic=len(graphs) > 1) if mode == "compile" else network
    optimizer = torch.optim.Adam(network.parameters())
    timer = Timer()
    first_batch = _to_device(Batch.from_data_list(graphs[:1]), mode == "sparse")

    def iterate_batches(shuffle: bool) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
        if len(graphs) == 1:
            return iter([first_batch])
        loader = DataLoader(graphs, workload.batch_size, shuffle=shuffle)
        return (_to_device(batch, mode == "sparse") for batch in loader)

    @torch.no_grad()
    def predict_all() -> np.ndarray:
        return torch.cat([model(*x) for x, _ in iterate_batches(shuffle=False)]).cpu().numpy()

    while True:
        for x, y in iterate_batches(shuffle=True):
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(model(*x), y)
            loss.backward()
            optimizer.step()
        loss.item()  # synchronizes with the device
        if timer.record_iteration():
            break
    network.load_state_dict(initial_weights)
    outputs: collections.deque[np.ndarray] = collections.deque(maxlen=1)
    batching_ms = measure_ms(lambda: collections.deque(iterate_batches(shuffle=True), 0))
    result = {
        "step_ms": timer.median_ms / workload.step_count,
        "first_epoch_s": timer.warmup_s,
        "batching_ms": batching_ms / workload.step_count,
        "predict_ms": measure_ms(lambda: outputs.append(predict_all())) / workload.step_count,
        "outputs": outputs[0],
    }
    if serve:
        result["one_graph_ms"] = measure_ms(torch.no_grad()(lambda: model(*first_batch[0]).cpu()))
    return result
