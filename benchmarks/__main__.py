"""Benchmark of `fit` and `predict` against PyTorch Geometric, in several processes per side."""

import argparse
import importlib.util
import itertools
import json
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.timing import run_side

PYG_SIDES = ("pyg-eager", "pyg-sparse", "pyg-compile")
KERAS_SIDES = ("jax", "jax-tf.data", "tensorflow", "torch")
WORKLOADS = ("dense", "molecules", "power-law", "nci1", "minesweeper")
LAYERS = (
    "sinc",
    "sinc-max",
    "sinc+edges",
    "ncmp",
    "sir",
    "gcn",
    "sage",
    "gat",
    "gatv2",
    "gin",
    "pna",
    "egc-s",
    "egc-m",
    "mpnn",
    "cheb",
)
# Layers for which PyG has no fused product with a sparse adjacency matrix.
NON_SPARSE_LAYERS = ("sir", "gat", "gatv2", "pna", "egc-m", "cheb")


def run_measurement(
    case: str, side: str, data_directory: str, timeout: float | None = None
) -> report.Result | None:
    """Return the metrics from a new process, or `None` on a timeout or if PyG fails."""
    arguments = ["-m", "benchmarks.measure", case, side, data_directory]
    return run_side(sys.executable, arguments, side.split("-")[0], timeout)


def run_case(case: str, runs: report.Runs, args: argparse.Namespace) -> None:
    """Add the results missing from `runs`, interleaving the sides to cancel out timing drift."""
    sides = runs.setdefault(case, {})
    for repeat, side in itertools.product(range(args.processes), args.sides):
        if side == "pyg-sparse" and case.split(":")[1] in NON_SPARSE_LAYERS:
            continue
        if len(sides.setdefault(side, [])) > repeat:
            continue
        if repeat and side.startswith("pyg") and side not in report.find_baselines(sides):
            continue
        if result := run_measurement(case, side, args.data):
            if not report.has_matching_outputs(result, sides):
                sys.exit(f"The outputs of {side} and {next(iter(sides))} differ on {case}.")
            sides[side].append(result)
            (args.out / "runs.json").write_text(json.dumps(runs))


def main() -> None:
    """Print a Markdown table, and save a chart."""
    has_tensorflow = importlib.util.find_spec("tensorflow") is not None
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, help="see workloads.py")
    parser.add_argument("--layers", nargs="+", choices=(*LAYERS, "all"), default=["sinc"])
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=PYG_SIDES + KERAS_SIDES,
        default=PYG_SIDES + (KERAS_SIDES if has_tensorflow else ("jax", "torch")),
    )
    parser.add_argument("--processes", type=int, default=3, help="per side (default: 3)")
    parser.add_argument("--data", default="", help="directory with tu/NCI1 and npz/minesweeper.npz")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--resume", action="store_true", help="reuse the results in `--out`")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "runs.json"
    runs = json.loads(path.read_text()) if args.resume and path.exists() else {}
    layers = LAYERS if "all" in args.layers else args.layers
    cases = [f"{workload}:{layer}" for workload in args.workloads for layer in layers]
    print(report.HEADER)
    for case in cases:
        run_case(case, runs, args)
        print(report.format_rows(case, runs[case]), flush=True)
    selected = {case: runs[case] for case in cases}
    print(f"\n{report.format_latencies(selected)}")
    report.plot_speedups(selected, args.out / "chart.png")


if __name__ == "__main__":
    main()
