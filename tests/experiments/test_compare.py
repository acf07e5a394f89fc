import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy.special import expit

import keras_sinc as ks
from keras_sinc import cli
from keras_sinc.experiments import storage
from keras_sinc.experiments.comparison import run, training
from keras_sinc.experiments.comparison.task import Task
from tests.experiments import synthetic_data

pytestmark = pytest.mark.any_backend
SMALL_MODEL_FLAGS = ["--depth", "1", "--units", "8", "--splits", "1"]


def run_compare(*arguments):
    return cli.main(["compare", *SMALL_MODEL_FLAGS, *map(str, arguments)])


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def tables(tmp_path):
    """CSV files in which a node's class is its only neighbour's feature."""
    directory, bits = tmp_path / "pairs", np.random.default_rng(0).integers(2, size=200)
    ids = ["=1+1", *(f"n{i}" for i in range(1, 200))]
    classes = [("@no", "yes")[bits[i ^ 1]] if i != 5 else "" for i in range(200)]
    directory.mkdir()
    nodes = [f"{name},{bit},{c}" for name, bit, c in zip(ids, bits, classes, strict=True)]
    (directory / "nodes.csv").write_text("\n".join(["id,bit,label", *nodes]))
    edges = [f"{ids[i]},{ids[i + 1]},2" for i in range(0, 200, 2)]
    (directory / "edges.csv").write_text("\n".join(["source,target,weight", *edges]))
    return directory


@pytest.mark.slow
def test_compare_resumes_and_writes_predictions(tables, tmp_path, monkeypatch, capsys):
    output_directory, trained, train = tmp_path / "out", [], training.train_model

    def interrupt_second_run(candidate, *arguments):
        trained.append(candidate.conv)
        if len(trained) == 2:
            raise KeyboardInterrupt
        return train(candidate, *arguments)

    monkeypatch.setattr(training, "train_model", interrupt_second_run)
    command = [tables, "--models", "mlp", "sinc", "--epochs", 80, "--out", output_directory]
    assert (run_compare(*command), run_compare(*command)) == (130, 0)
    assert trained == ["mlp", "sinc", "sinc"]
    assert "node classification into 2 classes, on 199 labelled nodes" in capsys.readouterr().out
    mlp, sinc = json.loads((output_directory / "results.json").read_text())["runs"]
    assert mlp["test"] < 0.8 < sinc["test"]

    rows = read_rows(output_directory / "predictions.csv")
    assert [row["id"] for row in rows[:2]] == ["'=1+1", "n1"]
    assert {row["prediction"] for row in rows} == {"'@no", "yes"}
    assert rows[5]["label"] == rows[5]["split"] == ""
    assert all(row["label"] == row["prediction"] for row in rows if row["split"] == "test")
    model = keras.saving.load_model(output_directory / "best.keras")
    graph = ks.io.read_csv(tables / "edges.csv", tables / "nodes.csv", like=model)
    is_yes = model.predict(graph, verbose=0)[:, 0] > 0
    assert is_yes.tolist() == [row["prediction"] == "yes" for row in rows]
    probabilities = [[float(row[f"probability_{c}"]) for c in ("@no", "yes")] for row in rows]
    expected = expit(model.predict(graph, verbose=0) * [-1, 1])
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)

    before = (output_directory / "results.json").read_bytes()
    assert run_compare(*command, "--rate", 0.5) == 1
    assert "differs in rate (it has `--rate 0.02`)" in capsys.readouterr().err
    assert (output_directory / "results.json").read_bytes() == before
    options = ["--models", "mlp", "--epochs", 1, "--out", output_directory, "--overwrite"]
    assert run_compare(tables, *options) == 0
    assert [path.name for path in (output_directory / "models").iterdir()] == ["mlp.keras"]


@pytest.mark.slow
def test_corrupt_model_is_retrained_before_copy_to_best(tables, tmp_path):
    command = [tables, "--models", "mlp", "--epochs", 2, "--out", tmp_path]
    assert run_compare(*command) == 0
    expected = keras.saving.load_model(tmp_path / "best.keras").get_weights()
    path = tmp_path / "models" / "mlp.keras"
    path.write_bytes(path.read_bytes()[:5000])
    assert run_compare(*command) == 0
    for file in (path, tmp_path / "best.keras"):
        np.testing.assert_equal(keras.saving.load_model(file).get_weights(), expected)


