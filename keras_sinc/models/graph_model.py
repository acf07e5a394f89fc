"""A Keras model whose `fit`, `evaluate` and `predict` take graphs."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

import keras

from keras_sinc.backend import backend
from keras_sinc.batch import codec
from keras_sinc.batch.types import BatchLabels, EncodedBatch, Tensor
from keras_sinc.data import GraphLoader, NeighborLoader
from keras_sinc.data.shape_cache import ShapeCache
from keras_sinc.graph import GraphDataset, targets
from keras_sinc.inference import predictions
from keras_sinc.layers import GraphLayer, TimeEncoding, cardinalities
from keras_sinc.layers.config import deserialize, serialize
from keras_sinc.layers.graph_layer import register
from keras_sinc.losses import RankingLoss, compute_margins
from keras_sinc.models.analysis import AnalysisModel
from keras_sinc.models.base import wrap_method
from keras_sinc.training import data_adapter, distribution, keras_compat, multi_step
from keras_sinc.training.data_adapter import DataAdapter
from keras_sinc.training.interrupts import defer_interrupt
from keras_sinc.training.objective import Objective
from keras_sinc.training.training_data import TrainingData
from keras_sinc.validation import leakage, loss_compatibility, receptive_field
from keras_sinc.validation.model_validator import ModelValidator

Mode = Literal["fit", "evaluate", "predict"]


@register
class GraphModel(AnalysisModel):
    """A `keras.Model` that trains on graphs, and excludes padding from every result.

    Build it from a `GraphInput` and outputs, or subclass it and write `call(self, graph)`.
    `fit`, `evaluate` and `predict` take a `Graph`, a list of them, a `GraphDataset`, a loader or
    a `tf.data.Dataset`, also one of `GraphTensor`s. Labels come from the graphs, and `batch_size`
    counts graphs.

    Args:
        inputs: The dict that `GraphInput` returned.
        outputs: A tensor, or a dict of tensors whose keys are those of the labels.
        level: The level of the output's rows: `"node"`, `"pair"` or `"graph"`, or a dict of those.
        **kwargs: The arguments of `keras.Model`.

    Example:
        >>> inputs = ks.GraphInput(3)
        >>> h = ks.layers.SINCConv(4)(inputs["nodes"], inputs)
        >>> model = ks.GraphModel(inputs, ks.layers.Readout("mean")(h, inputs), level="graph")
        >>> model.predict(ks.Graph(np.eye(3), [0, 1], [1, 2]), verbose=0).shape
        (1, 4)
    """

    def __init__(
        self, inputs: Any = None, outputs: Any = None, *, level: targets.LevelSpec, **kwargs: Any
    ) -> None:
        super().__init__(inputs, outputs, level=level, **kwargs)
        self._compiled: Objective | None = None
        self._validator, self._shape_cache = ModelValidator(self), ShapeCache()
        # Wrapped on the instance, so that the terms that a subclass adds are reported too.
        object.__setattr__(self, "compute_loss", wrap_method(self.compute_loss, self._track_loss))

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Configure training, as `keras.Model.compile` does.

        For several outputs, `loss`, `loss_weights` and the metrics may be dicts by output name.

        Args:
            optimizer: An optimizer, or its name.
            loss: A loss, its name, or a function that returns a value per row.
            loss_weights: The factor of each output's loss in the total.
            metrics: Metrics that ignore the targets' weights. `"accuracy"` and `"auc"` adapt to
                the labels and to logits.
            weighted_metrics: Metrics that apply the targets' weights.
            run_eagerly: Whether to run steps without compiling them.
            steps_per_execution: The number of batches per compiled call.
            jit_compile: Whether to use XLA. `"auto"` enables it on JAX and TensorFlow.
            auto_scale_loss: Whether to apply loss scaling under `"mixed_float16"`.

        Example:
            >>> model = ks.GNN(1, units=4, depth=1)
            >>> model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True),
            ...               metrics=["accuracy"])
        """
        is_ranking = any(isinstance(x, RankingLoss) for x in keras.tree.flatten(loss))
        if is_ranking and not (self.level == "pair" and isinstance(loss, RankingLoss)):
            raise ValueError('`RankingLoss` must be the only loss of a model with `level="pair"`.')
        arguments = {"optimizer": keras.optimizers.get(optimizer), "run_eagerly": run_eagerly}
        arguments |= {"steps_per_execution": steps_per_execution}
        arguments |= {"auto_scale_loss": auto_scale_loss}
        jit = jit_compile if run_eagerly else keras_compat.resolve_jit_compile(self, jit_compile)
        super().compile(**arguments, jit_compile=jit)
        object.__setattr__(self, "loss", loss)
        arguments |= {"loss": loss, "loss_weights": loss_weights, "metrics": metrics}
        arguments |= {"weighted_metrics": weighted_metrics, "jit_compile": jit_compile}
        self._compiled = Objective(arguments)

    @property
    def _objective(self) -> Objective:
        if self._compiled is None:
            raise ValueError("You must call `compile()` before `fit` or `evaluate`.")
        return self._compiled

    @property
    def metrics(self) -> list[keras.Metric]:
        """The loss tracker, the compiled metrics and the layers' metrics."""
        metrics: list[keras.Metric] = super().metrics  # Keras lists its own loss tracker first
        return metrics if self._compiled is None else self._compiled.metrics + metrics[1:]

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """Return the loss over the rows whose label is not NaN, plus the layers' losses."""
        if isinstance(self.loss, RankingLoss):
            y, y_pred = compute_margins(codec.get_pair_queries(x), y, y_pred)
        rows = self._trim_to_targets(x, y, y_pred, sample_weight)
        return self._objective.compute_loss(*rows, self.losses, training)

    def _trim_to_targets(self, x: Any, y: Any, y_pred: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Return only the leading rows of a sample of nodes, which hold all of its targets."""
        hops = codec.decode_hops(x or {})
        if self.level != "node" or not hops or codec.is_sharded(x):
            return y, y_pred, weights
        count = keras.ops.shape(hops[0].node_mask)[0]
        trimmed: tuple[Any, Any, Any] = keras.tree.map_structure(
            lambda rows: None if rows is None else rows[:count], (y, y_pred, weights)
        )
        return trimmed

    def _track_loss(self, compute_loss: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        total = compute_loss(*args, **kwargs)
        self._objective.track_loss(total)
        return total

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """Update the metrics with the rows whose label is not NaN, and return their values."""
        self._objective.update_metrics(*self._trim_to_targets(x, y, y_pred, sample_weight))
        return self.get_metrics_result()

    def fit(
        self,
        x: Any = None,
        y: None = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        """Train the model, as `keras.Model.fit` does, with the labels taken from the graphs.

        Args:
            x: A `Graph`, a list of them, a `GraphDataset`, a loader or a `tf.data.Dataset`.
            y: Must be `None`.
            batch_size: Graphs per batch; 32 by default.
            epochs: The index of the last epoch.
            verbose: As in Keras.
            callbacks: As in Keras.
            validation_split: The fraction to hold out, of the graphs or of a single graph's
                targets. The split is stratified by label, and identical at every call.
            validation_data: Like `x`. Its targets must be disjoint from those of `x`.
            shuffle: Whether to shuffle graphs. A loader or a `tf.data.Dataset` keeps its setting.
            class_weight: A dict from class to a factor for the weights, in training only.
            sample_weight: Weights of shape `(targets,)`.
            initial_epoch: The epoch at which to resume.
            steps_per_epoch: Batches per epoch; by default, all.
            validation_steps: Batches per validation; by default, all.
            validation_batch_size: By default, `batch_size`.
            validation_freq: As in Keras.

        Returns:
            A `keras.callbacks.History`.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_labels=[0, 1, 1])
            >>> model = ks.GNN(1, units=4, depth=1)
            >>> model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
            >>> len(model.fit(graph, epochs=2, verbose=0).history["loss"])
            2
        """
        validation, val_weight = None, None
        if validation_split and validation_data is None:
            parts = data_adapter.split_validation_data(
                self._add_model_fields(x), self.level, validation_split, sample_weight
            )
            (x, sample_weight), (validation_data, val_weight) = parts
        # Only JAX detaches the weights from the model, so only there must other threads wait.
        with self._enter_loop(exclusive=backend.is_stateless):
            train = self._adapt_data("fit", x, y, batch_size, sample_weight, shuffle)
            if validation_data is not None:
                size = validation_batch_size or batch_size
                validation = self._adapt_data("evaluate", validation_data, None, size, val_weight)
                leakage.check_disjoint(train, validation, self)
                leakage.check_same_names(train, validation)
            step_count = steps_per_epoch and steps_per_epoch * max(epochs - initial_epoch, 1)
            data = train.data
            is_full_epoch = steps_per_epoch is None and self.steps_per_execution == 1
            if is_full_epoch and data_adapter.is_tf_dataset(data) and data.cardinality() > 0:
                # One iterator for all epochs: creating one can take longer than an epoch.
                data, steps_per_epoch = data.repeat(), int(data.cardinality())
            shuffle = shuffle and train.graphs is None and isinstance(data, keras.utils.PyDataset)
            with data_adapter.reraise_stream_errors(train, validation), ExitStack() as stack:
                self._prepare_training(TrainingData(train, step_count), class_weight)
                if steps_per_epoch is None:
                    data = stack.enter_context(multi_step.dispatch_in_groups(self, data, callbacks))
                return super().fit(
                    data,
                    epochs=epochs,
                    verbose=verbose,
                    callbacks=distribution.add_host_synchronizer(callbacks),
                    validation_data=validation and validation.data,
                    shuffle=shuffle,
                    initial_epoch=initial_epoch,
                    steps_per_epoch=steps_per_epoch,
                    validation_steps=validation_steps,
                    validation_freq=validation_freq,
                )

    def evaluate(
        self,
        x: Any = None,
        y: None = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Compute the loss and the metrics, which do not depend on `batch_size`.

        Args:
            x: A `Graph`, a list of them, a `GraphDataset`, a loader or a `tf.data.Dataset`.
            y: Must be `None`.
            batch_size: Graphs per batch; 32 by default.
            verbose: As in Keras.
            sample_weight: Weights of shape `(targets,)`.
            steps: The number of batches; by default, all.
            callbacks: As in Keras.
            return_dict: Whether to return the results by name.
            **kwargs: Passed to `keras.Model.evaluate`.

        Returns:
            The loss, or a list or a dict of the loss and the metrics.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_labels=[0, 1, 1])
            >>> model = ks.GNN(1, units=4, depth=1)
            >>> model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
            >>> list(model.evaluate(graph, verbose=0, return_dict=True))
            ['loss']
        """
        kwargs |= {"steps": steps, "callbacks": callbacks, "return_dict": return_dict}
        with self._enter_loop():
            if keras_compat.is_fit_validating(kwargs):
                return super().evaluate(x, verbose=verbose, **kwargs)
            adapter = self._adapt_data("evaluate", x, y, batch_size, sample_weight)
            with data_adapter.reraise_stream_errors(adapter):
                return super().evaluate(adapter.data, verbose=verbose, **kwargs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """Compute the outputs for the targets.

        Args:
            x: A `Graph`, a list of them, a `GraphDataset`, a loader or a `tf.data.Dataset`.
            batch_size: Graphs per batch; 32 by default.
            verbose: As in Keras.
            steps: The number of batches; by default, all.
            callbacks: As in Keras.

        Returns:
            An array of shape `(targets, ...)`, or a dict of them, in the order of the graphs and
            of their targets.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_labels=[0, 1, 1])
            >>> model = ks.GNN(1, units=4, depth=1)
            >>> model.predict(graph.with_targets([2, 0]), verbose=0).shape
            (2, 1)
        """
        with self._enter_loop():
            adapter = self._adapt_data("predict", x, None, batch_size, None)
            with data_adapter.reraise_stream_errors(adapter):
                results = super().predict(adapter.data, None, verbose, steps, callbacks)
        return predictions.order_by_target(results, self.level, adapter.graphs)

    def predict_step(self, *args: Any) -> Any:
        """Return a batch's outputs, with the ids by which `predict` filters and orders them."""
        x, _, _ = keras.utils.unpack_x_y_sample_weight(args[-1])
        attach_ids: Callable[..., Any] = predictions.attach_ids
        if codec.is_sharded(x):
            attach_ids = functools.partial(distribution.map_shards, attach_ids, replicate=True)
        return keras_compat.map_predictions(lambda y: attach_ids(y, x), super().predict_step(*args))

    def train_on_batch(
        self,
        x: EncodedBatch,
        y: BatchLabels = None,
        sample_weight: BatchLabels = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Run one training step on one batch from a `GraphLoader`."""
        with self._enter_loop():
            adapter = self._adapt_batch("fit", x, y, sample_weight)
            self._prepare_training(TrainingData(adapter), class_weight)
            return super().train_on_batch(*adapter.data, return_dict=return_dict)

    def test_on_batch(
        self, x: EncodedBatch, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Return the loss and the metrics of one batch from a `GraphLoader`."""
        with self._enter_loop():
            adapter = self._adapt_batch("evaluate", x, y, sample_weight)
            return super().test_on_batch(*adapter.data, return_dict=return_dict)

    def predict_on_batch(self, x: EncodedBatch) -> Any:
        """Return one row per target in the `x` of one batch from a `GraphLoader`."""
        with self._enter_loop():
            self._adapt_batch("predict", x, None, None)
            return predictions.order_by_target(super().predict_on_batch(x), self.level, None)

    def _adapt_data(
        self, mode: Mode, x: Any, y: None, size: int | None, weights: Any, shuffle: bool = False
    ) -> DataAdapter:
        """Return a validated adapter for `x`, with `size` graphs per batch unless it is batched."""
        if y is not None:
            raise ValueError("Omit `y`: labels go in the graphs. Pass `batch_size` by keyword.")
        x, is_sharded = self._add_model_fields(x), distribution.count_devices(self) > 1
        level, fields = None if mode == "predict" else self.level, self._get_fields()
        size = data_adapter.DEFAULT_BATCH_SIZE if size is None else size
        if data_adapter.is_graphs(x):
            x = GraphLoader(
                x, size, shuffle=shuffle, level=level or {}, sample_weight=weights, fields=fields
            )
            if mode == "predict" and backend.uses_xla and not is_sharded:
                self._shape_cache.reuse_shape(x, fields)
        elif weights is not None:
            raise ValueError("`sample_weight` needs graphs, not batches. Pass it to the loader.")
        adapter = data_adapter.adapt_stream(x, level, fields, size, like=self)
        adapter = adapter or data_adapter.adapt_batches(x, level, training=mode == "fit")
        if adapter.stream is not None:
            adapter.stream.check_batch = functools.partial(self._check_streamed_batch, mode)
        if is_sharded:
            adapter = adapter._replace(data=distribution.shard_loader(adapter.loader))
        self._validate_data(adapter, mode, is_sharded)
        return adapter

    def _adapt_batch(self, mode: Mode, x: EncodedBatch, y: Any, weights: Any) -> DataAdapter:
        if distribution.count_devices(self) > 1:
            distribution.shard_loader(None)  # raises: a single batch cannot be sharded
        adapter = data_adapter.adapt_single_batch(x, y, weights)
        self._validate_data(adapter, mode)
        return adapter

    def _validate_data(self, adapter: DataAdapter, mode: Mode, is_sharded: bool = False) -> None:
        """Build the model and its objective if needed, and reject incompatible data."""
        graphs, labelled = adapter.known_graphs, mode != "predict"
        if isinstance(adapter.loader, NeighborLoader):
            leakage.check_samples(adapter.loader, self.level)
        if (fanouts := getattr(adapter.loader, "fanouts", None)) is not None:
            receptive_field.check_hops(self, fanouts)
        if graphs is not None:
            self._state.schema.match_sets(graphs, targets.get_levels(self.level))
            leakage.check_graphs(graphs, self.level, labelled)
            leakage.check_times(adapter, self.level)
            self._state.schema.check_names(graphs, labelled)
        counts = {} if self.built else cardinalities.count_values(graphs)
        with cardinalities.set_defaults(counts), defer_interrupt():
            shapes = self._validator.infer_output_shapes(adapter.first_x)
        self._get_schema().check_values(adapter.first_x if graphs is None else graphs.fields)
        if labelled:
            objective, is_complete = self._objective, adapter.graphs is not None
            names = None if graphs is None else targets.get_class_names(graphs, self.level)
            with defer_interrupt():
                objective.build(shapes, self._infer_output_kinds())
                loss_compatibility.check_objective(objective, adapter.labels, is_complete, names)
                objective.collect_metrics()
        elif not self.compiled and (jit := keras_compat.resolve_jit_compile(self)) != "auto":
            self.jit_compile = jit
        self._validator.check_call(adapter.first_x, mode == "fit", is_sharded)
        if mode == "evaluate":  # `_prepare_training` does this once the optimizer is built
            self._validator.check_hooks(adapter, training=False, is_sharded=is_sharded)

    def _check_streamed_batch(self, mode: Mode, graphs: GraphDataset, labels: BatchLabels) -> None:
        self._state.schema.check_values(graphs.fields)
        if mode != "predict":
            loss_compatibility.check_objective(self._objective, labels)

    def _prepare_training(self, data: TrainingData, class_weight: Any) -> None:
        class_weight = loss_compatibility.validate_class_weight(self._objective, class_weight)
        if class_weight != self._objective.class_weight:
            self._objective.class_weight = class_weight
            self.train_function = None  # the weights are constants in the compiled step
        if self.optimizer is not None and not self.optimizer.built:
            with defer_interrupt():  # built here, since TensorFlow would otherwise trace twice
                self.optimizer.build(self.trainable_variables)
        is_sharded = distribution.count_devices(self) > 1
        self._validator.check_hooks(data.adapter, training=True, is_sharded=is_sharded)
        self._adapt_layers(data)
        if data.adapter.known_graphs is not None:
            self._state.schema.record_names(data.adapter.known_graphs)

    def _adapt_layers(self, data: TrainingData) -> None:
        """Compute the statistics of the training data that the layers still lack."""
        for layer in keras_compat.flatten_layers(self):
            if layer.trainable and isinstance(layer, GraphLayer):
                layer.adapt_to_degrees(data.get_degrees)
            if isinstance(layer, TimeEncoding) and not layer.span.numpy():
                layer.span.assign(data.measure_time_span())

    def get_compile_config(self) -> dict[str, Any]:
        """Return the arguments of `compile`, in a form that any backend can load."""
        config = serialize(self._compiled.arguments if self._compiled else {})
        return dict(keras_compat.make_config_portable(config))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compile the model from the result of `get_compile_config`."""
        self.compile(**deserialize(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)
