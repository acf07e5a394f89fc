from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from keras_sinc.batch import codec, keys, tiling
from tests import helpers

pytestmark = pytest.mark.any_backend


def read_tile_edges(x, prefix=""):
    """Return the (owner, neighbour) of each filled slot, and the mask of those slots."""
    (offsets,) = (x[prefix + key] for key in keys.TILES.values() if prefix + key in x)
    owners = np.broadcast_to(x[prefix + keys.OWNERS][..., None], offsets.shape)
    mask = offsets != keys.EMPTY_SLOT
    return list(zip(owners[mask], owners[mask] + offsets[mask], strict=True)), mask


@given(st.integers(0, 1000), st.integers(1, 12), st.booleans())
def test_tiles_contain_each_edge_once(seed, batch_size, is_undirected):
    graphs = [*helpers.make_random_graphs(9, seed, node_labels=None, graph_label=None)]
    graphs.append(helpers.make_irregular_graph(seed))
    graphs = [g.to_undirected() if is_undirected else g for g in graphs]
    graphs = ks.GraphDataset(g.replace(edge_weights=np.arange(g.num_edges)) for g in graphs)
    for (x,) in ks.data.GraphLoader(graphs, batch_size, shuffle=True, seed=seed):
        ids = x[keys.GRAPH_IDS]
        plain = helpers.make_unpadded_batch(graphs[ids[ids >= 0].tolist()])
        edges, mask = read_tile_edges(x)
        expected = zip(plain["receivers"], plain["senders"], plain["edge_weights"], strict=True)
        weights = x["edge_weights"][mask.ravel()]
        actual = ((*edge, weight) for edge, weight in zip(edges, weights, strict=True))
        assert Counter(actual) == Counter(expected)
        reverse, _ = read_tile_edges(x, keys.REVERSE if keys.REVERSE + keys.OWNERS in x else "")
        assert Counter(reverse) == Counter(edge[::-1] for edge in edges)
        degrees = np.bincount(plain["receivers"], minlength=len(x["nodes"]))
        assert np.array_equal(x[keys.DEGREES], degrees)
        assert np.array_equal(x["nodes"][x[keys.NODE_GRAPHS] >= 0], plain["nodes"])
        assert len({len(x["nodes"]), len(x["graph_sizes"]), mask.size}) == 3


@pytest.mark.parametrize(("arguments", "width"), [({}, 8), ({"edge_prob": 0.04}, 4)])
def test_tile_width_follows_degrees(arguments, width):
    x = helpers.make_padded_batch(ks.datasets.unique_signature(5, **arguments))
    assert keys.TILES[width] in x


def test_undirected_graphs_omit_reverse_tiles():
    x = helpers.make_padded_batch(ks.datasets.unique_signature(5))
    assert keys.REVERSE + keys.OWNERS not in x


def test_with_targets_shares_cached_tiles():
    graph = ks.datasets.unique_signature(5)[0]
    first, second = (ks.GraphDataset([graph.with_targets([i])]) for i in (2, 3))
    assert tiling.get_tiles(first) is tiling.get_tiles(second)


@pytest.mark.any_backend
def test_first_and_overflow_tiles_partition_a_batch():
    x = ks.data.GraphLoader(helpers.make_random_graphs(9), 5, shuffle=True, level={})[0][0]
    edge_set = codec.decode(x, np).edge_set
    for tiles in edge_set.by_receiver, edge_set.by_sender:
        indices = np.concatenate([tiles.first_tiles, tiles.overflow_tiles])
        is_filled = tiles.neighbors[..., 0].ravel() >= 0
        assert sorted(indices[indices >= 0]) == np.flatnonzero(is_filled).tolist()
        nodes = np.flatnonzero(tiles.first_tiles >= 0)
        assert tiles.owners.ravel()[tiles.first_tiles[nodes]].tolist() == nodes.tolist()
