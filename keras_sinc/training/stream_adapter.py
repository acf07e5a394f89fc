"""Padded and validated batches from a stream of `GraphTensor`s."""

import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import keras

from keras_sinc.batch.padder import Padder
from keras_sinc.batch.types import Batch, BatchLabels
from keras_sinc.data import graph_tensors
from keras_sinc.data.graph_tensors import GraphTensorStream
from keras_sinc.graph import GraphDataset
from keras_sinc.graph.targets import LevelSpec

# A model counts its categories and edge types on a prefix of the stream, within these limits.
_PREFIX_GRAPHS = 1024
_PREFIX_ELEMENTS = 2**24


class StreamAdapter:
    """Padded batches as a `tf.data.Dataset`, which Keras can restart on every backend.

    Attributes:
        first_graphs: A prefix of the stream.
        first_batch: The first batch.
        dataset: All batches.
        check_batch: Called with each batch's graphs and labels.
        error: The exception that a batch raised. TensorFlow propagates only its message.
    """

    def __init__(
        self,
        source: GraphTensorStream,
        level: LevelSpec | None,
        fields: Collection[str],
        batch_size: int,
        like: keras.Model,
    ) -> None:
        import tensorflow as tf

        selection = source.resolve_options(like)
        parts = source.build_tensor_dataset(selection, batch_size)

        def read_graphs() -> Iterator[tuple[GraphDataset, Any]]:
            for graphs, weights in graph_tensors.read_batches(parts, selection, level):
                yield like._select_default_targets(graphs), weights

        self._read_graphs = read_graphs
        self._pad = Padder(level, fields)
        self.check_batch: Callable[[GraphDataset, BatchLabels], None] = lambda *_: None
        self.error: Exception | None = None

        reader = self._read_graphs()
        graphs, weights = next(reader, (None, None))
        if graphs is None:
            raise ValueError("`x` has no graphs.")
        self.first_batch = self._pad(graphs, 0, weights)
        self.first_graphs = _read_prefix(itertools.chain([graphs], (g for g, _ in reader)))

        specs = tf.nest.map_structure(
            lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), self.first_batch
        )
        with tf.device("/CPU:0"):
            dataset = tf.data.Dataset.from_generator(self._generate_batches, output_signature=specs)
            if (count := int(parts.cardinality())) > 0:
                dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
            self.dataset = dataset.prefetch(2)

    def _generate_batches(self) -> Iterator[Batch]:
        count = 0
        try:
            for graphs, weights in self._read_graphs():
                batch = self._pad(graphs, count, weights)
                self.check_batch(graphs, batch[1] if len(batch) > 1 else None)
                count += len(graphs)
                yield batch
        except Exception as error:
            self.error = error
            raise


def _read_prefix(batches: Iterator[GraphDataset]) -> GraphDataset:
    prefix, element_count = [], 0
    for graphs in batches:
        prefix += list(graphs)
        element_count += graphs.fields["nodes"].size + graphs.num_edges
        if len(prefix) >= _PREFIX_GRAPHS or element_count >= _PREFIX_ELEMENTS:
            break
    return GraphDataset(prefix)
