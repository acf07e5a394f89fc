"""Neighbourhood sampling around the targets of a graph."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from keras_sinc.batch import buckets, codec
from keras_sinc.batch.graph_batch import FullDegrees
from keras_sinc.batch.padder import Padder
from keras_sinc.batch.set_packing import SetPacker
from keras_sinc.batch.set_padding import SetBatch
from keras_sinc.batch.types import Batch
from keras_sinc.data.edge_index import EdgeIndex
from keras_sinc.graph import Graph, as_dataset, checks, joining
from keras_sinc.graph.fields import ROW_KINDS, Array, Level, concatenate_ranges, map_field
from keras_sinc.graph.sorting import sort_unique
from keras_sinc.graph.times import compute_ages, find_latest

Fanouts = Sequence[Any]  # per hop: one number, or one for each edge set
STRATEGIES = ("uniform", "latest")
SHARD_TILE_WIDTH = 4  # fixed, since hosts must agree on it without seeing each other's samples
_MAX_VECTORIZED_FANOUT = 128  # the vectorised sampler's cost is quadratic in the fanout


class Sample(NamedTuple):
    """A sampled subgraph, with its nodes' degrees and its rows' indices in the full graph."""

    graph: Graph
    full_degrees: list[FullDegrees]  # for each edge set
    full_node_count: int
    node_indices: Array
    edge_indices: Array
    hop_nodes: list[int]  # for each k but the last, how many leading nodes are within k hops
    features: Array  # of the full graph; `graph` has none, so that they are copied only once

    def to_batch(
        self, padder: Padder, batch_id: int, capacity: int, is_empty: bool = False
    ) -> Batch:
        """Return the padded batch for up to `capacity` targets; if `is_empty`, only its padding."""
        if self.graph.sets is not None:
            return padder.set_padder.pad_batches([self.to_sets(padder, batch_id, capacity)])[0]
        batch = padder(as_dataset(self.graph), batch_id, None, is_empty, self.hop_nodes)
        padding = len(batch[0]["nodes"]) - len(self.node_indices)
        batch[0]["nodes"] = _gather_features(
            self.features, np.pad(self.node_indices, (0, padding), "edge")
        )
        batch[0]["graph_sizes"][0], rows = 0 if is_empty else self.full_node_count, None
        if self.graph.pairs is None:
            targets = np.asarray(self.graph.targets)[: 0 if is_empty else capacity]
            rows = np.pad(targets, (0, capacity - len(targets)), constant_values=-1)
        codec.encode_sample(batch[0], self.full_degrees[0], rows)
        return batch

    def to_sets(
        self, padder: Padder, batch_id: int, capacity: int, is_empty: bool = False
    ) -> SetBatch:
        """Return the unpadded batch of a heterogeneous sample, for up to `capacity` targets."""
        packed = SetPacker(as_dataset(self.graph), padder.level)
        ids = np.arange(1 - is_empty)
        batch = packed.gather_sets(ids, batch_id, self.full_degrees, self.hop_nodes)
        return batch._replace(target_capacity=capacity if self.graph.pairs is None else 0)


class Sampler:
    """A sampler of subgraphs around the target nodes or, at pair level, the pairs' endpoints.

    A sampled node is identified by a code, `copy * num_nodes + node`. Targets share their nodes
    (copy 0) unless they have times: then each time has its own copy of a node.

    Args:
        graph: The graph, which may be a joined one.
        level: The level of the targets.
        strategy: Whether to take a node's edges at random, or its latest ones.
    """

    def __init__(self, graph: Graph, level: Level, strategy: str = "uniform") -> None:
        self._graph, self._kind = graph, "pair" if level == "pair" else "target"
        seeds = graph.pairs if level == "pair" else graph.targets
        seeds = np.arange(graph.num_nodes, dtype=np.int32) if seeds is None else seeds
        self._seeds, self.target_count = seeds.reshape(len(seeds), -1), len(seeds)
        self._times = graph.pair_times if level == "pair" else graph.target_times
        if self._times is not None:
            checks.check_comparable_times(self._times, graph.edge_times)
        self._takes_latest = checks.validate_choice("strategy", strategy, STRATEGIES) == "latest"
        if self._takes_latest and graph.edge_times is None:
            raise ValueError('`strategy="latest"` needs a graph with edge times.')
        self._hides_edges = level == "pair" and graph.pair_hides_edges is not None
        is_timed = self._times is not None or self._takes_latest
        self._indices = [  # of the incoming and the outgoing edges, per edge set
            [EdgeIndex.from_graph(graph, end, is_timed, t) for end in ("receivers", "senders")]
            for t in ([None] if graph.sets is None else range(len(graph.sets.edge_sets)))
        ]

    def sample_subgraph(self, indices: Array, fanouts: Fanouts, rng: Generator) -> Sample:
        """Return a subgraph around the targets at `indices`.

        A node's incoming edges are sampled once, in the first hop that reaches it.
        """
        graph, node_count = self._graph, self._graph.num_nodes
        copies, times = np.zeros(len(indices), np.int64), None
        if self._times is not None:
            times, copies = np.unique(self._times[indices], return_inverse=True)
            if self._hides_edges:
                times, copies = self._times[indices], np.arange(len(indices))
        seeds = copies[:, None] * node_count + self._seeds[indices]

        def decode_nodes(codes: Array, index: EdgeIndex) -> tuple[Array, Array | None]:
            if times is None:
                return codes, None
            return codes % node_count, index.get_cutoffs(times)[codes // node_count]

        visited = frontier = sort_unique(seeds)
        hop_nodes, parts = [], [np.zeros((3, 0), np.int64)]
        hidden = parts * len(self._indices)
        for hop, hop_fanouts in enumerate(fanouts):
            hop_nodes.append(len(visited))
            first_part = len(parts)
            for i, fanout in enumerate(np.broadcast_to(hop_fanouts, len(self._indices)).tolist()):
                index = self._indices[i][0]
                nodes, cutoffs = decode_nodes(frontier, index)
                degrees = index.get_degrees(nodes, cutoffs)
                order, starts = index.order, index.get_starts(nodes)
                if not hop and self._hides_edges:
                    order = order[concatenate_ranges(starts, degrees)]
                    order, degrees, hidden[i] = self._hide_pair_edges(
                        indices, frontier, order, degrees
                    )
                    starts = np.cumsum(degrees) - degrees
                counts = degrees if fanout < 0 else np.minimum(degrees, fanout)
                if self._takes_latest:
                    edges = order[concatenate_ranges(starts + degrees - counts, counts)]
                else:
                    edges = order[np.repeat(starts, counts) + sample_subsets(degrees, fanout, rng)]
                senders = np.repeat(frontier - nodes, counts) + graph.senders.take(edges)
                parts.append(np.stack([senders, np.repeat(frontier, counts), edges]))
            senders = np.concatenate([part[0] for part in parts[:1] + parts[first_part:]])
            frontier = sort_unique(senders[np.isin(senders, visited, invert=True)])
            visited = np.concatenate([visited, frontier])  # in breadth-first order

        senders, receivers, edges = np.concatenate(parts, axis=1)
        nodes = visited if times is None else visited % node_count
        fields = self._gather_fields({"node": nodes, "edge": edges, self._kind: indices})
        if "edge_times" in fields and (times is not None or "edge_ages" not in fields):
            now = self._get_latest_time() if times is None else times[receivers // node_count]
            fields["edge_ages"] = compute_ages(now, fields["edge_times"])
        find_indices = _make_index_lookup(visited)
        for name, codes in ("senders", senders), ("receivers", receivers), ("targets", seeds):
            fields[name] = find_indices(codes.ravel())
        if self._kind == "pair":
            pairs = fields["targets"].reshape(-1, 2)
            fields |= {"pairs": pairs, "targets": sort_unique(pairs)}

        full_degrees = []
        for (incoming, outgoing), removed in zip(self._indices, hidden, strict=True):
            in_degrees, out_degrees = (
                index.get_degrees(*decode_nodes(visited, index)).astype(np.int32)
                for index in (incoming, outgoing)
            )
            strengths = outgoing.get_strengths(nodes, out_degrees)
            hidden_senders, hidden_receivers = find_indices(removed[:2])
            np.subtract.at(in_degrees, hidden_receivers, 1)
            np.subtract.at(out_degrees, hidden_senders, 1)
            if strengths is not None and removed.size:
                weights = np.asarray(joining.get_weights(graph))[removed[2]]
                np.subtract.at(strengths, hidden_senders, np.abs(weights))
            full_degrees.append(FullDegrees(in_degrees, out_degrees, strengths))
        subgraph = Graph._from_validated(fields | {"nodes": np.zeros((len(nodes), 0), np.float32)})
        return Sample(subgraph, full_degrees, node_count, nodes, edges, hop_nodes, graph.nodes)

    def _get_latest_time(self) -> Any:
        cache, times = self._graph.edge_cache, np.asarray(self._graph.edge_times)
        if "latest" not in cache:
            cache["latest"] = find_latest(times)
        return cache["latest"]

    def _hide_pair_edges(
        self, indices: Array, seeds: Array, edges: Array, degrees: Array
    ) -> tuple[Array, Array, Array]:
        """Remove from the seeds' incoming `edges` those between the two nodes of their own pair.

        Returns:
            The remaining edges, the seeds' remaining degrees, and the removed edges as rows of
            sender codes, receiver codes and edge indices.
        """
        graph, owners = self._graph, np.repeat(np.arange(len(seeds)), degrees)
        copies, receivers = np.divmod(seeds[owners], graph.num_nodes)
        partners = self._seeds[indices].sum(axis=1)[copies] - receivers
        is_hidden = np.asarray(graph.pair_hides_edges)[indices][copies]
        is_hidden &= graph.senders[edges] == partners
        hidden = np.stack([copies * graph.num_nodes + partners, seeds[owners], edges])
        degrees = np.bincount(owners[~is_hidden], minlength=len(seeds))
        return edges[~is_hidden], degrees, hidden[:, is_hidden]

    def _gather_fields(self, rows: dict[str, Array]) -> dict[str, Any]:
        fields: dict[str, Any] = {"graph_features": self._graph.graph_features}
        fields["sets"] = self._graph.sets
        for name, kind in ROW_KINDS.items():
            field = getattr(self._graph, name)
            if kind in rows and field is not None and name not in ("nodes", "senders", "receivers"):
                fields[name] = map_field(operator.itemgetter(rows[kind]), field)
        if self._graph.splits and self._graph.targets is None:  # test labels would enter the loss
            fields["node_labels"] = None
        return fields

    def compute_capacity(self, target_count: int, fanouts: Sequence[int]) -> buckets.Capacity:
        """Return a capacity that fits every sample around `target_count` targets."""
        copies = 1 if self._times is None else target_count
        max_nodes, max_edges = copies * self._graph.num_nodes, copies * self._graph.num_edges
        max_degree = self._indices[0][0].max_degree
        frontier = nodes = min(target_count * self._seeds.shape[1], max_nodes)
        receiver_counts, edge_counts = [], [0]
        for fanout in fanouts:
            hop_edges = frontier * (max_degree if fanout < 0 else min(fanout, max_degree))
            edge_counts.append(min(edge_counts[-1] + hop_edges, max_edges))
            receiver_counts.append(nodes)
            frontier, nodes = min(hop_edges, max_nodes), min(nodes + hop_edges, max_nodes)
        rows = {"node": nodes, "graph": 1}
        rows |= {"pair": target_count} if self._kind == "pair" else {}
        hops = receiver_counts, edge_counts[1:]
        return buckets.compute_worst_case_capacity(rows, *hops, SHARD_TILE_WIDTH)


def validate_fanouts(fanouts: Any, graph: Graph) -> tuple[Any, ...]:
    """Return `Fanouts`, from a number per hop, or from a dict of those by edge set."""
    if isinstance(fanouts, Mapping) and graph.sets is not None:
        if set(fanouts) != set(graph.sets.edge_sets):
            raise ValueError(
                f"A dict of `fanouts` must have the keys {list(graph.sets.edge_sets)}. "
                f"Received: {list(fanouts)}."
            )
        rows = [validate_fanouts(list(fanouts[name]), graph) for name in graph.sets.edge_sets]
        if len(set(map(len, rows))) > 1:
            raise ValueError(f"All `fanouts` must have equally many hops. Received: {fanouts}.")
        return tuple(zip(*rows, strict=True))
    if np.ndim(fanouts) != 1:
        raise TypeError(f"`fanouts` must list a number per hop. Received: {fanouts!r}.")
    counts = tuple(checks.validate_count("fanouts", fanout, -1) for fanout in fanouts)
    if 0 in counts:
        raise ValueError(f"`fanouts` must be at least 1, or -1 for all. Received: {fanouts}.")
    return counts


def sample_subsets(sizes: Array, fanout: int, rng: Generator) -> Array:
    """Return uniform samples of up to `fanout` distinct integers below each size, concatenated."""
    counts = sizes if fanout < 0 else np.minimum(sizes, fanout)
    values, is_sampled = concatenate_ranges(np.zeros_like(counts), counts), counts < sizes
    if not len(sizes := sizes[is_sampled]):
        return values
    if fanout > _MAX_VECTORIZED_FANOUT:
        draws = np.transpose([rng.choice(size, fanout, replace=False) for size in sizes])
    else:  # Floyd's algorithm, for all nodes at once
        draws = np.empty((fanout, len(sizes)), np.int32)
        for i, uniform in enumerate(rng.random(draws.shape)):
            largest = sizes - fanout + i
            draws[i] = uniform * (largest + 1)
            np.copyto(draws[i], largest, "unsafe", where=(draws[:i] == draws[i]).any(axis=0))
    values[np.repeat(is_sampled, counts)] = draws.T.ravel()
    return values


def _make_index_lookup(codes: Array) -> Callable[[Array], Array]:
    """Return a function from values among the distinct `codes` to their indices."""
    if (size := codes.max() + 1) > 256 * len(codes):
        order = np.argsort(codes).astype(np.int32)
        return lambda values: order[np.searchsorted(codes[order], values)]
    table = np.empty(size, np.int32)  # a binary search misses the cache at each step
    table[codes] = np.arange(len(codes))
    return table.__getitem__


def _gather_features(features: Array, rows: Array) -> Array:
    """Return `features[rows]` as float32, aligned to 64 bytes so that XLA need not copy it."""
    size = len(rows) * features.shape[1]
    buffer = np.empty(size + 16, np.float32)
    out = buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(len(rows), -1)
    if features.dtype == np.float32 and features.flags.c_contiguous:
        return np.take(features, rows, axis=0, out=out, mode="clip")
    out[:] = features[rows]
    return out
