"""Padding of heterogeneous batches. Each edge set gets tiles of its own, under prefixed keys."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_sinc.batch import buckets, keys, tiling
from keras_sinc.batch.buckets import Capacity
from keras_sinc.batch.graph_batch import FullDegrees
from keras_sinc.batch.packing import Table
from keras_sinc.batch.tiling import TileTable
from keras_sinc.batch.types import EDGE_FIELDS, NODE_FIELDS, Batch, EncodedBatch
from keras_sinc.graph.fields import Array, join_key, split_key
from keras_sinc.graph.sets import SetSchema

_GROWTH = 1.3  # the headroom of a capacity that replaces one that was too small


class SetBatch(NamedTuple):
    """An unpadded heterogeneous batch. Its "node" rows are those of the schema's `output_set`."""

    schema: SetSchema
    x: EncodedBatch  # the plain fields
    supervision: tuple[Any, ...]  # the labels and the weights, as `Table`s or dicts of them
    graph_ids: Array
    pair_sizes: Array | None
    target_ranks: Array | None
    full_degrees: dict[str, FullDegrees] | None = None  # by edge set, in a sample
    hop_nodes: dict[str, Array] | None = None  # by node set, a sample's node count within k hops
    target_capacity: int = 0  # in a sample of nodes

    def to_unpadded(self) -> Batch:
        """Return the batch as it is."""
        return self.x, *(map_tables(lambda table: table.values, y) for y in self.supervision)


def map_tables(function: Any, tables: Any) -> Any:
    """Apply `function` to a `Table`, or to each one in nested dicts."""
    if isinstance(tables, dict):
        return {name: map_tables(function, table) for name, table in tables.items()}
    return function(tables)


class SetPadder:
    """Pads heterogeneous batches to few shapes, of which the first has `headroom`."""

    def __init__(self, headroom: float = 1.15) -> None:
        self._headroom = headroom
        self._capacities: list[Capacity] = []
        self._tile_widths: dict[str, int] = {}

    def pad_batches(
        self, batches: Sequence[SetBatch], indices: Sequence[int] = (0,)
    ) -> list[Batch]:
        """Return the `batches` at `indices`, in one shape that fits all of them."""
        tiles = [self._build_tiles(batch) for batch in batches]
        totals = [_count_rows(*pair) for pair in zip(batches, tiles, strict=True)]
        capacity = self._select_capacity({k: max(t[k] for t in totals) for k in totals[0]})
        return [_pad_batch(batches[i], tiles[i], capacity) for i in indices]

    def _build_tiles(self, batch: SetBatch) -> dict[str, TileTable]:
        """Return the tiles by receiver and, unless in a sample, by sender, by their key prefix."""
        tiles = {}
        for name, (source, target) in batch.schema.edge_sets.items():
            ends = [batch.x[join_key(name, end)] for end in ("receivers", "senders")]
            layouts = ("", target, ends), (keys.REVERSE, source, ends[::-1])
            for prefix, owner_set, (owners, neighbors) in layouts[: 1 if batch.full_degrees else 2]:
                key, count = join_key(name, prefix), len(batch.x[join_key(owner_set, "nodes")])
                widths = [self._tile_widths[key]] if key in self._tile_widths else tiling.WIDTHS
                codes = np.sort(tiling.encode_edges(owners, neighbors))
                tiles[key] = tiling.build_tiles(np.array([count + 1]), codes, widths)
                self._tile_widths[key] = tiles[key].offsets.shape[1]
        return tiles

    def _select_capacity(self, totals: Capacity) -> Capacity:
        """Return the smallest earlier capacity that fits, unless it is 4 times too large."""
        limit = max(4 * sum(totals.values()), buckets.MIN_BUCKET_ROWS)
        nearby = [c for c in self._capacities if c.keys() == totals.keys()]
        nearby = [c for c in nearby if sum(c.values()) <= limit]
        if fitting := [c for c in nearby if all(c[kind] >= totals[kind] for kind in totals)]:
            return min(fitting, key=lambda capacity: sum(capacity.values()))
        headroom = _GROWTH if self._capacities else self._headroom
        rows = {
            kind: max([count * (1 if kind == "graph" else headroom), *(c[kind] for c in nearby)])
            for kind, count in totals.items()
        }
        self._capacities.append(buckets.round_up_capacity(rows, 0))
        return self._capacities[-1]


def _count_rows(batch: SetBatch, tiles: dict[str, TileTable]) -> Capacity:
    names = batch.schema.node_sets
    totals = {join_key(name, "node"): len(batch.x[join_key(name, "nodes")]) for name in names}
    totals |= {prefix + "tile": int(table.sizes[0]) for prefix, table in tiles.items()}
    for name, (_, target) in batch.schema.edge_sets.items():
        for kind, count in _count_hop_rows(batch, name, tiles).items():
            totals[join_key(name if kind.endswith("tile") else target, kind)] = count
    totals["graph"] = len(batch.graph_ids)
    return totals if batch.pair_sizes is None else totals | {"pair": len(batch.x["pairs"])}


