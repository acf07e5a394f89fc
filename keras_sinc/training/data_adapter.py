"""Conversion of the inputs of `fit`, `evaluate` and `predict` into batches that Keras accepts."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_sinc.backend import backend
from keras_sinc.batch.types import Batch, BatchLabels, EncodedBatch
from keras_sinc.data import GraphLoader, LinkLoader, NeighborLoader, lookahead, tf_data
from keras_sinc.data.graph_tensors import GraphTensorStream, has_graph_tensors
from keras_sinc.graph import Graph, GraphDataset, HeteroGraph, as_dataset, checks, targets
from keras_sinc.graph.fields import LABEL_FIELDS, Array
from keras_sinc.graph.targets import LevelSpec
from keras_sinc.training import device_loader
from keras_sinc.training.stream_adapter import StreamAdapter

AnyLoader = GraphLoader | LinkLoader | NeighborLoader

DEFAULT_BATCH_SIZE = 32
# On TensorFlow, Keras wraps a loader in a generator, which has a cost per batch. Our native
# pipeline has a start-up cost instead, so it is used only in training or beyond this batch count.
_MAX_GENERATOR_BATCHES = 64


class DataAdapter(NamedTuple):
    """Batches for Keras, with the metadata that is available before iterating over them."""

    data: Any
    first_x: EncodedBatch  # as NumPy arrays
    labels: BatchLabels = None  # all labels if `graphs` is set, else those of the first batch
    weights: BatchLabels = None  # those of the first batch
    graphs: GraphDataset | None = None
    loader: AnyLoader | None = None  # the source of `data`
    stream: StreamAdapter | None = None
    read_batches: Callable[[], Iterator[Batch]] | None = None  # does not consume `data`

    @property
    def known_graphs(self) -> GraphDataset | None:
        """All graphs, or the first graphs of a stream."""
        return self.graphs if self.stream is None else self.stream.first_graphs


def is_graphs(x: object) -> bool:
    """Return whether `x` is a graph, a list of graphs or a data set, as opposed to batches."""
    if isinstance(x, list | tuple):
        return not x or isinstance(x[0], Graph | HeteroGraph)
    return isinstance(x, Graph | HeteroGraph | GraphDataset)


def is_tf_dataset(x: object) -> bool:
    """Return whether `x` is a `tf.data.Dataset`, without importing TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(x, tf.data.Dataset)


def adapt_stream(
    x: Any, level: LevelSpec | None, fields: Collection[str], batch_size: int, like: keras.Model
) -> DataAdapter | None:
    """Return an adapter if `x` is a stream of `GraphTensor`s, which is read as `like` was."""
    x = GraphTensorStream(x) if has_graph_tensors(x) else x
    if not isinstance(x, GraphTensorStream):
        return None
    stream = StreamAdapter(x, level, fields, checks.validate_count("batch_size", batch_size), like)
    x, y, weights = keras.utils.unpack_x_y_sample_weight(stream.first_batch)
    read_batches = functools.partial(lookahead.read_ahead, stream.dataset)
    return DataAdapter(stream.dataset, x, y, weights, stream=stream, read_batches=read_batches)


def adapt_batches(x: Any, level: LevelSpec | None, training: bool) -> DataAdapter:
    """Return an adapter for a loader, a `tf.data.Dataset` or a generator.

    `level` is that of the labels, or `None` if they are not needed.
    """
    if isinstance(x, LinkLoader):
        _check_same_level("pair", level or "pair")
        return _adapt_iterable(x, x.graphs)._replace(loader=x)
    if isinstance(x, NeighborLoader):
        x = x if training else x.copy_for_inference()
        labels = targets.get_row_labels(x.graphs, x.level)
        return _adapt_iterable(x, x.graphs)._replace(labels=labels, loader=x)
    if not (isinstance(x, keras.utils.PyDataset) or is_tf_dataset(x) or inspect.isgenerator(x)):
        raise TypeError(
            "`x` must be a `Graph`, a list of them, a `GraphDataset`, a loader or a "
            f"`tf.data.Dataset`. Labels and weights go in the graphs. Received: {type(x).__name__}."
        )
    loader = tf_data.SOURCE_LOADERS.get(x) if is_tf_dataset(x) else x
    if type(loader) is not GraphLoader:  # a subclass may change its batches
        return _adapt_iterable(x, loader.graphs if isinstance(loader, GraphLoader) else None)

    if level is not None and loader.level is not None:
        _check_same_level(loader.level, level)
    if level is None and x is loader and loader.shuffle and not loader.pad:
        x = loader = GraphLoader(loader.graphs, loader.batch_size, level={}, pad=False)
    is_movable = x is loader and loader.has_flat_tables
    if is_movable and not backend.runs_tf_graphs:
        x = device_loader.move_to_device(loader)
    elif is_movable and loader.pad and (training or not 1 < len(loader) <= _MAX_GENERATOR_BATCHES):
        x = tf_data.from_loader(loader)
    first_x, _, weights = keras.utils.unpack_x_y_sample_weight(loader[0])
    return DataAdapter(x, first_x, loader.packed.get_labels(), weights, loader.graphs, loader)


