"""Benchmark runner for keras-sinc: `fit` and `predict` with default settings."""

import collections
import functools
import tempfile
from typing import Any

import keras

import keras_sinc as ks
from benchmarks.report import Result
from benchmarks.timing import Timer, measure_ms
from benchmarks.workloads import EDGE_FEATURES, Workload, make_initial_weight
from examples.own_layer import MySINC
from keras_sinc.layers.registry import CONVS

LAYERS = CONVS | {
    "sinc": ks.layers.SINCConv,
    "sinc-max": functools.partial(ks.layers.SINCConv, aggregator="max"),
    "sinc+edges": ks.layers.SINCConv,
    "ncmp": MySINC,
}


def build_model(workload: Workload, layer: str) -> ks.GraphModel:
    """Return the compiled model of `workload`, with the convolution `layer`."""
    edge_features = EDGE_FEATURES if layer.endswith("+edges") else None
    graph = ks.GraphInput(workload.feature_count, edge_features)
    h = graph["nodes"]
    for i in range(workload.depth):
        h = LAYERS[layer](workload.units, activation="relu", name=str(i))(h, graph)
    if workload.level == "graph":
        h = ks.layers.Readout("sum")(h, graph)
    model = ks.GraphModel(graph, keras.layers.Dense(1, name="head")(h), level=workload.level)
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    _reset_weights(model)
    return model


def _reset_weights(model: ks.GraphModel) -> None:
    for weight in model.trainable_weights:
        weight.assign(make_initial_weight(weight.path, *weight.shape))


class _TimingCallback(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self.timer = Timer()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.stop_training = self.timer.record_iteration()


def run_benchmark(workload: Workload, layer: str, mode: str = "", serve: bool = False) -> Result:
    """Return the timings and the untrained model's outputs. `mode` is `"tf.data"` or empty."""
    model, graphs, batch_size = build_model(workload, layer), workload.graphs, workload.batch_size

    def make_inputs(shuffle: bool) -> dict[str, Any]:
        if mode == "tf.data":
            return {"x": ks.data.to_tf_dataset(graphs, batch_size, shuffle=shuffle)}
        return {"x": graphs, "batch_size": batch_size}

    callback = _TimingCallback()
    model.fit(**make_inputs(shuffle=True), epochs=10**6, callbacks=[callback], verbose=0)
    _reset_weights(model)
    inputs = make_inputs(shuffle=False)
    batches = inputs["x"] if mode else ks.data.GraphLoader(graphs, batch_size, shuffle=True)
    result = {
        "step_ms": callback.timer.median_ms / workload.step_count,
        "first_epoch_s": callback.timer.warmup_s,
        "batching_ms": measure_ms(lambda: collections.deque(batches, 0)) / workload.step_count,
        "predict_ms": measure_ms(lambda: model.predict(**inputs, verbose=0)) / workload.step_count,
        "outputs": model.predict(**inputs, verbose=0),
    }
    if serve and keras.backend.backend() == "tensorflow":
        result["one_graph_ms"] = _measure_serving_ms(model, graphs[0])
    return result


def _measure_serving_ms(model: ks.GraphModel, graph: ks.Graph) -> float:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as directory:
        model.export(f"{directory}/served", verbose=False)
        served = tf.saved_model.load(f"{directory}/served")
    x = {name: tf.constant(getattr(graph, name)) for name in ("nodes", "senders", "receivers")}
    x["graph_sizes"] = tf.constant([graph.num_nodes])
    return measure_ms(lambda: served.serve(x).numpy())
