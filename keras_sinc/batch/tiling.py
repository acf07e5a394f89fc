"""Packing of edges into tiles: rows of K neighbours of one node."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_sinc.batch import keys
from keras_sinc.graph import GraphDataset
from keras_sinc.graph.fields import Array, concatenate_ranges

_ROW_COST = 3  # reading a row's owner and adding to it cost about as much as this many slots
_MAX_TILES_PER_NODE = 2  # with more, the overflow's scratch memory would grow with the edges
WIDTHS = (4, 8)  # a sample may also take 5, which divides the usual fanouts


class TileIndex(NamedTuple):
    """Each node's first tile and all other tiles, by their index within the graph."""

    first_tiles: Array  # (nodes + 1,), `EMPTY_SLOT` for a node without edges
    overflow_tiles: Array  # with an extra `EMPTY_SLOT`, which pads batches
    sizes: Array  # overflow tiles per graph


class TileTable(NamedTuple):
    """The edges of a data set, grouped by one endpoint, the owner."""

    # (rows + 1, K): the neighbour's index minus the owner's, which does not depend on the graph's
    # offset in a batch. The extra row is empty, and pads batches.
    offsets: Array
    owners: Array  # (rows + 1,), local to each graph
    degrees: Array  # (nodes + 1,)
    sizes: Array  # rows per graph


def get_tiles(graphs: GraphDataset, widths: Sequence[int] = WIDTHS) -> dict[str, TileTable]:
    """Return the cached tiles by receiver and, if they differ, by sender, by key prefix."""
    if "tiles" not in graphs.edge_cache:
        by_receiver = _sort_edges(graphs, "receivers", "senders")
        by_sender = _sort_edges(graphs, "senders", "receivers")
        tiles = {"": build_tiles(graphs.sizes["node"], by_receiver, widths)}
        if not np.array_equal(by_receiver, by_sender):
            tiles[keys.REVERSE] = build_tiles(graphs.sizes["node"], by_sender, widths)
        graphs.edge_cache["tiles"] = tiles
    cached: dict[str, TileTable] = graphs.edge_cache["tiles"]
    return cached


def get_tile_width(graphs: GraphDataset) -> int:
    """Return the width of the tiles by receiver."""
    return int(get_tiles(graphs)[""].offsets.shape[1])


def retile_graphs(graphs: GraphDataset, width: int, is_sample: bool) -> GraphDataset:
    """Return `graphs` with tiles of `width`, or 0 for the best; by sender too unless a sample."""
    graphs = graphs._replace_fields({}, {}, edge_cache={})
    if is_sample:
        codes, widths = (
            _sort_edges(graphs, "receivers", "senders"),
            [width] if width else keys.TILES,
        )
        graphs.edge_cache["tiles"] = {"": build_tiles(graphs.sizes["node"], codes, list(widths))}
    else:
        tiles = get_tiles(graphs, [width] if width else WIDTHS)
        tiles.setdefault(keys.REVERSE, tiles[""])
    return graphs


def has_few_tiles(graphs: GraphDataset) -> bool:
    """Return whether reducing the nodes' first tiles apart from the others is fastest."""
    tile_count = max(len(tiles.owners) for tiles in get_tiles(graphs).values())
    return tile_count <= _MAX_TILES_PER_NODE * graphs.num_nodes + 1


def index_tiles(graphs: GraphDataset, tiles: TileTable) -> TileIndex:
    """Return the index of the first and the other `tiles` of each node."""
    counts = -(-tiles.degrees[:-1] // tiles.offsets.shape[1])
    starts, graph_starts = np.cumsum(counts) - counts, np.cumsum(tiles.sizes) - tiles.sizes
    starts -= np.repeat(graph_starts, graphs.sizes["node"])
    extra_counts = np.maximum(counts - 1, 0)
    indices = (
        np.where(counts > 0, starts, keys.EMPTY_SLOT),
        concatenate_ranges(starts + 1, extra_counts),
    )
    first, overflow = (np.append(x, keys.EMPTY_SLOT).astype(np.int32) for x in indices)
    return TileIndex(first, overflow, np.add.reduceat(extra_counts, graphs.starts["node"]))


def get_edge_order(graphs: GraphDataset) -> Array:
    """Return the edge index of each non-empty slot of the tiles by receiver."""
    if "order" not in graphs.edge_cache:
        ends = map(graphs.joined_indices, ("receivers", "senders"))
        graphs.edge_cache["order"] = order_edges(*ends)
    return np.asarray(graphs.edge_cache["order"])


def order_edges(receivers: Array, senders: Array) -> Array:
    """Return the edge indices in the order of the slots."""
    return np.argsort(encode_edges(receivers, senders), kind="stable")


def arrange_in_slots(graphs: GraphDataset, field: Array, pad_with_zeros: bool) -> Array:
    """Return an edge `field` in tile layout. Empty slots hold zeros or the first edge's row."""
    return fill_slots(get_tiles(graphs)[""].offsets, get_edge_order(graphs), field, pad_with_zeros)


def fill_slots(offsets: Array, order: Array, field: Array, pad_with_zeros: bool) -> Array:
    """Implement `arrange_in_slots`, given the tiles' `offsets` and the edges' `order`."""
    is_filled = offsets != keys.EMPTY_SLOT
    if not len(field):
        return np.zeros((*is_filled.shape, *field.shape[1:]), field.dtype)
    edge_indices = np.zeros(is_filled.shape, np.intp)
    edge_indices[is_filled] = order
    slots = np.take(field, edge_indices, axis=0)
    if pad_with_zeros:
        slots[~is_filled] = 0
    return slots


def _sort_edges(graphs: GraphDataset, owner: str, neighbor: str) -> Array:
    return np.sort(encode_edges(graphs.joined_indices(owner), graphs.joined_indices(neighbor)))


def encode_edges(owners: Array, neighbors: Array) -> Array:
    """Return an int64 code per edge, which sorts by owner and then by neighbour."""
    codes = owners.astype(np.int64)
    codes <<= 32
    codes |= neighbors
    return codes


def build_tiles(node_counts: Array, sorted_codes: Array, widths: Sequence[int]) -> TileTable:
    """Return tiles of the best of `widths`, for graphs with `node_counts` owners each."""
    node_count, starts = node_counts.sum(), np.cumsum(node_counts) - node_counts
    owners = sorted_codes >> 32
    degrees = np.bincount(owners, minlength=node_count)
    width = min(widths, key=lambda k: (-(-degrees // k)).sum() * (k + _ROW_COST))
    row_counts = -(-degrees // width)

    fill_counts = np.full(row_counts.sum() + 1, width, np.int8)
    fill_counts[np.cumsum(row_counts)[degrees > 0] - 1] = (degrees[degrees > 0] - 1) % width + 1
    fill_counts[-1] = 0
    offsets = np.full((len(fill_counts), width), keys.EMPTY_SLOT, np.int32)
    is_filled = np.arange(width, dtype=np.int8) < fill_counts[:, None]
    offsets[is_filled] = sorted_codes.astype(np.int32) - owners.astype(np.int32)

    local = np.arange(node_count) - np.repeat(starts, node_counts)
    return TileTable(
        offsets,
        np.append(np.repeat(local, row_counts), 0).astype(np.int32),
        np.append(degrees, 0).astype(np.int32),
        np.add.reduceat(row_counts, starts),
    )
