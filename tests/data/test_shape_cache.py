import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.data import shape_cache
from tests import helpers


def make_graph(rng, node_count):
    ends = rng.integers(node_count, size=(2, int(node_count * rng.uniform(1, 10))))
    graph = ks.Graph(rng.normal(size=(node_count, 3)), *ends)
    return graph.to_undirected() if rng.integers(2) else graph


@pytest.mark.any_backend
@pytest.mark.parametrize("is_ascending", [False, True])
def test_graphs_of_10_to_5000_nodes_take_at_most_20_shapes(is_ascending):
    rng, cache, shapes = np.random.default_rng(0), shape_cache.ShapeCache(), set()
    sizes = (10 * 500 ** rng.random(300)).astype(int)
    for size in np.sort(sizes) if is_ascending else sizes:
        loader = ks.data.GraphLoader(make_graph(rng, size), 32)
        cache.reuse_shape(loader, ["nodes", "senders", "receivers"])
        shapes.add(frozenset((key, array.shape) for key, array in loader[0][0].items()))
    assert len(shapes) <= 20


@pytest.mark.skipif(helpers.BACKEND == "torch", reason="torch compiles nothing")
def test_predictions_in_a_reused_shape_are_unchanged(monkeypatch):
    rng, model = np.random.default_rng(0), helpers.build_small_model()
    small = make_graph(rng, 9).with_targets([5, 2])
    expected = model.predict(small, verbose=0)
    monkeypatch.setattr(shape_cache, "_MAX_EXACT_SHAPES", 0)
    model._shape_cache = shape_cache.ShapeCache()
    assert len(model.predict(make_graph(rng, 70), verbose=0)) == 70
    np.testing.assert_allclose(model.predict(small, verbose=0), expected, atol=1e-5)
