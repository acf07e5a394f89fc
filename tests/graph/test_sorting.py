import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from keras_sinc.graph import sorting

pytestmark = pytest.mark.any_backend

VECTORS = st.lists(st.integers(-5, 5), max_size=300).map(lambda values: np.array(values, np.int64))


@given(VECTORS, VECTORS)
def test_results_equal_numpy(values, queries):
    unique_values, first_indices = np.unique(values, return_index=True)
    assert_array_equal(sorting.sort_unique(values), unique_values)
    assert_array_equal(sorting.find_first_indices(values), first_indices)
    expected = np.searchsorted(np.sort(values), queries)
    assert_array_equal(sorting.search_sorted(np.sort(values), queries), expected)
    assert_array_equal(sorting.is_in(queries, values), np.isin(queries, values))
