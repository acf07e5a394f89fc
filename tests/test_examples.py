"""Tests that run the examples and the code blocks of the README and the docs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import keras_sinc as ks
from tests import helpers
from tests.experiments import synthetic_data

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_example(monkeypatch, capsys):
    """A function that runs an example script and returns the last number that it prints."""

    def run_script(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        return float(capsys.readouterr().out.split()[-1])

    return run_script


@pytest.mark.slow
@pytest.mark.parametrize("script", ["first_model.py", "own_layer.py"])
def test_example_learns_unique_signature(run_example, script):
    assert run_example(script) > 0.99


@pytest.mark.slow
def test_serve_tfrecords_predicts_positive_node():
    command = [sys.executable, ROOT / "examples/serve_tfrecords.py"]
    process = subprocess.run(command, capture_output=True)
    assert not process.returncode, process.stderr
    assert float(process.stdout.split()[-1]) > 0.5


@pytest.mark.slow
def test_own_data_learns_from_neighbors(run_example, tmp_path):
    paths = synthetic_data.write_paired_csv(tmp_path, "label")
    assert run_example("own_data.py", *paths, "--epochs", 20, "--out", tmp_path) == 1


@pytest.mark.slow
def test_links_learns_from_edges(run_example, tmp_path):
    # Nodes 0 to 19 form a clique, and the rest are isolated. The features are independent of that.
    edges = np.transpose(np.triu_indices(20, 1))
    np.savez(tmp_path / "graph.npz", node_features=np.eye(2)[np.arange(60) % 2], edges=edges)
    assert run_example("links.py", tmp_path / "graph.npz", "--epochs", 10) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("is_learnable", "expected"), [(True, 1), (False, 0.5)])
def test_bitcoin_ratings_learns_only_from_earlier_edges(
    run_example, tmp_path, is_learnable, expected
):
    rng = np.random.default_rng(0)
    raters, receivers = rng.integers(60, size=(2, 3000))
    is_negative = receivers % 2 if is_learnable else rng.integers(2, size=3000)
    rows = np.column_stack([raters, receivers, 5 - 10 * is_negative, np.arange(3000)])
    header = "source,target,weight,timestamp"
    np.savetxt(tmp_path / "ratings.csv", rows, "%d", ",", header=header, comments="")
    auc = run_example("bitcoin_ratings.py", tmp_path / "ratings.csv", "--epochs", 5)
    assert auc == pytest.approx(expected, abs=0.09)


def test_synthetic_isomers_have_identical_atom_features():
    first, second = ks.io.from_smiles([smiles for smiles, _ in synthetic_data.make_isomers(2)])
    assert sorted(first.nodes.tolist()) == sorted(second.nodes.tolist())


@pytest.mark.slow
def test_molecules_learns_from_bonds(run_example, tmp_path):
    rows = [f"{smiles},{label * 1.5}" for smiles, label in synthetic_data.make_isomers(30)]
    (tmp_path / "m.csv").write_text("\n".join(["smiles,y", *rows]))
    options = "--label", "y", "--seeds", 1, "--epochs", 60
    assert run_example("molecules.py", tmp_path / "m.csv", *options) < 0.3  # chance is 0.75


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "minesweeper.py --epochs 20 --depth 1",
        "deep_minesweeper.py --epochs 10 --depth 1 --splits 0 --test",
        "deep_minesweeper.py --epochs 10 --depth 1 --splits 0 --test --torch-start --residual "
        "--cosine --input-dropout 0.1",
        "cora.py --epochs 60 --seeds 1",
    ],
    ids=["minesweeper", "deep", "deep-tuned", "cora"],
)
def test_node_example_learns_from_neighbors(run_example, tmp_path, command):
    script, *options = command.split()
    assert run_example(script, synthetic_data.write_paired_npz(tmp_path), *options) > 0.99


@pytest.mark.slow
def test_large_graph_learns_from_sampled_neighbors(run_example):
    assert run_example("large_graph.py", "--nodes", 5000, "--epochs", 4) > 0.8


@pytest.mark.slow
def test_nci1_learns_from_edges(run_example, tmp_path):
    assert run_example("nci1.py", *synthetic_data.write_tu_dataset(tmp_path), "--epochs", 30) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "path", "epochs", "min_score"),
    [("minesweeper.py", "npz/minesweeper.npz", 60, 0.85), ("nci1.py", "tu/NCI1", 10, 0.7)],
)
def test_example_learns_published_data(run_example, real_data, script, path, epochs, min_score):
    assert run_example(script, real_data / path, "--epochs", epochs) >= min_score


@pytest.mark.slow
def test_readme_quick_start_trains_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic_data.write_paired_csv(tmp_path, "churned")
    text, namespace = (ROOT / "README.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```(?:python|\{ \.python \})\n(.*?)```", text, re.DOTALL):
        exec(code, namespace)
    test = namespace["test"]
    classes = namespace["model"].predict(test, verbose=0).argmax(axis=1)
    np.testing.assert_array_equal(classes, test.node_labels[test.targets])
    assert (tmp_path / "served" / "saved_model.pb").is_file()


@pytest.mark.slow
def test_docs_code_blocks_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for page in ("graphs", "data", "training", "tasks", "layers", "large", "hetero"):
        text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
        for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(code, namespace)
    graph = helpers.make_irregular_graph()
    assert namespace["Mine"](2).predict(graph, verbose=0).shape == (24, 2)
    edge = {"senders": np.array([0]), "receivers": np.array([1])}
    outputs = namespace["Contrast"]()(np.array([[5.0], [2.0]]), edge)
    assert helpers.to_numpy(outputs).tolist() == [[0], [3]]


def test_results_page_snippets_start_at_overview_title():
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    snippets = re.findall(r'--8<-- "(\S+):(-\d+)"', page)
    texts = ((ROOT / path).read_text(encoding="utf-8") for path, _ in snippets)
    first_lines = [
        text.split("\n")[int(line)] for text, (_, line) in zip(texts, snippets, strict=True)
    ]
    assert first_lines == ["All means, with the number of seeds"] * 2
