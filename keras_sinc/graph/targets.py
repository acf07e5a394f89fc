"""The target rows of a data set at each level: labels, weights and validation splits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.dataset import GraphDataset
from keras_sinc.graph.fields import (
    LABEL_FIELDS,
    LEVELS,
    ROW_KINDS,
    Array,
    Labels,
    Level,
    encode_unordered_pairs,
    gather_rows,
    get_arrays,
    is_labelled,
    map_field,
)

LevelSpec = Level | dict[str, Level]  # a single level, or one per output name


def validate_level(level: Any) -> LevelSpec:
    """Return `level` as a `Level`, or as a dict of levels by output name."""
    if isinstance(level, Mapping) and level:
        return {key: checks.validate_choice(f"level[{key!r}]", level[key], LEVELS) for key in level}
    return checks.validate_choice("level", level, LEVELS)


def get_levels(level: LevelSpec) -> set[Level]:
    """Return the distinct levels in `level`."""
    return set(level.values()) if isinstance(level, dict) else {level}


def infer_level(graphs: GraphDataset) -> Level | None:
    """Return the only level at which `graphs` have labels, or `None` if they have none."""
    levels = [level for level in LEVELS if LABEL_FIELDS[level] in graphs.fields]
    if len(levels) > 1:
        raise ValueError(f"The graphs have labels at the levels {levels}. Select one with `level`.")
    return levels[0] if levels else None


def get_class_names(graphs: GraphDataset, level: LevelSpec) -> tuple[str, ...] | None:
    """Return the class names if they describe the labels at `level`, and not the nodes' labels."""
    levels = [name for name in ("node", "graph", "pair") if LABEL_FIELDS[name] in graphs.fields]
    return graphs.class_names if levels[:1] == [level] else None


def get_target_rows(graphs: GraphDataset, level: Level) -> Array:
    """Return the row indices of the targets at `level`, in prediction order."""
    if level == "node" and "targets" in graphs.fields:
        return graphs.joined_indices("targets")
    return np.arange(graphs.sizes[level].sum() if level in graphs.sizes else 0)


def get_row_labels(graphs: GraphDataset, level: Level) -> Labels | None:
    """Return the labels of all rows at `level`, with NaN in rows that are not targets."""
    labels: Labels | None = graphs.fields.get(LABEL_FIELDS[level])
    if labels is None or level != "node":
        return labels
    if graphs.ignores_splits:
        return None
    if "targets" not in graphs.fields:
        return labels
    rows = get_target_rows(graphs, level)

    def mask_non_targets(array: Array) -> Array:
        masked = np.full(array.shape, np.nan, np.float32)
        masked[rows] = array[rows]
        return masked

    masked_labels: Labels = map_field(mask_non_targets, labels)
    return masked_labels


def get_row_weights(graphs: GraphDataset, level: Level, sample_weight: Any = None) -> Array | None:
    """Return the weights of all rows at `level`, from `graphs` or a per-target `sample_weight`."""
    weights = graphs.fields.get({"node": "target_weights", "pair": "pair_weights"}.get(level, ""))
    if weights is None and sample_weight is None:
        return None
    rows = get_target_rows(graphs, level)
    if sample_weight is not None:
        if weights is not None:
            raise ValueError("`sample_weight` must be `None` if the targets already have weights.")
        weights = checks.validate_weights("sample_weight", sample_weight)
        checks.validate_rows("sample_weight", weights, len(rows), f"{level}-level target")
    row_weights = np.zeros(graphs.sizes[level].sum(), np.float32)
    row_weights[rows] = weights
    return row_weights


