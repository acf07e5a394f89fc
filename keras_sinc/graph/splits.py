"""Seeded splits into training, validation and test data."""

from typing import Any, TypeVar

import numpy as np

from keras_sinc.graph import checks, links, sorting, targets
from keras_sinc.graph.dataset import GraphDataset, Graphs, as_dataset
from keras_sinc.graph.fields import Array, Labels, gather_rows, is_labelled
from keras_sinc.graph.graph import Graph
from keras_sinc.graph.hetero import HeteroGraph, unwrap_graph, with_default_targets, wrap_graph
from keras_sinc.graph.negatives import NegativeSampler
from keras_sinc.graph.node_groups import compute_node_groups
from keras_sinc.graph.timed_links import TimedLinks

_Graph = TypeVar("_Graph", Graph, HeteroGraph)


def split_nodes(
    graph: _Graph, val: float = 0.1, test: float = 0.1, *, seed: int = 0
) -> tuple[_Graph, _Graph, _Graph]:
    """Split a graph's labelled target nodes, stratified by label.

    Args:
        graph: A `Graph` with `node_labels`, or a `HeteroGraph` whose `node_set` has labels.
        val: The validation fraction.
        test: The test fraction.
        seed: The random seed.

    Returns:
        The training, validation and test graphs. They share all nodes and edges, and have disjoint
        `targets`.

    Example:
        >>> graph = ks.Graph(np.ones((10, 4)), [0], [1], node_labels=[0, 1] * 5)
        >>> [len(part.targets) for part in ks.split_nodes(graph, val=0.2, test=0.2)]
        [6, 2, 2]
    """
    joined = unwrap_graph(graph)
    if not isinstance(joined, Graph) or joined.node_labels is None:
        received = graph if isinstance(joined, Graph) else type(graph)
        raise ValueError(f"`graph` must be one `Graph` with `node_labels`. Received: {received}.")
    labels = joined.node_labels
    joined = with_default_targets(joined)._with_fields({"node_labels": labels})
    if joined.targets is None:
        joined = joined.with_targets(np.arange(joined.num_nodes))
    labels = gather_rows(labels, joined.targets)
    train_set, val_set, test_set = (
        wrap_graph(joined._with_fields(joined._gather_fields("target", part)))
        for part in split_labelled_rows(labels, val, test, seed)
    )
    return train_set, val_set, test_set


def split_graphs(
    graphs: Graphs,
    val: float = 0.1,
    test: float = 0.1,
    *,
    seed: int = 0,
    stratify: bool = True,
    groups: Any = None,
) -> tuple[GraphDataset, GraphDataset, GraphDataset]:
    """Split a data set by graph.

    Args:
        graphs: A list of graphs or a `GraphDataset`.
        val: The validation fraction.
        test: The test fraction.
        seed: The random seed.
        stratify: Whether to preserve the distribution of `graph_label`, for classes and for
            regression targets. A stratified split omits graphs whose `graph_label` is NaN.
        groups: A key per graph, such as a scaffold or a patient. Graphs with equal keys stay in
            one split, so the fractions are approximate, and the labels are not stratified.

    Returns:
        The training, validation and test data sets.

    Example:
        >>> graphs = [ks.Graph(np.eye(2), [0], [1], graph_label=i % 2) for i in range(10)]
        >>> [len(part) for part in ks.split_graphs(graphs, val=0.2, test=0.2)]
        [6, 2, 2]
    """
    dataset = as_dataset(graphs)
    labels = dataset.fields.get("graph_label") if stratify else None
    labels = np.zeros(len(dataset)) if labels is None else labels
    if groups is None:
        parts = split_labelled_rows(labels, val, test, seed)
    else:
        parts = split_rows_by_group(labels, groups, val, test, seed)
    train_set, val_set, test_set = (dataset[part] for part in parts)
    return train_set, val_set, test_set


