"""The methods of `GraphModel` that look inside a trained model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.data import GraphLoader, NeighborLoader
from keras_sinc.data.base_loader import Loader
from keras_sinc.graph import Graph, Graphs, HeteroGraph, as_dataset, checks
from keras_sinc.graph.fields import Array, join_key
from keras_sinc.inference import activations, integrated_gradients, recommendation
from keras_sinc.inference.activations import LayerRef
from keras_sinc.inference.explanation import Explanation
from keras_sinc.models.derived_fields import DerivingModel
from keras_sinc.training.data_adapter import DataAdapter
from keras_sinc.validation import leakage, receptive_field


class AnalysisModel(DerivingModel):
    """A model with `embed`, `attention`, `explain` and `recommend`."""

    def embed(
        self,
        graphs: Graphs | NeighborLoader,
        layer: LayerRef = None,
        *,
        batch_size: int = 32,
        node_set: str | None = None,
    ) -> Array:
        """Compute the activations of an intermediate layer.

        Args:
            graphs: A `Graph`, a list of them, a `GraphDataset` or a `NeighborLoader`. Graphs need
                no pairs.
            layer: One of the model's layers, or its name. By default, the result is the input of
                the last layer with weights: a row per node, or per graph after a readout.
            batch_size: Graphs per batch.
            node_set: For whole `HeteroGraph`s and a pair-level model, whose rows to return; by
                default, those of the pairs' first nodes.

        Returns:
            An array of shape `(rows, width)`, in the order of `predict`. A `NeighborLoader` gives
            its targets' rows; for pairs, `(pairs, 2, width)`.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_labels=[0, 1, 1])
            >>> ks.GNN(1, units=4, depth=1).embed(graph).shape
            (3, 4)
        """
        with self._enter_loop():
            loader = self._make_activation_loader(graphs, batch_size, node_set)
            return activations.compute_embeddings(self, loader, layer)

    def attention(
        self, graphs: Graphs | NeighborLoader, layer: LayerRef = None, *, batch_size: int = 32
    ) -> Array:
        """Compute the weights of an attention layer.

        Args:
            graphs: A `Graph`, a list of them or a `GraphDataset`. With a `NeighborLoader`, an
                edge has its mean weight over the targets at its receiver, or 0 if none sampled it.
            layer: An attention layer, a layer that contains one, or a name; by default, the last
                one to run.
            batch_size: Graphs per batch.

        Returns:
            An array of shape `(edges, heads)`, in the order of the graphs' edges. An attention
            `Readout` gives a row per node.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_labels=[0, 1, 1])
            >>> ks.GNN(1, conv="gatv2", units=4, depth=1).attention(graph).shape
            (2, 1)
        """
        with self._enter_loop():
            loader = self._make_activation_loader(graphs, batch_size)
            return activations.compute_attention(self, loader, layer)

    def explain(
        self,
        graphs: Graphs | NeighborLoader,
        target: int | None = None,
        *,
        node_id: Any = None,
        output: int | str | tuple[str, int] | None = None,
        baseline: Any = None,
        steps: int = 32,
    ) -> Explanation:
        """Score nodes, edges and features for one prediction, by integrated gradients.

        Node features go from `baseline` to their values. Separately, the factor on every edge's
        message goes from 0 to 1.

        Args:
            graphs: A `Graph`, a list of them, a `GraphDataset` or a `NeighborLoader`.
            target: The index of the prediction among the rows of `predict(graphs)`; 0 by default.
            node_id: Instead of `target`, the id of a target node in a single graph.
            output: The output's column or class name, by default the highest. If the outputs are
                a dict, a key, or a key and a column.
            baseline: Features `(F,)` that stand for no information, or a dict of them by node set.
                By default zeros or, for the columns that a `GNN` standardizes, their training mean.
            steps: The number of points on each of the two paths.

        Returns:
            An `Explanation`.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2])
            >>> explanation = ks.GNN(1, units=4, depth=1).explain(graph, 2, steps=4)
            >>> explanation.nodes.shape, explanation.edges.shape, explanation.features.shape
            ((3,), (2,), (3,))
        """
        if isinstance(target, str) or not (target is None or node_id is None):
            raise ValueError(f"Pass a row as `target`, or an id as `node_id`. Received: {target=}.")
        with self._enter_loop():
            source = graphs.graphs if isinstance(graphs, Loader) else as_dataset(graphs)
            leakage.check_graphs(source, self.level, labelled=False)
            loader = self._make_activation_loader(graphs, 1)
            if node_id is not None:
                if self.level != "node":
                    raise ValueError("`node_id` needs a node-level model. Pass a row as `target`.")
                target = integrated_gradients.find_node_target(loader.graphs, node_id)
            baselines = {k: self._get_baseline(k) for k in self._state.schema.topology.node_sets}
            overrides = baseline if isinstance(baseline, Mapping) else {"": baseline}
            for name, values in overrides.items() if baseline is not None else ():
                width = len(baselines[checks.validate_choice("baseline", name, baselines)])
                values = checks.validate_feature_vector("baseline", values)
                baselines[name] = checks.validate_rows("baseline", values, width, "feature")
            return integrated_gradients.explain_target(
                self, loader, target or 0, output, baselines, steps
            )

    def _get_baseline(self, node_set: str) -> Array:
        return np.zeros(self._state.schema.shapes[join_key(node_set, "nodes")])

    def recommend(
        self,
        graph: Graph | HeteroGraph,
        node_ids: Any = None,
        k: int = 10,
        *,
        exclude_seen: bool = True,
    ) -> Any:
        """Find each node's highest-scoring partners, with one pass of the graph network.

        The output must come from a `PairScore`. Scores are computed in chunks of bounded size.

        Args:
            graph: The graph, all of whose edges the model sees. In a `HeteroGraph`, the nodes and
                partners are the source and the target of the model's edge set.
            node_ids: The nodes' ids, or indices if they have none; by default, all nodes.
            k: The most partners per node.
            exclude_seen: Whether to omit a node's present partners.

        Returns:
            A DataFrame with the ids `source` and `target`, `rank` from 1, and `score`, the value
            of `predict`.

        Example:
            >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_ids=["a", "b", "c"])
            >>> model = ks.GNN(1, level="pair", units=4, depth=1)
            >>> list(model.recommend(graph, ["a"], k=1))
            ['source', 'rank', 'target', 'score']
        """
        with self._enter_loop():
            return recommendation.recommend(self, graph, node_ids, k, exclude_seen)

    def _make_activation_loader(
        self, x: Any, batch_size: int, node_set: str | None = None
    ) -> GraphLoader | NeighborLoader:
        x = self._add_model_fields(x)
        graphs = x.graphs if isinstance(x, GraphLoader | NeighborLoader) else as_dataset(x)
        if node_set is not None:
            graphs = graphs.map_graphs(lambda graph: activations.select_rows(graph, node_set))
        if self._state.schema.needs_pairs:
            edge_set = self._state.schema.topology.edge_set
            graphs = activations.add_placeholder_pairs(
                graphs, isinstance(x, NeighborLoader), edge_set
            )
        if isinstance(x, NeighborLoader):
            receptive_field.check_hops(self, x.fanouts)
            loader: GraphLoader | NeighborLoader = x.copy_for_inference()
        else:
            loader = GraphLoader(graphs, batch_size, level={}, fields=self._get_fields())
        first_x = loader[0][0]
        if self._state.schema.needs_pairs and not len(first_x["pairs"]):
            first_x = first_x | {k: graphs.fields[k] for k in ("pairs", "pair_history")}
        self._validate_data(DataAdapter(loader, first_x, graphs=graphs), "predict")
        return loader
