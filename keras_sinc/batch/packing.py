"""A data set as flat tables, from which NumPy, tf.data or JAX gathers encoded batches."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_sinc.batch import buckets, keys, tiling
from keras_sinc.batch.buckets import Capacity
from keras_sinc.batch.types import EDGE_FIELDS, MODEL_FIELDS, Batch, Tensor
from keras_sinc.graph import GraphDataset, targets
from keras_sinc.graph.dataset import add_edge_ages
from keras_sinc.graph.fields import ROW_KINDS, Array, Labels, Level, map_field
from keras_sinc.graph.targets import LevelSpec


class Table(NamedTuple):
    """An array with one kind of row. Padding repeats its last row."""

    values: Tensor
    kind: str
    indexed_kind: str | None = None  # if it holds indices of such rows, local to their graph


class ArrayOps(NamedTuple):
    """The array functions that `gather_batch` needs from a library."""

    xp: Any  # a module with `concat`, `reshape` and `where`
    cumsum: Callable[..., Tensor]
    arange: Callable[..., Tensor]
    take: Callable[..., Tensor]  # gathers rows, with indices clipped to the last row
    compute_segment_ids: Callable[..., Tensor]  # repeats 0, 1, ... by the segments' lengths


NUMPY = ArrayOps(
    np,
    lambda values: np.cumsum(values, dtype=np.int32),
    lambda stop: np.arange(stop, dtype=np.int32),
    lambda values, rows: np.take(values, rows, axis=0, mode="clip"),
    lambda lengths, total: np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
)


class PackedGraphs(NamedTuple):
    """A data set, ready for batching."""

    tables: tuple[Any, ...]  # structured like a `Batch`, with a `Table` for each array
    sizes: dict[str, Tensor]  # by kind of row, each graph's row count, then 0 for "no graph"
    starts: dict[str, Tensor]
    bucket_sizes: dict[str, Tensor] | None  # `None` for unpadded batches

    def gather_batch(
        self, ids: Tensor, ops: ArrayOps = NUMPY, capacity: Capacity | None = None
    ) -> Batch:
        """Return the batch of the graphs `ids`, by default in the smallest bucket that fits."""
        xp = ops.xp
        sizes = {kind: ops.take(size, ids) for kind, size in self.sizes.items()}
        ends = {kind: ops.cumsum(size) for kind, size in sizes.items()}
        capacity = capacity or self._select_bucket({k: end[-1] for k, end in ends.items()}, ops)

        # Padding is one more graph, whose rows start past the end of every table.
        segment_ids, rows = {}, {}
        for kind, size in sizes.items():
            lengths = xp.concat([size, capacity[kind] - ends[kind][-1:]], axis=0)
            starts = xp.concat([ops.take(self.starts[kind], ids), self.starts[kind][-1:]], axis=0)
            segment_ids[kind] = ops.compute_segment_ids(lengths, capacity[kind])
            shifts = starts - ops.cumsum(lengths) + lengths
            rows[kind] = ops.arange(capacity[kind]) + ops.take(shifts, segment_ids[kind])

        def gather_rows(table: Any) -> Any:
            if isinstance(table, dict):
                return {name: gather_rows(inner) for name, inner in table.items()}
            values = ops.take(table.values, rows[table.kind])
            if kind := table.indexed_kind:
                offsets = xp.concat([ends[kind] - sizes[kind], 0 * ends[kind][:1]], axis=0)
                shift = ops.take(offsets, segment_ids[table.kind])
                values += shift if len(values.shape) == 1 else shift[:, None]
            return values

        x, *supervision = map(gather_rows, self.tables)
        if "pairs" not in x:  # a plain Keras model needs every key of `GraphInput`
            x["pairs"] = xp.reshape(ops.arange(0), (0, 2))
        if self.bucket_sizes is None:
            return (x, *supervision)
        x[keys.SHARDS] = ops.arange(1)
        x |= {name: ops.arange(length) for name, length in keys.PLACEHOLDER_LENGTHS.items()}
        for name in set(EDGE_FIELDS) & set(x):  # from a row per tile to a row per slot
            x[name] = xp.reshape(x[name], (-1, *x[name].shape[2:]))
        for kind, key in (("node", keys.NODE_GRAPHS), ("pair", keys.PAIR_GRAPHS)):
            if kind in segment_ids:
                x[key] = xp.where(segment_ids[kind] < ends["graph"][-1], segment_ids[kind], -1)
        return (x, *supervision)

    def with_shard_size(self, graph_count: int) -> "PackedGraphs":
        """Return the same tables, with buckets for any group of up to `graph_count` graphs."""
        sizes = {kind: size[:-1].astype(np.int64) for kind, size in self.sizes.items()}
        width = next(width for width, key in keys.TILES.items() if key in self.tables[0])
        graph_count = min(graph_count, len(sizes["graph"]))
        bucket_sizes = buckets.compute_bucket_sizes(sizes, graph_count, True, width)
        return self._replace(bucket_sizes=bucket_sizes)

    def gather_shards(self, groups: Sequence[Array], indices: Sequence[int]) -> list[Batch]:
        """Return the `groups` of graphs at `indices` as batches, in a bucket that fits them all."""
        capacity = self.get_capacity(groups)
        no_graph = np.array([len(self.sizes["graph"]) - 1], np.int32)
        groups = [groups[i] if len(groups[i]) else no_graph for i in indices]
        return [self.gather_batch(ids, capacity=capacity) for ids in groups]

    def get_capacity(self, groups: Sequence[Array]) -> Capacity:
        """Return the smallest bucket that fits each of the `groups` of graphs."""
        totals = {k: max(size[ids].sum() for ids in groups) for k, size in self.sizes.items()}
        return {kind: int(rows) for kind, rows in self._select_bucket(totals, NUMPY).items()}

    def get_labels(self) -> Labels | None:
        """Return the labels of all batches, if there are any."""
        if len(self.tables) < 2:
            return None
        y = self.tables[1]
        return {name: t.values for name, t in y.items()} if isinstance(y, dict) else y.values

    def _select_bucket(self, totals: dict[str, Tensor], ops: ArrayOps) -> dict[str, Tensor]:
        if self.bucket_sizes is None:
            return totals
        is_too_small = False
        for kind, total in totals.items():
            is_too_small |= self.bucket_sizes[kind] < total
        index = ops.cumsum(ops.xp.where(is_too_small, 1, 0))[-1]
        return {kind: self.bucket_sizes[kind][index] for kind in totals}


def pack_graphs(
    graphs: GraphDataset,
    batch_size: int,
    *,
    level: LevelSpec | None,
    shuffle: bool = False,
    pad: bool = True,
    sample_weight: Any = None,
    fields: Collection[str] = MODEL_FIELDS,
    index_tiles: bool | None = None,
) -> PackedGraphs:
    """Return tables of the `fields` that `graphs` has, and of its labels and weights at `level`.

    `index_tiles` says whether to add a `TileIndex`; by default, where that is faster.
    """
    graphs = add_edge_ages(graphs) if "edge_ages" in fields else graphs
    arrays = {name: graphs.fields[name] for name in fields if name in graphs.fields}
    arrays["nodes"] = arrays["nodes"].astype(np.float32, copy=False)  # a memory map's may differ
    sizes = {kind: graphs.sizes[kind] for kind in ("node", "graph")}
    if "pairs" in graphs.fields:
        sizes["pair"] = graphs.sizes["pair"]
    x = {
        name: Table(values, ROW_KINDS[name], "node" if name in ("senders", "receivers") else None)
        for name, values in arrays.items()
        if not pad or ROW_KINDS[name] != "edge"
    }
    x["graph_sizes"] = _make_padded_table(graphs.sizes["node"].astype(np.int32), "graph", 0)
    if "pairs" in x:  # a padding pair joins node 0 to itself
        x["pairs"] = _make_padded_table(arrays["pairs"], "pair", 0)._replace(indexed_kind="node")
    bucket_sizes = None
    if pad:
        x |= _pack_ids(graphs)
        for name in set(EDGE_FIELDS) & set(arrays):
            slots = tiling.arrange_in_slots(graphs, arrays[name], name == "edge_weights")
            x[name] = Table(slots, "tile")
        for prefix, tiles in tiling.get_tiles(graphs).items():
            sizes[prefix + "tile"] = tiles.sizes
            x[prefix + keys.TILES[tiles.offsets.shape[1]]] = Table(tiles.offsets, prefix + "tile")
            x[prefix + keys.OWNERS] = Table(tiles.owners, prefix + "tile", "node")
            x[prefix + keys.DEGREES] = Table(tiles.degrees, "node")
            if tiling.has_few_tiles(graphs) if index_tiles is None else index_tiles:
                index, kind = tiling.index_tiles(graphs, tiles), prefix + "overflow"
                x[prefix + keys.FIRST_TILES] = Table(index.first_tiles, "node", prefix + "tile")
                x[prefix + keys.OVERFLOW_TILES] = Table(index.overflow_tiles, kind, prefix + "tile")
                sizes[kind] = index.sizes
        degrees = [tiles.degrees.max() for tiles in tiling.get_tiles(graphs).values()]
        if max(degrees) <= keys.MAX_NON_HUB_DEGREE:
            x[keys.NO_HUBS] = Table(np.ones(1, np.int32), "graph")
        width, batch_size = tiling.get_tile_width(graphs), min(batch_size, len(graphs))
        bucket_sizes = buckets.compute_bucket_sizes(sizes, batch_size, shuffle, width)
    else:
        sizes["edge"] = graphs.sizes["edge"]
    return PackedGraphs(
        (x, *(() if level is None else pack_supervision(graphs, level, sample_weight, pad))),
        {kind: np.append(size, 0).astype(np.int32) for kind, size in sizes.items()},
        {kind: np.append(0, np.cumsum(size)).astype(np.int32) for kind, size in sizes.items()},
        bucket_sizes,
    )


def _make_padded_table(values: Array, kind: str, fill: float) -> Table:
    """Return a table that pads with `fill`. Features pad with a real row, which is always valid."""
    return Table(np.concatenate([values, np.full_like(values[:1], fill)]), kind)


def _pack_ids(graphs: GraphDataset) -> dict[str, Table]:
    """Return the tables with which `predict` restores the order of the targets."""
    ids = np.arange(len(graphs), dtype=np.int32)
    tables = {keys.GRAPH_IDS: _make_padded_table(ids, "graph", -1)}
    if "targets" in graphs.fields:
        rows = targets.get_target_rows(graphs, "node")
        ranks = np.full(graphs.num_nodes + 1, -1, np.int32)
        ranks[rows] = np.arange(len(rows))
        tables[keys.TARGET_RANKS] = Table(ranks, "node")
    return tables


def pack_supervision(
    graphs: GraphDataset, level: LevelSpec, sample_weight: Any, pad: bool
) -> tuple[Any, ...]:
    """Return the tables of labels and of weights, as far as there are any."""

    def pack_labels(kind: Level) -> Any:
        def make_table(y: Array) -> Table:
            return _make_padded_table(y.astype(np.float32), kind, np.nan) if pad else Table(y, kind)

        labels = targets.get_row_labels(graphs, kind)
        return None if labels is None else map_field(make_table, labels)

    def pack_weights(kind: Level, target_weights: Any) -> Table | None:
        weights = targets.get_row_weights(graphs, kind, target_weights)
        return None if weights is None else _make_padded_table(weights, kind, 0)

    if isinstance(level, str):
        y = pack_labels(level)
        weights: Any = pack_weights(level, sample_weight)
    else:
        by_level = {kind: pack_labels(kind) for kind in targets.get_levels(level)}
        y, weights = {}, {}
        sample_weight = {} if sample_weight is None else sample_weight
        if not isinstance(sample_weight, dict) or not set(sample_weight) <= set(level):
            raise ValueError(f"`sample_weight` must be a dict with keys among {list(level)}.")
        for name, kind in level.items():
            labels = by_level[kind]
            y[name] = labels.get(name) if isinstance(labels, dict) else labels
            weights[name] = pack_weights(kind, sample_weight.get(name))
        y, weights = ({k: v for k, v in d.items() if v is not None} for d in (y, weights))
    return () if not y else (y, weights) if weights else (y,)
