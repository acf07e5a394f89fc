from pathlib import Path

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers

GRAPHS = helpers.make_random_graphs(feature_names=["a", "b", "c"], class_names=["no", "yes"])


@keras.saving.register_keras_serializable("tests")
class Subclassed(ks.GraphModel):
    def __init__(self, units, aggregator="sum", **kwargs):
        super().__init__(level="node", **kwargs)
        self.conv = ks.layers.SINCConv(units, aggregator=aggregator)
        self.head = keras.layers.Dense(1)

    def call(self, graph):
        return self.head(self.conv(graph["nodes"], graph))


MODELS = {
    "functional": lambda: helpers.build_small_model(level="graph"),
    "gnn": lambda: ks.GNN(1, level="graph", units=4, depth=2, dropout=0),
    "gnn-pna": lambda: ks.GNN(1, conv=ks.layers.PNAConv(4), depth=1, dropout=0),
    "subclassed": lambda: Subclassed(5, "max"),
}


@pytest.mark.parametrize(
    "kind",
    [
        "functional",
        pytest.param("gnn", marks=pytest.mark.slow),
        pytest.param("gnn-pna", marks=pytest.mark.any_backend),
        pytest.param("subclassed", marks=pytest.mark.any_backend),
    ],
)
def test_reloaded_model_predicts_and_resumes_training(kind, tmp_path):
    model = MODELS[kind]()
    model.compile("adam", helpers.make_logit_loss(), metrics=["accuracy"])
    model.fit(GRAPHS, epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert (type(loaded), loaded.level) == (type(model), model.level)
    assert (loaded.feature_names, loaded.class_names) == (("a", "b", "c"), ("no", "yes"))
    histories = [m.fit(GRAPHS, verbose=0).history for m in (model, loaded)]
    assert histories[0] == histories[1]
    x = helpers.make_unpadded_batch(GRAPHS)
    np.testing.assert_allclose(*helpers.to_numpy([model(x), loaded(x)]), atol=1e-6)


@pytest.mark.parametrize("kind", MODELS)
def test_format_1_files_load(kind):
    """`python -m tests.stored.make` wrote these, on all three backends. Never rewrite them."""
    directory = Path(__file__).parents[1] / "stored"
    model = keras.saving.load_model(directory / f"1-{kind}.keras")
    with np.load(directory / f"1-{kind}.npz") as stored:
        x = {name: stored[name] for name in stored if name != "outputs"}
        np.testing.assert_allclose(helpers.to_numpy(model(x)), stored["outputs"], atol=1e-5)
    assert (model.feature_names, int(model.optimizer.iterations.numpy())) == (("a", "b", "c"), 2)


def test_config_keeps_name_and_dtype_policy():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model = ks.GNN(1, depth=1)
    finally:
        keras.config.set_dtype_policy("float32")
    clone = ks.GNN.from_config(model.get_config())
    assert (clone.name, clone.blocks[0].conv.compute_dtype) == (model.name, "bfloat16")


@pytest.mark.any_backend
def test_functional_model_lists_its_layers(capsys):
    model = helpers.build_small_model()
    (conv,) = (layer for layer in model.layers if isinstance(layer, ks.layers.SINCConv))
    assert model.get_layer(conv.name) is conv
    model.summary()
    assert "SINCConv" in capsys.readouterr().out
