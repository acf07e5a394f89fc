"""`keras-sinc compare`: several models and baselines, trained with equal settings and splits."""

import contextlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np

from keras_sinc.experiments.comparison import baselines, outputs
from keras_sinc.experiments.comparison.source import Source
from keras_sinc.experiments.comparison.splitting import SplitPlan
from keras_sinc.experiments.comparison.store import Store
from keras_sinc.experiments.comparison.task import Task, predict_rows
from keras_sinc.experiments.comparison.training import Candidate
from keras_sinc.graph.fields import Array
from keras_sinc.io.atomic import write_atomically
from keras_sinc_cli.settings import BASELINES, MODELS, Settings

_FILES = ("results.json", "best.keras", "predictions.csv", "table.md", "plot.png", "skipped.csv")


def open_store(directory: Path) -> Store:
    """Return `directory` as the output directory of `compare`."""
    return Store(directory, "keras-sinc compare", 2, _FILES, MODELS)


def compare_models(
    models: Sequence[str],
    task: Task,
    source: Source,
    plan: SplitPlan,
    settings: Settings,
    directory: Path,
    *,
    overwrite: bool = False,
    job_count: int = 1,
) -> None:
    """Train the runs missing from `directory`, then write the table, plot, model and predictions.

    Args:
        models: Names from `MODELS` and `BASELINES`. Baselines that do not apply are omitted.
        task: The labelled data and its metric.
        source: The data with its ids and skipped rows.
        plan: The splits, one per run of a model.
        settings: The hyperparameters of all models but the baselines.
        directory: The output directory.
        overwrite: Whether to delete the outputs of an earlier comparison.
        job_count: The maximum number of parallel processes.
    """
    candidates = {
        name: None if name in BASELINES else Candidate(name, settings)
        for name in models
        if baselines.is_applicable(name, task)
    }
    if not any(candidates.values()):
        raise ValueError(f"`--models` must include one that is no baseline. Received: {models}.")
    store, setup = open_store(directory), settings._asdict()
    with store.complete_runs(candidates, task, plan, setup, overwrite, job_count) as runs:
        ranking = sorted(runs, key=lambda x: -task.sign * np.mean([run["val"] for run in runs[x]]))
        best = next(name for name in ranking if candidates[name])
        table = outputs.format_table(runs, task.metric)
        (directory / "table.md").write_text(table, encoding="utf-8")
        outputs.plot_scores(runs, task.metric, directory / "plot.png")
        with write_atomically(directory / "best.keras") as temporary_path:
            shutil.copyfile(store.get_model_path(best), temporary_path)
        values = predict_rows(keras.saving.load_model(store.get_model_path(best)), task.data)
        write_row_outputs(directory, values, task, source, plan)
    verdict = best if best == ranking[0] else f"the baseline {ranking[0]}; of the models, {best}"
    print(f"\n{table}\nBest in validation: {verdict}. {store.format_written_files()}")


def write_row_outputs(
    directory: Path, values: Array, task: Task, source: Source, plan: SplitPlan
) -> None:
    """Write a model's outputs `values` for all items, and the rows that were skipped."""
    path = directory / "predictions.csv"
    outputs.write_predictions(task, source.ids, plan.splits[0], values, path)
    outputs.write_skipped_rows(source, directory / "skipped.csv")


def read_like_stored(read: Callable[..., Source], directory: Path) -> Source:
    """Read the data with the feature columns of the version 1 models in `directory`.

    Those have no `read_options`, and a later release may encode the same files differently.
    """
    model = next(filter(None, map(open_store(directory).load_model, MODELS)), None)
    if model is not None and not model.read_options:
        with contextlib.suppress(ValueError):  # different data, which `compare_models` reports
            return read(like=model)
    return read()
