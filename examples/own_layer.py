"""SINC-GCN implemented as a custom NCMP layer, and trained on the paper's task."""

import argparse

import keras

import keras_sinc as ks


# --8<-- [start:layer]
@keras.saving.register_keras_serializable("example")
class MySINC(ks.layers.NCMP):
    """Equation 15, with all matrix products computed per node."""

    def build_weights(self, features):
        self.query = keras.layers.Dense(self.units, name="query")
        self.key = keras.layers.Dense(self.units, use_bias=False, name="key")
        self.context = keras.layers.Dense(self.units, use_bias=False, name="context")
        self.relation = keras.layers.Dense(self.units, name="relation")

    def prepare(self, x):
        return {"x": x, "key": self.key(x)}

    def contextualize(self, neighbor):
        return neighbor["x"]

    def summarize(self, node, context):
        return self.query(node["x"]) + self.context(context)

    def message(self, receiver, sender, context, edge):
        return keras.ops.relu(context + sender["key"])

    def update(self, node, messages):
        return self.relation(messages)


# --8<-- [end:layer]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()
    keras.utils.set_random_seed(0)

    graph = ks.GraphInput(node_features=1)
    h = MySINC(16, activation="relu")(graph["nodes"], graph)
    model = ks.GraphModel(graph, keras.layers.Dense(1)(h), level="node")
    model.compile(
        keras.optimizers.Adam(0.01),
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[ks.metrics.BalancedAccuracy(from_logits=True)],
    )
    model.fit(ks.datasets.unique_signature(1000), batch_size=64, epochs=args.epochs, verbose=2)
    _, score = model.evaluate(ks.datasets.unique_signature(200, seed=1), verbose=0)
    print(f"Test balanced accuracy: {score:.4f}")
