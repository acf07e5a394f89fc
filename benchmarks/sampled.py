"""Benchmark of neighbour-sampled training against PyG's `NeighborLoader` with `trim_to_layer`."""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import run_side

NODE_COUNT, EDGE_COUNT = 500_000, 14_000_000
BATCH_SIZE, UNITS, CLASS_COUNT = 512, 128, 16
FANOUTS = {2: [15, 10], 3: [15, 10, 5]}
WARMUP_STEPS, TIMED_STEPS = 2, 10


def save_graph(path: Path, node_count: int, edge_count: int) -> None:
    """Write a directed graph with power-law degrees, `UNITS` features and random classes."""
    rng = np.random.default_rng(0)
    edge_index = [
        rng.permutation(node_count)[(rng.random(edge_count) ** 2 * node_count).astype(int)]
        for _ in range(2)
    ]
    np.savez(
        path,
        x=rng.standard_normal((node_count, UNITS), np.float32),
        edge_index=np.array(edge_index, np.int32),
        y=rng.integers(CLASS_COUNT, size=node_count),
        targets=rng.choice(node_count, BATCH_SIZE * (WARMUP_STEPS + TIMED_STEPS), replace=False),
    )


def compute_step_ms(timestamps: list[float]) -> float:
    """Return the mean duration of the steps after the warm-up, in milliseconds."""
    return 1000 * (timestamps[-1] - timestamps[-1 - TIMED_STEPS]) / TIMED_STEPS


def time_keras(data: dict[str, np.ndarray], layer: str, fanouts: list[int]) -> float:
    """Return the milliseconds per step of `fit`, or per batch of the loader alone."""
    import keras

    import keras_sinc as ks

    graph = ks.Graph(data["x"], *data["edge_index"], node_labels=data["y"])
    graph = graph.with_targets(data["targets"])
    loader = ks.data.NeighborLoader(graph, fanouts, BATCH_SIZE, shuffle=True)
    if layer == "loader":
        return compute_step_ms([time.perf_counter() for _ in loader])
    inputs = ks.GraphInput(UNITS)
    h, conv = inputs["nodes"], {"sage": ks.layers.SAGEConv, "sinc": ks.layers.SINCConv}[layer]
    for _ in fanouts:
        h = conv(UNITS, activation="relu")(h, inputs)
    model = ks.GraphModel(inputs, keras.layers.Dense(CLASS_COUNT)(h), level="node")
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    # A whole later epoch, so that no batch was prefetched before the clock started.
    timestamps: list[float] = []
    timer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: timestamps.append(time.perf_counter())
    )
    model.fit(loader, epochs=2, callbacks=[timer], verbose=0)
    return 1000 * (timestamps[1] - timestamps[0]) / len(loader)


def time_pyg(data: dict[str, np.ndarray], layer: str, fanouts: list[int], workers: int) -> float:
    """Return the milliseconds per step of the same network in PyG, or per batch of its loader."""
    import torch
    import torch_geometric as pyg

    class SINCConv(pyg.nn.MessagePassing):
        def __init__(self) -> None:
            super().__init__("sum")
            self.query, self.relation = (torch.nn.Linear(UNITS, UNITS) for _ in range(2))
            self.key, self.context = (torch.nn.Linear(UNITS, UNITS, False) for _ in range(2))
            self.sum_neighbors = pyg.nn.SimpleConv()

        def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
            query = self.query(x) + self.context(self.sum_neighbors(x, edge_index))
            return self.relation(self.propagate(edge_index, query=query, key=self.key(x)))

        def message(self, query_i: torch.Tensor, key_j: torch.Tensor) -> torch.Tensor:
            return torch.relu(query_i + key_j)

    x, edge_index, y, targets = (torch.tensor(data[k]) for k in ("x", "edge_index", "y", "targets"))
    graph = pyg.data.Data(x=x, edge_index=edge_index.long(), y=y)
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "num_workers": workers}
    loader = pyg.loader.NeighborLoader(graph, fanouts, input_nodes=targets, **options)
    if layer == "loader":
        return compute_step_ms([time.perf_counter() for _ in loader])
    convs = [pyg.nn.SAGEConv(UNITS, UNITS) if layer == "sage" else SINCConv() for _ in fanouts]
    head, timestamps = torch.nn.Linear(UNITS, CLASS_COUNT), []
    device = "cuda" if torch.cuda.is_available() else "cpu"
    optimizer = torch.optim.Adam(torch.nn.ModuleList([*convs, head]).to(device).parameters())
    for batch in loader:
        batch.to(device)
        h, edge_index = batch.x, batch.edge_index
        for i, conv in enumerate(convs):
            counts = batch.num_sampled_nodes, batch.num_sampled_edges
            h, edge_index, _ = pyg.utils.trim_to_layer(i, *counts, h, edge_index)
            h = torch.relu(conv(h, edge_index))
        optimizer.zero_grad()
        logits = head(h[: batch.batch_size])
        torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
        optimizer.step()
        timestamps.append(time.perf_counter())
    return compute_step_ms(timestamps)


def run_measurement(
    python: str, side: str, path: Path, layer: str, hops: int, timeout: float | None = None
) -> float:
    """Return the milliseconds per step, or NaN. `side` is a backend, or PyG's worker count."""
    arguments = ["-m", "benchmarks.sampled", "--measure", side, str(path), layer, str(hops)]
    return run_side(python, arguments, "pyg" if side.isdigit() else side, timeout) or np.nan


def main() -> None:
    """Print a Markdown table of step times, and of multiples of PyG's fastest mode."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampled", description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="has PyG and pyg-lib")
    parser.add_argument("--peer-workers", nargs="*", default=["0", "1"], help="PyG's modes")
    parser.add_argument("--backends", nargs="+", default=["jax", "tensorflow", "torch"])
    parser.add_argument("--layers", nargs="+", default=["sage", "sinc", "loader"])
    parser.add_argument("--hops", nargs="+", type=int, choices=FANOUTS, default=list(FANOUTS))
    parser.add_argument("--nodes", type=int, default=NODE_COUNT)
    parser.add_argument("--edges", type=int, default=EDGE_COUNT)
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        side, path, layer, hops = args.measure
        job = dict(np.load(path)), layer, FANOUTS[int(hops)]
        print(time_pyg(*job, int(side)) if side.isdigit() else time_keras(*job))
        return

    print("| Layer | Hops | PyG, ms | " + " | ".join(f"{b}, ms (×)" for b in args.backends) + " |")
    print("|---" * (3 + len(args.backends)) + "|")
    with tempfile.TemporaryDirectory() as directory:
        save_graph(path := Path(directory, "graph.npz"), args.nodes, args.edges)
        for case in itertools.product(args.layers, args.hops):
            peer_times = [
                run_measurement(args.peer_python, w, path, *case) for w in args.peer_workers
            ]
            peer_ms = min(peer_times, default=np.nan)
            times = [run_measurement(sys.executable, b, path, *case) for b in args.backends]
            cells = [*case, f"{peer_ms:.0f}", *(f"{ms:.0f} ({peer_ms / ms:.1f})" for ms in times)]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
