"""Batches for link prediction, with negatives that are resampled in each epoch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from keras_sinc.batch.padder import Padder
from keras_sinc.batch.types import Batch
from keras_sinc.data.base_loader import Loader
from keras_sinc.data.prefetch import Prefetcher
from keras_sinc.data.sampler import Sampler, validate_fanouts
from keras_sinc.graph import Graph, HeteroGraph, as_dataset, checks, links
from keras_sinc.graph.fields import Array
from keras_sinc.graph.negatives import NegativeSampler
from keras_sinc.graph.node_groups import compute_node_groups
from keras_sinc.graph.pair_history import add_pair_history
from keras_sinc.graph.timed_links import TimedLinks

_DEFAULT_BATCH_SIZE = 512


class LinkLoader(Loader):
    """A loader of a graph's links (label 1) and random other pairs (0), for a pair-level model.

    Each epoch partitions the links into `steps` new groups. A batch is the full graph without one
    group, whose links are its positive pairs, so the model never sees a link that it must predict.
    With `edge_times`, a group is a period of time, and its batch has only the earlier edges.

    With `fanouts`, a batch is instead a sample around `batch_size` links and their negatives. With
    times, each of them then sees the edges up to its own time.

    A batch is `(x, labels)`. `x["pairs"]` has shape `(padded pairs, 2)`, and `labels` has shape
    `(padded pairs,)`, with NaN in padding.

    Args:
        graph: If it has `pairs`, those are the positives, and no edge is removed.
        steps: Groups per epoch.
        negatives: Random pairs per positive pair. Each joins the same node sets, `node_categories`
            or sides of a bipartite graph as its positive. With times, with `fanouts` or in a
            `HeteroGraph`, it keeps the sender.
        seed: The sampling seed. By default, it follows `keras.utils.set_random_seed`.
        fanouts: As in `NeighborLoader`.
        batch_size: With `fanouts`, the most links per batch; 512 by default.
        strategy: As in `NeighborLoader`.
        edge_set: The links of a `HeteroGraph`; by default, those that `split_links` has split.
        **kwargs: The arguments of `keras.utils.PyDataset`.

    Example:
        >>> ring = ks.Graph(np.eye(9), np.arange(9), np.roll(np.arange(9), 1)).to_undirected()
        >>> x, labels = ks.data.LinkLoader(ring, steps=3, negatives=2)[0]
        >>> int((labels == 1).sum()), int((labels == 0).sum())
        (3, 6)
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph,
        steps: int = 5,
        *,
        negatives: int = 1,
        seed: int | None = None,
        fanouts: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
        batch_size: int | None = None,
        strategy: str = "uniform",
        edge_set: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        graph = links.select_links(graph, edge_set)
        for name in ("pair_weights", "pair_times"):
            if getattr(graph, name) is not None:
                raise ValueError(f"`graph` has `{name}`, which negative pairs would lack.")
        if graph.pair_labels is not None and not np.all(graph.pair_labels == 1):
            raise ValueError("`graph` has `pair_labels` other than 1. Pass only links, unlabelled.")
        if fanouts is None and (batch_size is not None or strategy != "uniform"):
            raise ValueError("`batch_size` and `strategy` apply only with `fanouts`.")
        self.steps = checks.validate_count("steps", steps)
        self.negatives = checks.validate_count("negatives", negatives)
        self.fanouts = None if fanouts is None else validate_fanouts(fanouts, graph)
        self._strategy, is_sampled = strategy, fanouts is not None
        is_timed = graph.edge_times is not None and graph.pairs is None
        batcher = _TimedBatcher if is_timed else _RandomBatcher
        self._batcher = batcher(graph, steps, negatives, is_sampled)
        size = checks.validate_count("batch_size", batch_size or _DEFAULT_BATCH_SIZE)
        self._batches_per_group = self._batcher.count_batches(size) if is_sampled else 1
        # `fit` computes feature statistics on these, and checks them against validation pairs.
        self.graphs = as_dataset(self._batcher.positive_graph)
        self._padder, self._prefetcher = Padder("pair"), Prefetcher()
        self._group: tuple[Any, ...] = (None,)  # the latest epoch and group, and its data

    def __len__(self) -> int:
        return self._batcher.group_count * self._batches_per_group

    def __getitem__(self, index: int) -> Batch:
        keys = [(self._epoch, i) for i in range(len(self))[range(len(self))[index] :][:3]]
        if self.fanouts is None or self.workers > 1 or self.use_multiprocessing:
            return self._build_batch(keys[0])
        batch: Batch = self._prefetcher.get_result(self._build_batch, keys)
        return batch

    def _build_batch(self, key: tuple[int, int]) -> Batch:
        (epoch, index), cached = key, self._group
        group, part = divmod(index, self._batches_per_group)
        if cached[0] != (epoch, group):
            rng = np.random.default_rng([self.seed, epoch])
            cached = self._group = (epoch, group), *self._batcher.select_group(group, rng)
        (_, graph, rows), rng = cached, np.random.default_rng([self.seed, epoch, index + 1])
        bounds = np.array([part, part + 1]) * len(rows) // self._batches_per_group
        graph = self._batcher.attach_pairs(graph, rows[slice(*bounds)], rng)
        graph = add_pair_history(graph) if graph.needs_history else graph
        if self.fanouts is None:
            return self._padder(as_dataset(graph))
        sampler = Sampler(graph, "pair", self._strategy)
        sample = sampler.sample_subgraph(np.arange(sampler.target_count), self.fanouts, rng)
        return sample.to_batch(self._padder, index, sampler.target_count)


