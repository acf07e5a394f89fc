"""Portability across processes and backends, of `.keras` files and of SavedModels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.saving import saved_model
from tests import helpers
from tests.saving import zoo

ROOT = Path(__file__).parents[2]
requires_tensorflow = pytest.mark.skipif(
    helpers.BACKEND != "tensorflow", reason="exports in-process"
)


def run_python(*arguments, backend=helpers.BACKEND, check=True):
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"KERAS_BACKEND": backend},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert not (check and process.returncode), process.stderr
    return process


SERVE_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["keras_sinc", "jax", "torch"]))
import numpy as np, tensorflow as tf
directory, *cases = sys.argv[1:]
served = tf.saved_model.load(directory)
default = served.signatures["serving_default"]
for case in map(np.load, cases):
    x = {name: case[name] for name in default.structured_input_signature[1]}
    for outputs in (served.serve(x), default(**{k: tf.constant(v) for k, v in x.items()})):
        assert {f"y_{name}" for name in outputs} == {key for key in case if key[:2] == "y_"}
        for name, y in outputs.items():
            np.testing.assert_allclose(y, case[f"y_{name}"], atol=1e-4, rtol=1e-4, err_msg=name)
"""


@pytest.mark.slow
@pytest.mark.skipif(helpers.BACKEND == "jax", reason="torch covers the subprocess export")
def test_all_layers_are_served_by_tensorflow_alone(tmp_path):
    model = zoo.build_all_layers_model()
    model.export(tmp_path / "served", verbose=False)
    cases = []
    for i, graphs in enumerate([zoo.GRAPHS[:5], zoo.make_edgeless_graphs()]):
        outputs = {f"y_{name}": y for name, y in model.predict(graphs, verbose=0).items()}
        cases.append(tmp_path / f"{i}.npz")
        np.savez(cases[-1], **helpers.make_unpadded_batch(graphs), **outputs)
    run_python("-c", SERVE_SCRIPT, tmp_path / "served", *cases)


@pytest.mark.slow
def test_saved_models_resume_training_on_other_backends(tmp_path):
    zoo.save_models(tmp_path)
    for backend in sorted({"jax", "tensorflow", "torch"} - {helpers.BACKEND}):
        # JAX and TensorFlow compile all kinds for the files from torch, so once is enough.
        kinds = zoo.KINDS if "torch" in (backend, helpers.BACKEND) else ["gnn"]
        run_python("-m", "tests.saving.zoo", tmp_path, *kinds, backend=backend)


