"""One measurement in a separate process: `python -m benchmarks.measure CASE SIDE [DATA]`."""

import json
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import workloads


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)` from a new process, which isolates its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def get_peak_rss_mb() -> float:
    """Return the peak resident set size of this process, in MiB."""
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def _get_peak_gpu_mb(library: str) -> float | None:
    if library == "jax":
        import jax

        stats = jax.local_devices()[0].memory_stats()
        return stats["peak_bytes_in_use"] / 2**20 if stats else None
    if library == "tensorflow":
        import tensorflow as tf

        has_gpu = tf.config.get_visible_devices("GPU")
        return tf.config.experimental.get_memory_info("GPU:0")["peak"] / 2**20 if has_gpu else None
    import torch

    return torch.cuda.max_memory_allocated() / 2**20 if torch.cuda.is_available() else None


def main(case: str, side: str, data_directory: str = "") -> None:
    """Print one JSON line of metrics for `case` (WORKLOAD:LAYER) and `side` (LIBRARY[-MODE])."""
    (name, layer), (library, _, mode) = case.split(":"), side.partition("-")
    workload = workloads.load_workload(name, Path(data_directory) if data_directory else None)
    if layer.endswith("+edges"):
        workload = workload.with_edge_features()
    if library == "pyg":
        from benchmarks.pyg_runner import run_benchmark
    else:
        from benchmarks.keras_runner import run_benchmark
    result = run_benchmark(workload, layer, mode, serve=case == "molecules:sinc")
    gpu_mb = _get_peak_gpu_mb(library)
    result |= {"peak_mb": gpu_mb or get_peak_rss_mb(), "device": "GPU" if gpu_mb else "CPU"}
    # TF32 matrix products on a GPU have about 3 significant digits.
    result["tolerance"] = max(workload.tolerance, 2e-2 if gpu_mb else 0)
    print(json.dumps(result | {"outputs": result["outputs"].ravel()[:1000].tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
