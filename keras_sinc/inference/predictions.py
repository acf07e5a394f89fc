"""Removal of padding from predictions, and their ordering by target."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops, tree

from keras_sinc.batch import codec
from keras_sinc.batch.types import GraphDict
from keras_sinc.graph import GraphDataset, targets
from keras_sinc.graph.fields import Array, Level
from keras_sinc.graph.targets import LevelSpec


def attach_ids(outputs: Any, x: GraphDict) -> dict[str, Any]:
    """Return a step's outputs, with the id of each row's graph per level, or -1 for padding."""
    if not (row_sets := codec.decode_row_sets(x)):
        return {"outputs": outputs}
    ids, nodes = row_sets.pop("graph").graph_indices, row_sets["node"]
    if (rows := nodes.target_rows) is not None:  # few of a sample's rows are targets
        outputs = tree.map_structure(lambda y: ops.take(y, ops.maximum(rows, 0), axis=0), outputs)
        return {"outputs": outputs, "graph": ids, "node": ops.where(rows >= 0, ids[0], -1)}
    results: dict[str, Any] = {"outputs": outputs, "graph": ids}
    for level, row_set in row_sets.items():
        indices = row_set.graph_indices
        results[level] = ops.where(indices >= 0, ops.take(ids, ops.maximum(indices, 0)), -1)
    return results if nodes.target_ranks is None else results | {"ranks": nodes.target_ranks}


def order_by_target(results: dict[str, Any], level: LevelSpec, graphs: GraphDataset | None) -> Any:
    """Return one row per target, from the concatenated `attach_ids` results of all steps."""

    def select_targets(name: str, values: Array) -> Array:
        output_level = level[name] if isinstance(level, dict) else level
        if "graph" in results:
            return values[_sort_target_rows(results, output_level)]
        if graphs is None:
            return values
        rows = targets.get_target_rows(graphs, output_level)
        if (sets := graphs.set_schema) and output_level == "node":  # only one set has outputs
            is_output = graphs.fields["node_categories"] == sets.node_sets.index(sets.output_set)
            rows = (np.cumsum(is_output) - 1)[rows]
        return values[rows[rows < len(values)]]  # `steps` may have stopped early

    outputs = results["outputs"]
    if isinstance(outputs, Mapping):
        return {name: select_targets(name, values) for name, values in outputs.items()}
    return select_targets("", outputs)


def _sort_target_rows(results: dict[str, Any], level: Level) -> Array:
    ids = results[level]
    graph_ids = results["graph"][results["graph"] >= 0]
    if len(np.unique(graph_ids)) < len(graph_ids):
        # Repeated or joined data sets keep the stream's order. A graph's rows are contiguous.
        ids = np.where(ids < 0, -1, np.cumsum(np.diff(ids, prepend=-1) != 0))
    ranks = results.get("ranks") if level == "node" else None
    rows = np.flatnonzero((ids >= 0) if ranks is None else (ids >= 0) & (ranks >= 0))
    order = np.lexsort([ids[rows]] if ranks is None else [ranks[rows], ids[rows]])
    return rows[order]
