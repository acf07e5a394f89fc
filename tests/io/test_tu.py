import zipfile

import numpy as np
import pytest

import keras_sinc as ks

pytestmark = pytest.mark.any_backend

TU_FILES = {
    "A": "1, 2\n2, 1\n1, 2\n4, 5\n5, 4\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "3\n1\n3\n7\n1\n",
    "node_attributes": "0.5\n1.5\n2.5\n3.5\n4.5\n",
    "edge_labels": "0\n0\n0\n1\n1\n",
}


def write_tu_dataset(directory, transform=lambda text: text, **files):
    directory.mkdir(exist_ok=True, parents=True)
    for part, text in (TU_FILES | files).items():
        if text is not None:
            (directory / f"TOY_{part}.txt").write_bytes(transform(text).encode())
    return directory


def assert_toy_dataset(graphs):
    first, second = graphs
    assert graphs.feature_names == ("attribute 0", "label=1", "label=3", "label=7")
    assert first.nodes.tolist() == [[0.5, 0, 1, 0], [1.5, 1, 0, 0], [2.5, 0, 1, 0]]
    assert (first.senders.tolist(), first.receivers.tolist()) == ([0, 1], [1, 0])
    assert (second.senders.tolist(), second.edges.tolist()) == ([0, 1], [[0, 1], [0, 1]])
    assert (graphs.fields["graph_label"].tolist(), graphs.class_names) == ([1, 0], ("-1", "1"))


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: "\n" + text.replace("\n", " \n") + "  \n\n",
    ],
)
def test_reads_directory(tmp_path, transform):
    assert_toy_dataset(ks.io.read_tu(write_tu_dataset(tmp_path, transform)))


def test_reads_zip_and_parent_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "any.zip", "w") as archive:
        for part, text in TU_FILES.items():
            archive.writestr(f"TOY//TOY_{part}.txt", text)
            archive.writestr(f"__MACOSX/TOY/._TOY_{part}.txt", b"\0\5")
    assert_toy_dataset(ks.io.read_tu(tmp_path / "any.zip"))
    write_tu_dataset(tmp_path / "raw")
    assert_toy_dataset(ks.io.read_tu(str(tmp_path)))


def test_nodes_unsorted_by_graph(tmp_path):
    files = {"A": "1,3\n5,2\n", "graph_indicator": "2\n1\n2\n1\n1\n", "edge_labels": None}
    first, second = ks.io.read_tu(write_tu_dataset(tmp_path, **files))
    assert first.nodes[:, 0].tolist() == [1.5, 3.5, 4.5]
    assert [(g.senders.item(), g.receivers.item()) for g in (first, second)] == [(2, 0), (0, 1)]


def test_features_default_to_one_hot_degrees(tmp_path):
    graphs = ks.io.read_tu(write_tu_dataset(tmp_path, node_labels=None, node_attributes=None))
    assert graphs.feature_names == ("degree=0", "degree>=1")
    assert graphs.fields["nodes"].argmax(1).tolist() == [1, 1, 0, 1, 1]


def test_regression_and_no_edges(tmp_path):
    files = {"graph_labels": None, "graph_attributes": "2\n7\n", "A": "", "edge_labels": ""}
    graphs = ks.io.read_tu(write_tu_dataset(tmp_path, **files))
    assert (graphs.fields["graph_label"].tolist(), graphs.class_names) == ([2, 7], None)
    assert graphs.num_edges == 0


def test_like_reuses_node_encoding(tmp_path):
    reference = ks.io.read_tu(write_tu_dataset(tmp_path / "old"))
    write_tu_dataset(tmp_path / "new", node_labels="7\n7\n3\n3\n3\n", graph_labels="1\n1\n")
    graphs = ks.io.read_tu(tmp_path / "new", like=reference)
    assert (graphs.feature_names, graphs.class_names) == (
        reference.feature_names,
        reference.class_names,
    )
    assert graphs[0].nodes[:, 1:].argmax(1).tolist() == [2, 2, 1]
    assert graphs.fields["graph_label"].tolist() == [1, 1]
    with pytest.raises(ValueError, match="label=1"):
        ks.io.read_tu(tmp_path / "old", like=ks.io.read_tu(tmp_path / "new"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"A": None}, "0 files named"),
        ({"graph_indicator": None}, "TOY_graph_indicator.txt is missing"),
        ({"A": "0, 1\n"}, "Row 1 of TOY_A.txt.*from 1 to 5"),
        ({"A": "1, 2\n3, 4\n"}, "Row 2 of TOY_A.txt joins nodes of two graphs"),
        ({"A": "1, 2\n#N/A, 1\n"}, "TOY_A.txt.*#N/A"),
        ({"A": "1; 2\n"}, "TOY_A.txt must be comma-separated numbers in UTF-8"),
        ({"graph_indicator": "1\n1\n1\n3\n3\n"}, "no nodes to graph 2"),
        ({"node_labels": "1\n2\n"}, "TOY_node_labels.txt needs 5 rows.*Received: 2"),
        ({"node_attributes": "1\nnan\n1\n1\n1\n"}, "TOY_node_attributes.txt.*finite"),
    ],
)
def test_invalid_file_error_names_file(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        ks.io.read_tu(write_tu_dataset(tmp_path, **files))


def test_rejects_invalid_path(tmp_path):
    with pytest.raises(FileNotFoundError):
        ks.io.read_tu(tmp_path / "absent")
    with pytest.raises(ValueError, match="directory or zip file"):
        ks.io.read_tu(write_tu_dataset(tmp_path) / "TOY_A.txt")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("MUTAG", (188, 3371, 7442, 7)),
        ("MUTAG.zip", (188, 3371, 7442, 7)),
        ("PROTEINS", (1113, 43471, 162088, 4)),
        ("NCI1", (4110, 122747, 265506, 37)),
    ],
)
def test_published_dataset_sizes(real_data, name, counts):
    graphs = ks.io.read_tu(real_data / "tu" / name)
    assert (len(graphs), graphs.num_nodes, graphs.num_edges, len(graphs.feature_names)) == counts
    assert np.unique(graphs.fields["graph_label"]).tolist() == [0, 1]


def test_like_reuses_edge_feature_names(tmp_path):
    reference = ks.io.read_tu(write_tu_dataset(tmp_path / "old"))
    assert reference.edge_feature_names == ("label=0", "label=1")
    graphs = ks.io.read_tu(
        write_tu_dataset(tmp_path / "new", edge_labels="1\n" * 5), like=reference
    )
    assert graphs.fields["edges"].tolist() == [[0, 1]] * 4
    with pytest.raises(ValueError, match="must have `like.edge_feature_names`"):
        ks.io.read_tu(write_tu_dataset(tmp_path / "unlabelled", edge_labels=None), like=reference)
