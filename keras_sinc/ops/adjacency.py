"""An edge set together with the edge fields of a layer's `graph`, as operands of messages."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_sinc.backend.tensors import expand_to_rank, scale_rows, upcast_to_float32
from keras_sinc.batch import codec, context
from keras_sinc.batch.graph_batch import BatchedEdgeSet
from keras_sinc.batch.types import GraphDict, Tensor, select_prefix
from keras_sinc.ops import grouped_matmul, summation
from keras_sinc.ops.edge_lookup import check_row_count, get_edge_set, get_indices
from keras_sinc.ops.operands import SENDER, SLOT, Operand

_GATES: ContextVar[Any] = ContextVar("keras_sinc_gates", default=None)


@contextlib.contextmanager
def gate_edges(gates: Mapping[str, Tensor]) -> Iterator[None]:
    """Multiply the message in each slot of the running batch by its entry of `gates`, by set."""
    token = _GATES.set(gates)
    try:
        yield
    finally:
        _GATES.reset(token)


class ByType(NamedTuple):
    """Sender features with one row per edge type, of which each edge reads that of its own type.

    Args:
        values: A tensor `(senders, types, ...)`.
        loops: A tensor `(senders, ...)` that added self-loops read.
        kernel: A tensor `(features, types, units)`. With it, `values` is `(senders, features)`, and
            an edge reads its product with the matrix of its type. With many types, only the
            products that edges read are computed.

    Example:
        >>> graph = {"senders": np.array([0]), "receivers": np.array([0])}
        >>> x = ks.ops.ByType(np.array([[[10.0], [20.0]]], "float32"))
        >>> float(ks.ops.aggregate(x, graph | {"edge_types": np.array([1])})[0, 0])
        20.0
    """

    values: Tensor
    loops: Tensor = None
    kernel: Tensor = None


class Adjacency(NamedTuple):
    """An edge set, and the `graph` that holds its features, weights and types."""

    edge_set: BatchedEdgeSet
    graph: GraphDict

    def get_degrees(self, outgoing: bool = False) -> Tensor:
        """Return the receivers' in-degrees or the senders' out-degrees, in the full graph."""
        degrees = self.edge_set.full_degrees or self.edge_set
        return degrees.out_degrees if outgoing else degrees.in_degrees

    def fill_edgeless(self, values: Tensor, fill: Tensor = 0.0) -> Tensor:
        """Return `values`, with `fill` for the receivers that have none of these edges."""
        return ops.where(expand_to_rank(self.edge_set.in_degrees > 0, values), values, fill)

    def extrapolate_sums(self, sums: Tensor) -> Tensor:
        """Return estimates of sums over all incoming edges, from `sums` over the sampled ones."""
        if self.edge_set.full_degrees is None:
            return sums
        degrees = self.get_degrees(), self.edge_set.in_degrees
        full, sampled = (ops.cast(ops.maximum(x, 1), "float32") for x in degrees)
        return scale_rows(sums, full / sampled)

    def get_loop_rows(self, x: Tensor) -> Tensor:
        """Return the sender rows of `x` that are the receivers: in a sample, the leading ones."""
        edges = self.edge_set
        x = x if edges.full_degrees is None else x[: ops.shape(edges.in_degrees)[0]]
        check_row_count("With `self_loops`, `sender`", x.shape[0], "receiver", edges.in_degrees)
        return x

    def to_slots(self, name: str, values: Tensor) -> Tensor:
        """Return a row per slot from the field `name`, which has a row per edge of `graph`."""
        values = ops.convert_to_tensor(values)
        senders = ops.convert_to_tensor(self.graph["senders"])
        check_row_count(f"`{name}`", values.shape[0], "entry of `senders`", senders)
        if self.edge_set.by_receiver.width > 1:
            return values
        return ops.pad(values, [(0, 1)] + [(0, 0)] * (len(values.shape) - 1))

    def to_edges(self, values: Tensor) -> Tensor:
        """Return a row per edge of `graph` from a row per slot, with zeros in padding."""
        values = ops.where(expand_to_rank(self.edge_set.mask, values), values, 0.0)
        return values if self.edge_set.by_receiver.width > 1 else values[:-1]

    def make_slot_operand(self, values: Tensor, is_constant: bool = False) -> Operand:
        """Return an operand for `values`, which has a row per slot."""
        rows = ops.arange(ops.shape(values)[0], dtype="int32")
        shape = ops.shape(self.edge_set.by_receiver.neighbors)
        return Operand(values, SLOT, is_constant, ops.reshape(rows, shape))

    def make_sender_operand(self, x: Tensor | ByType) -> Operand:
        """Return an operand that each edge reads at its sender."""
        table = ops.convert_to_tensor(x.values if isinstance(x, ByType) else x)
        check_row_count("`sender`", table.shape[0], "sender", self.edge_set.out_degrees)
        if not isinstance(x, ByType):
            return Operand(table, SENDER)
        type_count = (table if x.kernel is None else x.kernel).shape[1]
        types = self.to_slots("edge_types", get_indices(self.graph, "edge_types", type_count))
        shape = ops.shape(self.edge_set.by_receiver.neighbors)
        senders = ops.maximum(self.edge_set.senders, 0)
        if x.kernel is not None:
            if grouped_matmul.is_faster(table.shape[0], senders.shape[0], type_count):
                table, rows = grouped_matmul.project_rows(table, x.kernel, senders, types)
                return Operand(table, SLOT, rows=ops.reshape(rows, shape))
            table = ops.matmul(table, ops.reshape(x.kernel, (x.kernel.shape[0], -1)))
            table = ops.reshape(table, (-1, *x.kernel.shape[1:]))
        rows = ops.reshape(senders * type_count + types, shape)
        table = ops.reshape(table, (-1, *table.shape[2:]))
        return Operand(table, SLOT, rows=rows, has_repeats=True)

    def get_gates(self) -> Operand | None:
        """Return the factors of `gate_edges`, if these are the running batch's own edges."""
        gates, batch = _GATES.get(), context.get_batch()
        for name, edges in batch.edge_sets.items() if gates and batch else ():
            if self.graph["receivers"] is edges.receivers:
                return self.make_slot_operand(gates[name])
        return None

    def get_weights(self) -> Tensor:
        """Return each slot's edge weight, 0 in padding, or `None` if `graph` has no weights."""
        if self.graph.get("edge_weights") is None:
            return None
        weights = upcast_to_float32(self.to_slots("edge_weights", self.graph["edge_weights"]))
        if tuple(weights.shape[1:]) not in ((), (1,)):
            raise ValueError(
                f"`edge_weights` must have one number per edge. Received: {weights.shape[1:]}."
            )
        return ops.where(self.edge_set.mask, ops.ravel(weights), 0.0)

    def compute_strengths(self, weights: Tensor, outgoing: bool) -> Tensor:
        """Return each node's sum of absolute `weights`, over its incoming or outgoing edges."""
        edges, tiles, weights = self.edge_set, self.edge_set.by_receiver, ops.abs(weights)
        if not outgoing:
            sums, owners = ops.sum(ops.reshape(weights, (-1, tiles.width)), 1), tiles.owners
            sums = summation.segment_sum(
                sums, ops.ravel(owners), tiles.owner_count, tiles.width > 1
            )
            return self.extrapolate_sums(sums)
        if edges.full_degrees is None:
            senders, count = ops.maximum(edges.senders, 0), ops.shape(edges.out_degrees)[0]
            return summation.segment_sum(weights, senders, count, is_sorted=False)
        if self.graph["edge_weights"] is not edges.weights:
            raise ValueError(
                'The aggregator "sym" needs the weights of edges outside the sample, so under '
                "`NeighborLoader` it takes only the graph's own `edge_weights`."
            )
        return edges.full_degrees.out_strengths


