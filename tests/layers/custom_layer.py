"""A user-defined layer with weights in its message function."""

import keras
from keras import ops

import keras_sinc as ks


@keras.saving.register_keras_serializable("tests")
class Gated(ks.layers.NCMP):
    def __init__(self, units, gate_units=3, **kwargs):
        super().__init__(units, **kwargs)
        self.first = keras.layers.Dense(units, name="first")
        self.gate = keras.layers.Dense(gate_units, "tanh", name="gate")
        self.last = keras.layers.Dense(units, name="last")

    def prepare(self, x):
        return {"h": self.first(x), "unused": x}

    def contextualize(self, neighbor):
        return ops.square(neighbor["h"])

    def message(self, receiver, sender, context, edge):
        parts = [sender["h"] - receiver["h"], context]
        return self.gate(ops.concatenate(parts if edge is None else [*parts, edge], axis=1))

    def update(self, node, messages):
        return node["h"] + self.last(messages)
