"""Benchmark of two heterogeneous GraphSAGE layers against PyG's `to_hetero`."""

import argparse
import itertools
import sys
from typing import Any

import numpy as np

from benchmarks.timing import Timer, run_side

UNITS, CLASS_COUNT, BATCH_SIZE, FANOUTS = 64, 8, 512, [10, 10]
NODE_COUNT, EDGE_COUNT, TARGET_COUNT = 40_000, 2_000_000, 5120
# Whether training samples, the number of node sets, and the number of edge sets.
CASES = {
    "full": (False, 2, 4),
    "sampled": (True, 2, 4),
    "one-set": (False, 1, 1),
    "twenty-sets": (False, 1, 20),
}


def make_data(node_set_count: int, edge_set_count: int) -> tuple[Any, Any, np.ndarray]:
    """Return features by node set, uniform edges by PyG's edge type, and the first set's labels."""
    rng, size = np.random.default_rng(0), NODE_COUNT // node_set_count
    names = [f"n{i}" for i in range(node_set_count)]
    nodes = {name: rng.standard_normal((size, UNITS), np.float32) for name in names}
    ends = itertools.islice(itertools.cycle(itertools.product(names, names)), edge_set_count)
    edges = {
        (source, f"r{i}", target): rng.integers(size, size=(2, EDGE_COUNT // edge_set_count))
        for i, (source, target) in enumerate(ends)
    }
    return nodes, edges, rng.integers(CLASS_COUNT, size=size)


def time_keras(is_sampled: bool, nodes: Any, edges: Any, labels: np.ndarray) -> float:
    """Return the median milliseconds per epoch of `fit`."""
    import keras

    import keras_sinc as ks

    graph = ks.HeteroGraph(
        {k: ks.NodeSet(x, labels=labels if k == "n0" else None) for k, x in nodes.items()},
        {name: ks.EdgeSet(a, b, *index) for (a, name, b), index in edges.items()},
    ).with_targets(np.arange(TARGET_COUNT))
    inputs = ks.GraphInput(like=graph)
    h = {name: inputs[f"{name}.nodes"] for name in nodes}
    for outputs in (None, ["n0"]):
        h = ks.layers.HeteroConv(ks.layers.SAGEConv(UNITS), outputs=outputs)(h, inputs)
        h = {name: keras.layers.ReLU()(x) for name, x in h.items()}
    model = ks.GraphModel(inputs, keras.layers.Dense(CLASS_COUNT)(h["n0"]), level="node")
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    data = ks.data.NeighborLoader(graph, FANOUTS, BATCH_SIZE, shuffle=True) if is_sampled else graph
    timer = Timer()
    callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model, "stop_training", timer.record_iteration())
    )
    model.fit(data, epochs=10**4, callbacks=[callback], verbose=0)
    return timer.median_ms


def time_pyg(is_sampled: bool, nodes: Any, edges: Any, labels: np.ndarray, mode: str) -> float:
    """Return the median milliseconds per epoch, on edge lists or on `"sparse"` matrices."""
    import torch
    import torch_geometric as pyg

    class Network(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.second = (pyg.nn.SAGEConv(UNITS, UNITS) for _ in range(2))
            self.head = torch.nn.Linear(UNITS, CLASS_COUNT)

        def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
            return self.head(self.second(self.first(x, edge_index).relu(), edge_index).relu())

    def get_adjacency(store: Any) -> torch.Tensor:
        if mode != "sparse":
            return store.edge_index
        return pyg.utils.to_torch_csr_tensor(store.edge_index.flip(0), size=store.size()[::-1])

    graph = pyg.data.HeteroData()
    for name, x in nodes.items():
        graph[name].x = torch.tensor(x)
    for key, index in edges.items():
        graph[key].edge_index = torch.tensor(index)
    graph["n0"].y, targets = torch.tensor(labels), ("n0", torch.arange(TARGET_COUNT))
    model = pyg.nn.to_hetero(Network(), graph.metadata())
    optimizer, timer = torch.optim.Adam(model.parameters()), Timer()
    options = {"input_nodes": targets, "batch_size": BATCH_SIZE, "shuffle": True}
    batches = pyg.loader.NeighborLoader(graph, FANOUTS, **options) if is_sampled else [graph]
    fixed = None if is_sampled else {key: get_adjacency(graph[key]) for key in edges}
    while True:
        for batch in batches:
            adjacency = fixed or {key: get_adjacency(batch[key]) for key in edges}
            count = BATCH_SIZE if is_sampled else TARGET_COUNT
            optimizer.zero_grad()
            logits = model(batch.x_dict, adjacency)["n0"][:count]
            torch.nn.functional.cross_entropy(logits, batch["n0"].y[:count]).backward()
            optimizer.step()
        if timer.record_iteration():
            return timer.median_ms


def main() -> None:
    """Print a Markdown table of epoch times, and of multiples of PyG's faster mode."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hetero", description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="has PyG and pyg-lib")
    parser.add_argument("--backends", nargs="+", default=["jax"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        side, (is_sampled, *counts) = args.measure[0], CASES[args.measure[1]]
        job = is_sampled, *make_data(*counts)
        print(time_pyg(*job, side) if side in ("list", "sparse") else time_keras(*job))
        return

    def measure_side(python: str, side: str, case: str, library: str) -> float:
        arguments = ["-m", "benchmarks.hetero", "--measure", side, case]
        return run_side(python, arguments, library, None) or np.nan

    print("| Case | PyG, ms | " + " | ".join(f"{b}, ms (×)" for b in args.backends) + " |")
    print("|---" * (2 + len(args.backends)) + "|")
    for case in args.cases:
        peer = np.nanmin(
            [measure_side(args.peer_python, x, case, "pyg") for x in ("list", "sparse")]
        )
        times = [measure_side(sys.executable, b, case, b) for b in args.backends]
        cells = [case, f"{peer:.0f}", *(f"{ms:.0f} ({peer / ms:.1f})" for ms in times)]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
