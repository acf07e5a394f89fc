"""Temporal edge classification: predict negative ratings from earlier ones, as in Bitcoin OTC."""

import argparse

import keras
import numpy as np
import pandas as pd

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="a CSV file with the columns source, target, weight and timestamp")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

# Each rating is the label of its own pair, and an edge feature for all later pairs.
graph = ks.io.read_csv(args.path, edge_label="weight", edge_features="weight", regression=True)
graph = graph.with_pairs(graph.pairs, graph.pair_labels < 0, times=graph.pair_times)
# The reverse edges follow the table's rows. The edge type marks each edge's direction.
graph = graph.replace(edge_types=np.arange(graph.num_edges) // len(graph.pairs))
train, val, test = ks.split_links(graph, val=0.15, test=0.15)


def make_loader(subset: ks.Graph, shuffle: bool = False) -> ks.data.NeighborLoader:
    """Return batches in which each pair has the latest edges before its time."""
    return ks.data.NeighborLoader(subset, [20, 5], 256, shuffle=shuffle, strategy="latest")


model = ks.GNN(1, level="pair", directed=True, depth=2, units=32, pair_history=True)
loss = keras.losses.BinaryCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["auc"])
stopping = keras.callbacks.EarlyStopping("val_auc", patience=args.epochs, restore_best_weights=True)
model.fit(
    make_loader(train, shuffle=True),
    validation_data=make_loader(val),
    epochs=args.epochs,
    callbacks=[stopping],
    verbose=2,
)

# Baseline: the negative fraction of the receiver's earlier ratings, smoothed with the training
# set's fraction as one pseudo-observation.
ratings = pd.DataFrame(
    {"receiver": graph.pairs[:, 1], "time": graph.pair_times, "negative": graph.pair_labels}
)
totals = ratings.groupby(["receiver", "time"])["negative"].agg(["sum", "count"])
earlier = totals.groupby("receiver").cumsum() - totals
earlier = earlier.loc[list(zip(test.pairs[:, 1], test.pair_times, strict=True))]
fractions = ((earlier["sum"] + train.pair_labels.mean()) / (earlier["count"] + 1)).to_numpy()
baseline = ks.metrics.RocAuc()(test.pair_labels.copy(), fractions.copy())

print(f"Validation ROC AUC: {stopping.best:.4f}")
print(f"Test ROC AUC of the receiver's past share: {float(baseline):.4f}")
print(f"Test ROC AUC: {model.evaluate(make_loader(test), verbose=0, return_dict=True)['auc']:.4f}")
