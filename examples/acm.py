"""Node classification on a heterogeneous graph: the topics of ACM papers, with 20 labels each."""

import argparse
from pathlib import Path

import keras
import numpy as np
from scipy import sparse

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", type=Path, help="the directory of HeCo's ACM files")
parser.add_argument("--seeds", type=int, default=3)
args = parser.parse_args()

features, labels = sparse.load_npz(args.path / "p_feat.npz"), np.load(args.path / "labels.npy")
nodes, edges = {"paper": ks.NodeSet(features, labels=labels)}, {}
for name, file in ("author", "pa.txt"), ("subject", "ps.txt"):
    papers, others = np.loadtxt(args.path / file, int).T
    nodes[name] = ks.NodeSet(count=int(others.max()) + 1)
    edges[f"has_{name}"] = ks.EdgeSet("paper", name, papers, others)
graph = ks.HeteroGraph(nodes, edges).to_undirected()
train, val, test = (
    graph.with_targets(np.load(args.path / f"{name}_20.npy")) for name in ("train", "val", "test")
)

scores = []
for seed in range(args.seeds):
    keras.utils.set_random_seed(seed)
    model = ks.GNN(int(labels.max()) + 1)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
    best = keras.callbacks.EarlyStopping("val_accuracy", patience=20, restore_best_weights=True)
    model.fit(train, validation_data=val, epochs=100, callbacks=[best], verbose=0)
    scores.append(model.evaluate(test, verbose=0)[1])
    print(f"Seed {seed}: smoothing {model.smoothing}, validation accuracy {best.best:.4f}")
print(f"Mean test accuracy, which equals micro-F1: {np.mean(scores):.4f}")
