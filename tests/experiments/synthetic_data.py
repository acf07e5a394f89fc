"""Small datasets whose labels can be learned only through the edges.

In each, the labelled items of all classes have identical features, so a model that ignores the
edges scores at chance.
"""

import json

import numpy as np


def make_paired_nodes(count):
    """Return the features, labels and edges of `count` pairs of nodes.

    Node `i < count` has a constant feature and the label `i % 2`. Its only neighbour, node
    `i + count`, has that label as a one-hot feature, and must not be a target.
    """
    indices = np.arange(count)
    labels = indices % 2
    features = np.eye(3)[np.r_[np.full(count, 2), labels]]
    return features, labels, np.c_[indices, indices + count]


def write_paired_npz(directory):
    """Write 30 paired nodes with one split, and return the path."""
    features, labels, edges = make_paired_nodes(30)
    subsets = enumerate(("train", "val", "test"))
    masks = {f"{name}_masks": np.arange(60) // 10 == i for i, name in subsets}
    path = directory / "graph.npz"
    np.savez(
        path, node_features=features, node_labels=np.r_[labels, 0 * labels], edges=edges, **masks
    )
    return path


def write_paired_csv(directory, label_column):
    """Write 60 paired nodes with unlabelled neighbours, and return the edge and node paths."""
    features, labels, edges = make_paired_nodes(60)
    cells = [("no", "yes")[label] for label in labels] + [""] * len(labels)
    node_rows = [f"n{i},{a},{b},{cells[i]}" for i, (a, b, _) in enumerate(features)]
    edge_rows = [f"n{source},n{target}" for source, target in edges]
    (directory / "nodes.csv").write_text("\n".join([f"id,a,b,{label_column}", *node_rows]))
    (directory / "edges.csv").write_text("\n".join(["source,target", *edge_rows]))
    return directory / "edges.csv", directory / "nodes.csv"


def make_isomers(count):
    """Return `(smiles, label)` pairs of isomers. The label is 1 if S is bonded to O."""
    return [(("CSCOC", "CCSOC")[i % 2], i % 2) for i in range(count)]


def write_tu_dataset(directory):
    """Write 24 graphs and one fold, and return both paths.

    Each graph has the node labels 1, 2 and 3, and one edge. Its class is its isolated node's label.
    """
    edges = [[3 * i + j + 1 for j in range(3) if j != i % 3] for i in range(24)]
    arrays = {
        "A": np.r_[edges, np.fliplr(edges)],
        "graph_indicator": np.arange(72) // 3 + 1,
        "node_labels": np.arange(72) % 3 + 1,
        "graph_labels": np.arange(24) % 3 + 1,
    }
    (directory / "TOY").mkdir()
    for suffix, array in arrays.items():
        np.savetxt(directory / "TOY" / f"TOY_{suffix}.txt", array, "%d", ", ")
    inner = {"train": [*range(9, 24)], "validation": [6, 7, 8]}
    folds = [{"test": [3, 4, 5], "model_selection": [inner]}]
    (directory / "folds.json").write_text(json.dumps(folds))
    return directory / "TOY", directory / "folds.json"
