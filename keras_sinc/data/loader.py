"""Batches of whole graphs, as a Keras `PyDataset`."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, cast

import keras
import numpy as np

from keras_sinc.batch import packing
from keras_sinc.batch.padder import Padder
from keras_sinc.batch.set_packing import SetPacker
from keras_sinc.batch.set_padding import SetPadder
from keras_sinc.batch.types import MODEL_FIELDS, Batch
from keras_sinc.data.base_loader import Loader
from keras_sinc.graph import Graphs, as_dataset, checks, targets
from keras_sinc.graph.fields import Array


class GraphLoader(Loader):
    """A loader of batches `(x,)`, `(x, labels)` or `(x, labels, weights)` of whole graphs.

    `x["nodes"]` has shape `(nodes, F)`, and the labels have one row per node, pair or graph; both
    include padding. `GraphModel.fit` creates this loader when it receives graphs.

    Args:
        graphs: A `Graph`, a list of them or a `GraphDataset`.
        batch_size: Graphs per batch. The last batch may have fewer.
        shuffle: Whether each epoch reshuffles the graphs.
        seed: The shuffle seed. By default, it follows `keras.utils.set_random_seed`.
        level: The level of the labels: `"node"`, `"pair"`, `"graph"`, or a dict of those by output
            name. Required only if the graphs have labels at two levels; `{}` omits the labels.
        pad: Padded batches are fast and have few shapes, but only a `GraphModel` accepts them.
            With `False`, `x` is a plain dict of the graphs' fields for a custom loop or a plain
            `keras.Model`, and a non-target node has a NaN label.
        sample_weight: A weight per target, or a dict of those if `level` is a dict.
        fields: The names of the graphs' fields to put into `x`; by default, all.
        **kwargs: The arguments of `keras.utils.PyDataset`.

    Example:
        >>> graphs = [ks.Graph(np.eye(3), [0, 1], [1, 2], graph_label=i % 2) for i in range(4)]
        >>> x, labels = ks.data.GraphLoader(graphs, batch_size=2, pad=False)[0]
        >>> x["nodes"].shape, labels.tolist()
        ((6, 3), [0, 1])
    """

    def __init__(
        self,
        graphs: Graphs,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        level: targets.LevelSpec | None = None,
        pad: bool = True,
        sample_weight: Any = None,
        fields: Collection[str] = MODEL_FIELDS,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.graphs, self.pad = as_dataset(graphs), pad
        self.batch_size = checks.validate_count("batch_size", batch_size)
        self.level = targets.infer_level(self.graphs) if level is None else level
        if self.level not in (None, {}):
            self.level = targets.validate_level(self.level)
        self.shuffle = shuffle and len(self) > 1  # the order within a batch has no effect
        fields = {checks.validate_choice("fields", name, MODEL_FIELDS) for name in fields}
        self.packed: Any
        if self.graphs.set_schema is None:
            self.packed = packing.pack_graphs(
                self.graphs,
                self.batch_size,
                level=self.level,
                shuffle=self.shuffle,
                pad=pad,
                sample_weight=sample_weight,
                fields={"nodes", "senders", "receivers", *fields},
            )
        else:
            padder = (SetPadder(1.0) if len(self) == 1 else SetPadder()) if pad else None
            self.packed = SetPacker(self.graphs, self.level, sample_weight, padder)
        self._sharded: dict[int, Any] = {}  # by shard count
        self._rng = np.random.default_rng(self.seed)
        self._order = np.arange(len(self.graphs), dtype=np.int32)
        self.on_epoch_end()

    def __len__(self) -> int:
        return -(-len(self.graphs) // self.batch_size)

    def __getitem__(self, index: int) -> Batch:
        ids = self.get_graph_ids(index)
        if len(self) == 1 and self.pad:  # new containers, since a caller may modify them
            return cast(Batch, keras.tree.map_structure(lambda array: array, self._only_batch))
        return cast(Batch, self.packed.gather_batch(ids))

    @property
    def has_flat_tables(self) -> bool:
        """Whether tf.data or an accelerator can gather the batches."""
        return len(self) == 1 or self.graphs.set_schema is None

    def get_graph_ids(self, index: int) -> Array:
        """Return the data set indices of the graphs in batch `index` of this epoch."""
        start = range(0, len(self._order), self.batch_size)[index]
        return self._order[start : start + self.batch_size]

    def get_shards(self, index: int, shard_indices: Sequence[int], count: int) -> list[Batch]:
        """Split batch `index` into `count` shards of one shape; return those at `shard_indices`."""
        if count not in self._sharded:
            self._sharded[count] = self.packed.with_shard_size(-(-self.batch_size // count))
        groups = np.array_split(self.get_graph_ids(index), count)
        return list(self._sharded[count].gather_shards(groups, shard_indices))

    def repad_batch(self, padder: Padder) -> None:
        """Let `padder` choose the tiles and the capacity of this loader's only batch."""
        self._only_batch = padder(self.graphs)
        # The caller's graphs cache device tiles of their own width.
        self.graphs = self.graphs._replace_fields({}, {}, edge_cache={})

    @functools.cached_property
    def _only_batch(self) -> Batch:
        return cast(Batch, self.packed.gather_batch(self._order))

    def on_epoch_end(self) -> None:
        """Reshuffle the graphs if `shuffle` is set."""
        if self.shuffle:
            self._order = self._rng.permutation(self._order)
