"""Training on sampled neighbourhoods with memory-mapped features, and full-graph evaluation."""

import argparse
import tempfile

import keras
import numpy as np

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=100_000)
parser.add_argument("--epochs", type=int, default=2)
args = parser.parse_args()
keras.utils.set_random_seed(0)

# A synthetic graph. A node's label is whether feature 0 of its neighbours has a positive sum.
rng = np.random.default_rng(0)
senders, receivers = rng.integers(args.nodes, size=(2, 15 * args.nodes))
with tempfile.TemporaryFile() as file:
    features = np.memmap(file, np.float32, "w+", shape=(args.nodes, 8))
features[:] = rng.normal(size=features.shape)
labels = np.bincount(receivers, features[senders, 0], args.nodes) > 0
train, _, test = ks.split_nodes(ks.Graph(features, senders, receivers, node_labels=labels))

model = ks.GNN(1, conv="sinc", depth=2, units=32)
model.compile(
    keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True), metrics=["acc"]
)
loader = ks.data.NeighborLoader(train, fanouts=[10, 5], batch_size=256, shuffle=True)
model.fit(loader, epochs=args.epochs, verbose=2)

logits = model.predict(test, verbose=0)[:, 0]
print(f"Test accuracy: {np.mean((logits > 0) == labels[test.targets]):.4f}")
