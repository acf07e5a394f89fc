"""`make gpu`: a check of `fit` against the CPU, then three timed cases, within a time limit."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import report, sampled
from benchmarks.__main__ import PYG_SIDES, run_measurement

BACKENDS = ("jax", "torch")
CHECKED_CONVS = ("sinc", "gatv2", "pna")
TOLERANCE = 2e-2  # TF32 products have about three significant digits
TIME_LIMIT_S = 450


def train_models() -> dict[str, list[float]]:
    """Return by convolution the losses and predictions of a short run from fixed weights."""
    import keras

    import keras_sinc as ks
    from benchmarks import keras_runner, workloads

    graphs = ks.datasets.unique_signature(160, edge_prob=0.1)
    workload, results = workloads.Workload(graphs, "node", batch_size=8, depth=2, units=32), {}
    for conv in CHECKED_CONVS:
        model = keras_runner.build_model(workload, conv)
        model.compile(keras.optimizers.SGD(1e-3), model.loss)
        history = model.fit(graphs, batch_size=8, epochs=2, shuffle=False, verbose=0).history
        results[conv] = history["loss"] + model.predict(graphs[:8], verbose=0).ravel().tolist()
    return results


def check_against_cpu() -> None:
    """Exit unless training at the default precision gives the CPU's results, on each backend."""

    def run_training(backend: str, environment: dict[str, str]) -> dict[str, list[float]]:
        command = [sys.executable, "-m", "benchmarks.gpu", "--train"]
        environment = os.environ | environment | {"KERAS_BACKEND": backend}
        return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])

    on_cpu = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    on_gpu = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with ThreadPoolExecutor() as pool:
        expected, *results = pool.map(run_training, ["torch", *BACKENDS], [on_cpu, on_gpu, on_gpu])
    for backend, actual in zip(BACKENDS, results, strict=True):
        for conv, values in expected.items():
            error = np.abs(np.subtract(actual[conv], values)).max() / np.abs(values).max()
            print(f"{conv} on {backend} differs from the CPU by {error:.1e}", flush=True)
            if not error <= TOLERANCE:
                sys.exit(f"That exceeds {TOLERANCE}.")


def main() -> None:
    """Print the table, and write it to `--out`."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--workloads", nargs="*", default=["molecules", "power-law-x5"])
    parser.add_argument("--peer-python", default=sys.executable, help="has PyG and pyg-lib")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        print(json.dumps(train_models()))
        return
    deadline = time.monotonic() + TIME_LIMIT_S
    args.out.mkdir(parents=True, exist_ok=True)
    check_against_cpu()

    def measure_sampled(python: str, side: str) -> report.Result | None:
        timeout = deadline - time.monotonic()
        step_ms = sampled.run_measurement(python, side, args.out / "graph.npz", "sage", 3, timeout)
        return None if np.isnan(step_ms) else {"step_ms": step_ms}

    def record_result(case: str, side: str, result: report.Result | None) -> None:
        runs.setdefault(case, {})[side] = [result] if result else []
        (args.out / "table.md").write_text(format_table(runs))

    runs: report.Runs = {}
    # Compiled PyG comes last, since it may use up the remaining time.
    for sides in (*BACKENDS, *PYG_SIDES[:-1]), PYG_SIDES[-1:]:
        for case, side in ((f"{name}:sinc", side) for name in args.workloads for side in sides):
            result = run_measurement(case, side, "", deadline - time.monotonic())
            if result and not report.has_matching_outputs(result, runs.get(case, {})):
                sys.exit(f"The outputs of {side} differ on {case}.")
            record_result(case, side, result)
        if "sampled:sage" not in runs:
            sampled.save_graph(args.out / "graph.npz", sampled.NODE_COUNT, sampled.EDGE_COUNT)
            for backend in BACKENDS:
                record_result("sampled:sage", backend, measure_sampled(sys.executable, backend))
            record_result("sampled:sage", "pyg-4-workers", measure_sampled(args.peer_python, "4"))
            (args.out / "graph.npz").unlink()
    print(format_table(runs))


def format_table(runs: report.Runs) -> str:
    """Format each side's step time and speedup. A side that failed or timed out has neither."""
    lines = ["| Case | Side | Step, ms | × PyG |", "|---|---|---|---|"]
    for case, sides in runs.items():
        for side, results in sides.items():
            step = f"{results[0]['step_ms']:.2f}" if results else "not measured"
            speedup = "".join(f"{x:.1f}" for x in report.compute_speedups(sides, side, "step_ms"))
            lines.append(f"| {case} | {side} | {step} | {speedup} |")
    results = [result for sides in runs.values() for side in sides.values() for result in side]
    devices = sorted({str(result["device"]) for result in results if "device" in result})
    return "\n".join([*lines, "", f"Measured on: {', '.join(devices)}.", ""])


if __name__ == "__main__":
    main()
