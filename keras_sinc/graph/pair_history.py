"""What the edges before a pair's time say about it: its own contacts and shared neighbours."""

import functools

import numpy as np

from keras_sinc.graph import sorting, times
from keras_sinc.graph.fields import Array, concatenate_ranges, freeze_array
from keras_sinc.graph.graph import Graph
from keras_sinc.graph.sets import is_reverse

COLUMNS = ("forward", "backward", "shared_neighbors", "first_degree", "second_degree", "age")
_CHUNK_SIZE = 2**22  # neighbours to look up at once


class EventIndex:
    """Events sorted by key and then by time, to count those of a key before some time.

    Attributes:
        order: The events' indices, in that order.
    """

    def __init__(self, keys: Array, event_times: Array) -> None:
        self._keys, key_ranks = np.unique(keys, return_inverse=True)
        self._times, time_ranks = np.unique(event_times, return_inverse=True)
        codes = key_ranks.astype(np.int64) << 32 | time_ranks
        self.order = np.argsort(codes)
        self._codes = codes[self.order]

    def find_events(self, keys: Array, before: Array) -> tuple[Array, Array]:
        """Return where each key's events start in `order`, and how many precede its time."""
        ranks = sorting.search_sorted(self._keys, keys).astype(np.int64)
        starts = sorting.search_sorted(self._codes, ranks << 32)
        stops = sorting.search_sorted(self._codes, ranks << 32 | self._times.searchsorted(before))
        is_known = self._keys.take(ranks, mode="clip") == keys if len(self._keys) else False
        return starts, (stops - starts) * is_known


class _HistoryIndex:
    def __init__(self, graph: Graph) -> None:
        self._encode = functools.partial(_encode_pairs, graph.num_nodes)
        if graph.sets is not None:  # reverse sets would count each contact in both directions
            is_kept = ~np.array(
                [is_reverse(x, graph.sets.edge_sets) for x in graph.sets.edge_sets], bool
            )
            graph = graph._with_fields(graph._gather_edge_fields(is_kept[graph.edge_types]))
        self._times = np.zeros(graph.num_edges) if graph.edge_times is None else graph.edge_times
        self._edges = EventIndex(self._encode(graph.senders, graph.receivers), self._times)
        # Each link in both directions, at its earliest time.
        rows = np.flatnonzero(graph.senders != graph.receivers)
        ends = np.column_stack([graph.senders, graph.receivers])
        rows = rows[np.argsort(self._times[rows], kind="stable")]
        ends = np.stack([ends[rows], ends[rows, ::-1]], axis=1).reshape(-1, 2)
        first = np.unique(self._encode(*ends.T), return_index=True)[1]
        ends, link_times = ends[first], self._times[rows[first // 2]]
        self._links = EventIndex(self._encode(*ends.T), link_times)
        self._by_node = EventIndex(ends[:, 0], link_times)
        self._neighbors = ends[self._by_node.order, 1]

    def compute_columns(self, pairs: Array, now: Array, is_hidden: Array) -> Array:
        history = np.zeros((len(pairs), len(COLUMNS)), np.float32)
        ages = np.full(len(pairs), np.inf, np.float32)
        for column, ends in enumerate((pairs, pairs[:, ::-1])):
            starts, counts = self._edges.find_events(self._encode(*ends.T), now)
            history[:, column], rows = counts * ~is_hidden, np.flatnonzero(counts * ~is_hidden)
            latest = self._times[self._edges.order[(starts + counts - 1)[rows]]]
            ages[rows] = np.minimum(ages[rows], times.compute_ages(now[rows], latest))
        history[:, 5] = np.where(np.isinf(ages), 0, ages)
        starts, degrees = np.stack([self._by_node.find_events(x, now) for x in pairs.T], axis=2)
        is_linked = self._links.find_events(self._encode(*pairs.T), now)[1]
        history[:, 3:5] = degrees - (is_linked * is_hidden)[:, None]

        rows, smaller = np.arange(len(pairs)), degrees.argmin(axis=1)
        starts, counts, others = (
            starts[rows, smaller],
            degrees[rows, smaller],
            pairs[rows, 1 - smaller],
        )
        for chunk in np.split(rows, np.flatnonzero(np.diff(np.cumsum(counts) // _CHUNK_SIZE)) + 1):
            owners = np.repeat(chunk, counts[chunk])
            neighbors = self._neighbors[concatenate_ranges(starts[chunk], counts[chunk])]
            link_counts = self._links.find_events(
                self._encode(others[owners], neighbors), now[owners]
            )[1]
            history[chunk, 2] = np.bincount(owners - chunk[0], link_counts, len(chunk))
        return history


def _encode_pairs(node_count: int, first: Array, second: Array) -> Array:
    return first.astype(np.int64) * node_count + second


def add_pair_history(graph: Graph) -> Graph:
    """Return `graph` with `pair_history`, a row of `COLUMNS` for each of its present pairs."""
    fields: dict[str, object] = {"needs_history": True}
    if graph.pairs is not None:
        if "history" not in graph.edge_cache:
            graph.edge_cache["history"] = _HistoryIndex(graph)
        count, is_hidden = len(graph.pairs), graph.pair_hides_edges
        is_timed = graph.edge_times is not None and graph.pair_times is not None
        if graph.edge_times is not None and not is_timed:
            return graph  # `fit` rejects untimed pairs
        now = graph.pair_times if is_timed else np.ones(count)
        is_hidden = np.zeros(count, bool) if is_hidden is None else is_hidden
        history = graph.edge_cache["history"].compute_columns(graph.pairs, now, is_hidden)
        history[:, -1] *= is_timed
        fields["pair_history"] = freeze_array(history)
    return graph._with_fields(fields)
