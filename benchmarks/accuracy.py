"""Test scores of a default `GNN` and of `keras-sinc train` on public data sets. Resumable."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

import keras_sinc as ks
from keras_sinc.experiments import report, storage
from keras_sinc.experiments.comparison import source, splitting
from keras_sinc.experiments.comparison.task import Task


class Case(NamedTuple):
    """A data set, and the targets for the default `GNN`, if it has one, and for `train`."""

    path: str
    label: str | None
    metric: str
    default_target: float | None
    train_target: float


_SOLUBILITY = "measured log solubility in mols per litre"
CASES = {
    "Cora": Case("npz/cora_planetoid.npz", None, "accuracy", 0.79, 0.82),
    "actor": Case("npz/actor.npz", None, "accuracy", 0.34, 0.35),
    "chameleon": Case("npz/chameleon_filtered.npz", None, "accuracy", 0.41, 0.43),
    "minesweeper": Case("npz/minesweeper.npz", None, "ROC AUC", 0.93, 0.97),
    "LastFM": Case("csv/lastfm_asia", None, "accuracy", 0.83, 0.85),
    "ESOL": Case("csv/esol", _SOLUBILITY, "RMSE", None, 0.62),
    "FreeSolv": Case("molecules/freesolv", "expt", "RMSE", None, 0.95),
    "Lipophilicity": Case("molecules/lipophilicity", "exp", "RMSE", None, 0.60),
}


def score_default(path: Path, seed: int) -> float:
    """Return the test score of `GNN`, trained with Adam and early stopping."""
    data = source.read_source([str(path)], {})
    task = Task.from_data(data.data)
    (split,) = splitting.make_plan(task, data, None, None, range(seed, seed + 1)).splits
    keras.utils.set_random_seed(seed)
    model = ks.GNN(task.num_outputs, node_embeddings=not np.ptp(data.data.nodes))
    metric = "accuracy" if task.metric == "accuracy" else "auc"
    model.compile(keras.optimizers.Adam(0.01), task.make_loss(), metrics=[metric])
    stopping = keras.callbacks.EarlyStopping(
        f"val_{metric}", patience=50, mode="max", restore_best_weights=True
    )
    train, val, test = (task.select_rows(split[name]) for name in ("train", "val", "test"))
    model.fit(train, validation_data=val, epochs=300, callbacks=[stopping], verbose=0)
    return task.compute_score(split["test"], model.predict(test, verbose=0))


def score_command(path: Path, label: str | None, seed: int, directory: Path) -> float:
    """Return the test score that `keras-sinc train` reports."""
    command = [sys.executable, "-m", "keras_sinc", "train", path, "--seed", seed, "--overwrite"]
    command += ["--out", directory, *(["--label", label] if label else [])]
    subprocess.run(list(map(str, command)), check=True)
    rows = (directory / "table.md").read_text(encoding="utf-8").splitlines()[4:]
    return next(float(cell) for row in rows if (cell := row.split("|")[-2].strip()))


def format_table(runs: list[storage.Record]) -> str:
    """Return the mean of each cell beside its target, and the longest CPU time of `train`."""
    grid = [["Data set", "Metric", "`GNN`", "Target", "`train`", "Target", "CPU minutes"]]
    for name, case in CASES.items():
        row = [name, case.metric]
        for method, target in ("default", case.default_target), ("train", case.train_target):
            own = [run for run in runs if (run["data"], run["method"]) == (name, method)]
            if not own:
                row += ["", ""]
                continue
            scores = np.array([run["test"] for run in own])
            is_met = (scores.mean() - target) * (-1 if case.metric == "RMSE" else 1) >= 0
            row += [f"{scores.mean():.3f} ± {scores.std():.3f}"]
            row += [f"{target:.2f}" + ("" if is_met else ", **missed**")]
        grid.append([*row, f"{max((run['seconds'] for run in own), default=0) / 60:.1f}"])
    return report.format_markdown(grid) + "\n"


def main() -> None:
    """Complete the runs in `--out`, and write `table.md` there."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with the paths of `CASES`")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("docs/results/defaults"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "results.json"

    def read_runs() -> list[storage.Record]:
        return json.loads(path.read_text(encoding="utf-8"))["runs"] if path.exists() else []

    for name in args.cases:
        case = CASES[name]
        methods = ["default", "train"] if case.default_target else ["train"]
        for key in [(name, method, seed) for seed in range(args.seeds) for method in methods]:
            if key in [(run["data"], run["method"], run["seed"]) for run in read_runs()]:
                continue
            (_, method, seed), start_time = key, sum(os.times()[:4])
            if method == "default":
                score = score_default(args.data / case.path, seed)
            else:
                directory = Path("runs", "accuracy", f"{name}-{seed}")
                score = score_command(args.data / case.path, case.label, seed, directory)
            run = {"data": name, "method": method, "seed": seed, "test": round(score, 4)}
            run["seconds"] = round(sum(os.times()[:4]) - start_time)  # of CPU time, with children
            with storage.lock_directory(args.out, timeout=60):
                storage.write_runs(path, {"format": "accuracy"}, [*read_runs(), run])
    (args.out / "table.md").write_text(format_table(read_runs()), encoding="utf-8")
    print(format_table(read_runs()))


if __name__ == "__main__":
    main()
