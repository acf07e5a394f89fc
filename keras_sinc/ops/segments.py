"""Reductions over each graph's nodes, and the masks of a batch's sets."""

from keras import ops

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import IDENTITY, expand_to_rank, upcast_to_float32
from keras_sinc.batch import codec, context
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.graph.fields import LEVELS, Level
from keras_sinc.ops import summation
from keras_sinc.ops.edge_lookup import check_row_count, is_eager_and_unpadded

READOUTS = ("sum", "mean", "max")


def readout(x: Tensor, graph: GraphDict, aggregator: str = "sum") -> Tensor:
    """Reduce each graph's nodes to one row.

    Args:
        x: A tensor `(nodes, ...)`.
        graph: A dict whose `graph_sizes` counts each graph's nodes. Without that key, all nodes
            are one graph.
        aggregator: `"sum"`, `"mean"` or `"max"`.

    Returns:
        A tensor `(graphs, ...)`.

    Example:
        >>> total = ks.ops.readout(keras.ops.ones((3, 1)), {"graph_sizes": np.array([2, 1])})
        >>> keras.ops.convert_to_numpy(total).tolist()
        [[2.0], [1.0]]
    """
    checks.validate_choice("aggregator", aggregator, READOUTS)
    check_is_not_sample("A readout or a per-graph normalisation", '`normalization="layer"`, or ')
    x = ops.convert_to_tensor(x)
    sizes, segment_ids = get_segments(x, graph)
    reduction = "max" if aggregator == "max" else "sum"
    values = backend.fill_rows(upcast_to_float32(x), segment_ids < 0, IDENTITY[reduction])
    segments = ops.maximum(segment_ids, 0), ops.shape(sizes)[0]
    if aggregator == "max":
        total = backend.segment_reduce(values, *segments, "max")
    else:
        total = summation.segment_sum(values, *segments, is_sorted=True)
    if aggregator == "mean":
        total = total / expand_to_rank(ops.cast(ops.maximum(sizes, 1), total.dtype), total)
    return ops.cast(ops.where(expand_to_rank(sizes > 0, total), total, 0.0), x.dtype)


def graph_sizes_by_node(x: Tensor, graph: GraphDict) -> Tensor:
    """Return for each node the node count of its graph.

    Args:
        x: A tensor `(nodes, ...)`.
        graph: As in `readout`.

    Returns:
        An int32 tensor `(nodes,)`.

    Example:
        >>> sizes = ks.ops.graph_sizes_by_node(np.ones((3, 1)), {"graph_sizes": np.array([2, 1])})
        >>> keras.ops.convert_to_numpy(sizes).tolist()
        [2, 2, 1]
    """
    sizes, segment_ids = get_segments(x, graph)
    return ops.take(sizes, ops.maximum(segment_ids, 0))


def get_graph_indices(x: Tensor, graph: GraphDict) -> Tensor:
    """Return for each node the index of its graph in the batch.

    Args:
        x: A tensor `(nodes, ...)`.
        graph: As in `readout`.

    Returns:
        An int32 tensor `(nodes,)`, which is -1 in padding.

    Example:
        >>> indices = ks.ops.get_graph_indices(np.ones((3, 1)), {"graph_sizes": np.array([2, 1])})
        >>> keras.ops.convert_to_numpy(indices).tolist()
        [0, 0, 1]
    """
    return get_segments(x, graph)[1]


def to_nodes(values: Tensor, x: Tensor, graph: GraphDict) -> Tensor:
    """Broadcast each graph's row of `values` to its nodes.

    Args:
        values: A tensor `(graphs, ...)`.
        x: A tensor with a row per node.
        graph: As in `readout`.

    Returns:
        A tensor `(nodes, ...)`.

    Example:
        >>> graph = {"graph_sizes": np.array([2, 1])}
        >>> rows = ks.ops.to_nodes(np.array([7, 9]), np.ones((3, 1)), graph)
        >>> keras.ops.convert_to_numpy(rows).tolist()
        [7, 7, 9]
    """
    sizes, segment_ids = get_segments(x, graph)
    check_row_count("`values`", values.shape[0], "entry of `graph_sizes`", sizes)
    return summation.gather_rows(ops.convert_to_tensor(values), ops.maximum(segment_ids, 0), True)


