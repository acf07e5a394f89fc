"""Size buckets: the few padded capacities that the batches of a data set take."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from keras_sinc.batch import keys
from keras_sinc.graph.fields import Array

BLOCK_ROWS = 3072  # tile rows per loop iteration, so that their messages stay in the CPU cache
MIN_BUCKET_ROWS = 8192  # below this, a smaller bucket saves less than its compilation costs

Capacity = dict[str, int]  # the padded row count of each kind of row


def count_blocks(tile_rows: int) -> int:
    """Return the number of equal blocks into which `tile_rows` rows are divided."""
    return -(-tile_rows // BLOCK_ROWS)


def compute_bucket_sizes(
    sizes: Mapping[str, Array], batch_size: int, shuffle: bool, tile_width: int
) -> dict[str, Array]:
    """Return ascending capacities, each about twice the last. A batch takes the first that fits.

    One of them holds nearly every batch of a data set with even sizes.

    Args:
        sizes: For each kind of row, the row count of each graph.
        batch_size: Graphs per batch, at most all of them.
        shuffle: Whether batches are random, or follow the data set's order.
        tile_width: The width of the tiles by receiver.

    Returns:
        For each kind of row, its capacity in each bucket.
    """
    typical, worst = {}, {}
    for kind, size in sizes.items():
        if shuffle:
            worst[kind] = np.sort(size)[-batch_size:].astype(np.int64).sum()
            deviation = size.std() * math.sqrt(batch_size)
            typical[kind] = min(worst[kind], size.mean() * batch_size + 3 * deviation)
        else:
            totals = np.add.reduceat(size, np.arange(0, len(size), batch_size))
            typical[kind] = worst[kind] = totals.max()

    lowest = -max(0, int(math.log2(sum(typical.values()) / MIN_BUCKET_ROWS)) + 1)
    highest = max(math.ceil(math.log2(max(worst[k], 1) / max(typical[k], 1))) for k in sizes)
    capacities = []
    for power in range(lowest, highest + 1):
        rows = {kind: min(max(typical[kind], 1) * 2.0**power, worst[kind]) for kind in sizes}
        capacities.append(round_up_capacity(rows | {"graph": batch_size}, tile_width))
    return {kind: np.array([c[kind] for c in capacities], np.int32) for kind in sizes}


def compute_stream_capacity(
    row_counts: Capacity, tile_width: int, is_first: bool, headroom: float
) -> Capacity:
    """Return a capacity for one batch of a stream, larger by the factor `headroom` for the next.

    The first capacity fits closely, which suits even batches. Later ones are powers of two.
    """
    rows = {
        kind: count if kind == "graph" else count * headroom for kind, count in row_counts.items()
    }
    if not is_first:
        rows = {kind: 2 ** math.ceil(math.log2(max(count, 1))) for kind, count in rows.items()}
    return round_up_capacity(rows, tile_width)


def compute_worst_case_capacity(
    row_counts: Capacity, hop_nodes: list[int], hop_edges: list[int], tile_width: int
) -> Capacity:
    """Return a capacity for a sample with, per hop, at most these nodes and edges into them."""
    tiles = [edges // tile_width + nodes for nodes, edges in zip(hop_nodes, hop_edges, strict=True)]
    row_counts = row_counts | count_hop_rows(hop_nodes, tiles) | {"tile": max(tiles, default=0)}
    return round_up_capacity(row_counts, tile_width)


def count_hop_rows(hop_nodes: Sequence[int], hop_tiles: Sequence[int]) -> Capacity:
    """Return the node count and the tile count of each hop, by their kind of row."""
    kinds = (keys.HOP_NODES, hop_nodes), (keys.HOP_TILES, hop_tiles)
    return {kind.format(k): int(count) for kind, counts in kinds for k, count in enumerate(counts)}


def round_up_capacity(row_counts: Mapping[str, float], tile_width: int) -> Capacity:
    """Return the smallest capacity on the grid that holds `row_counts`."""
    capacity = {k: _round_up(n, 2 if k == "graph" else 32) for k, n in row_counts.items()}
    for kind in [kind for kind in capacity if kind.endswith("tile")]:
        block_count = count_blocks(capacity[kind])
        capacity[kind] = block_count * -(-capacity[kind] // block_count)
    # `BatchContext.get_row_mask` needs a distinct row count for each set.
    taken = {capacity.get("tile", 0) * tile_width}
    # In this order, a hop never has more rows than the next.
    hops = [kind for kind in capacity if kind.endswith("_node")]
    for kind in ("graph", *hops, "node", *(k for k in capacity if k.endswith(".node")), "pair"):
        if kind in capacity:
            while capacity[kind] in taken:
                capacity[kind] += 1
            taken.add(capacity[kind])
    if max(taken) >= 2**31:
        raise ValueError(f"A batch would have {max(taken)} rows. Lower `batch_size` or `fanouts`.")
    return capacity


def _round_up(row_count: float, minimum: int) -> int:
    """Return the next size on a geometric grid, which lets similar data share compiled programs.

    The grid is coarse for small sizes, where padding is cheap, and fine for large ones.
    """
    rows = max(math.ceil(row_count), minimum)
    power_of_two = 1 << (rows - 1).bit_length() - 1
    step = power_of_two // (1 if rows <= 512 else 4 if rows <= 2048 else 16)
    return -(-rows // step) * step
