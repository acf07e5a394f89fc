"""Reader for the text format of the TUDataset collection (Morris et al. 2020)."""

import contextlib
import io
import itertools
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from keras_sinc.graph import GraphDataset, checks, sorting
from keras_sinc.graph.fields import Array
from keras_sinc.io import archives, encoding
from keras_sinc.io.encoding import Names, Reference

_MAX_DEGREE_COLUMN = 64


def read_tu(
    path: str | os.PathLike[str],
    *,
    regression: bool | None = None,
    like: Reference = None,
    max_bytes: int = archives.MAX_BYTES,
) -> GraphDataset:
    """Read a TU dataset from a directory or a zip file.

    Node features are the node attributes followed by the one-hot node labels. If both are absent,
    they are one-hot degrees, with a final column for degrees of 64 and above. Edge features are
    the edge attributes followed by the one-hot edge labels. Duplicate edges are dropped. Graph
    classes become 0 to C - 1; without them, graph attributes become regression targets.

    Args:
        path: A directory or zip file that contains one `NAME_A.txt` and its companion files.
        regression: `True` reads integer graph labels as regression targets.
        like: Reference data or a trained model whose feature columns and classes to use.
        max_bytes: The maximum decompressed size of a zip file.

    Returns:
        A `GraphDataset` with one graph per id in `NAME_graph_indicator.txt`.

    Example:
        >>> np.savetxt("TOY_A.txt", [[1, 2], [2, 1]], fmt="%d", delimiter=",")
        >>> np.savetxt("TOY_graph_indicator.txt", [1, 1, 2], fmt="%d")
        >>> [graph.num_nodes for graph in ks.io.read_tu(".")]
        [2, 1]
    """
    with _open_dataset(Path(path), max_bytes) as files:
        graph_ids = files.read_ids("graph_indicator", width=1)[:, 0]
        endpoints = files.read_ids("A", width=2, max_id=len(graph_ids))
        node_sizes = _count_nodes(graph_ids, files.get_name("graph_indicator"))
        edge_rows = _find_unique_edges(endpoints, graph_ids, files.get_name("A"))

        known_names = encoding.get_names(like, "feature_names")
        nodes, feature_names = _read_features(files, "node", len(graph_ids), known_names)
        if nodes is None:
            degrees = np.bincount(endpoints[edge_rows, 1], minlength=len(graph_ids))
            nodes, feature_names = _encode_degrees(degrees, known_names)
        encoding.check_names("feature_names", feature_names, like, path)
        known_names = encoding.get_names(like, "edge_feature_names")
        edges, edge_feature_names = _read_features(files, "edge", len(endpoints), known_names)
        if known_names and not len(endpoints):
            edges, edge_feature_names = np.zeros((0, len(known_names)), np.float32), known_names
        encoding.check_names("edge_feature_names", edge_feature_names, like, path)
        labels, class_names = _read_graph_labels(files, len(node_sizes), like, regression)

    order = np.argsort(graph_ids, kind="stable")
    offsets = np.cumsum(node_sizes) - node_sizes
    local_indices = np.empty(len(order), np.int32)
    local_indices[order] = np.arange(len(order)) - np.repeat(offsets, node_sizes)
    senders, receivers = endpoints[edge_rows].T
    fields = {"senders": local_indices[senders], "receivers": local_indices[receivers]}
    edges = None if edges is None else edges[edge_rows]
    return GraphDataset._from_validated(
        {"nodes": nodes[order], **fields, "edges": edges, "graph_label": labels},
        {"node": node_sizes, "edge": np.bincount(graph_ids[senders], minlength=len(node_sizes))},
        feature_names=feature_names,
        edge_feature_names=edge_feature_names or None,
        class_names=class_names,
    )


