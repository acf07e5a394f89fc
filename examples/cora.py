"""Kipf and Welling's two-layer GCN on a citation graph with splits, such as Cora."""

import argparse

import keras
import numpy as np

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="an .npz file with splits")
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--seeds", type=int, default=5)
args = parser.parse_args()

graph = ks.io.read_npz(args.path)
graph = graph.replace(nodes=graph.nodes / np.maximum(graph.nodes.sum(axis=1, keepdims=True), 1))
train, test = (graph.with_targets(graph.splits[0][subset]) for subset in ("train", "test"))

scores = []
for seed in range(args.seeds):
    keras.utils.set_random_seed(seed)
    inputs = ks.GraphInput(node_features=graph.nodes.shape[1])
    # The paper's L2 penalty is 5e-4 times half the sum of squares.
    conv = ks.layers.GCNConv(
        16, activation="relu", kernel_regularizer=keras.regularizers.L2(2.5e-4)
    )
    h = conv(keras.layers.Dropout(0.5)(inputs["nodes"]), inputs)
    logits = ks.layers.GCNConv(len(graph.class_names))(keras.layers.Dropout(0.5)(h), inputs)
    model = ks.GraphModel(inputs, logits, level="node")
    model.compile(
        keras.optimizers.Adam(0.01),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(train, epochs=args.epochs, verbose=0)
    scores.append(model.evaluate(test, verbose=0)[1])
    print(f"Seed {seed}: {scores[-1]:.4f}")
print(f"Mean test accuracy: {np.mean(scores):.4f}")
