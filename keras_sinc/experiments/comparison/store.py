"""The output directory of an experiment, in which completed runs are kept and resumed."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_sinc import GraphModel, HeteroGraph
from keras_sinc.experiments import storage
from keras_sinc.experiments.comparison import baselines, training
from keras_sinc.experiments.comparison.outputs import Runs
from keras_sinc.experiments.comparison.splitting import SplitPlan
from keras_sinc.experiments.comparison.task import SUBSETS, Split, Task
from keras_sinc.experiments.comparison.training import Candidate
from keras_sinc.experiments.jobs import EpochHook, run_jobs
from keras_sinc.experiments.storage import Record
from keras_sinc.graph import as_dataset
from keras_sinc.graph.fields import get_arrays
from keras_sinc.io.atomic import write_atomically
from keras_sinc_cli.settings import Settings

RunKey = tuple[str, int]  # model name and split index
Candidates = Mapping[str, Candidate | None]  # by name; `None` is the baseline of that name


class Store(NamedTuple):
    """An output directory, and the format of its contents.

    Attributes:
        directory: The output directory.
        format_name: The `format` of its `results.json`.
        version: The `version` of its `results.json`.
        file_names: The outputs, apart from `models/`.
        model_names: The names that `models/` may contain.
    """

    directory: Path
    format_name: str
    version: int
    file_names: tuple[str, ...]
    model_names: tuple[str, ...]

    @contextlib.contextmanager
    def complete_runs(
        self,
        candidates: Candidates,
        task: Task,
        plan: SplitPlan,
        settings: Record,
        overwrite: bool,
        job_count: int,
    ) -> Iterator[Runs]:
        """Train the missing runs, and yield all of them while the directory is locked.

        Args:
            candidates: The models to train on each split.
            task: The labelled data and its metric.
            plan: The splits.
            settings: The values that must equal those of the stored runs.
            overwrite: Whether to delete the outputs of an earlier experiment.
            job_count: The maximum number of parallel processes.
        """
        # Reject unsupported models and subsets with an undefined metric before any training.
        for candidate in filter(None, candidates.values()):
            training.check_edge_weight_support(candidate.conv, task)
        for split, subset in itertools.product(plan.splits, SUBSETS[1:]):
            try:
                task.compute_score(split[subset], np.zeros((len(split[subset]), task.num_outputs)))
            except ValueError as error:
                raise ValueError(
                    f"{error} The subset {subset!r} has only {len(split[subset])} rows. Pass "
                    "another `--split`, or another `--seed` to `train`."
                ) from None
        setup = {"data": _compute_fingerprint(task, plan.identity), "metric": task.metric}
        header = {"format": self.format_name, "version": self.version, "setup": setup | settings}
        path, indices = self.directory / "results.json", range(len(plan.splits))
        self.directory.mkdir(parents=True, exist_ok=True)
        with storage.lock_directory(self.directory):
            records = self.restore_runs(setup | settings, overwrite)
            (self.directory / "models").mkdir(exist_ok=True)
            storage.write_runs(path, header, records.values())

            # Only the model of split 0 is saved. It is retrained if its file is unreadable.
            pending = {
                (name, i): f"{name}, split {i + 1}" if len(indices) > 1 else name
                for i, name in itertools.product(indices, candidates)
                if (name, i) not in records
                or (i == 0 and candidates[name] and not self.load_model(name))
            }
            if reused_count := len(indices) * len(candidates) - len(pending):
                print(f"Reusing {reused_count} completed runs in {self.directory}.")
            train = functools.partial(self._train_run, candidates, task, plan)
            epochs = max(c.settings.epochs for c in candidates.values() if c)
            for key, run in run_jobs(train, pending, epochs, job_count):
                records[key] = run
                storage.write_runs(path, header, records.values())
                print(f"{pending[key]}: {run['val']:.4f} in validation, in {run['seconds']:.0f} s")
            yield {name: [records[name, i] for i in indices] for name in candidates}

    def format_written_files(self) -> str:
        """Return a sentence that lists the outputs that exist."""
        files = ", ".join(name for name in self.file_names if (self.directory / name).exists())
        return f"Wrote {files} in {self.directory}."

    def get_model_path(self, name: str) -> Path:
        """Return the path of the model `name`, as trained on the first split."""
        return self.directory / "models" / f"{name}.keras"

    def load_model(self, name: str) -> GraphModel | None:
        """Return the saved model `name`, or `None` if its file is missing or corrupt."""
        with contextlib.suppress(Exception):  # zipfile, zlib, json and h5py raise unrelated types
            model: GraphModel = keras.saving.load_model(self.get_model_path(name), compile=False)
            return model
        return None

    def restore_runs(self, setup: Record, overwrite: bool) -> dict[RunKey, Record]:
        """Return the completed runs, or delete the outputs if `overwrite` is true.

        Raises:
            ValueError: If the directory has the outputs of an experiment with another `setup`.
        """
        paths = [self.directory / name for name in self.file_names]
        existing = list(filter(Path.exists, [*paths, *map(self.get_model_path, self.model_names)]))
        if overwrite or not existing:
            for path in existing:
                path.unlink()
            return {}
        differences = ["its files"]
        if (path := self.directory / "results.json").exists():
            with storage.open_results(path, self.format_name, self.version) as content:
                stored = {"readout": "mean"} | content["setup"]  # version 1 always used the mean
                differences = [
                    f"{key} (it has `--{key} {stored[key]}`)" if key in Settings._fields else key
                    for key in setup
                    if stored.get(key) != setup[key]
                ]
                runs = {(run["model"], run["split"]): run for run in content["runs"]}
                for run in runs.values():  # raises on a missing or mistyped entry
                    float(run["val"]), float(run["test"]), int(run["parameters"])
        if differences:
            raise ValueError(
                f"{self.directory} contains another run, which differs in "
                f"{', '.join(differences)}. Pass another `--out`, or `--overwrite`."
            )
        return runs

    def _train_run(
        self,
        candidates: Candidates,
        task: Task,
        plan: SplitPlan,
        key: RunKey,
        on_epoch: EpochHook,
    ) -> Record:
        name, index = key
        split, seed = plan.splits[index], plan.first_seed + index
        if (candidate := candidates[name]) is None:
            metrics = baselines.run_baseline(name, task, split, seed, on_epoch)
        else:
            model, metrics = training.train_model(candidate, task, split, seed, on_epoch)
            if index == 0:
                with write_atomically(self.get_model_path(name)) as temporary_path:
                    model.save(temporary_path)
        return {"model": name, "split": index} | metrics


def _compute_fingerprint(task: Task, splits: list[Split]) -> str:
    """Return the SHA-256 digest of the data, of `splits` and of the task type."""
    graphs, digest = as_dataset(task.data), hashlib.sha256()
    arrays = [a for name in sorted(graphs.fields) for a in get_arrays(graphs.fields[name])]
    if isinstance(task.data, HeteroGraph):
        sets: list[Any] = [*task.data.node_sets.values(), *task.data.edge_sets.values()]
        arrays += [x.features for x in sets if x.features is not None]
    arrays += [graphs.sizes["node"], *(split[subset] for split in splits for subset in SUBSETS)]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    digest.update(repr((graphs.class_names, graphs.feature_names, task.kind)).encode())
    return digest.hexdigest()
