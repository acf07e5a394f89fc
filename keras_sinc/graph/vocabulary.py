"""The nodes for which a model has learned vectors, and their lookup by id in other graphs."""

import functools
from typing import Any, Self

import numpy as np

from keras_sinc.graph.dataset import GraphDataset
from keras_sinc.graph.fields import Array, freeze_array


class NodeVocabulary:
    """A map from nodes to the rows of an embedding table. Row 0 is for unknown nodes.

    Args:
        ids: The known ids as text or, for graphs without `node_ids`, the number of known indices.
    """

    def __init__(self, ids: list[str] | int) -> None:
        self.ids = ids

    @classmethod
    def from_graphs(cls, graphs: GraphDataset) -> Self:
        """Return the vocabulary of all nodes of `graphs`."""
        ids = _get_ids(graphs)
        return cls(int(graphs.sizes["node"].max()) if ids is None else list(dict.fromkeys(ids)))

    def attach_rows(self, dataset: GraphDataset) -> GraphDataset:
        """Return `dataset` with the field `embedding_rows`."""
        ids = _get_ids(dataset)
        if (ids is None) != isinstance(self.ids, int):
            raise ValueError(
                f"`node_embeddings` were learned by node {'id' if ids is None else 'index'}, so "
                f"the graphs must have {'' if ids is None else 'no '}`node_ids` too."
            )
        if isinstance(self.ids, int):
            starts = np.repeat(dataset.starts["node"], dataset.sizes["node"])
            rows = np.arange(dataset.num_nodes) - starts + 1
            rows[rows > self.ids] = 0
        else:
            rows = self._index.get_indexer(ids) + 1
            if ids is not None and not rows.any():
                raise ValueError(
                    f"No node has an id among those of `node_embeddings`, such as {self.ids[0]!r}. "
                    f"Received: ids such as {ids[0]!r}."
                )
        fields = {"embedding_rows": freeze_array(rows.astype(np.int32))}
        return dataset._replace_fields(fields, {})

    @functools.cached_property
    def _index(self) -> Any:
        import pandas as pd

        return pd.Index(self.ids, dtype=object)


def join_id(node_set: str, node_id: Any) -> str:
    """Return the vocabulary's entry for a node of a `HeteroGraph`."""
    return f"{node_set}\t{node_id}"


def _get_ids(graphs: GraphDataset) -> Array | None:
    """Return the ids of all nodes as text, or `None` if no graph has any."""
    if graphs.set_schema is not None:
        sets = (x for i in range(len(graphs)) for x in graphs.extras[i]["sets"].node_sets.items())
        keys = (join_id(name, x) for name, nodes in sets for x in nodes.get_ids().tolist())
        return np.fromiter(keys, object, graphs.num_nodes)
    parts = [extra["node_ids"] for _, extra in sorted(graphs.extras.items())]
    parts = [part for part in parts if part is not None]
    if 0 < len(parts) < len(graphs):
        raise ValueError(
            "`node_embeddings` needs `node_ids` in all graphs or in none. "
            f"Received: ids in {len(parts)} of {len(graphs)} graphs."
        )
    ids = (str(x) for part in parts for x in part.tolist())
    return np.fromiter(ids, object, graphs.num_nodes) if parts else None
