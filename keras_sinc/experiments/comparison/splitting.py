"""The splits that `--split` and `--folds` select."""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_sinc import io
from keras_sinc.experiments.comparison.source import Source
from keras_sinc.experiments.comparison.task import SUBSETS, Split, Task
from keras_sinc.graph import checks, splits
from keras_sinc.graph.fields import Array, is_labelled
from keras_sinc.io.tabular import cells, column_names
from keras_sinc.io.tabular.table import Table

_FRACTION = 0.1  # of the labelled items, in validation and in testing
_SUBSET_ALIASES = {"training": "train", "valid": "val", "validation": "val", "dev": "val"}
_SUBSET_ALIASES |= {"testing": "test"} | {subset: subset for subset in SUBSETS}


class SplitPlan(NamedTuple):
    """The splits of an experiment.

    Attributes:
        splits: One split per run.
        description: How they were made.
        identity: The splits that the data's fingerprint covers, for any number of runs.
        first_seed: The seed of the first run's initial weights and batches.
    """

    splits: list[Split]
    description: str
    identity: list[Split]
    first_seed: int = 0

    def format_summary(self) -> str:
        """Return one line with the method and the sizes of the first split."""
        train, val, test = (len(self.splits[0][subset]) for subset in SUBSETS)
        return f"Split: {self.description}. {train} rows train, {val} validate, {test} test."


def make_plan(
    task: Task, source: Source, method: str | None, folds_path: Path | None, seeds: range
) -> SplitPlan:
    """Return a split per seed. `method` is the value of `--split`, with any column named."""
    if method and folds_path:
        raise ValueError("Pass `--split` or `--folds`, not both.")
    folds = read_folds(folds_path, len(source.ids)) if folds_path else None
    folds = folds or getattr(task.data, "splits", None) or []
    folds = [fold for fold in folds if all(len(fold.get(subset, ())) for subset in SUBSETS)]
    if task.times is not None and not (method or folds):
        rows = np.flatnonzero(is_labelled(task.labels))
        split = _name_subsets(splits.split_rows_by_time(rows, task.times, _FRACTION, _FRACTION))
        description = "by the rows' times, with the latest in the test set"
        return SplitPlan([split] * len(seeds), description, [split], seeds.start)
    kind, _, column = (method or ("data" if folds else "random")).partition(":")
    if kind == "data":
        selected = [folds[seed % len(folds)] for seed in seeds]
        return SplitPlan(selected, "from the data", folds, seeds.start)
    labels = task.labels
    if kind == "random":
        parts = [splits.split_labelled_rows(labels, _FRACTION, _FRACTION, seed) for seed in seeds]
        description = "random, stratified by label"
    elif kind == "scaffold":
        if source.smiles is None:
            raise ValueError("`--split scaffold` needs a table of SMILES.")
        parts = _split_groups(labels, io.compute_scaffolds(source.smiles), seeds)
        description = "by scaffold"
    else:
        rows, table = np.flatnonzero(is_labelled(labels)), _require_table(source.table, kind)
        column = table.require_column("--split", column)
        table = dataclasses.replace(table, frame=table.frame.iloc[source.get_item_rows()[rows]])
        split_rows = _split_by_time if kind == "time" else _split_by_column
        parts, remark = split_rows(labels, rows, table, column, seeds)
        description = f"by {column!r}{remark}"
    named = list(map(_name_subsets, parts))
    return SplitPlan(named, description, [] if kind == "random" else named[:1], seeds.start)


def _split_groups(labels: Array, groups: Array, seeds: range) -> list[list[Array]]:
    return [splits.split_rows_by_group(labels, groups, _FRACTION, _FRACTION, s) for s in seeds]


def _split_by_time(
    labels: Array, rows: Array, table: Table, column: str, seeds: range
) -> tuple[list[list[Array]], str]:
    times = cells.to_times(table, column, table[column])
    parts = splits.split_rows_by_time(np.arange(len(rows)), times, _FRACTION, _FRACTION)
    return [[rows[part] for part in parts]] * len(seeds), ", with the latest rows in the test set"


def _split_by_column(
    labels: Array, rows: Array, table: Table, column: str, seeds: range
) -> tuple[list[list[Array]], str]:
    if (subsets := _read_subsets(table, column)) is not None:
        return [_split_as_named(labels, rows, subsets, seed) for seed in seeds], ""
    table.reject_cells(column, table.frame[column].isna(), "Every row needs a group.")
    groups = np.full(len(labels), None)
    groups[rows] = table.frame[column].to_numpy()
    return _split_groups(labels, groups, seeds), ", keeping equal values together"


def find_time_column(table: Table | None) -> str:
    """Return the only column of `table` whose name indicates a time."""
    names = _require_table(table, "time").names
    candidates = [n for n in names if column_names.is_time(n) or n.casefold() == "year"]
    candidates = candidates or [name for name in names if column_names.has_time_token(name)]
    if len(candidates) != 1:
        raise ValueError(f"Pass `--split time:NAME` with one of {candidates or names[:20]}.")
    return candidates[0]


def read_folds(path: Path, count: int) -> list[Split]:
    """Read folds over `count` graphs or nodes, in the JSON format of Errica et al. (2020)."""
    try:
        folds = [
            {"train": inner["train"], "val": inner["validation"], "test": fold["test"]}
            for fold in json.loads(path.read_text(encoding="utf-8-sig"))
            for inner in fold["model_selection"][:1]
        ]
        for fold in folds:
            checks.validate_selection("a fold", np.concatenate(list(fold.values())), count)
        return [{k: checks.validate_indices(k, rows) for k, rows in fold.items()} for fold in folds]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} contains no valid folds for {count} items ({error!r}).") from None


def _require_table(table: Table | None, kind: str) -> Table:
    if table is None:
        raise ValueError(f"`--split {kind}` needs a table of nodes or of SMILES.")
    return table


def _name_subsets(parts: list[Array]) -> Split:
    return dict(zip(SUBSETS, parts, strict=True))


def _read_subsets(table: Table, column: str) -> Array | None:
    """Return each row's subset, `""` for an empty cell, or `None` if `column` names no subset."""
    values = table.frame[column]
    names = values.astype(str).str.strip().str.casefold().map(_SUBSET_ALIASES)
    if names.isna().all():
        return None
    table.reject_cells(column, names.isna() & values.notna(), "It must be train, val or test.")
    subsets = np.asarray(names.fillna(""), str)
    if absent := {"train", "test"} - set(subsets):
        raise ValueError(f"{column!r} in {table.source} has no labelled {min(absent)!r} row.")
    return subsets


def _split_as_named(labels: Array, rows: Array, subsets: Array, seed: int) -> list[Array]:
    """Return the `rows` of each subset. Without validation rows, some training rows validate."""
    train, val, test = (rows[subsets == subset] for subset in SUBSETS)
    if not len(val):
        remaining, *held_out = splits.split_labelled_rows(
            labels[train], _FRACTION / 2, _FRACTION / 2, seed
        )
        train, val = train[remaining], train[np.sort(np.concatenate(held_out))]
    return [train, val, test]
