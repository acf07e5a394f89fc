import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import keras_sinc as ks
from keras_sinc import cli
from keras_sinc.experiments.comparison import baselines, selection, training
from keras_sinc.experiments.comparison.task import Task

pytestmark = pytest.mark.any_backend
RINGS = [f"C1{'C' * size}{atom}1" for size in range(1, 6) for atom in "CNOS"]


def run_command(*arguments):
    return cli.main(list(map(str, arguments)))


def read_text_table(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


@pytest.fixture(autouse=True)
def use_small_models(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for level, candidates in list(selection.CANDIDATES.items()):
        small = {
            name: c._replace(settings=c.settings._replace(depth=1, units=8))
            for name, c in list(candidates.items())[:2]
        }
        monkeypatch.setitem(selection.CANDIDATES, level, small)


@pytest.fixture
def molecules():
    smiles = ["C" * length + ring for ring in RINGS for length in range(3)]
    frame = pd.DataFrame({"name": [f"m{i}" for i in range(60)], "SMILES": smiles})
    frame["size"] = [len(text) + 0.5 for text in smiles]
    frame["assay date"] = pd.date_range("2020-01-01", periods=60)[::-1].strftime("%Y-%m-%d")
    frame.loc[3, "SMILES"], frame.loc[0, "name"] = "C(", "=1+1"
    frame.to_csv("molecules.csv", index=False)
    return frame


@pytest.fixture
def nodes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"{i:03}" for i in range(100)], "x": rng.normal(size=100)})
    frame["churned"] = rng.choice(["no", "yes"], 100)
    frame["fold"] = ["Train"] * 70 + ["test"] * 25 + [None] * 5
    frame["site"] = np.arange(100) % 10
    edges = pd.DataFrame({"source": frame["id"], "target": rng.permutation(frame["id"])})
    for name, table in ("nodes", frame), ("edges", edges):
        table.to_csv(f"{name}.csv", index=False)
        table.to_parquet(f"{name}.parquet")
    return frame


def test_molecules_from_file_to_scored_rows(molecules, capsys):
    flags = ["--label", "size", "--split", "scaffold", "--epochs", 2, "--out", "out"]
    assert run_command("train", "molecules.csv", *flags) == 0
    printed = capsys.readouterr().out
    assert "row 5: invalid SMILES syntax" in printed
    assert "Split: by scaffold. 47 rows train, 6 validate, 6 test." in printed
    assert read_text_table("out/skipped.csv").values.tolist() == [
        ["5", "C(", "invalid SMILES syntax"]
    ]
    valid = molecules.drop(3)
    subsets = read_text_table("out/predictions.csv").groupby(ks.io.compute_scaffolds(valid.SMILES))
    assert subsets["split"].nunique().max() == 1
    assert Path("out/plot.png").read_bytes().startswith(b"\x89PNG")

    text = "error;smiles;note\n-1e-3;CCO;007\n2;;=A1\n3;C1CC1;a,b\n4;N(C)(C)(C)(C)C;\n"
    Path("new.csv").write_text(text)
    assert run_command("predict", "out/model.keras", "new.csv", "--out", "scored.csv") == 0
    scored = read_text_table("scored.csv")
    assert list(scored) == ["error", "smiles", "note", "prediction", "error_2"]
    assert scored["error"].tolist() == ["-1e-3", "2", "3", "4"]
    assert scored["note"].tolist() == ["007", "'=A1", "a,b", ""]
    assert "missing" in scored["error_2"][1] and "valence" in scored["error_2"][3]
    assert scored["prediction"][[1, 3]].tolist() == scored["error_2"][[0, 2]].tolist() == ["", ""]
    model = keras.saving.load_model("out/model.keras")
    expected = model.predict(ks.io.from_smiles(["CCO", "C1CC1"], like=model), verbose=0)[:, 0]
    np.testing.assert_allclose(scored["prediction"][[0, 2]].astype(float), expected, rtol=1e-5)

    assert run_command("predict", "out", "new.csv", "--out", "new.csv") == 1
    assert Path("new.csv").read_text() == text
    saved = Path("out/model.keras").read_bytes()
    assert run_command("predict", "out", "new.csv", "--out", "out/model.keras") == 1
    assert Path("out/model.keras").read_bytes() == saved


