"""The numbers of node categories and edge types, which a layer's `build` cannot read off shapes."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType

from keras_sinc.graph import GraphDataset

FIELDS = ("node_categories", "edge_types", "embedding_rows")

_DEFAULTS = ContextVar[Mapping[str, int]]("keras_sinc_cardinalities", default=MappingProxyType({}))


def get_declared(graph: object) -> dict[str, int]:
    """Return the cardinalities that `GraphInput` was given, if `graph` comes from it."""
    tensors = graph if isinstance(graph, Mapping) else {}
    return {name: x.num_values for name, x in tensors.items() if hasattr(x, "num_values")}


@contextlib.contextmanager
def set_defaults(counts: Mapping[str, int]) -> Iterator[None]:
    """Make `counts` the default of the layers that are built within the context."""
    token = _DEFAULTS.set({**_DEFAULTS.get(), **counts})
    try:
        yield
    finally:
        _DEFAULTS.reset(token)


def resolve_count(field: str, count: int | None) -> int:
    """Return the cardinality of `field` to build for: `count`, or else the default."""
    default = _DEFAULTS.get().get(field)
    count = default if count is None else count
    if count is None:
        raise ValueError(
            f"`graph` has `{field}`, but not how many there are. Pass `num_{field}`, or 0 to "
            "ignore them."
        )
    if 0 < count < (default or 0):
        raise ValueError(f"`num_{field}` is {count}, but the graphs have {default}.")
    return count


def count_values(graphs: GraphDataset | None) -> dict[str, int]:
    """Return the cardinality of each of `FIELDS` that is a model input in `graphs`."""
    if graphs is None:
        return {}
    names = {"embedding_rows"} if graphs.set_schema else set(FIELDS)
    counts = {k: int(graphs.fields[k].max(initial=0)) + 1 for k in names & set(graphs.fields)}
    type_names = graphs.edge_type_names
    return counts | {"edge_types": len(type_names)} if type_names else counts
