"""Robust centres and scales of columns, from a bounded sample of their rows."""

import numpy as np

from keras_sinc.graph.fields import Array

_MAX_ROWS, _MIN_ROWS, _MAX_VALUES = 2**16, 2**12, 2**23
_CHUNK_VALUES = 2**22
_OUTLIER_FACTOR = 5  # times a high quantile of the deviations; 8 standard deviations if Gaussian
_FEATURE_QUANTILE, _LABEL_QUANTILE = 0.9, 0.98
_FLOAT32_EPSILON = 2e-7
_MAX_DISCRETE = 20  # a column with more distinct values is continuous


class ColumnSample:
    """A uniform sample of the rows that are added, which does not depend on their batching.

    Attributes:
        magnitudes: Each column's largest absolute value, over all rows.
    """

    def __init__(self, width: int) -> None:
        self.magnitudes = np.zeros(width, np.float32)
        self._capacity = int(np.clip(_MAX_VALUES // width, _MIN_ROWS, _MAX_ROWS))
        self._rows, self._keys = [np.zeros((0, width), np.float32)], [np.zeros(0)]
        self._rng, self._threshold, self._row_count = np.random.default_rng(0), 1.0, 0

    def add_rows(self, rows: Array, mask: Array | None = None) -> None:
        """Add `rows`, or those that `mask` selects. A memory-mapped array is read in chunks."""
        chunk_rows = max(_CHUNK_VALUES // len(self.magnitudes), 1)
        for start in range(0, len(rows), chunk_rows):
            chunk = np.asarray(rows[start : start + chunk_rows], np.float32)
            chunk = chunk if mask is None else chunk[mask[start : start + chunk_rows]]
            chunk = chunk.reshape(len(chunk), len(self.magnitudes))
            self.magnitudes = np.fmax(self.magnitudes, np.abs(chunk).max(axis=0, initial=0))
            keys = self._rng.random(len(chunk))  # the rows with the lowest keys are kept
            self._rows.append(chunk[keys < self._threshold])
            self._keys.append(keys[keys < self._threshold])
            self._row_count += len(self._keys[-1])
            if self._row_count > 2 * self._capacity:
                self.get_rows()

    def get_rows(self) -> Array:
        """Return the sample, in the order in which its rows were added."""
        rows, keys = np.concatenate(self._rows), np.concatenate(self._keys)
        if len(keys) > self._capacity:
            self._threshold = float(np.partition(keys, self._capacity)[self._capacity])
            rows, keys = rows[keys < self._threshold], keys[keys < self._threshold]
        self._rows, self._keys, self._row_count = [rows], [keys], len(keys)
        return rows


def compute_feature_scaling(sample: ColumnSample, columns: Array, center: bool) -> Array:
    """Return the rows `shift` and `scale` for `columns`. The scale is 0 for a column of zeros."""
    rows = sample.get_rows()
    scaling = np.stack([np.zeros(len(columns)), sample.magnitudes[columns]])
    for index, column in enumerate(columns):
        values = rows[:, column].astype(np.float64)
        if values.any():
            scaling[:, index] = _compute_column_scaling(values, center)
    return scaling


def _compute_column_scaling(values: Array, center: bool) -> tuple[float, float]:
    # A sparse column keeps its zeros, and its other values become about 1, as in a one-hot one.
    is_sparse = not center or 2 * np.count_nonzero(values) < len(values)
    distinct = np.unique(values)
    median = 0 if is_sparse else np.median(distinct if len(distinct) > _MAX_DISCRETE else values)
    # Among the distinct values, a frequent sentinel such as 999999 counts only once.
    bound = min(_compute_bound(v - median, _FEATURE_QUANTILE) for v in (values, distinct))
    inliers = values[np.abs(values - median) <= bound]
    if ((inliers == 0) | (inliers == 1)).all():
        return 0, 1
    # A constant column becomes 1, not 0: it may be the nodes' only feature.
    if is_sparse or inliers.std() <= _FLOAT32_EPSILON * abs(inliers.mean()):
        return 0, float(np.sqrt(np.square(inliers[inliers != 0]).mean()))
    return inliers.mean(), inliers.std()


def compute_label_scaling(sample: ColumnSample, center: bool) -> Array:
    """Return the rows `shift` and `scale` for regression labels, which may hold NaN."""
    scaling = []
    for column in sample.get_rows().T:
        values = column[~np.isnan(column)].astype(np.float64)
        values = values if len(values) else np.zeros(1)
        deviations = values - np.median(values)
        inliers = values[np.abs(deviations) <= _compute_bound(deviations, _LABEL_QUANTILE)]
        shift = inliers.mean() if center else 0
        scaling.append((shift, np.sqrt(np.square(inliers - shift).mean()) or abs(shift) or 1))
    return np.transpose(scaling)


def _compute_bound(deviations: Array, quantile: float) -> float:
    """Return the absolute deviation beyond which a value is an outlier."""
    nonzero = np.abs(deviations[deviations != 0])
    return _OUTLIER_FACTOR * np.quantile(nonzero, quantile, method="lower") if len(nonzero) else 0
