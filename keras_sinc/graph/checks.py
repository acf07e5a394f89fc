"""Argument validation, and conversion of user input to read-only arrays."""

import datetime
import math
import mmap
from collections.abc import Collection, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from keras_sinc.graph.fields import Array, Labels, freeze_array

INT32_MAX = int(np.iinfo(np.int32).max)
_CHUNK_SIZE = 2**18  # elements converted at a time, which bounds temporary memory

_Choice = TypeVar("_Choice", bound=str)


def validate_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an `int` of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be an integer. Received: {value!r}.")
    if value < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}. Received: {value}.")
    return int(value)


def validate_rate(name: str, value: Any) -> float:
    """Return `value` as a `float` in [0, 1)."""
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1. Received: {value!r}.")
    return float(value)


def validate_choice(name: str, value: Any, choices: Collection[_Choice]) -> _Choice:
    """Return `value` if it is one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        expected = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {expected}. Received: {value!r}.")
    return cast(_Choice, value)


def validate_numbers(name: str, value: Any) -> Array:
    """Return `value` as a dense real-valued array, which may share its memory."""
    if hasattr(value, "toarray"):  # SciPy sparse matrices and arrays
        value = value.toarray()
    if np.ma.is_masked(value):
        raise ValueError(f"`{name}` has masked entries. Fill them; use NaN for missing labels.")
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:  # a DataFrame with mixed column dtypes
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"`{name}` must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` must be encoded as numbers. Received: dtype {array.dtype}.")
    return array


def _to_read_only(array: Array, dtype: Any) -> Array:
    """Return a read-only array of `dtype`, copied if the caller can still modify `array`."""
    writeable = any(isinstance(a, np.ndarray) and a.flags.writeable for a in (array, array.base))
    with np.errstate(over="ignore"):
        return freeze_array(np.array(array, dtype, order="C", copy=writeable or None))


def _reject_elements(name: str, array: Array, is_invalid: Array, rule: str) -> None:
    """Raise `ValueError` for the first element of `array` where `is_invalid` is true."""
    if is_invalid.any():
        index = np.unravel_index(np.argmax(is_invalid), is_invalid.shape)
        element = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise ValueError(f"`{name}` must {rule}. Received: {element}={array[index]}.")


def _validate_rank(name: str, array: Array, ndim: int = 1) -> Array:
    if array.ndim != ndim:
        raise ValueError(f"`{name}` must be {ndim}-dimensional. Received: shape {array.shape}.")
    return array


def validate_rows(name: str, array: Array, row_count: int, kind: str) -> Array:
    """Return `array` if it has `row_count` rows. The error message calls each row a `kind`."""
    if array.ndim == 0 or len(array) != row_count:
        raise ValueError(
            f"`{name}` must have one row per {kind} ({row_count}). Received: shape {array.shape}."
        )
    return array


def validate_finite(name: str, value: Any) -> Array:
    """Return `value` as a float32 array without NaN or infinity."""
    if hasattr(value, "tocsr") and value.ndim == 2:
        array = _densify_matrix(name, value.tocsr())
    else:
        array = _to_read_only(validate_numbers(name, value), np.float32)
    # The extrema propagate NaN, and need no temporary mask.
    if not (math.isfinite(array.min(initial=0)) and math.isfinite(array.max(initial=0))):
        original = validate_numbers(name, value)
        _reject_elements(name, original, ~np.isfinite(array), "be finite in float32, without NaN")
    return array


def _iterate_row_chunks(array: Array) -> Iterator[slice]:
    """Yield slices of the rows of `array`, each of one row or at most `_CHUNK_SIZE` elements."""
    step = max(_CHUNK_SIZE // max(array[:1].size, 1), 1)
    for start in range(0, len(array), step):
        yield slice(start, start + step)


def _densify_matrix(name: str, matrix: Any) -> Array:
    """Return a CSR `matrix` as a read-only float32 array, without a dense copy in its own dtype."""
    array = np.empty(matrix.shape, np.float32)
    with np.errstate(over="ignore"):
        for rows in _iterate_row_chunks(array):
            array[rows] = validate_numbers(name, matrix[rows])
    return freeze_array(array)


def _is_memory_mapped(value: Any) -> bool:
    while isinstance(value, np.ndarray):
        value = value.base
    return isinstance(value, mmap.mmap)


def _validate_finite_in_chunks(name: str, value: Any) -> Array:
    """Return a read-only view of `value`, validated without a full copy in memory."""
    array = validate_numbers(name, value)
    for rows in _iterate_row_chunks(array):
        with np.errstate(over="ignore"):
            chunk = array[rows].astype(np.float32, copy=False)
        if not np.isfinite(chunk).all():
            row = rows.start + np.nonzero(~np.isfinite(chunk))[0][0]
            raise ValueError(f"`{name}` must be finite in float32. Received: NaN/inf in row {row}.")
    return freeze_array(array.view())


def validate_features(name: str, value: Any) -> Array:
    """Return a float32 matrix; a vector becomes a column. Memory-mapped `nodes` are not cast."""
    is_mapped = name == "nodes" and _is_memory_mapped(value)
    array = _validate_finite_in_chunks(name, value) if is_mapped else validate_finite(name, value)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(f"`{name}` must have shape (rows, features > 0). Received: {array.shape}.")
    return array


def validate_feature_vector(name: str, value: Any) -> Array:
    """Return a float32 vector; a scalar becomes a vector of length 1."""
    return _validate_rank(name, np.atleast_1d(validate_finite(name, value)))


def validate_weights(name: str, value: Any) -> Array:
    """Return a non-negative float32 vector."""
    array = _validate_rank(name, validate_finite(name, value))
    _reject_elements(name, array, array < 0, "not be negative")
    return array


def validate_indices(name: str, value: Any, size: int | None = None, *, ndim: int = 1) -> Array:
    """Return an int32 array of rank `ndim` with values in [0, `size`)."""
    array = _validate_rank(name, validate_numbers(name, value), ndim)
    if array.dtype == bool:
        raise TypeError(f"`{name}` must contain integers. Received: dtype bool.")
    if array.dtype.kind == "f":
        _reject_elements(name, array, array != np.floor(array), "contain integers")
    limit = INT32_MAX if size is None else min(size, INT32_MAX)
    if array.size and (array.min() < 0 or array.max().item() >= limit):
        _reject_elements(name, array, array < 0, "not be negative")
        _reject_elements(name, array, array >= np.int64(INT32_MAX), "fit in int32")
        rule = f"be below {size} (indices start at 0)"
        _reject_elements(name, array, array >= np.int64(limit), rule)
    return _to_read_only(array, np.int32)


def validate_selection(name: str, value: Any, size: int) -> Array:
    """Return distinct indices, from an index array or a boolean mask of length `size`."""
    array = validate_numbers(name, value)
    if array.dtype == bool:
        array = np.flatnonzero(validate_rows(name, _validate_rank(name, array), size, "item"))
    elif array.shape == (size,) and size > 1 and np.isin(array, (0, 1)).all():
        raise ValueError(
            f"`{name}` contains only 0 and 1, which as indices select only the first two items. "
            f"For a mask, pass `mask.astype(bool)`. Received: dtype {array.dtype}."
        )
    array = validate_indices(name, array, size)
    _reject_elements(name, array, np.bincount(array)[array] > 1, "not repeat an index")
    return array


def validate_times(name: str, value: Any) -> Array:
    """Return a vector of 64-bit timestamps. float32 would round Unix times to 128 s."""
    array = np.asarray(value)
    if array.dtype == object and array.size and isinstance(array.flat[0], datetime.date):
        import pandas as pd

        array = pd.to_datetime(array, utc=True).tz_localize(None).to_numpy()
    if array.dtype.kind == "M":
        dtype = "datetime64[ns]"
    else:
        array = validate_numbers(name, array)
        dtype = "float64" if array.dtype.kind == "f" else "int64"
    _reject_elements(name, array, ~np.isfinite(array), "be finite")
    return _validate_rank(name, _to_read_only(array, dtype))


def validate_labels(name: str, value: Any, row_count: int | None = None, kind: str = "") -> Labels:
    """Return an int32 or float32 label array with `row_count` rows, or a dict of such arrays."""
    if not isinstance(value, Mapping):
        return _validate_label_array(name, value, row_count, kind)
    if not value or not all(isinstance(key, str) for key in value):
        raise TypeError(f"A dict of `{name}` must have string keys. Received: {list(value)}.")
    return {k: _validate_label_array(f"{name}[{k!r}]", value[k], row_count, kind) for k in value}


def _validate_label_array(name: str, value: Any, row_count: int | None, kind: str) -> Array:
    labels = validate_numbers(name, value)
    is_int32 = labels.dtype.kind != "f" and np.abs(labels).max(initial=0) <= np.int64(INT32_MAX)
    array = _to_read_only(labels, np.int32 if is_int32 else np.float32)
    _reject_elements(name, labels, np.isinf(array), "be finite in float32, or NaN where unlabelled")
    return array if row_count is None else validate_rows(name, array, row_count, kind)


def validate_names(name: str, value: Any, column_count: int | None = None) -> tuple[str, ...]:
    """Return a tuple of strings, of length `column_count` unless that is `None`."""
    if isinstance(value, str) or not isinstance(value, Collection):
        raise TypeError(f"`{name}` must be a list of names. Received: {value!r}.")
    if column_count is not None and len(value) != column_count:
        raise ValueError(f"`{name}` must name {column_count} columns. Received: {len(value)}.")
    return tuple(map(str, value))


def check_comparable_times(times: Array, edge_times: Array | None) -> None:
    """Raise unless the targets' `times` and `edge_times` are both dates or both numbers."""
    if edge_times is None:
        raise ValueError("The targets have `times`, but the graph has no `edge_times`.")
    if (times.dtype.kind == "M") != (edge_times.dtype.kind == "M"):
        raise TypeError(
            "The targets' `times` and `edge_times` must be both dates or both numbers. "
            f"Received: dtypes {times.dtype} and {edge_times.dtype}."
        )


def validate_ids(name: str, value: Any) -> Array:
    """Return a read-only vector of identifiers of any type."""
    if isinstance(value, np.ndarray):
        return freeze_array(value.copy())
    # `np.array` would convert [1, "a"] to strings, and tuples to columns.
    return freeze_array(np.fromiter(value, dtype=object))
