import os
from pathlib import Path

# On a GPU: exact float32 products, and free memory for the tests that start processes.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import keras
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--any-backend", action="store_true", help="keep the `any_backend` tests")


def pytest_collection_modifyitems(config, items):
    """Deselect `any_backend` tests on JAX and TensorFlow, so that they run once."""
    if keras.backend.backend() != "torch" and not config.getoption("--any-backend"):
        deselected = [item for item in items if item.get_closest_marker("any_backend")]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


@pytest.fixture(autouse=True)
def _set_random_seed():
    keras.utils.set_random_seed(0)


@pytest.fixture
def real_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return directory
