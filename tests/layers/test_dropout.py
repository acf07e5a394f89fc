import keras
import numpy as np

from keras_sinc.layers.dropout import HashedDropout
from tests import helpers


def test_mask_has_the_statistics_of_independent_draws():
    layer, ones = HashedDropout(0.3), keras.ops.ones((400, 300))
    first, second = (helpers.to_numpy(layer(ones, training=True)) for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.7], rtol=1e-6)
    assert abs(first.mean() - 1) < 0.01
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.01
    for rows in (first, first.T):
        correlations = np.corrcoef(rows)[np.triu_indices(len(rows), 1)]
        assert abs(correlations.std() * np.sqrt(rows.shape[1]) - 1) < 0.05
    assert (helpers.to_numpy(layer(ones)) == 1).all()
