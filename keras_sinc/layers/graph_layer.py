"""The base class of layers that take a graph."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import keras

from keras_sinc.graph.fields import Array

Shape = tuple[int | None, ...]

_Class = TypeVar("_Class", bound=type)


def register(cls: _Class) -> _Class:
    """Let a saved model name `cls` without `custom_objects`."""
    return cast(_Class, keras.saving.register_keras_serializable("keras_sinc")(cls))


def is_library_method(method: Callable[..., Any]) -> bool:
    """Return whether `method` is defined in this package, and is not a user's override."""
    return str(method.__module__).startswith("keras_sinc.")


class GraphLayer(keras.layers.Layer):
    """A layer that is called as `layer(x, graph)`, and declares what it needs of the graph.

    Attributes:
        reads: Which of `"edges"` and `"edge_types"` it uses, if the graph has them.
        hops: The radius of its receptive field. A `NeighborLoader` needs a fanout for each hop.
        attention_level: What `call(..., return_attention=True)` returns weights for, if anything.
        num_edge_types: The number of edge types that it was built for, if it reads them.
        supports_bipartite: Whether `x` may be `(sender_x, receiver_x)`.

    Example:
        >>> class NeighborMean(ks.layers.GraphLayer):
        ...     hops = 1
        ...
        ...     def call(self, x, graph):
        ...         return ks.ops.aggregate(x, graph, "mean")
        >>> graph = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
        >>> tuple(NeighborMean()(np.ones((3, 4)), graph).shape)
        (3, 4)
    """

    reads: tuple[str, ...] = ()
    hops = 0
    supports_bipartite = False
    attention_level: Literal["edge", "node"] | None = None
    num_edge_types: int | None = None

    def adapt_to_degrees(self, get_degrees: Callable[[], Array]) -> None:
        """Measure statistics of the training nodes' in-degrees. Every `fit` calls this first."""
