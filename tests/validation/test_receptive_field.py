"""Hop counts of models, against the fanouts of a sample."""

import pytest

import keras_sinc as ks
from keras_sinc.data import NeighborLoader
from keras_sinc.validation import receptive_field
from tests.models.sampling_data import (
    PLAIN,
    run_predict,
)


@pytest.mark.any_backend
def test_functional_model_hops_are_longest_path():
    graph, shared = ks.GraphInput(3), ks.layers.GCNConv(3)
    deep = ks.GNN(3, conv="cheb", depth=2)(
        graph | {"nodes": shared(shared(graph["nodes"], graph), graph)}
    )
    h = deep + ks.layers.SINCConv(3)(graph["nodes"], graph)
    assert (
        receptive_field.count_hops(
            ks.GraphModel(graph, ks.layers.PairScore()(h, graph), level="pair")
        )
        == 6
    )


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"depth": 3}, "3 hops away"),
        ({"conv": "cheb"}, "4 hops away"),
        ({"normalization": "graph"}, "per-graph normalisation"),
        ({"level": "graph"}, "level='graph'"),
    ],
)
def test_unsupported_sampling_is_rejected(arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        run_predict(ks.GNN(1, **{"depth": 2} | arguments), NeighborLoader(PLAIN, [2, 2], 8))


@pytest.mark.any_backend
def test_subclass_can_declare_hops():
    class TwoHopModel(ks.GraphModel):
        hops = 2

    with pytest.raises(ValueError, match="2 hops away"):
        run_predict(TwoHopModel(level="node"), NeighborLoader(PLAIN, [2], 8))
