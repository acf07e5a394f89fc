"""Node groups for negative sampling, from node categories and bipartite structure."""

import numpy as np

from keras_sinc.graph import sorting
from keras_sinc.graph.fields import Array, encode_unordered_pairs
from keras_sinc.graph.graph import Graph


def compute_node_groups(graph: Graph) -> Array:
    """Return a group index per node: its category, its side of a bipartite graph, or both."""
    if graph.sets is not None:
        return np.unique(np.asarray(graph.node_categories), return_inverse=True)[1]
    edges = np.column_stack([graph.senders, graph.receivers])
    edges = edges if graph.pairs is None else np.concatenate([edges, graph.pairs])
    edges = edges.compress(edges[:, 0] != edges[:, 1], axis=0)
    groups = np.zeros(graph.num_nodes, np.int64)
    if graph.node_categories is not None:
        groups += graph.node_categories
    # If every edge connects two different categories, these already separate the sides.
    if (groups[edges[:, 0]] == groups[edges[:, 1]]).any():
        groups = 2 * groups + _compute_sides(edges, graph.num_nodes)
    return np.unique(groups, return_inverse=True)[1]


def _label_double_cover(edges: Array, node_count: int) -> Array:
    """Return the component of each node and of its copy in the bipartite double cover, `(2, N)`."""
    from scipy.sparse import coo_array, csgraph

    both_directions = np.concatenate([edges, edges[:, ::-1]]).astype(np.int64)
    entries = (both_directions[:, 0], both_directions[:, 1] + node_count)
    cover = coo_array((np.ones(len(both_directions), bool), entries), (2 * node_count,) * 2)
    return np.asarray(csgraph.connected_components(cover, directed=False)[1].reshape(2, -1))


def _compute_sides(edges: Array, node_count: int) -> Array:
    """Return each node's side, 0 or 1. All are 0 if the graph is not bipartite."""
    # A node is connected to its copy only through an odd cycle. If the graph has one, a prefix of
    # `edges` usually has one too.
    if np.equal(*_label_double_cover(edges[: 2 * node_count], node_count)).any():
        return np.zeros(node_count, np.int64)
    links = edges.take(sorting.find_first_indices(encode_unordered_pairs(*edges.T)), axis=0)
    original, copy = _label_double_cover(links, node_count)
    if (original == copy).any():
        return np.zeros(node_count, np.int64)

    is_source, is_target = (np.bincount(nodes, minlength=node_count) > 0 for nodes in links.T)
    if not (is_source & is_target).any():  # an edge list with one side per column
        sides = is_target.astype(np.int64)
    else:  # in each component, side 1 is the one with more nodes
        sizes = np.bincount(original, minlength=2 * node_count)
        is_tie = sizes[original] == sizes[copy]
        sides = np.where(is_tie, original > copy, sizes[original] > sizes[copy]).astype(np.int64)
    return _assign_isolated_nodes(sides, is_source | is_target)


def _assign_isolated_nodes(sides: Array, has_edges: Array) -> Array:
    """Assign isolated nodes to the larger side, or by index if both sides are contiguous."""
    indices = np.flatnonzero(has_edges)
    sides = np.where(has_edges, sides, int(sides[indices].mean() >= 0.5))
    changes = np.flatnonzero(np.diff(sides[indices]))
    if len(changes) == 1:
        last, first = indices[changes[0]], indices[changes[0] + 1]
        sides[:last], sides[first:] = sides[last], sides[first]
    return sides
