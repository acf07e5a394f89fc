"""The total loss and the metrics of a model, over the labelled rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
from keras import ops

from keras_sinc.batch.types import BatchLabels, Tensor
from keras_sinc.training.keras_compat import MetricGroup
from keras_sinc.training.masked_rows import MaskedRows, mask_rows
from keras_sinc.training.output_objective import OutputObjective
from keras_sinc.training.scorer_spec import OutputKind

_PER_OUTPUT_ARGUMENTS = ("loss", "loss_weights", "metrics", "weighted_metrics")


def as_output_dict(value: Any) -> dict[str, Any]:
    """Return outputs or labels by name. A single output has the empty name."""
    return dict(value) if isinstance(value, Mapping) else {"": value}


class LossTracker(keras.Metric):
    """The epoch's loss, with batches weighted by target count. Keras weights them by row count."""

    def __init__(self, outputs: list[OutputObjective]) -> None:
        super().__init__(name="loss")
        self.factors = {output.name: output.loss_weight for output in outputs}
        # `parts`, `rest` and `reported` hold variables, so saved files contain these names.
        self.parts = {
            output.name: keras.metrics.Sum() if output.is_summed else keras.metrics.Mean()
            for output in outputs
        }
        self.rest = keras.metrics.Mean()  # regularizers and `add_loss`
        self.reported = keras.metrics.Mean()  # by a custom step

    def update_state(self, total: Tensor, sample_weight: Tensor = None) -> None:
        """Report a batch's loss, as the steps in Keras' guides do. It overrides `add_batch`."""
        self.reported.update_state(ops.stop_gradient(total), sample_weight=sample_weight)

    def add_batch(self, total: Tensor, parts: dict[str, tuple[Tensor, Tensor]]) -> None:
        """Add a batch, given its `total` loss and each output's loss and weight."""
        for name, (value, count) in parts.items():
            weight = None if isinstance(self.parts[name], keras.metrics.Sum) else count
            self.parts[name].update_state(ops.stop_gradient(value), sample_weight=weight)
            total = total - self.factors[name] * value
        total_count = sum(count for _, count in parts.values()) if parts else 1
        self.rest.update_state(ops.stop_gradient(total), sample_weight=total_count)

    def result(self) -> Any:
        """Return the loss and, if there are several outputs, the loss of each."""
        parts = {name: part.result() for name, part in self.parts.items()}
        total = sum((self.factors[name] * parts[name] for name in parts), self.rest.result())
        total = ops.where(self.reported.count > 0, self.reported.result(), total)
        losses = {f"{name}_loss": value for name, value in parts.items()}
        return {"loss": total} | losses if len(parts) > 1 else total


class Objective:
    """The `arguments` of `compile`, applied to each output once the outputs are known."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        self.outputs: list[OutputObjective] = []
        self.metrics: list[keras.Metric] = [LossTracker([])]  # then the compiled metrics, if any
        self.class_weight: dict[int, float] | None = None
        # Set by `compute_loss`, for the `track_loss` and `update_metrics` calls of the same step.
        self._output_losses: dict[str, tuple[Tensor, Tensor]] = {}
        self._training = False

    def build(self, shapes: dict[str, tuple[int, ...]], kinds: dict[str, OutputKind]) -> None:
        """Create an `OutputObjective` for each output, unless they exist."""
        if not self.outputs:
            split = {key: self._split_argument(key, list(shapes)) for key in _PER_OUTPUT_ARGUMENTS}
            self.outputs = [
                OutputObjective(
                    name, shape, kinds.get(name), {k: split[k].get(name) for k in split}
                )
                for name, shape in shapes.items()
            ]
            self.metrics = [LossTracker([x for x in self.outputs if x.loss is not None])]

    def _split_argument(self, argument: str, names: list[str]) -> dict[str, Any]:
        """Return the value of a `compile` argument for each of the outputs `names`."""
        value = self.arguments[argument]
        if isinstance(value, Mapping):
            if not set(value) <= set(names):
                outputs = "a single output" if names == [""] else f"the outputs {names}"
                raise ValueError(f"The model has {outputs}. Received: `{argument}` for {[*value]}.")
            return dict(value)
        is_list = isinstance(value, list | tuple)
        if is_list and argument.startswith("loss") and len(value) == len(names) == 1:
            return {names[0]: value[0]}
        if is_list and value and (len(names) > 1 or argument.startswith("loss")):
            raise ValueError(f"`{argument}` must be a dict with keys among the outputs {names}.")
        return dict.fromkeys(names, value)

    def collect_metrics(self) -> None:
        """Add the outputs' metrics, which depend on the labels, to `metrics`."""
        members = [metric for output in self.outputs for metric, _ in output.metrics]
        self.metrics[1:] = [MetricGroup(members, self.update_metrics)] if members else []

    def _mask_outputs(
        self, y: BatchLabels, y_pred: Any, sample_weight: BatchLabels
    ) -> Iterator[tuple[OutputObjective, MaskedRows]]:
        for output in self.outputs:
            if output.needs_labels:
                is_dict = isinstance(sample_weight, Mapping)
                weights = sample_weight.get(output.name) if is_dict else sample_weight
                predictions = as_output_dict(y_pred)[output.name]
                rows = mask_rows(output.get_labels(y), predictions, weights, output.ignore_class)
                if self.class_weight and self._training and output.loss is not None:
                    rows = output.apply_class_weight(rows, self.class_weight)
                yield output, rows

    def compute_loss(
        self, y: BatchLabels, y_pred: Any, weights: BatchLabels, added: list[Tensor], training: bool
    ) -> Tensor:
        """Return the total loss of a batch, including the terms that layers have `added`."""
        self._training = training
        terms = [ops.sum(ops.cast(term, "float32")) for term in added]
        for output, rows in self._mask_outputs(y, y_pred, weights):
            if output.loss is not None:
                value, count = (ops.cast(v, "float32") for v in output.compute_loss(rows))
                self._output_losses[output.name] = value, count
                terms.append(output.loss_weight * value)
        if not terms:
            raise ValueError("There is no loss to compute. Pass a `loss` to `compile`.")
        return sum(terms[1:], terms[0])

    def track_loss(self, total: Tensor) -> None:
        """Add the `total` of the last `compute_loss` call to the epoch's loss."""
        losses, self._output_losses = self._output_losses, {}
        self.metrics[0].add_batch(total, losses)

    def update_metrics(self, y: BatchLabels, y_pred: Any, weights: BatchLabels) -> None:
        """Add a batch to the metrics."""
        if any(output.metrics for output in self.outputs):
            for output, rows in self._mask_outputs(y, y_pred, weights):
                output.update_metrics(rows)
