"""The base class of layers that take a tensor per node set."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch import context
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph.fields import join_key
from keras_sinc.graph.sets import SetSchema
from keras_sinc.layers.graph_layer import GraphLayer

NodeTensors = Mapping[str, Tensor]

_DEFAULT_SCHEMA: ContextVar[SetSchema | None] = ContextVar("keras_sinc_sets", default=None)


@contextlib.contextmanager
def set_default_schema(schema: SetSchema | None) -> Iterator[None]:
    """Make `schema` the default of the layers that are first called within the context."""
    token = _DEFAULT_SCHEMA.set(schema or _DEFAULT_SCHEMA.get())
    try:
        yield
    finally:
        _DEFAULT_SCHEMA.reset(token)


def get_declared_schema(graph: object) -> SetSchema | None:
    """Return the sets that `GraphInput` was given, if `graph` comes from it."""
    return getattr(graph.get("pairs"), "set_schema", None) if isinstance(graph, Mapping) else None


class HeteroLayer(GraphLayer):
    """A layer that is called as `layer(x, graph)`, where `x` and the result are dicts by node set.

    `graph` has keys such as `"writes.senders"`. A node set that receives no edge set is returned
    unchanged.

    Args:
        edge_sets: The source and the target of each edge set. By default, those of `GraphInput`
            or of the model's first graphs.
        outputs: The node sets to compute and return; by default, all.
        **kwargs: The arguments of `keras.layers.Layer`.
    """

    hops = 1

    def __init__(
        self,
        *,
        edge_sets: Mapping[str, Sequence[str]] | None = None,
        outputs: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        # Tuples, which Keras does not wrap for tracking.
        self._ends = None if edge_sets is None else _list_ends(edge_sets)
        outputs = [outputs] if isinstance(outputs, str) else outputs
        self._output_sets = None if outputs is None else tuple(outputs)

    @property
    def edge_sets(self) -> dict[str, tuple[str, str]]:
        """The source and the target of each edge set whose messages the layer computes."""
        ends = {name: (source, target) for name, source, target in self._ends or ()}
        return {name: pair for name, pair in ends.items() if self._is_output(pair[1])}

    def __call__(self, x: NodeTensors, graph: GraphDict, **kwargs: Any) -> Any:
        """Run the layer on a dict of node features, and a dict with the edge sets."""
        if not isinstance(x, Mapping):
            raise TypeError(f"`x` must be a dict by node set. Received: a {type(x).__name__}.")
        if self._ends is None:
            if (schema := get_declared_schema(graph) or _DEFAULT_SCHEMA.get()) is None:
                raise ValueError(
                    f"{self.name!r} does not know which node sets each edge set joins. Pass "
                    "`edge_sets=`, or use `GraphInput(like=graph)`."
                )
            self._ends = _list_ends(schema.edge_sets)
        needed = {name for pair in self.edge_sets.values() for name in pair}
        if missing := {*needed, *(self._output_sets or ())} - set(x):
            raise ValueError(f"`x` must have the node sets {sorted(missing)}. Received: {[*x]}.")
        return super().__call__(dict(x), dict(graph), **kwargs)

    def call(self, x: NodeTensors, graph: GraphDict, training: bool | None = None) -> Any:
        """Return the new features of each node set."""
        padded, trim = pad_empty_sets(x)
        padded = {name: keras.ops.cast(h, self.compute_dtype) for name, h in padded.items()}
        updated = trim(self.update_sets(padded, graph, training))
        return {name: updated.get(name, x[name]) for name in x if self._is_output(name)}

    def update_sets(self, x: NodeTensors, graph: GraphDict, training: bool | None) -> NodeTensors:
        """Return the new features of the node sets that receive an edge set."""
        raise NotImplementedError

    def get_output_width(self, name: str) -> int | None:
        """Return the width of the node set `name`, or `None` if it is returned unchanged."""
        raise NotImplementedError

    def compute_output_spec(self, x: NodeTensors, graph: Any, training: Any = None) -> Any:
        """Return the specs of the results of `call`."""
        shapes = {k: (h.shape[0], self.get_output_width(k) or h.shape[1]) for k, h in x.items()}
        return {
            k: keras.KerasTensor(shapes[k], self.compute_dtype) for k in x if self._is_output(k)
        }

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        ends = self._ends and [list(triple) for triple in self._ends]
        outputs = self._output_sets and list(self._output_sets)
        return {**super().get_config(), "edge_sets": ends, "outputs": outputs}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """Create a layer from `config`, in which names are values, since Keras reserves keys."""
        ends = config["edge_sets"]
        config = config | {"edge_sets": ends and {name: pair for name, *pair in ends}}
        return cls(**config)

    def _is_output(self, name: str) -> bool:
        return self._output_sets is None or name in self._output_sets


def _list_ends(edge_sets: Mapping[str, Sequence[str]]) -> tuple[tuple[str, str, str], ...]:
    return tuple((name, source, target) for name, (source, target) in sorted(edge_sets.items()))


def select_edge_set(graph: GraphDict, name: str, target: str) -> dict[str, Any]:
    """Return the graph dict for a convolution over the edge set `name` into the set `target`."""
    view = ops.select_set(graph, name)
    sizes = graph.get(join_key(target, "graph_sizes"))
    return view if sizes is None else view | {"graph_sizes": sizes}


def pad_empty_sets(x: NodeTensors) -> tuple[NodeTensors, Any]:
    """Add a row to each set that may be empty, as gathers need one. Also return the inverse."""
    is_padded = context.get_batch() is not None
    names = [name for name, h in x.items() if not (is_padded or h.shape[0])]

    def trim(outputs: NodeTensors) -> NodeTensors:
        return {name: h[:-1] if name in names else h for name, h in outputs.items()}

    return {**x, **{name: keras.ops.pad(x[name], [(0, 1), (0, 0)]) for name in names}}, trim
