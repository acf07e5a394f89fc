"""Robust scaling of features and regression targets in `GNN`, from graphs and from streams."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_sinc as ks
from keras_sinc.data import column_statistics
from keras_sinc.layers.scalers import Standardize
from tests import helpers
from tests.stored import models as stored

RNG = np.random.default_rng(0)
SIGNAL = RNG.normal(size=400)
SENDERS = RNG.permutation(400)


def make_graph(labels):
    """Return a graph in which each node's label depends on the `SIGNAL` of its one sender."""
    return ks.Graph(SIGNAL, SENDERS, np.arange(400), node_labels=labels[SENDERS])


def scale_column(values):
    sample, scaler = column_statistics.ColumnSample(1), Standardize()
    sample.add_rows(np.float32(values)[:, None])
    scaler.build((None, 1))
    scaler.adapt(sample)
    return helpers.to_numpy(scaler(np.float32(values)[:, None]))[:, 0]


@pytest.mark.any_backend
@pytest.mark.parametrize("count", [1, 20, 200, 600])
@pytest.mark.parametrize("sentinel", [999999, -3e38])
def test_outliers_do_not_affect_other_values(sentinel, count):
    scaled = scale_column(np.r_[SIGNAL, np.full(count, sentinel)])
    np.testing.assert_allclose(scaled[:400], (SIGNAL - SIGNAL.mean()) / SIGNAL.std(), atol=1e-5)
    assert 6 < abs(scaled[400]) <= 12


@pytest.mark.any_backend
def test_sparse_binary_constant_and_skewed_columns():
    sparse = np.where(np.arange(400) < 5, RNG.uniform(0.04, 0.06, 400), 0)
    np.testing.assert_allclose(scale_column(sparse), sparse > 0, atol=0.3)
    assert scale_column(np.r_[SIGNAL > 0, 999999])[:400].tolist() == (SIGNAL > 0).tolist()
    assert scale_column(np.full(9, 7e4)).tolist() == [1] * 9
    skewed = scale_column(np.exp(2 * np.sort(SIGNAL)))
    assert (np.diff(skewed) > 0).all()
    assert skewed.max() < 12


@pytest.mark.any_backend
def test_row_normalized_counts_are_scaled_like_binary_ones():
    counts = RNG.random((500, 300)) < 0.06
    rows, sample = counts / counts.sum(axis=1, keepdims=True), column_statistics.ColumnSample(300)
    sample.add_rows(rows)
    shift, scale = column_statistics.compute_feature_scaling(sample, np.arange(300), center=True)
    assert not shift.any()
    assert (rows / scale)[counts].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.any_backend
def test_column_sample_is_bounded_and_independent_of_batching():
    rows = RNG.normal(size=(200_000, 1)).astype("float32")
    unbatched, batched = column_statistics.ColumnSample(1), column_statistics.ColumnSample(1)
    unbatched.add_rows(rows)
    for batch in np.array_split(rows, 77):
        batched.add_rows(batch)
    np.testing.assert_array_equal(unbatched.get_rows(), batched.get_rows())
    assert len(unbatched.get_rows()) == 2**16


def compute_pinball_loss(labels, outputs):
    return keras.ops.mean(keras.ops.maximum(labels - outputs, 0.8 * (outputs - labels)), axis=-1)


@pytest.mark.parametrize(
    ("loss", "optimizer", "shifts", "scales"),
    [
        pytest.param("mse", "sgd", [3e5], [5e4], marks=pytest.mark.any_backend),
        ("mse", "adam", [3e5, 0], [5e4, 1e-6]),
        pytest.param("log_cosh", "adam", [0], [1e-5], marks=pytest.mark.any_backend),
        pytest.param(compute_pinball_loss, "adam", [-40], [900], marks=pytest.mark.any_backend),
    ],
)
def test_regression_targets_of_any_scale(loss, optimizer, shifts, scales):
    graph = make_graph(SIGNAL[:, None] * scales + shifts)
    model = ks.GNN(len(scales), depth=1, units=16, dropout=0)
    learning_rate = {"adam": 0.02, "sgd": 0.1}[optimizer]
    model.compile(type(keras.optimizers.get(optimizer))(learning_rate), loss, metrics=["mae"])
    model.fit(graph, epochs=60, verbose=0)
    errors = model.predict(graph, verbose=0) - graph.node_labels
    assert (np.abs(errors).mean(axis=0) < 0.3 * np.array(scales)).all()  # the mean gives 0.8
    value, mean_error = model.evaluate(graph, verbose=0)
    assert mean_error == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert loss != "mse" or value == pytest.approx(np.square(errors).mean(), rel=1e-3)


@pytest.mark.any_backend
@pytest.mark.parametrize("loss", ["hinge", lambda y, z: keras.ops.softplus(z) - y * z])
def test_class_labels_are_not_scaled(loss):
    model = ks.GNN(1, depth=0)
    model.compile("sgd", loss)
    model.fit(make_graph(SIGNAL > 1), verbose=0)
    assert helpers.to_numpy(model.label_scaler(np.float32([[3]]))) == 3


