"""Conversion between `GraphBatch` and the flat dict of arrays that Keras passes to a step."""

import itertools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_sinc.batch import buckets, keys
from keras_sinc.batch.graph_batch import BatchedEdgeSet, FullDegrees, GraphBatch, Hop, RowSet, Tiles
from keras_sinc.batch.types import EncodedBatch, GraphDict, Tensor, list_model_keys, select_prefix
from keras_sinc.graph.fields import Array, Level, join_key, split_key

_PYG_NAMES = {"edge_attr": "edges", "edge_type": "edge_types", "edge_weight": "edge_weights"}


def is_padded(x: GraphDict) -> bool:
    """Return whether `x` is an encoded padded batch, and not a dict of plain fields."""
    return keys.SHARDS in x


def is_sample(x: GraphDict) -> bool:
    """Return whether `x` was sampled from a larger graph."""
    return keys.FULL_DEGREES[0] in x


def is_sharded(x: GraphDict) -> bool:
    """Return whether `x` concatenates the shards of several devices."""
    return is_padded(x) and (x[keys.SHARDS].shape[0] or 1) > 1


def is_tile_key(key: str) -> bool:
    """Return whether the array under `key` depends on the edges' endpoints alone."""
    indices = keys.OWNERS, keys.FIRST_TILES, keys.OVERFLOW_TILES
    return key.removeprefix(keys.REVERSE) in (*indices, keys.DEGREES, *keys.TILES.values())


def check_is_plain(graph: object) -> None:
    """Raise unless `graph` is a dict of plain fields."""
    if not isinstance(graph, Mapping):
        raise TypeError(
            "`graph` must be a dict of tensors with `senders` and `receivers`. "
            f"Received: a {type(graph).__name__}."
        )
    for alias, name in _PYG_NAMES.items():
        if alias in graph and name not in graph:
            raise ValueError(f"Layers would ignore the key {alias!r} of `graph`. Use {name!r}.")
    shapes = {name: getattr(graph.get(name), "shape", None) for name in keys.PLACEHOLDER_LENGTHS}
    if is_padded(graph) or all(shapes[k] == (n,) for k, n in keys.PLACEHOLDER_LENGTHS.items()):
        raise ValueError(
            "`graph` is a padded batch, whose padding would count in your loss and metrics. "
            "Build the model as a `keras_sinc.GraphModel`, or use `GraphLoader(..., pad=False)`."
        )


def decode_row_sets(x: GraphDict) -> dict[Level, RowSet]:
    """Return the node, pair and graph sets of `x`; none if `x` is unpadded."""
    if not is_padded(x):
        return {}
    targets = x.get(keys.TARGET_RANKS), x.get(keys.TARGET_ROWS)
    row_sets: dict[Level, RowSet] = {
        "node": RowSet(x[keys.NODE_GRAPHS], *targets, is_sample(x)),
        "graph": RowSet(x[keys.GRAPH_IDS]),
    }
    return row_sets | {"pair": RowSet(x[keys.PAIR_GRAPHS])} if keys.PAIR_GRAPHS in x else row_sets


def decode(x: GraphDict, xp: Any = keras.ops) -> GraphBatch:
    """Return the typed form of a padded `x`. `xp` is `keras.ops` for tensors, or `numpy`."""
    fields = {key: x[key] for key in list_model_keys(x)}
    parts = list(map(split_key, x))
    edge_sets = {
        name: _decode_edge_set(select_prefix(x, name), xp)
        for name, key in parts
        if key == keys.OWNERS
    }
    for name, edges in edge_sets.items():
        fields[join_key(name, "senders")] = edges.senders
        fields[join_key(name, "receivers")] = edges.receivers
    node_masks = tuple(
        xp.arange(xp.shape(x[join_key(name, key)])[0]) < xp.sum(x[join_key(name, "graph_sizes")])
        for name, key in parts
        if name and key == "nodes"
    )
    if node_masks:
        node_masks += tuple(hop.node_mask for edges in edge_sets.values() for hop in edges.hops)
    return GraphBatch(fields, decode_row_sets(x), edge_sets, node_masks)