def test_time_split_tests_the_latest_rows_and_resumes(molecules, monkeypatch, capsys):
    command = ["train", "molecules.csv", "--label", "size", "--epochs", 1, "--out", "out"]
    assert run_command(*command, "--split", "time") == 0
    subsets = read_text_table("out/predictions.csv")["split"].tolist()
    assert subsets == ["test"] * 6 + ["val"] * 6 + ["train"] * 47
    monkeypatch.setattr(training, "train_model", None)
    assert run_command(*command, "--split", "time") == 0
    assert run_command(*command) == 1
    assert "differs in data, split" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_split_column_is_no_feature_and_new_labels_are_ignored(nodes, suffix):
    files = [f"edges.{suffix}", f"nodes.{suffix}"]
    flags = ["--label", "churned", "--split", "column:fold", "--exclude", "site", "--epochs", 2]
    assert run_command("train", *files, *flags, "--out", "out") == 0
    subsets = read_text_table("out/predictions.csv")["split"]
    assert subsets[70:].tolist() == ["test"] * 25 + [""] * 5
    assert subsets[:70].value_counts().to_dict() == {"train": 62, "val": 8}
    model = keras.saving.load_model("out/model.keras")
    assert model.feature_names == ("x",)

    new = nodes[::-1].assign(churned="?")
    getattr(new, f"to_{suffix}")(files[1], index=False)
    assert run_command("predict", "out", *files, "--out", f"scored.{suffix}") == 0
    scored = read_text_table("scored.csv") if suffix == "csv" else pd.read_parquet("scored.parquet")
    assert list(scored) == [*nodes, "prediction", "probability_no", "probability_yes", "error"]
    assert scored["id"].tolist() == new["id"].tolist()
    graph = ks.io.from_dataframes(pd.read_parquet("edges.parquet"), nodes, like=model)
    expected = expit(model.predict(graph, verbose=0)[::-1, 0])
    np.testing.assert_allclose(scored["probability_yes"].astype(float), expected, atol=1e-5)
    assert (scored["prediction"] == "yes").tolist() == (expected > 0.5).tolist()


def test_mean_of_models_is_saved_if_it_validates_best(molecules, monkeypatch, capsys):
    def train_biased_model(candidate, task, split, seed, on_epoch):
        model = ks.GNN(1, level="graph", depth=0, units=2)
        model.predict(task.data, verbose=0)
        model.head.kernel.assign(np.zeros((2, 1)))
        model.head.bias.assign([100.0 if candidate.settings.readout == "sum" else -80.0])
        return model, {"val": 90.0, "test": 0.0, "parameters": 1, "seconds": 0}

    monkeypatch.setattr(training, "train_model", train_biased_model)
    assert run_command("train", "molecules.csv", "--label", "size", "--out", "out") == 0
    assert "Best in validation: mean + sum." in capsys.readouterr().out
    assert run_command("predict", "out", "molecules.csv", "--out", "scored.csv") == 0
    assert set(pd.read_csv("scored.csv")["prediction"].dropna()) == {10}


def test_group_column_keeps_groups_together(nodes):
    flags = ["--label", "churned", "--split", "column:site", "--epochs", 1, "--out", "out"]
    assert run_command("train", "edges.csv", "nodes.csv", *flags) == 0
    subsets = read_text_table("out/predictions.csv")["split"].groupby(nodes["site"])
    assert subsets.nunique().max() == 1
    assert subsets.first().value_counts().to_dict() == {"train": 8, "val": 1, "test": 1}


