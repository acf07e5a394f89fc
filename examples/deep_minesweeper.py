"""A deep network for minesweeper.npz. With `--torch-start` it matches Luo et al. (2024)."""

import argparse
import functools

import keras
import numpy as np

import keras_sinc as ks

CONVS = {
    "gcn": ks.layers.GCNConv,
    "sinc": functools.partial(ks.layers.SINCConv, aggregator="mean", context_aggregator="mean"),
    "sir": functools.partial(ks.layers.SIRConv, aggregator="mean"),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="an .npz file with splits")
parser.add_argument("--conv", choices=CONVS, default="sinc")
parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--epochs", type=int, default=2000)
parser.add_argument("--depth", type=int, default=12)
parser.add_argument("--units", type=int, default=64)
parser.add_argument("--residual", action="store_true", help="add each block's input to its output")
parser.add_argument("--dropout", type=float, default=0.2)
parser.add_argument("--input-dropout", type=float, default=0.0)
parser.add_argument("--rate", type=float, default=0.01)
parser.add_argument("--cosine", action="store_true", help="decay the learning rate to 0")
parser.add_argument("--weight-decay", type=float, default=0.0)
parser.add_argument("--torch-start", action="store_true", help="use PyTorch's initial weights")
parser.add_argument("--test", action="store_true", help="also evaluate on the test split")
args = parser.parse_args()
graph = ks.io.read_npz(args.path)


def make_dense(units: int) -> keras.layers.Dense:
    """Return a linear layer with Keras' default initializer or PyTorch's smaller one."""
    if not args.torch_start:
        return keras.layers.Dense(units)
    initializer = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    return keras.layers.Dense(units, kernel_initializer=initializer)


def build_model() -> ks.GraphModel:
    """Return a model whose blocks add a linear projection of their input to the convolution."""
    inputs = ks.GraphInput(graph.nodes.shape[1])
    h = keras.layers.Dropout(args.input_dropout)(inputs["nodes"])
    if args.residual:
        h = make_dense(args.units)(h)
    for _ in range(args.depth):
        update = CONVS[args.conv](args.units)(h, inputs) + make_dense(args.units)(h)
        update = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(update)
        update = keras.layers.Dropout(args.dropout)(keras.layers.ReLU()(update))
        h = h + update if args.residual else update
    return ks.GraphModel(inputs, make_dense(1)(h), level="node")


scores = []
for split in args.splits:
    keras.utils.set_random_seed(split)
    train, val, test = (
        graph.with_targets(graph.splits[split][subset]) for subset in ("train", "val", "test")
    )
    model = build_model()
    schedule = keras.optimizers.schedules.CosineDecay(args.rate, args.epochs)
    model.compile(
        keras.optimizers.AdamW(schedule if args.cosine else args.rate, args.weight_decay),
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[ks.metrics.RocAuc(from_logits=True, name="auc")],
    )
    stopping = keras.callbacks.EarlyStopping(
        "val_auc", patience=args.epochs, restore_best_weights=True
    )
    model.fit(train, validation_data=val, epochs=args.epochs, callbacks=[stopping], verbose=0)
    subsets = {"validation": val} | ({"test": test} if args.test else {})
    aucs = {n: model.evaluate(g, verbose=0, return_dict=True)["auc"] for n, g in subsets.items()}
    print(f"Split {split}, epoch {stopping.best_epoch + 1}, ROC AUC:", aucs)
    scores.append(aucs["test" if args.test else "validation"])
print(f"Standard deviation {np.std(scores):.4f}, mean {np.mean(scores):.4f}")
