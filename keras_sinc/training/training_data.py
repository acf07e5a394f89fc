"""Statistics of the training data, computed identically from graphs and from streams."""

import functools
import itertools
from collections.abc import Iterator

import keras
import numpy as np

from keras_sinc.batch import codec
from keras_sinc.batch.types import BatchLabels, GraphDict
from keras_sinc.data.column_statistics import ColumnSample
from keras_sinc.graph import GraphDataset
from keras_sinc.graph.dataset import add_edge_ages
from keras_sinc.graph.fields import ROW_KINDS, Array, get_arrays, is_labelled, split_key
from keras_sinc.graph.times import get_earliest
from keras_sinc.training.data_adapter import DataAdapter, to_numpy

FEATURE_FIELDS = ("nodes", "edges", "graph_features")
_TIME_FIELDS = ("target_times", "pair_times", "edge_ages")


class TrainingData:
    """Samples of the training data's columns. A stream is read only on demand.

    Args:
        adapter: The training data.
        step_count: The number of batches that training will read, if known.
    """

    def __init__(self, adapter: DataAdapter, step_count: int | None = None) -> None:
        self.adapter, self._step_count = adapter, step_count

    @property
    def is_single_batch(self) -> bool:
        """Whether this is the single batch of `train_on_batch`."""
        return self.adapter.graphs is None and self.adapter.read_batches is None

    def sample_columns(self, name: str) -> ColumnSample:
        """Return a sample of one of `FEATURE_FIELDS`, or of `"labels"`."""
        graphs = self.adapter.graphs
        if graphs is None:
            return self._stream_samples[name]
        if name == "labels":
            values = get_arrays(self.adapter.labels)[0]
            mask: Array | None = is_labelled(values)
        else:
            values, mask = graphs.fields[name], _compute_visible_masks(graphs).get(ROW_KINDS[name])
        sample = ColumnSample(int(np.prod(values.shape[1:])))
        sample.add_rows(values, mask)
        return sample

    def sample_set_columns(self, key: str) -> ColumnSample | None:
        """Return a sample of a set's features, such as `"paper.nodes"`, in known graphs."""
        (name, field), graphs = split_key(key), self.adapter.known_graphs
        if graphs is None or graphs.set_schema is None:
            return None
        kind, sample = ROW_KINDS[field], None
        index = list(getattr(graphs.set_schema, f"{kind}_sets")).index(name)
        mask = graphs.fields["node_categories" if kind == "node" else "edge_types"] == index
        mask &= _compute_visible_masks(graphs).get(kind, True)
        for i, (start, size) in enumerate(
            zip(graphs.starts[kind], graphs.sizes[kind], strict=True)
        ):
            items, rows = (
                getattr(graphs.extras[i]["sets"], f"{kind}_sets")[name],
                slice(start, start + size),
            )
            features = np.ones((items.count, 1)) if items.features is None else items.features
            is_visible = np.zeros(items.count, bool)
            is_visible[graphs.fields[f"{kind}_set_rows"][rows][mask[rows]]] = True
            sample = sample or ColumnSample(features.shape[1])
            sample.add_rows(features, is_visible)
        return sample

    def measure_time_span(self) -> float:
        """Return the longest time between a graph's edges that its targets may see, or 0."""
        if (graphs := self.adapter.graphs) is None:
            x = self.adapter.first_x
            return max((float(x[k].max(initial=0)) for k in x if "edge_ages" in k), default=0.0)
        ages = add_edge_ages(graphs._replace_fields(dict.fromkeys(_TIME_FIELDS), {})).fields
        if "edge_ages" not in ages:
            return 0.0
        is_visible = _compute_visible_masks(graphs).get("edge", True)
        is_visible &= ages["edge_times"] > get_earliest(ages["edge_times"].dtype)
        return float(np.ptp(ages["edge_ages"][is_visible])) if np.any(is_visible) else 0.0

    def get_degrees(self) -> Array:
        """Return the nodes' in-degrees; for a long stream, a sample of them."""
        graphs = self.adapter.graphs
        if graphs is None:
            return self._stream_samples["degrees"].get_rows()[:, 0]
        masks = _compute_visible_masks(graphs)
        receivers = graphs.joined_indices("receivers")[masks.get("edge", slice(None))]
        return np.bincount(receivers, minlength=graphs.num_nodes)[masks.get("node", slice(None))]

    @functools.cached_property
    def _stream_samples(self) -> dict[str, ColumnSample]:
        adapter, samples = self.adapter, dict[str, ColumnSample]()
        batches = adapter.read_batches() if adapter.read_batches else [adapter.data]
        for batch in itertools.islice(batches, self._step_count):
            x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
            for name, values, mask in _get_real_rows(*to_numpy((x, y))):
                if name not in samples:
                    samples[name] = ColumnSample(int(np.prod(values.shape[1:])))
                samples[name].add_rows(values, mask)
        return samples


def _compute_visible_masks(graphs: GraphDataset) -> dict[str, Array]:
    """Return masks of the edges and nodes that some timed target may see; none without times."""
    times = graphs.fields.get("pair_times", graphs.fields.get("target_times"))
    if times is None or "edge_times" not in graphs.fields:
        return {}
    edges, nodes = graphs.fields["edge_times"] < times.max(), np.zeros(graphs.num_nodes, bool)
    for name in {"senders", "receivers", "pairs", "targets"} & set(graphs.fields):
        rows = edges if ROW_KINDS[name] == "edge" else slice(None)
        nodes[graphs.joined_indices(name)[rows]] = True
    return {"edge": edges, "node": nodes}


def _get_real_rows(x: GraphDict, y: BatchLabels) -> Iterator[tuple[str, Array, Array | None]]:
    """Yield the name, the values and the mask of real rows for each measured array of a batch."""
    masks: dict[str, Array] = {}
    if "nodes" not in x:  # a heterogeneous batch, of whose sets a stream gives no statistics
        degrees: Array = np.ones(1)
    elif codec.is_padded(x):
        batch = codec.decode(x, np)
        masks = {level: rows.graph_indices >= 0 for level, rows in batch.row_sets.items()}
        masks["edge"] = batch.edge_set.mask
        degrees = (batch.edge_set.full_degrees or batch.edge_set).in_degrees
    else:
        degrees = np.bincount(x["receivers"], minlength=len(x["nodes"]))
    yield "degrees", degrees, masks.get("node")
    for name in set(FEATURE_FIELDS) & set(x):
        yield name, x[name], masks.get(ROW_KINDS[name])
    if y is not None:
        yield "labels", get_arrays(y)[0], is_labelled(get_arrays(y)[0])