def split_links(
    graph: _Graph,
    val: float = 0.05,
    test: float = 0.1,
    *,
    negatives: int = 1,
    seed: int = 0,
    edge_set: str | None = None,
) -> tuple[_Graph, _Graph, _Graph]:
    """Split a graph's links, or its labelled pairs, by time if it has `edge_times`.

    Args:
        graph: The graph to split. It is treated as undirected if every edge has its reverse.
        val: The validation fraction of the links or pairs.
        test: The test fraction. With times, the test links are the latest.
        negatives: The number of negative pairs per held-out link.
        seed: The random seed.
        edge_set: The edge set of a `HeteroGraph` to split; by default, its only one that is no
            reverse. If it has `labels`, its edges become labelled pairs.

    Returns:
        The training, validation and test graphs. If `graph` has labelled pairs, each has all the
        edges and a subset of the pairs. Otherwise the training graph has no pairs (pass it to
        `data.LinkLoader`), and the other two have their links as pairs labelled 1 and negatives
        labelled 0; no graph has an edge for its own held-out links or those of a later split.

    Example:
        >>> graph = ks.Graph(np.ones((11, 4)), np.arange(10), np.arange(1, 11))
        >>> train, val, test = ks.split_links(graph, val=0.1, test=0.2)
        >>> train.num_edges, test.pair_labels.tolist()
        (7, [1, 1, 0, 0])
    """
    joined = links.select_links(graph, edge_set)
    if joined.sets is not None and joined.pairs is None:
        joined = _attach_edge_labels(joined)
    parts = _split_links(joined, val, test, checks.validate_count("negatives", negatives), seed)
    train_set, val_set, test_set = map(wrap_graph, parts)
    return train_set, val_set, test_set


def _attach_edge_labels(graph: Graph) -> Graph:
    """Return the joined `graph` with the edges of its `edge_set` as pairs, if they have labels."""
    names, name = list(graph.sets.edge_sets), graph.sets.edge_set
    if (labels := graph.sets.edge_sets[name].labels) is None:
        return graph
    fields = graph._gather_fields("edge", np.asarray(graph.edge_types == names.index(name)))
    pairs = np.column_stack([fields["senders"], fields["receivers"]])
    labels = gather_rows(labels, fields["edge_set_rows"])
    return graph.with_pairs(pairs, labels, times=fields.get("edge_times"), hide_edges=False)


def _split_links(
    graph: Graph, val: float, test: float, negatives: int, seed: int
) -> tuple[Graph, Graph, Graph]:
    if graph.pairs is not None:
        return _split_pairs(graph, val, test, seed)
    rng = np.random.default_rng(checks.validate_count("seed", seed, 0))
    if graph.edge_times is not None:
        timed_links = TimedLinks(graph)
        val_start, test_start = _compute_boundaries(timed_links.times, val, test)
        return (
            timed_links.get_history(val_start),
            timed_links.build_period_graph(val_start, test_start, negatives, rng),
            timed_links.build_period_graph(test_start, len(timed_links.times), negatives, rng),
        )

    edges = links.Links(graph)
    _, *held_out = split_labelled_rows(np.zeros(edges.count), val, test, seed)
    part_ids = np.zeros(edges.count, np.int8)
    part_ids[held_out[0]], part_ids[held_out[1]] = 1, 2
    train = edges.remove_links(part_ids > 0)
    positives = [edges.pairs.compress(part_ids[edges.pair_link_ids] == i, axis=0) for i in (1, 2)]
    pairs = edges.pairs if graph.sets is None else np.column_stack([graph.senders, graph.receivers])
    excluded = np.concatenate([pairs, pairs[:, ::-1]])
    sampled, indices = NegativeSampler(compute_node_groups(graph), excluded).sample_pairs(
        np.concatenate(positives).repeat(negatives, axis=0), rng, distinct=True
    )
    sampled = sampled if edges.directed else np.sort(sampled, axis=1)  # u < v, as in the positives
    is_validation = indices < len(positives[0]) * negatives
    return (
        train,
        links.attach_labelled_pairs(train, positives[0], sampled[is_validation]),
        links.attach_labelled_pairs(train, positives[1], sampled[~is_validation]),
    )


