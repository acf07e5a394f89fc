"""Selection of the sender and receiver columns, and validation of their shared id space."""

from collections.abc import Collection
from typing import Any

import numpy as np

from keras_sinc.io.tabular import cells, column_names
from keras_sinc.io.tabular.table import Column, Table, is_index_column

_MIN_COUNT = 5  # the expected count from which a pattern's absence is significant


def find_end_columns(
    edges: Table, source: str | None, target: str | None, reserved: Collection[str]
) -> list[str]:
    """Return the names of the sender and receiver columns.

    Args:
        edges: The edge table.
        source: The user's sender column, if any.
        target: The user's receiver column, if any.
        reserved: Columns that have another role.
    """
    ends = [
        None if name is None else edges.require_column(argument, name)
        for argument, name in (("source", source), ("target", target))
    ]
    for pair in column_names.find_end_pairs(edges.names):
        is_match = all(end in (None, name) for end, name in zip(ends, pair, strict=True))
        if is_match and not cells.has_dates(edges.frame[pair[0]]):
            return pair
    others = [name for name in edges.names if name not in ends and not is_index_column(name)]
    for is_excluded in (reserved.__contains__, column_names.is_edge_id, column_names.is_time):
        remaining = [name for name in others if not is_excluded(name)]
        others = remaining if len(remaining) >= ends.count(None) else others
    names = [name or (others.pop(0) if others else "") for name in ends]
    if not all(names) or names[0] == names[1]:
        raise ValueError(
            f"{edges.source} needs a sender and a receiver column. Received: {edges.names[:20]}."
        )
    return names[::-1] if not any(ends) and column_names.is_reversed(*names) else names


def check_end_columns(edges: Table, ends: list[str], explicit: bool, node_ids: Column) -> None:
    """Raise if `ends` have colliding ids of two entity types, or may not be the endpoints.

    Args:
        edges: The edge table, with its ids converted to their final dtype.
        ends: The result of `find_end_columns`.
        explicit: Whether the user named the columns.
        node_ids: The ids in the node table, or `None`.
    """
    is_unnamed = all(map(column_names.is_positional, ends))
    same_kind = None if is_unnamed else column_names.is_same_kind(*ends)
    same_kind = False if edges.is_bipartite else same_kind
    if same_kind or not len(edges):
        return
    first, second = (edges.frame[name] for name in ends)
    first_ids, second_ids = _get_unique_ids(first), _get_unique_ids(second)
    shared_ids = first_ids.intersection(second_ids)
    is_numeric = all(cells.infer_kind(column) == "number" for column in (first, second))
    if len(shared_ids) and same_kind is None and is_numeric:
        are_entity_ids = not explicit and all(map(column_names.is_entity_id, ends))
        is_suspect = are_entity_ids or _have_different_ranges(first_ids, second_ids)
        same_kind = False if is_suspect and not _lacks_random_patterns(first, second) else None
    if len(shared_ids) and same_kind is False:
        raise ValueError(
            f"In {edges.source}, {ends[0]!r} and {ends[1]!r} appear to be ids of two entity types, "
            "which would be merged because a `Graph` has one node set. Prefix each column's ids "
            "and name the two columns, or pass `shared_ids=True` if equal ids are the same node. "
            "If the endpoints are other columns, pass `source=` and `target=`. Received: the id "
            f"{shared_ids.tolist()[0]!r} in both columns."
        )

    others = [name for name in edges.names if name not in ends and not is_index_column(name)]
    others = [name for name in others if not column_names.is_edge_id(name)]
    if explicit or not others or ends in column_names.find_end_pairs(edges.names):
        return
    overlap = _compute_overlap(first_ids, second_ids)
    columns = [edges[name] for name in others[:2]]
    other_ids = [_get_unique_ids(c) for c in columns if cells.infer_kind(c) != "vector"]
    other_overlap = max((_compute_overlap(second_ids, ids) for ids in other_ids), default=0)
    are_node_ids = not is_numeric and node_ids is not None and first_ids.isin(node_ids).all()
    if is_unnamed or (are_node_ids and second_ids.isin(node_ids).all()):
        # In (head, relation, tail) triples, the third column contains the receivers.
        is_triple = any(_compute_overlap(first_ids, ids) > overlap for ids in other_ids)
        is_confident = (is_numeric or not is_triple) and (overlap >= 0.25 or other_overlap < 0.5)
    else:  # a first column without duplicates may be a row index
        is_confident = overlap >= 0.25 and (other_overlap <= overlap or not first.is_unique)
    if not is_confident:
        raise ValueError(
            f"In {edges.source}, {ends[0]!r} and {ends[1]!r} share too few ids to be inferred as "
            "the endpoints. Pass `source=` and `target=`. Received: the columns "
            f"{edges.names[:20]}."
        )


def _get_unique_ids(column: Column) -> Any:
    import pandas as pd

    return pd.Index(np.asarray(column.dropna().unique()), tupleize_cols=False)


def _compute_overlap(first_ids: Any, second_ids: Any) -> float:
    """Return the size of the intersection as a fraction of the larger id set."""
    return len(first_ids.intersection(second_ids)) / max(len(first_ids), len(second_ids), 1)


def _have_different_ranges(first_ids: Any, second_ids: Any) -> bool:
    """Return whether many ids of one column exceed all those of the other."""
    lower, upper = sorted((first_ids, second_ids), key=lambda ids: ids.max())
    return bool((upper > lower.max()).sum() >= max(cells.LOW_CARDINALITY, len(upper) / 4))


def _lacks_random_patterns(first: Column, second: Column) -> bool:
    """Return whether self-loops or one id order are too rare for independent id spaces."""
    senders, receivers = first.to_numpy(), second.to_numpy()
    sorted_senders, sorted_receivers = np.sort(senders), np.sort(receivers)
    less_count = np.searchsorted(sorted_receivers, sorted_senders, "left").mean()
    at_most_count = np.searchsorted(sorted_receivers, sorted_senders, "right").mean()
    patterns = (
        (senders == receivers, at_most_count - less_count),
        (senders > receivers, less_count),
        (senders < receivers, len(senders) - at_most_count),
    )
    return any(mask.sum() <= count / 10 and count >= _MIN_COUNT for mask, count in patterns)
