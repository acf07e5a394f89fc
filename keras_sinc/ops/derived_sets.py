"""Node sets and edge sets that a layer creates, as in pooling and rewiring."""

import keras
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch import context
from keras_sinc.batch.types import EDGE_FIELDS, GraphDict, Tensor
from keras_sinc.ops import summation
from keras_sinc.ops.edge_lookup import check_row_count, is_eager_and_unpadded
from keras_sinc.ops.segments import check_is_not_sample


def derive_node_set(
    x: Tensor, graph: GraphDict, graph_indices: Tensor, mask: Tensor = None
) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    """Declare the rows of `x` as new nodes, so that later layers know their graphs and padding.

    Args:
        x: A tensor `(rows, ...)`.
        graph: The dict that the layer was called with.
        graph_indices: Each row's graph in the batch, as from `get_graph_indices`, or -1.
        mask: A boolean per row. Rows that are `False`, or of graph -1, become padding.

    Returns:
        The rows of `x` sorted by graph, which padding may follow; their graph dict, which has no
        edges until `derive_edge_set`; and each input row's new index, or -1.

    Example:
        >>> x, graph = keras.ops.ones((6, 2)), {"graph_sizes": np.array([4, 2])}
        >>> graph_indices = ks.ops.get_graph_indices(x, graph)
        >>> x, graph, _ = ks.ops.derive_node_set(x[::2], graph, graph_indices[::2])
        >>> keras.ops.convert_to_numpy(graph["graph_sizes"]).tolist()
        [2, 1]
    """
    check_is_not_sample("`derive_node_set`")
    x, ids = ops.convert_to_tensor(x), ops.cast(graph_indices, "int32")
    check_row_count("`graph_indices`", ids.shape[0], "row of `x`", x)
    graph_count = ops.shape(graph["graph_sizes"])[0] if "graph_sizes" in graph else 1
    mask = _combine_masks(ids >= 0, mask)
    ids = ops.where(mask, ids, graph_count)
    sizes = backend.segment_reduce(ops.ones_like(ids), ids, graph_count + 1, "sum")[:-1]
    order = ops.cast(ops.argsort(ids), "int32")
    new_indices = ops.where(mask, ops.cast(ops.argsort(order), "int32"), -1)
    rows, _ = _register_rows(ops.take(mask, order), min_rows=1)
    x = summation.gather_rows(x, ops.take(order, rows))
    no_edges = ops.zeros((0,), "int32")
    _declare_receivers(no_edges)
    fields = {"nodes": x, "graph_sizes": sizes, "senders": no_edges, "receivers": no_edges}
    return x, fields | {k: graph[k] for k in ["graph_features"] if k in graph}, new_indices


def derive_edge_set(
    graph: GraphDict, senders: Tensor, receivers: Tensor, mask: Tensor = None, **fields: Tensor
) -> dict[str, Tensor]:
    """Return `graph` with other edges, whose padding later layers know.

    Args:
        graph: The dict of the nodes that the edges join.
        senders: A tensor `(edges,)` of node indices, or -1.
        receivers: Likewise.
        mask: A boolean per edge. Edges that are `False`, or have an endpoint -1, become padding.
        **fields: The new `edges`, `edge_weights` or `edge_types`, with a row per edge.

    Returns:
        A graph dict. Its edges keep their order, but their number may include padding.

    Example:
        >>> graph = ks.ops.derive_edge_set({}, [0, 1], [1, 2], mask=[False, True])
        >>> keras.ops.convert_to_numpy(ks.ops.in_degrees(np.ones((3, 1)), graph)).tolist()
        [0, 0, 1]
    """
    if not set(fields) <= set(EDGE_FIELDS):
        raise TypeError(f"`fields` must be among {EDGE_FIELDS}. Received: {sorted(fields)}.")
    senders, receivers = ops.cast(senders, "int32"), ops.cast(receivers, "int32")
    fields = {name: ops.convert_to_tensor(x) for name, x in fields.items() if x is not None}
    for name, values in {"receivers": receivers, **fields}.items():
        check_row_count(f"`{name}`", values.shape[0], "entry of `senders`", senders)
    rows, mask = _register_rows(_combine_masks(ops.minimum(senders, receivers) >= 0, mask))

    def gather_field(x: Tensor) -> Tensor:  # the added row serves an empty edge set
        return summation.gather_rows(ops.pad(x, [(0, 1)] + [(0, 0)] * (len(x.shape) - 1)), rows)

    result = {name: x for name, x in graph.items() if name not in EDGE_FIELDS}
    result |= {name: gather_field(x) for name, x in fields.items()}
    for name, x in (("senders", senders), ("receivers", receivers)):
        result[name] = ops.where(mask, gather_field(x), -1)
    _declare_receivers(result["receivers"])
    return result


def _declare_receivers(receivers: Tensor) -> None:
    if (active := context.get_context()) is not None:
        active.derived_receivers.append(receivers)


def _combine_masks(is_real: Tensor, mask: Tensor) -> Tensor:
    if mask is None:
        return is_real
    mask = ops.convert_to_tensor(mask)
    if len(mask.shape) != 1 or keras.backend.standardize_dtype(mask.dtype) != "bool":
        raise ValueError(f"`mask` must be a boolean vector. Received: {mask.dtype}, {mask.shape}.")
    check_row_count("`mask`", mask.shape[0], "row of the new set", is_real)
    return ops.logical_and(is_real, mask)


def _register_rows(mask: Tensor, min_rows: int = 0) -> tuple[Tensor, Tensor]:
    """Return the input row for each row of a new set, and its mask. Padding repeats row 0."""
    # Eagerly, shapes may depend on values. Only an empty node set keeps its padding.
    if is_eager_and_unpadded(mask) and ops.convert_to_numpy(mask).sum() >= min_rows:
        rows = ops.convert_to_tensor(ops.convert_to_numpy(mask).nonzero()[0], "int32")
        return rows, ops.ones_like(rows, "bool")
    if (active := context.get_context()) is not None:
        mask = active.add_derived_set(mask)
    return ops.where(mask, ops.arange(ops.shape(mask)[0], dtype="int32"), 0), mask
