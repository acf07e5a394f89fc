"""Directory locks, and the versioned JSON format of results files."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_sinc.io.atomic import write_atomically

Record = dict[str, Any]  # a JSON object, such as the settings and metrics of one run


@contextlib.contextmanager
def lock_directory(directory: Path, timeout: float = 0) -> Iterator[None]:
    """Lock `directory` against other processes, waiting up to `timeout` seconds for the lock."""
    try:
        lock = filelock.FileLock(directory / ".lock").acquire(timeout)
    except filelock.Timeout:
        raise OSError(f"Another process has locked {directory}. Pass another `--out`.") from None
    with lock:
        yield


@contextlib.contextmanager
def open_results(path: Path, format_name: str, max_version: int) -> Iterator[Record]:
    """Yield the parsed JSON of the results file `path`.

    Raises:
        ValueError: If the format or version is unsupported, or if the block fails on a missing or
            mistyped entry.
    """
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if content["format"] != format_name:
            raise ValueError(f"`format` must be {format_name!r}. Received: {content['format']!r}")
        if content["version"] > max_version:
            raise ValueError(f"`version` needs a later keras-sinc. Received: {content['version']}")
        yield content
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is not a results file that can be resumed ({error!r}). It was not modified. "
            "Pass another `--out`."
        ) from None


def write_runs(path: Path, header: Record, runs: Iterable[Record]) -> None:
    """Write `header` and `runs` atomically as one JSON object, with one line per run."""
    lines = ",\n".join(map(json.dumps, runs))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(f'{json.dumps(header)[:-1]}, "runs": [\n{lines}\n]}}\n', "utf-8")
