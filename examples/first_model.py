"""One SINC-GCN layer on the paper's task: training, saving, and prediction after reloading."""

import argparse
import tempfile
from pathlib import Path

import keras

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=40)
args = parser.parse_args()
keras.utils.set_random_seed(0)

train = ks.datasets.unique_signature(4000, seed=0)
test = ks.datasets.unique_signature(1000, seed=1)

graph = ks.GraphInput(node_features=1)
h = ks.layers.SINCConv(16, activation="relu")(graph["nodes"], graph)
model = ks.GraphModel(graph, keras.layers.Dense(1)(h), level="node")

model.compile(
    "adam",
    keras.losses.BinaryCrossentropy(from_logits=True),
    metrics=[ks.metrics.BalancedAccuracy(from_logits=True)],
)
model.fit(train, batch_size=256, epochs=args.epochs, verbose=2)

with tempfile.TemporaryDirectory() as directory:
    model.save(Path(directory, "model.keras"))
    loaded = keras.saving.load_model(Path(directory, "model.keras"))
print(f"{len(loaded.predict(test, verbose=0))} logits for {test.num_nodes} nodes")
scores = loaded.evaluate(test, verbose=0, return_dict=True)
print(f"Test balanced accuracy: {scores['balanced_accuracy']:.4f}")
