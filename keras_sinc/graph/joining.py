"""The joined `Graph` of a `SetLayout`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import checks, times
from keras_sinc.graph.fields import Array, concatenate_ranges, freeze_array
from keras_sinc.graph.graph import Graph, create_origin_ids
from keras_sinc.graph.sets import SetLayout


def join_sets(layout: SetLayout) -> Graph:
    """Return the joined graph. Its `nodes` are a placeholder, since `layout` has the features."""
    fields = {}
    groups: tuple[Mapping[str, Any], ...] = layout.node_sets, layout.edge_sets
    for sets, kind, key in zip(groups, ("node", "edge"), ("categories", "types"), strict=True):
        counts = np.array([x.count for x in sets.values()], np.int64)
        if counts.sum() >= checks.INT32_MAX:
            raise ValueError(f"`{kind}_sets` exceed 2**31 - 2 {kind}s. Received: {counts.sum()}.")
        fields[f"{kind}_{key}"] = np.repeat(np.arange(len(sets), dtype=np.int32), counts)
        fields[f"{kind}_set_rows"] = concatenate_ranges(0 * counts, counts).astype(np.int32)
    for end, name in ("source", "senders"), ("target", "receivers"):
        parts = [
            getattr(edges, name) + np.int32(layout.ranges[getattr(edges, end)].start)
            for edges in layout.edge_sets.values()
        ]
        fields[name] = np.concatenate([np.zeros(0, np.int32), *parts])
    fields["nodes"] = np.zeros((len(fields["node_categories"]), 1), np.float32)
    names = [
        tuple(f"{key}.{name}" for key, x in sets.items() for name in x.feature_names or ()) or None
        for sets in groups
    ]
    graph = Graph._from_validated(
        {name: freeze_array(array) for name, array in fields.items()}
        | {"feature_names": names[0], "edge_feature_names": names[1], "sets": layout}
        | {"edge_times": _join_times(layout), "origin": int(create_origin_ids(1)[0])}
    )
    return _with_labels(graph, layout) if layout.node_set else graph


def select_node_set(graph: Graph, name: str | None) -> Graph:
    """Return the joined `graph` with `name`, or else its default, as the set of its targets."""
    layout: SetLayout = graph.sets
    name = name or layout.node_set or (len(layout.node_sets) == 1 and min(layout.node_sets)) or ""
    if name == layout.node_set:
        return graph
    if not name:
        raise ValueError(
            "The graph does not say which nodes to predict. Call `with_targets(..., node_set=)` "
            f"with one of {list(layout.node_sets)}."
        )
    checks.validate_choice("node_set", name, layout.node_sets)
    return _with_labels(graph, dataclasses.replace(layout, node_set=name))


def _with_labels(graph: Graph, layout: SetLayout) -> Graph:
    class_names = layout.node_sets[str(layout.node_set)].class_names
    fields = {"sets": layout, "node_labels": layout.join_labels(), "class_names": class_names}
    return graph._with_fields(fields)


def _join_times(layout: SetLayout) -> Array | None:
    """Return each edge's time: the latest of its own and its nodes', or else the earliest value."""
    timed: dict[str, list[Any]] = {}
    for name, edges in layout.edge_sets.items():
        ends = (edges.source, edges.senders), (edges.target, edges.receivers)
        parts: list[Any] = [
            x[rows] for key, rows in ends if (x := layout.node_sets[key].times) is not None
        ]
        if parts := parts + [edges.times] * (edges.times is not None):
            timed[name] = parts
    arrays = [array for parts in timed.values() for array in parts]
    if not arrays:
        return None
    if len({array.dtype.kind == "M" for array in arrays}) > 1:
        raise TypeError("The `times` of all sets must be dates, or all numbers. Received: both.")
    earliest = times.get_earliest(np.result_type(*arrays))
    parts = [
        functools.reduce(np.maximum, timed.get(name, ()), np.full(edges.count, earliest))
        for name, edges in layout.edge_sets.items()
    ]
    return freeze_array(np.concatenate(parts))


def is_timed(layout: SetLayout, name: str) -> bool:
    """Return whether the edges of the set `name` have times, of their own or from their nodes."""
    edges = layout.edge_sets[name]
    sets = edges, layout.node_sets[edges.source], layout.node_sets[edges.target]
    return any(x.times is not None for x in sets)


def merge_features(graph: Graph) -> Graph:
    """Return the joined `graph` as an ordinary one, with a block of columns per set."""
    layout: SetLayout = graph.sets

    def stack_blocks(sets: Mapping[str, Any], types: Any, rows: Any) -> tuple[Any, Any]:
        widths = [0 if x.features is None else x.features.shape[1] for x in sets.values()]
        matrix, names = np.zeros((len(rows), sum(widths)), np.float32), list[str]()
        for index, ((key, x), width) in enumerate(zip(sets.items(), widths, strict=True)):
            if width:
                mask = types == index
                matrix[mask, len(names) : len(names) + width] = x.features[rows[mask]]
                names += [f"{key}.{name}" for name in x.feature_names or range(width)]
        return (freeze_array(matrix), tuple(names)) if names else (None, None)

    nodes, names = stack_blocks(layout.node_sets, graph.node_categories, graph.node_set_rows)
    edges, edge_names = stack_blocks(layout.edge_sets, graph.edge_types, graph.edge_set_rows)
    ids = [(key, x) for key, items in layout.node_sets.items() for x in items.get_ids().tolist()]
    fields = {"nodes": graph.nodes + 1 if nodes is None else nodes, "feature_names": names}
    fields |= {"edges": edges, "edge_feature_names": edge_names, "edge_weights": get_weights(graph)}
    fields |= {"edge_type_names": tuple(layout.edge_sets), "edge_cache": {}, "read_options": {}}
    fields |= dict.fromkeys(("sets", "node_set_rows", "edge_set_rows"))
    return graph._with_fields(fields | {"node_ids": checks.validate_ids("ids", ids)})


def get_weights(graph: Graph) -> Array | None:
    """Return a weight per edge of `graph`, which may be joined: 1 in a set without weights."""
    if graph.sets is None:
        return graph.edge_weights
    weights = None
    for index, edges in enumerate(graph.sets.edge_sets.values()):
        if edges.weights is not None:
            weights = np.ones(graph.num_edges, np.float32) if weights is None else weights
            mask = graph.edge_types == index
            weights[mask] = edges.weights[np.asarray(graph.edge_set_rows)[mask]]
    return weights
