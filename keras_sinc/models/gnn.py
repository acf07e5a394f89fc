"""A configurable residual graph neural network."""

import functools
from typing import Any, Literal, Self, cast

import keras
import numpy as np

from keras_sinc import ops
from keras_sinc.backend.tracing import trace_function
from keras_sinc.batch.types import NODE_FIELDS, GraphDict, Tensor, list_model_keys, select_prefix
from keras_sinc.data.column_statistics import compute_label_scaling
from keras_sinc.graph import GraphDataset, as_dataset, checks
from keras_sinc.graph.fields import LEVELS, Array, Level, join_key, split_key
from keras_sinc.graph.pair_history import COLUMNS as HISTORY_COLUMNS
from keras_sinc.graph.pair_history import add_pair_history
from keras_sinc.graph.vocabulary import NodeVocabulary
from keras_sinc.inference import layerwise
from keras_sinc.layers import GraphNorm, PairScore, Readout, TimeEncoding, cardinalities
from keras_sinc.layers.base import Activation, clone_conv
from keras_sinc.layers.batch_norm import MaskedBatchNormalization
from keras_sinc.layers.config import serialize
from keras_sinc.layers.dropout import HashedDropout
from keras_sinc.layers.graph_layer import Shape, register
from keras_sinc.layers.hop_trimming import HopTrimmer
from keras_sinc.layers.registry import CONVS, SUMMING_CONVS
from keras_sinc.layers.scalers import LabelScaler, Standardize
from keras_sinc.models.blocks import Block
from keras_sinc.models.graph_model import GraphModel
from keras_sinc.models.hetero_body import HeteroBody
from keras_sinc.models.history_encoder import HistoryEncoder
from keras_sinc.models.node_defaults import NodeSettings, SettingsStore, select_settings
from keras_sinc.models.output_shapes import annotate_output_shapes
from keras_sinc.training import keras_compat, scorer_spec
from keras_sinc.training.data_adapter import is_graphs
from keras_sinc.training.schema import LABEL_OPTIONS, PREBUILT_BATCH_MESSAGE
from keras_sinc.training.training_data import FEATURE_FIELDS, TrainingData
from keras_sinc.validation import hook_probe, padding_probe
from keras_sinc.validation.receptive_field import is_trimmable

_NORMS: dict[str, Any] = {
    "batch": functools.partial(MaskedBatchNormalization, momentum=0.9, epsilon=1e-5),
    "layer": functools.partial(keras.layers.LayerNormalization, epsilon=1e-5),
    "graph": GraphNorm,
}
_CORE_FIELDS = ("nodes", "senders", "receivers", "graph_sizes")
# Output activations whose range is invariant under a positive factor.
_UNBOUNDED = tuple(map(keras.activations.get, ("linear", "relu", "softplus", "exponential")))