def test_reader_errors_name_flags(tmp_path, capsys):
    nodes = ["id,y", *(f"{i},{(0, 1, 'unknown')[i % 3]}" for i in range(60))]
    (tmp_path / "nodes.csv").write_text("\n".join(nodes), encoding="utf-16")
    (tmp_path / "edges.csv").write_text("batch,who,whom\n0.5,1,2\n", encoding="utf-16")
    command = [tmp_path, "--label", "y", "--models", "mlp", "--epochs", 1]
    command += ["--out", tmp_path / "out"]
    for message, flags in [
        ('is UTF-16 text. Pass "utf-16" as its `--encoding`', ["--encoding", "utf-16"]),
        ("`--source` and `--target`", ["--source", "who", "--target", "whom"]),
        ("`--unlabelled 'unknown'`", ["--unlabelled", "unknown"]),
    ]:
        assert run_compare(*command) == 1
        assert message in capsys.readouterr().err
        command += flags
    assert run_compare(*command) == 0
    assert "on 40 labelled nodes" in capsys.readouterr().out


def test_compare_resumes_with_version_1_molecule_features(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "2-compare-molecules"
    output_directory = shutil.copytree(stored, tmp_path / "out")
    options = ["--models", "mlp", "--epochs", 2, "--out", output_directory]
    assert run_compare(output_directory / "molecules.csv", *options) == 0
    assert (output_directory / "results.json").read_text() == (stored / "results.json").read_text()
    assert len(read_rows(output_directory / "predictions.csv")) == 20


def test_compare_rejects_locked_directory(tables, tmp_path, capsys):
    with storage.lock_directory(tmp_path):
        assert run_compare(tables, "--out", tmp_path) == 1
    assert "Another process has locked" in capsys.readouterr().err


@pytest.mark.slow
def test_smiles_predictions_are_in_label_units(tmp_path):
    isomers = enumerate(synthetic_data.make_isomers(60))
    lines = [f"m{i};{smiles};{1000 + label * 500},5" for i, (smiles, label) in isomers]
    (tmp_path / "m.csv").write_text("\n".join(["name;SMILES;boils", *lines]))
    options = ["--label", "boils", "--models", "gin", "--rate", 0.03, "--epochs", 60]
    assert run_compare(tmp_path / "m.csv", *options, "--out", tmp_path) == 0
    rows = read_rows(tmp_path / "predictions.csv")
    assert rows[1]["id"] == "m1"
    assert np.mean([abs(float(row["prediction"]) - float(row["label"])) for row in rows]) < 100


@pytest.mark.slow
def test_compare_uses_tu_folds_in_parallel_jobs(tmp_path):
    dataset, folds = synthetic_data.write_tu_dataset(tmp_path)
    options = ["--folds", folds, "--models", "gin", "--rate", 0.03, "--readout", "sum"]
    options += ["--epochs", 40, "--splits", 2, "--jobs", 2]
    assert run_compare(dataset, *options, "--out", tmp_path) == 0
    rows = [row for row in read_rows(tmp_path / "predictions.csv") if row["split"] == "test"]
    assert {row["id"]: row["prediction"] for row in rows} == {"4": "1", "5": "2", "6": "3"}
    assert keras.saving.load_model(tmp_path / "best.keras").get_config()["readout"] == "sum"


def test_roc_auc_counts_ties_as_half_and_skips_missing_labels():
    graph = ks.Graph(
        np.ones(6), [], [], node_labels=[0, 0, 0, 0, 1, np.nan], class_names=["a", "b"]
    )
    task = Task.from_data(graph)
    assert task.metric == "ROC AUC"
    assert task.compute_score(np.arange(6), np.array([[0], [1], [2], [3], [2], [9]])) == 2.5 / 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "existing path. Received: absent.csv"),
        (["pairs/edges.csv"], "pass the node file"),
        (["pairs", "--label", "age"], "age"),
        (["pairs", "--models", "gat"], "weights"),
        (["pairs", "--out", "occupied"], "--overwrite"),
        (["many.csv"], "['a', 'b']"),
    ],
)
def test_invalid_arguments_print_one_error_line(arguments, message, tables, monkeypatch, capsys):
    monkeypatch.chdir(tables.parent)
    Path("many.csv").write_text("smiles,a,b\nC,1,2\n")
    Path("occupied").mkdir()
    Path("occupied/best.keras").write_text("user data")
    assert run_compare(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("occupied/best.keras").read_text() == "user data"


@pytest.mark.parametrize(("version", "readout"), [(1, "mean"), (2, "sum")])
def test_stored_results_load(tmp_path, version, readout):
    stored = (Path(__file__).parents[1] / "stored" / f"{version}-compare.json").read_text()
    (tmp_path / "results.json").write_text(stored)
    content = json.loads(stored)
    setup = content["setup"] | {"readout": readout}
    assert list(run.open_store(tmp_path).restore_runs(setup, False).values()) == content["runs"]
    with pytest.raises(ValueError, match=f"--readout {readout}"):
        run.open_store(tmp_path).restore_runs(setup | {"readout": "max"}, False)
