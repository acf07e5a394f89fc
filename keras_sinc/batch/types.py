"""Type aliases and field names for batches."""

from collections.abc import Iterable, Mapping
from typing import Any

from keras_sinc.graph.fields import split_key

Tensor = Any  # the backends share no tensor type
GraphDict = Mapping[str, Tensor]  # the `graph` argument of a layer, keyed by `MODEL_FIELDS`
EncodedBatch = dict[str, Tensor]  # a `GraphDict`, or a padded batch as `codec.py` encodes it
BatchLabels = Tensor | dict[str, Tensor]

# `(x,)`, `(x, labels)` or `(x, labels, weights)`. A NaN label marks a row that does not count.
Batch = tuple[EncodedBatch, *tuple[BatchLabels, ...]]

NODE_FIELDS = ("nodes", "node_categories", "embedding_rows")
EDGE_FIELDS = ("edges", "edge_weights", "edge_types", "edge_ages")
MODEL_FIELDS = (
    *NODE_FIELDS,
    "senders",
    "receivers",
    "graph_sizes",
    *EDGE_FIELDS,
    "graph_features",
    "pairs",
    "pair_history",
)


def list_model_keys(x: Iterable[str]) -> list[str]:
    """Return the keys of `x` that are `MODEL_FIELDS`, of the graph or of one of its sets."""
    parts = [(key, *split_key(key)) for key in x]
    ranks = {key: (name, MODEL_FIELDS.index(f)) for key, name, f in parts if f in MODEL_FIELDS}
    return sorted(ranks, key=ranks.__getitem__)


def select_prefix(x: Mapping[str, Any], set_name: str) -> dict[str, Any]:
    """Return the entries of `x` that belong to one set, without their prefix."""
    return {split_key(key)[1]: x[key] for key in x if split_key(key)[0] == set_name}
