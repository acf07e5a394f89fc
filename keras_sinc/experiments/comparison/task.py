"""The prediction task of a comparison: its labels, loss and metric."""

import dataclasses
from typing import Any, Self

import keras
import numpy as np

from keras_sinc import Graph, GraphDataset, HeteroGraph
from keras_sinc.data import GraphLoader, NeighborLoader
from keras_sinc.graph.fields import Array, Level, is_labelled
from keras_sinc.validation.receptive_field import count_hops

Split = dict[str, Array]  # the items of each subset
SUBSETS = ("train", "val", "test")
SAMPLE_SIZE = 256  # timed rows per batch
_FANOUT = 10
_MIN_CLASS_FRACTION = 0.3  # if one of two classes is rarer, ROC AUC replaces accuracy


@dataclasses.dataclass(frozen=True)
class Task:
    """A node-level or graph-level prediction task.

    Attributes:
        data: The graph or graphs.
        labels: Shape `(row_count, label_count)`, a row per node or graph. NaN marks missing labels.
        kind: `"classes"`, `"flags"` (multi-label) or `"amounts"` (regression). These values are
            hashed into the data fingerprint in `results.json`, so they must not change.
        metric: `"accuracy"`, `"ROC AUC"` or `"RMSE"`.
        smiles: The SMILES of each graph, if they are molecules.
    """

    data: Any  # a `Graph`, a `HeteroGraph` or a `GraphDataset`
    labels: Array
    kind: str
    metric: str
    smiles: list[str] | None = None

    @classmethod
    def from_data(
        cls,
        data: Any,
        regression: bool | None = None,
        smiles: list[str] | None = None,
    ) -> Self:
        """Infer the task from the labels of `data`. `regression` applies to 0/1 labels too."""
        if isinstance(data, HeteroGraph):
            field: Any = data.node_set and data.node_sets[data.node_set].labels
        else:
            field = data.node_labels if isinstance(data, Graph) else data.fields.get("graph_label")
        if field is None or not is_labelled(field).any():
            raise ValueError("The data has no labels. For a table, pass its column as `--label`.")
        labels = field.reshape(len(field), -1).astype(np.float64)
        values, counts = np.unique(labels[~np.isnan(labels)], return_counts=True)
        if len(values) < 2:
            raise ValueError(f"The labels need at least 2 distinct values. Received: {values}.")
        if data.class_names is None:
            if not regression and set(values) == {0, 1}:
                return cls(data, labels, "flags", "ROC AUC", smiles)
            return cls(data, labels, "amounts", "RMSE", smiles)
        if len(values) > max(counts.sum() / 2, 2):
            raise ValueError(
                "The labels look like identifiers. Pass a column of classes as `--label`. "
                f"Received: {len(values)} distinct values in {counts.sum()} labels."
            )
        is_skewed = len(data.class_names) == 2 and counts.min() < _MIN_CLASS_FRACTION * counts.sum()
        return cls(data, labels, "classes", "ROC AUC" if is_skewed else "accuracy", smiles)

    @property
    def level(self) -> Level:
        """The prediction level, `"node"` or `"graph"`."""
        return "graph" if isinstance(self.data, GraphDataset) else "node"

    @property
    def num_outputs(self) -> int:
        """The width of a model's output."""
        class_count = len(self.data.class_names or ())
        return class_count if class_count > 2 else self.labels.shape[1]

    @property
    def sign(self) -> int:
        """The metric's direction: 1 if higher is better, otherwise -1."""
        return -1 if self.metric == "RMSE" else 1

    def format_summary(self) -> str:
        """Return one line with the task type, the label count and the metric."""
        kind = {
            "classes": f"classification into {len(self.data.class_names or ())} classes",
            "flags": f"multi-label classification with {self.num_outputs} labels",
            "amounts": "regression",
        }[self.kind]
        size = f"{is_labelled(self.labels).sum()} labelled {self.level}s"
        return f"Task: {self.level} {kind}, on {size}. Metric: {self.metric}."

    def make_loss(self) -> keras.Loss | str:
        """Return the `loss` argument of `compile`."""
        if self.kind == "amounts":
            return "mse"
        if self.kind == "classes" and self.num_outputs > 2:
            return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return keras.losses.BinaryCrossentropy(from_logits=True)

    def select_rows(self, rows: Array) -> Any:
        """Return the data with only the nodes or graphs at `rows` as targets."""
        return self.data.with_targets(rows) if self.level == "node" else self.data[rows]

    @property
    def times(self) -> Array | None:
        """The time of each row, if the rows are the nodes of a set that has times."""
        return get_row_times(self.data)

    def decode_classes(self, logits: Array) -> Array:
        """Return the class index of each row of `logits`."""
        return np.asarray(logits.argmax(axis=1) if self.num_outputs > 2 else (logits[:, 0] > 0) * 1)

    def compute_score(self, rows: Array, outputs: Array) -> float:
        """Return the metric of `outputs` over the labels at `rows` that are not missing."""
        labels = self.labels[rows]
        mask = ~np.isnan(labels)
        if self.metric == "RMSE":
            return float(np.sqrt(np.square(outputs - labels)[mask].mean()))
        if self.metric == "accuracy":
            return float((self.decode_classes(outputs) == labels[:, 0])[mask[:, 0]].mean())
        columns = [(y[m], s[m]) for y, s, m in zip(labels.T, outputs.T, mask.T, strict=True)]
        aucs = [_compute_roc_auc(y == 1, scores) for y, scores in columns if len(set(y)) == 2]
        if not aucs:
            raise ValueError("ROC AUC needs 2 classes in each subset of a split. Received: 1.")
        return float(np.mean(aucs))


def _compute_roc_auc(is_positive: Array, scores: Array) -> float:
    """Return the fraction of (positive, negative) pairs ranked correctly; ties count as half."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    ranks = [np.searchsorted(negatives, positives, side).mean() for side in ("left", "right")]
    return float(np.mean(ranks) / len(negatives))


def get_row_times(data: Any) -> Array | None:
    """Return the times of the nodes to predict, if `data` is a `HeteroGraph` that has some."""
    is_set = isinstance(data, HeteroGraph) and data.node_set
    return data.node_sets[data.node_set].times if is_set else None


def make_loader(data: Any, hops: int, batch_size: int, is_training: bool = False) -> Any:
    """Return batches of `data`. Timed rows get samples of their latest earlier edges."""
    if get_row_times(data) is None:
        return GraphLoader(data, batch_size, shuffle=is_training, level=None if is_training else {})
    options: dict[str, Any] = {
        "shuffle": is_training,
        "strategy": "latest",
        "seed": None if is_training else 0,
    }
    return NeighborLoader(data, [_FANOUT] * hops, SAMPLE_SIZE, **options)


def predict_rows(model: Any, data: Any) -> Array:
    """Return the outputs of `model` for all rows of `data`."""
    is_timed = get_row_times(data) is not None
    batches = make_loader(data, count_hops(model), 0) if is_timed else data
    return np.asarray(model.predict(batches, verbose=0))
