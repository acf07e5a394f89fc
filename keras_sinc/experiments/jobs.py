"""Sequential or multiprocess execution of training runs, with a progress bar."""

import math
import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

import keras
from rich.progress import Progress

from keras_sinc.experiments.storage import Record
from keras_sinc_cli.process import enable_gpu_memory_growth

Key = TypeVar("Key")
EpochHook = Callable[[], None]
Trainer = Callable[[Key, EpochHook], Record]


def run_jobs(
    train: Trainer[Key], titles: Mapping[Key, str], epochs: int, job_count: int
) -> Iterator[tuple[Key, Record]]:
    """Yield each key of `titles` with `train(key, on_epoch)`, using up to `job_count` processes."""
    with Progress(transient=True, refresh_per_second=2) as progress:
        bar = progress.add_task("", total=len(titles) * epochs)
        if min(job_count, len(titles)) > 1:
            for key, record in _run_pool(train, list(titles), job_count):
                progress.advance(bar, epochs)
                yield key, record
            return
        for index, (key, title) in enumerate(titles.items()):
            progress.update(bar, description=title, completed=index * epochs)
            yield key, _run_job(train, key, lambda: progress.advance(bar))


def count_parameters(model: keras.Model) -> int:
    """Return the number of trainable values."""
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def get_run_metadata(model: keras.Model, start_time: float) -> Record:
    """Return the parameter count, the seconds since `start_time`, and the backend name."""
    return {
        "parameters": count_parameters(model),
        "seconds": round(time.perf_counter() - start_time, 1),
        "backend": keras.backend.backend(),
    }


def _run_pool(train: Trainer[Key], keys: list[Key], size: int) -> Iterator[tuple[Key, Record]]:
    """Yield the results of a pool of `size` processes, in order of completion."""
    existing_children = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")  # no Keras backend is fork-safe
    # The initializer covers `main(argv)`, whose process has no such setting to inherit.
    pool = ProcessPoolExecutor(size, context, initializer=enable_gpu_memory_growth)
    try:
        futures = {pool.submit(_run_job, train, key): key for key in keys}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        message = f"A worker exited, possibly out of memory. Lower `--jobs`. Received: {size}."
        raise OSError(message) from None
    except BaseException:  # `shutdown` does not stop jobs that are already running
        for worker in set(multiprocessing.active_children()) - existing_children:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _run_job(train: Trainer[Key], key: Key, on_epoch: EpochHook = lambda: None) -> Record:
    keras.utils.clear_session()
    return train(key, on_epoch)
