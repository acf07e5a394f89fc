"""The result of `GraphModel.explain`."""

import dataclasses
from typing import Any, Literal

import numpy as np

from keras_sinc.graph import Graph, HeteroGraph, checks
from keras_sinc.graph.fields import Array, map_field


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Scores for one output. A positive score raised it, in the output's units.

    For a `HeteroGraph`, each array of scores is a dict of them by set.

    Attributes:
        graph: The graph that contains the target.
        target_nodes: The index of the target node, those of the pair, or none for a graph.
        output: The column of the output that is explained.
        value: That output's value.
        edges: A score per edge, `(E,)`. They add up to about `value` minus the output without
            messages.
        node_features: A score per node and feature, as a SciPy sparse array `(N, F)`. They add up
            to about `value` minus the output for the baseline features.
        class_name: The class of that column, if the model knows its name.

    Example:
        >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_ids=["a", "b", "c"])
        >>> explanation = ks.GNN(1, units=4, depth=1).explain(graph, 2, steps=4)
        >>> explanation.to_frame("edges")[["source", "target"]].values.tolist()
        [['b', 'c']]
    """

    graph: Graph | HeteroGraph
    target_nodes: Array
    output: int
    value: float
    edges: Any
    node_features: Any
    class_name: str | None = None

    @property
    def nodes(self) -> Any:
        """A score per node, `(N,)`: the sum over its features."""
        return map_field(lambda scores: np.asarray(scores.sum(axis=1)), self.node_features)

    @property
    def features(self) -> Any:
        """A score per feature, `(F,)`: the sum over all nodes."""
        return map_field(lambda scores: np.asarray(scores.sum(axis=0)), self.node_features)

    def to_frame(self, kind: Literal["nodes", "edges", "features"]) -> Any:
        """List the non-zero scores of `kind`, highest first, under the graph's ids and names.

        Args:
            kind: `"nodes"`, `"edges"` or `"features"`.

        Returns:
            A DataFrame with `score` and with `node`, `source` and `target`, or `feature`. Its
            index is that of the nodes, edges or features. For a `HeteroGraph`, it starts with
            the column `set`.

        Example:
            >>> graph = ks.Graph(np.eye(2), [0], [1], feature_names=["age", "income"])
            >>> explanation = ks.GNN(1, units=4, depth=0).explain(graph, 1, steps=4)
            >>> explanation.to_frame("features")["feature"].tolist()
            ['income']
        """
        import pandas as pd

        scores = getattr(self, checks.validate_choice("kind", kind, ("nodes", "edges", "features")))
        graph, frames = self.graph, []
        for name, values in (scores if isinstance(scores, dict) else {"": scores}).items():
            rows = np.flatnonzero(values)
            columns = {"set": name} if name else {}
            columns |= _get_label_columns(graph, kind, name, rows) | {"score": values[rows]}
            frames.append(pd.DataFrame(columns, index=rows))
        frames = (
            [frame for frame in frames if len(frame)] or frames or [pd.DataFrame({"score": []})]
        )
        return pd.concat(frames).sort_values("score", ascending=False, kind="stable")

    def __repr__(self) -> str:
        return f"Explanation(output {self.output} = {self.value:.4g} in {self.graph})"


def _get_label_columns(graph: Any, kind: str, name: str, rows: Array) -> dict[str, Any]:
    """Return the ids or the names for `rows` of the nodes, edges or features of the set `name`."""

    def get_labels(node_set: str, indices: Array) -> Array:
        nodes = graph.node_sets[node_set] if name else graph
        ids = nodes.ids if name else nodes.node_ids
        labels = nodes.feature_names if kind == "features" else ids
        return indices if labels is None else np.asarray(labels)[indices]

    if kind != "edges":
        return {kind[:-1]: get_labels(name, rows)}
    edges = graph.edge_sets[name] if name else graph
    ends = {"source": edges.senders[rows], "target": edges.receivers[rows]}
    return {end: get_labels(getattr(edges, end, ""), indices) for end, indices in ends.items()}
