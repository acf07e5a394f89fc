"""Accuracy of sums and their gradients over a million terms."""

import functools

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from keras_sinc.backend import backend
from keras_sinc.ops import summation
from tests import helpers

LEAF_COUNT = 10**6
VALUE = np.float32(0.1)
TOLERANCE = 1e-5
SLOW = pytest.mark.slow


@functools.cache
def make_star(layout):
    """Return a batch of node 0 and a million leaves, with both edge directions interleaved."""
    leaves = np.arange(1, LEAF_COUNT + 1)
    pairs = np.column_stack([leaves, 0 * leaves])
    graph = ks.Graph(np.full(LEAF_COUNT + 1, VALUE), pairs.ravel(), pairs[:, ::-1].ravel())
    return getattr(helpers, f"make_{layout}_batch")(graph.with_pairs(pairs, hide_edges=False))


def compute_value_and_gradient(function, x):
    """Return `function(nodes, graph)` and its gradient for an upstream gradient of `VALUE`."""

    def run_step(x):
        def run_forward(nodes):
            return helpers.call_on_batch(lambda graph: function(nodes, graph), x)

        gradient = keras.ops.grad(lambda h: run_forward(h) * float(VALUE))(x["nodes"])
        return run_forward(x["nodes"]), gradient

    return helpers.to_numpy(helpers.compile_function(run_step)(helpers.to_tensors(x)))


def sum_neighbors(h, graph):
    return ks.ops.aggregate(h, graph)


def sum_messages(h, graph):
    return ks.ops.aggregate_messages(lambda u, v: (u + v) / 2, h, h, graph)


def sum_messages_with_edges(h, graph):
    zeros = keras.ops.cast(graph["senders"][:, None] * 0, "float32")
    return ks.ops.aggregate_messages(lambda u, v, e: (u + v) / 2 + e, h, h, graph, edge=zeros)


def sum_stored_messages(h, graph):
    return ks.ops.aggregate_messages(lambda u, v: (u + v) / 2, h, h, graph, pure=False)


# The quick set has each function once, and each layout at least once.
QUICK_CASES = [
    (sum_neighbors, "padded"),
    (sum_messages, "padded-accelerator"),
    (sum_messages_with_edges, "padded"),
    (sum_stored_messages, "unpadded"),
]


@pytest.mark.parametrize(
    ("function", "layout"),
    [
        pytest.param(function, layout, marks=() if (function, layout) in QUICK_CASES else SLOW)
        for function, _ in QUICK_CASES
        for layout in ("unpadded", "padded", "padded-accelerator")
    ],
)
def test_aggregation_is_accurate_for_million_neighbors(function, layout, monkeypatch):
    monkeypatch.setattr(backend, "is_on_cpu", lambda _: "accelerator" not in layout)
    value, gradient = compute_value_and_gradient(function, make_star(layout.split("-")[0]))
    expected = pytest.approx([LEAF_COUNT * float(VALUE), VALUE], rel=TOLERANCE)
    assert value[:2, 0].tolist() == expected
    assert gradient[:2, 0].tolist() == expected


@pytest.mark.parametrize("layout", [pytest.param("unpadded", marks=SLOW), "padded"])
def test_readout_broadcast_and_pairs_are_accurate_for_million_nodes(layout):
    x = make_star(layout)

    def broadcast_mean(h, graph):
        rows = ks.ops.to_nodes(ks.ops.readout(h, graph, "mean"), h, graph)
        return rows[: LEAF_COUNT + 1]

    for array in compute_value_and_gradient(broadcast_mean, x):
        assert array[0, 0] == pytest.approx(VALUE, rel=TOLERANCE)
    _, gradient = compute_value_and_gradient(lambda h, g: ks.ops.pair_ends(h, g)[1][:LEAF_COUNT], x)
    assert gradient[0, 0] == pytest.approx(LEAF_COUNT * float(VALUE), rel=TOLERANCE)


@pytest.mark.any_backend
@given(seed=st.integers(0, 10**6), sort=st.booleans(), is_sorted=st.booleans())
def test_segment_sum_matches_bincount(seed, sort, is_sorted):
    rng = np.random.default_rng(seed)
    ids = np.minimum(rng.zipf(1.5, 20_000) + rng.integers(3), 49).astype("int32")
    ids, values = np.sort(ids) if sort else ids, rng.integers(-9, 9, len(ids)).astype("float32")
    total = summation.segment_sum(*helpers.to_tensors((values, ids)), 50, is_sorted)
    np.testing.assert_array_equal(helpers.to_numpy(total), np.bincount(ids, values, 50))