@pytest.mark.skipif(helpers.BACKEND != "torch", reason="only torch has in-place operations")
def test_all_layers_train_in_one_model():
    model = zoo.build_all_layers_model()
    model.compile("adam", helpers.make_logit_loss())
    losses = model.fit(zoo.GRAPHS, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


EXPORT_SCRIPT = """
import sys, keras, numpy as np, keras_sinc as ks

def double(x):
    return 2 * x

class Scale(keras.Layer):
    def __init__(self, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor
    def call(self, x):
        return double(x) * self.factor

class IncompleteConfigScale(Scale):
    def get_config(self):
        return {"name": self.name}

def build_model(layer):
    graph = ks.GraphInput(1)
    conv = ks.layers.SINCConv(1, kernel_initializer="ones", activation=double)
    return ks.GraphModel(graph, layer(conv(graph["nodes"], graph)), level="node")

build_model(Scale(5.0)).export(sys.argv[1])
try:
    build_model(IncompleteConfigScale(7.0)).export(sys.argv[1])
except RuntimeError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(
    helpers.BACKEND != "jax", reason="one backend that exports in a subprocess suffices"
)
def test_export_with_script_classes_and_incomplete_config(tmp_path):
    import tensorflow as tf

    assert (
        "`get_config` omits an argument"
        in run_python("-c", EXPORT_SCRIPT, tmp_path / "served").stdout
    )
    served = tf.saved_model.load(str(tmp_path / "served"))
    outputs = served.serve({"nodes": [[1.0], [2.0]], "senders": [0], "receivers": [1]})
    assert outputs.numpy().tolist() == [[0], [(2 + 1 + 1) * 2 * 2 * 5]]
    assert [path.name for path in tmp_path.iterdir()] == ["served"]


@requires_tensorflow
def test_edgeless_molecule_as_json(tmp_path):
    import tensorflow as tf

    molecules, model = ks.io.from_smiles(["C", "CO"]), ks.GNN(1, level="graph", depth=1, units=4)
    expected = model.predict(molecules, verbose=0)
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    default = served.signatures["serving_default"]
    specs = default.structured_input_signature[1]
    for molecule, prediction in zip(molecules, expected, strict=True):
        x = helpers.make_unpadded_batch(molecule)
        request = json.loads(json.dumps({name: x[name].tolist() for name in specs}))
        tensors = {name: tf.constant(request[name], spec.dtype) for name, spec in specs.items()}
        for outputs in (served.serve(request), default(**tensors)["output_0"]):
            np.testing.assert_allclose(outputs, [prediction], atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="`edges` must have shape"):
        served.serve(request | {"edges": x["edges"].T})


@requires_tensorflow
def test_invalid_request_is_rejected(tmp_path):
    import tensorflow as tf

    model = ks.GNN(1, level="graph", depth=1, units=4)
    model.compile("sgd", helpers.make_logit_loss())
    model.fit(helpers.make_random_graphs(feature_names=["a", "b", "c"]), verbose=0)
    model.export(tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    valid = {
        "nodes": np.ones((3, 3), "f4"),
        "senders": [0],
        "receivers": [1],
        "graph_sizes": [2, 1],
    }
    assert served.serve(valid).shape == (2, 1)
    for change, pattern in [
        ({"senders": [3]}, "`senders` must be at least 0 and below"),
        ({"receivers": [-1]}, "`receivers` must be at least 0 and below"),
        ({"receivers": [1, 1]}, "`receivers` must have one row per edge"),
        ({"receivers": [2]}, "join nodes of one"),
        ({"graph_sizes": [2]}, "must add up"),
        ({"nodes": np.full((3, 3), np.nan, "f4")}, "`nodes` must be finite"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=pattern):
            served.serve(valid | change)
    names = json.loads((tmp_path / "assets.extra" / "names.json").read_text())
    assert names == {"feature_names": ["a", "b", "c"]}


@requires_tensorflow
@pytest.mark.parametrize("stage", ["writing", "moving"])
def test_failed_export_keeps_previous_export(stage, tmp_path, monkeypatch):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    (tmp_path / "notes.txt").write_text("unrelated")
    helpers.build_small_model().export(tmp_path)
    before, calls, replace, write = (
        read_files(),
        iter(range(99)),
        Path.replace,
        saved_model.write_saved_model,
    )

    def raise_error(*_):
        raise OSError("disk full")

    if stage == "writing":
        monkeypatch.setattr(saved_model, "write_saved_model", lambda *a: raise_error(write(*a)))
    else:
        monkeypatch.setattr(
            Path, "replace", lambda *a: (raise_error if next(calls) == 3 else replace)(*a)
        )
    with pytest.raises(OSError, match="disk full"):
        helpers.build_small_model(2).export(tmp_path)
    assert read_files() == before
    assert before[tmp_path / "notes.txt"] == b"unrelated"


@pytest.mark.any_backend
def test_export_rejects_invalid_arguments(tmp_path):
    with pytest.raises(ValueError, match="no weights yet"):
        ks.GNN(1).export(tmp_path)
    with pytest.raises(ValueError, match="`format`"):
        helpers.build_small_model().export(tmp_path, format="openvino")


KILLED_SCRIPT = """
import os, sys, keras
from tests.saving.test_export import train_model
kill = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: epoch == 2 and os._exit(9))
train_model(sys.argv[1], kill)
"""


def train_model(directory, *callbacks):
    keras.utils.set_random_seed(0)
    model = ks.GNN(1, level="graph", depth=1, units=4, dropout=0)
    model.compile("adam", helpers.make_logit_loss())
    callbacks = [
        keras.callbacks.BackupAndRestore(Path(directory, "backup")),
        keras.callbacks.ModelCheckpoint(Path(directory, "last.keras")),
        *callbacks,
    ]
    return model.fit(helpers.make_random_graphs(), epochs=4, callbacks=callbacks, verbose=0)


@pytest.mark.slow
@pytest.mark.any_backend
def test_killed_run_resumes(tmp_path):
    assert run_python("-c", KILLED_SCRIPT, tmp_path / "killed", check=False).returncode == 9
    assert keras.saving.load_model(tmp_path / "killed/last.keras").optimizer.iterations.numpy() == 2
    resumed, uninterrupted = (
        train_model(tmp_path / "killed"),
        train_model(tmp_path / "uninterrupted"),
    )
    assert resumed.epoch == [2, 3]
    assert resumed.history["loss"] == pytest.approx(uninterrupted.history["loss"][2:], rel=1e-5)


@requires_tensorflow
def test_rest_request_in_docs_fits_default_signature(tmp_path):
    import tensorflow as tf

    page = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    request = json.loads(page.split(":predict -d '")[1].split("'")[0])
    model = helpers.build_small_model(features=2)
    model.export(tmp_path, verbose=False)
    signature = tf.saved_model.load(str(tmp_path)).signatures[request["signature_name"]]
    (outputs,) = signature(**{k: tf.constant(v) for k, v in request["inputs"].items()}).values()
    expected = model.predict(ks.Graph(**request["inputs"]), verbose=0)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
