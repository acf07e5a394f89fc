"""Arithmetic on timestamps, which are 64-bit integers, floats or `datetime64`."""

from typing import Any

import numpy as np

from keras_sinc.graph.fields import Array


def get_earliest(dtype: Any) -> Any:
    """Return a time that precedes all others: that of an edge without a time."""
    is_float = dtype.kind == "f"  # the lowest integer is NaT
    return np.array(-np.inf if is_float else np.iinfo(np.int64).min + 1).astype(dtype)


def find_latest(times: Array) -> Any:
    """Return the maximum of `times`, or the result of `get_earliest` if there are none."""
    return times.max(initial=get_earliest(times.dtype))


def get_successors(times: Array) -> Array:
    """Return the next representable value after each of `times`."""
    if times.dtype.kind == "f":
        return np.asarray(np.nextafter(times, np.inf))
    return (times.view(np.int64) + 1).view(times.dtype)


def compute_ages(now: Array, edge_times: Array) -> Array:
    """Return `now - edge_times` as float32, in seconds for dates; 0 for an edge without a time."""
    ages = now - np.where(edge_times == get_earliest(edge_times.dtype), now, edge_times)
    return np.asarray(ages / np.timedelta64(1, "s") if ages.dtype.kind == "m" else ages, np.float32)
