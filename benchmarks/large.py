"""Benchmark of sampled training and exact prediction on a synthetic graph."""

import argparse
import os
import time

import keras
import numpy as np

import keras_sinc as ks
from benchmarks.measure import get_peak_rss_mb, run_in_subprocess
from keras_sinc.batch import codec

FANOUTS = [10, 10]
BATCH_SIZE = 1024


def generate_graph(node_count: int, edge_count: int) -> ks.Graph:
    """Return a directed graph with 64 features and power-law in-degrees and out-degrees."""
    rng = np.random.default_rng(0)
    edge_index = np.empty((2, edge_count), np.int32)
    for indices in edge_index:
        ids = rng.permutation(node_count).astype(np.int32)
        for chunk in np.array_split(indices, 16):
            chunk[:] = ids[(rng.random(len(chunk)) ** 2 * node_count).astype(np.int32)]
    features = rng.standard_normal((node_count, 64), np.float32)
    edge_index.flags.writeable = features.flags.writeable = False  # `Graph` then skips the copy
    return ks.Graph(features, *edge_index, node_labels=features[:, 0] > 0)


def _make_loader(graph: ks.Graph) -> ks.data.NeighborLoader:
    targets = np.random.default_rng(1).choice(graph.num_nodes, graph.num_nodes // 20, False)
    return ks.data.NeighborLoader(graph.with_targets(targets), FANOUTS, BATCH_SIZE, shuffle=True)


def time_sampler(graph: ks.Graph) -> str:
    """Time the construction of batches, including features and tiles, on one core."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    start = time.perf_counter()
    loader = _make_loader(graph)
    index_end = time.perf_counter()
    edge_count = sum(int(codec.decode(x, np).edge_set.in_degrees.sum()) for x, _ in loader)
    throughput = edge_count / (time.perf_counter() - index_end) / 1e6
    index_s = index_end - start
    return f"Sampler: {index_s:.1f} s to index, then {throughput:.1f} million edges a second"


def time_epoch(graph: ks.Graph) -> str:
    """Time one epoch over 5% of the nodes, including indexing and compilation."""
    model = ks.GNN(1, depth=len(FANOUTS))
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    start = time.perf_counter()
    model.fit(_make_loader(graph), verbose=0)
    return f"Sampled epoch: {time.perf_counter() - start:.0f} s"


def time_prediction(graph: ks.Graph) -> str:
    """Time the prediction of all nodes, and verify 8 against their full neighbourhoods."""
    model = ks.GNN(1, depth=len(FANOUTS))
    start = time.perf_counter()
    outputs = model.predict(graph, verbose=0)
    seconds = time.perf_counter() - start
    targets = np.arange(0, graph.num_nodes, graph.num_nodes // 8)
    loader = ks.data.NeighborLoader(graph.with_targets(targets), [-1] * len(FANOUTS), 8)
    np.testing.assert_allclose(outputs[targets], model.predict(loader, verbose=0), atol=1e-3)
    return f"Exact prediction: {seconds:.0f} s"


JOBS = {"sampler": time_sampler, "epoch": time_epoch, "predict": time_prediction}


def _run_job(name: str, node_count: int, edge_count: int) -> str:
    summary = JOBS[name](generate_graph(node_count, edge_count))
    return f"{summary}; peak {get_peak_rss_mb() / 1024:.1f} GB"


def main() -> None:
    """Run each job in a new process, and print its result."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--edges", type=int, default=50_000_000)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    args = parser.parse_args()
    for name in args.jobs:
        print(run_in_subprocess(_run_job, name, args.nodes, args.edges), flush=True)


if __name__ == "__main__":
    main()
