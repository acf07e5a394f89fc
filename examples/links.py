"""Link prediction on the held-out edges of one graph, such as cora.npz."""

import argparse

import keras

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="an .npz file")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

graph = ks.io.read_npz(args.path, directed=False)
train, val, test = ks.split_links(graph, val=0.05, test=0.1, seed=args.seed)

model = ks.GNN(1, conv="sinc", level="pair")
model.compile(
    "adam",
    keras.losses.BinaryCrossentropy(from_logits=True),
    metrics=[ks.metrics.RocAuc(from_logits=True, name="auc")],
)
stopping = keras.callbacks.EarlyStopping("val_auc", patience=20, restore_best_weights=True)
loader = ks.data.LinkLoader(train)
model.fit(loader, validation_data=val, epochs=args.epochs, callbacks=[stopping], verbose=2)

print(f"Test ROC AUC: {model.evaluate(test, verbose=0, return_dict=True)['auc']:.4f}")