def test_multi_label_predictions_are_named_probabilities(molecules):
    molecules.assign(a=np.arange(60) % 2, b=np.arange(60) // 2 % 2).to_csv("m.csv", index=False)
    assert run_command("train", "m.csv", "--label", "a", "b", "--epochs", 1, "--out", "out") == 0
    assert run_command("predict", "out", "molecules.csv", "--out", "scored.tsv") == 0
    actual = pd.read_csv("scored.tsv", sep="\t")[["prediction_a", "prediction_b"]].drop(3)
    model = keras.saving.load_model("out/model.keras")
    logits = model.predict(ks.io.from_smiles(molecules.SMILES.drop(3)), verbose=0)
    np.testing.assert_allclose(actual, expit(logits), atol=1e-5)


def test_stored_version_1_results_resume():
    stored = json.loads((Path(__file__).parents[1] / "stored" / "1-train.json").read_text())
    Path("out").mkdir()
    shutil.copy(Path(__file__).parents[1] / "stored" / "1-train.json", "out/results.json")
    runs = selection.open_store(Path("out")).restore_runs(stored["setup"], overwrite=False)
    assert list(runs.values()) == stored["runs"] != []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train edges.csv nodes.csv --label churned --split scaffold", "table of SMILES"),
        ("train edges.csv nodes.csv --label churned --split time", "time:NAME"),
        ("train molecules.csv --label size --split column:absent", "'absent'"),
        ("train molecules.csv --label size --split time:name", "date such as"),
        ("predict absent.keras molecules.csv --out o.csv", "existing .keras file"),
        ("predict corrupt.keras molecules.csv --out o.csv", "cannot be loaded"),
    ],
)
def test_invalid_arguments_print_one_error_line(arguments, message, nodes, molecules, capsys):
    Path("corrupt.keras").write_text("text")
    assert run_command(*arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def score_baseline(name, data, smiles=None):
    task = Task.from_data(data, smiles=smiles)
    rows = np.random.default_rng(1).permutation(len(task.labels))
    split = dict(zip(("train", "val", "test"), np.split(rows, [300, 400]), strict=True))
    return baselines.run_baseline(name, task, split, 0, lambda: None)["test"]


@pytest.mark.parametrize("name", ["label-propagation", "plain-gcn"])
def test_node_baselines_learn_communities_and_score_chance_on_coin_flips(name):
    rng, communities = np.random.default_rng(0), np.arange(800) % 2
    senders = rng.integers(800, size=4000)
    receivers = (senders + 2 * rng.integers(400, size=4000)) % 800
    features = rng.normal(size=800) + communities - 0.5  # 69% accuracy without the edges
    graph = ks.Graph(features, senders, receivers, class_names=["a", "b"]).to_undirected()
    assert score_baseline(name, graph.replace(node_labels=communities)) > 0.9
    assert (
        abs(score_baseline(name, graph.replace(node_labels=rng.integers(2, size=800))) - 0.5) < 0.08
    )


def test_ridge_counts_atoms_and_scores_chance_on_coin_flips():
    rng = np.random.default_rng(0)
    smiles = ["".join(rng.choice(list("CCNO"), 8)) for _ in range(800)]
    counts = [100.5 + text.count("N") for text in smiles]
    assert score_baseline("ridge", ks.io.from_smiles(smiles, counts), smiles) < 0.1
    coin_flips = ks.io.from_smiles(smiles, rng.integers(2, size=800))
    assert abs(score_baseline("ridge", coin_flips, smiles) - 0.5) < 0.08


def test_compare_adds_applicable_baselines_but_saves_a_model(nodes, capsys):
    flags = ["--models", "mlp", "ridge", "label-propagation", "--epochs", 1, "--depth", 1]
    flags += ["--label", "churned", "--splits", 1, "--out", "out"]
    assert run_command("compare", "edges.csv", "nodes.csv", *flags) == 0
    runs = json.loads(Path("out/results.json").read_text())["runs"]
    assert [run["model"] for run in runs] == ["mlp", "label-propagation"]
    assert Path("out/best.keras").read_bytes() == Path("out/models/mlp.keras").read_bytes()
    assert "80 rows train" in capsys.readouterr().out


def test_blank_lines_keep_their_position_or_are_reported(molecules, capsys):
    assert (
        run_command("train", "molecules.csv", "--label", "size", "--epochs", 1, "--out", "o") == 0
    )
    Path("one.csv").write_text('smiles\nCCO\n""\n\nCCN\n')
    assert run_command("predict", "o", "one.csv", "--out", "scored.csv") == 0
    assert (read_text_table("scored.csv")["error"] == "").tolist() == [True, False, False, True]
    Path("two.csv").write_text("name,smiles\na,CCO\n\nb,CCN\n")
    assert run_command("predict", "o", "two.csv", "--out", "scored.csv") == 0
    assert "Omitted 1 blank" in capsys.readouterr().out


@pytest.mark.parametrize("is_random", [False, True])
def test_database_rows_learn_from_earlier_rows_only(is_random, capsys):
    """A sale's label is its shop's or a coin flip, which a later row would reveal."""
    rng, days = np.random.default_rng(0), np.datetime64("2020-01-01") + 2 * np.arange(1000)
    shops = rng.integers(20, size=1000)
    labels = rng.integers(2, size=1000) if is_random else shops % 2
    with contextlib.closing(sqlite3.connect("shop.db")) as connection, connection:
        connection.executescript(
            "CREATE TABLE shop (id INTEGER PRIMARY KEY, size);"
            "CREATE TABLE sale (id INTEGER PRIMARY KEY, shop REFERENCES shop, day, fraud);"
            "CREATE TABLE refund (sale REFERENCES sale, day)"
        )
        connection.executemany("INSERT INTO shop VALUES (?, ?)", [(i, i % 2) for i in range(20)])
        rows = zip(range(1000), shops.tolist(), days.astype(str), labels.tolist(), strict=True)
        connection.executemany("INSERT INTO sale VALUES (?, ?, ?, ?)", rows)
        refunds = [(i, str(days[i] + 1)) for i in np.flatnonzero(labels).tolist()]
        connection.executemany("INSERT INTO refund VALUES (?, ?)", refunds)
    assert (
        run_command("train", "shop.db", "--label", "sale.fraud", "--epochs", 8, "--out", "o") == 0
    )
    assert "Split: by the rows' times" in capsys.readouterr().out
    assert run_command("predict", "o", "shop.db", "--out", "scored.csv") == 0
    scored = pd.read_csv("scored.csv")
    assert list(scored)[:5] == ["id", "shop", "day", "fraud", "prediction"]
    accuracy = (scored["prediction"] == labels).mean()
    assert accuracy == pytest.approx(0.5 if is_random else 1, abs=0.07)