def is_bipartite(x: Any) -> bool:
    """Return whether `x` is a pair `(sender_x, receiver_x)`, and not the rows of one node set."""
    is_pair = isinstance(x, tuple | list) and not isinstance(x, ByType) and len(x) == 2
    return is_pair and len(getattr(x[1], "shape", ())) > 1


def split_inputs(x: Any) -> tuple[Any, Any]:
    """Return `(sender_x, receiver_x)`, which are both `x` for one node set."""
    return (x[0], x[1]) if is_bipartite(x) else (x, x)


def get_first_tensor(*structures: Any) -> Tensor:
    """Return the first tensor in nested `structures`."""
    if ops.is_tensor(structures[0]):
        return structures[0]
    leaves = keras.tree.flatten(structures)
    return ops.convert_to_tensor(next(leaf for leaf in leaves if leaf is not None))


def get_adjacency(graph: GraphDict, sender: Any, receiver: Any) -> Adjacency:
    """Return the edges of `graph` between the rows of two structures, of which one may be empty."""
    tensors = get_first_tensor(sender, receiver), get_first_tensor(receiver, sender)
    return Adjacency(get_edge_set(graph, *(ops.shape(x)[0] for x in tensors)), graph)


def check_no_edge_weights(graph: GraphDict, consumer: str) -> None:
    """Raise if `graph` has edge weights, which have no meaning in `consumer`."""
    if graph.get("edge_weights") is not None:
        raise ValueError(
            f"The graph has `edge_weights`, which have no meaning in {consumer}. Drop them with "
            "`graph.replace(edge_weights=None)`, or make them a column of its `edges`."
        )