def _attach_pairs(graph: Graph, positives: Array, negatives: Array, times: Any = None) -> Graph:
    """Set labelled pairs without validation, whose cost would grow with the edges."""
    labels = np.repeat(np.array([1, 0], np.int32), [len(positives), len(negatives)])
    pairs = np.concatenate([positives, negatives]).astype(np.int32)
    return graph._with_fields({"pairs": pairs, "pair_labels": labels, "pair_times": times})


class _RandomBatcher:
    """A random partition of the links, or of the graph's pairs."""

    def __init__(self, graph: Graph, steps: int, negatives: int, is_sampled: bool) -> None:
        self._graph, self.group_count, self._negatives = graph, steps, negatives
        self._is_sampled = is_sampled
        self._links = links.Links(graph)
        self._positives = self._links.pairs if graph.pairs is None else graph.pairs
        self._count = self._links.count if graph.pairs is None else len(self._positives)
        if self._count < steps:
            raise ValueError(f"`graph` has only {self._count} links. Received: `steps={steps}`.")
        both_directions = np.concatenate([self._positives, self._positives[:, ::-1]])
        excluded = np.column_stack([graph.senders, graph.receivers])
        if graph.pairs is not None:
            excluded = np.concatenate([excluded, both_directions])
        self._sampler = NegativeSampler(compute_node_groups(graph), excluded)
        positives = self._positives if self._links.directed else both_directions
        self.positive_graph = links.attach_labelled_pairs(graph, positives, positives[:0])

    def count_batches(self, batch_size: int) -> int:
        largest = -(-len(self._positives) // self.group_count)
        return min(-(-largest // batch_size), self._count // self.group_count)

    def select_group(self, index: int, rng: Generator) -> tuple[Graph, Array]:
        """Return the graph without a group's links, and the indices of its positives."""
        graph, is_selected = self._graph, rng.permutation(self._count) % self.group_count == index
        if graph.pairs is None:
            graph = self._links.remove_links(is_selected)
            is_selected = is_selected[self._links.pair_link_ids]
        rows = np.flatnonzero(is_selected)
        return graph, rng.permutation(rows) if self._is_sampled else rows

    def attach_pairs(self, graph: Graph, rows: Array, rng: Generator) -> Graph:
        positives, keep_sender = self._positives[rows], self._is_sampled or graph.sets is not None
        is_unordered = self._graph.pairs is None and not self._links.directed
        if is_unordered and keep_sender:  # either node of a link may be the sender
            positives = rng.permuted(positives, axis=1)
        repeated = positives.repeat(self._negatives, 0)
        negatives, _ = self._sampler.sample_pairs(repeated, rng, keep_sender=keep_sender)
        if is_unordered and not keep_sender:
            negatives.sort(axis=1)  # u < v, as in the positives
        return _attach_pairs(graph, positives, negatives)


class _TimedBatcher:
    """A partition of the links into consecutive periods, with new boundaries in each epoch."""

    def __init__(self, graph: Graph, steps: int, negatives: int, is_sampled: bool) -> None:
        self._graph, self._links, self._negatives = graph, TimedLinks(graph), negatives
        self.group_count, self._is_sampled = 1 if is_sampled else steps, is_sampled
        pairs, times = self._links.pairs, self._links.times
        self._boundaries = np.append(np.flatnonzero(times[1:] != times[:-1]) + 1, len(times))
        if len(self._boundaries) < 2:
            raise ValueError(
                "All links of `graph` have the same time, so none has an earlier edge to be "
                "predicted from. Call `graph.replace(edge_times=None)`."
            )
        self.positive_graph = links.attach_labelled_pairs(graph, pairs, pairs[:0], times)

    def count_batches(self, batch_size: int) -> int:
        return -(-len(self._links.times) // batch_size)

    def select_group(self, index: int, rng: Generator) -> tuple[Graph, Array]:
        """Return the edges that a group may see, and the indices of its links."""
        boundaries, count = self._boundaries, self._boundaries[-1]
        if self._is_sampled:  # the sampler selects each link's earlier edges
            return self._graph, rng.permutation(count)
        first_link = rng.uniform(0.5, 1.5) * count / (self.group_count + 1)
        splits = np.searchsorted(boundaries, np.linspace(first_link, count, self.group_count + 1))
        period = rng.permutation(self.group_count)[index]
        start = min(splits[period], len(boundaries) - 2)
        start, stop = boundaries[[start, max(splits[period + 1], start + 1)]]
        return self._links.get_history(start), np.arange(start, stop)

    def attach_pairs(self, graph: Graph, rows: Array, rng: Generator) -> Graph:
        negatives, times = self._links.sample_negatives(rows.repeat(self._negatives), rng)
        times = np.concatenate([self._links.times[rows], times])
        return _attach_pairs(graph, self._links.pairs[rows], negatives, times)
