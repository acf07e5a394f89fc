"""A linear probe that tells whether smoothing over neighbours helps to predict node labels.

It compares the leave-one-out errors of ridge regressions, which have a closed form, on features
that were propagated in different ways. It reads only the training labels.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from keras_sinc.data.sampler import Sample, Sampler
from keras_sinc.graph import Graph, GraphDataset
from keras_sinc.graph.fields import Array

_MAX_TARGETS, _MIN_TARGETS = 512, 10
_MAX_EXACT_NODES, _MAX_EXACT_EDGES = 2**15, 2**19  # larger graphs are sampled
_FANOUTS = (4, 3, 2, 2)
_CHUNK_NODES = 2048
_PENALTIES = 10.0 ** np.arange(-3, 4)  # relative to the features' total variance
_SMOOTHINGS = (0.5, 1.0)

Scale = Callable[[str, Array], Array]


def select_smoothing(
    graphs: GraphDataset, rows: Array, labels: Array, hops: int, scale: Scale
) -> float:
    """Return the `smoothing` with the lowest error, or 0 unless that is clearly better.

    Args:
        graphs: The training graphs.
        rows: The labelled nodes, as indices into the concatenated nodes.
        labels: Their class indices `(rows,)`, or their numeric targets `(rows, columns)`.
        hops: The number of times that the model would smooth.
        scale: The model's scaling, of the features of a node set by its name.
    """
    if len(rows) < _MIN_TARGETS or not hops or not graphs.num_edges:
        return 0.0
    if graphs.set_schema is not None and len(graphs) > 1:
        return 0.0  # each graph has its own feature tables
    rng, hops = np.random.default_rng(0), min(hops, len(_FANOUTS))
    indices = rng.permutation(len(rows))[:_MAX_TARGETS]
    sample, targets = _draw_sample(graphs, rows[indices], hops, rng), labels[indices]
    if targets.ndim == 1:
        targets = targets[:, None] == np.unique(targets)
    else:
        missing = np.ma.masked_invalid(targets)
        targets = np.ma.filled((missing - missing.mean(0)) / missing.std(0), 0.0)
    own, neighbors, *smoothed = (
        _compute_kernel(weights, sample, scale) for weights in _propagate_targets(sample, hops)
    )
    kernels = own, neighbors, own + neighbors, *smoothed
    errors = [_compute_errors(kernel, targets.astype(float)) for kernel in kernels]
    best = 3 + int(np.argmin(np.mean(errors[3:], axis=1)))

    def compute_z_score(other: Array) -> float:
        gains = other - errors[best]
        return float(gains.mean() * math.sqrt(len(gains)) / (gains.std() + 1e-12))

    # If the direct neighbours predict the label better, smoothing would only dilute them.
    is_better = compute_z_score(errors[0]) > 2 and min(map(compute_z_score, errors[1:3])) > -1
    return _SMOOTHINGS[best - 3] if is_better else 0.0


def _draw_sample(graphs: GraphDataset, rows: Array, hops: int, rng: np.random.Generator) -> Sample:
    names: tuple[str, ...] = (
        "nodes",
        "node_categories",
        "embedding_rows",
        "edge_weights",
        "edge_times",
    )
    names += ("edge_types", "node_set_rows", "edge_set_rows")
    fields = {name: graphs.fields.get(name) for name in names} | {"targets": rows}
    for name in ("senders", "receivers"):
        fields[name] = graphs.fields[name] if len(graphs) == 1 else graphs.joined_indices(name)
    if (times := graphs.fields.get("target_times")) is not None:
        targets = graphs.joined_indices("targets")
        order = np.argsort(targets)
        fields["target_times"] = times[order[np.searchsorted(targets, rows, sorter=order)]]
    sets = graphs.extras.get(0, {}).get("sets")
    graph = Graph._from_validated(fields | {"edge_cache": graphs.edge_cache, "sets": sets})
    is_small = graph.num_nodes <= _MAX_EXACT_NODES and graph.num_edges <= _MAX_EXACT_EDGES
    fanouts = [-1] * hops if is_small and times is None else _FANOUTS[:hops]
    if sets is not None and fanouts[0] > 0:  # a fanout applies to each edge set into a node
        count = max(Counter(target for _, target in sets.schema.edge_sets.values()).values())
        fanouts = [max(fanout // count, 1) for fanout in fanouts[: 2 if count > 4 else hops]]
    return Sampler(graph, "node").sample_subgraph(np.arange(len(rows)), fanouts, rng)


def _propagate_targets(sample: Sample, hops: int) -> list[Array]:
    """Return each node's weight `(nodes, targets)` in no step, one step, and each smoothing."""
    graph, count = sample.graph, sample.graph.num_nodes
    weights = np.ones(graph.num_edges) if graph.edge_weights is None else abs(graph.edge_weights)
    if graph.sets is not None:  # each edge set into a node has the total weight 1
        codes = graph.receivers.astype(np.int64) << 32 | np.asarray(graph.edge_types)
        _, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        weights = 1 / sizes[groups]
    ends = graph.senders, graph.receivers
    edges = sparse.csr_array((weights, ends), (count, count), np.float32)
    degrees = edges.sum(axis=0)[:, None]
    state = np.zeros((count, len(np.asarray(graph.targets))), np.float32)
    state[graph.targets, np.arange(state.shape[1])] = 1
    results = [state, edges @ (state / np.where(degrees > 0, degrees, 1))]
    smoothed = [(1 - s) ** hops * state for s in _SMOOTHINGS]
    for k in range(1, hops + 1):  # the binomial expansion of ((1 - s) I + s M) ** hops
        state = state / (degrees + 1)
        state += edges @ state
        for total, s in zip(smoothed, _SMOOTHINGS, strict=True):
            total += math.comb(hops, k) * s**k * (1 - s) ** (hops - k) * state
    return results + smoothed


