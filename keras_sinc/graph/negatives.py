"""Negative sampling: node pairs without a link, from the same node groups as a positive pair."""

import numpy as np

from keras_sinc.graph import sorting
from keras_sinc.graph.fields import Array


class NegativeSampler:
    """A uniform sampler of the node pairs that are neither excluded nor self-loops.

    Each ordered pair has an integer code. The pairs between two groups form one interval of
    codes, as do those between a node and a group, so sampling needs no rejection step.

    Args:
        groups: A group index per node, from `compute_node_groups`.
        excluded: Ordered pairs `(K, 2)` that are never sampled.
    """

    def __init__(self, groups: Array, excluded: Array) -> None:
        self._groups, self._sizes = groups, np.bincount(groups)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._order = np.argsort(groups, kind="stable")
        self._offsets = np.argsort(self._order) - self._starts[groups]
        loops = np.arange(len(groups))[:, None].repeat(2, axis=1)
        codes = self._encode_pairs(np.concatenate([excluded, loops]))
        self._excluded_codes = sorting.sort_unique(codes)

    def sample_pairs(
        self,
        positives: Array,
        rng: np.random.Generator,
        *,
        keep_sender: bool = False,
        distinct: bool = False,
    ) -> tuple[Array, Array]:
        """Sample a negative for each positive pair whose two groups have an eligible pair.

        Args:
            positives: Node pairs, `(P, 2)`.
            rng: The random number generator.
            keep_sender: Whether each negative has the sender of its positive.
            distinct: Whether negatives must be distinct as unordered pairs.

        Returns:
            The negatives `(Q, 2)`, and the index of the positive of each, `(Q,)`.
        """
        source, target = self._groups[positives].T
        starts, widths = self._get_block_starts(source, target), self._sizes[target]
        lower = starts + keep_sender * self._offsets[positives[:, 0]] * widths
        upper = lower + widths * (1 if keep_sender else self._sizes[source])

        negatives = np.full((len(positives), 2), -1)
        pending, excluded = np.arange(len(positives)), self._excluded_codes
        while len(pending):
            # A rank is an index into the codes that are not excluded.
            bounds = (lower[pending], upper[pending])
            low, high = (bound - sorting.search_sorted(excluded, bound) for bound in bounds)
            pending, ranks = pending[low < high], rng.integers(low[low < high], high[low < high])
            codes = ranks + sorting.search_sorted(excluded - np.arange(len(excluded)), ranks + 1)
            rows, columns = np.divmod(codes - starts[pending], widths[pending])
            senders = self._order[self._starts[source[pending]] + rows]
            receivers = self._order[self._starts[target[pending]] + columns]
            pairs = np.column_stack([senders, receivers])
            negatives[pending] = pairs
            if not distinct:
                break
            reverse_codes = self._encode_pairs(pairs[:, ::-1])
            accepted = sorting.find_first_indices(np.minimum(codes, reverse_codes))
            pending = np.delete(pending, accepted)
            negatives[pending] = -1
            if len(pending):
                excluded = sorting.sort_unique(np.concatenate([excluded, codes, reverse_codes]))

        sampled = np.flatnonzero(negatives[:, 0] >= 0)
        check_negative_count(len(sampled), len(positives))
        return negatives[sampled], sampled

    def _get_block_starts(self, source: Array, target: Array) -> Array:
        """Return the lowest code of the pairs from the groups `source` to the groups `target`."""
        offsets = self._starts[target] * self._sizes[source]
        return np.asarray(self._starts[source] * len(self._groups) + offsets)

    def _encode_pairs(self, pairs: Array) -> Array:
        if len(self._sizes) == 1:  # offsets equal node indices, so no lookup is needed
            return np.asarray(pairs[:, 0].astype(np.int64) * len(self._groups) + pairs[:, 1])
        (source, target), (rows, columns) = self._groups[pairs].T, self._offsets[pairs].T
        starts = self._get_block_starts(source, target)
        return np.asarray(starts + rows * self._sizes[target] + columns)


def check_negative_count(count: int, expected: int) -> None:
    """Raise `ValueError` if fewer than half of the `expected` negatives could be sampled."""
    if 2 * count < expected:
        raise ValueError(
            f"The graph has too few pairs of unconnected nodes to sample {expected} "
            "negatives. A negative connects the same `node_categories`, or the same sides of a "
            "bipartite graph, as its positive. Pass explicit negatives to `with_pairs`."
        )
