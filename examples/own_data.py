"""Node classification from CSV files: training, saving, and prediction of the missing labels."""

import argparse
from pathlib import Path

import keras
import numpy as np

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("edges", help="a CSV file with the columns source and target")
parser.add_argument("nodes", help="a CSV file with ids, features and a column of classes")
parser.add_argument("--label", default="label")
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--out", type=Path, default=Path("runs/own_data"))
args = parser.parse_args()
keras.utils.set_random_seed(0)

graph = ks.io.read_csv(args.edges, args.nodes, label=args.label)
train, val, test = ks.split_nodes(graph)

model = ks.GNN(len(graph.class_names), conv="sinc")
model.compile(
    "adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
)
stopping = keras.callbacks.EarlyStopping(patience=30, restore_best_weights=True)
model.fit(train, validation_data=val, epochs=args.epochs, callbacks=[stopping], verbose=2)
args.out.mkdir(parents=True, exist_ok=True)
model.save(args.out / "model.keras")

# The file loads on any backend. `like` applies the encoding of the training tables.
model = keras.saving.load_model(args.out / "model.keras")
graph = ks.io.read_csv(args.edges, args.nodes, label=args.label, like=model)
classes = model.predict(graph, verbose=0).argmax(axis=1)
for node in np.flatnonzero(np.isnan(graph.node_labels)):
    print(f"{graph.node_ids[node]}: {model.class_names[classes[node]]}")

print(f"Test accuracy: {model.evaluate(test, verbose=0)[1]:.4f}")
