"""Graph classification on a TU dataset, such as NCI1, with a fold of Errica et al. (2020)."""

import argparse
import json
import math
from pathlib import Path

import keras

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", type=Path, help="a TU directory or zip file")
parser.add_argument(
    "splits",
    type=Path,
    nargs="?",
    help="the folds (default: ../tu_splits/NAME_splits.json, relative to the dataset's parent)",
)
parser.add_argument("--fold", type=int, default=0)
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

splits = args.splits or args.path.resolve().parents[1] / f"tu_splits/{args.path.stem}_splits.json"
if not splits.is_file():
    parser.error(f"`splits` must be a file of folds, passed after the dataset. Received: {splits}")
fold = json.loads(splits.read_text())[args.fold]
inner = fold["model_selection"][0]

graphs = ks.io.read_tu(args.path)
train, val, test = graphs[inner["train"]], graphs[inner["validation"]], graphs[fold["test"]]

model = ks.GNN(len(graphs.class_names), conv="sinc", level="graph")
decay = keras.optimizers.schedules.CosineDecay(3e-3, args.epochs * math.ceil(len(train) / 32))
model.compile(
    keras.optimizers.Adam(decay),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)
stopping = keras.callbacks.EarlyStopping(
    "val_accuracy", patience=args.epochs, restore_best_weights=True
)
model.fit(
    train, validation_data=val, batch_size=32, epochs=args.epochs, callbacks=[stopping], verbose=2
)

print(f"Test accuracy: {model.evaluate(test, verbose=0, return_dict=True)['accuracy']:.4f}")
