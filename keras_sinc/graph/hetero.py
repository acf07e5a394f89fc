"""`HeteroGraph`, a graph of several node sets and edge sets."""

import dataclasses
import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from keras_sinc.graph import checks, joining, times
from keras_sinc.graph.fields import ROW_KINDS, Array, Labels
from keras_sinc.graph.graph import Graph, build_target_fields
from keras_sinc.graph.sets import REVERSE_SUFFIX, EdgeSet, NodeSet, SetLayout, is_reverse


class HeteroGraph:
    """An immutable graph whose node sets have their own features and ids.

    It goes wherever a `Graph` trains or predicts: to `fit`, the loaders, the splits and a
    `GraphDataset`. If only one node set has labels, its nodes are the default targets.

    Args:
        node_sets: A `NodeSet` for each name.
        edge_sets: An `EdgeSet` for each name. Messages flow from its source to its target.
        graph_label: A scalar, a vector, or a dict of those.
        graph_features: Graph-level features, `(C,)`.

    Example:
        >>> ks.HeteroGraph(
        ...     {"paper": ks.NodeSet(np.eye(3)), "author": ks.NodeSet(count=2)},
        ...     {"writes": ks.EdgeSet("author", "paper", [0, 1], [2, 2])},
        ... ).to_undirected()
        HeteroGraph(2 'author', 3 'paper'; 2 'writes', 2 'writes_reverse')
    """

    def __init__(
        self,
        node_sets: Mapping[str, NodeSet],
        edge_sets: Mapping[str, EdgeSet],
        *,
        graph_label: Any = None,
        graph_features: Any = None,
    ) -> None:
        nodes = _validate_sets("node_sets", node_sets, NodeSet)
        edges = _validate_sets("edge_sets", edge_sets, EdgeSet)
        if not any(node_set.count for node_set in nodes.values()):
            raise ValueError("`node_sets` must contain at least one node.")
        for name, edge_set in edges.items():
            for end, field in ("source", "senders"), ("target", "receivers"):
                key = getattr(edge_set, end)
                count = nodes[
                    checks.validate_choice(f"edge_sets[{name!r}].{end}", key, nodes)
                ].count
                checks.validate_indices(
                    f"edge_sets[{name!r}].{field}", getattr(edge_set, field), count
                )
        labelled = [name for name, node_set in nodes.items() if node_set.labels is not None]
        layout = SetLayout(nodes, edges, labelled[0] if len(labelled) == 1 else None)
        fields: dict[str, Any] = {}
        if graph_label is not None:
            fields["graph_label"] = checks.validate_labels("graph_label", graph_label)
        if graph_features is not None:
            features = checks.validate_feature_vector("graph_features", graph_features)
            fields["graph_features"] = features
        self._joined = joining.join_sets(layout)._with_fields(fields)

    @classmethod
    def _from_joined(cls, joined: Graph) -> Self:
        graph = object.__new__(cls)
        graph._joined = joined
        return graph

    @property
    def _layout(self) -> SetLayout:
        layout: SetLayout = self._joined.sets
        return layout

    @property
    def node_sets(self) -> Mapping[str, NodeSet]:
        """The node sets, sorted by name."""
        return MappingProxyType(self._layout.node_sets)

    @functools.cached_property
    def edge_sets(self) -> Mapping[str, EdgeSet]:
        """The edge sets, sorted by name, without the edges that a split has hidden."""
        rows, types = np.asarray(self._joined.edge_set_rows), self._joined.edge_types
        sets = {}
        for index, (name, edges) in enumerate(self._layout.edge_sets.items()):
            kept = rows[types == index]
            sets[name] = edges if len(kept) == edges.count else edges._gather(kept)
        return MappingProxyType(sets)

    @property
    def num_nodes(self) -> int:
        """The number of nodes in all sets."""
        return self._joined.num_nodes

    @property
    def num_edges(self) -> int:
        """The number of directed edges in all sets."""
        return self._joined.num_edges

    @property
    def node_set(self) -> str | None:
        """The node set of the targets."""
        return self._layout.node_set

    @property
    def edge_set(self) -> str | None:
        """The edge set of the pairs, or that which `split_links` has split."""
        return self._layout.edge_set

    @property
    def targets(self) -> Array | None:
        """The targets, as indices into `node_set`."""
        targets = self._joined.targets
        return None if targets is None else np.asarray(self._joined.node_set_rows)[targets]

    @property
    def pairs(self) -> Array | None:
        """The pairs `(P, 2)`, as indices into the source and the target of `edge_set`."""
        pairs = self._joined.pairs
        return None if pairs is None else np.asarray(self._joined.node_set_rows)[pairs]

    @property
    def pair_labels(self) -> Labels | None:
        """The labels of the pairs."""
        return self._joined.pair_labels

    @property
    def pair_times(self) -> Array | None:
        """The times of the pairs."""
        return self._joined.pair_times

    @property
    def graph_label(self) -> Labels | None:
        """The label of the graph."""
        return self._joined.graph_label

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The class names of the labels of `node_set` or `edge_set`."""
        return self._joined.class_names

    @property
    def read_options(self) -> dict[str, Any]:
        """The options of the reader that created the graph, which `like=` reuses."""
        return self._joined.read_options

    def with_targets(
        self, nodes: Any, *, node_set: str | None = None, weights: Any = None, times: Any = None
    ) -> Self:
        """Restrict `fit`, `evaluate` and `predict` to `nodes`, as `Graph.with_targets` does.

        Args:
            nodes: A boolean mask over `node_set`, or `T` distinct indices into it.
            node_set: By default, the graph's `node_set`.
            weights: Sample weights, `(T,)`.
            times: Timestamps `(T,)`; by default, just after the nodes' own `times`, if any.

        Returns:
            A graph with the same nodes and edges.

        Example:
            >>> graph = ks.HeteroGraph({"a": ks.NodeSet(count=2), "b": ks.NodeSet(count=3)}, {})
            >>> graph.with_targets([2, 0], node_set="b").targets.tolist()
            [2, 0]
        """
        joined = joining.select_node_set(self._joined, node_set)
        layout, name = joined.sets, joined.sets.node_set
        fields = build_target_fields(nodes, weights, times, layout.node_sets[name].count)
        if times is None:
            fields["target_times"] = _get_default_times(joined, fields["targets"])
        fields["targets"] = fields["targets"] + np.int32(layout.ranges[name].start)
        return self._from_joined(
            joined._with_fields(fields | {"node_labels": layout.join_labels()})
        )

    def with_pairs(
        self, pairs: Any, labels: Any = None, *, edge_set: str | None = None, **options: Any
    ) -> Self:
        """Set node pairs as the targets, as `Graph.with_pairs` does.

        Args:
            pairs: Indices `(P, 2)` into the source and the target of `edge_set`.
            labels: An array `(P, ...)`, or a dict of such arrays.
            edge_set: By default, the graph's `edge_set`, or its only one that is no reverse.
            **options: `weights`, `times` and `hide_edges`. The last one applies to the edges
                between a pair's two nodes in every edge set.

        Returns:
            A graph with `pairs`.

        Example:
            >>> nodes = {"user": ks.NodeSet(count=2), "item": ks.NodeSet(count=3)}
            >>> graph = ks.HeteroGraph(nodes, {"buys": ks.EdgeSet("user", "item", [0], [2])})
            >>> graph.with_pairs([[1, 2]], [1], edge_set="buys").pairs.tolist()
            [[1, 2]]
        """
        joined = self._select_edge_set(edge_set)
        pairs = checks.validate_indices("pairs", pairs, ndim=2)
        if pairs.shape[1] == 2:
            for column, name in enumerate(joined.sets.schema.edge_sets[joined.sets.edge_set]):
                count = self.node_sets[name].count
                checks.validate_indices(f"pairs[:, {column}]", pairs[:, column], count)
            pairs = pairs + joined.sets.get_pair_offsets()
        return self._from_joined(joined.with_pairs(pairs, labels, **options))

    def _select_edge_set(self, name: str | None) -> Graph:
        """Return the joined graph, with `name` or else the default as its `edge_set`."""
        names = self._layout.edge_sets
        forward = [key for key in names if not is_reverse(key, names)]
        name = name or self.edge_set or (forward[0] if len(forward) == 1 else None)
        if name != self.edge_set and self._joined.pairs is not None:
            raise ValueError(f"The graph has pairs of `edge_set={self.edge_set!r}`, not {name!r}.")
        name = checks.validate_choice("edge_set", name or "", names)
        layout = dataclasses.replace(self._layout, edge_set=name)
        class_names = names[name].class_names or self._joined.class_names
        return self._joined._with_fields({"sets": layout, "class_names": class_names})

    def to_undirected(self) -> Self:
        """Add for each edge set `name` its reverse, `name_reverse`, unless that exists.

        Returns:
            A graph with the same targets. A reverse edge has its edge's features, weight and time.

        Example:
            >>> nodes = {"user": ks.NodeSet(count=2), "item": ks.NodeSet(count=3)}
            >>> graph = ks.HeteroGraph(nodes, {"buys": ks.EdgeSet("user", "item", [0], [2])})
            >>> graph.to_undirected().edge_sets["buys_reverse"]
            EdgeSet(1 edges from 'item' to 'user')
        """
        sets = dict(self.edge_sets)
        for name, x in self.edge_sets.items():
            if not is_reverse(name, self.edge_sets):
                ends = {"source": x.target, "senders": x.receivers}
                ends |= {"target": x.source, "receivers": x.senders}
                sets.setdefault(name + REVERSE_SUFFIX, x._replace(**ends, labels=None))
        layout = dataclasses.replace(self._layout, edge_sets=dict(sorted(sets.items())))
        kept = [name for name, kind in ROW_KINDS.items() if kind != "edge"]
        kept += ["class_names", "origin", "read_options"]
        fields = {name: getattr(self._joined, name) for name in kept}
        return self._from_joined(joining.join_sets(layout)._with_fields(fields))

    def to_homogeneous(self) -> Graph:
        """Merge the sets, in sorted order, into one `Graph` with the same targets.

        Returns:
            A graph whose `node_categories` and `edge_types` identify the sets. Each set's features
            have their own columns, which are 0 in other sets. A node's id is `(set, id)`.

        Example:
            >>> nodes = {"user": ks.NodeSet(np.ones((2, 1))), "item": ks.NodeSet(np.ones((3, 4)))}
            >>> ks.HeteroGraph(nodes, {}).to_homogeneous().nodes.shape
            (5, 5)
        """
        return joining.merge_features(self._joined)

    def __repr__(self) -> str:
        groups: tuple[Mapping[str, Any], ...] = self.node_sets, self.edge_sets
        counts = [", ".join(f"{x.count} {name!r}" for name, x in sets.items()) for sets in groups]
        return f"HeteroGraph({'; '.join(filter(None, counts))})"


def unwrap_graph(graph: Any) -> Any:
    """Return the joined `Graph` of a `HeteroGraph`, and any other value unchanged."""
    return graph._joined if isinstance(graph, HeteroGraph) else graph


def wrap_graph(graph: Graph) -> Any:
    """Invert `unwrap_graph`."""
    return graph if graph.sets is None else HeteroGraph._from_joined(graph)


def with_default_targets(graph: Graph, node_set: str | None = None) -> Graph:
    """Return a joined `graph` without targets with all nodes of its `node_set` as targets."""
    if graph.sets is None or graph.targets is not None:
        return graph
    graph = joining.select_node_set(graph, graph.sets.node_set or node_set)
    rows = graph.sets.ranges[graph.sets.node_set]
    targets = np.arange(rows.start, rows.stop, dtype=np.int32)
    default_times = _get_default_times(graph, targets - rows.start)
    fields = {"targets": targets, "target_times": default_times}
    if graph.sets.node_sets[graph.sets.node_set].splits:  # test labels would enter the loss
        fields["node_labels"] = None
    return graph._with_fields(fields)


def _get_default_times(graph: Graph, rows: Array) -> Array | None:
    """Return the first time at which each of the `rows` of the targets' set sees its own edges."""
    own = graph.sets.node_sets[graph.sets.node_set].times
    return None if own is None or graph.edge_times is None else times.get_successors(own[rows])


def _validate_sets(argument: str, sets: Any, cls: type) -> dict[str, Any]:
    is_dict = isinstance(sets, Mapping)
    if not is_dict or not all(k and isinstance(k, str) and isinstance(sets[k], cls) for k in sets):
        received = {k: type(v).__name__ for k, v in sets.items()} if is_dict else type(sets)
        raise TypeError(
            f"`{argument}` must be a dict from names to `{cls.__name__}`s. Received: {received}."
        )
    return dict(sorted(sets.items()))
