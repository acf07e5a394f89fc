"""The inputs that depend on a model, and that it therefore adds to the user's graphs."""

from typing import Any

from keras_sinc.data.base_loader import Loader
from keras_sinc.data.tf_data import SOURCE_LOADERS
from keras_sinc.graph import Graph, GraphDataset, HeteroGraph, as_dataset, targets
from keras_sinc.graph.hetero import with_default_targets, wrap_graph
from keras_sinc.models.base import BaseModel
from keras_sinc.training import data_adapter


class DerivingModel(BaseModel):
    """A model that adds default targets, embedding rows and pair histories to its data."""

    _reads_history = False

    def _add_model_fields(self, x: Any) -> Any:
        """Return graphs or a loader with the fields whose values depend on this model."""
        x = (
            SOURCE_LOADERS.get(x, x)
            if data_adapter.is_tf_dataset(x) and self._needs_graphs()
            else x
        )
        if not (data_adapter.is_graphs(x) or isinstance(x, Loader)):
            return x
        graphs = x.graphs if isinstance(x, Loader) else as_dataset(x)
        schema, levels = self._state.schema, targets.get_levels(self.level)
        schema.match_sets(graphs, levels)
        needs_targets = schema.sets and "node" in levels and "targets" not in graphs.fields
        if not (needs_targets or self._needs_graphs()):
            return x if isinstance(x, Loader) else graphs

        def add_fields(data: Any) -> Any:
            dataset = self._derive_fields(self._select_default_targets(as_dataset(data)))
            if not isinstance(data, Graph | HeteroGraph):
                return dataset
            flags = {"needs_history": self._reads_history}
            return wrap_graph(dataset._get_graph(0)._with_fields(flags))

        self._initialize_vocabulary(graphs)
        key = id(self), schema.vocabulary
        return x.map_graphs(add_fields, key) if isinstance(x, Loader) else add_fields(graphs)

    def _select_default_targets(self, graphs: GraphDataset) -> GraphDataset:
        """Return heterogeneous `graphs` without targets with the model's node set as targets."""
        is_node_level = "node" in targets.get_levels(self.level)
        if graphs.set_schema is None or not is_node_level or "targets" in graphs.fields:
            return graphs
        name = self._state.schema.topology.node_set
        return graphs.map_graphs(lambda graph: with_default_targets(graph, name))

    def _needs_graphs(self) -> bool:
        """Return whether `_derive_fields` adds any."""
        return False

    def _initialize_vocabulary(self, graphs: GraphDataset) -> None:
        """Record the nodes of the first `graphs`, if the model embeds them."""

    def _derive_fields(self, graphs: GraphDataset) -> GraphDataset:
        """Return `graphs` with the inputs that only this model reads."""
        return graphs
