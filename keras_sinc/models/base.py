"""Construction, calling and saving of a `GraphModel`."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

import keras

from keras_sinc.batch import codec, context
from keras_sinc.batch.types import GraphDict, list_model_keys
from keras_sinc.graph import Graph, GraphDataset, HeteroGraph, checks, targets
from keras_sinc.graph.fields import join_key
from keras_sinc.graph.sets import SetSchema
from keras_sinc.layers import cardinalities, hetero_layer
from keras_sinc.layers import config as layer_config
from keras_sinc.layers.graph_layer import is_library_method
from keras_sinc.layers.hop_trimming import HopTrimmer
from keras_sinc.models.input import declare_metadata
from keras_sinc.saving import export, record
from keras_sinc.training import distribution, keras_compat, layer_patches, scorer_spec
from keras_sinc.training.schema import Schema
from keras_sinc.training.schema_model import ModelState, SchemaModel
from keras_sinc.validation import padding_probe, receptive_field

# The model whose loop is running. Only that loop excludes padding from the results.
_RUNNING_MODEL: ContextVar[object] = ContextVar("keras_sinc_running", default=None)


class BaseModel(SchemaModel):
    """The part of `GraphModel` that does not depend on `compile`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Record the arguments for `get_config`; `keras.Model` would save subclass defaults."""
        model: Self = super().__new__(cls)
        arguments = layer_config.get_constructor_arguments(cls, args, kwargs)
        object.__setattr__(model, "_state", ModelState(arguments))
        return model

    def __init__(
        self, inputs: Any = None, outputs: Any = None, *, level: targets.LevelSpec, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        # Bypasses Keras' tracking, which would wrap a dict to search it for weights.
        object.__setattr__(self, "level", targets.validate_level(level))
        self.network = None
        if inputs is not None or outputs is not None:
            if not isinstance(inputs, Mapping) or len(list_model_keys(inputs)) < len(inputs):
                raise TypeError("`inputs` must be the dict that `GraphInput` returned.")
            # An inner model, since `keras.Model(inputs, outputs)` rewrites a subclass's bases.
            self.network = keras.Model(dict(inputs), outputs, name="network")
            shapes = {name: list(x.shape[1:]) for name, x in inputs.items()}
            self._state.schema = Schema(shapes, cardinalities.get_declared(inputs), tuple(inputs))
            self._state.schema.sets = hetero_layer.get_declared_schema(inputs)
            self.built = True
            if not self.trainable:
                self.network.trainable = False
        self._state.schema.needs_pairs = "pair" in targets.get_levels(self.level)
        # Wrapped on the instance, so that an overridden `call` is covered too.
        object.__setattr__(self, "call", wrap_method(self.call, self._call_on_batch))

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the node features that the model was trained on."""
        return self._state.schema.names.get("feature_names")

    @property
    def edge_feature_names(self) -> tuple[str, ...] | None:
        """The names of the edge features that the model was trained on."""
        return self._state.schema.names.get("edge_feature_names")

    @property
    def edge_type_names(self) -> tuple[str, ...] | None:
        """The names of the edge types that the model was trained on."""
        return self._state.schema.names.get("edge_type_names")

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The names of the classes that the model was trained on."""
        return self._state.schema.names.get("class_names")

    @property
    def read_options(self) -> dict[str, Any]:
        """The options with which the training data was read, which `like=` repeats."""
        return dict(self._state.schema.read_options)

    @property
    def layers(self) -> list[keras.Layer]:
        """The model's top-level layers."""
        return list(super().layers if self.network is None else self.network.layers)

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """Print a table of the layers, as `keras.Model.summary` does."""
        print_summary = super().summary if self.network is None else self.network.summary
        print_summary(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the model on a plain dict of tensors."""
        if args and isinstance(args[0], Graph | HeteroGraph | GraphDataset):
            raise TypeError("A model is called on a dict of tensors. Pass graphs to `predict`.")
        graph, schema = args[0] if args else None, self._state.schema
        schema.sets = schema.sets or hetero_layer.get_declared_schema(graph)
        counts = cardinalities.get_declared(graph)
        with cardinalities.set_defaults(counts), hetero_layer.set_default_schema(schema.sets):
            return super().__call__(*args, **kwargs)

    def call(self, graph: GraphDict, training: bool | None = None) -> Any:
        """Return the outputs for a dict of tensors, with a row per node, pair or graph."""
        if self.network is None:
            raise NotImplementedError("Pass `inputs` and `outputs`, or override `call`.")
        graph = dict(graph)
        for name in self._state.schema.topology.node_sets:
            key, nodes = join_key(name, "graph_sizes"), join_key(name, "nodes")
            if key in self.network.input and key not in graph:
                graph[key] = keras.ops.full((1,), keras.ops.shape(graph[nodes])[0])
        if "pairs" in self.network.input and "pairs" not in graph:
            graph["pairs"] = keras.ops.zeros((0, 2), "int32")
        return self.network(graph, training=training)

    def _call_on_batch(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        name = None if args else next(key for key in kwargs if key != "training")
        graph, args = (args[0], args[1:]) if name is None else (kwargs.pop(name), args)

        def call_in_context(x: GraphDict, is_shard: bool = False) -> Any:
            with context.open_batch(x) as active:
                if is_shard:
                    active.sum_over_shards = distribution.sum_over_shards
                with layer_patches.mask_stock_layers(self, active, self._state.lock):
                    fields = self._state.schema.select_fields(active.fields)
                    if active.batch and active.batch.node_masks and active.batch.is_sample:
                        active.remaining_hops = self._count_remaining_hops()
                    if not (active.batch and active.batch.hops and self._can_trim_hops()):
                        return call(fields, *args, **kwargs)
                    hop_count = receptive_field.check_hops(self, active.batch.hops)
                    trimmer = HopTrimmer(active, fields, hop_count)
                    outputs = self._call_trimmed(trimmer, fields, *args, **kwargs)
                    return keras.tree.map_structure(trimmer.restore_rows, outputs)

        if _RUNNING_MODEL.get() is not self or not codec.is_padded(graph):
            codec.check_is_plain(graph)
            if context.get_context() is not None:  # nested in another `GraphModel`
                return call(self._state.schema.select_fields(graph), *args, **kwargs)
        if codec.is_sharded(graph):
            return distribution.call_sharded(self, lambda x: call_in_context(x, True), graph)
        return call_in_context(graph)

    def _count_remaining_hops(self) -> dict[int, int]:
        """Return `BatchContext.remaining_hops`, which is empty if all rows must be computed."""
        if self.network is None or not self._has_builtin_call():
            return {}
        return receptive_field.count_remaining_hops(self.network)

    def _can_trim_hops(self) -> bool:
        """Return whether `_call_trimmed` gives the same outputs for the targets as `call`."""
        if self.network is None or not self._has_builtin_call():
            return False
        return all(map(receptive_field.is_trimmable, self.network.operations))

    def _call_trimmed(
        self, trimmer: HopTrimmer, graph: GraphDict, training: bool | None = None
    ) -> Any:
        """Run the model on a sample, passing each operation through `trimmer`."""
        outputs = keras_compat.run_operations(self.network, dict(graph), trimmer)
        return outputs[0] if isinstance(outputs, list | tuple) else outputs

    @contextlib.contextmanager
    def _enter_loop(self, exclusive: bool = True) -> Iterator[None]:
        """Accept padded batches within the context and, if `exclusive`, block other threads."""
        with self._state.lock if exclusive else contextlib.nullcontext():
            token = _RUNNING_MODEL.set(self)
            try:
                keras_compat.sync_state(self)  # a callback may call from within another loop
                yield
            finally:
                _RUNNING_MODEL.reset(token)
                keras_compat.sync_state(self)

    def _has_builtin_call(self) -> bool:
        return is_library_method(type(self).call)

    def _infer_output_kinds(self) -> dict[str, scorer_spec.OutputKind]:
        if self.network is None or not self._has_builtin_call():
            return {}
        return scorer_spec.infer_output_kinds(self.network)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, including those of a subclass."""
        arguments = self._state.arguments | layer_config.get_keras_arguments(self)
        if self.network is not None and "outputs" in arguments:
            del arguments["inputs"], arguments["outputs"]
            arguments |= {"network": self.network, "counts": self._state.schema.counts}
            arguments |= self._get_set_config()
        return layer_config.serialize(arguments)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        """Create a model from the result of `get_config`."""
        arguments = layer_config.deserialize(config, custom_objects)
        if "network" in arguments and "counts" in arguments:
            network = arguments.pop("network")
            sets = SetSchema.from_json(arguments.pop("sets", None))
            declare_metadata(network.input, arguments.pop("counts"), sets)
            arguments |= {"inputs": network.input, "outputs": network.output}
        return cls(**arguments)

    def get_build_config(self) -> dict[str, Any] | None:
        """Return the row shapes and the cardinalities that the model was built for."""
        schema = self._get_schema()
        config = {"shapes": schema.shapes, "counts": schema.counts} | self._get_set_config()
        return config if schema.shapes else None

    def _get_set_config(self) -> dict[str, Any]:
        sets = self._state.schema.sets  # as text, since Keras reserves some keys of dicts
        return {} if sets is None else {"sets": json.dumps(sets)}

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Build the model from the result of `get_build_config`."""
        self._state.schema.sets = SetSchema.from_json(config.get("sets"))
        with cardinalities.set_defaults(config.get("counts", {})):
            padding_probe.trace_model(self, padding_probe.make_specs(config["shapes"]))

    def save_own_variables(self, store: Any) -> None:
        """Write the model's own weights, and the names of its features and classes."""
        super().save_own_variables(store)
        record.write_record(self._state.schema, store)

    def load_own_variables(self, store: Any) -> None:
        """Read the entries that `save_own_variables` wrote."""
        super().load_own_variables(record.read_record(self._state.schema, store))

    def quantize(self, *args: Any, **kwargs: Any) -> None:
        """Raise: graph layers are not quantized, and a quantized head would not load again."""
        raise ValueError(
            "A `GraphModel` does not support `quantize`, and is left unchanged. To save memory, "
            'build it under the dtype policy "mixed_bfloat16".'
        )

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
    ) -> None:
        """Write a SavedModel or an ONNX model for graphs of any size.

        It works from every backend, and needs TensorFlow installed.

        Args:
            filepath: A local directory, or a file for ONNX. An earlier export is replaced only if
                this one succeeds.
            format: `"tf_saved_model"`, or `"onnx"`, which needs the extra `onnx`.
            verbose: Whether to print the inputs that it takes; by default it does.

        Example:
            >>> model = ks.GNN(1, units=4, depth=1)
            >>> _ = model.predict(ks.Graph(np.eye(3), [0, 1], [1, 2]), verbose=0)
            >>> model.export("served", verbose=False)  # doctest: +SKIP
        """
        checks.validate_choice("format", format, export.FORMATS)
        if "://" in os.fspath(filepath):
            raise ValueError(f"`filepath` must be a local path. Received: {filepath}.")
        inputs = export.export_model(self, Path(filepath), format)
        if verbose is None or verbose:
            print(f"Saved {filepath}. It takes a dict of {', '.join(inputs)}.")


def wrap_method(method: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Return `wrapper(method, ...)`, with the signature of `method`, which Keras reads."""

    @functools.wraps(method)
    def call_wrapper(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    return call_wrapper
