import networkx as nx
import numpy as np
import pytest

import keras_sinc as ks

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(("max_weight", "edge_prob"), [(1, 0.3), (3, 0.7), (10, 0.02)])
def test_labels_match_networkx(max_weight, edge_prob):
    for graph in ks.datasets.unique_signature(30, max_weight=max_weight, edge_prob=edge_prob):
        nx_graph = nx.empty_graph(graph.num_nodes)
        nx_graph.add_edges_from(zip(graph.senders.tolist(), graph.receivers.tolist(), strict=True))
        assert graph.num_edges == 2 * nx_graph.number_of_edges()
        assert nx.number_of_selfloops(nx_graph) == 0
        neighborhoods = [[graph.nodes[v, 0] for v in nx_graph[u]] for u in range(graph.num_nodes)]
        assert graph.node_labels.tolist() == [sum(weights) in weights for weights in neighborhoods]


def test_size_edge_and_weight_distributions():
    graphs = ks.datasets.unique_signature(2000, max_weight=2, edge_prob=0.3)
    sizes = graphs.sizes["node"]
    assert set(sizes) == set(range(30, 71))
    assert graphs.num_edges / (sizes * (sizes - 1)).sum() == pytest.approx(0.3, abs=0.002)
    frequencies = np.bincount(graphs.fields["nodes"].ravel().astype(int) + 2) / graphs.num_nodes
    np.testing.assert_allclose(frequencies, [0.2] * 5, atol=0.01)


def test_seed_determines_graphs():
    first, repeated, other = (ks.datasets.unique_signature(5, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.fields["senders"], repeated.fields["senders"])
    assert not np.array_equal(first.fields["senders"], other.fields["senders"])


@pytest.mark.parametrize(
    "arguments", [{"num_graphs": 0}, {"edge_prob": 1.5}, {"max_nodes": 5}, {"max_weight": 1.5}]
)
def test_unique_signature_rejects_invalid_arguments(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        ks.datasets.unique_signature(**{"num_graphs": 3} | arguments)
