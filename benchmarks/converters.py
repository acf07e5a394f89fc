"""Benchmark of readers, splits and other data calls at 1× and 10× size, and of their memory."""

import argparse
import functools
import io
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv
import scipy.sparse

import keras_sinc as ks
from benchmarks.measure import get_peak_rss_mb, run_in_subprocess

Job = Callable[[], Any]

MOLECULES = (
    "CC(=O)Oc1ccccc1C(=O)O",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC(C)Cc1ccc(cc1)[C@@H](C)C(=O)O",
    "OCC1OC(O)C(O)C(O)C1O",
)


def make_tables(size: int, text_ids: bool = True) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return tables of `size` weighted edges and `size // 10` nodes with mixed column types."""
    rng = np.random.default_rng(0)
    node_count = size // 10
    ids = pd.Series(rng.permutation(node_count))
    ids = ("user" + ids.astype(str) if text_ids else ids).array
    edges = {name: ids.take(rng.integers(node_count, size=size)) for name in ("source", "target")}
    nodes = {
        "id": ids,
        "age": rng.normal(40, 10, node_count).round(1),
        "active": rng.random(node_count) < 0.5,
        "region": rng.choice(["north", "south", "east", "west"], node_count),
        "label": rng.choice(["a", "b", "c"], node_count),
    }
    return pd.DataFrame(edges | {"weight": rng.random(size).round(4)}), pd.DataFrame(nodes)


def make_graph(size: int) -> ks.Graph:
    """Return the directed graph of `make_tables(size)`."""
    return ks.io.from_dataframes(*make_tables(size), directed=True)


def write_csv(size: int, directory: Path, text_ids: bool = True) -> list[Path]:
    """Write `make_tables(size)` to `directory`, and return the edge and node paths."""
    paths = [directory / "edges.csv", directory / "nodes.csv"]
    for table, path in zip(make_tables(size, text_ids), paths, strict=True):
        with path.open("wb") as file:  # several times faster than `DataFrame.to_csv`
            file.write(",".join(table.columns).encode() + b"\n")
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), file, options)
    return paths


def prepare_read_tu(size: int, directory: Path) -> Job:
    """Return a job that reads `size` path graphs of 20 nodes."""
    ids = np.arange(20 * size)
    starts = ids[ids % 20 < 19] + 1
    arrays = {
        "A": np.r_[np.c_[starts, starts + 1], np.c_[starts + 1, starts]],
        "graph_indicator": ids // 20 + 1,
        "node_labels": ids % 7,
        "graph_labels": np.arange(size) % 2,
    }
    for suffix, values in arrays.items():
        np.savetxt(directory / f"SET_{suffix}.txt", values, "%d", ", ")
    return functools.partial(ks.io.read_tu, directory)


def prepare_read_npz(size: int, directory: Path) -> Job:
    """Return a job that reads a file in which each undirected edge is stored once."""
    graph = make_graph(size)
    edges = np.c_[graph.senders, graph.receivers]
    np.savez(directory / "g.npz", node_features=graph.nodes, edges=edges)
    return functools.partial(ks.io.read_npz, directory / "g.npz")


def prepare_read_csv(size: int, directory: Path) -> Job:
    """Return a job that builds an undirected graph from tables with string ids."""
    return functools.partial(ks.io.read_csv, *write_csv(size, directory))


def prepare_from_dataframes(size: int, _: Path) -> Job:
    """Return a job that builds an undirected graph from tables with string ids."""
    return functools.partial(ks.io.from_dataframes, *make_tables(size))


def prepare_from_scipy(size: int, _: Path) -> Job:
    """Return a job that converts a weighted COO matrix."""
    graph = make_graph(size)
    indices = graph.senders, graph.receivers
    matrix = scipy.sparse.coo_array((graph.edge_weights, indices), [graph.num_nodes] * 2)
    return functools.partial(ks.io.from_scipy, matrix, graph.nodes)


def prepare_from_networkx(size: int, _: Path) -> Job:
    """Return a job that converts a multigraph with attributes."""
    return functools.partial(ks.io.from_networkx, ks.io.to_networkx(make_graph(size)))


def prepare_to_networkx(size: int, _: Path) -> Job:
    """Return a job that converts a multigraph with attributes."""
    return functools.partial(ks.io.to_networkx, make_graph(size))


def prepare_from_pyg(size: int, _: Path) -> Job:
    """Return a job that converts `size` graphs of 20 nodes."""
    import torch
    from torch_geometric.data import Data

    def make_data() -> Data:
        return Data(torch.rand(20, 8), torch.randint(20, (2, 44)), y=torch.ones(1))

    return functools.partial(ks.io.from_pyg, [make_data() for _ in range(size)])


def prepare_from_smiles(size: int, _: Path) -> Job:
    """Return a job that parses `size` small drug molecules."""
    return functools.partial(ks.io.from_smiles, MOLECULES * (size // len(MOLECULES)))


def make_hub_graph(size: int, is_timed: bool = False) -> ks.Graph:
    """Return an undirected graph of about `size` edges whose degrees follow a power law."""
    rng, node_count, link_count = np.random.default_rng(0), size // 10, size // 2
    senders = rng.integers(node_count, size=link_count)
    receivers = (node_count * rng.random(link_count) ** 4).astype(int)
    times = rng.integers(size, size=link_count) if is_timed else None
    return ks.Graph(np.ones((node_count, 8)), senders, receivers, edge_times=times).to_undirected()


def make_small_graphs(size: int) -> list[ks.Graph]:
    """Return `size` path graphs of 3 nodes."""
    return [ks.Graph(np.ones((3, 4)), [0, 1], [1, 2], graph_label=i % 2) for i in range(size)]


def prepare_dataset(size: int, _: Path) -> Job:
    """Return a job that builds a data set of small graphs, and iterates over it."""
    return lambda: list(ks.GraphDataset(make_small_graphs(size)))


def prepare_dataset_slices(size: int, _: Path) -> Job:
    """Return a job that slices a data set of small graphs into batches of 32."""
    graphs = ks.datasets.unique_signature(size, min_nodes=3, max_nodes=3)
    return lambda: sum(len(graphs[start : start + 32]) for start in range(0, size, 32))


def prepare_split_nodes(size: int, _: Path) -> Job:
    """Return a job that splits nodes of five classes."""
    graph = ks.Graph(np.ones(size), [0], [1], node_labels=np.arange(size) % 5)
    return functools.partial(ks.split_nodes, graph)


def prepare_split_links(size: int, _: Path) -> Job:
    """Return a job that splits the links of a graph with hubs."""
    return functools.partial(ks.split_links, make_hub_graph(size))


def prepare_split_links_bipartite(size: int, _: Path) -> Job:
    """Return a job that splits the links of a bipartite graph without `node_categories`."""
    side_size = size // 20
    senders, receivers = np.random.default_rng(0).integers(side_size, size=(2, size))
    graph = ks.Graph(np.ones(2 * side_size), senders, side_size + receivers)
    return functools.partial(ks.split_links, graph)


def prepare_split_links_timed(size: int, _: Path) -> Job:
    """Return a job that splits the links of a graph with hubs by time."""
    return functools.partial(ks.split_links, make_hub_graph(size, is_timed=True))


def prepare_split_links_labelled(size: int, _: Path) -> Job:
    """Return a job that splits a graph's labelled pairs."""
    graph = make_hub_graph(size)
    pairs = np.column_stack([graph.senders, graph.receivers])
    graph = graph.with_pairs(pairs, np.arange(len(pairs)) % 2, hide_edges=False)
    return functools.partial(ks.split_links, graph)


