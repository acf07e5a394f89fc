"""Assignment of node and edge table columns to the fields of a graph."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from keras_sinc.graph import Graph
from keras_sinc.io import encoding, read_options
from keras_sinc.io.encoding import Names, Reference
from keras_sinc.io.tabular import cells, features, labels, time_column
from keras_sinc.io.tabular.table import Table, is_index_column

Columns = str | Sequence[str] | None

# Columns with these names are excluded from the default features.
_NODE_LABEL_NAMES = ("label", "labels")
_EDGE_LABEL_NAMES = (*_NODE_LABEL_NAMES, "edge_label", "state_label", "target", "class", "y")
_EDGE_ROLES = ("edge_label", "weight", "edge_type", "edge_time")
_NODE_ROLES = ("label", "node_category")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Roles:
    """The options that `from_dataframes`, `read_csv` and `from_networkx` share.

    Attributes:
        label: The node column to predict, or several numeric ones. Defaults to a column named
            "label" or "target". It is never a feature.
        edge_label: The edge column to predict. The edges become labelled pairs. It is a feature
            only if `edge_features` lists it, which requires edge times.
        unlabelled: The values that mark a missing label, such as "unknown" or -1.
        features: The node columns to encode. Defaults to all that have no other role.
        exclude: Node columns to omit from the default features.
        edge_features: The edge columns to encode, with the same default.
        categorical: Columns to encode as categories regardless of their contents.
        regression: Whether numeric labels are regression targets. By default, integers are classes.
        fill: The replacement for empty cells in numeric features.
        weight: The column of `edge_weights`, or `None`.
        edge_type: The column of `edge_types`, or `None`.
        edge_time: The column of `edge_times`, or `None`.
        node_category: The integer column of `node_categories`, or `None`.
        like: Reference data or a trained model whose features, edge types and classes to use.
        explicit: The names of the options that the user passed.
        inherited: The names of the options taken from `like`. Their columns may be absent.
    """

    label: Columns = None
    edge_label: Columns = None
    unlabelled: Any = None
    features: Columns = None
    exclude: Columns = None
    edge_features: Columns = None
    categorical: Columns = None
    regression: bool | None = None
    fill: float | None = None
    weight: str | None = "weight"
    edge_type: str | None = "edge_type"
    edge_time: str | None = "timestamp"
    node_category: str | None = "node_category"
    like: Reference = None
    explicit: frozenset[str] = frozenset()
    inherited: frozenset[str] = frozenset()

    @classmethod
    def from_arguments(cls, like: Reference, **arguments: Any) -> Self:
        """Create roles from `arguments`, with defaults from `like`."""
        explicit = {k: v for k, v in arguments.items() if v is not None or getattr(cls, k, True)}
        names = {field.name for field in dataclasses.fields(cls)} - set(explicit)
        if explicit.keys() & {"label", "edge_label"}:
            names -= {"label", "edge_label"}
        inherited = {k: v for k, v in read_options.get_options(like).items() if k in names}
        options: dict[str, Any] = inherited | explicit | {"like": like}
        return cls(explicit=frozenset(explicit), inherited=frozenset(inherited), **options)

    def get_reserved_columns(self, edges: Table) -> set[str]:
        """Return the edge columns that have a role, and so cannot be endpoints."""
        names = [name for role in _EDGE_ROLES for name in as_list(getattr(self, role))]
        names += [*as_list(self.edge_features), *_NODE_LABEL_NAMES, "relation", "type"]
        return set(filter(None, map(edges.find_column, names)))

    def encode_tables(self, nodes: Table, edges: Table) -> dict[str, Any]:
        """Return the fields for `build_graph`, except the endpoints and node ids."""
        if self.label is not None and self.edge_label is not None:
            raise ValueError("Pass `label` or `edge_label`, not both: a graph has one task.")
        for name in as_list(self.label) if "label" in self.explicit else ():
            if edges.find_column(name) and not nodes.find_column(name):
                raise ValueError(
                    f"Pass an edge column as `edge_label=`, not `label`. Received: {name!r}."
                )
        for name in as_list(None if "categorical" in self.inherited else self.categorical):
            if not (nodes.find_column(name) or edges.find_column(name)):
                nodes.require_column("categorical", name)
        node_fields = self.encode_nodes(nodes)
        edge_fields = self.encode_edges(edges)
        options = node_fields["read_options"] | edge_fields["read_options"]
        return node_fields | edge_fields | {"read_options": options}

    def encode_edges(self, edges: Table) -> dict[str, Any]:
        """Return the edge fields and labels, and the options that produced them."""
        fields = self._reset_absent(edges, _EDGE_ROLES)._encode_edges(edges)
        options = fields["read_options"]
        if self.edge_label is not None:  # new rows without the label column are pairs too
            options.setdefault("edge_label", as_list(self.edge_label))
        if "edge_time" in self.inherited and self.edge_time and len(edges):
            time = options.get("edge_time", self.edge_time)
            options["edge_time"] = edges.require_column("edge_time", time)
        return fields

    def encode_nodes(self, table: Table) -> dict[str, Any]:
        """Return the node features, labels and categories, and the options that produced them."""
        return self._reset_absent(table, _NODE_ROLES)._encode_nodes(table)

    def _reset_absent(self, table: Table, roles: Sequence[str]) -> Self:
        """Return a copy in which inherited roles whose columns `table` lacks are reset."""
        defaults: dict[str, Any] = {
            role: getattr(Roles, role)
            for role in self.inherited.intersection(roles)
            if not all(map(table.find_column, as_list(getattr(self, role))))
        }
        return dataclasses.replace(self, **defaults)

    def _encode_nodes(self, table: Table) -> dict[str, Any]:
        known_names = encoding.get_names(self.like, "feature_names")
        selected = self._select_columns(table, "features", known_names)
        label = [table.require_column("label", name) for name in as_list(self.label)]
        if leaked := set(label) & set(selected or ()):
            raise ValueError(
                "`label` must not be a feature in `features` or `like`, because it would leak into "
                f"the inputs. Remove it from the features. Received: {leaked.pop()!r}."
            )
        if self.label is None and self.edge_label is None:
            label = _infer_label(table, selected or ())
        fields: dict[str, Any] = {}
        if label:
            fields["node_labels"], fields["class_names"] = self._encode_labels(table, label)
        if category := self._find_column(table, "node_category", selected):
            fields["node_categories"] = _require_numbers(table, category)
        options = {
            "label": label or None,
            "unlabelled": self._get_markers() or None,
            "categorical": list(map(str, as_list(self.categorical))) or None,
            "regression": None if self.regression is None else bool(self.regression),
            "fill": None if self.fill is None else float(self.fill),
        }
        fields["read_options"] = {k: v for k, v in options.items() if v is not None}
        fields["read_options"]["node_category"] = category
        excluded = {*label, category, *map(table.find_column, _NODE_LABEL_NAMES)}
        excluded |= {table.require_column("exclude", name) for name in as_list(self.exclude)}
        nodes, names = self._encode_features(table, selected, known_names, excluded)
        if nodes is None:
            return fields | encoding.make_constant_nodes(len(table))
        return fields | {"nodes": nodes, "feature_names": names}

    def _get_markers(self) -> list[str]:
        values = [self.unlabelled] if np.isscalar(self.unlabelled) else as_list(self.unlabelled)
        return list(map(encoding.format_value, values))

    def _encode_labels(self, table: Table, columns: list[str]) -> tuple[Any, Names | None]:
        table = labels.clear_markers(table, columns, self._get_markers())
        categorical = columns[0] in self._find_categorical(table)
        return labels.encode_columns(table, columns, self.like, self.regression, categorical)

    def _encode_edges(self, table: Table) -> dict[str, Any]:
        known_names = encoding.get_names(self.like, "edge_feature_names")
        selected = self._select_columns(table, "edge_features", known_names)
        label = [table.require_column("edge_label", name) for name in as_list(self.edge_label)]
        used, categorical = [*(selected or ()), *label], self._find_categorical(table)
        fields: dict[str, Any] = {}
        if weight := self._find_column(table, "weight", used):
            fields["edge_weights"] = _require_numbers(table, weight)
        time = self._find_column(table, "edge_time", used)
        if not time and self.edge_time is not None:
            time = time_column.find_time_column(table, [*used, weight, *categorical])
        if time:
            advice = "Pass `edge_time=None` to read no times."
            fields["edge_times"] = cells.to_times(table, time, table[time], advice)
        type_names = encoding.get_names(self.like, "edge_type_names")
        if edge_type := self._find_column(table, "edge_type", used):
            codes, names = cells.to_categories(table, edge_type, table[edge_type])
            table.reject_cells(edge_type, codes < 0, "Every edge needs a type.")
            fields["edge_types"], fields["edge_type_names"] = encoding.encode_classes(
                codes, names, type_names, f"{edge_type!r} in {table.source}"
            )
        elif type_names and len(table):
            raise ValueError(
                f"`like` has edge types. Pass their column in {table.source} as `edge_type=`. "
                f"Received: the columns {table.names[:20]}."
            )
        elif type_names:
            fields |= {"edge_types": [], "edge_type_names": type_names}
        if selected is None and encoding.get_names(self.like, "feature_names"):
            selected = []  # `like` has named node features but no edge features
        if label:
            fields["edge_labels"], fields["class_names"] = self._encode_labels(table, label)
            if not time and (leaked := set(label) & {*(selected or ()), weight, edge_type}):
                raise ValueError(
                    "`edge_label` is also an input. Without `edge_time`, each pair's label would "
                    f"leak through its own edge. Received: {leaked.pop()!r}."
                )
        if selected is None:
            time_column.check_no_other_dates(table, [time, *label, *categorical])
        label_names = [n for n in _EDGE_LABEL_NAMES if n != "y" or not table.find_column("x")]
        reserved = map(table.find_column, ("id", "networkx_key", *label_names))
        excluded = {weight, time, edge_type, *label, *reserved}
        fields["edges"], columns = self._encode_features(table, selected, known_names, excluded)

        inferred = list(columns or ()) if selected is None else []
        for role, column in (("weight", weight), ("edge_type", edge_type)):
            inferred += [column] if column and role not in self.explicit else []
        options: dict[str, Any] = {"weight": weight, "edge_type": edge_type}
        options |= {"edge_time": time} if time or self.edge_time is None else {}
        options |= {"edge_label": label} if label else {}
        options["inferred_edge_inputs"] = inferred
        return fields | {"edge_feature_names": columns, "read_options": options}

    def _select_columns(
        self, table: Table, argument: str, known_names: Names | None
    ) -> list[str] | None:
        """Return the feature columns that the user or `like` specifies, or `None`."""
        requested = getattr(self, argument)
        selected = [table.require_column(argument, name) for name in as_list(requested)]
        if known_names is None:
            return None if requested is None else selected
        expected = list(features.map_columns(table, known_names))
        if requested is not None and len(table) and set(selected) != set(expected):
            raise ValueError(
                f"`{argument}` must be {expected} as in `like`, or unset. Received: {selected}."
            )
        return expected

    def _find_column(self, table: Table, role: str, selected: list[str] | None) -> str | None:
        """Return the column for `role`. It may be absent only if it has the default name."""
        name = getattr(self, role)
        if name is None:
            return None
        if name != getattr(Roles, role):
            return table.require_column(role, name)
        column = table.find_column(name)
        is_feature = column in (selected or ()) and role not in self.explicit | self.inherited
        if not column or is_feature or (len(table) and table.frame[column].isna().all()):
            return None
        return column

    def _find_categorical(self, table: Table) -> set[str]:
        return set(filter(None, map(table.find_column, as_list(self.categorical))))

    def _encode_features(
        self,
        table: Table,
        selected: list[str] | None,
        known_names: Names | None,
        excluded: set[Any],
    ) -> tuple[Any, Names | None]:
        if known_names is not None:
            return features.encode_like(table, known_names, self.fill), known_names
        remaining = [
            name for name in table.names if name not in excluded and not is_index_column(name)
        ]
        columns = remaining if selected is None else selected
        categorical = self._find_categorical(table)
        return features.encode_columns(
            table, columns, explicit=selected is not None, categorical=categorical, fill=self.fill
        )


def build_graph(fields: dict[str, Any]) -> Graph:
    """Build a directed graph from the result of `Roles.encode_tables`, endpoints and node ids."""
    fields = dict(fields)
    options, edge_labels = fields.pop("read_options", {}), fields.pop("edge_labels", None)
    graph = Graph(**fields)._with_read_options(**options)
    if "edge_label" in options and graph.num_edges:
        pairs = np.column_stack([graph.senders, graph.receivers])
        graph = graph.with_pairs(pairs, edge_labels, times=graph.edge_times, hide_edges=False)
    return graph


def as_list(columns: Any) -> list[Any]:
    """Return `None`, one name or a sequence of names as a list."""
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) else list(columns)


def _infer_label(table: Table, selected: Collection[str]) -> list[str]:
    candidates = [n for n in map(table.find_column, ("label", "target")) if n and n not in selected]
    # In Gephi and GML, "label" is a node's display name.
    candidates = [n for n in candidates if table.frame[n].count() and not _is_name_column(table[n])]
    if len(candidates) > 1:
        raise ValueError(f"{table.source} has both {candidates}. Pass one of them as `label=`.")
    return candidates


def _is_name_column(column: Any) -> bool:
    return cells.infer_kind(column) == "text" and cells.is_mostly_unique(column)


def _require_numbers(table: Table, name: str) -> Any:
    values = cells.to_numbers(table, name, table[name])
    table.reject_cells(name, np.isnan(values), "Every row needs a number here.")
    return values
