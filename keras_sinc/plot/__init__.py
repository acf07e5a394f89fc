"""Matplotlib figures of graphs, explanations and training histories."""

from keras_sinc.plot.explanations import explanation
from keras_sinc.plot.graphs import graph
from keras_sinc.plot.histories import history

__all__ = ["explanation", "graph", "history"]
