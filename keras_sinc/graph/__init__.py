"""Validated NumPy graphs."""

from keras_sinc.graph.dataset import GraphDataset, Graphs, as_dataset
from keras_sinc.graph.graph import Graph
from keras_sinc.graph.hetero import HeteroGraph
from keras_sinc.graph.sets import EdgeSet, NodeSet

__all__ = ["EdgeSet", "Graph", "GraphDataset", "Graphs", "HeteroGraph", "NodeSet", "as_dataset"]
