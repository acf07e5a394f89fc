"""Encoding of categories as named integer codes, reusable for new data through `like=`."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.fields import Array

Names = tuple[str, ...]

MAX_FEATURE_CELLS = 2**31  # 8 GiB of float32
CONSTANT_NAMES = ("constant",)


class HasReadOptions(Protocol):
    """A `Graph`, a `GraphDataset` or a trained `GraphModel`."""

    @property
    def read_options(self) -> dict[str, Any]:
        """The reader options of the data, or of the model's training data."""


Reference = HasReadOptions | None  # the type of `like`


def get_names(like: Reference, attribute: str) -> Names | None:
    """Return the name tuple `attribute` of `like`, or `None` if `like` is `None`."""
    if like is None:
        return None
    if not hasattr(like, attribute):
        raise TypeError(
            "`like` must be a `Graph`, a `GraphDataset` or a trained `GraphModel`. Received: "
            f"{type(like).__name__}."
        )
    return cast(Names | None, getattr(like, attribute))


def check_names(attribute: str, names: Names, like: Reference, source: object) -> None:
    """Raise `ValueError` if `like` has the name tuple `attribute` and it differs from `names`."""
    if (expected := get_names(like, attribute)) not in (None, names):
        raise ValueError(f"{source} must have `like.{attribute}`, {expected}. Received: {names}.")


def is_regression(regression: bool | None, like: Reference) -> bool:
    """Return `regression`, defaulting to whether `like` is set and has no class names."""
    if regression is None:
        return like is not None and not get_names(like, "class_names")
    return regression


def check_feature_size(rows: int, columns: int, source: str) -> None:
    """Raise `ValueError` if a dense `(rows, columns)` matrix exceeds `MAX_FEATURE_CELLS`."""
    if rows * columns > MAX_FEATURE_CELLS:
        raise ValueError(
            f"{source} would exceed the limit of 2**31 dense feature values. Received: {rows} x "
            f"{columns}."
        )


def make_constant_nodes(node_count: int) -> dict[str, Any]:
    """Return the `Graph` arguments for featureless nodes: one column of ones."""
    return {"nodes": np.ones((node_count, 1), np.float32), "feature_names": CONSTANT_NAMES}


def to_one_hot(codes: Array, width: int) -> Array:
    """Return a one-hot matrix `(len(codes), width)`. The code -1 gives a row of zeros."""
    matrix = np.zeros((len(codes), width), np.float32)
    rows = np.flatnonzero(codes >= 0)
    matrix[rows, codes[rows]] = 1
    return matrix


def format_value(value: Any) -> str:
    """Return a category's name, which is the same for an integer and the equal float."""
    is_integer = isinstance(value, float | np.floating) and float(value).is_integer()
    return unicodedata.normalize("NFC", str(int(value) if is_integer else value).strip())


def factorize_values(values: Array) -> tuple[Array, Names]:
    """Return each value's index among the sorted unique values, and the names of those."""
    unique_values, codes = np.unique(values, return_inverse=True)
    return codes, tuple(map(format_value, unique_values))


def remap_codes(
    codes: Array, names: Sequence[str], known_names: Sequence[str], source: str
) -> Array:
    """Map indices into `names` to indices into `known_names`, preserving -1."""
    indices = {name: i for i, name in enumerate(known_names)}
    used_codes = np.flatnonzero(np.bincount(codes[codes >= 0])).tolist()
    if unknown := [names[code] for code in used_codes if names[code] not in indices]:
        raise ValueError(
            f"{source} must have only the categories of `like`, {list(known_names[:20])}. Change "
            f"the other values, or train on data that contains them. Received: {unknown[:5]}."
        )
    lookup = np.array([*(indices.get(name, -1) for name in names), -1], np.int32)
    return np.asarray(lookup[codes])


def encode_classes(
    codes: Array, names: Names, known_names: Names | None, source: str
) -> tuple[Array, Names | None]:
    """Return labels and class names, in the order of `known_names` if set. -1 becomes NaN."""
    if known_names is not None:
        codes, names = remap_codes(codes, names, known_names, source), known_names
    if (codes < 0).any():
        return np.where(codes < 0, np.nan, codes).astype(np.float32), names or None
    return codes.astype(np.int32), names or None


def masks_to_splits(
    masks: Mapping[str, Array], node_count: int, template: str
) -> list[dict[str, Array]] | None:
    """Convert masks `(splits, node_count)` to splits. `template.format(part)` names a mask."""
    counts = {len(mask) for mask in masks.values()}
    for part, mask in masks.items():
        if len(counts) > 1 or mask.shape[1:] != (node_count,) or not np.isin(mask, (0, 1)).all():
            raise ValueError(
                f"`{template.format(part)}` must be booleans for {node_count} nodes, with as many "
                f"splits as the other masks. Received: {mask.dtype} of shape {mask.shape}."
            )
    indices = range(max(counts, default=0))
    return [{part: mask[i].astype(bool) for part, mask in masks.items()} for i in indices] or None


def encode_labels(
    values: Array, source: str, like: Reference, names: Names | None = None
) -> tuple[Any, Names | None]:
    """Return class indices with their names, or regression targets with `None`.

    Args:
        values: The labels in the file. NaN is preserved.
        source: The file name, for error messages.
        like: Reference data or a trained model whose classes to use.
        names: The file's names for the classes 0, 1, ...
    """
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    is_labelled = values == values  # false for NaN
    labels = values[is_labelled]
    if values.ndim > 1 or (values.dtype.kind == "f" and (labels != np.floor(labels)).any()):
        return checks.validate_labels(source, values), None
    codes = np.full(len(values), -1)
    if names is None:
        codes[is_labelled], names = factorize_values(labels)
    else:
        codes[is_labelled] = checks.validate_indices(source, labels, len(names))
    return encode_classes(codes, names, get_names(like, "class_names"), source)
