"""Readers for graph file formats, and converters for other libraries' graph types."""

from keras_sinc.io.database import read_database
from keras_sinc.io.graph_file import load_graphs, save_graphs
from keras_sinc.io.graph_tensor import from_graph_tensor
from keras_sinc.io.graph_tensor_writer import to_graph_tensor
from keras_sinc.io.molecules import compute_scaffolds, find_invalid_smiles
from keras_sinc.io.networkx import from_networkx, to_networkx
from keras_sinc.io.npz import read_npz
from keras_sinc.io.pyg import from_pyg
from keras_sinc.io.scipy import from_scipy
from keras_sinc.io.smiles import from_smiles
from keras_sinc.io.tabular.csv import read_csv
from keras_sinc.io.tabular.dataframes import from_dataframes
from keras_sinc.io.tabular.set_tables import EdgeTable, NodeTable, from_tables
from keras_sinc.io.tu import read_tu

__all__ = [
    "EdgeTable",
    "NodeTable",
    "compute_scaffolds",
    "find_invalid_smiles",
    "from_dataframes",
    "from_graph_tensor",
    "from_networkx",
    "from_pyg",
    "from_scipy",
    "from_smiles",
    "from_tables",
    "load_graphs",
    "read_csv",
    "read_database",
    "read_npz",
    "read_tu",
    "save_graphs",
    "to_graph_tensor",
    "to_networkx",
]
