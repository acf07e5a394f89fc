import keras
import numpy as np
import pytest

from keras_sinc.experiments.rotated_adam import RotatedAdam


def run_optimizer(optimizer, compute_gradient, steps, rotation_interval=None):
    weights = [keras.Variable(np.ones(shape, "float32")) for shape in ((1, 1), (1,))]

    def flatten_weights():
        return np.concatenate([weight.numpy().ravel() for weight in weights])

    for step in range(1, steps + 1):
        pairs = zip(compute_gradient(flatten_weights()).astype("float32"), weights, strict=True)
        optimizer.apply([keras.ops.full(w.shape, float(g)) for g, w in pairs], weights)
        if rotation_interval and step % rotation_interval == 0:
            optimizer.rotate_axes()
    return flatten_weights()


def make_adam(learning_rate):
    return keras.optimizers.Adam(learning_rate, 0.95, 0.99, epsilon=1e-8, global_clipnorm=0.02)


def test_matches_adam_before_first_rotation():
    def compute_gradient(w):
        return w * [0.03, -0.001]

    actual, expected = (
        run_optimizer(o, compute_gradient, 10) for o in (RotatedAdam(0.1), make_adam(0.1))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_steps_along_principal_axis_after_rotation():
    early, late = (
        run_optimizer(RotatedAdam(0.1), lambda w: np.array([3, 1]), n, 2) for n in (2, 6)
    )
    np.testing.assert_allclose(early, [0.8, 0.8], atol=1e-4)
    assert (early - late)[0] / (early - late)[1] == pytest.approx(3, abs=1e-3)
