"""The backend's engine for tiles against the reference engine."""

import keras
import numpy as np
import pytest

from keras_sinc.backend import backend
from keras_sinc.batch import buckets, codec
from keras_sinc.ops import engines
from keras_sinc.ops.operands import RECEIVER, SENDER, SHARED, SLOT, Operand
from tests import helpers


def compute_message(receiver, sender, edge=0.0, weight=1.0):
    return keras.ops.tanh(receiver - 2 * sender + edge) * weight


@pytest.mark.parametrize("is_on_cpu", [True, False])
@pytest.mark.parametrize("operand_count", [2, 4])
def test_engine_equals_reference(is_on_cpu, operand_count, monkeypatch):
    monkeypatch.setattr(backend, "is_on_cpu", lambda _: is_on_cpu)
    monkeypatch.setattr(buckets, "BLOCK_ROWS", 8)
    graph = helpers.make_irregular_graph()
    graph = graph.replace(edges=np.random.default_rng(0).normal(size=(graph.num_edges, 3)))

    def run_engines(x):
        edge_set, nodes = codec.decode(x).edge_set, x["nodes"]
        tiles, has_edges = edge_set.by_receiver, edge_set.in_degrees[:, None] > 0
        slots = keras.ops.reshape(keras.ops.arange(x["edges"].shape[0]), tiles.neighbors.shape)
        operands = [
            Operand(nodes, RECEIVER),
            Operand(nodes, SENDER),
            Operand(x["edges"], SLOT, rows=slots),
            Operand(nodes[0], SHARED),
        ][:operand_count]
        call = compute_message, operands

        def run_engine(engine):
            maxima = [*engine.reduce_messages(*call, tiles, "max")]
            maxima += engine.find_maxima(*call, tiles)[: operand_count // 2]  # untied slots
            return (
                engine.reduce_messages(*call, tiles),
                [keras.ops.where(has_edges, values, 0) for values in maxima],
                engine.compute_vjp(*call, nodes * 3, tiles, edge_set.by_sender),
            )

        assert tiles.first_tiles is not None
        assert engines.select_engine(tiles) is not engines.segment
        return run_engine(engines.select_engine(tiles)), run_engine(engines.segment)

    x = helpers.to_tensors(helpers.make_padded_batch(graph))
    actual, expected = helpers.to_numpy(helpers.compile_function(run_engines)(x))
    assert len(expected[2]) == operand_count
    keras.tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), actual, expected
    )
