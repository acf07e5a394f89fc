"""Outputs of the commands: score tables, plots, predictions and skipped rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_sinc.experiments import report
from keras_sinc.experiments.comparison.source import Source
from keras_sinc.experiments.comparison.table_writer import write_table
from keras_sinc.experiments.comparison.task import Split, Task
from keras_sinc.experiments.storage import Record
from keras_sinc.graph.fields import Array

Runs = dict[str, list[Record]]  # model name -> one record per split
_PRINTED_ROW_COUNT = 20
_MAX_NAMED_CLASSES = 25


def format_table(runs: Runs, metric: str) -> str:
    """Return a Markdown table of the means and standard deviations over the splits."""
    grid = [["Model", "Parameters", "Splits", f"Validation {metric}", f"Test {metric}"]]
    for name, records in runs.items():
        scores = (report.format_mean_std([r[key] for r in records]) for key in ("val", "test"))
        grid.append([name, str(records[0]["parameters"]), str(len(records)), *scores])
    return report.format_markdown(grid) + "\n"


def plot_scores(runs: Runs, metric: str, path: Path) -> None:
    """Plot the test score of each split and their mean, and save the figure to `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 1.2 + 0.4 * len(runs)), layout="constrained")
    axes = figure.subplots()
    for i, records in enumerate(runs.values()):
        scores = [record["test"] for record in records]
        axes.plot(scores, [i] * len(scores), "o", color="C0", alpha=0.4)
        axes.plot(np.mean(scores), i, "k|", markersize=16)
    axes.set_yticks(range(len(runs)), list(runs))
    axes.set(xlabel=f"test {metric}: each split, and the mean", ylim=(len(runs) - 0.5, -0.5))
    figure.savefig(path, dpi=110)


def plot_test_results(task: Task, rows: Array, outputs: Array, path: Path) -> None:
    """Plot a confusion matrix, ROC curves, or predictions against labels, for the items `rows`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes, labels, outputs = figure.subplots(), task.labels[rows], outputs[rows]
    columns = [
        (y[~np.isnan(y)], s[~np.isnan(y)]) for y, s in zip(labels.T, outputs.T, strict=False)
    ]
    if task.metric == "accuracy":
        names = task.data.class_names or ()
        edges = np.arange(len(names) + 1) - 0.5
        counts = np.histogram2d(labels[:, 0], task.decode_classes(outputs), [edges, edges])[0]
        figure.colorbar(axes.imshow(counts, cmap="Blues"), label="rows")
        axes.set(xlabel="prediction", ylabel="label")
        if len(names) <= _MAX_NAMED_CLASSES:
            axes.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
            axes.set_yticks(range(len(names)), names, parse_math=False)
    elif task.metric == "RMSE":
        for values, predictions in columns:
            axes.plot(values, predictions, ".", alpha=0.5)
        mean = float(np.nanmean(labels))
        axes.axline((mean, mean), slope=1, color="gray", linewidth=1)
        axes.set(xlabel="label", ylabel="prediction")
    else:
        for values, scores in columns:
            order = np.argsort(-scores)
            ends = np.append(np.flatnonzero(np.diff(scores[order])), -1)[: len(scores)]
            totals = [np.append(0, np.cumsum(values[order] == x)[ends]) for x in (0, 1)]
            axes.plot(*(total / max(total[-1], 1) for total in totals))
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.set_title(f"Test {task.metric}: {task.compute_score(rows, outputs):.4f}")
    figure.savefig(path, dpi=110)


def decode_outputs(
    outputs: Array,
    class_names: Sequence[str] | None,
    is_logits: bool,
    label_names: Sequence[str] = (),
) -> dict[str, Array]:
    """Return the columns `prediction` and `probability_<class>`, or a `prediction_*` per label."""
    from scipy.special import expit, softmax

    values, width = outputs.astype(np.float64), outputs.shape[1]
    if class_names is None:
        names = label_names if len(label_names) == width else range(1, width + 1)
        keys = [f"prediction_{name}" for name in names] if width > 1 else ["prediction"]
        return dict(zip(keys, _round(expit(values) if is_logits else values).T, strict=True))
    if width == 1:
        values = expit(values * [-1, 1]) if is_logits else np.hstack([1 - values, values])
    elif is_logits:
        values = softmax(values, 1)
    if values.shape[1] != len(class_names):
        raise ValueError(f"The model has {width} outputs for {len(class_names)} classes.")
    columns = {"prediction": np.array(class_names, object)[values.argmax(axis=1)]}
    keys = [f"probability_{name}" for name in class_names]
    return columns | dict(zip(keys, _round(values).T, strict=True))


def write_predictions(task: Task, ids: Array, split: Split, outputs: Array, path: Path) -> None:
    """Write a CSV row for every node or graph, including unlabelled ones."""
    import pandas as pd

    subsets = np.full(len(ids), "", object)
    for name, rows in split.items():
        subsets[rows] = name
    labels, class_names = _round(task.labels), task.data.class_names
    if class_names is not None:
        labels = np.array([*class_names, ""], object)[np.nan_to_num(labels, nan=-1).astype(int)]
    columns: dict[str, Any] = {"id": ids, "split": subsets}
    decoded = decode_outputs(outputs, class_names, task.kind != "amounts")
    for i, (name, values) in enumerate(decoded.items()):
        if i < labels.shape[1]:
            columns[name.replace("prediction", "label")] = labels[:, i]
        columns[name] = values
    write_table(pd.DataFrame(columns), path)


def format_skipped_rows(source: Source) -> str:
    """Return a heading, and a line for each of the first skipped rows."""
    frame = _get_skipped_rows(source)
    lines = [f"  row {x.row}: {x.error}" for x in frame.head(_PRINTED_ROW_COUNT).itertuples()]
    return "\n".join(
        [f"Skipped {len(frame)} rows, which skipped.csv lists after training:", *lines]
    )


def write_skipped_rows(source: Source, path: Path) -> None:
    """Write the skipped rows' numbers, SMILES and reasons, if there are any."""
    if source.errors:
        write_table(_get_skipped_rows(source), path)


def _get_skipped_rows(source: Source) -> Any:
    import pandas as pd

    assert source.table is not None and source.errors
    cells = source.table.frame[source.data.read_options["smiles"]].iloc[list(source.errors)]
    columns = {"row": cells.index, "smiles": cells.to_numpy(), "error": source.errors.values()}
    return pd.DataFrame(columns)


def _round(values: Array) -> Array:
    """Round to the 7 significant digits of float32."""
    return np.asarray(np.char.mod("%.7g", values), np.float64)
