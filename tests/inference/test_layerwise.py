"""Layer-wise inference on graphs that are too large for one forward pass."""

import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.inference import layerwise
from tests.models.sampling_data import (
    GRAPH,
    PLAIN,
    SIZE,
    TARGETS,
    UNTIMED,
    assert_close,
    run_predict,
)


@pytest.mark.parametrize(
    ("level", "data"),
    [
        ("node", GRAPH.with_targets(TARGETS)),
        pytest.param(
            "pair",
            UNTIMED.with_pairs(
                np.random.default_rng(0).integers(SIZE, size=(40, 2)), hide_edges=True
            ),
            marks=pytest.mark.slow,
        ),
        pytest.param("graph", PLAIN, marks=pytest.mark.any_backend),
    ],
)
def test_layerwise_prediction_matches_single_pass(level, data, monkeypatch):
    model = ks.GNN(2, conv=ks.layers.SINCConv(4, aggregator="sym"), level=level, depth=2)
    expected = run_predict(model, data)
    monkeypatch.setattr(layerwise, "MAX_FULL_GRAPH_SIZE", 0)
    monkeypatch.setattr(layerwise, "CHUNK_SIZE", 200)
    monkeypatch.setattr(ks.GraphModel, "predict", None)
    assert_close(run_predict(model, data), expected)


@pytest.mark.any_backend
@pytest.mark.parametrize("verbose", ["auto", 0])
def test_layerwise_prediction_reports_progress(verbose, monkeypatch, capsys):
    monkeypatch.setattr(layerwise, "MAX_FULL_GRAPH_SIZE", 0)
    ks.GNN(1, depth=1, units=4).predict(PLAIN, verbose=verbose)
    assert ("400/400" in capsys.readouterr().out) == bool(verbose)
