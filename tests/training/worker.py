"""One host of a job: `python -m tests.training.worker DIRECTORY [ADDRESS HOST [KILL_EPOCH]]`."""

import os
import re
import sys
from pathlib import Path

import keras
import numpy as np

import keras_sinc as ks
from tests import helpers
from tests.hetero_data import make_shop_graph

GRAPHS = helpers.make_random_graphs(17)  # the last batch has fewer graphs than there are devices
WIDTH = 7


def build_model(level):
    keras.utils.set_random_seed(0)
    graph = ks.GraphInput(3)
    conv = ks.layers.SINCConv(WIDTH, aggregator="max", activity_regularizer=keras.regularizers.L2())
    h = keras.layers.BatchNormalization(momentum=0.5)(conv(graph["nodes"], graph))
    h = ks.layers.Readout("mean")(h, graph) if level == "graph" else h
    model = ks.GraphModel(graph, keras.layers.Dense(1)(h), level=level)
    model.compile(keras.optimizers.SGD(0.1), helpers.make_logit_loss(), metrics=["accuracy"])
    return model


def train_model(level, callbacks=()):
    """Return the weights, the loss, the accuracy and the predictions after three epochs."""
    model = build_model(level)
    data = ks.data.GraphLoader(GRAPHS, 8, level=level)
    if level == "node":
        graph = helpers.make_irregular_graph(size=33).replace(node_labels=np.arange(33) % 2)
        data = ks.data.NeighborLoader(graph, [-1], 16, shuffle=True, seed=0)
    model.fit(data, epochs=3, verbose=0, callbacks=list(callbacks))
    results = [
        *model.get_weights(),
        model.evaluate(data, verbose=0),
        model.predict(data, verbose=0),
    ]
    return np.concatenate(list(map(np.ravel, results)))


def train_on_sets():
    """Return the predictions of a `GNN` for samples, after a step on heterogeneous graphs."""
    keras.utils.set_random_seed(0)
    graphs = [make_shop_graph(seed, 5, 12) for seed in range(3)]
    graphs = [g.with_pairs([[0, 1], [0, 2], [3, 1]], [1, 0, 1], hide_edges=False) for g in graphs]
    model = ks.GNN(1, level="pair", depth=1, units=2, dropout=0)
    model.compile(keras.optimizers.SGD(0.1), ks.losses.RankingLoss())
    model.fit(graphs, verbose=0)
    return model.predict(ks.data.NeighborLoader(graphs[0], [-1], 2), verbose=0)


def list_collectives():
    """Return the collective operations of the compiled step, each with its largest array's size."""
    import jax

    from keras_sinc.training import distribution

    model = build_model("node")
    loader = ks.data.GraphLoader(helpers.make_random_graphs(200), 200, level="node")
    model.fit(loader, verbose=0)
    layout = keras.distribution.distribution().get_data_layout
    batch = keras.tree.map_structure(
        lambda a: jax.device_put(a, layout(a.shape).backend_layout),
        distribution.shard_loader(loader)[0],
    )
    groups = (model.trainable_variables, model.non_trainable_variables, model.optimizer.variables)
    state = [[v.value for v in group] for group in (*groups, model.metrics_variables)]
    with model._enter_loop():
        text = jax.jit(model.train_step).lower(state, batch).compile().as_text()
    results = re.findall(r"= (.*?) (all-[a-z-]+|collective-[a-z]+|reduce-scatter)\(", text)
    return [
        (kind, int(np.prod([int(n) for n in re.findall(r"\d+", shape)])))
        for shapes, kind in results
        for shape in re.findall(r"\[(.*?)\]", shapes)
    ]


def collect_errors():
    """Yield the error messages for a model and a loader that cannot be sharded."""

    class Penalty(keras.Layer):
        def call(self, h, graph):
            self.add_loss(keras.ops.sum(ks.ops.readout(h, graph)))
            return h

    for between, data in [
        (lambda h, graph: Penalty()(h, graph), GRAPHS),
        (lambda h, _: h, ks.data.GraphLoader(GRAPHS, 4, level="node", pad=False)),
    ]:
        model = helpers.build_small_model(between=between)
        model.compile("sgd", helpers.make_logit_loss())
        try:
            model.fit(data, verbose=0)
        except ValueError as error:
            yield str(error)


def predict_with_dropout():
    """Return the outputs for each of two identical graphs, under dropout."""
    dropout = keras.layers.Dropout(0.5)
    model = helpers.build_small_model(between=lambda h, _: dropout(h, training=True))
    return model.predict([helpers.make_irregular_graph()] * 2, verbose=0).reshape(2, -1)


def main(directory, address=None, host=0, kill_epoch=-1):
    if address:
        keras.distribution.initialize(address, 2, int(host))
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    backup = keras.callbacks.BackupAndRestore(str(Path(directory, f"backup-{host}")))
    epochs = []

    def record_epoch(epoch, _):
        epochs.append(epoch)
        if epoch == int(kill_epoch):
            os.kill(os.getpid(), 9)

    results = {
        "graph": train_model(
            "graph", [backup, keras.callbacks.LambdaCallback(on_epoch_begin=record_epoch)]
        )
    }
    results |= {"node": train_model("node"), "epochs": epochs}
    if address:
        model = helpers.build_small_model()
        model.compile("sgd", "mse")
        try:
            model.fit(helpers.make_random_graphs(), epochs=2, initial_epoch=int(host), verbose=0)
        except ValueError as error:
            results["epoch_error"] = str(error)
    else:
        kinds, sizes = zip(*list_collectives(), strict=True)
        results |= {
            "sets": train_on_sets(),
            "kinds": kinds,
            "sizes": sizes,
            "errors": [*collect_errors()],
            "dropout_outputs": predict_with_dropout(),
        }
    np.savez(Path(directory, f"{host}.npz"), **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
