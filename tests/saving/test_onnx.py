import keras
import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers
from tests.saving import zoo

requires_tensorflow = pytest.mark.skipif(helpers.BACKEND != "tensorflow", reason="in-process")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:tf2onnx")


def assert_equal_outputs(model, path):
    import onnxruntime

    model.export(path, format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(path)
    for graphs in (zoo.GRAPHS[:5], zoo.make_edgeless_graphs()):
        x, expected = helpers.make_unpadded_batch(graphs), model.predict(graphs, verbose=0)
        expected = expected if isinstance(expected, dict) else {"output_0": expected}
        outputs = session.run(list(expected), {i.name: x[i.name] for i in session.get_inputs()})
        for actual, values in zip(outputs, expected.values(), strict=True):
            np.testing.assert_allclose(actual, values, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.any_backend
def test_all_layers_run_in_onnx_runtime(tmp_path):
    assert_equal_outputs(zoo.build_all_layers_model(), tmp_path / "model.onnx")


@requires_tensorflow
def test_wrong_conversion_is_rejected_and_keeps_the_earlier_file(tmp_path):
    model, path = helpers.build_small_model(level="graph"), tmp_path / "model.onnx"
    model.export(path, format="onnx", verbose=False)
    content = path.read_bytes()
    noise = keras.layers.Lambda(lambda h: h + keras.random.normal(keras.ops.shape(h), seed=1))
    with pytest.raises(ValueError, match="does not convert"):
        helpers.build_small_model(between=lambda h, _: noise(h)).export(path, format="onnx")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


@pytest.mark.any_backend
def test_node_embeddings_are_rejected(tmp_path):
    model = ks.GNN(1, units=2, depth=0, node_embeddings=True)
    model.predict(ks.Graph(np.eye(2), [0], [1]), verbose=0)
    with pytest.raises(ValueError, match="`node_embeddings`"):
        model.export(tmp_path / "model.onnx", format="onnx")