def prepare_link_loader(size: int, _: Path) -> Job:
    """Return a job that builds a `LinkLoader` and its first batch."""
    graph = make_hub_graph(size)
    return lambda: ks.data.LinkLoader(graph, seed=0)[0]


def prepare_plot_graph(size: int, _: Path) -> Job:
    """Return a job that renders a grid graph to PNG."""
    from matplotlib import pyplot

    side = round((size / 2) ** 0.5)
    nodes = np.arange(side**2).reshape(side, side)
    senders = np.concatenate([nodes[:-1], nodes[:, :-1]], axis=None)
    receivers = np.concatenate([nodes[1:], nodes[:, 1:]], axis=None)
    positions = np.column_stack(np.divmod(nodes.ravel(), side))
    graph = ks.Graph(positions, senders, receivers)

    def render_graph() -> None:
        figure = ks.plot.graph(graph, positions=positions)
        figure.savefig(io.BytesIO())
        pyplot.close(figure)

    return render_graph


TYPICAL_SIZES = {
    prepare_read_csv: (100_000, "edges"),
    prepare_from_dataframes: (100_000, "edges"),
    prepare_from_scipy: (100_000, "edges"),
    prepare_from_networkx: (30_000, "edges"),
    prepare_to_networkx: (30_000, "edges"),
    prepare_read_npz: (100_000, "edges"),
    prepare_read_tu: (4000, "graphs"),
    prepare_from_pyg: (1000, "graphs"),
    prepare_from_smiles: (1000, "molecules"),
    prepare_dataset: (500, "graphs"),
    prepare_dataset_slices: (20_000, "graphs"),
    prepare_split_nodes: (50_000, "nodes"),
    prepare_split_links: (100_000, "edges"),
    prepare_split_links_bipartite: (50_000, "edges"),
    prepare_split_links_timed: (100_000, "edges"),
    prepare_split_links_labelled: (100_000, "pairs"),
    prepare_link_loader: (100_000, "edges"),
    prepare_plot_graph: (5000, "edges"),
}


