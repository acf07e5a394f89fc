"""Detection of label leakage through an edge column that a reader used as an input."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from keras_sinc.graph.fields import Array, get_arrays

if TYPE_CHECKING:
    from keras_sinc.graph.graph import Graph

_MIN_CLASS_SIZE = 10  # makes a perfect separation by chance unlikely
_MAX_CARDINALITY = 21  # the most distinct values of a discrete column, such as a rating


def check_no_label_copy(graph: "Graph") -> None:
    """Raise `ValueError` if an input column of the pairs' visible edges determines their labels."""
    options = graph.read_options
    candidates = {*options.get("inferred_edge_inputs", ()), *options.get("edge_label", ())}
    fields = {options.get("weight"): graph.edge_weights, options.get("edge_type"): graph.edge_types}
    for index, name in enumerate(graph.edge_feature_names or ()):
        fields[name] = np.asarray(graph.edges)[:, index]
    columns = {str(n): c for n, c in fields.items() if n in candidates and c is not None}
    if not columns or not graph.num_edges or graph.pair_labels is None:
        return
    edges, is_visible = _find_pair_edges(graph)
    for array in get_arrays(graph.pair_labels):
        for labels in array.reshape(len(array), -1).T:
            rows = is_visible & ~np.isnan(labels)
            if names := _find_copies({n: c[edges[rows]] for n, c in columns.items()}, labels[rows]):
                raise ValueError(
                    f"The edge column {names[0]!r} determines `labels`, and would leak them "
                    "through each pair's edge. Read it with `edge_label=`, omit it from "
                    "`edge_features=`, or use pair times no later than their edges. If it is a "
                    "valid input, name it in `edge_features=`, `weight=` or `edge_type=`."
                )


def _find_pair_edges(graph: "Graph") -> tuple[Array, Array]:
    """Return the index of each pair's latest edge, and whether it is visible to the pair."""
    codes = graph._encode_pairs(*np.asarray(graph.pairs).T)
    edge_codes, times = graph._encode_pairs(graph.senders, graph.receivers), graph.edge_times
    edges = np.arange(len(codes))  # correct if the pairs are the leading edges, in order
    if not np.array_equal(codes, edge_codes[: len(codes)]):
        order = np.lexsort([edge_codes] if times is None else [times, edge_codes])
        edges = order[np.searchsorted(edge_codes[order], codes, "right") - 1]
    is_visible = edge_codes[edges] == codes
    return edges, is_visible if times is None else is_visible & (times[edges] < graph.pair_times)


def _find_copies(columns: Mapping[str, Array], labels: Array) -> list[str]:
    """Return the discrete columns that separate each class, or those monotonic in the labels."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(labels) < 2 * _MIN_CLASS_SIZE:
        return []
    if len(classes) * _MIN_CLASS_SIZE > len(labels):
        order = np.argsort(labels)
        increases = np.diff(labels[order]) > 0
        if increases.sum() < _MIN_CLASS_SIZE:
            return []
        deltas = {name: np.diff(column[order])[increases] for name, column in columns.items()}
        return [name for name, delta in deltas.items() if (delta > 0).all() or (delta < 0).all()]
    # A threshold on a continuous column may be the task; on a discrete one, it encodes the label.
    columns = {name: c for name, c in columns.items() if len(np.unique(c)) <= _MAX_CARDINALITY}
    frequent_classes, names = classes[counts >= _MIN_CLASS_SIZE], []
    for value in frequent_classes if len(frequent_classes) > 1 else ():
        is_member = labels == value
        separating = [name for name in columns if _is_separable(columns[name], is_member)]
        if not separating:
            return []
        names += separating
    return names


def _is_separable(column: Array, is_member: Array) -> bool:
    members, others = column[is_member], column[~is_member]
    return not ((others >= members.min()) & (others <= members.max())).any()
