"""Temporal sampling: a timed target's subgraph does not depend on later rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from keras_sinc.data.sampler import Sampler

pytestmark = pytest.mark.any_backend

NODES = st.integers(0, 4)
ROWS = st.lists(st.tuples(NODES, NODES, st.integers(0, 5), st.sampled_from("ab")), max_size=25)
COLUMNS = ["source", "target", "timestamp", "edge_type"]


def describe_sample(graph, level, fanouts):
    """Return the edges and the full degrees of the first target's sample, by node id."""
    sample = Sampler(graph, level).sample_subgraph(np.arange(1), fanouts, np.random.default_rng(0))
    ids, subgraph = graph.node_ids[sample.node_indices], sample.graph
    types = np.array(graph.edge_type_names)[subgraph.edge_types]
    fields = (ids[subgraph.senders], ids[subgraph.receivers], subgraph.edge_weights, types)
    degrees = [dict(zip(ids, x, strict=True)) for x in sample.full_degrees[0] if x is not None]
    return sorted(zip(*fields, strict=True)), degrees


@given(
    rows=ROWS,
    time=st.integers(0, 6),
    pair=st.tuples(NODES, NODES),
    directed=st.booleans(),
    hide_edges=st.sampled_from([None, False, True]),
    fanout=st.sampled_from([-1, 1, 2]),
)
def test_sample_is_independent_of_later_rows(rows, time, pair, directed, hide_edges, fanout):
    loops = [(node, node, -1, "a") for node in range(5)]
    table = pd.DataFrame([*loops, *rows, (-7, 0, time, "c")], columns=COLUMNS)
    table["weight"] = 1.0 + table.index
    descriptions = []
    for subset in (table[table["timestamp"] < time], table):
        graph = ks.io.from_dataframes(subset, directed=directed)
        later = subset[subset["timestamp"] >= time]
        pairs = np.searchsorted(graph.node_ids, [pair, *later[["source", "target"]].to_numpy()])
        pair_graph = graph.with_pairs(
            pairs, times=[time, *later["timestamp"]], hide_edges=hide_edges
        )
        node_graph = graph.with_targets(pairs[0, :1], times=[time])
        fanouts = [fanout] * 2
        descriptions.append(
            [
                describe_sample(pair_graph, "pair", fanouts),
                describe_sample(node_graph, "node", fanouts),
            ]
        )
    assert descriptions[0] == descriptions[1]


@given(rows=ROWS, pair=st.tuples(NODES, NODES))
def test_hiding_timed_pair_edges_equals_removing_them(rows, pair):
    table = pd.DataFrame([*((node, 9, -1, "a") for node in range(5)), *rows], columns=COLUMNS)
    table["weight"] = 1.0 + table.index
    is_pair_edge = [
        {u, v} == set(pair) for u, v in zip(table["source"], table["target"], strict=True)
    ]
    hidden, removed = (
        ks.io.from_dataframes(subset, directed=True).with_pairs([pair], times=4, hide_edges=hide)
        for subset, hide in ((table, True), (table[~np.array(is_pair_edge)], False))
    )
    assert describe_sample(hidden, "pair", [-1, -1]) == describe_sample(removed, "pair", [-1, -1])


def test_to_undirected_preserves_edge_times():
    graph = ks.Graph([1, 1], [0, 1], [1, 0], edge_times=[1, 100]).to_undirected()
    edges = zip(graph.senders, graph.receivers, graph.edge_times, strict=True)
    assert sorted(edges) == [(0, 1, 1), (0, 1, 100), (1, 0, 1), (1, 0, 100)]
    assert graph.to_undirected().num_edges == 4


def test_timed_graph_rejects_pairs_without_times():
    graph = ks.Graph([1, 1], [0], [1], edge_times=[1])
    with pytest.raises(ValueError, match=r"`times=`.*replace\(edge_times=None\)"):
        graph.with_pairs([[0, 1]], [1], hide_edges=False)
    with pytest.raises(ValueError, match="would see their own edges"):
        graph.with_pairs([[0, 1]], [1], times=[1]).replace(edge_times=None)
    retimed = graph.replace(edge_times=None).with_pairs([[0, 0]]).replace(edge_times=[1])
    for data in (retimed, ks.data.NeighborLoader(retimed, [1], 1)):
        with pytest.raises(ValueError, match="`times=`"):
            ks.GNN(1, level="pair", depth=1).predict(data)
