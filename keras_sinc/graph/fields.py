"""Field tables and array helpers shared by `Graph` and `GraphDataset`."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Labels = Array | dict[str, Array]
Level = Literal["node", "pair", "graph"]

LEVELS: tuple[Level, ...] = ("node", "pair", "graph")

# The kind of row along the first axis of each field.
ROW_KINDS = MappingProxyType(
    {
        "nodes": "node",
        "node_categories": "node",
        "embedding_rows": "node",
        "node_set_rows": "node",
        "node_labels": "node",
        "senders": "edge",
        "receivers": "edge",
        "edges": "edge",
        "edge_weights": "edge",
        "edge_types": "edge",
        "edge_times": "edge",
        "edge_ages": "edge",
        "edge_set_rows": "edge",
        "graph_features": "graph",
        "graph_label": "graph",
        "targets": "target",
        "target_weights": "target",
        "target_times": "target",
        "pairs": "pair",
        "pair_labels": "pair",
        "pair_weights": "pair",
        "pair_times": "pair",
        "pair_hides_edges": "pair",
        "pair_history": "pair",
    }
)

# Column and class vocabularies. A model stores them, and `like=` encodes new data with them.
NAME_FIELDS = ("feature_names", "edge_feature_names", "edge_type_names", "class_names")

# The label field of each prediction level.
LABEL_FIELDS = MappingProxyType(
    {"node": "node_labels", "pair": "pair_labels", "graph": "graph_label"}
)

_INT32_FIELDS = {"senders", "receivers", "graph_sizes", "pairs", "node_categories", "edge_types"}
_INT32_FIELDS |= {"embedding_rows"}


def join_key(set_name: str, field: str) -> str:
    """Return the model input of a set's `field`, such as "writes.senders". A set may be unnamed."""
    return f"{set_name}.{field}" if set_name else field


def split_key(key: str) -> tuple[str, str]:
    """Invert `join_key`."""
    set_name, _, field = key.rpartition(".")
    return set_name, field


def get_dtype(field: str) -> str:
    """Return the dtype of `field` as a model input."""
    return "int32" if split_key(field)[1] in _INT32_FIELDS else "float32"


def map_field(function: Callable[[Array], Any], field: Labels) -> Any:
    """Apply `function` to an array, or to each array in a dict of labels."""
    if isinstance(field, dict):
        return {name: function(array) for name, array in field.items()}
    return function(field)


def gather_rows(field: Labels, rows: Any) -> Any:
    """Return `array[rows]` for an array, or for each array in a dict of labels."""
    return map_field(lambda array: array[rows], field)


def get_arrays(field: Labels) -> list[Array]:
    """Return `[field]` for an array, or the arrays in a dict of labels."""
    return list(field.values()) if isinstance(field, dict) else [field]


def freeze_array(array: Array) -> Array:
    """Mark `array` as read-only in place, and return it."""
    array.flags.writeable = False
    return array


def is_labelled(labels: Labels) -> Array:
    """Return a mask of the rows with at least one label that is not NaN."""
    masks = [~np.isnan(a).all(axis=tuple(range(1, a.ndim))) for a in get_arrays(labels)]
    return np.asarray(np.any(masks, axis=0))


def encode_unordered_pairs(first: Array, second: Array) -> Array:
    """Return an int64 code per pair of int32 indices: `2**32 * minimum + maximum`."""
    return np.asarray(np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second))


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Concatenate `arange(start, start + length)` over `starts` and `lengths`."""
    offsets = starts - (np.cumsum(lengths) - lengths)
    indices: Array = np.repeat(offsets, lengths)
    indices += np.arange(len(indices))
    return indices
