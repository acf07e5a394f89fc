"""The `results.json` of a sweep, from which an interrupted sweep resumes."""

from pathlib import Path
from typing import NamedTuple

from keras_sinc.experiments import storage

FORMAT = "keras-sinc reproduce"
FORMAT_VERSION = 1


class Run(NamedTuple):
    """The unique key of a training run. The field names are keys of `results.json`."""

    model: str
    max_weight: int
    edge_prob: float
    recipe: str
    epochs: int
    seed: int


def read_results(path: Path) -> dict[Run, storage.Record]:
    """Return the record of each completed run, or an empty dict if `path` does not exist."""
    if not path.exists():
        return {}
    with storage.open_results(path, FORMAT, FORMAT_VERSION) as content:
        runs = {Run(*(run[field] for field in Run._fields)): run for run in content["runs"]}
        for run in runs.values():  # raises on a missing or mistyped entry
            float(run["balanced_accuracy"]), float(run["shortcut"]), list(run["train_loss"])
    return runs


def add_result(path: Path, run: Run, metrics: storage.Record) -> None:
    """Add `run` and its `metrics` to the file at `path`, atomically and under a lock."""
    with storage.lock_directory(path.parent, timeout=60):
        runs = read_results(path) | {run: run._asdict() | metrics}
        storage.write_runs(path, {"format": FORMAT, "version": FORMAT_VERSION}, runs.values())