@register
class GNN(GraphModel):
    """An encoder, residual blocks of graph convolutions, a readout and a head.

    It infers its input widths from the first graphs that it receives, and then reads the fields
    that those had. The first `fit` also measures the scale of the features and of any regression
    targets, which the model then normalises. Predictions, losses and metrics are in the labels'
    units. The output has the shape `(targets, num_outputs)`.

    For a `HeteroGraph`, it has an encoder per node set, and a convolution per edge set.

    Args:
        num_outputs: Outputs per node, pair or graph: the number of classes, or 1 for two classes.
        conv: `"sinc"`, `"sir"`, `"gcn"`, `"sage"`, `"gat"`, `"gatv2"`, `"gin"`, `"pna"`,
            `"egc-s"`, `"egc-m"`, `"mpnn"`, `"cheb"` or `"sinc-attention"`; or a layer, which each
            block clones from its config. By name, a context is the neighbours' mean.
        level: `"node"`, `"pair"` or `"graph"`.
        units: The hidden width. A `conv` layer's own `units` override it.
        depth: The number of blocks.
        activation: The output activation. Without one, the model returns logits.
        dropout: The fraction of each block's output to drop in training.
        input_dropout: The fraction of the node features to drop in training. `"auto"` drops some
            if node labels are few for the number of features.
        smoothing: From 0 to 1, how much each block's skip connection averages over the neighbours,
            as a GCN does. `"auto"` smooths if that helps a linear model of the training nodes'
            labels. The first `fit` decides both, and attributes of these names show the result.
        normalization: `"layer"` (the default for nodes and pairs), `"batch"` (for graphs), or
            `"graph"`: over each graph's nodes.
        readout: At graph level: `"sum"`, `"mean"`, `"max"` or `"attention"`.
        directed: At pair level: whether (u, v) may score differently from (v, u).
        num_node_categories: By default, inferred from the first graphs; 0 ignores them.
        num_edge_types: By default, inferred from the first graphs; 0 ignores them.
        encode_edges: Whether a convolution that reads no edge features, such as `"gcn"`, gets an
            additional term that does.
        scale_features: Whether to scale the node, edge and graph features.
        scale_labels: Whether to scale regression targets.
        node_embeddings: Whether each node of the first graphs gets a learned vector, which is
            matched by its id, or by its index if there are no `node_ids`. Other nodes share one.
        encode_times: Whether the messages of a graph with edge times see each edge's age.
        pair_history: At pair level: whether a score also uses the earlier edges between the two
            nodes, their shared neighbours and their degrees. It excludes `recommend`.
        freeze_body: Whether to train only the layers after the last block.
        **kwargs: The arguments of `keras.Model`.

    Example:
        >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_labels=[0, 1, 1])
        >>> model = ks.GNN(1, units=4, depth=1)
        >>> model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
        >>> history = model.fit(graph, verbose=0)
        >>> model.predict(graph, verbose=0).shape
        (3, 1)
    """

    def __init__(
        self,
        num_outputs: int,
        *,
        conv: str | keras.Layer = "sinc",
        level: Level = "node",
        units: int = 64,
        depth: int = 4,
        activation: Activation = None,
        dropout: float = 0.2,
        input_dropout: float | Literal["auto"] = "auto",
        smoothing: float | Literal["auto"] = "auto",
        normalization: str | None = None,
        readout: str = "mean",
        directed: bool = False,
        num_node_categories: int | None = None,
        num_edge_types: int | None = None,
        encode_edges: bool = True,
        scale_features: bool = True,
        scale_labels: bool = True,
        node_embeddings: bool = False,
        encode_times: bool = True,
        pair_history: bool = False,
        freeze_body: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(level=checks.validate_choice("level", level, LEVELS), **kwargs)
        policy = {"dtype": self.dtype_policy}
        if isinstance(conv, keras.Layer):
            units = getattr(conv, "units", units)
        else:
            checks.validate_choice("conv", conv, CONVS)
        checks.validate_count("units", units)
        checks.validate_count("num_outputs", num_outputs)
        checks.validate_rate("dropout", dropout)
        settings = {"input_dropout": input_dropout, "smoothing": smoothing}
        self._fixed_settings: Any = {k: v for k, v in settings.items() if v != "auto"}
        self.input_dropout, self.smoothing = NodeSettings(**self._fixed_settings)
        checks.validate_rate("input_dropout", self.input_dropout)
        if isinstance(self.smoothing, str) or not 0 <= self.smoothing <= 1:
            raise ValueError(f'`smoothing` must be "auto" or from 0 to 1. Received: {smoothing!r}.')
        for name, n in ("node_categories", num_node_categories), ("edge_types", num_edge_types):
            if n is not None:
                self._state.declared_counts[name] = checks.validate_count(f"num_{name}", n, 0)
        normalization = normalization or ("batch" if level == "graph" else "layer")
        self._pin_argument("normalization", normalization)
        make_norm = _NORMS[checks.validate_choice("normalization", normalization, _NORMS)]

        def make_block(name: str) -> Block:
            if isinstance(conv, keras.Layer):
                layer = clone_conv(conv, name="conv")
            elif conv in SUMMING_CONVS and self.compute_dtype == "float16":
                layer = CONVS[conv](units, name="conv", dtype="float32")  # a hub's sum overflows
            else:
                layer = CONVS[conv](units, name="conv", **policy)
            # A small initial gain keeps a deep network close to its encoder and head.
            gain = keras.initializers.Constant(0.1)
            norm = make_norm(gamma_initializer=gain, name="norm", **policy)
            return Block(layer, norm, dropout, self.smoothing, name=name, **policy)

        # Keras saves weights under the first attribute that refers to them, in alphabetical order.
        # These names all sort before `layers`, whose numbering a new layer would shift.
        self.feature_scaler: Any = Standardize(name="scaler")
        self.feature_dropout: Any = None
        self.auto_settings: Any = None
        if level == "node" and "auto" in settings.values():
            self.auto_settings = SettingsStore(self._apply_settings, name="settings")
        if self.input_dropout or (self.auto_settings and input_dropout == "auto"):
            # A `Dropout` creates its seed only for a positive rate.
            self.feature_dropout = HashedDropout(0.5, name="dropout", **policy)
            self.feature_dropout.rate = self.input_dropout
        self.edge_scaler: Any = None  # `build` creates these two if the graphs have their fields
        self.graph_scaler: Any = None
        self.age_encoder: Any = None
        self.hetero_body: Any = None  # replaces the scalers, the encoder and the blocks
        self.history_encoder: Any = None
        if pair_history and level != "pair":
            raise ValueError(f'`pair_history` needs `level="pair"`. Received: {level!r}.')
        self._reads_history, self.encode_times = pair_history, encode_times
        self.encoder: Any = keras.layers.Dense(units, name="encoder", **policy)
        depth = checks.validate_count("depth", depth, 0)
        self.blocks = [make_block(f"block_{i}") for i in range(depth)]
        self._hop_count = sum(block.hops for block in self.blocks)
        is_pooled = level == "graph"
        self.graph_readout = Readout(readout, name="readout", **policy) if is_pooled else None
        make_scorer: Any = functools.partial(PairScore, directed=directed)
        make_head = make_scorer if level == "pair" else keras.layers.Dense
        self.head = make_head(num_outputs, activation=activation, name="head", **policy)
        if num_outputs == 1 and self.head.activation is keras.activations.softmax:
            raise ValueError('A softmax of one output is always 1. Use `activation="sigmoid"`.')
        self.encode_edges, self.scale_features = encode_edges, scale_features
        is_scaled = scale_labels and self.head.activation in _UNBOUNDED
        self.label_scaler = LabelScaler(name="label_scaler") if is_scaled else None
        self._has_node_embeddings, self._is_freeze_pending = node_embeddings, freeze_body

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trainable":  # on TensorFlow, Keras skips an assignment of the current value
            object.__setattr__(self, name, value)
            self._is_freeze_pending = False
        else:
            super().__setattr__(name, value)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, with the current state of `freeze_body`."""
        config = super().get_config()
        if "freeze_body" in config and not self._is_freeze_pending:
            is_frozen = not any(layer.trainable for layer in self._get_body())
            config["freeze_body"] = is_frozen and self.trainable
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        """Create a model from `config`. Format 1 predates `encode_edges`, so it is off there."""
        defaults = {"encode_edges": False} if cls is GNN else {}
        return super().from_config(defaults | config, custom_objects)

    def with_head(
        self,
        num_outputs: int,
        *,
        level: Level | None = None,
        freeze: bool = False,
        **kwargs: Any,
    ) -> "GNN":
        """Return a model with a copy of this one's body and a new head, for fine-tuning.

        It reads the same features, also under `like=`, and its first `fit` sets its classes.

        Args:
            num_outputs: The new head's outputs.
            level: The new head's level; by default, this model's.
            freeze: Whether to train only the head. `model.trainable = True` undoes it.
            **kwargs: Other arguments of `GNN` that leave the body's weights unchanged, such as
                `activation`, `readout` or `dropout`. By default, the head has no activation.

        Returns:
            An uncompiled `GNN`. This model is unchanged.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2])
            >>> model = ks.GNN(1, units=4, depth=1)
            >>> _ = model.predict(graph, verbose=0)
            >>> model.with_head(5, level="graph").predict(graph, verbose=0).shape
            (1, 5)
        """
        if type(self) is not GNN or not (build_config := self.get_build_config()):
            raise ValueError("`with_head` needs a trained `GNN`, not a subclass or an unbuilt one.")
        if self.hetero_body is not None and level not in (None, self.level):
            raise ValueError(
                f"A heterogeneous body keeps `level={self.level!r}`. Received: {level!r}."
            )
        arguments: dict[str, Any] = {
            "num_outputs": num_outputs,
            "level": level or self.level,
            "activation": None,
        }
        arguments |= {"input_dropout": self.input_dropout, "smoothing": self.smoothing}
        arguments |= {"freeze_body": freeze, "trainable": True, "name": None} | kwargs
        if arguments["level"] != "pair":
            arguments["pair_history"] = False
        model = GNN.from_config(self.get_config() | serialize(arguments))
        shapes = {name: shape for name, shape in build_config["shapes"].items() if name != "pairs"}
        shapes |= {"graph_sizes": []} | ({"pairs": [2]} if model.level == "pair" else {})
        shapes |= {"pair_history": [len(HISTORY_COLUMNS)]} if model._reads_history else {}
        model.build_from_config(build_config | {"shapes": shapes})
        for source, target in zip(self._get_body(), model._get_body(), strict=True):
            target.set_weights(source.get_weights())
        schema, source_schema = model._state.schema, self._state.schema
        schema.names = {k: v for k, v in source_schema.names.items() if k != "class_names"}
        options, schema.vocabulary = source_schema.read_options, source_schema.vocabulary
        schema.read_options = {k: v for k, v in options.items() if k not in LABEL_OPTIONS}
        return model

    def set_weights(self, weights: Any) -> None:
        """Set all weights, which include the results of `"auto"` arguments."""
        super().set_weights(weights)
        self._apply_settings()

    def _apply_settings(self) -> None:
        """Copy the stored settings to the layers, as constants, so that a 0 costs nothing."""
        if self.auto_settings is None or not self.auto_settings.built:
            return
        stored = self.auto_settings.get_settings() or NodeSettings()
        settings = stored._replace(**self._fixed_settings)
        if settings != (self.input_dropout, self.smoothing):
            self.input_dropout, self.smoothing = settings
            self._configure_layers()
            self.train_function = self.test_function = self.predict_function = None
            self._state.activation_functions.clear()

    def _configure_layers(self) -> None:
        for block in (self.hetero_body or self).blocks:
            block.smoothing = self.smoothing
        if self.feature_dropout is not None:
            self.feature_dropout.rate = self.input_dropout
        if self.hetero_body is not None:
            is_selected = "input_dropout" not in self._fixed_settings
            self.hetero_body.set_input_dropout(self.input_dropout, is_selected)

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """Print a table of the layers, whose output shapes name their rows, as in `(nodes, 64)`."""
        if self.built and self._has_builtin_call() and self.hetero_body is None:
            annotate_output_shapes(self)
        super().summary(*args, **kwargs)

    def _get_body(self) -> list[keras.Layer]:
        """Return the layers up to the last block's output, and the scaler of graph features."""
        scalers = self.feature_scaler, self.edge_scaler, self.graph_scaler
        embeddings = (getattr(self, f"{name}_embedding", None) for name in ("category", "id"))
        layers = (*scalers, self.age_encoder, self.encoder, *embeddings, *self.blocks)
        layers += (self.hetero_body,)
        return [layer for layer in layers if layer is not None]

    def _pin_argument(self, argument: str, value: Any) -> None:
        """Save `value` in the config, so that later defaults or data cannot change it."""
        if argument in self._state.arguments:
            self._state.arguments[argument] = value

    def _get_conv_fields(self) -> tuple[str, ...]:
        return self.blocks[0].reads if self.blocks else ()

    def _get_fields(self) -> tuple[str, ...]:
        if self._state.schema.reads is not None:
            return super()._get_fields()
        edge_fields = self._get_conv_fields()
        if "edges" in edge_fields or (self.encode_edges and self.hops):
            edge_fields = ("edges", "edge_types")  # one-hot, if the layer reads no types
            edge_fields += ("edge_ages",) * self.encode_times
        optional = ("node_categories", "graph_features", "edge_weights", *edge_fields)
        optional += ("embedding_rows",) * self._has_node_embeddings
        ignored = [name for name, count in self._state.declared_counts.items() if not count]
        pairs = ("pairs",) * (self.level == "pair") + ("pair_history",) * self._reads_history
        return (*_CORE_FIELDS, *pairs, *(name for name in optional if name not in ignored))

    def build(self, graph_shape: dict[str, Shape]) -> None:
        """Create the weights, given a dict with the shape of each field."""
        schema, units, policy = self._state.schema, self.encoder.units, {"dtype": self.dtype_policy}
        keys = [join_key(name, "nodes") for name in schema.topology.node_sets]
        if not isinstance(graph_shape, dict) or any(len(graph_shape.get(k, ())) != 2 for k in keys):
            raise ValueError(f"`graph` must be a dict with `{keys[0]}` of shape (nodes, features).")
        read = self._get_fields()
        shapes = {
            k: s
            for k in list_model_keys(graph_shape)
            if split_key(k)[1] in read and (s := graph_shape[k])
        }
        fields = {split_key(key)[1] for key in shapes}
        if "edge_weights" in fields and self.blocks:  # reject them before creating any weight
            edges = padding_probe.make_specs({"senders": (), "receivers": (), "edge_weights": ()})
            trace_function(clone_conv(self.blocks[0].conv), keras.KerasTensor((2, units)), edges)
        if self._has_node_embeddings and "embedding_rows" not in fields:
            raise ValueError(PREBUILT_BATCH_MESSAGE)
        output_sets, declared = self._get_output_sets(), self._state.declared_counts
        names = [name for name in cardinalities.FIELDS if name in fields]
        counts = {name: cardinalities.resolve_count(name, declared.get(name)) for name in names}
        for name, count in counts.items():
            self._pin_argument(f"num_{name}", count)
        reads = [*(() if schema.sets else _CORE_FIELDS), *shapes, *["pairs"] * schema.needs_pairs]
        reads += ["pair_history"] * self._reads_history
        schema.counts, schema.reads = counts, tuple(dict.fromkeys(reads))

        # Saved optimizers list their variables in the order in which these layers are created.
        if schema.sets is None:
            self._build_body(shapes, counts)
        else:
            self.hetero_body = HeteroBody(
                self.blocks, schema.sets, output_sets, units, name="body", **policy
            )
            self.hetero_body.build(shapes)
            unused = [self.feature_scaler, self.feature_dropout, self.encoder, *self.blocks]
            keras_compat.untrack_layers(self, list(filter(None, unused)))
            self.feature_scaler, self.feature_dropout, self.encoder = None, None, None
            self.blocks = []
            self._configure_layers()
        if "embedding_rows" in counts:
            # A product of two vectors that are zero would have no gradient.
            values = keras.initializers.RandomNormal(0, 0.1) if self.level == "pair" else "zeros"
            self.id_embedding = keras.layers.Embedding(
                counts["embedding_rows"], units, values, name="node_embeddings", **policy
            )
            self.id_embedding.build((None,))
        if "edge_ages" in fields:
            self.age_encoder = TimeEncoding(name="age_encoder")
        if self._reads_history:
            is_timed = self.encode_times and any("edge_ages" in key for key in graph_shape)
            self.history_encoder = HistoryEncoder(units, is_timed, name="history", **policy)
        if "graph_features" in shapes:
            self.graph_scaler = Standardize(name="graph_scaler")
            self.graph_scaler.build(shapes["graph_features"])
            self.graph_mixer = keras.layers.Dense(units, "relu", name="graph_mixer", **policy)
            self.graph_mixer.build((None, units + shapes["graph_features"][1]))
        optional = self.auto_settings, self.age_encoder, self.history_encoder, self.graph_readout
        for layer in filter(None, (*optional, self.head)):
            layer.build((None, units))
        if self.label_scaler is not None:
            self.label_scaler.build((None, self.head.units))

    def _build_body(self, shapes: dict[str, Shape], counts: dict[str, int]) -> None:
        units, policy = self.encoder.units, {"dtype": self.dtype_policy}
        for layer in filter(None, (self.feature_scaler, self.feature_dropout, self.encoder)):
            layer.build(shapes["nodes"])
        if "node_categories" in counts:
            self.category_embedding = keras.layers.Embedding(
                counts["node_categories"], units, "glorot_uniform", name="categories", **policy
            )
            self.category_embedding.build((None,))
        if "edges" in shapes:
            self.edge_scaler = Standardize(name="edge_scaler")
            self.edge_scaler.build(shapes["edges"])
        width = (shapes.get("edges", (0, 0))[1] or 0) + TimeEncoding.units * ("edge_ages" in shapes)
        if "edge_types" in shapes and "edge_types" not in self._get_conv_fields():
            shapes = {name: shape for name, shape in shapes.items() if name != "edge_types"}
            width += counts["edge_types"]
        with cardinalities.set_defaults(counts):
            for block in self.blocks:
                block.build((None, units), shapes | ({"edges": (None, width)} if width else {}))

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Build the model from the result of `get_build_config`."""
        super().build_from_config(config)
        self._apply_pending_freeze()

    def _prepare_training(self, data: TrainingData, class_weight: Any) -> None:
        self._apply_pending_freeze()
        super()._prepare_training(data, class_weight)

    def _apply_pending_freeze(self) -> None:
        """Freeze only after `build`: TensorFlow never differentiates a variable created frozen."""
        for layer in self._get_body() if self._is_freeze_pending else ():
            layer.trainable = False
        self._is_freeze_pending = False

    def call(self, graph: GraphDict, training: bool | None = None) -> Tensor:
        """Return a row of outputs per node, pair or graph."""
        if self.hetero_body is not None:
            return self._call_on_sets(graph, training)
        h, graph = self._encode_nodes(graph, training), self._encode_edge_features(graph)
        for block in self.blocks:
            h = block(h, graph, training=training)
        return self._decode_outputs(h, graph)

    def _call_on_sets(self, graph: GraphDict, training: bool | None) -> Tensor:
        embedding = getattr(self, "id_embedding", None)
        h = self.hetero_body.compute_sets(graph, self.age_encoder, embedding, training)
        names, shared = self._get_output_sets(), select_prefix(graph, "")
        views = [shared | ops.select_set(graph, name) for name in names]
        rows = [h[name] for name in names]
        if self.graph_readout is not None:
            pooled = list(map(self.graph_readout, rows, views))
            rows, views = [sum(pooled[1:], pooled[0])], [shared]
        rows = list(map(self._mix_graph_features, rows, views))
        return self._apply_head(tuple(rows) if self.level == "pair" else rows[0], shared)

    def _get_output_sets(self) -> tuple[str, ...]:
        sets = self._state.schema.topology
        if self.level == "graph":
            return sets.node_sets
        name = sets.node_set if self.level == "node" else sets.edge_set
        if name is None:
            raise ValueError(f"The graphs must have targets or pairs at `level={self.level!r}`.")
        return (name,) if self.level == "node" else sets.edge_sets[name]

    def _count_remaining_hops(self) -> dict[int, int]:
        return self.hetero_body.count_remaining_hops() if self._has_builtin_call() else {}

    def _can_trim_hops(self) -> bool:
        return self._has_builtin_call() and all(is_trimmable(block.conv) for block in self.blocks)

    def _call_trimmed(
        self, trimmer: HopTrimmer, graph: GraphDict, training: bool | None = None
    ) -> Tensor:
        node_fields = {name: graph[name] for name in NODE_FIELDS if name in graph}
        h = trimmer(self._encode_nodes, node_fields, training=training)
        graph = self._encode_edge_features(graph)
        for block in self.blocks:
            h = trimmer(block, h, graph, training=training)
        if self.level == "pair":
            return self._decode_outputs(h, graph)
        return trimmer(functools.partial(self._decode_outputs, graph=graph), h)

    @property
    def hops(self) -> int:
        """The radius of the receptive field: the number of `fanouts` for a `NeighborLoader`."""
        return self._hop_count

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """Predict as `GraphModel.predict` does. A single large graph is computed layer-wise."""
        if is_graphs(x):
            x = as_dataset(x)
            if self._has_builtin_call() and not callbacks and layerwise.is_applicable(self, x):
                with self._enter_loop():
                    return layerwise.predict_layerwise(self, self._add_model_fields(x), verbose)
        return super().predict(x, batch_size, verbose, steps, callbacks)

    def _needs_graphs(self) -> bool:
        return self._has_node_embeddings or self._reads_history

    def _initialize_vocabulary(self, graphs: GraphDataset) -> None:
        schema = self._state.schema
        if self._has_node_embeddings and not (self.built and schema.vocabulary):
            schema.vocabulary = NodeVocabulary.from_graphs(graphs)

    def _derive_fields(self, graphs: GraphDataset) -> GraphDataset:
        if self._reads_history and "pairs" in graphs.fields:
            graphs = graphs.map_graphs(add_pair_history)
        vocabulary = self._state.schema.vocabulary
        return graphs if vocabulary is None else vocabulary.attach_rows(graphs)

    def _get_feature_scaler(self, node_set: str) -> Standardize:
        body, key = self.hetero_body, join_key(node_set, "nodes")
        return cast(
            Standardize, body.scalers[body.scaled_keys.index(key)] if body else self.feature_scaler
        )

    def _get_baseline(self, node_set: str) -> Array:
        return np.asarray(self._get_feature_scaler(node_set).shift.numpy())

    def _encode_nodes(self, graph: GraphDict, training: bool | None = None) -> Tensor:
        h = self.feature_scaler(graph["nodes"])
        if self.input_dropout:
            h = self.feature_dropout(h, training=training)
        h = self.encoder(h)
        if "node_categories" in graph:
            h = h + self.category_embedding(graph["node_categories"])
        if "embedding_rows" in graph:
            h = h + self.id_embedding(graph["embedding_rows"])
        return h

    def _decode_outputs(self, h: Tensor, graph: GraphDict) -> Tensor:
        h = h if self.graph_readout is None else self.graph_readout(h, graph)
        return self._apply_head(self._mix_graph_features(h, graph), graph)

    def _mix_graph_features(self, h: Tensor, graph: GraphDict) -> Tensor:
        if "graph_features" not in graph:
            return h
        features = keras.ops.cast(self.graph_scaler(graph["graph_features"]), h.dtype)
        features = features if self.level == "graph" else ops.to_nodes(features, h, graph)
        return h + self.graph_mixer(keras.ops.concatenate([h, features], axis=1))

    def _apply_head(self, h: Any, graph: GraphDict) -> Tensor:
        options = {"graph": graph} if self.level == "pair" else {}
        if self.history_encoder is not None:
            is_ordered = self.head.directed or len(set(self._get_output_sets())) > 1
            options["offset"] = self.history_encoder(graph["pair_history"], directed=is_ordered)
        outputs = self.head(h, **options)
        return outputs if self.label_scaler is None else self.label_scaler(outputs)

    def _encode_edge_features(self, graph: GraphDict) -> GraphDict:
        """Return `graph` with scaled `edges`, including ages and types that `conv` cannot read."""
        graph = dict(graph)
        parts = [self.edge_scaler(graph["edges"])] if "edges" in graph else []
        if "edge_ages" in graph:
            parts.append(self.age_encoder(graph["edge_ages"]))
        if "edge_types" in graph and "edge_types" not in self._get_conv_fields():
            count = self._state.schema.counts["edge_types"]
            parts.append(keras.ops.one_hot(graph.pop("edge_types"), count, dtype="float32"))
        return graph | {"edges": keras.ops.concatenate(parts, axis=1)} if parts else graph

    def _infer_output_kinds(self) -> dict[str, scorer_spec.OutputKind]:
        return {"": scorer_spec.infer_output_kind(self.head)} if self._has_builtin_call() else {}

    def _adapt_layers(self, data: TrainingData) -> None:
        super()._adapt_layers(data)
        scalers = self.feature_scaler, self.edge_scaler, self.graph_scaler
        body = self.hetero_body if self.scale_features else None
        for key, scaler in zip(body.scaled_keys, body.scalers, strict=True) if body else ():
            if not scaler.is_adapted and (sample := data.sample_set_columns(key)):
                scaler.adapt(sample)
        for field, scaler in zip(FEATURE_FIELDS, scalers, strict=True):
            if not (self.scale_features and scaler):
                continue
            if not scaler.is_adapted or (data.is_single_batch and scaler.trainable):
                scaler.adapt(data.sample_columns(field))
        if self.label_scaler is not None and self._has_builtin_call():
            self._adapt_label_scaler(data, self.label_scaler)
        if self.auto_settings is not None and self.auto_settings.get_settings() is None:
            self.auto_settings.values.assign(np.array(self._select_settings(data), np.float32))
        self._apply_settings()

    def _select_settings(self, data: TrainingData) -> NodeSettings:
        if not self._has_builtin_call():
            return NodeSettings()
        shapes = [labels.shape[1:] for labels in keras.tree.flatten(data.adapter.labels)]
        blocks = (self.hetero_body or self).blocks
        are_classes = self.head.units > 1 and np.prod(shapes[0]) == 1
        hops = 0 if "smoothing" in self._fixed_settings else min(self.hops, len(blocks))

        def scale_features(node_set: str, x: Array) -> Array:
            return self._get_feature_scaler(node_set).scale_array(x)

        return select_settings(data.adapter.graphs, are_classes, hops, scale_features)

    def _adapt_label_scaler(self, data: TrainingData, scaler: LabelScaler) -> None:
        """Measure regression targets in the first `fit`, and pass their scale to the loss."""
        (output,) = self._objective.outputs
        if not scaler.scale.numpy().any():
            scaling = np.stack([np.zeros(output.shape), np.ones(output.shape)])
            if output.may_be_regression:
                sample = data.sample_columns("labels")
                center = self.head.activation is keras.activations.linear
                measured = compute_label_scaling(sample, center)
                if output.is_regression(sample.get_rows(), *measured):
                    scaling = measured
            scaler.shift.assign(scaling[0])
            scaler.scale.assign(scaling[1])
        shift, scale = scaler.shift.numpy(), scaler.scale.numpy()
        is_scaled = output.may_be_regression and (shift.any() or (scale != 1).any())
        # Terms that a subclass adds to the loss must keep their relative weight.
        is_scaled = is_scaled and not hook_probe.is_overridden(self, "compute_loss")
        if output.set_label_scaling((shift, scale) if is_scaled else None):
            self.train_function = None  # the factors are constants in the compiled step
