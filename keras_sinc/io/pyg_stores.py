"""The attributes of one PyTorch Geometric `Data` object, or of one type of a `HeteroData`."""

from typing import Any

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.fields import Array, freeze_array
from keras_sinc.io import encoding
from keras_sinc.io.encoding import Names, Reference

# Maps attribute names of `Data` to those of `TemporalData`.
_TEMPORAL_KEYS = {"edge_time": "t", "edge_attr": "msg"}


class FeatureEncoder:
    """Concatenation of attributes into features, with one-hot encoding of integer columns."""

    def __init__(self, items: list[Any], keys: list[str], like: Reference, kind: str) -> None:
        self._keys, self._categories = keys, dict[str, list[Array]]()
        known_names, names = encoding.get_names(like, kind), list[str]()
        for key in keys:
            arrays = [a for item in items if (a := get_array(item, key)) is not None and a.size]
            if not arrays:
                continue
            columns = [f"{key}[{i}]" for i in range(arrays[0][0].size)]
            if like is not None:
                has_codes = any(name.startswith(f"{columns[0]}=") for name in known_names or ())
            else:
                is_integer = all(array.dtype.kind == "i" for array in arrays)
                has_codes = is_integer and any(((a < 0) | (a > 1)).any() for a in arrays)
            if has_codes:
                codes = np.concatenate([array.reshape(len(array), -1) for array in arrays])
                self._categories[key] = [
                    np.unique(values) if known_names is None else _parse_codes(column, known_names)
                    for column, values in zip(columns, codes.T, strict=True)
                ]
                column_codes = zip(columns, self._categories[key], strict=True)
                columns = [f"{column}={code}" for column, values in column_codes for code in values]
                encoding.check_feature_size(len(codes), len(columns), f"The integers in `{key}`")
            names += columns
        self.names: Names | None = tuple(names) if self._categories else None
        if keys and not names:  # no graph has an edge, so the column names come from `like`
            self.names = known_names

    def encode(self, data: Any) -> Array | None:
        """Return the features of one graph, or `None` if there are none."""
        blocks = []
        for key in self._keys:
            values = get_array(data, key)
            if values is None:
                raise ValueError(f"`features` must be among {data.keys()}. Received: {key!r}.")
            if not values.size and self.names:
                return np.zeros((0, len(self.names)), np.float32)
            if key not in self._categories:
                blocks.append(checks.validate_features(key, values))
            for index, codes in enumerate(self._categories.get(key, ())):
                column = values.reshape(len(values), -1)[:, index]
                if len(unknown := column[~np.isin(column, codes)]):
                    raise ValueError(
                        f"`{key}[{index}]` must have only the categories of `like`. Received: "
                        f"{unknown[0]}."
                    )
                blocks.append(encoding.to_one_hot(np.searchsorted(codes, column), len(codes)))
        if len(blocks) > 1:
            return freeze_array(np.hstack(blocks))  # `Graph` does not copy a read-only array
        return freeze_array(blocks[0]) if blocks else None


def _parse_codes(column: str, known_names: Names) -> Array:
    return np.array([int(n.partition("=")[2]) for n in known_names if n.startswith(f"{column}=")])


def is_temporal(data: Any) -> bool:
    """Return whether `data` is a `TemporalData`."""
    return any(base.__name__ == "TemporalData" for base in type(data).__mro__)


def get_array(data: Any, key: str) -> Any:
    """Return the attribute `key` as a NumPy array, or `None` if it is absent."""
    if key not in data and key in _TEMPORAL_KEYS and is_temporal(data):
        key = _TEMPORAL_KEYS[key]
    if key not in data:
        return None
    value = data[key]
    if not hasattr(value, "detach"):
        return np.asarray(value)
    value = value.detach().cpu().to_dense()
    # NumPy has no bfloat16.
    return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()


def read_splits(data: Any, node_count: int) -> list[dict[str, Array]] | None:
    """Return the splits that `train_mask`, `val_mask` and `test_mask` define."""
    masks = {part: get_array(data, f"{part}_mask") for part in ("train", "val", "test")}
    columns = {p: mask.reshape(len(mask), -1).T for p, mask in masks.items() if mask is not None}
    split_count = max(map(len, columns.values()), default=0)
    # Some datasets have several training masks and one test mask.
    rows = {p: np.repeat(m, split_count, axis=0) if len(m) == 1 else m for p, m in columns.items()}
    return encoding.masks_to_splits(rows, node_count, "{}_mask")


def mark_unlabelled(labels: Array, types: Array | None) -> Array:
    """Replace -1, PyG's marker for a missing class, with NaN."""
    if labels.dtype.kind != "i" or labels.min(initial=0) != -1:
        return labels
    is_missing = labels == -1
    if not (labels == 0).any():  # -1 may be a class, unless `to_homogeneous()` padded with it
        if types is None or len(types) != len(labels):
            return labels
        has_label = ~is_missing.reshape(len(labels), -1).all(axis=1)
        is_missing[np.isin(types, types[has_label])] = False
    return np.where(is_missing, np.nan, labels) if is_missing.any() else labels


def get_edge_index(data: Any) -> Array:
    """Return the senders and the receivers, `(2, edges)`."""
    if is_temporal(data):
        return np.stack([get_array(data, "src"), get_array(data, "dst")])
    edge_index = get_array(data, "edge_index")
    if edge_index is None and any(key in data for key in ("adj", "adj_t", "face")):
        raise ValueError("`edge_index` is missing. Convert before a transform replaces it.")
    if edge_index is None or not edge_index.size:
        return np.zeros((2, 0), np.int32)
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"`edge_index` must have shape (2, E). Received: {edge_index.shape}.")
    return np.asarray(edge_index)
