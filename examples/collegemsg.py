"""Temporal link prediction: who messages whom next, as in CollegeMsg."""

import argparse

import keras

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="a file with a sender, a receiver and a Unix time in each row")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

# The reverse edge set lets a user's sent messages count apart from the received ones.
table = ks.io.EdgeTable(args.path, ("user", "column 1"), ("user", "column 2"), header=False)
graph = ks.io.from_tables(edges={"messages": table})
train, *held_out = ks.split_links(graph, val=0.15, test=0.15, seed=args.seed)
sampling = {"fanouts": [10], "strategy": "latest", "batch_size": 200}
# In the full graph, each held-out pair sees every message before its own time.
val, test = (
    ks.data.NeighborLoader(graph.with_pairs(x.pairs, x.pair_labels, times=x.pair_times), **sampling)
    for x in held_out
)

model = ks.GNN(1, level="pair", directed=True, depth=1, units=32, pair_history=True)
metric = ks.metrics.AveragePrecision(from_logits=True, name="ap")
model.compile(keras.optimizers.Adam(3e-3), keras.losses.BinaryCrossentropy(True), metrics=[metric])
best = keras.callbacks.EarlyStopping("val_ap", patience=args.epochs, restore_best_weights=True)
batches = ks.data.LinkLoader(train, **sampling)
model.fit(batches, validation_data=val, epochs=args.epochs, callbacks=[best], verbose=2)
print(f"Validation average precision: {best.best:.4f}")
print(f"Test average precision: {model.evaluate(test, verbose=0)[1]:.4f}")
