"""Models that train on graphs."""

from keras_sinc.models.gnn import GNN
from keras_sinc.models.graph_model import GraphModel
from keras_sinc.models.input import GraphInput

__all__ = ["GNN", "GraphInput", "GraphModel"]
