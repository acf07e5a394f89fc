"""Benchmark workloads: the training graphs and the model size for each."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import keras_sinc as ks
from keras_sinc.graph.fields import Level

EDGE_FEATURES = 4


class Workload(NamedTuple):
    """Graphs and a model: `depth` ReLU convolutions, a sum readout at graph level, one logit."""

    graphs: ks.GraphDataset
    level: Level
    batch_size: int
    depth: int
    units: int
    tolerance: float = 5e-3  # maximum difference between sides, relative to the largest output

    @property
    def feature_count(self) -> int:
        """The width of the node features."""
        return self.graphs.fields["nodes"].shape[1]

    @property
    def step_count(self) -> int:
        """Batches per epoch."""
        return -(-len(self.graphs) // self.batch_size)

    def with_edge_features(self) -> "Workload":
        """Return a copy with random edge features."""
        rng = np.random.default_rng(0)
        graphs = (g.replace(edges=rng.random((g.num_edges, EDGE_FEATURES))) for g in self.graphs)
        return self._replace(graphs=ks.GraphDataset(graphs))


def make_initial_weight(name: str, *shape: int) -> np.ndarray:
    """Return the initial value that both libraries assign to the weight `name`."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return (rng.normal(size=shape) * 0.3 / np.sqrt(shape[0])).astype("float32")


def make_dense(scale: int = 1) -> Workload:
    """Return the paper's graphs at p = 0.5."""
    graphs = ks.datasets.unique_signature(4096 * scale, edge_prob=0.5)
    return Workload(graphs, "node", batch_size=256 * scale, depth=1, units=16)


def make_molecules(scale: int = 1) -> Workload:
    """Return trees of 10 to 38 nodes with a few rings, for a mean degree of 2.2."""
    rng = np.random.default_rng(0)
    graphs = ks.GraphDataset(_make_molecule(size, rng) for size in rng.integers(10, 39, 4096))
    graphs = graphs[np.arange(4096 * scale) % 4096]
    return Workload(graphs, "graph", batch_size=128 * scale, depth=4, units=64)


def make_uneven() -> Workload:
    """Return molecules with heavy-tailed sizes: most have about 10 nodes, a few have thousands."""
    rng = np.random.default_rng(0)
    sizes = np.minimum(8 * (1 + rng.pareto(1.1, 4096)), 20_000).astype(int)
    graphs = ks.GraphDataset(_make_molecule(size, rng) for size in sizes)
    return Workload(graphs, "graph", batch_size=64, depth=4, units=64)


def _make_molecule(size: int, rng: np.random.Generator) -> ks.Graph:
    children = np.arange(1, size)
    parents = np.maximum(children - rng.integers(1, 4, size - 1), 0)
    rings = rng.choice(size - 5, round(0.1 * size + 1), replace=False)
    return ks.Graph(
        np.eye(16)[rng.integers(16, size=size)],
        np.concatenate([parents, rings]),
        np.concatenate([children, rings + 5]),
        graph_label=rng.integers(2),
    ).to_undirected()


def make_power_law(edge_count: int = 2_300_000) -> Workload:
    """Return one undirected graph of 170,000 nodes with power-law degrees."""
    rng = np.random.default_rng(0)
    size = 170_000
    weights = rng.permutation((np.arange(size) + 10.0) ** -0.7)
    pairs = np.sort(rng.choice(size, (2, edge_count // 2), p=weights / weights.sum()), axis=0)
    # Drop self-loops and duplicate edges, on which the libraries' conventions differ.
    keys = np.unique((pairs[0] * size + pairs[1])[pairs[0] < pairs[1]])
    return _make_single_graph(*np.divmod(keys, size))


def make_star() -> Workload:
    """Return a star graph with a million leaves."""
    workload = _make_single_graph(np.zeros(10**6, int), np.arange(10**6) + 1, width=16)
    return workload._replace(tolerance=2e-2)  # float32 rounding error over a million terms


def make_path() -> Workload:
    """Return a path graph with a million edges."""
    return _make_single_graph(np.arange(10**6), np.arange(10**6) + 1, width=16)


def _make_single_graph(sources: np.ndarray, targets: np.ndarray, width: int = 64) -> Workload:
    rng, size = np.random.default_rng(1), targets.max() + 1
    graph = ks.Graph(
        rng.standard_normal((size, width), np.float32),
        np.concatenate([sources, targets]),
        np.concatenate([targets, sources]),
        node_labels=rng.integers(2, size=size),
    )
    return Workload(ks.GraphDataset([graph]), "node", batch_size=1, depth=2, units=width)


def load_nci1(directory: Path | None) -> Workload:
    """Load the 4,110 molecules of NCI1."""
    graphs = ks.io.read_tu(directory / "tu/NCI1") if directory else ks.datasets.load("NCI1")
    return Workload(graphs, "graph", batch_size=128, depth=4, units=64)


def load_minesweeper(directory: Path | None) -> Workload:
    """Load the minesweeper grid, with all 10,000 nodes as targets."""
    path = directory and directory / "npz/minesweeper.npz"
    graph = ks.io.read_npz(path) if path else ks.datasets.load("minesweeper")
    return Workload(ks.GraphDataset([graph.replace(splits=None)]), "node", 1, depth=4, units=64)


PUBLISHED = {"nci1": load_nci1, "minesweeper": load_minesweeper}
GENERATED: dict[str, Callable[[], Workload]] = {
    "dense": make_dense,
    "molecules": make_molecules,
    "power-law": make_power_law,
    "dense-x10": functools.partial(make_dense, 10),
    "molecules-x10": functools.partial(make_molecules, 10),
    "power-law-x4": functools.partial(make_power_law, 9_200_000),
    "power-law-x5": functools.partial(make_power_law, 11_500_000),
    "dense-wide": lambda: make_dense()._replace(batch_size=32, depth=2, units=200),
    "molecules-small": lambda: make_molecules()._replace(batch_size=16, depth=3, units=32),
    "uneven": make_uneven,
    "star": make_star,
    "path": make_path,
}


def load_workload(name: str, directory: Path | None = None) -> Workload:
    """Return the workload `name`. Published graphs are read from `directory`, or downloaded."""
    return PUBLISHED[name](directory) if name in PUBLISHED else GENERATED[name]()
