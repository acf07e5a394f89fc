"""A versioned file format for graphs: an Arrow IPC file with one record batch per array."""

import dataclasses
import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_sinc.graph import EdgeSet, Graph, GraphDataset, Graphs, HeteroGraph, NodeSet, as_dataset
from keras_sinc.graph.fields import NAME_FIELDS, Array, freeze_array
from keras_sinc.graph.sets import SetLayout
from keras_sinc.io.atomic import write_atomically

FORMAT_VERSION = 2
_METADATA_KEY = b"keras_sinc"
_SET_CLASSES: dict[str, type] = {cls.__name__: cls for cls in (NodeSet, EdgeSet, SetLayout)}
_ATTRIBUTES = ("fields", "sizes", "origins", "extras", "read_options", *NAME_FIELDS)


def save_graphs(path: str | os.PathLike[str], graphs: Graphs) -> None:
    """Write graphs to one file, with all their fields, names, ids, splits, targets and pairs.

    Args:
        path: The file to write. An existing file is replaced only if writing succeeds.
        graphs: A `Graph` or `HeteroGraph`, a list of them or a `GraphDataset`. Node ids must be
            a NumPy array of any dtype but `object`, or else strings, numbers or tuples of those.

    Example:
        >>> ks.io.save_graphs("path.graphs", ks.Graph(np.eye(3), [0, 1], [1, 2]))
    """
    import pyarrow as pa

    dataset = as_dataset(graphs)
    buffers: list[Array] = []
    content = _encode_value({name: getattr(dataset, name) for name in _ATTRIBUTES}, buffers)
    header = {"version": FORMAT_VERSION, "is_graph": isinstance(graphs, Graph | HeteroGraph)}
    header["content"] = content
    schema = pa.schema({"bytes": pa.large_binary()}, {_METADATA_KEY: json.dumps(header)})
    with write_atomically(Path(path)) as temporary, pa.ipc.new_file(str(temporary), schema) as file:
        for buffer in buffers:
            parts = [None, pa.py_buffer(np.array([0, len(buffer)], np.int64)), pa.py_buffer(buffer)]
            column = pa.Array.from_buffers(pa.large_binary(), 1, parts)
            file.write_batch(pa.record_batch([column], schema))


def load_graphs(path: str | os.PathLike[str], *, mmap: bool = False) -> Graph | GraphDataset:
    """Read a file that `save_graphs` wrote. It executes no code from the file.

    Args:
        path: The file to read.
        mmap: Whether to memory-map the arrays, and not read them and verify their checksums.

    Returns:
        A single graph if one was saved, and otherwise a `GraphDataset`.

    Example:
        >>> ks.io.save_graphs("path.graphs", ks.Graph(np.eye(3), [0, 1], [1, 2]))
        >>> ks.io.load_graphs("path.graphs", mmap=True)
        Graph(3 nodes, 2 edges; nodes, senders, receivers)
    """
    import pyarrow as pa

    def read_array(index: int, dtype: str, shape: list[int], checksum: int) -> Array:
        column = reader.get_batch(index).column(0)
        buffer = column.buffers()[2]
        start = buffer.address - source.address if buffer else 0
        raw = data[start : start + column.total_values_length]
        if not mmap and zlib.crc32(raw.data) != checksum:
            raise ValueError(f"array {index} has a wrong checksum")
        return freeze_array(np.asanyarray(raw).view(dtype).reshape(shape))

    try:
        data = np.memmap(path, np.uint8, "r") if mmap else np.fromfile(path, np.uint8)
        source = pa.py_buffer(data)
        reader = pa.ipc.open_file(source)
        header = json.loads((reader.schema.metadata or {})[_METADATA_KEY])
        if header["version"] > FORMAT_VERSION:
            raise ValueError(f"its format version {header['version']} needs a later keras-sinc")
        dataset = GraphDataset._from_validated(**_decode_value(header["content"], read_array))
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise ValueError(f"{path} is not a readable file from `save_graphs`: {error}.") from None
    return dataset[0] if header["is_graph"] else dataset


def _encode_value(value: Any, buffers: list[Array]) -> Any:
    """Return `value` as JSON with tagged containers, and append its arrays' bytes to `buffers`."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        checksum = zlib.crc32(buffers[-1].data)
        return {"array": [len(buffers) - 1, value.dtype.str, value.shape, checksum]}
    if type(value) in _SET_CLASSES.values():  # since version 2
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {type(value).__name__: _encode_value(fields, buffers)}
    if isinstance(value, dict):
        return {"dict": [[key, _encode_value(item, buffers)] for key, item in value.items()]}
    for tag, container in (("objects", np.ndarray), ("tuple", tuple), ("list", list)):
        if isinstance(value, container):
            return {tag: [_encode_value(item, buffers) for item in value]}
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        "`node_ids` must be strings, numbers or tuples of those. Convert them with "
        f"`graph.replace(node_ids=...)`. Received: {type(value).__name__}."
    )


def _decode_value(value: Any, read_array: Callable[..., Array]) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, items),) = value.items()
    if tag == "array":
        return read_array(*items)
    if tag in _SET_CLASSES:
        instance: Any = object.__new__(_SET_CLASSES[tag])
        vars(instance).update(_decode_value(items, read_array))
        return instance
    if tag == "dict":
        return {key: _decode_value(item, read_array) for key, item in items}
    decoded = (_decode_value(item, read_array) for item in items)
    if tag == "objects":
        return freeze_array(np.fromiter(decoded, object))
    return tuple(decoded) if tag == "tuple" else list(decoded)
