"""The paper's nine models, with the authors' architectures and initializers."""

import math
from typing import Any

import keras
import numpy as np

from keras_sinc import GraphInput, GraphModel, layers
from keras_sinc.graph import checks
from keras_sinc.training.keras_compat import flatten_layers
from keras_sinc_cli.settings import TITLES

_UNITS = 16
_MULTI_AGGREGATOR = {"aggregators": ("sum", "max", "std")}
_NO_LOOPS = {"add_self_loops": False}
_GATV2 = {"share_weights": True, "projection_bias": True, "use_bias": False}
_CONVS: dict[str, tuple[type[keras.Layer], dict[str, Any]]] = {
    "sinc": (layers.SINCConv, {}),
    "gcn": (layers.GCNConv, _NO_LOOPS),
    "sage": (layers.SAGEConv, {"aggregator": "pool"}),
    "gatv2": (layers.GATv2Conv, _GATV2 | _NO_LOOPS),
    "gin": (layers.GINConv, {}),
    "sir": (layers.SIRConv, {"aggregator": "max"}),
    "pna": (layers.PNAConv, {**_MULTI_AGGREGATOR, "scalers": ["identity"], "size_norm": True}),
    "egc-s": (layers.EGConv, {"heads": 1, **_NO_LOOPS}),
    "egc-m": (layers.EGConv, {**_MULTI_AGGREGATOR, "heads": 1, **_NO_LOOPS}),
    "sir-sum": (layers.SIRConv, {}),
}


def build_paper_model(name: str, seed: int = 0) -> GraphModel:
    """Return an uncompiled model: a 16-unit convolution, a ReLU and a logit without bias."""
    conv_class, arguments = _CONVS[checks.validate_choice("name", name, TITLES)]
    graph = GraphInput(node_features=1)
    h = conv_class(_UNITS, name="conv", **arguments)(graph["nodes"], graph)
    if name == "pna":
        h = keras.layers.BatchNormalization(epsilon=1e-5, momentum=0.9)(h)
        h = keras.layers.LeakyReLU(0.01)(keras.layers.Dense(_UNITS)(h))
    logits = keras.layers.Dense(1, use_bias=False)(keras.layers.ReLU()(h))
    model = GraphModel(graph, logits, level="node")
    _initialize_weights(model, name, np.random.default_rng(seed))
    return model


def _initialize_weights(model: GraphModel, name: str, rng: np.random.Generator) -> None:
    """Assign PyTorch's U(±1/√fan_in), or Glorot values where DGL and PyG use them."""

    def assign_uniform(weight: keras.Variable, bound: float) -> None:
        weight.assign(rng.uniform(-bound, bound, weight.shape))

    def assign_glorot(dense: keras.layers.Dense, gain: float = 1.0) -> None:
        assign_uniform(dense.kernel, gain * math.sqrt(6 / sum(dense.kernel.shape)))

    for layer in flatten_layers(model):
        if isinstance(layer, keras.layers.Dense):
            # PNA's matrix M is split into two layers, so its fan-in is twice that of each.
            fan_in = layer.kernel.shape[0] * (2 if layer.name in ("sender", "receiver") else 1)
            for weight in layer.weights:
                assign_uniform(weight, 1 / math.sqrt(fan_in))
    conv = model.get_layer("conv")
    if name == "gcn":
        assign_glorot(conv.linear)
    elif name.startswith("egc"):
        assign_glorot(conv.basis)
    elif name == "sage":
        for dense in (conv.own, conv.neighbors, conv.pool):
            assign_glorot(dense, math.sqrt(2))
    elif name == "gatv2":
        for weight, fan_sum in ((conv.key.kernel, 1 + _UNITS), (conv.attention, 2 * _UNITS)):
            weight.assign(rng.normal(0, math.sqrt(2) * math.sqrt(2 / fan_sum), weight.shape))
