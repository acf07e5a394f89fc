"""Wall-clock timing with a warm-up iteration and an adaptive iteration count."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

MIN_SECONDS = 2.0


class Timer:
    """Timer of iterations. The first is excluded from the median, since it includes compilation."""

    def __init__(self, min_seconds: float | None = None) -> None:
        self._min_seconds = MIN_SECONDS if min_seconds is None else min_seconds
        self._timestamps = [time.perf_counter()]

    def record_iteration(self) -> bool:
        """Record the end of an iteration, and return whether to stop.

        Timing stops after `min_seconds` and 3 iterations, or after 3 times `min_seconds`.
        """
        self._timestamps.append(time.perf_counter())
        duration = self._timestamps[-1] - self._timestamps[1]
        return duration > self._min_seconds * (1 if len(self._timestamps) > 4 else 3)

    @property
    def warmup_s(self) -> float:
        """Duration of the first iteration, in seconds."""
        return self._timestamps[1] - self._timestamps[0]

    @property
    def median_ms(self) -> float:
        """Median duration of the later iterations, in milliseconds."""
        return 1000 * statistics.median(b - a for a, b in itertools.pairwise(self._timestamps[1:]))


def measure_ms(function: Callable[[], Any]) -> float:
    """Return the median duration of `function()`, in milliseconds."""
    timer = Timer(MIN_SECONDS / 4)
    function()
    while not timer.record_iteration():
        function()
    return timer.median_ms


def run_side(python: str, arguments: list[str], library: str, timeout: float | None) -> Any:
    """Return the JSON that a new process prints last; `None` on a timeout, or if `"pyg"` fails."""
    environment = os.environ | {"KERAS_BACKEND": "torch" if library == "pyg" else library}
    try:
        options: dict[str, Any] = {"capture_output": True, "text": True, "timeout": timeout}
        process = subprocess.run([python, *arguments], env=environment, **options)
    except subprocess.TimeoutExpired:
        return None
    if not process.returncode:
        return json.loads(process.stdout.splitlines()[-1])
    if library != "pyg":
        sys.exit(f"{arguments} failed:\n{process.stderr}")
    print(f"{arguments} failed: {process.stderr.strip()[-300:]}", file=sys.stderr)
    return None
