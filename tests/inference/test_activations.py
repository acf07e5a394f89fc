"""`embed` and `attention`."""

import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.data import NeighborLoader
from tests import helpers
from tests.models.sampling_data import (
    EDGES,
    GRAPH,
    PLAIN,
    SIZE,
    TARGETS,
    assert_close,
)


def test_embed_returns_rows_in_target_order():
    graphs = helpers.make_random_graphs(5)
    model = helpers.build_small_model(level="graph")
    conv, head = model.layers[-3], model.layers[-1]
    x = helpers.make_unpadded_batch(graphs)
    nodes = helpers.to_numpy(conv(x["nodes"], x))
    np.testing.assert_allclose(model.embed(graphs, conv.name, batch_size=2), nodes, atol=1e-5)
    actual = helpers.to_numpy(head(model.embed(graphs)))
    np.testing.assert_allclose(actual, model.predict(graphs, verbose=0), atol=1e-5)

    model, graph = ks.GNN(2, depth=1, units=4), helpers.make_irregular_graph()
    np.testing.assert_allclose(model.embed(graph.with_targets([7, 2])), model.embed(graph)[[7, 2]])
    with pytest.raises(ValueError, match="`layer` must be one of.*'encoder'"):
        model.embed(graph, "decoder")


@pytest.mark.slow
def test_embed_and_attention_with_neighbor_loader():
    model, graph = ks.GNN(2, conv="gatv2", depth=2, units=4), GRAPH.replace(edge_weights=None)
    cutoff = 1.7e9 + 6
    is_past = graph.edge_times < cutoff
    ages = {"edge_ages": (cutoff - graph.edge_times[is_past]).astype("float32")}
    past = graph._from_validated(vars(graph) | graph._gather_edge_fields(is_past) | ages)
    loader = NeighborLoader(
        graph.with_targets(TARGETS, times=[cutoff] * 11), [-1, -1], 4, shuffle=True
    )
    assert_close(model.embed(loader), model.embed(past)[TARGETS])
    expected = np.zeros((EDGES, 1))
    expected[is_past] = model.attention(past) * np.isin(past.receivers, TARGETS)[:, None]
    assert_close(model.attention(loader), expected)

    pair_model, pairs = ks.GNN(1, level="pair", depth=2, units=4), TARGETS[:10].reshape(5, 2)
    nodes = pair_model.embed(past)
    pair_loader = NeighborLoader(graph.with_pairs(pairs, times=cutoff), [-1, -1], 4)
    assert_close(pair_model.embed(pair_loader), nodes[pairs])
    assert_close(pair_model.embed(loader), nodes[TARGETS])


def test_attention_sums_to_one_per_receiver():
    conv = ks.layers.GATv2Conv(4, add_self_loops=False)
    weights = ks.GNN(1, conv=conv, depth=1).attention(PLAIN)
    totals = np.bincount(PLAIN.receivers, weights[:, 0], SIZE)
    assert_close(totals, np.isin(np.arange(SIZE), PLAIN.receivers) * 1.0)


def test_repeated_embed_reads_the_current_weights():
    graphs, model = helpers.make_random_graphs(3), helpers.build_small_model()
    conv = next(layer for layer in model.layers if isinstance(layer, ks.layers.SINCConv))
    assert np.ptp(model.embed(graphs)) > 0.1
    conv.relation.set_weights([np.zeros((6, 6)), np.ones(6)])
    np.testing.assert_allclose(model.embed(graphs), np.tanh(1), atol=1e-5)
