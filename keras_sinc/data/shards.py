"""Sharding of batches for data parallelism: each device gets whole graphs or a separate sample."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_sinc.data import GraphLoader, NeighborLoader


class ShardedLoader(keras.utils.PyDataset):
    """A loader's batches as concatenated shards of equal shape, each with local indices.

    Args:
        loader: The loader of the global batches.
        indices: The indices of this host's shards. Only these are built.
        count: The shard count of all hosts together.
        stride: The number of items per step. Keras gives each of several hosts every `stride`-th
            item, and each host needs every step.
    """

    def __init__(
        self, loader: GraphLoader | NeighborLoader, indices: Sequence[int], count: int, stride: int
    ) -> None:
        super().__init__()
        self._loader, self._indices, self._count, self._stride = loader, indices, count, stride

    def __len__(self) -> int:
        return len(self._loader) * self._stride

    def __getitem__(self, index: int) -> Any:
        shards = self._loader.get_shards(index // self._stride, self._indices, self._count)
        return keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *shards)

    def on_epoch_end(self) -> None:
        """Advance the loader to its next epoch."""
        self._loader.on_epoch_end()
