import keras
import numpy as np
import pytest

import keras_sinc as ks
from benchmarks import workloads
from keras_sinc.data import GraphLoader

pytestmark = pytest.mark.any_backend


def count_batch_shapes(loader, epochs):
    batches = (batch for _ in range(epochs) for batch in loader)
    return len({tuple(array.shape for array in keras.tree.flatten(batch)) for batch in batches})


@pytest.mark.parametrize("name", ["dense", "molecules", "power-law"])
def test_benchmark_workloads_use_few_buckets(name):
    workload = workloads.load_workload(name)
    graphs = workload.graphs[:4000]  # leaves a partial last batch
    assert count_batch_shapes(GraphLoader(graphs, workload.batch_size, shuffle=True), 30) <= 3


def test_heavy_tailed_sizes_use_geometric_buckets():
    sizes = np.minimum(np.random.default_rng(0).pareto(0.7, 400).astype(int) + 2, 100_000)
    paths = [ks.Graph(np.ones(n), np.arange(n - 1), np.arange(1, n)) for n in sizes]
    loader = GraphLoader(paths, 8, shuffle=True)
    assert count_batch_shapes(loader, 5) <= 8
    for (x,) in loader:
        assert len(x["nodes"]) <= max(2.3 * x["graph_sizes"].sum(), 3000)
