"""Batches of whole graphs, as a `tf.data.Dataset` of native ops."""

import contextlib
import weakref
from typing import Any

import numpy as np

from keras_sinc.batch.packing import ArrayOps
from keras_sinc.data.loader import GraphLoader
from keras_sinc.graph import Graphs, targets

# The loader of each data set from `from_loader`, through which `GraphModel` validates the graphs.
SOURCE_LOADERS: weakref.WeakKeyDictionary[Any, GraphLoader] = weakref.WeakKeyDictionary()


def to_tf_dataset(
    graphs: Graphs,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    level: targets.LevelSpec | None = None,
) -> Any:
    """Return the padded batches of a `GraphLoader` as a `tf.data.Dataset` for any Keras backend.

    The pipeline runs on the CPU, calls no Python, and needs TensorFlow installed.

    Args:
        graphs: A `Graph`, a list of them or a `GraphDataset`.
        batch_size: Graphs per batch. The last batch may have fewer.
        shuffle: Whether each epoch reshuffles the graphs.
        seed: The shuffle seed. By default, it follows `keras.utils.set_random_seed`.
        level: The level of the labels. Required only if the graphs have labels at two levels.

    Returns:
        A `tf.data.Dataset` of `(x,)`, `(x, labels)` or `(x, labels, weights)`. `x["nodes"]` has
        shape `(padded nodes, F)`, and the labels have a row per padded node, pair or graph.

    Example:
        >>> graphs = ks.datasets.unique_signature(8)
        >>> len(ks.data.to_tf_dataset(graphs, batch_size=4))  # doctest: +SKIP
        2
    """
    return from_loader(GraphLoader(graphs, batch_size, shuffle=shuffle, seed=seed, level=level))


def from_loader(loader: GraphLoader) -> Any:
    """Return a `tf.data.Dataset` that gathers the batches of `loader` with TensorFlow ops."""
    if not loader.has_flat_tables:
        raise ValueError("`to_tf_dataset` cannot batch `HeteroGraph`s. Use a `GraphLoader`.")
    try:
        import tensorflow as tf
    except ImportError as error:
        raise ImportError(
            "`to_tf_dataset` needs TensorFlow. `GraphLoader` yields the same batches without it."
        ) from error
    # Beside JAX or torch, TensorFlow would reserve the GPU's memory. Once it has started, it has.
    with contextlib.suppress(RuntimeError, ValueError):
        for device in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(device, True)

    def compute_segment_ids(lengths: Any, total: Any) -> Any:  # several times faster than tf.repeat
        ends = tf.cumsum(lengths)
        return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, total + 1))[:-1]

    def take_rows(values: Any, rows: Any) -> Any:
        return tf.gather(values, tf.minimum(rows, tf.shape(values)[0] - 1))

    def to_tensor(leaf: Any) -> Any:
        return tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf

    with tf.device("/CPU:0"):
        if len(loader) == 1:
            dataset = tf.data.Dataset.from_tensors(loader[0])
        else:
            packed = tf.nest.map_structure(to_tensor, loader.packed)
            ops = ArrayOps(tf, tf.cumsum, tf.range, take_rows, compute_segment_ids)
            ids = tf.data.Dataset.range(len(loader.graphs), output_type=tf.int32)
            if loader.shuffle:
                ids = ids.shuffle(len(loader.graphs), loader.seed, reshuffle_each_iteration=True)
            gather = tf.autograph.experimental.do_not_convert(lambda i: packed.gather_batch(i, ops))
            dataset = ids.batch(loader.batch_size).map(gather).prefetch(2)
        # Graph optimisations do not speed this pipeline up, and would run again in every epoch.
        options = tf.data.Options()
        options.experimental_optimization.apply_default_optimizations = False
        options.autotune.enabled = False
        dataset = dataset.with_options(options)
    SOURCE_LOADERS[dataset] = loader
    return dataset
