import ast
import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.batch import keys
from tests import public_api
from tests.helpers import BACKEND

ROOT = Path(ks.__file__).parent
SOURCES = {
    path.relative_to(ROOT): path.read_text(encoding="utf-8") for path in sorted(ROOT.rglob("*.py"))
}
IMPORT_ORDER = """graph io datasets batch data backend ops layers losses metrics training validation
inference saving models plot __init__ experiments cli __main__"""


def iterate_imports(source):
    """Yield the dotted name of everything that `source` imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.any_backend
def test_directories_import_only_earlier_ones():
    order = IMPORT_ORDER.split()
    for path, source in SOURCES.items():
        allowed = set(order[: order.index(path.parts[0].removesuffix(".py")) + 1])
        names = [name for name in iterate_imports(source) if name.split(".")[0] == "keras_sinc"]
        parts = [[*name.split("."), ""][1] for name in names]
        assert {part if part in order else "__init__" for part in parts} <= allowed, path
        if "experiments" not in allowed:
            assert not any(x.startswith("keras_sinc_cli") for x in iterate_imports(source)), path


@pytest.mark.any_backend
def test_batch_keys_occur_only_in_batch_directory():
    constants = [value for name, value in vars(keys).items() if name.isupper()]
    names = {key for key in keras.tree.flatten(constants) if isinstance(key, str)}
    names |= {keys.REVERSE + name for name in names}
    assert {"node_graphs", "reverse_tiles_8", "full_in_degrees"} <= names
    for path, source in SOURCES.items():
        if path.parts[0] != "batch":
            literals = {x.value for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Constant)}
            assert not literals & names, path
            assert not any("keras_sinc.batch.keys" in x for x in iterate_imports(source)), path


@pytest.mark.any_backend
def test_backend_name_is_read_only_in_backend_directory():
    paths = [path for path, source in SOURCES.items() if "keras.backend.backend()" in source]
    assert {path.parts[0] for path in paths} <= {"backend", "experiments"}  # the latter records it


@pytest.mark.any_backend
def test_public_api_equals_snapshot():
    assert list(public_api.describe_api()) == public_api.SNAPSHOT.read_text().splitlines()


@pytest.mark.any_backend
def test_public_docstrings_have_examples():
    objects = public_api.iterate_public_objects()
    assert not [path for path, value in objects if ">>>" not in value.__doc__]


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "name",
    [
        module.name
        for module in pkgutil.walk_packages([str(ROOT)], "keras_sinc.")
        if ">>>" in SOURCES.get(Path(*module.name.split(".")[1:]).with_suffix(".py"), "")
    ],
)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ks": ks, "np": np, "keras": keras}
    assert not doctest.testmod(importlib.import_module(name), globs=names).failed


@pytest.mark.any_backend
def test_contributing_example_layer():
    text = (ROOT.parent / "CONTRIBUTING.md").read_text(encoding="utf-8")
    code, names = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {}
    exec(re.sub(r"(?m)^    ", "", code), names)
    layer, x = names["GraphConv"](1, kernel_initializer="ones"), np.array([[1.0], [2.0]])
    outputs = layer((x, np.ones((3, 2))), {"senders": np.arange(2), "receivers": np.array([2, 2])})
    assert keras.ops.convert_to_numpy(outputs).ravel().tolist() == [2, 2, 5]


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "tensorflow", reason="Keras itself imports JAX where it can")
def test_training_with_one_backend_installed():
    script = f"""
import sys
from importlib.machinery import PathFinder
absent = {{"jax", "tensorflow", "torch"}} - {{"{BACKEND}"}}
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
import keras_sinc as ks
graphs = ks.datasets.unique_signature(4)
model = ks.GNN(1, depth=1, units=4, activation="sigmoid")
model.compile("adam", "bce")
model.fit(graphs, batch_size=2, verbose=0)
print(len(model.predict(graphs, verbose=0)) == graphs.num_nodes)
try:
    ks.data.to_tf_dataset(graphs, 2)
except ImportError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.startswith("True\n`to_tf_dataset` needs TensorFlow"), run.stderr
