"""`GraphDataset`, a sequence of graphs stored in concatenated arrays."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, Self, cast, overload

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.fields import (
    NAME_FIELDS,
    ROW_KINDS,
    Array,
    Labels,
    concatenate_ranges,
    freeze_array,
    gather_rows,
    map_field,
)
from keras_sinc.graph.graph import Graph, build_target_fields, create_origin_ids
from keras_sinc.graph.hetero import HeteroGraph, unwrap_graph, with_default_targets, wrap_graph
from keras_sinc.graph.sets import SetSchema
from keras_sinc.graph.times import compute_ages

_Fields = dict[str, Any]
_Sizes = dict[str, Array]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class GraphDataset:
    """An immutable sequence of graphs with the same fields and feature widths.

    An integer index returns a `Graph`. A slice, an index array or a boolean mask returns a
    `GraphDataset`.

    Args:
        graphs: A non-empty iterable of `Graph`s, of `HeteroGraph`s with equal sets, or of data sets
            to concatenate, as `+` does.

    Attributes:
        fields: The `Graph` fields that are set, each concatenated along the first axis. Node
            indices are local to their graph.
        sizes: The row count per graph, `(G,)`, for `"node"`, `"edge"` and each other kind of row.
        feature_names: The graphs' common `feature_names`; likewise for the other `*_names`.
        read_options: The `read_options` that are equal in all graphs.

    Example:
        >>> graphs = ks.GraphDataset(ks.Graph(np.ones((n, 4)), [0], [1]) for n in (2, 3, 4))
        >>> len(graphs), graphs[1].num_nodes, graphs[:2].num_nodes
        (3, 3, 5)
    """

    fields: dict[str, Any]
    sizes: dict[str, Array]
    feature_names: tuple[str, ...] | None
    edge_feature_names: tuple[str, ...] | None
    edge_type_names: tuple[str, ...] | None
    class_names: tuple[str, ...] | None
    read_options: dict[str, Any]
    starts: dict[str, Array]
    origins: Array
    # Node ids, splits and sets by graph index, only for the graphs that have any.
    extras: dict[int, dict[str, Any]]
    edge_cache: dict[str, Any]

    def __init__(self, graphs: "Iterable[Graph | HeteroGraph | GraphDataset]") -> None:
        if not isinstance(graphs, Iterable):
            raise TypeError(f"`graphs` must be a list of `Graph`s. Received: {type(graphs)}.")
        items: list[Any] = list(graphs)
        items = [g for x in items for g in (x if isinstance(x, GraphDataset) else [x])]
        self._concatenate(list(map(unwrap_graph, items)))

    def _concatenate(self, graphs: list[Graph]) -> None:
        for i, graph in enumerate(graphs):
            if not isinstance(graph, Graph):
                raise TypeError(f"`graphs[{i}]` must be a `Graph`. Received: {type(graph)}.")
        if not graphs:
            raise ValueError("`graphs` must contain at least one graph. Received: an empty list.")
        if any(graph.sets for graph in graphs):
            _check_all_equal("their sets", [g.sets and g.sets.describe_fields() for g in graphs])
            if any(graph.targets is not None for graph in graphs):
                graphs = list(map(with_default_targets, graphs))
        fields, sizes = {}, {}
        for name, kind in ROW_KINDS.items():
            if parts := _collect_field(name, graphs):
                fields[name] = _concatenate_field(name, parts)
                if kind not in sizes and kind != "graph":
                    sizes[kind] = np.array([len(part) for part in parts])
        for name in NAME_FIELDS:
            _check_all_equal(f"`{name}`", [getattr(graph, name) for graph in graphs])
        self._initialize(
            fields,
            sizes,
            **{name: getattr(graphs[0], name) for name in NAME_FIELDS},
            read_options={
                key: value
                for key, value in graphs[0].read_options.items()
                if all(graph.read_options.get(key) == value for graph in graphs)
            },
            origins=np.array([graph.origin for graph in graphs]),
            extras={
                i: {"node_ids": graph.node_ids, "splits": graph.splits}
                | {"has_targets": graph.targets is not None, "sets": graph.sets}
                for i, graph in enumerate(graphs)
                if graph.node_ids is not None or graph.splits or graph.sets
            },
            edge_cache=graphs[0].edge_cache if len(graphs) == 1 else {},
        )

    @classmethod
    def _from_validated(cls, fields: _Fields, sizes: _Sizes, **attrs: Any) -> Self:
        """Return a data set of `fields` without validation, for readers and generators."""
        dataset = object.__new__(cls)
        dataset._initialize(fields, sizes, **attrs)
        return dataset

    def _initialize(self, fields: _Fields, sizes: _Sizes, **attrs: Any) -> None:
        graph_count = len(sizes["node"])
        sizes = {kind: freeze_array(np.array(size, np.int64)) for kind, size in sizes.items()}
        sizes["graph"] = freeze_array(np.ones(graph_count, np.int64))
        for kind, size in sizes.items():
            if size.sum() >= checks.INT32_MAX:
                raise ValueError(f"`graphs` exceeds 2**31 - 2 {kind}s. Received: {size.sum()}.")
        vars(self).update(
            dict.fromkeys(NAME_FIELDS), origins=create_origin_ids(graph_count), extras={}
        )
        vars(self).update(
            {"edge_cache": {}, "read_options": {}, **attrs},
            fields={
                name: map_field(freeze_array, f) for name, f in fields.items() if f is not None
            },
            sizes=sizes,
            starts={kind: np.cumsum(size) - size for kind, size in sizes.items()},
        )

    def _replace_fields(self, fields: _Fields, sizes: _Sizes, **attrs: Any) -> Self:
        return self._from_validated(
            **vars(self) | attrs | {"fields": self.fields | fields, "sizes": self.sizes | sizes}
        )

    @property
    def num_nodes(self) -> int:
        """The total number of nodes."""
        return int(self.sizes["node"].sum())

    @property
    def num_edges(self) -> int:
        """The total number of directed edges."""
        return int(self.sizes["edge"].sum())

    @property
    def set_schema(self) -> SetSchema | None:
        """The names of the sets, if the graphs are `HeteroGraph`s."""
        layout = self.extras.get(0, {}).get("sets")
        return None if layout is None else cast(SetSchema, layout.schema)

    def map_graphs(self, function: Callable[[Graph], Graph]) -> "GraphDataset":
        """Return the data set of `function(graph)`, where a `HeteroGraph` is in its joined form."""
        return GraphDataset(function(self._get_graph(i)) for i in range(len(self)))

    def joined_indices(self, name: str) -> Array:
        """Return a field of node indices, offset to index the concatenated nodes.

        Args:
            name: `"senders"`, `"receivers"`, `"targets"` or `"pairs"`.

        Returns:
            An int32 array with the shape of `fields[name]`.

        Example:
            >>> graph = ks.Graph(np.ones((3, 4)), [0, 1], [1, 2])
            >>> ks.GraphDataset([graph, graph]).joined_indices("senders").tolist()
            [0, 1, 3, 4]
        """
        offsets = np.repeat(self.starts["node"].astype(np.int32), self.sizes[ROW_KINDS[name]])
        return np.asarray((self.fields[name].T + offsets).T)

    def with_targets(self, nodes: Any, *, weights: Any = None, times: Any = None) -> Self:
        """Restrict `fit`, `evaluate` and `predict` to `nodes`, as `Graph.with_targets` does.

        Args:
            nodes: A boolean mask over the concatenated nodes, or `T` distinct indices into them.
                Indices must be ordered by graph, and may have any order within a graph.
            weights: Sample weights, `(T,)`.
            times: Timestamps, `(T,)`.

        Returns:
            A data set that shares its other arrays with this one.

        Example:
            >>> graph = ks.Graph(np.ones((3, 4)), [0, 1], [1, 2])
            >>> graphs = ks.GraphDataset([graph, graph]).with_targets([2, 0, 4])
            >>> [graph.targets.tolist() for graph in graphs]
            [[2, 0], [1]]
        """
        self._check_is_homogeneous("with_targets")
        fields = build_target_fields(nodes, weights, times, self.num_nodes)
        graph_ids = np.searchsorted(self.starts["node"], fields["targets"], side="right") - 1
        if (np.diff(graph_ids) < 0).any():
            raise ValueError("`nodes` must be ordered by graph index.")
        fields["targets"] = (fields["targets"] - self.starts["node"][graph_ids]).astype(np.int32)
        extras = {i: extra | {"has_targets": True} for i, extra in self.extras.items()}
        sizes = {"target": np.bincount(graph_ids, minlength=len(self))}
        return self._replace_fields(fields, sizes, extras=extras)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with some fields replaced, as `Graph.replace` does.

        Args:
            **fields: Arguments of `Graph`, concatenated over the graphs, so `graph_label` has a
                row per graph. `None` removes a field. The edges, node ids and splits cannot change.

        Returns:
            A data set that shares its other arrays with this one.

        Example:
            >>> graph = ks.Graph(np.ones((3, 4)), [0, 1], [1, 2])
            >>> graphs = ks.GraphDataset([graph, graph]).replace(graph_label=[0.5, 1.5])
            >>> float(graphs[1].graph_label)
            1.5
        """
        if fixed := {"senders", "receivers", "node_ids", "splits"} & set(fields):
            raise ValueError(f"Call `replace` on each graph to change `{min(fixed)}`.")
        per_graph: _Fields = {
            k: fields.pop(k) for k in ("graph_label", "graph_features") if k in fields
        }
        if (labels := per_graph.get("graph_label")) is not None:
            labels = checks.validate_labels("graph_label", labels, len(self), "graph")
            per_graph["graph_label"] = labels
        if (features := per_graph.get("graph_features")) is not None:
            features = checks.validate_features("graph_features", features)
            checks.validate_rows("graph_features", features, len(self), "graph")
            per_graph["graph_features"] = features
        if not fields:
            return self._replace_fields(per_graph, {})
        self._check_is_homogeneous("replace")
        # All nodes and edges are validated as one graph, in which local indices are in range too.
        names = [name for name, kind in ROW_KINDS.items() if kind != "graph"]
        attributes = (*NAME_FIELDS, "read_options")
        values = {name: self.fields.get(name) for name in names}
        union = Graph._from_validated(values | {name: getattr(self, name) for name in attributes})
        union = union.replace(**fields)
        checks.validate_rows("nodes", union.nodes, self.num_nodes, "node")
        return self._replace_fields(
            {name: getattr(union, name) for name in names if name in fields} | per_graph,
            {},
            edge_cache={},
            **{name: getattr(union, name) for name in attributes},
        )

    def _check_is_homogeneous(self, method: str) -> None:
        if self.set_schema is not None:
            raise ValueError(f"`{method}` needs `Graph`s. Change each `HeteroGraph` instead.")

    def __add__(self, other: "GraphDataset | Iterable[Graph]") -> "GraphDataset":
        return GraphDataset([self, *([other] if isinstance(other, Graph | HeteroGraph) else other)])

    @property
    def ignores_splits(self) -> bool:
        """Whether a graph has `splits` but no targets, so that its test nodes are targets too."""
        return any(extra["splits"] and not extra["has_targets"] for extra in self.extras.values())

    def __len__(self) -> int:
        return len(self.origins)

    def __iter__(self) -> Iterator[Graph]:
        return (wrap_graph(self._get_graph(i)) for i in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Graph: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Self: ...
    def __getitem__(self, index: Any) -> Graph | Self:
        if isinstance(index, Integral):
            if not -len(self) <= int(index) < len(self):
                raise IndexError(
                    f"`index` is out of range for {len(self)} graphs. Received: {index}."
                )
            return cast(Graph, wrap_graph(self._get_graph(int(index) % len(self))))
        # `starts["graph"]` is `arange(len(self))`, which is too slow to build for each batch.
        indices = self.starts["graph"][list(index) if isinstance(index, tuple) else index]
        if indices.ndim == 0:
            return self[int(indices)]
        if indices.ndim > 1 or not len(indices):
            raise ValueError(
                f"`index` must select a non-empty list of graphs. Received: shape {indices.shape}."
            )
        if not isinstance(index, slice) and len(indices) == len(self) > 2 and indices.max() <= 1:
            checks.validate_selection("index", index, len(self))  # rejects an integer mask
        sizes = {kind: size[indices] for kind, size in self.sizes.items()}
        rows = {kind: concatenate_ranges(self.starts[kind][indices], sizes[kind]) for kind in sizes}
        fields = {
            name: gather_rows(field, rows[ROW_KINDS[name]]) for name, field in self.fields.items()
        }
        selected = enumerate(indices.tolist()) if self.extras else ()
        extras = {new: self.extras[old] for new, old in selected if old in self.extras}
        return self._replace_fields(
            fields, sizes, origins=self.origins[indices], extras=extras, edge_cache={}
        )

    def _get_graph(self, i: int) -> Graph:
        rows: dict[str, Any] = {
            kind: slice(start[i], start[i] + self.sizes[kind][i])
            for kind, start in self.starts.items()
        }
        rows["graph"] = (i, ...)
        fields = {
            name: gather_rows(field, rows[ROW_KINDS[name]]) for name, field in self.fields.items()
        }
        if i in self.extras:
            fields |= {name: self.extras[i][name] for name in ("node_ids", "splits")}
            fields["sets"] = self.extras[i].get("sets")
            if self.extras[i]["splits"] and not self.extras[i]["has_targets"]:
                fields["targets"] = None
        names = {name: getattr(self, name) for name in (*NAME_FIELDS, "read_options")}
        cache = {"edge_cache": self.edge_cache} if len(self) == 1 else {}
        return Graph._from_validated(fields | names | cache | {"origin": int(self.origins[i])})

    def __repr__(self) -> str:
        counts = f"{len(self)} graphs, {self.num_nodes} nodes, {self.num_edges} edges"
        return f"GraphDataset({counts}; {', '.join(self.fields)})"


Graphs = Graph | HeteroGraph | GraphDataset | Sequence[Graph] | Sequence[HeteroGraph]


def as_dataset(graphs: Graphs) -> GraphDataset:
    """Convert a `Graph` or a list of graphs to a `GraphDataset`."""
    if isinstance(graphs, GraphDataset):
        return graphs
    return GraphDataset([graphs] if isinstance(graphs, Graph | HeteroGraph) else graphs)


def _collect_field(name: str, graphs: list[Graph]) -> list[Any]:
    """Return the field `name` of each graph, or `[]` if no graph has it."""
    parts = [getattr(graph, name) for graph in graphs]
    if all(part is None for part in parts):
        return []
    for i, graph in enumerate(graphs):
        if parts[i] is not None:
            continue
        if name == "targets":
            parts[i] = np.arange(graph.num_nodes, dtype=np.int32)
        elif name == "target_weights":
            size = graph.num_nodes if graph.targets is None else len(graph.targets)
            parts[i] = np.ones(size, np.float32)
        else:
            raise ValueError(
                f"`graphs[{i}]` lacks `{name}`, which other graphs have. Set it on all graphs or "
                "on none; use NaN for missing labels."
            )
    if ROW_KINDS[name] == "graph":
        return [map_field(lambda array: array[None], part) for part in parts]
    return parts


def _concatenate_field(name: str, parts: list[Any]) -> Labels:
    keys = [sorted(part) if isinstance(part, dict) else None for part in parts]
    _check_all_equal(f"the keys of `{name}`", keys)
    if keys[0] is None:
        return _concatenate_arrays(name, parts)
    return {k: _concatenate_arrays(f"{name}[{k!r}]", [p[k] for p in parts]) for k in parts[0]}


def _concatenate_arrays(name: str, parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    # An empty array, such as an edgeless graph's `[]`, has no meaningful width or dtype.
    non_empty = [part for part in parts if len(part)] or parts[:1]
    row_shape = non_empty[0].shape[1:]
    shapes = [(part.shape[1:] if len(part) else row_shape) or (1,) for part in parts]
    _check_all_equal(f"the width of `{name}`", shapes)
    array = np.concatenate([part.reshape(len(part), *row_shape) for part in non_empty])
    # NumPy promotes a mix of int32 and float32 labels to float64.
    return array.astype(np.float32) if "label" in name and array.dtype == float else array


def _check_all_equal(description: str, values: list[Any]) -> None:
    for i, value in enumerate(values):
        if value != values[0]:
            raise ValueError(
                f"All graphs must agree on {description}. Received: {values[0]} in `graphs[0]` "
                f"and {value} in `graphs[{i}]`."
            )


def add_edge_ages(graphs: GraphDataset) -> GraphDataset:
    """Return timed `graphs` with `edge_ages`, up to each one's earliest target or latest edge."""
    if "edge_times" not in graphs.fields or "edge_ages" in graphs.fields:
        return graphs
    edge_times, sizes = graphs.fields["edge_times"], graphs.sizes["edge"]
    now = np.zeros(len(graphs), edge_times.dtype)
    now[sizes > 0] = np.maximum.reduceat(edge_times, graphs.starts["edge"][sizes > 0])
    for name in sorted({"target_times", "pair_times"} & set(graphs.fields)):
        times, kind = graphs.fields[name], ROW_KINDS[name]
        checks.check_comparable_times(times, edge_times)
        now, has_rows = now.astype(np.result_type(now, times)), graphs.sizes[kind] > 0
        now[has_rows] = np.minimum.reduceat(times, graphs.starts[kind][has_rows])
    return graphs._replace_fields({"edge_ages": compute_ages(now.repeat(sizes), edge_times)}, {})