@pytest.mark.any_backend
def test_scaling_can_be_disabled():
    graph, model = (
        make_graph(SIGNAL + 9),
        ks.GNN(1, depth=0, scale_features=False, scale_labels=False),
    )
    graph = graph.replace(nodes=graph.nodes * 100)
    before = model.predict(graph, verbose=0)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(graph, verbose=0)
    np.testing.assert_array_equal(model.predict(graph, verbose=0), before)


@pytest.mark.any_backend
def test_format_1_model_is_not_rescaled_by_fit():
    path = stored.DIRECTORY / "1-regression.keras"
    model, graphs = keras.saving.load_model(path), stored.make_graphs("regression")
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(graphs, verbose=0)
    expected = np.load(path.with_suffix(".npy"))
    np.testing.assert_allclose(model.predict(graphs, verbose=0), expected, rtol=1e-4, atol=1e-4)


class WrapperDataset(keras.utils.PyDataset):
    def __init__(self, loader):
        super().__init__()
        self.loader = loader

    def __len__(self):
        return len(self.loader)

    def __getitem__(self, index):
        return self.loader[index]


def make_sorted_graphs():
    """Return graphs whose first batch of 4 has zero features and small labels."""
    return ks.GraphDataset(
        g.replace(
            nodes=g.nodes * 1000 * (index >= 4),
            edges=g.nodes[g.senders, :2] * 50 * (index >= 4),
            graph_label=float(index**3),
        )
        for index, g in enumerate(helpers.make_random_graphs(18))
    )


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("tf.data", marks=pytest.mark.slow),
        pytest.param("generator", marks=pytest.mark.any_backend),
        *(
            pytest.param(kind, marks=pytest.mark.any_backend)
            for kind in ("infinite tf.data", "dataset", "tensors")
        ),
    ],
)
def test_stream_statistics_match_in_memory_statistics(kind):
    graphs = make_sorted_graphs()
    loader = ks.data.GraphLoader(graphs, 4, level="graph", pad=kind != "dataset")
    make_stream = {
        "tf.data": lambda: ks.data.to_tf_dataset(graphs, 4, level="graph").prefetch(2),
        "infinite tf.data": lambda: ks.data.to_tf_dataset(graphs, 4, level="graph").repeat(),
        "generator": lambda: (batch for batch in loader),
        "dataset": lambda: WrapperDataset(loader),
        "tensors": lambda: helpers.make_graph_tensor_dataset(graphs),
    }[kind]
    results = []
    for data in (loader, make_stream()):
        keras.utils.set_random_seed(0)
        model = ks.GNN(
            1, conv=ks.layers.PNAConv(4, aggregators="mean"), level="graph", depth=1, dropout=0
        )
        model.compile(keras.optimizers.SGD(0.01), "mse")
        model.fit(data, batch_size=4, steps_per_epoch=5, shuffle=False, verbose=0)
        results.append(np.concatenate([np.ravel(weight) for weight in model.get_weights()]))
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.any_backend
def test_train_on_batch_adapts_column_once_nonzero():
    loader, model = (
        ks.data.GraphLoader(make_sorted_graphs(), 4, level="graph"),
        ks.GNN(1, level="graph", depth=0),
    )
    model.compile("adam", "mse")
    for index in range(2):
        model.train_on_batch(*loader[index])
    assert helpers.to_numpy(model.feature_scaler(loader[2][0]["nodes"])).std() == pytest.approx(
        1, abs=0.5
    )


@pytest.mark.any_backend
@pytest.mark.parametrize("prices", [[10, 20, 50, 100, 500], [10, 500], [1, 2, 3], ["S", "M", "L"]])
def test_classes_are_not_regressed_as_ranks(prices):
    edges = pd.DataFrame({"source": [0], "target": [1]})
    nodes = pd.DataFrame({"id": range(10), "price": np.resize(prices, 10)})
    model = ks.GNN(1, depth=0)
    model.compile("adam", "mse")
    with pytest.raises(ValueError, match="`regression=True`"):
        model.fit(ks.io.from_dataframes(edges, nodes, label="price"))


@pytest.mark.any_backend
def test_class_names_do_not_restrict_other_labels():
    graph = make_graph(np.arange(400) % 3).replace(class_names=["S", "M", "L"])
    pairs = graph.with_pairs([[0, 1], [2, 3]], [2, 1], hide_edges=False)
    for level, data in (
        ("pair", pairs),
        ("node", graph.replace(node_labels=graph.node_labels == 2)),
    ):
        model = ks.GNN(1, depth=0, level=level)
        model.compile("adam", "mse")
        assert np.isfinite(model.evaluate(data, verbose=0))
