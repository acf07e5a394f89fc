"""Training of one model on one split, with selection of the best validation epoch."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_sinc import GNN, GraphModel, layers
from keras_sinc.experiments.comparison.task import SUBSETS, Split, Task, make_loader
from keras_sinc.experiments.jobs import EpochHook, get_run_metadata
from keras_sinc.experiments.storage import Record
from keras_sinc.layers.registry import CONVS
from keras_sinc.validation.receptive_field import count_hops
from keras_sinc_cli.settings import Settings

BATCH_SIZE = 32


class Candidate(NamedTuple):
    """A configuration of `GNN` and of its training. `conv` is a name from `MODELS`."""

    conv: str
    settings: Settings
    input_dropout: float | str = 0.0
    smoothing: float | str = 0.0
    node_embeddings: bool = False

    def to_record(self) -> Record:
        """Return all hyperparameters in one flat dict."""
        values = self._asdict()
        return {**values.pop("settings")._asdict(), **values}


def check_edge_weight_support(name: str, task: Task) -> None:
    """Raise `ValueError` if the data has edge weights that the model `name` rejects."""
    if name != "mlp" and getattr(task.data, "edge_weights", None) is not None:
        edge = {"senders": np.zeros(1, "i4"), "receivers": np.zeros(1, "i4")}
        try:
            CONVS[name](8)(np.ones((1, 1), "f4"), edge | {"edge_weights": np.ones(1, "f4")})
        except ValueError:
            raise ValueError(f"`--models` must support edge weights. Received: {name}.") from None


class _BestEpochTracker(keras.callbacks.Callback):
    """Callback that keeps the weights with the highest score, evaluated every `interval` epochs.

    It stops training on a non-finite loss, or after half of all epochs without an improvement.
    """

    def __init__(self, evaluate: Callable[[], float], interval: int, on_epoch: EpochHook) -> None:
        super().__init__()
        self._evaluate, self._interval, self._on_epoch = evaluate, interval, on_epoch
        self.score, self.epoch, self.weights = -math.inf, 0, None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._on_epoch()
        completed, total = epoch + 1, self.params["epochs"]
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True
        elif completed % self._interval == 0 or completed == total:
            if (score := self._evaluate()) >= self.score:
                self.score, self.epoch, self.weights = score, completed, self.model.get_weights()
            self.model.stop_training = completed - self.epoch > total / 2


def train_model(
    candidate: Candidate, task: Task, split: Split, seed: int, on_epoch: EpochHook
) -> tuple[GNN, Record]:
    """Train `candidate`; return it at its best validation epoch, with its metrics."""
    start_time, options = time.perf_counter(), candidate.to_record()
    keras.utils.set_random_seed(seed)
    epochs, rate = options.pop("epochs"), options.pop("rate")
    if candidate.conv == "mlp":
        options["conv"] = layers.NodeMLP(options["units"])
    model = GNN(task.num_outputs, level=task.level, **options)
    record = fit_model(model, task, split, epochs, rate, on_epoch)
    return model, record | get_run_metadata(model, start_time)


def fit_model(
    model: GraphModel, task: Task, split: Split, epochs: int, rate: float, on_epoch: EpochHook
) -> Record:
    """Train `model` with Adam, and restore its best validation epoch. Return its scores."""
    batches = make_loader(task.select_rows(split["train"]), count_hops(model), BATCH_SIZE, True)
    decay = keras.optimizers.schedules.CosineDecay(rate, epochs * len(batches))
    model.compile(keras.optimizers.Adam(decay), task.make_loss())
    loaders = {
        s: make_loader(task.select_rows(split[s]), count_hops(model), 256) for s in SUBSETS[1:]
    }

    def score_subset(subset: str) -> float:
        return task.compute_score(split[subset], model.predict(loaders[subset], verbose=0))

    interval = 1 if len(batches) > 10 else 5
    best = _BestEpochTracker(lambda: task.sign * score_subset("val"), interval, on_epoch)
    model.fit(batches, epochs=epochs, callbacks=[best], verbose=0)
    if best.weights is None:
        raise ValueError(f"The loss is not finite. Lower `--rate`. Received: {rate}.")
    model.set_weights(best.weights)
    return {"val": task.sign * best.score, "test": score_subset("test"), "epoch": best.epoch}