def _count_hop_rows(batch: SetBatch, name: str, tiles: dict[str, TileTable]) -> Capacity:
    """Return the receiver count and the tile count of each hop of the edge set `name`."""
    if batch.hop_nodes is None:
        return {}
    counts = batch.hop_nodes[batch.schema.edge_sets[name][1]]
    tile_counts = tiles[join_key(name, "")].owners[:-1].searchsorted(counts)
    return buckets.count_hop_rows(counts.tolist(), tile_counts.tolist())


def _pad_rows(values: Array, count: int, fill: float | None = None) -> Array:
    """Pad with `fill` or, by default, with a real row, which is always valid."""
    padded = np.empty((count, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values[:count]
    padded[len(values) :] = (values[-1] if len(values) else 0) if fill is None else fill
    return padded


def _pad_batch(batch: SetBatch, tiles: dict[str, TileTable], capacity: Capacity) -> Batch:
    schema, x = batch.schema, {keys.SHARDS: np.arange(1, dtype=np.int32)}
    capacity = {"pair": 0, "node": capacity[join_key(schema.output_set, "node")]} | capacity
    for key, values in batch.x.items():
        name, field = split_key(key)
        if field in NODE_FIELDS:
            x[key] = _pad_rows(values, capacity[join_key(name, "node")])
        elif field.startswith(("graph_", "pair")):
            fill = 0 if field in ("graph_sizes", "pairs") else None
            x[key] = _pad_rows(values, capacity["pair" if "pair" in field else "graph"], fill)
    for name, ends in schema.edge_sets.items():
        counts = [capacity[join_key(node_set, "node")] for node_set in ends]
        x |= _pad_edge_set(batch, name, tiles, capacity, counts)

    sizes = {keys.NODE_GRAPHS: ("node", batch.x[join_key(schema.output_set, "graph_sizes")])}
    if batch.pair_sizes is not None:
        sizes[keys.PAIR_GRAPHS] = "pair", batch.pair_sizes
    for key, (kind, size) in sizes.items():
        x[key] = _pad_rows(np.arange(len(size), dtype=np.int32).repeat(size), capacity[kind], -1)
    x[keys.GRAPH_IDS] = _pad_rows(batch.graph_ids, capacity["graph"], -1)
    if (ranks := batch.target_ranks) is not None:
        x[keys.TARGET_RANKS] = _pad_rows(ranks, capacity["node"], -1)
        if batch.target_capacity:
            rows = np.argsort(ranks)[np.count_nonzero(ranks < 0) :].astype(np.int32)
            x[keys.TARGET_ROWS] = _pad_rows(rows, batch.target_capacity, -1)
    if batch.full_degrees is not None:
        x[keys.FULL_DEGREES[0]] = np.zeros(1, np.int32)  # marks a sample

    def pad_supervision(tables: Any, fill: float) -> Any:
        def pad_table(table: Table) -> Array:
            return _pad_rows(table.values.astype(np.float32), capacity[table.kind], fill)

        return map_tables(pad_table, tables)

    return x, *map(pad_supervision, batch.supervision, (np.nan, 0))


def _pad_edge_set(
    batch: SetBatch, name: str, tiles: dict[str, TileTable], capacity: Capacity, counts: list[int]
) -> EncodedBatch:
    """Return the keys of one edge set. `counts` has the capacities of its source and target."""
    x: EncodedBatch = {}
    senders, receivers = (batch.x[join_key(name, end)] for end in ("senders", "receivers"))
    for prefix, count in (keys.REVERSE, counts[0]), ("", counts[1]):
        if (table := tiles.get(join_key(name, prefix))) is not None:
            row_count = capacity[join_key(name, prefix + "tile")]
            offsets = _pad_rows(table.offsets, row_count, keys.EMPTY_SLOT)
            x[prefix + keys.TILES[offsets.shape[1]]] = offsets
            x[prefix + keys.OWNERS] = _pad_rows(table.owners, row_count, 0)
            x[prefix + keys.DEGREES] = _pad_rows(table.degrees, count, 0)
    if fields := [field for field in EDGE_FIELDS if join_key(name, field) in batch.x]:
        order = tiling.order_edges(receivers, senders)
        for field in fields:
            values, is_weight = batch.x[join_key(name, field)], field == "edge_weights"
            slots = tiling.fill_slots(offsets, order, values, is_weight)
            x[field] = slots.reshape(-1, *values.shape[1:])
    for kind, count in _count_hop_rows(batch, name, tiles).items():
        owner = name if kind.endswith("tile") else batch.schema.edge_sets[name][1]
        x[kind] = np.arange(capacity[join_key(owner, kind)]) < count
    if batch.full_degrees is not None:
        sizes = counts[1], counts[0], counts[0]
        for key, values, size in zip(
            keys.FULL_DEGREES, batch.full_degrees[name], sizes, strict=True
        ):
            if values is not None:
                x[key] = _pad_rows(values, size, 0)
    return {join_key(name, key): values for key, values in x.items()}