def split_validation_targets(
    graphs: GraphDataset, level: Level, fraction: float, seed: int = 0
) -> tuple[tuple[GraphDataset, Array], tuple[GraphDataset, Array]]:
    """Hold out a random `fraction` of the targets, stratified by label.

    Multiple graphs are split by graph, and a single graph by its labelled targets. Pairs with the
    same two nodes, in either order, are assigned to the same split.

    Returns:
        The training and validation data, each with the indices of its targets among all targets.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"`validation_split` must be between 0 and 1. Received: {fraction}.")
    kind = "target" if level == "node" and "targets" in graphs.fields else level
    if len(graphs) > 1 or level == "graph":
        labels = graphs.fields[LABEL_FIELDS[level]] if level == "graph" else np.zeros(len(graphs))
        training, validation = (
            (graphs[mask], np.flatnonzero(np.repeat(mask, graphs.sizes[kind])))
            for mask in _sample_split_masks(labels, fraction, seed)
        )
        return training, validation
    rows = get_target_rows(graphs, level)
    labels = gather_rows(graphs.fields[LABEL_FIELDS[level]], rows)
    first_rows = np.arange(len(rows))
    if level == "pair":
        first_rows = find_first_rows(graphs.fields["pairs"], labels)
    unique_rows, groups = np.unique(first_rows, return_inverse=True)
    training, validation = (
        (_select_targets(graphs, level, rows, mask[groups]), np.flatnonzero(mask[groups]))
        for mask in _sample_split_masks(gather_rows(labels, unique_rows), fraction, seed)
    )
    return training, validation


def find_first_rows(pairs: Array, labels: Labels) -> Array:
    """Return for each pair the first labelled row with the same two nodes, in either order."""
    link_ids = np.unique(encode_unordered_pairs(*pairs.T), return_inverse=True)[1]
    pair_count = len(pairs)
    keys = np.arange(pair_count) + pair_count * ~is_labelled(labels)  # unlabelled rows sort last
    first_keys = np.full(pair_count, 2 * pair_count)
    np.minimum.at(first_keys, link_ids, keys)
    return np.asarray(first_keys[link_ids] % pair_count)


def _select_targets(graphs: GraphDataset, level: Level, rows: Array, mask: Array) -> GraphDataset:
    kind = "target" if level == "node" else level
    fields = ({"targets": rows.astype(np.int32)} if level == "node" else {}) | graphs.fields
    selected = {name: gather_rows(fields[name], mask) for name in fields if ROW_KINDS[name] == kind}
    return graphs._replace_fields(selected, {kind: np.array([mask.sum()])})


def _sample_split_masks(labels: Labels, fraction: float, seed: int) -> tuple[Array, Array]:
    """Return stratified training and validation masks. Unlabelled rows go to training."""
    has_label = is_labelled(labels)
    rows = np.flatnonzero(has_label)
    count = round(len(rows) * fraction)
    if not 0 < count < len(rows):
        raise ValueError(
            f"`validation_split={fraction}` of {len(rows)} labelled targets leaves one side empty."
        )
    is_validation = np.zeros(len(has_label), bool)
    is_validation[sample_stratified(labels, rows, count, np.random.default_rng(seed))] = True
    return ~is_validation, is_validation


def sample_stratified(labels: Labels, rows: Array, count: int, rng: np.random.Generator) -> Array:
    """Sample `count` of `rows`. Each class count is within 2 of its proportional count."""
    rows = rng.permutation(rows)
    keys = [key for array in get_arrays(labels) for key in array[rows].reshape(len(rows), -1).T]
    # Sort the rows by label, and sample one from each of `count` equal intervals.
    bounds = np.arange(count + 1) * len(rows) // count
    return np.asarray(rows[np.lexsort(keys)][rng.integers(bounds[:-1], bounds[1:])])


def count_shared_targets(
    first: GraphDataset, second: GraphDataset, level: Level, directed: bool
) -> int:
    """Count the labelled targets in both data sets. Unless `directed`, (u, v) equals (v, u)."""
    if len(first) == len(second) == 1 and level != "graph":
        graph_ids = [np.array([0]), np.array([0 if _is_same_graph(first, second, level) else 1])]
    else:
        ranks = np.unique(np.concatenate([first.origins, second.origins]), return_inverse=True)[1]
        graph_ids = [ranks[: len(first)], ranks[len(first) :]]
    if not np.isin(graph_ids[0], graph_ids[1]).any():
        return 0
    first_keys = _encode_targets(first, graph_ids[0], level, directed)
    return len(np.intersect1d(first_keys, _encode_targets(second, graph_ids[1], level, directed)))


def _is_same_graph(first: GraphDataset, second: GraphDataset, level: Level) -> bool:
    """Compare by content too, since a graph may have been read twice or modified by `replace`."""

    def is_equal(name: str) -> bool:
        arrays = (get_arrays(graphs.fields[name]) for graphs in (first, second))
        return all(map(_are_arrays_equal, *arrays))

    if first.origins[0] == second.origins[0]:
        return True
    if not is_equal("nodes"):
        return False
    return (is_equal("senders") and is_equal("receivers")) or is_equal(LABEL_FIELDS[level])


def _are_arrays_equal(first: Array, second: Array) -> bool:
    """Compare in chunks, to avoid a full copy of memory-mapped features."""
    chunks = (np.array_split(array, first.size // 2**20 + 1) for array in (first, second))
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*chunks, strict=True))


def _encode_targets(graphs: GraphDataset, graph_ids: Array, level: Level, directed: bool) -> Array:
    """Return a sortable key per labelled target, from its graph id, nodes and time."""
    rows = get_target_rows(graphs, level)
    row_graphs = np.repeat(np.arange(len(graphs)), graphs.sizes[level])[rows]
    nodes = graphs.fields["pairs"] if level == "pair" else rows - graphs.starts[level][row_graphs]
    if level == "pair" and not directed:
        nodes = np.sort(nodes, axis=1)
    times = graphs.fields.get({"node": "target_times", "pair": "pair_times"}.get(level, ""))
    timestamps = np.zeros(len(rows), np.int64) if times is None else times.view(np.int64)
    keys = np.column_stack([graph_ids[row_graphs], nodes, timestamps])
    keys = np.ascontiguousarray(keys[is_labelled(graphs.fields[LABEL_FIELDS[level]])[rows]])
    return keys.view(f"V{keys.itemsize * keys.shape[1]}").ravel()
