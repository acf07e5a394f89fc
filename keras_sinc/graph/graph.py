"""`Graph`, an immutable and validated graph of NumPy arrays."""

import dataclasses
import secrets
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from keras_sinc.graph import checks, sorting
from keras_sinc.graph.fields import ROW_KINDS, Array, Labels, freeze_array, gather_rows, map_field
from keras_sinc.graph.label_copies import check_no_label_copy

UNTIMED_PAIRS_MESSAGE = (
    "The graph has `edge_times` but its pairs have no `times`, so each pair would see later "
    "edges. Pass `times=` to `with_pairs`, or call `graph.replace(edge_times=None)` first if the "
    "order of the edges does not matter."
)
# The `read_options` key that names the source column of each field.
_COLUMN_OPTIONS = {
    "edge_weights": "weight",
    "edge_times": "edge_time",
    "edge_types": "edge_type",
    "node_categories": "node_category",
}


def create_origin_ids(count: int) -> Array:
    """Return unique graph ids. They survive slicing, so `fit` can detect overlapping data."""
    return secrets.randbits(62) + np.arange(count)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Graph:
    """An immutable, validated graph. Messages flow from sender to receiver.

    Every argument becomes a read-only attribute. Edge order is preserved. Self-loops, duplicate
    edges and isolated nodes are valid. An undirected edge is stored as two directed edges.

    Args:
        nodes: Node features `(N, F)` with `N > 0`, dense or SciPy sparse, stored as dense float32.
            A memory-mapped array is not copied, and must not be modified afterwards.
        senders: The source node of each edge, `(E,)`.
        receivers: The destination node of each edge, `(E,)`.
        node_categories: Non-negative integers, `(N,)`.
        edges: Edge features, `(E, D)`.
        edge_weights: Edge weights, `(E,)`.
        edge_types: Non-negative integers, `(E,)`.
        edge_times: Numeric or `datetime64` timestamps, `(E,)`.
        graph_features: Graph-level features, `(C,)`.
        node_labels: An array `(N, ...)`, or a dict of such arrays. NaN means unlabelled.
        graph_label: A scalar, a vector, or a dict of those.
        node_ids: User-defined node identifiers of any type, `(N,)`.
        splits: A list of dicts that map `"train"`, `"val"` and `"test"` to node indices or masks.
        feature_names: A name for each column of `nodes`.
        edge_feature_names: A name for each column of `edges`.
        edge_type_names: The names of the edge types 0, 1, ...
        class_names: The names of the classes 0, 1, ...

    Attributes:
        read_options: The options of the reader that created the graph. A model stores them, and
            `like=` reuses them.

    Example:
        >>> ks.Graph(np.eye(3), senders=[0, 1], receivers=[1, 2], node_labels=[0, 1, 0])
        Graph(3 nodes, 2 edges; nodes, node_labels, senders, receivers)
    """

    nodes: Array
    senders: Array
    receivers: Array
    node_categories: Array | None = None
    edges: Array | None = None
    edge_weights: Array | None = None
    edge_types: Array | None = None
    edge_times: Array | None = None
    graph_features: Array | None = None
    node_labels: Labels | None = None
    graph_label: Labels | None = None
    node_ids: Array | None = None
    splits: list[dict[str, Array]] | None = None
    feature_names: tuple[str, ...] | None = None
    edge_feature_names: tuple[str, ...] | None = None
    edge_type_names: tuple[str, ...] | None = None
    class_names: tuple[str, ...] | None = None
    targets: Array | None = None
    target_weights: Array | None = None
    target_times: Array | None = None
    pairs: Array | None = None
    pair_labels: Labels | None = None
    pair_weights: Array | None = None
    pair_times: Array | None = None
    pair_hides_edges: Array | None = None  # timed pairs only; the sampler applies it per pair
    # Only in the copies that loaders and models make.
    embedding_rows: Array | None = None
    edge_ages: Array | None = None
    pair_history: Array | None = None
    needs_history: bool = False  # whether later pairs get a `pair_history` too
    # Only in the joined form of a `HeteroGraph`.
    sets: Any = None  # a `SetLayout`
    node_set_rows: Array | None = None
    edge_set_rows: Array | None = None
    read_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    origin: int = 0
    # Edge indices computed by `data/`, shared by graphs that differ only in their targets.
    edge_cache: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __init__(
        self,
        nodes: Any,
        senders: Any,
        receivers: Any,
        *,
        node_categories: Any = None,
        edges: Any = None,
        edge_weights: Any = None,
        edge_types: Any = None,
        edge_times: Any = None,
        graph_features: Any = None,
        node_labels: Any = None,
        graph_label: Any = None,
        node_ids: Any = None,
        splits: Any = None,
        feature_names: Any = None,
        edge_feature_names: Any = None,
        edge_type_names: Any = None,
        class_names: Any = None,
    ) -> None:
        nodes = checks.validate_features("nodes", nodes)
        node_count = len(nodes)
        if node_count == 0:
            raise ValueError(f"`nodes` must have at least one node. Received: shape {nodes.shape}.")
        senders = checks.validate_indices("senders", senders, node_count)
        receivers = checks.validate_indices("receivers", receivers, node_count)
        if len(senders) != len(receivers):
            raise ValueError(
                "`senders` and `receivers` must have equal lengths. "
                f"Received: {len(senders)} and {len(receivers)}."
            )
        fields = {"nodes": nodes, "senders": senders, "receivers": receivers}

        def add_field(name: str, value: Any, validate: Callable[..., Any], *args: Any) -> None:
            if value is not None:
                fields[name] = validate(name, value, *args)

        def add_rows(name: str, value: Any, validate: Callable[[str, Any], Array]) -> None:
            kind = ROW_KINDS.get(name, "node")
            if value is not None:
                row_count = len(senders) if kind == "edge" else node_count
                fields[name] = checks.validate_rows(name, validate(name, value), row_count, kind)

        add_rows("node_categories", node_categories, checks.validate_indices)
        add_rows("node_ids", node_ids, checks.validate_ids)
        add_rows("edges", edges, checks.validate_features)
        add_rows("edge_weights", edge_weights, checks.validate_feature_vector)
        add_rows("edge_types", edge_types, checks.validate_indices)
        add_rows("edge_times", edge_times, checks.validate_times)
        add_field("graph_features", graph_features, checks.validate_feature_vector)
        add_field("node_labels", node_labels, checks.validate_labels, node_count, "node")
        add_field("graph_label", graph_label, checks.validate_labels)
        add_field("splits", splits, validate_splits, node_count)
        add_field("feature_names", feature_names, checks.validate_names, nodes.shape[1])
        edge_width = fields["edges"].shape[1] if "edges" in fields else 0
        add_field("edge_feature_names", edge_feature_names, checks.validate_names, edge_width)
        add_field("edge_type_names", edge_type_names, checks.validate_names)
        if edge_type_names is not None and edge_types is not None:
            checks.validate_indices("edge_types", fields["edge_types"], len(edge_type_names))
        add_field("class_names", class_names, checks.validate_names)
        vars(self).update(fields, origin=int(create_origin_ids(1)[0]))
        vars(self).update(edge_cache={}, read_options={})

    @classmethod
    def _from_validated(cls, fields: Mapping[str, Any]) -> Self:
        graph = object.__new__(cls)
        vars(graph).update({"edge_cache": {}, "read_options": {}, **fields})
        return graph

    def _with_fields(self, fields: dict[str, Any]) -> Self:
        """Return a shallow copy with `fields` replaced, without validation."""
        return self._from_validated(vars(self) | fields)

    def _with_read_options(self, **options: Any) -> Self:
        return self._with_fields({"read_options": self.read_options | options})

    @property
    def num_nodes(self) -> int:
        """The number of nodes."""
        return len(self.nodes)

    @property
    def num_edges(self) -> int:
        """The number of directed edges."""
        return len(self.senders)

    def with_targets(self, nodes: Any, *, weights: Any = None, times: Any = None) -> Self:
        """Restrict `fit`, `evaluate` and `predict` to the target `nodes`.

        Args:
            nodes: A boolean mask `(N,)`, or `T` distinct indices. Predictions have this order.
            weights: Sample weights, `(T,)`.
            times: Timestamps, `(T,)`.

        Returns:
            A graph with the same nodes and edges. All of them still pass messages.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2])
            >>> graph.with_targets([True, False, True]).targets.tolist()
            [0, 2]
        """
        return self._with_fields(build_target_fields(nodes, weights, times, self.num_nodes))

    def with_pairs(
        self,
        pairs: Any,
        labels: Any = None,
        *,
        weights: Any = None,
        times: Any = None,
        hide_edges: bool | None = None,
    ) -> Self:
        """Set node pairs as the targets of `fit`, `evaluate` and `predict`.

        Args:
            pairs: Node indices, `(P, 2)`.
            labels: An array `(P, ...)`, or a dict of such arrays.
            weights: Sample weights, `(P,)`.
            times: Timestamps `(P,)`, or a scalar. Required if the graph has `edge_times`. Only
                the edges before a pair's time are then visible to that pair.
            hide_edges: Required if an untimed pair is also an edge. `True` removes that edge in
                both directions (link prediction); `False` keeps it (edge classification). With
                `times`, `True` hides from each pair the earlier edges between its two nodes.

        Returns:
            A graph with `pairs`, and with `pair_labels`, `pair_weights` and `pair_times` if set.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2])
            >>> graph.with_pairs([[0, 1], [0, 2]], labels=[1, 0], hide_edges=True).num_edges
            1
        """
        pairs = checks.validate_indices("pairs", pairs, self.num_nodes, ndim=2)
        if pairs.shape[1] != 2 or not len(pairs):
            raise ValueError(f"`pairs` must have shape (P, 2) with P > 0. Received: {pairs.shape}.")
        if times is None and self.edge_times is not None:
            raise ValueError(UNTIMED_PAIRS_MESSAGE)
        if times is not None and np.ndim(times) == 0:
            times = np.full(len(pairs), times)
        fields = _build_weight_and_time_fields("pair", len(pairs), weights, times)
        if labels is not None:
            labels = checks.validate_labels("labels", labels, len(pairs), "pair")
        fields |= {"pairs": pairs, "pair_labels": labels, "pair_hides_edges": None}
        fields["pair_history"] = None
        if self.edge_times is not None:  # edge removal would leak later pairs to earlier ones
            checks.check_comparable_times(fields["pair_times"], self.edge_times)
            if hide_edges:
                fields["pair_hides_edges"] = freeze_array(np.ones(len(pairs), bool))
        elif hide_edges is None or hide_edges:
            fields |= self._hide_edges(pairs, hide_edges)
        graph = self._with_fields(fields)
        if labels is not None and not hide_edges:
            check_no_label_copy(graph)
        return graph

    def _hide_edges(self, pairs: Array, hide_edges: bool | None) -> dict[str, Any]:
        """Return the edge fields without edges in `pairs`. Those are an error if not hidden."""
        pair_codes = self._encode_pairs(*np.concatenate([pairs, pairs[:, ::-1]]).T)
        is_target = sorting.is_in(self._encode_pairs(self.senders, self.receivers), pair_codes)
        if not hide_edges and is_target.any():
            raise ValueError(
                f"{is_target.sum()} edges are also in `pairs`, and would be visible to the model. "
                "Pass `hide_edges=True` to predict links, or `hide_edges=False` to classify edges."
            )
        return self._gather_edge_fields(~is_target) if hide_edges else {}

    def to_undirected(self) -> Self:
        """Append the reverse of each edge that lacks one, with a copy of that edge's features.

        A reverse edge must have the same type and time, so each timed edge is mirrored at its time.

        Returns:
            A graph with the original edges first, in their original order.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2]).to_undirected()
            >>> graph.senders.tolist(), graph.receivers.tolist()
            ([0, 1, 1, 2], [1, 2, 0, 1])
        """
        graph, indices = self._with_read_options(directed=False), self._find_one_way_edges()
        if not len(indices):
            return graph
        fields = self._gather_edge_fields(np.concatenate([np.arange(self.num_edges), indices]))
        fields["senders"] = freeze_array(np.concatenate([self.senders, self.receivers[indices]]))
        fields["receivers"] = freeze_array(np.concatenate([self.receivers, self.senders[indices]]))
        return graph._with_fields(fields)

    def _find_one_way_edges(self) -> Array:
        """Return the indices of the edges that lack a reverse of the same type and time."""
        forward = self._encode_pairs(self.senders, self.receivers)
        backward = self._encode_pairs(self.receivers, self.senders)
        for field in (self.edge_types, self.edge_times):
            if field is not None:
                ranks = np.unique(np.concatenate([forward, backward]), return_inverse=True)[1]
                groups = np.unique(field, return_inverse=True)[1]
                forward, backward = ranks.reshape(2, -1) + len(ranks) * groups
        return np.flatnonzero(~sorting.is_in(backward, forward))

    def replace(self, **fields: Any) -> Self:
        """Return a copy with some constructor arguments replaced.

        Args:
            **fields: New values for arguments of `Graph`. `None` removes a field.

        Returns:
            A newly validated graph with the same targets and pairs.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], edge_weights=[0.5, 2.0])
            >>> graph.replace(edge_weights=None, graph_label=1)
            Graph(3 nodes, 2 edges; nodes, senders, receivers, graph_label)
        """
        for name in fields:
            if name not in _ARGUMENTS:
                raise ValueError(f"`replace` takes the `fields` {_ARGUMENTS}. Received: {name!r}.")
        arguments = {name: getattr(self, name) for name in _ARGUMENTS} | fields
        nodes = arguments["nodes"] = checks.validate_features("nodes", arguments["nodes"])
        if nodes.shape[1] != self.nodes.shape[1]:
            arguments["feature_names"] = fields.get("feature_names")
        for name, key in (("edges", "edge_feature_names"), ("edge_types", "edge_type_names")):
            value = arguments[name]
            if value is None or np.shape(value)[1:] != np.shape(getattr(self, name))[1:]:
                arguments[key] = fields.get(key)
        targets = {name: getattr(self, name) for name in ROW_KINDS if name not in _ARGUMENTS}
        if len(nodes) != self.num_nodes and any(field is not None for field in targets.values()):
            raise ValueError(
                f"`nodes` must keep the {self.num_nodes} rows that the targets index. Call "
                f"`replace` before `with_targets` or `with_pairs`. Received: {len(nodes)} rows."
            )
        is_timed = self.pair_times is not None and self.edge_times is not None
        if is_timed and arguments["edge_times"] is None:
            raise ValueError(
                "Without `edge_times`, this graph's pairs would see their own edges and later "
                "ones. Call `replace` before `with_pairs`, or read with `edge_time=None`."
            )
        dropped = {key: None for name, key in _COLUMN_OPTIONS.items() if arguments[name] is None}
        options = {key: dropped.get(key, value) for key, value in self.read_options.items()}
        return self._from_validated(vars(Graph(**arguments)) | targets | {"read_options": options})

    def _encode_pairs(self, senders: Array, receivers: Array) -> Array:
        """Return a unique int64 code for each ordered node pair."""
        return senders.astype(np.int64) * self.num_nodes + receivers

    def _gather_fields(self, kind: str, rows: Array) -> dict[str, Any]:
        """Return `rows` of each field that has one row per `kind`."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows  # faster than a mask per field
        return {
            name: map_field(freeze_array, gather_rows(getattr(self, name), rows))
            for name in ROW_KINDS
            if ROW_KINDS[name] == kind and getattr(self, name) is not None
        }

    def _gather_edge_fields(self, rows: Array) -> dict[str, Any]:
        """Return `rows` of the edge fields, and an empty `edge_cache`."""
        return self._gather_fields("edge", rows) | {"edge_cache": {}}

    def __repr__(self) -> str:
        names = [name for name in (*ROW_KINDS, "splits") if getattr(self, name) is not None]
        return f"Graph({self.num_nodes} nodes, {self.num_edges} edges; {', '.join(names)})"


_ARGUMENTS = tuple(name for name in Graph.__init__.__annotations__ if name != "return")


def build_target_fields(nodes: Any, weights: Any, times: Any, node_count: int) -> dict[str, Any]:
    """Validate the arguments of `with_targets`, and return them by field name."""
    targets = checks.validate_selection("nodes", nodes, node_count)
    if not len(targets):
        raise ValueError("`nodes` must select at least one target. Received: an empty selection.")
    fields = _build_weight_and_time_fields("target", len(targets), weights, times)
    return {"targets": targets} | fields


def _build_weight_and_time_fields(kind: str, size: int, weights: Any, times: Any) -> dict[str, Any]:
    """Validate the optional `weights` and `times` of `size` targets or pairs."""
    if weights is not None:
        weights = checks.validate_weights("weights", weights)
        checks.validate_rows("weights", weights, size, kind)
    if times is not None:
        times = checks.validate_rows("times", checks.validate_times("times", times), size, kind)
    return {f"{kind}_weights": weights, f"{kind}_times": times}


def validate_splits(name: str, splits: Any, size: int) -> list[dict[str, Array]]:
    """Return `splits` with indices below `size`."""
    if isinstance(splits, Mapping) or not all(isinstance(split, Mapping) for split in splits):
        raise TypeError("`splits` must be a list of dicts, such as [{'train': ..., 'val': ...}].")
    return [
        {key: checks.validate_selection(f"{name}[{i}][{key!r}]", split[key], size) for key in split}
        for i, split in enumerate(splits)
    ]