def adapt_single_batch(x: EncodedBatch, y: BatchLabels, sample_weight: BatchLabels) -> DataAdapter:
    """Return an adapter whose `data` is the tuple of these arguments."""
    if not isinstance(x, Mapping):
        raise TypeError(
            f"`x` must be the dict of one batch from a `GraphLoader`. Received: {type(x).__name__}."
        )
    return DataAdapter((x, y, sample_weight), *to_numpy((dict(x), y, sample_weight)))


def _adapt_iterable(x: Any, graphs: GraphDataset | None) -> DataAdapter:
    read_batches: Callable[[], Iterator[Batch]] = functools.partial(lookahead.read_ahead, x)
    if inspect.isgenerator(x):
        buffered = lookahead.BufferedGenerator(x)
        x, read_batches = buffered.consume_batches(), buffered.read_ahead
    if (first_batch := next(read_batches(), None)) is None:
        raise ValueError("`x` has no batches.")
    adapter = adapt_single_batch(*keras.utils.unpack_x_y_sample_weight(first_batch))
    return adapter._replace(data=x, graphs=graphs, read_batches=read_batches)


@contextlib.contextmanager
def reraise_stream_errors(*adapters: DataAdapter | None) -> Iterator[None]:
    """Raise a stream's original exception instead of TensorFlow's wrapper for it."""
    try:
        yield
    except Exception:
        for adapter in adapters:
            if adapter and adapter.stream and adapter.stream.error is not None:
                raise adapter.stream.error from None
        raise


def to_numpy(structure: Any) -> Any:
    """Return `structure` with NumPy arrays in place of tensors. `None` is preserved."""

    def convert_leaf(x: Any) -> Array | None:
        convert = keras.ops.convert_to_numpy if keras.ops.is_tensor(x) else np.asarray
        return None if x is None else convert(x)

    return keras.tree.map_structure(convert_leaf, structure)


def _check_same_level(actual: LevelSpec, expected: LevelSpec) -> None:
    if actual != expected and len(targets.get_levels(actual) | targets.get_levels(expected)) > 1:
        raise ValueError(
            f"The model needs labels at `level={expected!r}`. Received: `level={actual!r}` batches."
        )


def split_validation_data(
    x: Any, level: LevelSpec, fraction: float, sample_weight: Any
) -> list[tuple[GraphDataset, Any]]:
    """Return the training and the validation graphs of `validation_split`, each with weights."""
    if not is_graphs(x):
        raise ValueError("`validation_split` needs graphs, not batches. Use `validation_data`.")
    graphs = as_dataset(x)
    levels = sorted(k for k in targets.get_levels(level) if LABEL_FIELDS[k] in graphs.fields)
    if not levels:
        raise ValueError(f"`validation_split` needs labels at `level={level!r}`; there are none.")
    if len(levels) > 1 and (len(graphs) == 1 or sample_weight is not None):
        raise ValueError(
            "With outputs at several levels, `validation_split` needs multiple graphs and no "
            "`sample_weight`. Use `validation_data`."
        )

    def gather_weights(indices: Array, weights: Any = sample_weight) -> Any:
        if isinstance(weights, Mapping):
            return {name: gather_weights(indices, values) for name, values in weights.items()}
        if weights is None:
            return None
        rows = targets.get_target_rows(graphs, levels[0])[indices]
        return np.asarray(targets.get_row_weights(graphs, levels[0], weights))[rows]

    parts = targets.split_validation_targets(graphs, levels[0], fraction)
    return [(part, gather_weights(indices)) for part, indices in parts]
