"""Regression of a molecular property from a SMILES table, such as ESOL's solubility."""

import argparse
import math

import keras
import pandas as pd

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="a CSV file with a column `smiles`")
parser.add_argument("--label", default="measured log solubility in mols per litre")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--seeds", type=int, default=3)
args = parser.parse_args()

table = pd.read_csv(args.path)
molecules = ks.io.from_smiles(table["smiles"], table[args.label], regression=True)

errors = []
for seed in range(args.seeds):
    keras.utils.set_random_seed(seed)
    train, val, test = ks.split_graphs(molecules, val=0.1, test=0.1, seed=seed, stratify=False)

    model = ks.GNN(1, conv="sinc", level="graph")
    decay = keras.optimizers.schedules.CosineDecay(3e-3, args.epochs * math.ceil(len(train) / 32))
    model.compile(keras.optimizers.Adam(decay), "mse")
    stopping = keras.callbacks.EarlyStopping(patience=args.epochs, restore_best_weights=True)
    model.fit(train, validation_data=val, epochs=args.epochs, callbacks=[stopping], verbose=0)

    errors.append(math.sqrt(model.evaluate(test, verbose=0)))
    val_error = math.sqrt(stopping.best)
    print(f"Seed {seed}: RMSE {val_error:.3f} in validation, {errors[-1]:.3f} in test")
print(f"Mean test RMSE: {sum(errors) / len(errors):.3f}")
