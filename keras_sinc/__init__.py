"""Graph neural networks for Keras 3, built around SINC-GCN."""

from keras_sinc import data, datasets, io, layers, losses, metrics, ops, plot
from keras_sinc.graph import EdgeSet, Graph, GraphDataset, HeteroGraph, NodeSet
from keras_sinc.graph.splits import split_graphs, split_links, split_nodes
from keras_sinc.inference.explanation import Explanation
from keras_sinc.inference.recommendation import evaluate_ranking
from keras_sinc.models import GNN, GraphInput, GraphModel

__version__ = "0.1.0"

__all__ = [
    "GNN",
    "EdgeSet",
    "Explanation",
    "Graph",
    "GraphDataset",
    "GraphInput",
    "GraphModel",
    "HeteroGraph",
    "NodeSet",
    "data",
    "datasets",
    "evaluate_ranking",
    "io",
    "layers",
    "losses",
    "metrics",
    "ops",
    "plot",
    "split_graphs",
    "split_links",
    "split_nodes",
]
