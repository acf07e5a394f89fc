"""Resumable sweep of the paper's experiment over models, settings and seeds."""

import functools
from pathlib import Path

from keras_sinc.experiments import protocol, report
from keras_sinc.experiments.jobs import EpochHook, run_jobs
from keras_sinc.experiments.results import Run, add_result, read_results
from keras_sinc.experiments.storage import Record
from keras_sinc_cli.settings import TITLES

_get_cached_datasets = functools.lru_cache(maxsize=1)(protocol.make_datasets)


def run_sweep(runs: list[Run], output_directory: Path, job_count: int = 1) -> None:
    """Train the `runs` missing from `output_directory`, then write the table and the plot.

    Args:
        runs: Distinct runs with the same number of epochs.
        output_directory: Receives `results.json`, `table.md` and `plot.png`.
        job_count: The maximum number of parallel processes.
    """
    path = output_directory / "results.json"
    completed = read_results(path)
    pending = {
        run: f"{TITLES[run.model]}, W = {run.max_weight}, p = {run.edge_prob}, seed {run.seed}"
        for run in runs
        if run not in completed
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    if len(pending) < len(runs):
        print(f"{len(runs) - len(pending)} of {len(runs)} runs are already in {path}.")

    for run, record in run_jobs(_train_run, pending, runs[0].epochs, job_count):
        add_result(path, run, record)
        print(f"{pending[run]}: {record['balanced_accuracy']:.4f} in {record['seconds']:.0f} s")
    _get_cached_datasets.cache_clear()

    completed = read_results(path)
    # The report also includes stored seeds beyond those requested.
    all_seeds = sorted(run for run in completed if run._replace(seed=0) in runs)
    summaries = report.summarize_runs({run: completed[run] for run in runs + all_seeds})
    tables = report.format_tables(summaries)
    (output_directory / "table.md").write_text(tables, encoding="utf-8")
    report.plot_summaries(summaries, output_directory / "plot.png")
    print(f"\n{tables}\nWrote results.json, table.md and plot.png in {output_directory}.")


def _train_run(run: Run, on_epoch: EpochHook) -> Record:
    train, test = _get_cached_datasets(run.max_weight, run.edge_prob)
    model, record = protocol.train_paper_model(
        run.model, train, test, run.seed, run.epochs, run.recipe, on_epoch
    )
    if run.recipe != "paper":
        large_graphs = protocol.make_large_graphs(run.max_weight, run.edge_prob)
        record["on_large_graphs"] = protocol.score_model(model, large_graphs)
    return record | {"shortcut": protocol.score_shortcut(test, run.max_weight)}
