"""The configuration of SINC-GCN's authors on HIV, with a scaffold split by OGB's rule."""

import argparse

import keras
import numpy as np
import pandas as pd

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="a CSV file with the columns `smiles` and `HIV_active`")
parser.add_argument("--conv", choices=["sinc", "sir"], default="sinc")
parser.add_argument("--epochs", type=int, default=50)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

table = pd.read_csv(args.path)
table = table.drop(index=list(ks.io.find_invalid_smiles(table["smiles"]))).reset_index()
molecules = ks.io.from_smiles(table["smiles"], table["HIV_active"])

# The largest scaffold groups train. Among groups of one size, those later in the file come first.
groups = table.groupby(ks.io.compute_scaffolds(table["smiles"])).indices.values()
order = np.concatenate(sorted(groups, key=lambda rows: (len(rows), rows[0]), reverse=True))
bounds = [int(fraction * len(order)) for fraction in (0.8, 0.9)]
train, val, test = (molecules[rows] for rows in np.split(order, bounds))

keras.utils.set_random_seed(args.seed)
context = "sym" if args.conv == "sinc" else None
conv = ks.layers.SINCConv(75, aggregator="mean", context_aggregator=context, dropout=0.4)
model = ks.GNN(1, conv=conv, level="graph", dropout=0.0)
model.compile(
    keras.optimizers.AdamW(1e-3, weight_decay=0.1),
    keras.losses.BinaryCrossentropy(from_logits=True),
    metrics=[ks.metrics.RocAuc(from_logits=True, name="auc")],
)
best = keras.callbacks.EarlyStopping("val_auc", patience=15, mode="max", restore_best_weights=True)
model.fit(
    train, batch_size=64, validation_data=val, epochs=args.epochs, callbacks=[best], verbose=2
)
print(f"Epoch {best.best_epoch + 1}: ROC AUC {best.best:.4f} in validation")
print(f"Test ROC AUC: {model.evaluate(test, verbose=0)[1]:.4f}")
