import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.backend import backend
from keras_sinc.batch import keys
from keras_sinc.data import GraphLoader
from keras_sinc.training import device_loader, multi_step
from tests import helpers

requires_jax = pytest.mark.skipif(helpers.BACKEND != "jax", reason="only JAX gathers on the device")


@pytest.fixture
def graphs():
    rng = np.random.default_rng(0)
    return ks.GraphDataset(
        g.replace(edges=rng.random((g.num_edges, 2)))
        for g in helpers.make_random_graphs(11, 0, node_labels=None)
    )


@requires_jax
def test_jax_gather_matches_numpy(graphs, monkeypatch):
    monkeypatch.setattr(backend, "get_accelerator_bytes", lambda: 2**30)
    loader = GraphLoader(graphs, 4, shuffle=True)
    batches, first_batches = device_loader.move_to_device(loader), set()
    for _ in range(2):
        for i in range(3):
            assert all(map(keras.ops.is_tensor, keras.tree.flatten(batches[i])))
            keras.tree.map_structure(np.testing.assert_array_equal, batches[i], loader[i])
        first_batches.add(tuple(loader.get_graph_ids(0)))
        batches.on_epoch_end()
    assert len(first_batches) == 2


@requires_jax
def test_large_dataset_stays_on_host(graphs, monkeypatch):
    monkeypatch.setattr(backend, "get_accelerator_bytes", lambda: 2**10)
    loader = GraphLoader(graphs, 4)
    assert device_loader.move_to_device(loader) is loader


@requires_jax
def test_fit_and_predict_match_host_batches(graphs, monkeypatch):
    predictions = []
    for size in (0, 2**30):
        monkeypatch.setattr(backend, "get_accelerator_bytes", lambda size=size: size)
        keras.utils.set_random_seed(0)
        model = ks.GNN(1, level="graph", depth=1, units=4, dropout=0)
        model.compile("sgd", "mse")
        model.fit(graphs, batch_size=4, epochs=2, verbose=0)
        predictions.append(model.predict(graphs, batch_size=4, verbose=0))
    np.testing.assert_allclose(*predictions, atol=1e-5)


def test_graph_tiles_are_transferred_once():
    graph = helpers.make_irregular_graph()
    first, second = (device_loader.move_to_device(GraphLoader(graph, 1))[0][0] for _ in range(2))
    assert keras.ops.is_tensor(first[keys.OWNERS])
    assert first[keys.OWNERS] is second[keys.OWNERS]


class BatchCounter(keras.callbacks.Callback):
    count = 0

    def on_train_batch_end(self, batch, logs=None):
        self.count += 1


@requires_jax
def test_grouped_steps_match_single_steps(monkeypatch):
    monkeypatch.setattr(backend, "get_accelerator_bytes", lambda: 2**30)
    monkeypatch.setattr(multi_step, "STEPS_PER_DISPATCH", 3)
    graphs, group_sizes, compile_scan = helpers.make_random_graphs(15), [], multi_step._compile_scan

    def record_groups(train_step):
        scan = compile_scan(train_step)
        return lambda *arguments: group_sizes.append(len(arguments[2])) or scan(*arguments)

    def train_model(callback):
        keras.utils.set_random_seed(0)
        model = ks.GNN(1, level="graph", depth=1, units=4)
        model.compile("adam", helpers.make_logit_loss(), metrics=["accuracy"])
        history = model.fit(graphs, batch_size=2, epochs=2, callbacks=[callback], verbose=0)
        assert model.optimizer.iterations.numpy() == 16
        return [*history.history.values(), *model.get_weights()]

    monkeypatch.setattr(multi_step, "_compile_scan", record_groups)
    expected = train_model(counter := BatchCounter())
    assert (counter.count, group_sizes) == (16, [])
    actual = train_model(keras.callbacks.EarlyStopping("loss", patience=9))
    assert group_sizes == [3, 3, 1, 1] * 2
    for first, second in zip(actual, expected, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-4)
