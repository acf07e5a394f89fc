import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc import cli
from keras_sinc.experiments import protocol, results
from keras_sinc.experiments.paper_models import build_paper_model

PARAMETER_COUNTS = {
    "gcn": 48,
    "sage": 66,
    "gatv2": 64,
    "gin": 320,
    "sir": 336,
    "pna": 403,
    "egc-s": 104,
    "egc-m": 120,
    "sinc": 352,
}


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_parameter_counts_match_paper(name):
    weights = build_paper_model(name).trainable_weights
    assert sum(math.prod(weight.shape) for weight in weights) == PARAMETER_COUNTS[name]


def test_initial_weights_depend_only_on_seed():
    for name in PARAMETER_COUNTS:
        first, second = (build_paper_model(name, seed=1).get_weights() for _ in range(2))
        assert all(map(np.array_equal, first, second))
    conv = build_paper_model("sinc").get_layer("conv")
    assert 0.7 < np.abs(conv.query.bias.numpy()).max() <= 1
    assert 0.2 < np.abs(conv.relation.kernel.numpy()).max() <= 0.25


def test_learning_rate_halves_after_11_plateau_epochs():
    model = build_paper_model("gcn")
    model.compile(keras.optimizers.SGD(1.0))
    callback, learning_rates = protocol.HalveOnPlateau(), []
    callback.set_model(model)
    for epoch, loss in enumerate([1e-6, 0.9e-6, *[0.89995e-6] * 22]):
        callback.on_epoch_end(epoch, {"loss": loss})
        learning_rates.append(float(model.optimizer.learning_rate.numpy()))
    assert learning_rates == [1] * 12 + [0.5] * 11 + [0.25]


def test_shortcut_fails_on_sparse_graphs_with_large_weights():
    graphs = ks.datasets.unique_signature(500, max_weight=10, edge_prob=0.1)
    assert protocol.score_shortcut(graphs, 10) == pytest.approx(0.76, abs=0.01)


@pytest.mark.any_backend
@pytest.mark.slow
def test_sinc_outperforms_gin_on_unique_signature():
    data = protocol.make_datasets(1, 0.3)
    sinc, gin = (protocol.train_paper_model(name, *data, 0, 50)[1] for name in ("sinc", "gin"))
    assert sinc["balanced_accuracy"] > 0.995
    assert gin["balanced_accuracy"] == pytest.approx(0.84, abs=0.01)


@pytest.fixture
def run_reproduce(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "TRAIN_SIZE", 300)
    monkeypatch.setattr(protocol, "TEST_SIZE", 20)
    common = ["reproduce", "--seeds", "1", "--epochs", "2", "--out", str(tmp_path)]
    return lambda *arguments: cli.main([*common, *arguments])


@pytest.mark.slow
def test_interrupted_sweep_resumes(run_reproduce, tmp_path, monkeypatch, capsys):
    train, trained = protocol.train_paper_model, []

    def interrupt_second_run(name, *arguments):
        trained.append(name)
        if len(trained) == 2:
            raise KeyboardInterrupt
        return train(name, *arguments)

    monkeypatch.setattr(protocol, "train_paper_model", interrupt_second_run)
    assert run_reproduce("--models", "GCN,gin") == 130
    assert run_reproduce("--models", "gcn", "gin") == 0
    assert run_reproduce("--models", "gin") == 0
    assert trained == ["gcn", "gin", "gin"]

    runs = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert [(r["model"], len(r["train_loss"])) for r in runs] == [("gcn", 2), ("gin", 2)]
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert table in capsys.readouterr().out
    assert all(
        text in table for text in (f"{runs[1]['balanced_accuracy']:.4f}", "0.8359", "Shortcut")
    )
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.any_backend
@pytest.mark.slow
def test_long_recipe_stores_separate_runs_and_scores_large_graphs(run_reproduce, tmp_path):
    assert run_reproduce("--models", "sinc") == 0
    assert run_reproduce("--models", "sinc", "--recipe", "long", "--max-weight", "1", "2") == 0
    paper, long, _ = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert long["train_loss"][-1] < paper["train_loss"][-1]
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert f"{long['on_large_graphs']:.4f}" in table
    rows = [line.split("|") for line in table.splitlines() if line.startswith("|")]
    overview = {cells[1].strip(): cells[2].strip() for cells in rows}
    assert overview["SINC-GCN"] == f"{long['balanced_accuracy']:.4f} (1)"
    assert overview["… on 200 nodes"] == f"{long['on_large_graphs']:.5f}"
    assert overview["… paper"] == "1.0000"


@pytest.mark.any_backend
@pytest.mark.slow
def test_rotated_recipe_outperforms_shortcut_on_sparse_graphs():
    train, test = (
        ks.datasets.unique_signature(n, max_weight=10, edge_prob=0.1, seed=n) for n in (2000, 200)
    )
    _, record = protocol.train_paper_model("sinc", train, test, 0, 20, "rotated")
    assert record["balanced_accuracy"] > 0.99


@pytest.mark.any_backend
@pytest.mark.slow
def test_training_uses_graph_loader_without_tensorflow(run_reproduce, monkeypatch):
    monkeypatch.setattr(protocol.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(ks.data, "to_tf_dataset", None)
    assert run_reproduce("--models", "gcn") == 0


@pytest.mark.any_backend
@pytest.mark.parametrize("text", ["{", "[]", '{"format": "other"}'])
def test_invalid_results_file_is_not_modified(run_reproduce, tmp_path, text, capsys):
    (tmp_path / "results.json").write_text(text)
    assert run_reproduce() == 1
    assert "results.json is not a results file" in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == text


@pytest.mark.any_backend
def test_failed_write_preserves_results(tmp_path, monkeypatch):
    stored = Path(__file__).parents[1] / "stored" / "1-results.json"
    path = tmp_path / "results.json"
    path.write_bytes(stored.read_bytes())
    assert [run.model for run in results.read_results(path)] == ["gcn"]

    def raise_disk_full(_):
        raise OSError("no space")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        results.add_result(path, results.Run("gin", 1, 0.3, "paper", 2, 0), {})
    remaining = [file for file in tmp_path.iterdir() if file.name != ".lock"]
    assert [file.read_bytes() for file in remaining] == [stored.read_bytes()]


@pytest.mark.any_backend
def test_concurrent_add_result_keeps_all_runs(tmp_path):
    def add_run(seed):
        metrics = {"balanced_accuracy": 1, "shortcut": 1, "train_loss": []}
        results.add_result(path, results.Run("gin", 1, 0.3, "paper", 2, seed), metrics)

    path = tmp_path / "results.json"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_run, range(16)))
    assert sorted(run.seed for run in results.read_results(path)) == list(range(16))


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--models", "gnn"], "must be one of sinc"), (["--edge-prob", "3"], "from 0 to 1")],
)
def test_invalid_options_exit_with_usage_error(run_reproduce, arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_reproduce(*arguments)
    assert message in capsys.readouterr().err
