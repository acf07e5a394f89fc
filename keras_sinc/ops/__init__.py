"""Reductions over neighbours and over graphs. Layers say what to compute; these decide how."""

from keras_sinc.ops.adjacency import ByType, in_degrees, pair_ends, select_set
from keras_sinc.ops.derived_sets import derive_edge_set, derive_node_set
from keras_sinc.ops.neighbors import aggregate, aggregate_messages
from keras_sinc.ops.segments import (
    get_graph_indices,
    get_mask,
    graph_sizes_by_node,
    readout,
    to_nodes,
)
from keras_sinc.ops.short_axes import matmul_rows, sum_last
from keras_sinc.ops.softmax import attend

__all__ = [
    "ByType",
    "aggregate",
    "aggregate_messages",
    "attend",
    "derive_edge_set",
    "derive_node_set",
    "get_graph_indices",
    "get_mask",
    "graph_sizes_by_node",
    "in_degrees",
    "matmul_rows",
    "pair_ends",
    "readout",
    "select_set",
    "sum_last",
    "to_nodes",
]
