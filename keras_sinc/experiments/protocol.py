"""The paper's training protocol, two alternative recipes, and the shortcut baseline."""

import functools
import importlib.util
import math
import time
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback, LambdaCallback

from keras_sinc import GraphDataset, GraphModel, data, datasets
from keras_sinc.experiments.jobs import EpochHook, get_run_metadata
from keras_sinc.experiments.paper_models import build_paper_model
from keras_sinc.experiments.rotated_adam import RotatedAdam
from keras_sinc.experiments.storage import Record
from keras_sinc.metrics import BalancedAccuracy

BATCH_SIZE = 256
TRAIN_SIZE = 4000
TEST_SIZE = 1000
LARGE_NODE_COUNT = 200


def make_datasets(max_weight: int, edge_prob: float) -> tuple[GraphDataset, GraphDataset]:
    """Return the training and test graphs, which are the same for every model and seed."""
    setting: dict[str, Any] = {"max_weight": max_weight, "edge_prob": edge_prob}
    train = datasets.unique_signature(TRAIN_SIZE, seed=0, **setting)
    return train, datasets.unique_signature(TEST_SIZE, seed=1, **setting)


def make_large_graphs(max_weight: int, edge_prob: float) -> GraphDataset:
    """Return test graphs larger than any training graph, with the usual total node count."""
    sizes = {"min_nodes": LARGE_NODE_COUNT, "max_nodes": LARGE_NODE_COUNT}
    return datasets.unique_signature(
        TEST_SIZE // 4, max_weight=max_weight, edge_prob=edge_prob, seed=2, **sizes
    )


def score_shortcut(graphs: GraphDataset, max_weight: int) -> float:
    """Return the balanced accuracy of the rule `abs(neighbour sum) <= max_weight`."""
    weights = graphs.fields["nodes"][graphs.joined_indices("senders"), 0]
    sums = np.bincount(graphs.joined_indices("receivers"), weights, graphs.num_nodes)
    metric = BalancedAccuracy()
    return float(metric(graphs.fields["node_labels"], (np.abs(sums) <= max_weight).astype("f4")))


class HalveOnPlateau(Callback):
    """Callback that halves the learning rate when the training loss plateaus.

    A plateau is 11 epochs without a relative improvement of 1e-4; Keras' `ReduceLROnPlateau` uses
    an absolute threshold. Training stops at a learning rate below 1e-7, where updates vanish.
    """

    def __init__(self) -> None:
        super().__init__()
        self._best_loss, self._plateau_epochs = math.inf, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Compare the epoch's running loss with the minimum so far."""
        self._plateau_epochs += 1
        if logs["loss"] < self._best_loss * (1 - 1e-4):
            self._best_loss, self._plateau_epochs = logs["loss"], 0
        if self._plateau_epochs > 10:
            learning_rate = float(self.model.optimizer.learning_rate.numpy()) / 2
            self.model.optimizer.learning_rate = learning_rate
            self.model.stop_training = learning_rate < 1e-7
            self._plateau_epochs = 0


def _make_optimizer(recipe: str, steps: int) -> tuple[keras.Optimizer, list[Callback]]:
    """Return the optimizer of `recipe` for `steps` training steps, and the callbacks it needs."""
    cosine_decay = functools.partial(keras.optimizers.schedules.CosineDecay, decay_steps=steps)
    adam = functools.partial(keras.optimizers.AdamW, weight_decay=0.0, epsilon=1e-8)
    if recipe == "paper":
        return adam(1e-3), [HalveOnPlateau()]
    if recipe == "long":
        return adam(cosine_decay(1e-2)), []
    rotated = RotatedAdam(cosine_decay(2e-2))
    return rotated, [_make_epoch_callback(rotated.rotate_axes)]


def _make_epoch_callback(hook: EpochHook) -> Callback:
    return LambdaCallback(on_epoch_end=lambda *_: hook())


def train_paper_model(
    name: str,
    train: GraphDataset,
    test: GraphDataset,
    seed: int,
    epochs: int,
    recipe: str = "paper",
    on_epoch: EpochHook = lambda: None,
) -> tuple[GraphModel, Record]:
    """Train the model `name` with `seed`; return it and the test metrics of its last epoch."""
    start_time = time.perf_counter()
    model = build_paper_model(name, seed)
    batch_size = BATCH_SIZE if recipe == "paper" else 16
    optimizer, callbacks = _make_optimizer(recipe, epochs * math.ceil(len(train) / batch_size))
    callbacks.append(_make_epoch_callback(on_epoch))
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    loader = data.to_tf_dataset if importlib.util.find_spec("tensorflow") else data.GraphLoader
    batches = loader(train, batch_size, shuffle=True, seed=seed)
    history = model.fit(batches, epochs=epochs, callbacks=callbacks, verbose=0)
    losses = [float(f"{loss:.5g}") for loss in history.history["loss"]]
    record = {"balanced_accuracy": score_model(model, test), "train_loss": losses}
    return model, record | get_run_metadata(model, start_time)


def score_model(model: GraphModel, graphs: GraphDataset) -> float:
    """Return the balanced accuracy of `model` on `graphs`."""
    logits = model.predict(graphs, BATCH_SIZE, verbose=0)
    return float(BalancedAccuracy(from_logits=True)(graphs.fields["node_labels"], logits))