def select_set(graph: GraphDict, name: str) -> dict[str, Tensor]:
    """Return the graph dict of one node set or edge set of a heterogeneous graph.

    Args:
        graph: A dict with keys such as `"paper.nodes"` and `"writes.senders"`.
        name: The name of a set.

    Returns:
        That set's entries without their prefix, for a `Readout`, a norm or a convolution.

    Example:
        >>> list(ks.ops.select_set({"paper.nodes": 0, "writes.senders": 0}, "paper"))
        ['nodes']
    """
    if not (view := select_prefix(graph, name)):
        raise ValueError(f"`graph` has no key of the set {name!r}. Received: {sorted(graph)}.")
    return view


def in_degrees(x: Any, graph: GraphDict) -> Tensor:
    """Count each node's incoming edges; in a sample, those in the full graph.

    Args:
        x: A tensor with a row per node, or `(sender_x, receiver_x)`.
        graph: A dict with `senders` and `receivers`.

    Returns:
        An int32 tensor `(receivers,)`.

    Example:
        >>> graph = {"senders": np.array([0, 2]), "receivers": np.array([1, 1])}
        >>> keras.ops.convert_to_numpy(ks.ops.in_degrees(np.ones((3, 4)), graph)).tolist()
        [0, 2, 0]
    """
    return get_adjacency(graph, *split_inputs(x)).get_degrees()


def pair_ends(x: Tensor, graph: GraphDict, second: Tensor = None) -> tuple[Tensor, Tensor]:
    """Gather the rows of each pair's two nodes.

    Args:
        x: A tensor `(nodes, ...)`, which the first column of `pairs` indexes.
        graph: A dict with `pairs`, of shape `(pairs, 2)`.
        second: The tensor that the second column indexes; by default, `x`.

    Returns:
        Two tensors `(pairs, ...)`.

    Example:
        >>> first, second = ks.ops.pair_ends(keras.ops.eye(3), {"pairs": np.array([[0, 2]])})
        >>> keras.ops.convert_to_numpy(second).tolist()
        [[0.0, 0.0, 1.0]]
    """
    codec.check_is_plain(graph)
    first, second = (
        summation.gather_rows(table, get_indices(graph, "pairs", ops.shape(table)[0], column))
        for column, table in enumerate([x, x if second is None else second])
    )
    return first, second
