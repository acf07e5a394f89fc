"""A CSR index of a large graph's edges, with lookup by node and by time."""

import numpy as np

from keras_sinc.graph import Graph, joining
from keras_sinc.graph.fields import Array


class EdgeIndex:
    """A graph's edges grouped by one endpoint and, if `is_timed`, sorted by time within a node.

    A cutoff is the number of the indexed edges that precede some time. With `edge_type`, only
    that edge set of a joined graph is indexed, and the nodes of other sets have no edges.

    Attributes:
        order: The edge indices in sorted order, `(edges,)`.
    """

    def __init__(self, graph: Graph, endpoint: str, is_timed: bool, edge_type: int | None) -> None:
        owners, times = getattr(graph, endpoint), np.asarray(graph.edge_times)
        rows, self._range = None, None
        if edge_type is not None:
            ends = list(graph.sets.schema.edge_sets.values())[edge_type]
            self._range = graph.sets.ranges[ends[endpoint == "receivers"]]
            rows = np.flatnonzero(graph.edge_types == edge_type)
        if is_timed:
            by_time = np.argsort(times if rows is None else times[rows], kind="stable")
            rows = by_time if rows is None else rows[by_time]
        codes = self._to_local(owners if rows is None else owners[rows]).astype(np.int64)
        codes <<= 32
        codes |= np.arange(len(codes), dtype=np.int32)
        codes.sort()
        self.order = codes.astype(np.int32)
        count = graph.num_nodes if self._range is None else self._range.stop - self._range.start + 1
        self._starts = np.searchsorted(codes, np.arange(count + 1, dtype=np.int64) << 32)
        self._degrees = np.diff(self._starts).astype(np.int32)
        if rows is not None:
            self.order = rows[self.order].astype(np.int32)
        if is_timed:
            self._codes, self._times = codes, times[rows]
        self._strengths = None
        if endpoint == "senders" and (weights := joining.get_weights(graph)) is not None:
            import pandas as pd

            # A global cumulative sum would leak later edges into a sum through rounding errors.
            series = pd.Series(np.abs(weights[self.order]), dtype=np.float64)
            sums = series.groupby(owners[self.order], sort=False).cumsum()
            self._strengths = np.append(sums.to_numpy(np.float32), np.float32(0))

    @staticmethod
    def from_graph(
        graph: Graph, endpoint: str, is_timed: bool = False, edge_type: int | None = None
    ) -> "EdgeIndex":
        """Return the cached index of `graph` by `"senders"` or `"receivers"`."""
        if (key := f"index {endpoint} {is_timed} {edge_type}") not in graph.edge_cache:
            graph.edge_cache[key] = EdgeIndex(graph, endpoint, is_timed, edge_type)
        index: EdgeIndex = graph.edge_cache[key]
        return index

    @property
    def max_degree(self) -> int:
        """The largest edge count of a node."""
        return int(self._degrees.max())

    def get_starts(self, nodes: Array) -> Array:
        """Return the offset of each node's edges in `order`."""
        return np.asarray(self._starts[self._to_local(nodes)])

    def get_cutoffs(self, times: Array) -> Array:
        """Return the number of edges that are strictly earlier than each of `times`."""
        return np.searchsorted(self._times, times)

    def get_degrees(self, nodes: Array, cutoffs: Array | None = None) -> Array:
        """Return the edge count of each of `nodes`, before its cutoff if there are `cutoffs`."""
        nodes = self._to_local(nodes)
        if cutoffs is None:
            return self._degrees[nodes]
        stops = np.searchsorted(self._codes, nodes.astype(np.int64) << 32 | cutoffs)
        return np.asarray(stops - self._starts[nodes])

    def get_strengths(self, nodes: Array, degrees: Array) -> Array | None:
        """Return the sum of the absolute weights of each sender's first `degrees` edges."""
        if self._strengths is None:
            return None
        return self._strengths[np.where(degrees > 0, self.get_starts(nodes) + degrees - 1, -1)]

    def _to_local(self, nodes: Array) -> Array:
        """Return indices into the owners' set. One more index stands for all other nodes."""
        if (rows := self._range) is None:
            return nodes
        is_member = (nodes >= rows.start) & (nodes < rows.stop)
        return np.asarray(np.where(is_member, nodes, rows.stop) - rows.start)
