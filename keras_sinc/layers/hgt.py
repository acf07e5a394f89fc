"""The heterogeneous graph transformer."""

import math
from typing import Any

import keras

from keras_sinc import ops
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph import checks
from keras_sinc.layers.graph_layer import register
from keras_sinc.layers.hetero_layer import HeteroLayer, NodeTensors, select_edge_set


@register
class HGTConv(HeteroLayer):
    r"""The layer of [Hu et al. (2020)](https://arxiv.org/abs/2003.01332), without its time term.

    Each node set has its own $Q$, $K$, $V$, $A$ and gate $g$. In each head of width $d$, with one
    softmax over all edge sets $r$ into $u$:

    $$m_u = \sum_{r, v \in N_r(u)} \mathrm{softmax}_{r, v}\big(\mu_r \, Q h_u \cdot W^K_r K h_v /
        \sqrt d\big) \, W^V_r V h_v, \qquad h^*_u = g \, A \, \mathrm{GELU}(m_u) + (1 - g) \, h_u$$

    The gate applies only if the input has the width `units`.

    Args:
        units: The width of the output.
        heads: The number of attention heads, which divide `units` between them.
        **kwargs: The arguments of `HeteroLayer`.

    Example:
        >>> layer = ks.layers.HGTConv(8, heads=2, edge_sets={"buys": ("user", "item")})
        >>> x = {"user": np.ones((2, 3)), "item": np.ones((4, 5))}
        >>> graph = {"buys.senders": np.array([0, 1]), "buys.receivers": np.array([3, 0])}
        >>> tuple(layer(x, graph)["item"].shape)
        (4, 8)
    """

    def __init__(self, units: int, *, heads: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = checks.validate_count("units", units)
        self.heads = checks.validate_count("heads", heads)
        if units % heads:
            raise ValueError(f"`units` must be a multiple of `heads` ({heads}). Received: {units}.")

    def build(self, x_shape: dict[str, Any], graph_shape: Any = None) -> None:
        """Create lists of weights, in the sorted order of the sources, targets or edge sets."""

        def add_dense(name: str, widths: list[int]) -> list[keras.Layer]:
            options = {"units": self.units, "dtype": self.dtype_policy}
            layers = [keras.layers.Dense(**options, name=f"{name}_{i}") for i in range(len(widths))]
            for layer, width in zip(layers, widths, strict=True):
                layer.build((None, width))
            return layers

        sources, targets = ([x_shape[name][1] for name in self._get_sets(end)] for end in (0, 1))
        self.keys, self.values = add_dense("key", sources), add_dense("value", sources)
        self.queries = add_dense("query", targets)
        self.outs = add_dense("out", [self.units] * len(targets))
        if self.units in targets:
            self.gates = self.add_weight((len(targets),), "ones", name="gates")  # logits of g
        width, count = self.units // self.heads, len(self.edge_sets)
        for name in ("key_kernels", "value_kernels"):
            initializer = keras.initializers.RandomUniform(-(width**-0.5), width**-0.5)
            shape = count, self.heads, width, width
            setattr(self, name, self.add_weight(shape, initializer, name=name))
        self.priors = self.add_weight((count, self.heads), "ones", name="priors")

    def _get_sets(self, end: int) -> list[str]:
        return sorted({pair[end] for pair in self.edge_sets.values()})

    def get_output_width(self, name: str) -> int | None:
        """Return `units` if the node set `name` receives an edge set."""
        return self.units if name in self._get_sets(1) else None

    def update_sets(self, x: NodeTensors, graph: GraphDict, training: bool | None) -> NodeTensors:
        """Return the new features of the node sets that receive an edge set."""
        width = self.units // self.heads

        def project_sets(layers: list[keras.Layer], end: int) -> dict[str, Tensor]:
            pairs = zip(self._get_sets(end), layers, strict=True)
            return {k: keras.ops.reshape(f(x[k]), (-1, self.heads, width)) for k, f in pairs}

        def transform_heads(h: Tensor, kernel: Tensor) -> Tensor:
            return keras.ops.einsum("nhd,hde->nhe", h, keras.ops.cast(kernel, h.dtype))

        keys, values = project_sets(self.keys, 0), project_sets(self.values, 0)
        queries, parts = project_sets(self.queries, 1), dict[str, list[Any]]()
        for i, (name, (source, target)) in enumerate(self.edge_sets.items()):
            kernel = self.key_kernels[i] * self.priors[i][:, None, None] / math.sqrt(width)
            part = ops.attend(
                lambda query, key: ops.sum_last(query * key),
                queries[target],
                transform_heads(keys[source], kernel),
                transform_heads(values[source], self.value_kernels[i]),
                select_edge_set(graph, name, target),
                return_normalizer=True,
                variables=[],
            )
            parts.setdefault(target, []).append(part)

        outputs = {}
        for i, name in enumerate(self._get_sets(1)):
            means, normalizers = map(keras.ops.stack, map(list, zip(*parts[name], strict=True)))
            shares = keras.ops.exp(
                normalizers - keras.ops.stop_gradient(keras.ops.max(normalizers, 0))
            )
            shares = keras.ops.cast(shares / keras.ops.sum(shares, 0), means.dtype)
            h = keras.ops.reshape(keras.ops.sum(shares[..., None] * means, 0), (-1, self.units))
            h = self.outs[i](keras.ops.gelu(h, approximate=False))
            if x[name].shape[1] == self.units:
                gate = keras.ops.cast(keras.ops.sigmoid(self.gates[i]), h.dtype)
                h = gate * h + (1 - gate) * x[name]
            outputs[name] = h
        return outputs

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {**super().get_config(), "units": self.units, "heads": self.heads}
