"""Backend differences in the training loop, and every use of a private Keras name."""

from collections.abc import Callable
from typing import Any

import keras
from keras.src.trainers.compile_utils import CompileMetrics
from keras.src.trainers.trainer import model_supports_jit

from keras_sinc.backend import backend
from keras_sinc.batch.types import Batch

MOMENTS_METHOD = "_moments"  # the method in which `BatchNormalization` computes batch statistics


def flatten_layers(model: keras.Layer) -> list[keras.Layer]:
    """Return the sublayers of `model` at every depth. Keras has no public API for this."""
    return list(model._flatten_layers(include_self=False))


def is_fit_validating(evaluate_kwargs: dict[str, Any]) -> bool:
    """Return whether `fit` is calling `evaluate`, on data that is already prepared."""
    return "_use_cached_eval_dataset" in evaluate_kwargs


class MetricGroup(CompileMetrics):
    """The compiled metrics, in the only class that callbacks with `mode="auto"` search."""

    def __init__(self, members: list[keras.Metric], update: Callable[..., None]) -> None:
        super().__init__(None, None)
        self.members, self._update = members, update

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Add a batch's labelled rows, for a custom step."""
        self._update(y_true, y_pred, sample_weight)

    @property
    def metrics(self) -> list[keras.Metric]:
        """The metrics, in the order in which `evaluate` returns them."""
        return list(self.members)

    @property
    def variables(self) -> list[keras.Variable]:
        """The state of all metrics."""
        return [variable for metric in self.members for variable in metric.variables]

    def reset_state(self) -> None:
        """Reset all metrics."""
        for metric in self.members:
            metric.reset_state()

    def result(self) -> dict[str, Any]:
        """Return the metric values by name."""
        results = {}
        for metric in self.members:
            value = metric.result()
            results.update(value if isinstance(value, dict) else {metric.name: value})
        return results


def copy_direction(source: keras.Metric, target: keras.Metric) -> None:
    """Copy the optimisation direction, which callbacks with `mode="auto"` read."""
    if hasattr(source, "_direction"):
        target._direction = source._direction


def is_from_logits(scorer: Any) -> bool:
    """Return the `from_logits` of a metric whose config omits it, such as `AUC`."""
    return bool(getattr(scorer, "_from_logits", False))


def resolve_jit_compile(model: keras.Model, jit_compile: bool | str = "auto") -> bool | str:
    """Enable XLA on TensorFlow, whose CPU default is off. Tiles depend on its fusion."""
    if jit_compile == "auto" and backend.runs_tf_graphs:
        return bool(model_supports_jit(model))  # not under op determinism, or on Apple's GPU
    return jit_compile


def compile_numpy_function(
    function: Callable[[Any], Any], model: keras.Model | None = None
) -> Callable[[Any], Any]:
    """Return `function` with NumPy inputs and outputs, without gradients.

    With `model`, it is compiled for many calls, between which the model's weights may change.
    """

    def call_on_arrays(inputs: Any) -> Any:  # converts while compiled, which saves JAX a copy
        return function(keras.tree.map_structure(keras.ops.convert_to_tensor, inputs))

    if model is not None and resolve_jit_compile(model):
        compiled = backend.compile_repeated(call_on_arrays, model.variables)
    else:
        compiled = backend.compile_inference(call_on_arrays)
    return lambda inputs: keras.tree.map_structure(keras.ops.convert_to_numpy, compiled(inputs))


def map_predictions(function: Callable[[Any], Any], result: Any) -> Any:
    """Apply `function` to the predictions in the `result` of `predict_step`."""
    return (function(result[0]), result[1]) if backend.is_stateless else function(result)


def make_config_portable(config: Any) -> Any:
    """Return `config` without torch-specific optimizer classes, so that any backend loads it."""
    if not isinstance(config, dict):
        return config
    config = {key: make_config_portable(value) for key, value in config.items()}
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config |= {"module": "keras.optimizers", "registered_name": None}
    return config


def get_producer(tensor: keras.KerasTensor) -> tuple[keras.Operation, list[keras.KerasTensor]]:
    """Return the operation that produced `tensor`, and its inputs."""
    operation, node, _ = tensor._keras_history
    return operation, list(operation._inbound_nodes[node].input_tensors)


def run_operations(network: keras.Model, inputs: dict[str, Any], call: Callable[..., Any]) -> Any:
    """Run a Functional `network`, with `call(operation, *args, **kwargs)` for each operation."""
    return network._run_through_graph({name: inputs[name] for name in network.input}, call_fn=call)


class InterruptibleModel(keras.Model):
    """A model that keeps the weights of its last complete step when a JAX loop raises.

    Keras donates the weights to each step, and detaches them from their variables meanwhile.
    """

    def _make_function(self, *args: Any, **kwargs: Any) -> Any:
        function = super()._make_function(*args, **kwargs)
        if not backend.is_stateless or self.run_eagerly or not self.jit_compile:
            return function
        import jax

        if self.steps_per_execution > 1:  # Keras then dispatches from Python, so donate a copy
            copy = jax.jit(lambda state: jax.tree.map(jax.numpy.copy, state))
            return lambda state, iterator: function(copy(state), iterator)
        # Only the outermost `jit` can donate.
        step = jax.jit(lambda state, data: function(state, iter([data])))
        return lambda state, iterator: step(state, next(iterator))

    def _purge_model_variables(self, optimizer_variables: bool = False, **kwargs: Any) -> None:
        self._jax_state: Any = None
        if optimizer_variables:  # other loops change no weight, so the variables stay valid
            names = ("trainable_variables", "non_trainable_variables", "metrics_variables")
            groups = {name: getattr(self, name) for name in names}
            groups["optimizer_variables"] = self.optimizer.variables
            self._jax_state = {name: [v.value for v in group] for name, group in groups.items()}
            self._jax_state_synced = False
            super()._purge_model_variables(optimizer_variables=True, **kwargs)


def sync_state(model: keras.Model) -> None:
    """On JAX, attach the state of the last complete step to the model's variables."""
    if backend.is_stateless:
        model.state_sync()


def run_step(model: keras.Model, batch: Batch, training: bool) -> Any:
    """Run `train_step` or `test_step` once, update the model's variables, and return the logs."""
    step = model.train_step if training else model.test_step
    batch = keras.tree.map_structure(
        lambda array: None if array is None else keras.ops.convert_to_tensor(array), batch
    )
    if not backend.is_stateless:
        return step(batch)
    import jax

    optimizer = [model.optimizer.variables] if training else []
    variables = (model.trainable_variables, model.non_trainable_variables, *optimizer)
    variables += (model.metrics_variables,)
    logs, state = jax.jit(step)(tuple([v.value for v in group] for group in variables), batch)
    for variable, value in zip(*map(keras.tree.flatten, (variables, state)), strict=True):
        variable.assign(value)
    return logs


def untrack_layers(model: keras.Model, layers: list[keras.Layer]) -> None:
    """Remove `layers` from the sublayers of `model`. Keras has no public API for this."""
    for layer in layers:
        model._tracker.untrack(layer)