def _split_pairs(graph: Graph, val: float, test: float, seed: int) -> tuple[Graph, Graph, Graph]:
    if graph.pair_labels is None:
        raise ValueError("`graph` has pairs without labels. Split it before `with_pairs`.")
    indices = np.flatnonzero(is_labelled(graph.pair_labels))
    if graph.pair_times is not None:
        parts = split_rows_by_time(indices, graph.pair_times, val, test)
    else:
        first_rows = targets.find_first_rows(np.asarray(graph.pairs), graph.pair_labels)
        unique_rows = sorting.sort_unique(first_rows[indices])
        labels = gather_rows(graph.pair_labels, unique_rows)
        parts = [
            indices[np.isin(first_rows[indices], unique_rows[part], kind="table")]
            for part in split_labelled_rows(labels, val, test, seed)
        ]
    fields = (graph._gather_fields("pair", part) for part in parts)
    train_set, val_set, test_set = map(graph._with_fields, fields)
    return train_set, val_set, test_set


def _compute_boundaries(times: Array, val: float, test: float) -> list[int]:
    """Return the validation and test start indices in sorted `times`, never splitting a tie."""
    test_size, val_size = _compute_split_sizes(len(times), val, test)
    boundaries = np.flatnonzero(times[1:] != times[:-1]) + 1
    if len(boundaries) < 2:
        raise ValueError(
            "A split by time needs at least 3 distinct times. For a random split, read with "
            "`edge_time=None` or call `graph.replace(edge_times=None)`. "
            f"Received: {len(boundaries) + 1} distinct times."
        )
    last = 1 + np.abs(boundaries[1:] - (len(times) - test_size)).argmin()
    first = np.abs(boundaries[:last] - (boundaries[last] - val_size)).argmin()
    return [int(boundaries[first]), int(boundaries[last])]


def _compute_split_sizes(count: int, val: float, test: float) -> list[int]:
    """Return the test size and the validation size for `count` items."""
    test, val = checks.validate_rate("test", test), checks.validate_rate("val", val)
    sizes = [round(count * test), round(count * val)]
    if min(sizes) < 1 or sum(sizes) >= count:
        raise ValueError(f"A split of the {count} items would be empty. Received: {val=}, {test=}.")
    return sizes


def split_labelled_rows(labels: Labels, val: float, test: float, seed: int) -> list[Array]:
    """Return the training, validation and test indices of the labelled rows."""
    remaining = np.flatnonzero(is_labelled(labels))
    sizes = _compute_split_sizes(len(remaining), val, test)
    rng, parts = np.random.default_rng(checks.validate_count("seed", seed, 0)), []
    for size in sizes:
        selected = targets.sample_stratified(labels, remaining, size, rng)
        remaining = remaining[np.isin(remaining, selected, invert=True, kind="table")]
        parts.append(np.sort(selected))
    return [remaining, *reversed(parts)]


def split_rows_by_time(rows: Array, times: Array, val: float, test: float) -> list[Array]:
    """Return the earliest `rows` for training and the latest for testing. `times` has all rows."""
    rows = rows[np.argsort(times[rows], kind="stable")]
    return [np.sort(part) for part in np.split(rows, _compute_boundaries(times[rows], val, test))]


def split_rows_by_group(
    labels: Labels, groups: Any, val: float, test: float, seed: int
) -> list[Array]:
    """Split as `split_labelled_rows` does, but keep the rows of each group together."""
    import pandas as pd

    has_label = is_labelled(labels)
    codes = checks.validate_rows("groups", pd.Series(groups).factorize()[0], len(has_label), "item")
    rows = np.flatnonzero(has_label)
    if (missing := rows[codes[rows] < 0]).size:
        raise ValueError(f"`groups` must have no missing key. Received: one in row {missing[0]}.")
    sizes = np.bincount(codes[rows])
    if (count := np.count_nonzero(sizes)) < 3:
        raise ValueError(f"`groups` must have at least 3 distinct keys. Received: {count}.")
    # Groups too large to hold out come first, so that they train. The others follow at random.
    excess = np.maximum(sizes - 1.5 * max(_compute_split_sizes(len(rows), val, test)), 0)
    rng = np.random.default_rng(checks.validate_count("seed", seed, 0))
    ranks = np.argsort(np.lexsort([rng.random(len(sizes)), -excess]))
    return split_rows_by_time(rows, ranks[np.clip(codes, 0, len(sizes) - 1)], val, test)