def _compute_kernel(weights: Array, sample: Sample, scale: Scale) -> Array:
    """Return the centred inner products of the targets' propagated features, with unit scale."""
    graph, parts, is_reached = sample.graph, list[Any](), weights.any(axis=1)
    tables: list[Any] = [("", sample.features, sample.node_indices, is_reached)]
    if graph.sets is not None:
        tables = [
            (name, x.features, graph.node_set_rows, is_reached & (graph.node_categories == index))
            for index, (name, x) in enumerate(graph.sets.node_sets.items())
            if x.features is not None
        ]
    for name, table, rows, mask in tables:
        nodes = np.flatnonzero(mask)
        chunks = np.split(nodes, range(_CHUNK_NODES, len(nodes), _CHUNK_NODES))
        parts.append(sum(weights[chunk].T @ scale(name, table[rows[chunk]]) for chunk in chunks))
    for codes in (None if graph.sets else graph.node_categories, graph.embedding_rows):
        if codes is not None:
            ends = np.unique(codes, return_inverse=True)[1], np.arange(len(codes))
            parts.append((sparse.csr_array((np.ones(len(codes), np.float32), ends)) @ weights).T)
    kernel = np.zeros((weights.shape[1],) * 2)
    for part in parts:
        centered = part - part.mean(axis=0)
        if np.abs(centered).max() > 1e-4 * np.abs(part).max():  # not just rounding errors
            products = centered @ centered.T
            kernel += products * (len(kernel) / np.trace(products))
    return kernel


def _compute_errors(kernel: Array, targets: Array) -> Array:
    """Return each target's leave-one-out squared error, at the best of `_PENALTIES`."""
    eigenvalues, vectors = np.linalg.eigh(kernel + 1e4)  # the constant is a free intercept
    projected, errors = vectors.T @ targets, []
    for penalty in _PENALTIES:
        inverse = vectors / (np.maximum(eigenvalues, 0) + penalty)
        residuals = inverse @ projected / (inverse * vectors).sum(axis=1, keepdims=True)
        errors.append(np.square(residuals).sum(axis=1))
    return np.asarray(min(errors, key=np.mean))
