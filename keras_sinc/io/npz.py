"""Reader for single graphs in `.npz` files, in two published layouts."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import Graph, checks
from keras_sinc.graph.fields import Array, freeze_array
from keras_sinc.io import archives, encoding, read_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.scipy import extract_edges

_Archive = Mapping[str, Array]


def read_npz(
    path: str | os.PathLike[str],
    *,
    directed: bool | None = None,
    regression: bool | None = None,
    like: Reference = None,
    max_bytes: int = archives.MAX_BYTES,
) -> Graph:
    """Read one graph with node labels from an `.npz` file, without unpickling any array.

    Two layouts are supported:

    - `node_features` `(N, F)`, `edges` `(E, 2)`, `node_labels` `(N,)` and `train_masks`,
      `val_masks`, `test_masks` `(S, N)` (Platonov et al. 2023). The masks become `splits`.
    - CSR matrices `adj_*` `(N, N)` and `attr_*` `(N, F)`, and `labels` (Shchur et al. 2018). Rows
      are senders and columns are receivers. Entries other than 1 become `edge_weights`. Unless
      `directed`, self-loops are removed, as in the publisher's loader.

    Args:
        path: The path of the file.
        directed: `True` keeps the edges as stored. By default, missing reverse edges are added.
        regression: `True` reads integer labels as regression targets.
        like: Reference data or a trained model whose classes and direction to use.
        max_bytes: The maximum decompressed size of the file.

    Returns:
        A `Graph` with `N` nodes.

    Example:
        >>> np.savez("graph.npz", node_features=np.eye(3), edges=[[0, 1], [1, 2]])
        >>> ks.io.read_npz("graph.npz").num_edges
        4
    """
    directed = read_options.resolve_direction(directed, like)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                archives.check_unpacked_size(members, max_bytes)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                is_csr = "adj_indptr" in archive
                fields = _read_csr(archive, bool(directed)) if is_csr else _read_edge_list(archive)
                label_key = "labels" if is_csr else "node_labels"
                fields |= _read_labels(archive, label_key, like, regression)
            graph = Graph(**fields)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{path} is not a complete .npz file: {error}") from None
        except ValueError as error:
            raise ValueError(f"In {path}: {error}") from None
    return read_options.apply_direction(graph, directed, default=False)


def _read_array(archive: _Archive, key: str) -> Array:
    if key not in archive:
        raise ValueError(
            f"the array `{key}` is missing. The supported layouts are `node_features` with "
            f"`edges`, and CSR matrices named `adj_*` and `attr_*`. Received: {sorted(archive)}."
        )
    try:
        return archive[key]
    except (MemoryError, ValueError) as error:
        raise ValueError(f"`{key}` is not a plain array of numbers or text: {error}") from None


def _read_features(archive: _Archive, key: str) -> Array:
    """Return a feature matrix as a read-only array, which `Graph` does not copy."""
    array = np.asarray(_read_array(archive, key))
    if isinstance(array.base, np.ndarray):
        freeze_array(array.base)
    return freeze_array(array)


def _read_names(archive: _Archive, key: str) -> Any:
    """Return an optional array of names, or `None` if it is absent or pickled."""
    try:
        return archive.get(key)
    except ValueError:
        return None


def _read_labels(
    archive: _Archive, key: str, like: Reference, regression: bool | None
) -> dict[str, Any]:
    if key not in archive:
        return {}
    values, names = _read_array(archive, key), _read_names(archive, "class_names")
    if encoding.is_regression(regression, like):
        return {"node_labels": values}
    if values.dtype.kind == "i" and values.min(initial=0) < 0 and len(np.unique(values)) > 2:
        raise ValueError(
            f"`{key}` has a negative class, which usually means unlabelled. Store float labels "
            f"with NaN where missing, or pass `regression=True`. Received: {values.min()}."
        )
    if names is not None:
        names = checks.validate_names("class_names", names.astype(str))
    labels, names = encoding.encode_labels(values, key, like, names)
    return {"node_labels": labels, "class_names": names}


def _read_edge_list(archive: _Archive) -> dict[str, Any]:
    nodes = checks.validate_features("node_features", _read_features(archive, "node_features"))
    edges = checks.validate_indices("edges", _read_array(archive, "edges"), len(nodes), ndim=2)
    if edges.shape[1] != 2:
        raise ValueError(f"`edges` must have shape (E, 2). Received: {edges.shape}.")
    parts = [part for part in ("train", "val", "test") if f"{part}_masks" in archive]
    masks = {part: np.atleast_2d(_read_array(archive, f"{part}_masks")) for part in parts}
    splits = encoding.masks_to_splits(masks, len(nodes), "{}_masks")
    return {"nodes": nodes, "senders": edges[:, 0], "receivers": edges[:, 1], "splits": splits}


def _read_matrix(archive: _Archive, prefix: str) -> Any:
    import scipy.sparse  # slow to import, and only this layout needs it

    parts = ("data", "indices", "indptr", "shape")
    data, indices, indptr, shape = (_read_array(archive, f"{prefix}_{part}") for part in parts)
    try:
        matrix = scipy.sparse.csr_array((data, indices, indptr), shape=tuple(shape))
        matrix.check_format()
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{prefix}_*` is not a valid CSR matrix: {error}") from None
    return matrix


def _read_csr(archive: _Archive, keep_loops: bool) -> dict[str, Any]:
    adjacency = _read_matrix(archive, "adj")
    if "attr_indptr" in archive:
        nodes = _read_matrix(archive, "attr")
        encoding.check_feature_size(nodes.shape[0], nodes.shape[1], "`attr_*`")
    elif "attr_matrix" in archive:
        nodes = _read_features(archive, "attr_matrix")
    else:
        nodes = np.ones((adjacency.shape[0], 1))
    if adjacency.shape != (expected := (nodes.shape[0], nodes.shape[0])):
        raise ValueError(f"`adj_*` must have shape {expected}. Received: {adjacency.shape}.")
    if not keep_loops:
        adjacency = adjacency.tocoo()
        adjacency.data = np.where(adjacency.row == adjacency.col, 0, adjacency.data)
    fields = extract_edges("adj_*", adjacency) | {"node_ids": _read_names(archive, "node_names")}
    return fields | {"nodes": nodes, "feature_names": _read_names(archive, "attr_names")}
