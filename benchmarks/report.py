"""Markdown table and bar chart of benchmark results."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np

Result = dict[str, Any]  # the metrics of one process
Sides = dict[str, list[Result]]  # by side, `LIBRARY[-MODE]`
Runs = dict[str, Sides]  # by case, `WORKLOAD:LAYER`

HEADER = (
    "| Case | Side | Step, ms | × PyG (range) | Predict, ms | × PyG | Batching, ms "
    "| First epoch, s | Peak MB |\n" + "|---" * 9 + "|"
)


def compute_median(results: list[Result], metric: str) -> float:
    """Return the median of `metric` over the processes in `results`."""
    return statistics.median(result[metric] for result in results)


def find_baseline(sides: Sides, metric: str) -> str | None:
    """Return the PyG mode with the lowest median of `metric`, or `None` if none has results."""
    modes = [side for side in sides if side.startswith("pyg") and sides[side]]
    return min(modes, key=lambda side: compute_median(sides[side], metric), default=None)


def find_baselines(sides: Sides) -> set[str | None]:
    """Return the fastest PyG modes for training and for prediction."""
    return {find_baseline(sides, metric) for metric in ("step_ms", "predict_ms")}


def compute_speedups(sides: Sides, side: str, metric: str) -> list[float]:
    """Return the speedup of each process of `side` over the fastest PyG mode."""
    if side.startswith("pyg") or not (baseline := find_baseline(sides, metric)):
        return []
    return [compute_median(sides[baseline], metric) / result[metric] for result in sides[side]]


def has_matching_outputs(result: Result, sides: Sides) -> bool:
    """Return whether the outputs of `result` match those of the first result in `sides`."""
    expected = np.array(next(filter(None, sides.values()), [result])[0]["outputs"])
    tolerance = result["tolerance"] * np.abs(expected).max()
    return np.abs(result["outputs"] - expected).max() <= tolerance


def format_rows(case: str, sides: Sides) -> str:
    """Format a table row for each keras-sinc side and for the fastest PyG modes."""
    metrics = ("step_ms", "predict_ms", "batching_ms", "first_epoch_s", "peak_mb")
    lines = []
    for side, results in sides.items():
        if results and (side in find_baselines(sides) or not side.startswith("pyg")):
            step, predict, *rest = (_format_number(compute_median(results, m)) for m in metrics)
            cells = [case, side, step, _format_speedup(sides, side, "step_ms"), predict]
            cells += [_format_speedup(sides, side, "predict_ms").split(" ")[0], *rest]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def format_latencies(runs: Runs) -> str:
    """Format the serving latency of one small graph, for each side that measured it."""
    return "\n".join(
        f"One graph of {case}, {side}: {compute_median(results, 'one_graph_ms'):.2f} ms"
        for case, sides in runs.items()
        for side, results in sides.items()
        if results and "one_graph_ms" in results[0]
    )


def _format_speedup(sides: Sides, side: str, metric: str) -> str:
    speedups = compute_speedups(sides, side, metric)
    spread = f" ({min(speedups):.1f}–{max(speedups):.1f})" if len(speedups) > 1 else ""
    return f"{statistics.median(speedups):.1f}{spread}" if speedups else ""


def _format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def plot_speedups(runs: Runs, path: Path) -> None:
    """Save a bar chart of each side's training speedup over PyG to `path`."""
    from matplotlib.figure import Figure

    runs = {case: sides for case, sides in runs.items() if find_baseline(sides, "step_ms")}
    names = dict.fromkeys(s for sides in runs.values() for s in sides if not s.startswith("pyg"))
    slot_count = len(names) + 1
    figure = Figure(figsize=(7, 1.2 + 0.2 * len(runs) * slot_count), layout="constrained")
    axes = figure.subplots()
    for i, side in enumerate(names):
        positions = np.arange(len(runs)) + i / slot_count
        speedups = [
            np.median(compute_speedups(sides, side, "step_ms")) if sides.get(side) else 0
            for sides in runs.values()
        ]
        bars = axes.barh(positions, speedups, 1 / slot_count, align="edge", label=side)
        axes.bar_label(bars, [f"{s:.1f}" if s else "" for s in speedups], padding=2, fontsize=8)
    axes.axvline(1, color="gray", linestyle="--", label="PyG's fastest mode")
    axes.set_yticks(np.arange(len(runs)) + 0.4, list(runs))
    axes.set_xlabel("training speed, as a multiple of PyG's")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=slot_count, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)
