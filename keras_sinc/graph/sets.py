"""`NodeSet` and `EdgeSet`, and the layout in which a heterogeneous graph joins them."""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.fields import Array, Labels, gather_rows, map_field
from keras_sinc.graph.graph import validate_splits

REVERSE_SUFFIX = "_reverse"


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class NodeSet:
    """Nodes of one type. Every argument becomes a read-only attribute.

    Args:
        features: A matrix `(count, F)`, dense or SciPy sparse. Without one, a model sees a
            constant.
        count: The number of nodes, which may be 0. By default, that of the other arguments.
        labels: An array `(count, ...)`, or a dict of such arrays. NaN means unlabelled.
        ids: User-defined identifiers, `(count,)`.
        times: When each node came to exist. Its edges are invisible to earlier targets.
        splits: As in `Graph`. Training then needs `with_targets`.
        feature_names: A name for each column of `features`.
        class_names: The names of the classes 0, 1, ...

    Example:
        >>> ks.NodeSet(np.eye(3), labels=[0, 1, 0])
        NodeSet(3 nodes; features, labels)
    """

    count: int
    features: Array | None
    labels: Labels | None
    ids: Array | None
    splits: list[dict[str, Array]] | None
    times: Array | None
    feature_names: tuple[str, ...] | None
    class_names: tuple[str, ...] | None

    def __init__(
        self,
        features: Any = None,
        *,
        count: int | None = None,
        labels: Any = None,
        ids: Any = None,
        times: Any = None,
        splits: Any = None,
        feature_names: Any = None,
        class_names: Any = None,
    ) -> None:
        rows = {
            "features": _validate("features", features, _validate_node_features),
            "ids": _validate("ids", ids, checks.validate_ids),
            "times": _validate("times", times, checks.validate_times),
        }
        lengths = [len(array) for array in rows.values() if array is not None]
        if count is None and not lengths:
            raise ValueError("A `NodeSet` needs `features`, `ids` or `count`.")
        count = checks.validate_count("count", lengths[0] if count is None else count, 0)
        _initialize(self, rows, count, "node", labels, feature_names, class_names)
        splits = None if splits is None else validate_splits("splits", splits, count)
        vars(self).update(count=count, splits=splits)

    def get_ids(self) -> Array:
        """Return `ids` or, without any, the indices."""
        return np.arange(self.count) if self.ids is None else self.ids

    def __repr__(self) -> str:
        return f"NodeSet({self.count} nodes{_list_fields(self, 'features labels ids times')})"


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class EdgeSet:
    """Edges from one node set to another. Every argument becomes a read-only attribute.

    Args:
        source: The name of the senders' node set.
        target: The name of the receivers' node set, which may equal `source`.
        senders: Indices into `source`, `(E,)`. E may be 0.
        receivers: Indices into `target`, `(E,)`.
        features: A matrix `(E, D)`.
        weights: Edge weights, `(E,)`.
        times: Numeric or `datetime64` timestamps, `(E,)`.
        labels: An array `(E, ...)`, which `split_links` turns into labelled pairs.
        feature_names: A name for each column of `features`.
        class_names: The names of the classes 0, 1, ...

    Example:
        >>> ks.EdgeSet("author", "paper", [0, 0], [1, 2], weights=[0.5, 1])
        EdgeSet(2 edges from 'author' to 'paper'; weights)
    """

    source: str
    target: str
    senders: Array
    receivers: Array
    features: Array | None
    weights: Array | None
    times: Array | None
    labels: Labels | None
    feature_names: tuple[str, ...] | None
    class_names: tuple[str, ...] | None

    def __init__(
        self,
        source: str,
        target: str,
        senders: Any,
        receivers: Any,
        *,
        features: Any = None,
        weights: Any = None,
        times: Any = None,
        labels: Any = None,
        feature_names: Any = None,
        class_names: Any = None,
    ) -> None:
        rows = {
            "senders": checks.validate_indices("senders", senders),
            "receivers": checks.validate_indices("receivers", receivers),
            "features": _validate("features", features, checks.validate_features),
            "weights": _validate("weights", weights, checks.validate_feature_vector),
            "times": _validate("times", times, checks.validate_times),
        }
        _initialize(self, rows, len(rows["senders"]), "edge", labels, feature_names, class_names)
        vars(self).update(source=source, target=target)

    @property
    def count(self) -> int:
        """The number of edges."""
        return len(self.senders)

    def _replace(self, **fields: Any) -> Self:
        edge_set = object.__new__(type(self))
        vars(edge_set).update(vars(self) | fields)
        return edge_set

    def _gather(self, rows: Array) -> Self:
        names = ("senders", "receivers", "features", "weights", "times", "labels")
        fields = {name: getattr(self, name) for name in names}
        return self._replace(
            **{k: gather_rows(v, rows) for k, v in fields.items() if v is not None}
        )

    def __repr__(self) -> str:
        fields = _list_fields(self, "features weights times labels")
        return f"EdgeSet({self.count} edges from {self.source!r} to {self.target!r}{fields})"


