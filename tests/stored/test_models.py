"""Stored models keep their predictions. Version 1 was written by ff519a0; never rewrite a file."""

import keras
import numpy as np
import pytest

from tests.stored import models

PATHS = sorted(models.DIRECTORY.glob("*.keras"))
PORTABLE_FILES = ("1-sinc", "2-molecules", "3-embeddings")  # these run on every backend


@pytest.mark.any_backend
def test_each_kind_has_version_1_file():
    assert {f"1-{kind}" for kind in models.KINDS} <= {path.stem for path in PATHS}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(p, marks=() if p.stem in PORTABLE_FILES else pytest.mark.any_backend)
        for p in PATHS
    ],
    ids=lambda path: path.stem,
)
def test_stored_model_predictions_are_unchanged(path):
    model = keras.saving.load_model(path)
    graphs = models.make_graphs(path.stem.split("-", 1)[1], like=model)
    expected = np.load(path.with_suffix(".npy"))
    np.testing.assert_allclose(model.predict(graphs, verbose=0), expected, rtol=1e-4, atol=1e-4)
    assert int(model.optimizer.iterations.numpy()) == 3