def measure_min_seconds(job: Job, repeats: int) -> float:
    """Return the minimum duration of `repeats` calls of `job`, in seconds."""
    return min(timeit.repeat(job, "gc.enable()", repeat=repeats, number=1))


def measure_read_csv(paths: list[Path]) -> tuple[float, float]:
    """Return the duration of `read_csv` in seconds, and the peak memory of the process in GB."""
    seconds = measure_min_seconds(functools.partial(ks.io.read_csv, *paths), 1)
    return seconds, get_peak_rss_mb() * 2**20 / 1e9


def measure_feature_memory(directory: Path) -> dict[str, float]:
    """Return each call's peak allocation, as a multiple of the dense float32 feature matrix."""
    shape = (10_000, 2000)
    features = scipy.sparse.random_array(shape, density=0.01, format="csr")
    adjacency = scipy.sparse.eye_array(shape[0], k=1, format="csr")
    arrays: dict[str, Any] = {
        f"{prefix}_{part}": getattr(matrix, part)
        for prefix, matrix in (("adj", adjacency), ("attr", features))
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(directory / "sparse.npz", **arrays)
    np.savez(directory / "dense.npz", node_features=np.ones(shape, np.float32), edges=[[0, 1]])
    jobs: dict[str, Job] = {
        "`Graph`, sparse": lambda: ks.Graph(features, [0], [1]),
        "`from_scipy`, sparse": lambda: ks.io.from_scipy(adjacency, features),
        "`read_npz`, sparse": lambda: ks.io.read_npz(directory / "sparse.npz"),
        "`read_npz`, dense": lambda: ks.io.read_npz(directory / "dense.npz"),
    }
    ratios = {}
    for name, job in jobs.items():
        tracemalloc.start()
        job()
        ratios[name] = tracemalloc.get_traced_memory()[1] / (4 * shape[0] * shape[1])
        tracemalloc.stop()
    return ratios


def main() -> None:
    """Print three Markdown tables."""
    calls = {prepare.__name__.removeprefix("prepare_"): prepare for prepare in TYPICAL_SIZES}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.converters", description=__doc__)
    parser.add_argument("--calls", nargs="+", choices=calls, default=calls, help="default: all")
    parser.add_argument("--repeats", type=int, default=3, help="runs per size (default: 3)")
    parser.add_argument("--edges", type=int, default=10**7, help="in the large file; 0 skips it")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        if args.edges:  # first, since a child's peak memory starts at its parent's
            print(f"| `read_csv`, {args.edges:,} weighted edges | Seconds | Peak GB |")
            print("|---|---|---|")
            for ids in ("integer", "text"):
                paths = run_in_subprocess(write_csv, args.edges, directory, ids == "text")
                seconds, peak = run_in_subprocess(measure_read_csv, paths)
                print(f"| {ids} ids | {seconds:.1f} | {peak:.2f} |", flush=True)
            print()
        print("| Call | Peak memory / dense float32 features |")
        print("|---|---|")
        for name, ratio in measure_feature_memory(directory).items():
            print(f"| {name} | {ratio:.2f} |")
        print()
        print("| Call | Usual size | Seconds | Seconds at ten times that | Ratio |")
        print("|---|---|---|---|---|")
        for name in args.calls:
            prepare = calls[name]
            size, unit = TYPICAL_SIZES[prepare]
            typical, large = (
                measure_min_seconds(prepare(n, directory), args.repeats) for n in (size, 10 * size)
            )
            print(
                f"| `{name}` | {size:,} {unit} | {typical:.3f} | {large:.3f} "
                f"| {large / typical:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
