"""Many JAX training steps in one dispatch, on batches that are gathered on the device."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_sinc.batch.types import Batch
from keras_sinc.training.device_loader import JaxGatherLoader, compile_gather

STEPS_PER_DISPATCH = 16  # fewer go one by one, so that each capacity compiles at most twice
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


@contextlib.contextmanager
def dispatch_in_groups(model: keras.Model, data: Any, callbacks: Any) -> Iterator[Any]:
    """Yield the data for `fit`; if possible, placeholders for steps that run in groups."""
    is_compiled = model.jit_compile and not model.run_eagerly and model.steps_per_execution == 1
    if not (isinstance(data, JaxGatherLoader) and is_compiled) or _needs_each_batch(callbacks):
        yield data
        return
    model.make_train_function()
    single_step = model.train_function
    # Stored on Keras' function, so that whatever invalidates that one invalidates this one.
    scan = vars(single_step).setdefault("scan", _compile_scan(model.train_step))
    steps = _StepGroups(data, scan, single_step)
    model.train_function = steps.run_step
    try:
        yield steps
    finally:
        if model.train_function == steps.run_step:
            model.train_function = single_step


def _needs_each_batch(callbacks: Any) -> bool:
    """Return whether some callback may read or change the model between two steps."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return True
    savers = keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore
    return any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for callback, name in itertools.product(keras.tree.flatten(callbacks or []), _BATCH_HOOKS)
        if not (type(callback) in savers and callback.save_freq == "epoch")
    )


def _compile_scan(train_step: Callable[..., Any]) -> Callable[..., Any]:
    import jax

    def run_steps(state: Any, arrays: Any, ids: Any, capacity: Any, layout: Any) -> Any:
        def run_step(state: Any, ids: Any) -> Any:
            logs, new_state = train_step(state, compile_gather()(arrays, ids, capacity, layout))
            return jax.tree.unflatten(jax.tree.structure(state), jax.tree.leaves(new_state)), logs

        state, logs = jax.lax.scan(run_step, state, ids)
        return jax.tree.map(lambda values: values[-1], logs), state

    compiled: Callable[..., Any] = jax.jit(run_steps, static_argnums=(3, 4))
    return compiled


class _StepGroups(keras.utils.PyDataset):
    """An empty batch per step. The first step of a group dispatches all of its steps."""

    def __init__(self, loader: JaxGatherLoader, scan: Any, single_step: Any) -> None:
        super().__init__()
        self._loader, self._scan, self._single_step = loader, scan, single_step
        self._logs, self._steps = None, self._iterate_steps()

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Batch:
        return ({},)

    def on_epoch_begin(self) -> None:
        self._steps = self._iterate_steps()

    def on_epoch_end(self) -> None:
        self._loader.on_epoch_end()

    def run_step(self, state: Any, iterator: Iterator[Batch]) -> Any:
        if (batch := next(iterator))[0]:  # a callback's own `train_on_batch`
            return self._single_step(state, iter([batch]))
        if group := next(self._steps):
            self._logs, state = self._scan(state, self._loader.arrays, *group, self._loader.layout)
        return self._logs, state

    def _iterate_steps(self) -> Iterator[tuple[Any, ...]]:
        """Yield for each step the graph ids and capacity of the group that it starts, if any."""
        steps = map(self._loader.get_indices, range(len(self)))
        for capacity, run in itertools.groupby(steps, key=lambda step: step[1]):
            while ids := [ids for ids, _ in itertools.islice(run, STEPS_PER_DISPATCH)]:
                is_full = len(ids) == STEPS_PER_DISPATCH
                for group in np.split(np.stack(ids), 1 if is_full else len(ids)):
                    yield from [(group, capacity), *[()] * (len(group) - 1)]
