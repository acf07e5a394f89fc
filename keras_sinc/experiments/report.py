"""Markdown tables and plots of a sweep's results."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_sinc.experiments.protocol import LARGE_NODE_COUNT
from keras_sinc.experiments.published import get_published_score
from keras_sinc.experiments.results import Run
from keras_sinc.experiments.storage import Record
from keras_sinc_cli.settings import TITLES


class Row(NamedTuple):
    """Results of one model in one setting. The lists have one entry per seed."""

    title: str
    parameter_count: int
    published: tuple[float, float] | None  # mean and standard deviation
    scores: list[float]
    losses: list[list[float]]
    large_scores: list[float]  # on the large graphs; empty for the paper's recipe


class Summary(NamedTuple):
    """Results of all models in one setting."""

    setting: str
    schedule: str
    shortcut: float  # the score of the shortcut baseline
    rows: list[Row]


def summarize_runs(runs: dict[Run, Record]) -> list[Summary]:
    """Group `runs` by setting and by model, preserving their order."""
    summaries: dict[tuple[str, str], Summary] = {}
    rows: dict[Run, Row] = {}
    for run, record in runs.items():
        recipe = "" if run.recipe == "paper" else f" of the {run.recipe} recipe"
        key = f"W = {run.max_weight}, p = {run.edge_prob}", f"{run.epochs} epochs{recipe}"
        summary = summaries.setdefault(key, Summary(*key, record["shortcut"], []))
        if (row_key := run._replace(seed=0)) not in rows:
            published = get_published_score(run.model, (run.max_weight, run.edge_prob))
            rows[row_key] = Row(TITLES[run.model], record["parameters"], published, [], [], [])
            summary.rows.append(rows[row_key])
        rows[row_key].scores.append(record["balanced_accuracy"])
        rows[row_key].losses.append(record["train_loss"])
        if "on_large_graphs" in record:
            rows[row_key].large_scores.append(record["on_large_graphs"])
    return list(summaries.values())


def format_mean_std(scores: Sequence[float]) -> str:
    """Format the mean of `scores` and, if there are several, their standard deviation."""
    return f"{np.mean(scores):.4f}" + (f" ± {np.std(scores):.4f}" if len(scores) > 1 else "")


def format_markdown(grid: Sequence[Sequence[str]]) -> str:
    """Format `grid` as a Markdown table with aligned columns and `grid[0]` as its header."""
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    header, *body = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in grid)
    return "\n".join([header, "|" + "|".join("-" * (width + 2) for width in widths) + "|", *body])


def format_tables(summaries: list[Summary]) -> str:
    """Format one table per setting and, if there are several settings, an overview."""
    tables = {}
    for setting, schedule, shortcut, rows in summaries:
        extra = [f"Median on {LARGE_NODE_COUNT} nodes"] if rows[0].large_scores else []
        grid = [["Model", "Parameters", "Seeds", "Here", "Median", "Paper, 500 epochs", *extra]]
        for row in rows:
            published = "{:.4f} ± {:.4f}".format(*row.published) if row.published else ""
            cells = [row.title, str(row.parameter_count), str(len(row.scores))]
            cells += [format_mean_std(row.scores), f"{np.median(row.scores):.4f}", published]
            grid.append(cells + [f"{np.median(row.large_scores):.4f}" for _ in extra])
        grid.append(["Shortcut rule", "0", "", f"{shortcut:.4f}"] + [""] * (2 + len(extra)))
        tables[f"Test balanced accuracy at {setting}, {schedule}"] = grid
    if len(summaries) > 1:
        tables["All means, with the number of seeds"] = _build_overview(summaries)
    return "\n".join(f"{title}\n\n{format_markdown(grid)}\n" for title, grid in tables.items())


def _build_overview(summaries: list[Summary]) -> list[list[str]]:
    """Return a grid with a column per setting and a group of rows per model."""
    grid = [["Model", *(summary.setting for summary in summaries)]]
    for rows in zip(*(summary.rows for summary in summaries), strict=True):
        grid.append([rows[0].title, *(f"{np.mean(r.scores):.4f} ({len(r.scores)})" for r in rows)])
        if rows[0].large_scores:
            grid.append(["… median", *(f"{np.median(r.scores):.5f}" for r in rows)])
            medians = (f"{np.median(r.large_scores):.5f}" for r in rows)
            grid.append([f"… on {LARGE_NODE_COUNT} nodes", *medians])
        if any(published := [r.published for r in rows]):
            grid.append(["… paper", *(f"{score[0]:.4f}" if score else "" for score in published)])
    return [*grid, ["Shortcut rule", *(f"{summary.shortcut:.4f}" for summary in summaries)]]


def plot_summaries(summaries: list[Summary], path: Path) -> None:
    """Plot each setting's scores, published scores and loss curves, and save them to `path`."""
    from matplotlib.figure import Figure  # slow to import; unlike pyplot, it needs no display

    figure = Figure(figsize=(11, 3.8 * len(summaries)), layout="constrained")
    axes = figure.subplots(len(summaries), 2, squeeze=False)
    for (setting, schedule, shortcut, rows), (bars, curves) in zip(summaries, axes, strict=True):
        for i, row in enumerate(rows):
            bars.barh(i, np.mean(row.scores), xerr=np.std(row.scores), color=f"C{i}")
            for seed, loss in enumerate(row.losses):
                label = None if seed else row.title
                curves.plot(np.arange(len(loss)) + 1, loss, color=f"C{i}", label=label, lw=1.2)
        if points := [(row.published[0], i) for i, row in enumerate(rows) if row.published]:
            bars.plot(*zip(*points, strict=True), "kD", label="paper, 500 epochs")
        bars.axvline(shortcut, color="gray", linestyle="--", label="shortcut rule")
        bars.set_yticks(range(len(rows)), [row.title for row in rows])
        bars.set(xlim=(0.45, 1.02), xlabel="test balanced accuracy", title=setting)
        bars.invert_yaxis()
        bars.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False)
        curves.set(xlabel="epoch", ylabel="training loss", yscale="log", title=schedule)
        curves.legend(fontsize="small")
    figure.savefig(path, dpi=110)
