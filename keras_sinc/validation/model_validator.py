"""Cached probes of a model, which run before its first step on real data."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import keras

from keras_sinc.batch import codec
from keras_sinc.batch.types import EncodedBatch, list_model_keys
from keras_sinc.training.data_adapter import DataAdapter
from keras_sinc.training.objective import as_output_dict
from keras_sinc.training.schema_model import SchemaModel
from keras_sinc.validation import hook_probe, padding_probe, probe_batches

OutputShapes = dict[str, tuple[int, ...]]


class ModelValidator:
    """Probes of `model` on a small batch. Each probe runs until it has passed once."""

    def __init__(self, model: SchemaModel) -> None:
        self._model = model
        self._results: dict[Hashable, Any] = {}

    def infer_output_shapes(self, x: EncodedBatch) -> OutputShapes:
        """Build the model for batches like `x`, and return the row shape of each output."""
        widths = [(name, x[name].shape[1:][-1:]) for name in list_model_keys(x)]
        if (key := (len(x.get("pairs", ())) > 0, *widths)) not in self._results:
            self._results[key] = _trace_output_shapes(self._model, x)
        return dict(self._results[key])

    def check_call(self, x: EncodedBatch, training: bool, is_sharded: bool) -> None:
        """Raise if the model ignores edge weights, or depends on padding or on sharding."""
        if "edge_weights" in x and getattr(self._model, "hops", None) != 0:
            self._run_once(padding_probe.check_edge_weights, x)
        if codec.is_sample(x):  # layers that reject samples then raise before a step is compiled
            self._run_once(padding_probe.trace_model, x)
        if not codec.is_padded(x) or padding_probe.is_padding_safe(self._model):
            return
        if is_sharded:
            self._run_once(padding_probe.check_added_losses, x)
        for mode in (False, True) if training else (False,):
            self._run_once(padding_probe.check_padding, x, mode)

    def check_hooks(self, adapter: DataAdapter, training: bool, is_sharded: bool) -> None:
        """Raise if an overridden loss, metric or step method depends on padding."""
        if codec.is_padded(adapter.first_x):
            self._run_once(hook_probe.check_hooks, adapter, training, is_sharded)

    def _run_once(self, probe: Callable[..., Any], data: object, *flags: bool) -> None:
        if (probe, flags) not in self._results:
            probe(self._model, data, *flags)
            self._results[probe, flags] = True


def _trace_output_shapes(model: SchemaModel, x: EncodedBatch) -> OutputShapes:
    """Return the row shape of each output. Raise unless its rows are those of its level."""
    level, outputs = (
        model.level,
        padding_probe.trace_model(model, probe_batches.make_batches(model, x)[0]),
    )
    tensors = as_output_dict(outputs)
    if not all(isinstance(y, keras.KerasTensor) for y in tensors.values()):
        raise TypeError("A `GraphModel`'s `outputs` must be one tensor, or a dict of tensors.")
    if isinstance(level, dict) and not (isinstance(outputs, Mapping) and {*outputs} == {*level}):
        raise ValueError(f"`level` has the keys {list(level)}, so `outputs` must be such a dict.")
    levels_by_count = {count: kind for kind, count in probe_batches.ROW_COUNTS.items()}
    for name, output in tensors.items():
        expected = level[name] if isinstance(level, dict) else level
        row_count = output.shape[0] if output.shape else 0
        if row_count is not None and (actual := levels_by_count.get(row_count)) != expected:
            raise ValueError(
                f"`level` is {expected!r}, but the output{f' {name!r}' * bool(name)} has "
                f"{f'a row per {actual}' if actual else f'no row per {expected}'}. Change `level`, "
                "or use `keras_sinc.layers.Readout` to reduce nodes to graphs."
            )
    return {name: tuple(output.shape[1:]) for name, output in tensors.items()}
