"""The record of how each set of a `HeteroGraph` was read, which `like=` repeats."""

from typing import Any, NamedTuple

from keras_sinc.graph import HeteroGraph, joining
from keras_sinc.graph.hetero import unwrap_graph, wrap_graph
from keras_sinc.io.encoding import Names, Reference


class SetReference(NamedTuple):
    """The `like` of one set, with the attributes that the readers of a `Graph` use."""

    read_options: dict[str, Any]
    feature_names: Names | None = None
    edge_feature_names: Names | None = None
    class_names: Names | None = None
    edge_type_names: Names | None = None

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "SetReference":
        """Return the names and the options among the arguments for a `Graph`."""
        return cls(**{name: fields[name] for name in cls._fields if name in fields})


def get_options(like: Reference) -> dict[str, Any]:
    """Return the read options of `like`, which must have read a `HeteroGraph` if it is set."""
    if like is None:
        return {}
    if "node_sets" not in getattr(like, "read_options", {}):
        raise ValueError(
            "`like` must be a `HeteroGraph` from this reader, or a model trained on one. "
            f"Received: a {type(like).__name__} without such read options."
        )
    return like.read_options


def get_reference(like: Reference, kind: str, name: str) -> SetReference | None:
    """Return the `like` of the set `name`, where `kind` is `"node_sets"` or `"edge_sets"`."""
    if like is None:
        return None
    if (record := get_options(like)[kind].get(name)) is None:
        known = list(like.read_options[kind])
        raise ValueError(f"`like` has the {kind} {known}. Omit or exclude {name!r}.")
    options, *names = record
    return SetReference(options, *(x and tuple(x) for x in names))


def record_options(
    graph: HeteroGraph,
    node_sets: dict[str, SetReference],
    edge_sets: dict[str, SetReference],
    like: Reference,
    node_set: str | None = None,
    **options: Any,
) -> HeteroGraph:
    """Return `graph` with the references of its sets, and other `options`, as `read_options`.

    New data may be unlabelled, so the targets' `node_set` defaults to that of `like`.
    """
    joined = unwrap_graph(graph)
    if node_set := node_set or graph.node_set or get_options(like).get("node_set"):
        joined = joining.select_node_set(joined, node_set)
    joined = joined._with_read_options(
        node_set=node_set,
        node_sets={name: list(x) for name, x in node_sets.items()},
        edge_sets={name: list(x) for name, x in edge_sets.items()},
        **options,
    )
    recorded: HeteroGraph = wrap_graph(joined)
    return recorded
