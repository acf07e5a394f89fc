"""The base class of the loaders."""

import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import keras

from keras_sinc.batch.types import Batch
from keras_sinc.graph import checks


class Loader(keras.utils.PyDataset):
    """A seeded `PyDataset` whose batches change between epochs."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _derived: tuple[Any, Any] = (None, None)  # the last key of `map_graphs`, and its result

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Record the arguments for `map_graphs`."""
        loader: Self = super().__new__(cls)
        loader._arguments = args, kwargs
        return loader

    def __init__(self, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        seed = random.getrandbits(31) if seed is None else seed
        self.seed, self._epoch = checks.validate_count("seed", seed, 0), 0

    def __iter__(self) -> Iterator[Batch]:
        """Yield one epoch and advance to the next, since a custom loop calls no Keras hook."""
        try:
            yield from (self[index] for index in range(len(self)))
        finally:
            self.on_epoch_end()

    def map_graphs(self, function: Callable[[Any], Any], key: Any) -> Self:
        """Return this loader for `function(graphs)`, cached by `key` so that epochs advance."""
        if self._derived[0] != key:
            args, kwargs = self._arguments
            bound = inspect.signature(type(self).__init__).bind(None, *args, **kwargs)
            name = list(bound.arguments)[1]
            bound.arguments[name] = function(bound.arguments[name])
            if "seed" in bound.signature.parameters:
                bound.arguments["seed"] = self.seed
            self._derived = key, type(self)(*bound.args[1:], **bound.kwargs)
        return cast(Self, self._derived[1])

    def on_epoch_end(self) -> None:
        """Advance to the next epoch."""
        self._epoch += 1