def _decode_edge_set(x: GraphDict, xp: Any) -> BatchedEdgeSet:
    reverse = keys.REVERSE if keys.REVERSE + keys.OWNERS in x else ""
    tiles = _decode_tiles(x, "", xp)
    edges = list_edges(tiles, xp)
    return BatchedEdgeSet(
        edges["senders"],
        edges["receivers"],
        tiles,
        _decode_tiles(x, reverse, xp) if reverse else None if is_sample(x) else tiles,
        x[keys.DEGREES],
        x[keys.FULL_DEGREES[1] if is_sample(x) else reverse + keys.DEGREES],
        FullDegrees(*map(x.get, keys.FULL_DEGREES)) if is_sample(x) else None,
        x.get("edge_weights"),
        decode_hops(x),
    )


def get_pair_queries(x: GraphDict) -> Tensor:
    """Return an integer per pair, which is equal for pairs with the same first node."""
    first = keras.ops.convert_to_tensor(x["pairs"])[:, 0]
    if not is_sharded(x):
        return first
    shard_count = x[keys.SHARDS].shape[0]
    return first * shard_count + keras.ops.arange(len(first)) // (len(first) // shard_count)


def decode_hops(x: GraphDict) -> tuple[Hop, ...]:
    """Return the hops of a sample, and none for other batches."""
    hops = itertools.takewhile(lambda k: keys.HOP_NODES.format(k) in x, itertools.count())
    return tuple(Hop(x[keys.HOP_NODES.format(k)], x[keys.HOP_TILES.format(k)]) for k in hops)


def drop_hops(x: GraphDict) -> EncodedBatch:
    """Return `x` without its hops, so that every layer runs on all of its nodes."""
    return {k: values for k, values in x.items() if not split_key(k)[1].startswith(keys.HOP_PREFIX)}


def _decode_tiles(x: GraphDict, prefix: str, xp: Any) -> Tiles:
    width = next(width for width, key in keys.TILES.items() if prefix + key in x)
    owners = x[prefix + keys.OWNERS]
    neighbors = xp.maximum(x[prefix + keys.TILES[width]] + owners[:, None], -1)
    tiles = split_into_blocks(owners, neighbors, xp.shape(x[prefix + keys.DEGREES])[0], xp)
    return tiles._replace(
        has_hubs=keys.NO_HUBS not in x,
        first_tiles=x.get(prefix + keys.FIRST_TILES),
        overflow_tiles=x.get(prefix + keys.OVERFLOW_TILES),
    )


def split_into_blocks(owners: Tensor, neighbors: Tensor, owner_count: Tensor, xp: Any) -> Tiles:
    """Return the tiles with `owners` of shape `(rows,)` and `neighbors` of `(rows, width)`."""
    count, width = buckets.count_blocks(xp.shape(owners)[0]), neighbors.shape[1]
    owners, neighbors = xp.reshape(owners, (count, -1)), xp.reshape(neighbors, (count, -1, width))
    return Tiles(owners, neighbors, width, owner_count, {})


def list_edges(tiles: Tiles, xp: Any) -> dict[str, Tensor]:
    """Return the `senders` and `receivers` of each slot of `tiles` by receiver."""
    # A padding edge joins -1 to -1, which the segment reductions of every backend drop.
    receivers = xp.where(tiles.neighbors < 0, tiles.neighbors, tiles.owners[..., None])
    return {"senders": xp.ravel(tiles.neighbors), "receivers": xp.ravel(receivers)}


def encode_sample(x: EncodedBatch, degrees: FullDegrees, target_rows: Array | None) -> None:
    """Mark the NumPy batch `x` as a sample, in place."""
    for key, values in zip(keys.FULL_DEGREES, degrees, strict=True):
        if values is not None:
            x[key] = np.pad(values, (0, len(x["nodes"]) - len(values)))
    if target_rows is not None:
        x[keys.TARGET_ROWS] = target_rows
