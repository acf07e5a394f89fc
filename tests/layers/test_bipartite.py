"""Bipartite inputs in models, and their errors. `test_harness.py` checks the equations."""

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers
from tests.layers.custom_layer import Gated

USERS, ITEMS = np.ones((2, 3), "float32"), np.ones((4, 5), "float32")
GRAPH = {"senders": np.array([0, 1]), "receivers": np.array([3, 0]), "pairs": np.array([[1, 3]])}


@keras.saving.register_keras_serializable("tests")
class TwoWidths(ks.layers.NCMP):
    def build_weights(self, features):
        self.sender = keras.layers.Dense(self.units, name="sender")
        self.receiver = keras.layers.Dense(self.units, name="receiver")

    def prepare(self, x):
        return self.sender(x)

    def prepare_receiver(self, x):
        return self.receiver(x)

    def message(self, receiver, sender, context, edge):
        return receiver * sender


def test_functional_model_with_two_node_sets_reloads(tmp_path):
    users, items = keras.Input((3,)), keras.Input((5,))
    graph = {name: keras.Input(x.shape[1:], dtype="int32") for name, x in GRAPH.items()}
    custom = TwoWidths(6)
    layers = [custom, ks.layers.SINCConv(6), ks.layers.GATConv(6, add_self_loops=False)]
    outputs = [layer((users, items), graph) for layer in layers]
    outputs.append(ks.layers.PairScore(directed=True)((users, outputs[1]), graph))
    model = keras.Model([users, items, graph], outputs)
    model.save(tmp_path / "model.keras")
    expected, actual = (
        helpers.to_numpy(helpers.compile_function(m)(helpers.to_tensors([USERS, ITEMS, GRAPH])))
        for m in (model, keras.saving.load_model(tmp_path / "model.keras"))
    )
    assert [y.shape for y in actual] == [(4, 6)] * 3 + [(1, 1)]
    keras.tree.map_structure(np.testing.assert_array_equal, actual, expected)
    message = helpers.to_numpy(custom.sender(USERS[:1]) * custom.receiver(ITEMS[:1]))
    np.testing.assert_allclose(actual[0], message * [[1], [0], [0], [1]], atol=1e-5)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: ks.layers.GCNConv(4), "add_self_loops=False"),
        (lambda: ks.layers.ChebConv(4), "one node set"),
        (lambda: ks.layers.GATv2Conv(4, share_weights=True, add_self_loops=False), "one width"),
        (ks.layers.PairScore, "directed=True"),
    ],
)
def test_undefined_bipartite_layers_are_rejected(layer, message):
    with pytest.raises(ValueError, match=message):
        layer()((USERS, ITEMS), GRAPH)


@pytest.mark.any_backend
def test_swapped_node_sets_are_rejected():
    layer = ks.layers.SAGEConv(4)
    layer((USERS, ITEMS), GRAPH)
    with pytest.raises(ValueError, match="built for 3 sender features and 5 receiver"):
        layer((ITEMS, USERS), GRAPH)
    with pytest.raises(ValueError, match="`receivers` must be below 2"):
        ks.layers.SAGEConv(4)((ITEMS, USERS), GRAPH)


@pytest.mark.any_backend
def test_pyg_layouts_are_rejected():
    with pytest.raises(ValueError, match=r"`pairs` must be a \(pairs, 2\) matrix"):
        ks.layers.PairScore()(ITEMS, {"pairs": np.array([[0, 1, 2], [1, 2, 3]])})
    with pytest.raises(ValueError, match="Use 'edge_weights'"):
        ks.layers.SAGEConv(4)((USERS, ITEMS), GRAPH | {"edge_weight": np.ones(2)})


@pytest.mark.any_backend
def test_ncmp_with_two_widths_names_prepare_receiver():
    with pytest.raises(ValueError, match="prepare_receiver"):
        Gated(4)((USERS, ITEMS), GRAPH)
