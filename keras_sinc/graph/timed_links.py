"""The edges of a graph with `edge_times`, as links in chronological order."""

import numpy as np

from keras_sinc.graph import links, sorting
from keras_sinc.graph.fields import Array, encode_unordered_pairs
from keras_sinc.graph.graph import Graph
from keras_sinc.graph.negatives import NegativeSampler, check_negative_count
from keras_sinc.graph.node_groups import compute_node_groups
from keras_sinc.graph.pair_history import EventIndex
from keras_sinc.graph.times import get_successors

_MAX_DRAWS = 32  # per negative, after which it is omitted


class TimedLinks:
    """The distinct `(sender, receiver, time)` triples of a graph, without self-loops.

    In an undirected graph, an edge and its reverse at the same time are one link.

    Attributes:
        pairs: The nodes of each link, `(P, 2)`, sorted by time.
        times: The timestamp of each link, `(P,)`.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, is_link = graph, links.mask_link_edges(graph)
        self._sampler = NegativeSampler(compute_node_groups(graph), np.zeros((0, 2), np.int64))
        pairs = np.column_stack([graph.senders[is_link], graph.receivers[is_link]])
        times = np.asarray(graph.edge_times)[is_link]
        directed = is_link[graph._find_one_way_edges()].any()
        self._encode_pairs = graph._encode_pairs if directed else encode_unordered_pairs
        codes = self._encode_pairs(*pairs.T)
        code_ranks, time_ranks = (np.unique(key, return_inverse=True)[1] for key in (codes, times))
        rows = sorting.find_first_indices(time_ranks * len(codes) + code_ranks)
        self.pairs, self.times = pairs.take(rows, axis=0), times[rows]
        self._index = EventIndex(codes[rows], self.times)
        is_repeat = np.ones(len(rows), bool)
        is_repeat[sorting.find_first_indices(codes[rows])] = False
        self._first_repeat = int(np.append(is_repeat, True).argmax())

    def get_history(self, index: int) -> Graph:
        """Return the graph with only the edges that precede the link at `index`."""
        graph = self._graph
        return graph._with_fields(graph._gather_edge_fields(graph.edge_times < self.times[index]))

    def sample_negatives(self, indices: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return a negative with the sender of each link at `indices`, and its time.

        Later links play no part. A negative is no link at that time. It may be an earlier link
        only once a link has repeated, since only then can a positive be one too.
        """
        negatives, pending = self.pairs[indices], np.arange(len(indices))
        for _ in range(_MAX_DRAWS):
            if not len(pending):
                break
            rows = indices[pending]
            pairs, sampled = self._sampler.sample_pairs(self.pairs[rows], rng, keep_sender=True)
            rows, codes = rows[sampled], self._encode_pairs(*pairs.T)
            earlier, total = (
                self._index.find_events(codes, times)[1]
                for times in (self.times[rows], get_successors(self.times[rows]))
            )
            is_valid = total == earlier * (rows >= self._first_repeat)
            negatives[pending[sampled]] = pairs
            pending = np.delete(pending, sampled[is_valid])
        check_negative_count(len(indices) - len(pending), len(indices))
        return np.delete(negatives, pending, axis=0), self.times[np.delete(indices, pending)]

    def build_period_graph(
        self, start: int, stop: int, negatives: int, rng: np.random.Generator
    ) -> Graph:
        """Return the history of link `start`, with links `start:stop` and negatives as pairs."""
        sampled, times = self.sample_negatives(np.arange(start, stop).repeat(negatives), rng)
        times = np.concatenate([self.times[start:stop], times])
        positives = self.pairs[start:stop]
        return links.attach_labelled_pairs(self.get_history(start), positives, sampled, times)
