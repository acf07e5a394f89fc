import numpy as np
import pytest

from benchmarks import hetero, keras_runner, report, sampled, timing, workloads
from benchmarks.__main__ import LAYERS, NON_SPARSE_LAYERS
from tests.helpers import BACKEND


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "torch", reason="PyG needs the torch backend")
@pytest.mark.filterwarnings("ignore")  # raised by PyG
@pytest.mark.parametrize("layer", LAYERS)
def test_keras_and_pyg_outputs_match(layer, monkeypatch):
    from benchmarks import pyg_runner

    monkeypatch.setattr(timing, "MIN_SECONDS", 0)
    workload = workloads.make_dense() if layer != "sinc" else workloads.make_molecules()
    workload = workload._replace(graphs=workload.graphs[:4], depth=2)
    workload = workload.with_edge_features() if "edges" in layer else workload
    actual = keras_runner.run_benchmark(workload, layer)["outputs"]
    for mode in ["eager"] if layer in NON_SPARSE_LAYERS else ["eager", "sparse"]:
        expected = pyg_runner.run_benchmark(workload, layer, mode)["outputs"]
        np.testing.assert_allclose(actual, expected, atol=5e-3 * np.abs(expected).max())


@pytest.mark.any_backend
def test_speedups_use_fastest_pyg_mode_per_metric(tmp_path):
    def make_result(step, predict):
        defaults = dict.fromkeys(["batching_ms", "first_epoch_s", "peak_mb"], 1)
        return {
            "step_ms": step,
            "predict_ms": predict,
            "outputs": [1],
            "tolerance": 5e-3,
        } | defaults

    sides = {
        "pyg-eager": [make_result(8, 6)],
        "pyg-sparse": [make_result(9, 3)],
        "jax": [make_result(2, 1), make_result(4, 1)],
    }
    assert "| c | jax | 3.0 | 3.0 (2.0–4.0) | 1.0 | 3.0 |" in report.format_rows("c", sides)
    assert not report.has_matching_outputs(make_result(1, 1) | {"outputs": [1.1]}, sides)
    report.plot_speedups({"c": sides}, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size


@pytest.mark.any_backend
@pytest.mark.parametrize("layer", ["loader", "sinc"])
def test_sampled_benchmark_reports_a_duration(layer, tmp_path, monkeypatch):
    monkeypatch.setattr(sampled, "BATCH_SIZE", 4)
    sampled.save_graph(tmp_path / "graph.npz", 100, 500)
    with np.load(tmp_path / "graph.npz") as data:
        assert 0 < sampled.time_keras(dict(data), layer, [3, 2]) < np.inf


@pytest.mark.any_backend
@pytest.mark.parametrize("is_sampled", [False, True])
def test_hetero_benchmark_reports_a_duration(is_sampled, monkeypatch):
    for name, value in ("NODE_COUNT", 40), ("EDGE_COUNT", 200), ("TARGET_COUNT", 8):
        monkeypatch.setattr(hetero, name, value)
    monkeypatch.setattr(timing, "MIN_SECONDS", 0)
    assert 0 < hetero.time_keras(is_sampled, *hetero.make_data(2, 4)) < np.inf
