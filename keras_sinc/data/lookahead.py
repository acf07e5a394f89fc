"""Lookahead over opaque batch sources, for statistics that are needed before training."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras.tree import flatten, map_structure

MAX_BATCHES = 10_000  # the limit for a source that may be infinite
MAX_BUFFER_BYTES = 2**30  # the limit for a generator, which cannot be restarted


class BufferedGenerator:
    """A generator whose first batches can be read ahead without being consumed."""

    def __init__(self, generator: Iterator[Any]) -> None:
        self._generator, self._buffer, self._nbytes = generator, collections.deque[Any](), 0

    def read_ahead(self) -> Iterator[Any]:
        """Yield the first batches, up to `MAX_BATCHES` and `MAX_BUFFER_BYTES`."""
        yield from list(self._buffer)
        while len(self._buffer) < MAX_BATCHES and self._nbytes < MAX_BUFFER_BYTES:
            if (batch := next(self._generator, None)) is None:
                return
            # A generator may reuse its arrays for the next batch.
            batch = map_structure(lambda x: x.copy() if isinstance(x, np.ndarray) else x, batch)
            self._nbytes += 4 * sum(int(np.prod(getattr(x, "shape", ()))) for x in flatten(batch))
            self._buffer.append(batch)
            yield batch

    def consume_batches(self) -> Iterator[Any]:
        """Yield every batch once."""
        while self._buffer:
            yield self._buffer.popleft()
        yield from self._generator


def read_ahead(source: Any) -> Iterator[Any]:
    """Iterate over a `PyDataset` or `tf.data.Dataset`; up to `MAX_BATCHES` if it has no length."""
    if isinstance(source, keras.utils.PyDataset):
        return map(source.__getitem__, range(source.num_batches or MAX_BATCHES))
    is_finite = source.cardinality() >= 0
    return itertools.islice(source.as_numpy_iterator(), None if is_finite else MAX_BATCHES)
