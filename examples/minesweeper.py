"""Binary node classification on one graph, such as minesweeper.npz."""

import argparse

import keras

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="an .npz file with splits")
parser.add_argument("--split", type=int, default=0)
parser.add_argument("--epochs", type=int, default=300)
parser.add_argument("--depth", type=int, default=4)
parser.add_argument("--fanout", type=int, help="number of neighbours to sample per hop in training")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

graph = ks.io.read_npz(args.path)
train, val, test = (
    graph.with_targets(graph.splits[args.split][subset]) for subset in ("train", "val", "test")
)
if args.fanout:
    train = ks.data.NeighborLoader(train, [args.fanout] * args.depth, 1024, shuffle=True)

model = ks.GNN(1, conv="sinc", level="node", depth=args.depth)
model.compile(
    "adam",
    keras.losses.BinaryCrossentropy(from_logits=True),
    metrics=[ks.metrics.RocAuc(from_logits=True, name="auc")],
)
stopping = keras.callbacks.EarlyStopping("val_auc", patience=100, restore_best_weights=True)
model.fit(train, validation_data=val, epochs=args.epochs, callbacks=[stopping], verbose=2)

print(f"Test ROC AUC: {model.evaluate(test, verbose=0, return_dict=True)['auc']:.4f}")
