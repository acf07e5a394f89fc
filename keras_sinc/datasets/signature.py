"""UniqueSignature, the task of the SINC-GCN paper."""

import numpy as np

from keras_sinc.graph import GraphDataset, checks
from keras_sinc.graph.fields import Array, concatenate_ranges

_CHUNK_SIZE = 1 << 22  # adjacency entries sampled per chunk, which bounds temporary memory
_MAX_NODES = 10_000


def unique_signature(
    num_graphs: int,
    *,
    max_weight: int = 1,
    edge_prob: float = 0.3,
    min_nodes: int = 30,
    max_nodes: int = 70,
    seed: int = 0,
) -> GraphDataset:
    """Generate undirected Erdős–Rényi graphs with the UniqueSignature node labels.

    A node's only feature is an integer weight. Its label is 1 if the weight of some neighbour
    equals the sum of all its neighbours' weights, and 0 otherwise.

    Args:
        num_graphs: The number of graphs.
        max_weight: Weights are uniform integers from `-max_weight` to `max_weight`.
        edge_prob: The probability of an edge between two distinct nodes.
        min_nodes: The minimum number of nodes per graph.
        max_nodes: The maximum number of nodes per graph, at most 10,000.
        seed: The random seed.

    Returns:
        A data set whose graphs have `nodes` of shape `(N, 1)` and `node_labels` of shape `(N,)`.

    Example:
        >>> graphs = ks.datasets.unique_signature(8, min_nodes=5, max_nodes=5)
        >>> len(graphs), graphs[0].nodes.shape
        (8, (5, 1))
    """
    checks.validate_count("num_graphs", num_graphs)
    checks.validate_count("max_weight", max_weight, 0)
    checks.validate_count("max_nodes", max_nodes, checks.validate_count("min_nodes", min_nodes))
    if max_nodes > _MAX_NODES:
        raise ValueError(f"`max_nodes` must be at most {_MAX_NODES}. Received: {max_nodes}.")
    if max_weight > 2**24:
        raise ValueError(f"`max_weight` must be at most 2**24 (float32). Received: {max_weight}.")
    if not 0 <= edge_prob <= 1:
        raise ValueError(f"`edge_prob` must be between 0 and 1. Received: {edge_prob}.")

    rng = np.random.default_rng(seed)
    sizes = rng.integers(min_nodes, max_nodes + 1, num_graphs)
    weights = rng.integers(-max_weight, max_weight + 1, sizes.sum())
    step = max(1, _CHUNK_SIZE // max_nodes**2)
    size_chunks = np.split(sizes, range(step, num_graphs, step))
    chunks = [_sample_edges(rng, size_chunk, edge_prob) for size_chunk in size_chunks]
    senders, receivers, degrees = (np.concatenate(parts) for parts in zip(*chunks, strict=True))

    starts = np.cumsum(sizes) - sizes
    edge_counts = np.add.reduceat(degrees, starts)
    segment_ids = np.repeat(np.arange(len(weights)), degrees)
    messages = weights[senders + np.repeat(starts, edge_counts)]
    totals = np.bincount(segment_ids, messages, len(weights))
    labels = np.zeros(len(weights), np.int32)
    labels[segment_ids[messages == totals[segment_ids]]] = 1

    nodes = weights.astype(np.float32)[:, None]
    fields = {"nodes": nodes, "senders": senders, "receivers": receivers, "node_labels": labels}
    return GraphDataset._from_validated(fields, {"node": sizes, "edge": edge_counts})


def _sample_edges(rng: np.random.Generator, sizes: Array, edge_prob: float) -> tuple[Array, ...]:
    """Return the senders, sorted receivers and degrees of graphs with `sizes` nodes."""
    width = sizes.max()
    node_mask = np.arange(width) < sizes[:, None]
    adjacency = rng.random((len(sizes), width, width), np.float32) < edge_prob
    adjacency = np.triu(adjacency & node_mask[:, None, :], 1)
    rows = (adjacency | adjacency.transpose(0, 2, 1))[node_mask]
    degrees = rows.sum(axis=1)
    senders = np.broadcast_to(np.arange(width, dtype=np.int32), rows.shape)[rows]
    receivers = np.repeat(concatenate_ranges(np.zeros_like(sizes), sizes).astype(np.int32), degrees)
    return senders, receivers, degrees
