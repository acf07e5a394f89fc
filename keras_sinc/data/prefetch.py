"""Prefetching of batches in a background thread."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class Prefetcher:
    """A worker thread that evaluates a function for the keys that will be requested next."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="keras_sinc")
        self._futures: dict[Hashable, Future[Any]] = {}

    def get_result(self, function: Callable[[Any], Any], keys: Sequence[Hashable]) -> Any:
        """Return `function(keys[0])`, submit the other `keys`, and cancel all stale ones."""
        for key in set(self._futures) - set(keys):
            self._futures.pop(key).cancel()
        for key in keys:
            if key not in self._futures:
                self._futures[key] = self._executor.submit(function, key)
        return self._futures.pop(keys[0]).result()

    def __reduce__(self) -> tuple[Any, ...]:
        return Prefetcher, ()  # an executor cannot be pickled, so a copy gets a new one
