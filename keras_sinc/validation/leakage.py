"""Checks against label leakage and temporal leakage."""

import numpy as np

from keras_sinc.batch import codec
from keras_sinc.data import LinkLoader, NeighborLoader
from keras_sinc.graph import GraphDataset, checks, targets
from keras_sinc.graph.fields import LABEL_FIELDS, ROW_KINDS
from keras_sinc.graph.graph import UNTIMED_PAIRS_MESSAGE
from keras_sinc.graph.targets import LevelSpec
from keras_sinc.training import keras_compat
from keras_sinc.training.data_adapter import DataAdapter
from keras_sinc.training.schema import Schema
from keras_sinc.training.schema_model import SchemaModel


def check_graphs(graphs: GraphDataset, level: LevelSpec, labelled: bool) -> None:
    """Raise `ValueError` if the targets of `graphs` do not match `level`."""
    levels = targets.get_levels(level)
    if labelled and "node" in levels and graphs.ignores_splits:
        raise ValueError(
            "This graph has `splits` but no targets, so its test labels would count. Pass "
            '`graph.with_targets(graph.splits[0]["train"])`, or another split; to use all nodes, '
            "`graph.replace(splits=None)`."
        )
    if "pair" in levels and "pairs" not in graphs.fields:
        raise ValueError(
            'A model with `level="pair"` needs graphs from `with_pairs`, or a `data.LinkLoader`.'
        )
    if "targets" in graphs.fields and "node" not in levels:
        raise ValueError(
            f"The graphs have target nodes, which a model with `level={level!r}` would ignore."
        )


def check_times(adapter: DataAdapter, level: LevelSpec) -> None:
    """Raise if a target would see an edge that does not precede it."""
    graphs = adapter.known_graphs
    if graphs is None or "edge_times" not in graphs.fields:
        return
    if "pair" in targets.get_levels(level) and "pair_times" not in graphs.fields:
        raise ValueError(UNTIMED_PAIRS_MESSAGE)
    if codec.is_sample(adapter.first_x) or isinstance(adapter.loader, LinkLoader):
        return  # these loaders select the earlier edges
    edge_times = graphs.fields["edge_times"]
    for name in {"target_times", "pair_times"} & set(graphs.fields):
        times, sizes = graphs.fields[name], graphs.sizes[ROW_KINDS[name]]
        checks.check_comparable_times(times, edge_times)
        earliest = np.minimum.reduceat(times, graphs.starts[ROW_KINDS[name]][sizes > 0])
        cutoffs = np.repeat(earliest, graphs.sizes["edge"][sizes > 0])
        is_later = edge_times[np.repeat(sizes > 0, graphs.sizes["edge"])] >= cutoffs
        if is_later.any() or "pair_hides_edges" in graphs.fields:
            raise ValueError(
                "The targets have `times`, but whole-graph batches ignore `edge_times`, so later "
                "edges would leak into them. Use `data.NeighborLoader`, which gives each target "
                "only earlier edges, or times after the last edge."
            )


def check_samples(loader: NeighborLoader, level: LevelSpec) -> None:
    """Raise `ValueError` unless `loader` samples around targets at `level`."""
    if targets.get_levels(level) != {loader.level}:
        raise ValueError(
            f"The `NeighborLoader` samples around targets at `level={loader.level!r}`, but the "
            f"model has `level={level!r}`."
        )


def check_same_names(train: DataAdapter, validation: DataAdapter) -> None:
    """Raise `ValueError` if the column or class names of the two data sets differ."""
    if train.known_graphs is not None and validation.known_graphs is not None:
        schema = Schema()
        schema.record_names(train.known_graphs)
        schema.check_names(validation.known_graphs, labelled=True)


def _has_directed_scorer(model: SchemaModel) -> bool:
    """Return whether `directed`, which custom scorers may declare too, is set and always true."""
    layers = [model, *keras_compat.flatten_layers(model)]
    flags = [layer.directed for layer in layers if hasattr(layer, "directed")]
    return bool(flags) and all(flags)


def _are_random_negatives(train: GraphDataset, validation: GraphDataset, count: int) -> bool:
    """Return whether the `count` shared pairs are a few negatives, as random sampling gives."""
    labels = validation.fields["pair_labels"]
    if isinstance(labels, dict) or count > (labels == 0).sum() / 4:
        return False
    labels = np.where(labels == 0, np.nan, labels)
    positives = validation._replace_fields({"pair_labels": labels}, {})
    return not targets.count_shared_targets(train, positives, "pair", directed=False)


def check_disjoint(train: DataAdapter, validation: DataAdapter, model: SchemaModel) -> None:
    """Raise `ValueError` if a validation target is also a training target."""
    first, second = train.graphs, validation.graphs
    if first is None or second is None:
        return
    directed = _has_directed_scorer(model)
    for level in targets.get_levels(model.level):
        if LABEL_FIELDS[level] not in first.fields or LABEL_FIELDS[level] not in second.fields:
            continue
        # Validating on the entire training data is taken to be intentional.
        target_fields = {"targets", "pairs"} & {*first.fields, *second.fields}
        if not target_fields and np.array_equal(first.origins, second.origins):
            continue
        count = targets.count_shared_targets(first, second, level, directed)
        if count and not (level == "pair" and _are_random_negatives(first, second, count)):
            remedy = "Give each its own graphs, or its own nodes with `with_targets`."
            if level == "pair":
                remedy = "Split the pairs with `split_links`."
                if not directed:
                    remedy += " (u, v) equals (v, u) unless the scorer is `directed`."
            raise ValueError(
                f"`validation_data` and the training data overlap in {count} {level}-level "
                f"targets. {remedy}"
            )
