"""Graph layers. Each is called as `layer(x, graph)`."""

from keras_sinc.layers.cheb import ChebConv
from keras_sinc.layers.egc import EGConv
from keras_sinc.layers.gat import GATConv
from keras_sinc.layers.gatv2 import GATv2Conv
from keras_sinc.layers.gcn import GCNConv
from keras_sinc.layers.gin import GINConv
from keras_sinc.layers.graph_layer import GraphLayer
from keras_sinc.layers.graph_norm import GraphNorm
from keras_sinc.layers.hetero import HeteroConv
from keras_sinc.layers.hgt import HGTConv
from keras_sinc.layers.mlp import NodeMLP
from keras_sinc.layers.mpnn import MPNNConv
from keras_sinc.layers.ncmp import NCMP
from keras_sinc.layers.pair_score import PairScore
from keras_sinc.layers.pna import PNAConv
from keras_sinc.layers.readout import Readout
from keras_sinc.layers.sage import SAGEConv
from keras_sinc.layers.sinc import SINCConv
from keras_sinc.layers.sinc_attention import SINCAttention
from keras_sinc.layers.sir import SIRConv
from keras_sinc.layers.time_encoding import TimeEncoding

__all__ = [
    "NCMP",
    "ChebConv",
    "EGConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GraphLayer",
    "GraphNorm",
    "HGTConv",
    "HeteroConv",
    "MPNNConv",
    "NodeMLP",
    "PNAConv",
    "PairScore",
    "Readout",
    "SAGEConv",
    "SINCAttention",
    "SINCConv",
    "SIRConv",
    "TimeEncoding",
]
