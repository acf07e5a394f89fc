"""A convolution per edge set."""

import functools
from collections.abc import Mapping
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch import context
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.base import Conv, clone_conv
from keras_sinc.layers.graph_layer import is_library_method, register
from keras_sinc.layers.hetero_layer import HeteroLayer, NodeTensors, select_edge_set
from keras_sinc.layers.hop_trimming import trim_receivers
from keras_sinc.layers.sinc import SINCConv

_COMBINERS = {"sum": "add", "mean": "add", "max": "maximum", "min": "minimum"}


@register
class HeteroConv(HeteroLayer):
    r"""One convolution per edge set $r$, combined at each node set.

    $$h^*_u = \bigoplus_{r \to u} \mathrm{conv}_r\big(h_u, \{h_v : v \in N_r(u)\}\big)$$

    With `SAGEConv`, this is the R-GCN of [Schlichtkrull et al.
    (2018)](https://arxiv.org/abs/1703.06103). The `SINCConv`s into one node set add their
    contexts, so that each message sees all of its receiver's relations.

    Args:
        conv: A layer, which is cloned for each edge set, without self-loops between two node sets;
            or a dict of layers by edge set, which omits the other sets.
        aggregator: $\oplus$: `"sum"`, `"mean"`, `"max"` or `"min"`.
        **kwargs: The arguments of `HeteroLayer`.

    Example:
        >>> ends = {"buys": ("user", "item")}
        >>> layer = ks.layers.HeteroConv(ks.layers.SAGEConv(8), edge_sets=ends)
        >>> x = {"user": np.ones((2, 3)), "item": np.ones((4, 5))}
        >>> graph = {"buys.senders": np.array([0, 1]), "buys.receivers": np.array([3, 0])}
        >>> tuple(layer(x, graph)["item"].shape)
        (4, 8)
    """

    def __init__(
        self, conv: keras.Layer | Mapping[str, keras.Layer], aggregator: str = "sum", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.aggregator = checks.validate_choice("aggregator", aggregator, _COMBINERS)
        layers = list(conv.values()) if isinstance(conv, Mapping) else [conv]
        if not all(isinstance(layer, keras.Layer) for layer in layers):
            raise TypeError(f"`conv` must be a layer or a dict of layers. Received: {conv!r}.")
        self.hops = max((getattr(layer, "hops", 1) for layer in layers), default=0)
        # Hidden in a function, so that Keras tracks only the layers in use.
        self._get_argument: Any = lambda: conv
        self.convs: list[keras.Layer] = []

    @property
    def edge_sets(self) -> dict[str, tuple[str, str]]:
        """The source and the target of each edge set that has a convolution, in `convs`' order."""
        conv, ends = self._get_argument(), super().edge_sets
        return {k: v for k, v in ends.items() if not isinstance(conv, Mapping) or k in conv}

    def build(self, x_shape: dict[str, Any], graph_shape: dict[str, Any]) -> None:
        """Create `convs`, and their weights."""
        conv = self._get_argument()
        for name in conv if isinstance(conv, Mapping) else ():
            checks.validate_choice("conv", name, [triple[0] for triple in self._ends or ()])
        for index, (name, (source, target)) in enumerate(self.edge_sets.items()):
            changes: dict[str, Any] = {"name": f"conv_{index}"} | (
                {} if source == target else {"add_self_loops": False}
            )
            layer = conv[name] if isinstance(conv, Mapping) else clone_conv(conv, **changes)
            is_limited = isinstance(layer, Conv) and layer.add_self_loops
            if source != target and (is_limited or not getattr(layer, "supports_bipartite", True)):
                raise ValueError(
                    f"The edge set {name!r} joins two node sets, which `{type(layer).__name__}` "
                    f"does not support{' with `add_self_loops=True`' * is_limited}."
                )
            if not layer.built and is_library_method(type(layer).build):
                layer.build((x_shape[source], x_shape[target]), ops.select_set(graph_shape, name))
            self.convs.append(layer)

    def get_output_width(self, name: str) -> int | None:
        """Return the `units` of the convolutions into the node set `name`."""
        pairs = zip(self.convs, self.edge_sets.values(), strict=True)
        widths = {conv.units for conv, (_, target) in pairs if target == name}
        if len(widths) > 1:
            raise ValueError(f"The layers into {name!r} need equal `units`. Received: {widths}.")
        return min(widths, default=None)

    def update_sets(self, x: NodeTensors, graph: GraphDict, training: bool | None) -> NodeTensors:
        """Return the combined outputs of the convolutions into each node set."""
        calls: dict[str, list[tuple[keras.Layer, Any, GraphDict]]] = {}
        hop = self._get_needed_hop()
        for conv, (name, (source, target)) in zip(self.convs, self.edge_sets.items(), strict=True):
            inputs = x[source] if source == target else (x[source], x[target])
            arguments: tuple[Any, GraphDict] = inputs, select_edge_set(graph, name, target)
            arguments = arguments if hop is None else trim_receivers(*arguments, hop)
            calls.setdefault(target, []).append((conv, *arguments))
        outputs = {target: self._combine(group) for target, group in calls.items()}
        for name, h in outputs.items() if hop is not None else ():
            padding = keras.ops.shape(x[name])[0] - keras.ops.shape(h)[0]
            outputs[name] = keras.ops.pad(h, [(0, padding), (0, 0)])
        return outputs

    def _get_needed_hop(self) -> int | None:
        """Return how far from a sample's targets later layers read, if rows can be skipped."""
        active = context.get_context()
        if active is None or not all(getattr(x, "supports_bipartite", False) for x in self.convs):
            return None
        return active.remaining_hops.get(id(self)) if self.hops == 1 else None

    def _combine(self, calls: list[tuple[keras.Layer, Any, GraphDict]]) -> Tensor:
        shares = [type(conv) is SINCConv and conv.context_aggregator for conv, *_ in calls]
        terms = [c.compute_context(*rest) for (c, *rest), s in zip(calls, shares, strict=True) if s]
        if len({term.shape[1] for term in terms}) > 1:
            raise ValueError("The `SINCConv`s into one node set must have equal `hidden_units`.")
        shared = {"context": sum(terms[1:], terms[0])} if terms else {}
        outputs = [
            conv(inputs, view, **(shared if is_shared else {}))
            for (conv, inputs, view), is_shared in zip(calls, shares, strict=True)
        ]
        total = functools.reduce(getattr(keras.ops, _COMBINERS[self.aggregator]), outputs)
        return total / len(outputs) if self.aggregator == "mean" else total

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        conv, serialize = self._get_argument(), keras.saving.serialize_keras_object
        is_dict = isinstance(conv, Mapping)
        conv = [[name, serialize(x)] for name, x in conv.items()] if is_dict else serialize(conv)
        return {**super().get_config(), "conv": conv, "aggregator": self.aggregator}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """Create a layer from the result of `get_config`."""
        conv, deserialize = config["conv"], keras.saving.deserialize_keras_object
        conv = {k: deserialize(x) for k, x in conv} if isinstance(conv, list) else deserialize(conv)
        return super().from_config(config | {"conv": conv})
