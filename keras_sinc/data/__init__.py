"""Loaders that turn graphs into batches."""

from keras_sinc.data.graph_tensors import GraphTensorStream
from keras_sinc.data.link_loader import LinkLoader
from keras_sinc.data.loader import GraphLoader
from keras_sinc.data.neighbor_loader import NeighborLoader
from keras_sinc.data.tf_data import to_tf_dataset

__all__ = ["GraphLoader", "GraphTensorStream", "LinkLoader", "NeighborLoader", "to_tf_dataset"]
