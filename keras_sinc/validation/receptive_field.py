"""The radius of a model's receptive field, in hops."""

from collections.abc import Sized

import keras

from keras_sinc.layers.base import Conv
from keras_sinc.layers.graph_layer import GraphLayer, is_library_method
from keras_sinc.layers.hetero import HeteroConv
from keras_sinc.training import keras_compat
from keras_sinc.training.schema_model import SchemaModel
from keras_sinc.validation import padding_probe


def count_hops(operation: keras.Operation) -> int:
    """Return the declared `hops` of a layer or a model, or else a lower bound."""
    if hasattr(operation, "hops"):  # any `GraphLayer`, `GNN`, or a user's class that declares it
        return int(operation.hops)
    network = operation.network if isinstance(operation, SchemaModel) else operation
    if network is None or not isinstance(network, keras.Function):
        return 0
    hops: dict[int, int] = {}  # the longest path to each tensor, by `id`
    stack = list(network.outputs)
    while stack:
        producer, inputs = keras_compat.get_producer(stack[-1])
        if unvisited := [x for x in inputs if id(x) not in hops]:
            stack += unvisited
        else:
            input_hops = max((hops[id(x)] for x in inputs), default=0)
            hops[id(stack.pop())] = input_hops + count_hops(producer)
    return max(hops[id(x)] for x in network.outputs)


def count_remaining_hops(network: keras.Function) -> dict[int, int]:
    """Return the longest path after each operation, by `id`; nothing unless all are local."""
    remaining: dict[int, int] = {}
    visited: dict[int, int] = {}  # the same for each tensor
    stack = [(x, 0) for x in network.outputs]
    while stack:
        x, hops = stack.pop()
        if visited.get(id(x), -1) < hops:
            visited[id(x)], (producer, inputs) = hops, keras_compat.get_producer(x)
            if not is_local(producer):
                return {}
            remaining[id(producer)] = max(hops, remaining.get(id(producer), 0))
            stack += [(y, hops + count_hops(producer)) for y in inputs]
    return remaining


def is_local(operation: keras.Operation) -> bool:
    """Return whether no row of `operation`'s result depends on a row beyond its `hops`."""
    parts = operation.convs if type(operation) is HeteroConv else [operation]
    has_batch_norm = any(w.name == "moving_mean" for w in getattr(operation, "weights", ()))
    return not has_batch_norm and all(map(is_trimmable, parts))


def check_hops(model: keras.Model, fanouts: Sized) -> int:
    """Return the model's hop count, and raise if a sample with `fanouts` has fewer."""
    if (hops := count_hops(model)) > len(fanouts):
        raise ValueError(
            f"The model reads nodes {hops} hops away. Give `fanouts` an entry for each hop, or "
            f"lower the model's `depth`. Received: {len(fanouts)} fanouts."
        )
    return hops


def is_trimmable(operation: keras.Operation) -> bool:
    """Return whether a `HopTrimmer` may run `operation` on only the leading nodes of a sample."""
    if isinstance(operation, Conv):  # an `NCMP`'s hooks are row-wise by contract
        returns_attention = isinstance(getattr(operation, "output", None), tuple | list)
        return is_library_method(type(operation).call) and not returns_attention
    if isinstance(operation, keras.Sequential):
        return all(map(is_trimmable, operation.layers))
    is_container = isinstance(operation, keras.Model | GraphLayer)
    return not is_container and padding_probe.is_rowwise(operation)