class SetSchema(NamedTuple):
    """The names in a heterogeneous graph, in sorted order, and the sets of its targets."""

    node_sets: tuple[str, ...]
    edge_sets: dict[str, tuple[str, str]]  # the source and the target of each
    node_set: str | None = None  # that of node-level targets
    edge_set: str | None = None  # that of pairs or links

    @classmethod
    def from_json(cls, text: str | None) -> Self | None:
        """Invert `json.dumps`."""
        if text is None:
            return None
        node_sets, ends, *names = json.loads(text)
        return cls(tuple(node_sets), {name: tuple(pair) for name, pair in ends.items()}, *names)

    @property
    def output_set(self) -> str:
        """The node set whose rows are the "node" rows of a batch."""
        source = self.edge_sets[self.edge_set][0] if self.edge_set else self.node_sets[0]
        return self.node_set or source


@dataclasses.dataclass(frozen=True, eq=False)
class SetLayout:
    """The sets behind a joined `Graph`, which numbers all nodes consecutively, set by set.

    That graph's `node_categories` and `edge_types` index the sets, and its `node_set_rows` and
    `edge_set_rows` index their arrays. Loaders and splits thus work on one graph, while features
    keep their own widths.
    """

    node_sets: dict[str, NodeSet]
    edge_sets: dict[str, EdgeSet]
    node_set: str | None = None
    edge_set: str | None = None

    @functools.cached_property
    def schema(self) -> SetSchema:
        """The names, without any data."""
        ends = {name: (edges.source, edges.target) for name, edges in self.edge_sets.items()}
        return SetSchema(tuple(self.node_sets), ends, self.node_set, self.edge_set)

    @functools.cached_property
    def ranges(self) -> dict[str, slice]:
        """The joined indices of each node set."""
        bounds = np.cumsum([0, *(nodes.count for nodes in self.node_sets.values())]).tolist()
        return dict(zip(self.node_sets, map(slice, bounds, bounds[1:]), strict=True))

    def get_pair_offsets(self) -> Array:
        """Return the first joined index of the source and of the target of `edge_set`."""
        ends = self.schema.edge_sets[str(self.edge_set)]
        return np.array([self.ranges[name].start for name in ends], np.int32)

    def join_labels(self) -> Labels | None:
        """Return a label per joined node: those of `node_set`, and NaN elsewhere."""
        if self.node_set is None or (labels := self.node_sets[self.node_set].labels) is None:
            return None
        rows, count = self.ranges[self.node_set], sum(x.count for x in self.node_sets.values())

        def expand_rows(array: Array) -> Array:
            joined = np.full((count, *array.shape[1:]), np.nan, np.float32)
            joined[rows] = array
            return joined

        joined_labels: Labels = map_field(expand_rows, labels)
        return joined_labels

    def describe_fields(self) -> dict[str, Any]:
        """Return what the graphs of one data set must agree on."""
        sets: list[tuple[str, Any]] = [*self.node_sets.items(), *self.edge_sets.items()]
        fields = [
            (name, field, values.shape[1:])
            for name, items in sets
            for field in ("features", "weights", "times")
            if (values := getattr(items, field, None)) is not None
        ]
        return self.schema._asdict() | {"fields": fields}


def is_reverse(name: str, edge_sets: Collection[str]) -> bool:
    """Return whether `to_undirected` would give one of `edge_sets` a reverse with this `name`."""
    return name.endswith(REVERSE_SUFFIX) and name.removesuffix(REVERSE_SUFFIX) in edge_sets


def _validate(name: str, value: Any, validate: Callable[[str, Any], Any]) -> Any:
    return None if value is None else validate(name, value)


def _validate_node_features(name: str, value: Any) -> Array:
    is_mapped = isinstance(value, np.memmap)  # as `nodes`, it is not copied
    return checks.validate_features("nodes" if is_mapped else name, value)


def _initialize(
    items: Any, rows: dict[str, Any], count: int, kind: str, labels: Any, *names: Any
) -> None:
    for name, array in rows.items():
        if array is not None:
            checks.validate_rows(name, array, count, kind)
    width = 0 if rows["features"] is None else rows["features"].shape[1]
    validate_columns = functools.partial(checks.validate_names, column_count=width)
    vars(items).update(
        rows,
        labels=None if labels is None else checks.validate_labels("labels", labels, count, kind),
        feature_names=_validate("feature_names", names[0], validate_columns),
        class_names=_validate("class_names", names[1], checks.validate_names),
    )


def _list_fields(items: Any, names: str) -> str:
    present = [name for name in names.split() if getattr(items, name) is not None]
    return f"; {', '.join(present)}" if present else ""
