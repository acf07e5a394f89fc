"""Models under both mixed-precision policies."""

import functools

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.backend.tracing import trace_function
from keras_sinc.layers.registry import CONVS
from tests import helpers
from tests.layers.custom_layer import Gated


@pytest.fixture(params=["mixed_bfloat16", "mixed_float16"], autouse=True)
def _policy(request):
    keras.config.set_dtype_policy(request.param)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.slow
def test_model_learns_and_reloads(tmp_path):
    graphs = [
        g.replace(graph_label=g.nodes[:, 0].mean() > 0) for g in helpers.make_random_graphs(64)
    ]
    model = ks.GNN(1, level="graph", units=16, depth=1)
    model.compile(keras.optimizers.Adam(0.02), helpers.make_logit_loss(), metrics=["accuracy"])
    history = model.fit(graphs, batch_size=64, epochs=30, verbose=0).history
    assert history["loss"][-1] < history["loss"][0] / 2
    model.save(tmp_path / "m.keras")
    keras.config.set_dtype_policy("float32")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert loaded.evaluate(graphs, verbose=0) == model.evaluate(graphs, verbose=0)
    assert type(loaded.optimizer) is type(model.optimizer)


@pytest.mark.slow
def test_hub_with_100_000_neighbors():
    size = 100_001
    star = ks.Graph(
        np.full(size, 3), np.arange(1, size), np.zeros(size - 1), node_labels=np.ones(size)
    )
    graph = ks.GraphInput(1)
    conv = ks.layers.SINCConv(
        1, aggregator="mean", context_aggregator="mean", kernel_initializer="ones"
    )
    model = ks.GraphModel(graph, conv(graph["nodes"], graph), level="node")
    assert float(model.predict(star, verbose=0)[0, 0]) == 9

    gnn = ks.GNN(1, units=4, depth=1)  # its sum of messages exceeds the range of float16
    gnn.compile("adam", helpers.make_logit_loss())
    assert np.isfinite(gnn.fit(star.to_undirected(), epochs=2, verbose=0).history["loss"]).all()


LAYERS = CONVS | {
    "sinc-max": functools.partial(ks.layers.SINCConv, aggregator="max"),
    "gin-epsilon": functools.partial(ks.layers.GINConv, train_epsilon=True),
    "sage-pool": functools.partial(ks.layers.SAGEConv, aggregator="pool", normalize=True),
    "pna-sum": functools.partial(ks.layers.PNAConv, aggregators="sum", size_norm=True),
    "mlp": ks.layers.NodeMLP,
}
GRAPHS = [graph.replace(edge_weights=None) for graph in helpers.make_graphs_with_all_fields(4)]


def make_model(layer_factories, nested):
    """Return a model with these convolutions, alone or within `GNN`s, and all other layers."""
    keras.utils.set_random_seed(0)
    graph = ks.GraphInput(3, 2, edge_types=3)
    layers = [make_layer(4) for make_layer in layer_factories]
    rows = [
        ks.GNN(4, conv=layer, depth=1, dropout=0)(graph) if nested else layer(graph["nodes"], graph)
        for layer in layers
    ]
    h = ks.layers.GraphNorm()(keras.layers.Concatenate()(rows), graph)
    pooled = [ks.layers.Readout(name)(h, graph) for name in ("sum", "mean", "max", "attention")]
    outputs = {
        "node": keras.layers.Dense(1)(h),
        "pair": ks.layers.PairScore(directed=True, hidden_units=4)(h, graph),
        "graph": keras.layers.Dense(1)(keras.layers.Concatenate()(pooled)),
    }
    return ks.GraphModel(graph, outputs, level={name: name for name in outputs})


# A custom layer triggers the padding probe, which compiles the model four more times, so it gets a
# model of its own.
@pytest.mark.parametrize(
    ("layer_factories", "nested"),
    [
        pytest.param([Gated], True, id="custom-nested"),
        pytest.param(LAYERS.values(), True, id="builtin-nested", marks=pytest.mark.slow),
        pytest.param([*LAYERS.values(), Gated], False, id="all", marks=pytest.mark.slow),
    ],
)
def test_layers_train_inside_model(layer_factories, nested):
    model = make_model(layer_factories, nested)
    if not nested and helpers.BACKEND != "torch":  # tracing finds a dtype error without compiling
        specs = {
            k: keras.KerasTensor(x.shape, x.dtype.name)
            for k, x in helpers.make_unpadded_batch(GRAPHS).items()
        }
        assert {y.dtype for y in trace_function(model, specs).values()} == {model.compute_dtype}
        return
    # Loss scaling would skip the first steps, whose scaled gradients overflow.
    model.compile(keras.optimizers.SGD(1e-3), helpers.make_logit_loss(), auto_scale_loss=False)
    before = [weight.numpy() for weight in model.trainable_weights]
    losses = model.fit(GRAPHS, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    changes = [
        np.abs(w.numpy() - b).max() for w, b in zip(model.trainable_weights, before, strict=True)
    ]
    assert np.isfinite(changes).all()
    assert np.mean(np.array(changes) > 0) > 0.9
