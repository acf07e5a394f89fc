"""Sort-based equivalents of NumPy's set routines, several times faster for millions of values."""

import numpy as np

from keras_sinc.graph.fields import Array


def mask_run_starts(sorted_values: Array) -> Array:
    """Return a mask of the first element of each run of equal values."""
    is_start = np.ones(len(sorted_values), bool)
    is_start[1:] = sorted_values[1:] != sorted_values[:-1]
    return is_start


def sort_unique(values: Array) -> Array:
    """Compute `np.unique(values)` without its hash table."""
    is_index = values.size and values.dtype.kind == "i" and values.min() >= 0
    if is_index and values.max() < 16 * values.size:
        is_present = np.zeros(values.max() + 1, bool)
        is_present[values] = True
        return np.flatnonzero(is_present).astype(values.dtype, copy=False)
    values = np.sort(values, axis=None)
    return np.asarray(values[mask_run_starts(values)])


def find_first_indices(values: Array) -> Array:
    """Compute `np.unique(values, return_index=True)[1]` without its stable sort."""
    order = np.argsort(values)
    return np.minimum.reduceat(order, np.flatnonzero(mask_run_starts(values[order])))


def search_sorted(sorted_values: Array, queries: Array) -> Array:
    """Compute `np.searchsorted` in the order of `queries`, which has better cache locality."""
    order = np.argsort(queries)
    indices = np.empty_like(order)
    indices[order] = np.searchsorted(sorted_values, queries[order])
    return indices


def is_in(values: Array, candidates: Array) -> Array:
    """Compute `np.isin` for vectors, in less memory."""
    if not len(candidates):
        return np.zeros(len(values), bool)
    order = np.argsort(values)  # Sorted queries have better cache locality.
    values, candidates = values[order], np.sort(candidates)
    is_member = np.empty(len(values), bool)
    is_member[order] = candidates.take(np.searchsorted(candidates, values), mode="clip") == values
    return is_member
