"""Streaming input from a `tf.data.Dataset` of TF-GNN's `GraphTensor`s."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import GraphDataset, checks
from keras_sinc.graph.fields import LABEL_FIELDS, Array, get_arrays, map_field
from keras_sinc.graph.targets import LevelSpec
from keras_sinc.io import graph_tensor
from keras_sinc.io.graph_tensor_parts import HIDDEN_STATE, GraphTensorOptions, get_features
from keras_sinc.io.graph_tensor_readout import scatter_to_nodes

_MIN_COPY_ROWS = 24  # with fewer rows, an integer feature may equal the label by chance


class GraphTensorStream:
    """A `tf.data.Dataset` of `GraphTensor`s, for `fit`, `evaluate` and `predict`.

    Those methods also take such a data set directly; this class selects what to read from it. The
    data set is read one batch at a time, in its own order, once per epoch.

    Args:
        dataset: Its elements are `graph`, `(graph, label)` or `(graph, label, sample_weight)`.
        batch_size: Graphs per batch if each element is one graph; by default, 32. Batched and
            merged elements are used as batches unchanged.
        **choices: The keyword arguments of `io.from_graph_tensor`.

    Example:
        >>> stream = ks.data.GraphTensorStream(dataset, 16, label="class")  # doctest: +SKIP
        >>> model.fit(stream, epochs=10)  # doctest: +SKIP
    """

    def __init__(self, dataset: Any, batch_size: int | None = None, **choices: Any) -> None:
        if not has_graph_tensors(dataset):
            raise TypeError(
                "`dataset` must be a `tf.data.Dataset` of `GraphTensor`s. "
                f"Received: {getattr(dataset, 'element_spec', type(dataset))}."
            )
        if batch_size is not None:
            batch_size = checks.validate_count("batch_size", batch_size)
        self.dataset, self.batch_size = dataset, batch_size
        self.options = GraphTensorOptions(**choices)

    def resolve_options(self, like: Any) -> GraphTensorOptions:
        """Return the complete options, with `like` as the reference data unless they have one."""
        options = self.options._replace(like=like) if self.options.like is None else self.options
        return options.resolve(_get_graph_spec(self.dataset))

    def build_tensor_dataset(self, options: GraphTensorOptions, batch_size: int) -> Any:
        """Return a `tf.data.Dataset` with a tuple of plain tensors for each batch."""
        import tensorflow as tf

        def select_tensors(graph: Any, *supervision: Any) -> tuple[Any, ...]:
            flat = tf.nest.map_structure(lambda y: getattr(y, "flat_values", y), supervision)
            return (graph_tensor.select_tensors(graph, options), *flat)

        dataset, spec = self.dataset, _get_graph_spec(self.dataset)
        with tf.device("/CPU:0"):
            if spec.rank == 0 and spec.total_num_components == 1:
                dataset = dataset.ragged_batch(self.batch_size or batch_size)
            return dataset.map(tf.autograph.experimental.do_not_convert(select_tensors)).prefetch(2)


def _get_graph_spec(dataset: Any) -> Any:
    spec = getattr(dataset, "element_spec", None)
    return spec[0] if isinstance(spec, tuple) and spec else spec


def has_graph_tensors(dataset: Any) -> bool:
    """Return whether the elements of a `tf.data.Dataset` are, or begin with, `GraphTensor`s."""
    return hasattr(_get_graph_spec(dataset), "node_sets_spec")


def read_batches(
    tensor_dataset: Any, options: GraphTensorOptions, level: LevelSpec | None
) -> Iterator[tuple[GraphDataset, Any]]:
    """Yield the graphs and the sample weights of each batch of a stream's plain tensors."""
    for arrays, *supervision in tensor_dataset.as_numpy_iterator():
        graphs, weights = graph_tensor.assemble_graphs(arrays, options), None
        if level is not None and supervision:
            labels = _group_labels(supervision[0], level, graphs)
            _check_no_label_copies(arrays, options, labels)
            fields = {LABEL_FIELDS[k]: checks.validate_labels("label", labels[k]) for k in labels}
            graphs = graphs._replace_fields(fields, {})
            weights = map_field(np.ravel, supervision[1]) if len(supervision) > 1 else None
        yield graphs, weights


def _group_labels(labels: Any, level: LevelSpec, graphs: GraphDataset) -> dict[str, Any]:
    """Return an element's `labels` by level, each with one row per node, pair or graph."""

    def reshape_labels(values: Array, kind: str) -> Array:
        checks.validate_choice("level", kind, [k for k in LABEL_FIELDS if k in graphs.sizes])
        count, values = int(graphs.sizes[kind].sum()), np.atleast_1d(values)
        if kind == "node" and len(values) <= len(graphs.fields.get("targets", ())):
            kind, count = "target", int(graphs.sizes["target"].sum())
        if len(values) != count and np.prod(values.shape[:2]) == count:  # graphs of equal size
            values = values.reshape(count, *values.shape[2:])
        if kind != "node" and values.ndim > 2 and values.shape[1] == 1:  # a context feature
            values = values[:, 0]
        values = checks.validate_rows("label", values, count, kind)
        return scatter_to_nodes(values, graphs) if kind == "target" else values

    if not isinstance(labels, Mapping):
        if not isinstance(level, str):
            raise ValueError(
                f"`dataset` needs a label dict with keys {list(level)}. Received: {type(labels)}."
            )
        return {level: reshape_labels(labels, level)}
    by_level: dict[str, Any] = {}
    for name, values in labels.items():
        if kind := level if isinstance(level, str) else level.get(name):
            by_level.setdefault(kind, {})[name] = reshape_labels(values, kind)
    return by_level


def _check_no_label_copies(arrays: Any, options: GraphTensorOptions, labels: Any) -> None:
    """Raise `ValueError` if a feature that is read by default equals one of the `labels`."""
    for kind, names in (("node", options.features), ("graph", options.graph_features)):
        if kind not in labels or names is not None:
            continue
        parts = [arrays[kind]] if kind in arrays else arrays["node_sets"].values()
        features = [item for part in parts for item in get_features(part).items()]
        for (name, values), y in itertools.product(features, get_arrays(labels[kind])):
            is_equal = np.array_equal(values.ravel(), y.ravel(), equal_nan=True)
            is_significant = y.size >= _MIN_COPY_ROWS or (y != np.round(y)).any()
            if is_equal and is_significant and np.ptp(y.astype(float)) and name != HIDDEN_STATE:
                raise ValueError(
                    f"The feature {name!r} is the label, which would leak into the model's input. "
                    f"Remove it from the graphs, or pass `label={name!r}` to `GraphTensorStream`."
                )
