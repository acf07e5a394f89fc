"""Links: the unordered node pairs that a graph's edges connect."""

from typing import Any, cast

import numpy as np

from keras_sinc.graph import joining, sorting
from keras_sinc.graph.fields import Array, encode_unordered_pairs
from keras_sinc.graph.graph import Graph
from keras_sinc.graph.hetero import HeteroGraph


class Links:
    """The unordered pairs of distinct nodes that are connected in either direction.

    Attributes:
        count: The number of links.
        directed: Whether some edge lacks its reverse.
        pairs: The distinct edges without self-loops, `(P, 2)`. Unless `directed`, each link occurs
            once, as (u, v) with u < v.
        pair_link_ids: The link index of each row of `pairs`, `(P,)`.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        is_link = mask_link_edges(graph)
        senders, receivers = graph.senders[is_link], graph.receivers[is_link]
        codes = encode_unordered_pairs(senders, receivers)
        codes, link_ids = np.unique(codes, return_inverse=True)
        has_direction = np.zeros(2 * len(codes), bool)
        has_direction[2 * link_ids + (senders > receivers)] = True
        self.count, self.directed = len(codes), not has_direction.all()
        self._edge_link_ids = np.full(graph.num_edges, -1)  # -1 for self-loops
        self._edge_link_ids[is_link] = link_ids
        if graph.sets is not None and len(codes):  # a link also hides its edges in other sets
            edge_codes = encode_unordered_pairs(graph.senders, graph.receivers)
            indices = np.minimum(sorting.search_sorted(codes, edge_codes), len(codes) - 1)
            self._edge_link_ids = np.where(codes[indices] == edge_codes, indices, -1)
        if self.directed:
            rows = sorting.find_first_indices(graph._encode_pairs(senders, receivers))
            self.pairs = np.column_stack([senders[rows], receivers[rows]]).astype(np.int64)
            self.pair_link_ids = link_ids[rows]
        else:
            self.pairs = np.column_stack(np.divmod(codes, 2**32))
            self.pair_link_ids = np.arange(self.count)

    def remove_links(self, is_hidden: Array) -> Graph:
        """Return the graph without both directions of the links where `is_hidden` is true."""
        is_kept = ~np.append(is_hidden, False)[self._edge_link_ids]
        return self._graph._with_fields(self._graph._gather_edge_fields(is_kept))


def mask_link_edges(graph: Graph) -> Array:
    """Return a mask of the edges to predict: no self-loops and, in a joined graph, one set."""
    is_link = np.asarray(graph.senders != graph.receivers)
    if graph.sets is not None:
        is_link &= graph.edge_types == list(graph.sets.edge_sets).index(graph.sets.edge_set)
    return is_link


def select_links(graph: Any, edge_set: str | None) -> Graph:
    """Return a `Graph`, or the joined form of a `HeteroGraph` whose links are `edge_set`."""
    if not isinstance(graph, HeteroGraph):
        check_is_graph(graph)
        if edge_set is not None:
            raise ValueError(f"`edge_set` needs a `HeteroGraph`. Received: {edge_set!r}.")
        return cast(Graph, graph)
    joined = graph._select_edge_set(edge_set)
    if joined.edge_times is not None and not joining.is_timed(joined.sets, joined.sets.edge_set):
        raise ValueError(
            f"The edge set {joined.sets.edge_set!r} has no `times`, so its links would see later "
            "edges of the sets that have some. Give it `times`, or omit those of the others."
        )
    return joined


def attach_labelled_pairs(
    graph: Graph, positives: Array, negatives: Array, times: Array | None = None
) -> Graph:
    """Return `graph` with `positives` labelled 1 and `negatives` labelled 0, and all its edges."""
    pairs = np.concatenate([positives, negatives])
    labels = np.repeat([1, 0], [len(positives), len(negatives)])
    return graph.with_pairs(pairs, labels, times=times, hide_edges=False)


def check_is_graph(graph: object) -> None:
    """Raise `TypeError` unless `graph` is a single `Graph`."""
    if not isinstance(graph, Graph):
        raise TypeError(f"`graph` must be one `Graph`. Received: {type(graph)}.")
