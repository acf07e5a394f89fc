"""Batches of sampled neighbourhoods, for a graph that is too large for one batch."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from keras_sinc.batch.padder import Padder
from keras_sinc.batch.types import MODEL_FIELDS, Batch
from keras_sinc.data.base_loader import Loader
from keras_sinc.data.prefetch import Prefetcher
from keras_sinc.data.sampler import SHARD_TILE_WIDTH, Sample, Sampler, validate_fanouts
from keras_sinc.graph import Graph, HeteroGraph, as_dataset, checks
from keras_sinc.graph.fields import Array, Level
from keras_sinc.graph.hetero import unwrap_graph, with_default_targets

_PREFETCH_BATCHES = 2


class NeighborLoader(Loader):
    """A loader of sampled neighbourhoods of a graph's targets, for a `GraphModel`.

    Each epoch draws new samples in a background thread. `evaluate` and `predict` always use the
    first epoch's samples, in the order of the targets. A target with a time sees only earlier
    edges. A batch is padded like one of `GraphLoader`: `x["nodes"]` has shape `(padded nodes, F)`,
    and the label of a non-target row is NaN.

    Args:
        graph: Its targets are its pairs if it has any, else its target nodes, else all its nodes.
        fanouts: The maximum number of incoming edges per node for each hop, from the targets
            outwards, sampled without replacement; -1 keeps all. Use one hop per convolution.
            In a `HeteroGraph` they apply to each edge set, or are a dict by edge set.
        batch_size: Targets per batch. The last batch may have fewer.
        shuffle: Whether each epoch reshuffles the targets.
        seed: The seed of the order and the samples. By default, it follows
            `keras.utils.set_random_seed`.
        level: `"node"` selects the nodes of a graph that also has pairs.
        strategy: `"latest"` takes each node's most recent edges instead of random ones.
        **kwargs: The arguments of `keras.utils.PyDataset`.

    Example:
        >>> graph = ks.Graph(np.eye(4), [0, 1, 2], [1, 2, 3]).with_targets([1, 2, 3])
        >>> len(ks.data.NeighborLoader(graph, fanouts=[10, 5], batch_size=2))
        2
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph,
        fanouts: Sequence[int] | Mapping[str, Sequence[int]],
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        level: Level | None = None,
        strategy: str = "uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        graph = unwrap_graph(graph)
        if not isinstance(graph, Graph):
            raise TypeError(
                f"`graph` must be one `Graph`; use `GraphLoader` for many. Received: {type(graph)}."
            )
        self.fanouts = validate_fanouts(fanouts, graph)
        self.batch_size = checks.validate_count("batch_size", batch_size)
        level = level or ("node" if graph.pairs is None else "pair")
        self.level: Level = checks.validate_choice("level", level, ("node", "pair"))
        if level == "pair" and graph.pairs is None:
            raise ValueError('`level="pair"` needs a `graph` from `with_pairs`.')
        graph = with_default_targets(graph) if level == "node" else graph
        self.graphs, self.shuffle, self._is_frozen = as_dataset(graph), shuffle, False
        self._sampler, self._prefetcher = Sampler(graph, self.level, strategy), Prefetcher()
        self._padders = {1: Padder(self.level)}  # by shard count
        self._cached_order: tuple[int, Array] = (-1, np.zeros(0))  # an epoch and its target order

    def __len__(self) -> int:
        return -(-self._sampler.target_count // self.batch_size)

    def __getitem__(self, index: int) -> Batch:
        return self.get_shards(index, [0], 1)[0]

    def get_shards(self, index: int, shard_indices: Sequence[int], count: int) -> list[Batch]:
        """Split batch `index` into `count` shards of one shape; return those at `shard_indices`."""
        steps = range(len(self))[range(len(self))[index] :][: 1 + _PREFETCH_BATCHES]
        keys = [(self._epoch, step, tuple(shard_indices), count) for step in steps]
        if self.workers > 1 or self.use_multiprocessing:  # Keras does the prefetching
            return self._build_shards(keys[0])
        return list(self._prefetcher.get_result(self._build_shards, keys))

    def _build_shards(self, key: tuple[int, int, tuple[int, ...], int]) -> list[Batch]:
        epoch, step, shard_indices, count = key
        shard_size = -(-min(self.batch_size, self._sampler.target_count) // count)
        if self.graphs.set_schema is not None:  # each host draws all shards, to agree on a shape
            padder, draws = (
                self._padders[1],
                (self._draw_shard(epoch, step, i, count) for i in range(count)),
            )
            parts = [
                sample.to_sets(padder, step * count + shard, shard_size, is_empty)
                for shard, (sample, is_empty) in enumerate(draws)
            ]
            return padder.set_padder.pad_batches(parts, shard_indices)
        if count not in self._padders:
            # Hosts must agree on a shape without seeing each other's samples.
            capacity = self._sampler.compute_capacity(shard_size, self.fanouts)
            self._padders[count] = Padder(self.level, MODEL_FIELDS, SHARD_TILE_WIDTH, capacity)
        padder, batches = self._padders[count], []
        for shard in shard_indices:
            sample, is_empty = self._draw_shard(epoch, step, shard, count)
            batches.append(sample.to_batch(padder, step * count + shard, shard_size, is_empty))
        return batches

    def draw_sample(self, index: int) -> Sample:
        """Return the subgraph of batch `index` in this epoch."""
        return self._draw_shard(self._epoch, index, 0, 1)[0]

    def draw_target_sample(self, target: int) -> Sample:
        """Return a subgraph around the one target at index `target`, equal in every epoch."""
        rng = np.random.default_rng([self.seed, target])
        return self._sampler.sample_subgraph(np.array([target]), self.fanouts, rng)

    def _draw_shard(self, epoch: int, step: int, shard: int, count: int) -> tuple[Sample, bool]:
        """Return a shard's sample, and whether it is a placeholder for a shard without targets."""
        batch = self._get_target_order(epoch)[step * self.batch_size :][: self.batch_size]
        indices = np.array_split(batch, count)[shard]
        rng = np.random.default_rng([self.seed, epoch, step + 1, shard])
        sample = self._sampler.sample_subgraph(
            indices if len(indices) else batch[:1], self.fanouts, rng
        )
        return sample, not len(indices)

    def _get_target_order(self, epoch: int) -> Array:
        cached_epoch, order = self._cached_order
        if cached_epoch != epoch:
            order = np.arange(self._sampler.target_count)
            if self.shuffle:
                np.random.default_rng([self.seed, epoch]).shuffle(order)
            self._cached_order = epoch, order
        return order

    def copy_for_inference(self) -> Self:
        """Return a copy that repeats the samples of epoch 0, in the order of the targets."""
        loader = copy.copy(self)
        loader.shuffle, loader._is_frozen, loader._epoch = False, True, 0
        loader._cached_order, loader._prefetcher = (-1, np.zeros(0)), Prefetcher()
        return loader

    def on_epoch_end(self) -> None:
        """Advance to a new target order and new samples."""
        self._epoch += not self._is_frozen
