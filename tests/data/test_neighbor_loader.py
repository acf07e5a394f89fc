import collections
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from keras_sinc.batch import codec
from keras_sinc.data.sampler import Sampler, sample_subsets

pytestmark = pytest.mark.any_backend


def make_indexed_graph(node_count=300, edge_count=3000):
    """Return a graph in which each node's and each edge's feature is its index."""
    rng = np.random.default_rng(0)
    return ks.Graph(
        np.arange(node_count),
        *rng.integers(node_count, size=(2, edge_count)),
        edges=np.arange(edge_count),
        edge_times=rng.integers(50, size=edge_count),
        edge_weights=rng.normal(size=edge_count),
        node_labels=np.arange(node_count),
    )


def get_edge_indices(x):
    batch = codec.decode(x, np)
    return batch.fields["edges"][batch.edge_set.mask, 0].astype(int)


def collect_labels(batches):
    return np.concatenate([y[~np.isnan(y)] for _, y in batches])


def count_shapes(batches):
    return len({tuple(array.shape for array in x.values()) for x, _ in batches})


@given(st.lists(st.integers(0, 300), min_size=1, max_size=8), st.sampled_from([1, 7, 128, 200]))
def test_sample_subsets_returns_distinct_values_in_range(sizes, fanout):
    counts = np.minimum(sizes, fanout)
    values = sample_subsets(np.array(sizes), fanout, np.random.default_rng(0))
    subsets = np.split(values, np.cumsum(counts)[:-1])
    for subset, count, size in zip(subsets, counts, sizes, strict=True):
        assert len(subset) == count == len(set(subset) & set(range(size)))


@pytest.mark.parametrize("count", [2, 3])
def test_sample_subsets_is_uniform(count):
    values = sample_subsets(np.full(20_000, 5), count, np.random.default_rng(0))
    frequencies = collections.Counter(map(tuple, np.sort(values.reshape(-1, count))))
    assert set(frequencies) == set(itertools.combinations(range(5), count))
    np.testing.assert_allclose(list(frequencies.values()), 2000, rtol=0.08)


def test_each_hop_respects_fanout():
    graph, targets = make_indexed_graph(), [7, 3, 200]
    x = ks.data.NeighborLoader(graph.with_targets(targets), [4, 2], 8)[0][0]
    edges = get_edge_indices(x)
    assert len(set(edges)) == len(edges)
    degrees = np.bincount(graph.receivers)
    neighbors = set(graph.senders[edges[np.isin(graph.receivers[edges], targets)]]) - set(targets)
    expected = {u: min(degrees[u], 4) for u in targets} | {u: min(degrees[u], 2) for u in neighbors}
    assert collections.Counter(graph.receivers[edges]) == expected
    target_rows = codec.decode(x, np).row_sets["node"].target_rows
    assert x["nodes"][target_rows, 0].tolist() == targets


def test_epochs_are_seeded_reshuffled_and_share_shapes():
    def load_two_epochs(seed):
        graph = make_indexed_graph(3000, 30_000)
        loader = ks.data.NeighborLoader(graph, [5, 5], 128, shuffle=True, seed=seed)
        return [list(loader), list(pickle.loads(pickle.dumps(loader)))]

    first, second = load_two_epochs(1)
    assert sorted(collect_labels(first)) == sorted(collect_labels(second)) == list(range(3000))
    assert (collect_labels(first) != collect_labels(second)).any()
    repeated, _ = load_two_epochs(1)
    np.testing.assert_array_equal(get_edge_indices(repeated[3][0]), get_edge_indices(first[3][0]))
    assert count_shapes(first + second) <= 2


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("fanouts", [[], [3], [2, -1], [-1, 1, 4]])
def test_shards_have_equal_shapes_and_cover_all_targets(fanouts, is_timed):
    graph = make_indexed_graph().with_targets(
        np.arange(9), times=np.arange(9) * 9 if is_timed else None
    )
    loader = ks.data.NeighborLoader(graph, fanouts, 8)
    shards = loader.get_shards(0, range(3), 3) + loader.get_shards(1, range(3), 3)
    assert count_shapes(shards) == 1
    assert sorted(collect_labels(shards)) == list(range(9))


def test_timed_target_samples_only_earlier_edges():
    graph = make_indexed_graph()
    for time in (0, 1, 20):
        sampler = Sampler(graph.with_targets([5], times=[time]), "node")
        sample = sampler.sample_subgraph(np.arange(1), [-1, -1], np.random.default_rng(0))
        nodes, is_earlier = sample.node_indices, graph.edge_times < time
        assert (sample.graph.edge_times < time).all()
        weights = np.abs(graph.edge_weights[is_earlier])
        expected = np.bincount(graph.senders[is_earlier], weights, 300)[nodes]
        np.testing.assert_allclose(sample.full_degrees[0].out_strengths, expected, rtol=1e-6)


def test_splits_without_targets_yield_no_labels():
    graph = make_indexed_graph().replace(splits=[{"train": [0], "test": [2]}])
    assert len(ks.data.NeighborLoader(graph, [1], 4)[0]) == 1


@pytest.mark.parametrize(("dtype", "mode"), [("float32", "r"), ("float16", "r+"), ("int64", "c")])
def test_memory_mapped_features_are_not_copied(tmp_path, dtype, mode):
    np.save(tmp_path / "x.npy", np.ones((20_000, 1000), dtype, order="F" if mode == "c" else "C"))
    features = np.load(tmp_path / "x.npy", mmap_mode=mode)
    tracemalloc.start()
    graph = ks.Graph(features, [0, 1], [1, 2]).replace(node_labels=np.zeros(20_000))
    x = ks.data.NeighborLoader(graph.with_targets([2]), [1, 1], 4)[0][0]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < features.size / 2
    assert x["nodes"].dtype == np.float32
    assert (x["nodes"] == 1).all()


def test_memory_mapped_features_are_validated(tmp_path):
    np.save(tmp_path / "x.npy", [[1.0], [np.nan]])
    with pytest.raises(ValueError, match="row 1"):
        ks.Graph(np.load(tmp_path / "x.npy", mmap_mode="r"), [], [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"graph": [make_indexed_graph()]}, "one `Graph`"),
        ({"fanouts": 10}, "a number per hop"),
        ({"fanouts": [0]}, "at least 1"),
        ({"fanouts": [-2]}, "`fanouts`"),
        ({"fanouts": [1.5]}, "`fanouts` must be an integer"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"level": "pair"}, "with_pairs"),
        ({"graph": ks.Graph([1], [], []).with_targets([0], times=[1])}, "no `edge_times`"),
        (
            {"graph": make_indexed_graph().with_targets([0], times=np.zeros(1, "M8[D]"))},
            "both dates",
        ),
    ],
)
def test_neighbor_loader_rejects_invalid_arguments(arguments, message):
    defaults = {"graph": make_indexed_graph(), "fanouts": [2], "batch_size": 4}
    with pytest.raises((ValueError, TypeError), match=message):
        ks.data.NeighborLoader(**defaults | arguments)
