"""Conversion of adjacency matrices to graphs."""

from typing import Any

from keras_sinc.graph import Graph, checks
from keras_sinc.io import encoding, read_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.tabular import labels
from keras_sinc.io.tabular.roles import Roles, build_graph
from keras_sinc.io.tabular.table import Table


def from_scipy(
    adjacency: Any,
    nodes: Any = None,
    *,
    node_labels: Any = None,
    node_ids: Any = None,
    directed: bool | None = None,
    regression: bool | None = None,
    like: Reference = None,
) -> Graph:
    """Convert an adjacency matrix to a graph with an edge `i -> j` per nonzero entry `[i, j]`.

    Args:
        adjacency: A sparse or dense matrix `(N, N)`. If any nonzero entry differs from 1, the
            entries become `edge_weights`.
        nodes: Node features `(N, F)`: an array, a sparse matrix or a DataFrame.
        node_labels: A class or a regression target per node. NaN or `None` means unlabelled.
        node_ids: An id per node, `(N,)`.
        directed: `False` adds missing reverse edges, e.g. for one triangle of a symmetric matrix.
        regression: Whether the labels are regression targets. By default, integers are classes.
        like: Reference data or a trained model whose features, classes and options to use.

    Returns:
        A `Graph` with `N` nodes.

    Example:
        >>> graph = ks.io.from_scipy(np.array([[0, 2], [0, 0]]))
        >>> graph.receivers.tolist(), graph.edge_weights.tolist()
        ([1], [2.0])
    """
    import pandas as pd

    fields = extract_edges("adjacency", adjacency)
    node_count = len(adjacency) if isinstance(adjacency, list) else adjacency.shape[0]
    if nodes is None:
        fields |= encoding.make_constant_nodes(node_count)
    elif isinstance(nodes, pd.DataFrame):
        fields |= Roles.from_arguments(like).encode_nodes(Table.from_frame(nodes, "nodes"))
    else:
        if hasattr(nodes, "toarray"):
            encoding.check_feature_size(nodes.shape[0], nodes.shape[-1], "`nodes`")
        fields["nodes"] = checks.validate_features("nodes", nodes)
    checks.validate_rows("nodes", fields["nodes"], node_count, "row of `adjacency`")
    if node_labels is not None:
        encoded = labels.encode_values("node_labels", node_labels, node_count, like, regression)
        fields["node_labels"], fields["class_names"] = encoded
    graph = build_graph(fields | {"node_ids": node_ids})
    return read_options.apply_direction(graph, read_options.resolve_direction(directed, like), True)


def extract_edges(name: str, matrix: Any) -> dict[str, Any]:
    """Return the endpoints and weights of a square matrix's entries, in row-major order."""
    import scipy.sparse

    if not scipy.sparse.issparse(matrix):
        matrix = checks.validate_numbers(name, matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"`{name}` must be a square matrix. Received: shape {matrix.shape}.")
    entries = scipy.sparse.csr_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    entries = entries.tocoo()
    is_weighted = (entries.data != 1).any()
    weights = checks.validate_finite(f"{name}.data", entries.data) if is_weighted else None
    return {"senders": entries.row, "receivers": entries.col, "edge_weights": weights}