def get_mask(graph: GraphDict, level: Level = "node") -> Tensor:
    """Return which rows of a level are real.

    Args:
        graph: The dict that a layer's or a model's `call` gets, or the `x` of `compute_loss`,
            `compute_metrics` or `train_step`.
        level: `"node"`, `"pair"` or `"graph"`.

    Returns:
        A boolean per row, which is `False` in padding. Under a `NeighborLoader`, it is also
        `False` for the nodes that are not targets.

    Example:
        >>> x = ks.data.GraphLoader(ks.Graph(np.ones((3, 1)), [0], [1]), batch_size=1)[0][0]
        >>> mask = ks.ops.get_mask(x)
        >>> len(mask), int(mask.sum())
        (32, 3)
    """
    batch, sizes = context.get_batch(), graph.get("graph_sizes")
    row_sets = codec.decode_row_sets(graph) or (batch.row_sets if batch else {})
    is_derived = sizes is not None and not codec.is_padded(graph) and not _has_batch_nodes(graph)
    if checks.validate_choice("level", level, LEVELS) == "node" and is_derived:
        return ops.arange(ops.shape(graph["nodes"])[0], dtype="int32") < ops.sum(sizes)
    if level in row_sets:
        return row_sets[level].mask
    rows = sizes if level == "graph" else graph[f"{level}s"]
    return ops.ones((1 if rows is None else ops.shape(rows)[0],), "bool")


def check_is_not_sample(operation: str, alternative: str = "") -> None:
    """Raise under a `NeighborLoader`, for an `operation` on all of a graph's nodes."""
    if (batch := context.get_batch()) is not None and batch.is_sample:
        raise ValueError(
            f"{operation} needs all of a graph's nodes, and `NeighborLoader` samples only some. "
            f"Use {alternative}whole graphs."
        )


def _has_batch_nodes(graph: GraphDict) -> bool:
    batch = context.get_batch()
    if batch is None or batch.node_masks:  # each set of a heterogeneous batch has its own sizes
        return False
    return batch.is_sample or graph.get("graph_sizes") is batch.fields["graph_sizes"]


def get_segments(x: Tensor, graph: GraphDict) -> tuple[Tensor, Tensor]:
    """Return each graph's node count, and each node's graph, which is -1 in padding."""
    codec.check_is_plain(graph)
    batch, count = context.get_batch(), ops.shape(x)[0]
    if batch is not None and _has_batch_nodes(graph):
        segment_ids = batch.row_sets["node"].graph_indices
        segment_ids = segment_ids[:count] if batch.hops else segment_ids
        check_row_count("`x`", count, "node", segment_ids)
        return batch.fields["graph_sizes"], segment_ids
    if graph.get("graph_sizes") is None:
        if batch is not None:
            raise ValueError(
                "`graph` lacks `graph_sizes`, so this batch's graphs would be taken for one. "
                "Pass the layer the whole dict."
            )
        return ops.full((1,), count, "int32"), ops.zeros((count,), "int32")
    sizes = ops.cast(graph["graph_sizes"], "int32")
    if is_eager_and_unpadded(sizes):
        total = checks.validate_indices("graph_sizes", ops.convert_to_numpy(sizes)).sum()
        is_empty_set = not total and (active := context.get_context()) and active.derived_masks
        if total != int(count) and not is_empty_set:
            raise ValueError(f"`graph_sizes` adds up to {total}, but there are {count} nodes.")
    ends = ops.cast(ops.minimum(ops.cumsum(sizes), count), "int32")
    boundaries = backend.segment_reduce(ops.ones_like(ends), ends, count + 1, "sum")
    segment_ids = ops.cast(ops.cumsum(boundaries)[:-1], "int32")
    return sizes, ops.where(segment_ids < ops.shape(sizes)[0], segment_ids, -1)
