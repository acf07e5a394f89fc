"""Simple baselines for `compare`. Each returns outputs for all items, from the training labels."""

import time
from collections.abc import Callable, Iterator

import keras
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from keras_sinc import Graph, GraphInput, GraphModel, HeteroGraph, layers
from keras_sinc.experiments.comparison import training
from keras_sinc.experiments.comparison.task import Split, Task
from keras_sinc.experiments.jobs import EpochHook, get_run_metadata
from keras_sinc.experiments.storage import Record
from keras_sinc.graph import as_dataset
from keras_sinc.graph.fields import Array
from keras_sinc.io import molecules
from keras_sinc_cli.settings import BASELINES

_FINGERPRINT_SIZE = 2048
_PROPAGATION_STEPS = 50


def is_applicable(name: str, task: Task) -> bool:
    """Return whether the baseline `name` supports the task's data."""
    conditions = {"label-propagation": task.level == "node", "ridge": task.smiles is not None}
    is_excluded = name in BASELINES and isinstance(task.data, HeteroGraph)
    return conditions.get(name, True) and not is_excluded


def run_baseline(name: str, task: Task, split: Split, seed: int, on_epoch: EpochHook) -> Record:
    """Return the scores of the baseline `name`, with its setting selected on validation data."""
    if name == "plain-gcn":
        return _train_plain_gcn(task, split, seed, on_epoch)
    start_time, is_ridge = time.perf_counter(), name == "ridge"
    targets, decode = _encode_targets(task, split["train"])
    candidates = map(decode, (_fit_ridge if is_ridge else _propagate_labels)(task, targets))

    def score_subset(subset: str, outputs: Array) -> float:
        return task.compute_score(split[subset], outputs[split[subset]])

    best = max(candidates, key=lambda outputs: task.sign * score_subset("val", outputs))
    record = {subset: score_subset(subset, best) for subset in ("val", "test")}
    parameter_count = is_ridge * _FINGERPRINT_SIZE * targets.shape[1]
    seconds = round(time.perf_counter() - start_time, 1)
    return record | {"parameters": parameter_count, "seconds": seconds}


def _encode_targets(task: Task, rows: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Return centred numeric targets, NaN outside `rows`, and the map from those to outputs."""
    labels = np.full_like(task.labels, np.nan)
    labels[rows] = task.labels[rows]
    is_multiclass = task.kind == "classes" and task.num_outputs > 2
    if is_multiclass:
        labels = np.where(np.isnan(labels), np.nan, labels == np.arange(task.num_outputs))
    mean = np.nansum(labels, axis=0) / np.maximum((~np.isnan(labels)).sum(axis=0), 1)
    threshold = 0.5 * (task.kind == "classes" and not is_multiclass)
    return labels - mean, lambda values: values + mean - threshold


def _propagate_labels(task: Task, targets: Array) -> Iterator[Array]:
    """Yield, for several decay rates, the mean of the known labels weighted by their diffusion.

    The diffusion is that of Zhou et al. (2004), "Learning with local and global consistency".
    """
    graph = as_dataset(task.data)[0]
    weights = np.ones(graph.num_edges) if graph.edge_weights is None else abs(graph.edge_weights)
    shape = graph.num_nodes, graph.num_nodes
    matrix = sparse.csr_array((weights, (graph.receivers, graph.senders)), shape)
    left, right = (sparse.diags_array(np.maximum(matrix.sum(i), 1e-12) ** -0.5) for i in (1, 0))
    matrix = left @ matrix @ right
    known = np.hstack([np.nan_to_num(targets), ~np.isnan(targets)])
    for decay in (0.1, 0.5, 0.9):
        state = known
        for _ in range(_PROPAGATION_STEPS):
            state = known + decay * (matrix @ state)
        sums, counts = np.hsplit(state, 2)
        yield sums / np.where(counts > 0, counts, 1)


def _fit_ridge(task: Task, targets: Array) -> Iterator[Array]:
    """Yield, for several penalties, a ridge regression on Morgan count fingerprints of radius 2."""
    from rdkit.Chem import rdFingerprintGenerator

    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=_FINGERPRINT_SIZE)
    parsed = molecules.parse_molecules(task.smiles or [], None)
    counts = [generator.GetCountFingerprint(molecule).GetNonzeroElements() for molecule in parsed]
    rows = np.repeat(np.arange(len(counts)), [len(count) for count in counts])
    columns, values = np.array([item for count in counts for item in count.items()]).T
    features = sparse.csr_array((values, (rows, columns)), (len(counts), _FINGERPRINT_SIZE), float)
    intercept = np.full((len(counts), 1), 10.0)  # a large value, so that its penalty is negligible
    features = sparse.hstack([features, intercept], "csr")
    known = [np.flatnonzero(~np.isnan(column)) for column in targets.T]
    for penalty in (0.1, 1, 10, 100, 1000):
        weights = [
            lsqr(features[indices], column[indices], penalty**0.5)[0]
            for indices, column in zip(known, targets.T, strict=True)
        ]
        yield features @ np.column_stack(weights)


def _train_plain_gcn(task: Task, split: Split, seed: int, on_epoch: EpochHook) -> Record:
    """Train the two-layer GCN of Kipf and Welling (2017), mean-pooled for a graph-level task."""
    start_time = time.perf_counter()
    keras.utils.set_random_seed(seed)
    fields, is_node_level = as_dataset(task.data).fields, isinstance(task.data, Graph)
    inputs = GraphInput(fields["nodes"].shape[1], edge_weights="edge_weights" in fields)
    scale = np.abs(fields["nodes"]).max(axis=0)
    h = inputs["nodes"] / np.where(scale > 0, scale, 1).astype(np.float32)
    rate = 0.5 if is_node_level else 0.0
    regularizer = keras.regularizers.L2(2.5e-4 if is_node_level else 0.0)
    conv = layers.GCNConv(64, activation="relu", kernel_regularizer=regularizer)
    h = keras.layers.Dropout(rate)(conv(keras.layers.Dropout(rate)(h), inputs))
    if is_node_level:
        outputs = layers.GCNConv(task.num_outputs)(h, inputs)
    else:
        h = layers.Readout("mean")(layers.GCNConv(64, activation="relu")(h, inputs), inputs)
        outputs = keras.layers.Dense(task.num_outputs)(h)
    if task.kind == "amounts":
        labels = np.ma.masked_invalid(task.labels[split["train"]])
        mean, std = (np.ma.filled(x, 0).astype(np.float32) for x in (labels.mean(0), labels.std(0)))
        outputs = outputs * std + mean
    model = GraphModel(inputs, outputs, level=task.level)
    record = training.fit_model(model, task, split, 200 if is_node_level else 100, 0.01, on_epoch)
    return record | get_run_metadata(model, start_time)