class _DatasetFiles:
    """The files of one dataset, addressed by the `part` in `NAME_{part}.txt`."""

    def __init__(
        self, path: Path, members: list[str], open_member: Callable[[str], IO[bytes]]
    ) -> None:
        paths = {PurePosixPath(member): member for member in members}
        # macOS adds a hidden `._NAME` entry for each file that it zips.
        edge_files = [f for f in paths if f.name.endswith("_A.txt") and not f.name.startswith(".")]
        if len(edge_files) != 1:
            raise ValueError(
                f"`path` must contain one TU dataset, but {path} has {len(edge_files)} files named "
                f"NAME_A.txt. Received: {sorted(map(str, edge_files))[:5]}."
            )
        self._prefix = edge_files[0].name.removesuffix("A.txt")
        self._members = {f.name: paths[f] for f in paths if f.parent == edge_files[0].parent}
        self._open = open_member

    def get_name(self, part: str) -> str:
        return f"{self._prefix}{part}.txt"

    def read_table(self, part: str, rows: int | None = None) -> Array | None:
        """Return a file's numbers as a matrix, or `None` if the file is absent."""
        name = self.get_name(part)
        if name not in self._members:
            return None
        try:
            with io.TextIOWrapper(self._open(self._members[name]), encoding="utf-8-sig") as text:
                lines: Iterator[str] = filter(str.strip, text)
                first_line = next(lines, None)
                table = np.empty((0, 1))
                if first_line is not None:
                    # Without `comments=None`, a row such as "#N/A" would be skipped.
                    lines = itertools.chain([first_line], lines)
                    table = np.loadtxt(lines, delimiter=",", comments=None, quotechar='"', ndmin=2)
        except (ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{name} must be comma-separated numbers in UTF-8: {error}") from None
        if rows is not None and len(table) != rows:
            raise ValueError(
                f"{name} needs {rows} rows like the other files. Received: {len(table)}."
            )
        return table

    def read_ids(self, part: str, width: int, max_id: int | None = None) -> Array:
        """Read a required file of 1-based ids, and return them as 0-based indices."""
        name, table = self.get_name(part), self.read_table(part)
        if table is None:
            raise ValueError(f"{name} is missing from `path`.")
        if len(table) and table.shape[1] != width:
            raise ValueError(f"{name} must have {width} columns. Received: {table.shape[1]}.")
        max_id = len(table) if max_id is None else max_id
        is_invalid = ~((table >= 1) & (table <= max_id) & (table == np.floor(table))).all(axis=1)
        if is_invalid.any():
            raise ValueError(
                f"Row {is_invalid.argmax() + 1} of {name} must contain integer ids from 1 to "
                f"{max_id}. Received: {table[is_invalid.argmax()].tolist()}."
            )
        return table.reshape(-1, width).astype(np.int64) - 1


@contextlib.contextmanager
def _open_dataset(path: Path, max_bytes: int) -> Iterator[_DatasetFiles]:
    if path.is_dir():
        members = [file.relative_to(path).as_posix() for file in path.glob("*.txt")]
        if not any(member.endswith("_A.txt") for member in members):  # in a subdirectory
            members = [file.relative_to(path).as_posix() for file in path.glob("*/*.txt")]
        yield _DatasetFiles(path, members, lambda member: (path / member).open("rb"))
        return
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise ValueError(f"`path` must be a directory or zip file. Received: {path}.") from None
    with archive:
        archives.check_unpacked_size(archive, max_bytes)
        yield _DatasetFiles(path, archive.namelist(), archive.open)


def _count_nodes(graph_ids: Array, source: str) -> Array:
    sizes = np.bincount(graph_ids, minlength=1)
    if not sizes.all():
        raise ValueError(f"{source} assigns no nodes to graph {sizes.argmin() + 1}.")
    return sizes


def _find_unique_edges(endpoints: Array, graph_ids: Array, source: str) -> Array:
    """Return the first row index of each unique edge, ordered by graph and then by row."""
    edge_graph_ids = graph_ids[endpoints]
    is_crossing = edge_graph_ids[:, 0] != edge_graph_ids[:, 1]
    if is_crossing.any():
        raise ValueError(f"Row {is_crossing.argmax() + 1} of {source} joins nodes of two graphs.")
    keys = endpoints[:, 0] * len(graph_ids) + endpoints[:, 1]
    rows = np.sort(sorting.find_first_indices(keys))
    return rows[np.argsort(edge_graph_ids[rows, 0], kind="stable")]


def _read_features(
    files: _DatasetFiles, kind: str, rows: int, known_names: Names | None
) -> tuple[Array | None, Names]:
    """Return the node or edge attributes, followed by each label column one-hot encoded."""
    blocks: list[Array] = []
    names: list[str] = []
    attributes = files.read_table(f"{kind}_attributes", rows)
    if attributes is not None and rows:
        blocks.append(checks.validate_finite(files.get_name(f"{kind}_attributes"), attributes))
        names += [f"attribute {i}" for i in range(attributes.shape[1])]
    labels, source = files.read_table(f"{kind}_labels", rows), files.get_name(f"{kind}_labels")
    for i, column in enumerate([] if labels is None or not rows else labels.T):
        checks.validate_finite(source, column)
        prefix = f"label {i}=" if i else "label="
        codes, values = encoding.factorize_values(column)
        columns = [prefix + value for value in values]
        if known_names is not None:
            expected = [name for name in known_names if name.startswith(prefix)]
            codes, columns = encoding.remap_codes(codes, columns, expected, source), expected
        encoding.check_feature_size(rows, len(columns), source)
        blocks.append(encoding.to_one_hot(codes, len(columns)))
        names += columns
    return (np.hstack(blocks) if blocks else None), tuple(names)


def _encode_degrees(degrees: Array, known_names: Names | None) -> tuple[Array, Names]:
    limit = min(degrees.max(), _MAX_DEGREE_COLUMN) if known_names is None else len(known_names) - 1
    names = (*(f"degree={degree}" for degree in range(limit)), f"degree>={limit}")
    return encoding.to_one_hot(np.minimum(degrees, limit), len(names)), names


def _read_graph_labels(
    files: _DatasetFiles, graph_count: int, like: Reference, regression: bool | None
) -> tuple[Any, Names | None]:
    classes = files.read_table("graph_labels", graph_count)
    if classes is not None and not encoding.is_regression(regression, like):
        return encoding.encode_labels(classes, files.get_name("graph_labels"), like)
    part = "graph_attributes" if classes is None else "graph_labels"
    values = files.read_table(part, graph_count) if classes is None else classes
    if values is None:
        return None, None
    values = values[:, 0] if values.shape[1] == 1 else values
    return checks.validate_labels(files.get_name(part), values), None
