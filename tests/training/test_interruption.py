"""Preservation of weights under exceptions and concurrent calls."""

import signal
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers

GRAPHS = helpers.make_random_graphs(8)


def make_model(**arguments):
    keras.utils.set_random_seed(0)
    model = helpers.build_small_model(between=lambda h, _: keras.layers.BatchNormalization()(h))
    model.compile("adam", helpers.make_logit_loss(), **arguments)
    return model


def interrupt_after_call(model, name, call_count):
    """Raise `KeyboardInterrupt` as Ctrl-C does: a step has run, but its result is lost."""
    getattr(model, f"make_{name}")()
    function, calls = getattr(model, name), []

    def run_step(*arguments):
        calls.append(function(*arguments))
        if len(calls) == call_count:
            raise KeyboardInterrupt
        return calls[-1]

    setattr(model, name, run_step)


def get_state(model):
    variables = [*model.weights, *model.optimizer.variables]
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


@pytest.mark.skipif(helpers.BACKEND != "jax", reason="only JAX detaches the weights")
@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_interrupted_loop_keeps_last_complete_step(steps_per_execution):
    arguments = {"batch_size": 4 // steps_per_execution, "shuffle": False, "verbose": 0}
    reference, model = (make_model(steps_per_execution=steps_per_execution) for _ in range(2))
    reference.fit(GRAPHS, **arguments)
    reference.fit(GRAPHS[:4], **arguments)
    for call_count in (1, 4):  # in the very first step, and within the second epoch
        interrupt_after_call(model, "train_function", call_count)
        with pytest.raises(KeyboardInterrupt):
            model.fit(GRAPHS, epochs=3, **arguments)
    np.testing.assert_allclose(get_state(model), get_state(reference), atol=1e-5)

    for name, method in (("test_function", model.evaluate), ("predict_function", model.predict)):
        interrupt_after_call(model, name, 1)
        with pytest.raises(KeyboardInterrupt):
            method(GRAPHS, verbose=0)
    np.testing.assert_allclose(get_state(model), get_state(reference), atol=1e-5)


@pytest.mark.any_backend
def test_sigint_during_build_is_deferred(monkeypatch):
    model, build = ks.GNN(1, depth=1, units=4), ks.layers.SINCConv.build_weights
    model.compile("sgd", helpers.make_logit_loss())

    def interrupt_and_build(*arguments):
        signal.raise_signal(signal.SIGINT)
        build(*arguments)

    monkeypatch.setattr(ks.layers.SINCConv, "build_weights", interrupt_and_build)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a runner may ignore it
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(GRAPHS, verbose=0)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert np.isfinite(model.fit(GRAPHS, verbose=0).history["loss"]).all()


def test_concurrent_predict_and_evaluate():
    model = make_model()
    predictions, loss = model.predict(GRAPHS, 3, verbose=0), model.evaluate(GRAPHS, verbose=0)

    def call_model(index):
        return (
            model.predict(GRAPHS, 3, verbose=0) if index % 4 else model.evaluate(GRAPHS, verbose=0)
        )

    with ThreadPoolExecutor(4) as pool:
        for index, result in enumerate(pool.map(call_model, range(24))):
            np.testing.assert_allclose(result, predictions if index % 4 else loss, atol=1e-6)


@pytest.mark.slow
def test_callback_can_predict_between_steps():
    reference, model = make_model(), make_model()
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: model.predict(GRAPHS, verbose=0)
    )
    reference.fit(GRAPHS, batch_size=4, shuffle=False, verbose=0)
    model.fit(GRAPHS, batch_size=4, shuffle=False, verbose=0, callbacks=[callback])
    np.testing.assert_allclose(get_state(model), get_state(reference), atol=1e-6)
