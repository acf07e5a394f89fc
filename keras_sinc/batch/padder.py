"""Padding for graphs that arrive a batch at a time, whose sizes are not known in advance."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from keras_sinc.batch import buckets, keys, packing, tiling
from keras_sinc.batch.buckets import Capacity
from keras_sinc.batch.set_packing import SetPacker
from keras_sinc.batch.set_padding import SetPadder
from keras_sinc.batch.types import MODEL_FIELDS, Batch
from keras_sinc.graph import GraphDataset
from keras_sinc.graph.targets import LevelSpec


class Padder:
    """Turns each data set into one padded batch. All batches have the same keys and few shapes.

    Args:
        level: The level of the labels.
        fields: The names of the graphs' fields to put into `x`.
        tile_width: By default, the best width for the first batch.
        capacity: A capacity that fits every batch, if one is known.
    """

    def __init__(
        self,
        level: LevelSpec | None,
        fields: Collection[str] = MODEL_FIELDS,
        tile_width: int = 0,
        capacity: Capacity | None = None,
    ) -> None:
        self.level, self._fields = level, fields
        self._tile_width, self._fixed_capacity = tile_width, capacity
        self.set_padder = SetPadder()
        self._capacities: list[Capacity] = []
        self._index_tiles = "overflow" in capacity if capacity else None  # else by the first batch

    def __call__(
        self,
        graphs: GraphDataset,
        first_id: int = 0,
        sample_weight: Any = None,
        is_empty: bool = False,
        hop_nodes: Sequence[int] | None = None,
    ) -> Batch:
        """Return the batch, with graph ids from `first_id`; if `is_empty`, only its padding.

        A sample passes `hop_nodes`: for each k, how many leading nodes are within k hops.
        """
        if graphs.set_schema is not None:
            sets = SetPacker(graphs, self.level, sample_weight).gather_sets(
                np.arange(len(graphs)), first_id
            )
            return self.set_padder.pad_batches([sets])[0]
        graphs = tiling.retile_graphs(graphs, self._tile_width, is_sample=hop_nodes is not None)
        self._tile_width = tiling.get_tile_width(graphs)
        if self._index_tiles is None:
            # Overflow tiles vary so much between unrelated graphs that they would add shapes.
            self._index_tiles = hop_nodes is not None and tiling.has_few_tiles(graphs)
        packed = packing.pack_graphs(
            graphs,
            len(graphs),
            level=self.level,
            sample_weight=sample_weight,
            fields=self._fields,
            index_tiles=self._index_tiles,
        )
        owners = tiling.get_tiles(graphs)[""].owners[:-1]
        hop_tiles = owners.searchsorted(np.array(hop_nodes or (), np.int32)).tolist()
        hop_rows = buckets.count_hop_rows(hop_nodes or (), hop_tiles)
        totals = {kind: int(size.sum()) for kind, size in packed.sizes.items()} | hop_rows
        # The sizes of samples vary less than those of a stream's batches.
        capacity = self._fixed_capacity or self._select_capacity(totals, 1.08 if hop_rows else 1.2)
        ids = np.array([len(graphs)] if is_empty else range(len(graphs)), np.int32)
        batch = packed.gather_batch(ids, capacity=capacity)
        batch[0][keys.GRAPH_IDS][: 0 if is_empty else len(graphs)] += first_id
        batch[0].pop(keys.NO_HUBS, None)  # a later batch may have some
        for kind, count in hop_rows.items():
            batch[0][kind] = np.arange(capacity[kind]) < (0 if is_empty else count)
        return batch

    def _select_capacity(self, totals: Capacity, headroom: float) -> Capacity:
        """Return the smallest earlier capacity that fits, unless a new one is 4 times smaller."""
        is_first = not self._capacities
        new = buckets.compute_stream_capacity(totals, self._tile_width, is_first, headroom)
        fitting = [c for c in self._capacities if all(c[kind] >= totals[kind] for kind in totals)]
        best = min(fitting, key=lambda capacity: sum(capacity.values()), default=None)
        if best is None or sum(best.values()) > max(4 * sum(new.values()), buckets.MIN_BUCKET_ROWS):
            self._capacities.append(new)
            return new
        return best
