import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from tests.io.graphs import STRINGS, assert_graphs_equal, get_edge_list, random_graphs, to_tables

pytestmark = pytest.mark.any_backend

EDGES = "Weight,TARGET,Source\n1.5,NA,007\n2,7,NA\n"
NODES = "age,id,member,colour,kind\n1.25,7,True,red,b\n30,007,false,blue,\n-4,NA,TRUE,red,a\n"
INTEGER_EDGES = "source,target\n" + "".join(f"{i},{i + 1}\n" for i in range(8))


@pytest.fixture
def read(tmp_path):
    def read_texts(edges=EDGES, nodes=None, **arguments):
        paths = []
        for name, text in {"edges.csv": edges, "nodes.csv": nodes}.items():
            if text is not None:
                paths.append(tmp_path / name)
                paths[-1].write_bytes(text if isinstance(text, bytes) else text.encode())
        return ks.io.read_csv(*paths, **arguments)

    return read_texts


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", ",\n"),
        lambda text: "\n" + text.replace("\n", "\n\n  \n") + ",,\n",
        lambda text: "Friends\n\n" + text,
        lambda text: "Friends, 2024\n\n" + text,
        lambda text: "Friends,,\n,,\n" + text,
        lambda text: "# Exported: Monday, 9:00\n# By: me\n" + text,
        lambda text: "".join('"' + row.replace(",", '", "') + '"\n' for row in text.split()),
        lambda text: "".join(f"{i or ''},{row}\n" for i, row in enumerate(text.split())),
    ],
)
def test_file_format_variants(read, transform):
    graph = read(transform(EDGES), transform(NODES), label="kind", directed=True)
    assert graph.node_ids.tolist() == ["7", "007", "NA"]
    assert get_edge_list(graph, "edge_weights") == [("007", "NA", 1.5), ("NA", "7", 2)]
    assert graph.feature_names == ("age", "member", "colour=blue", "colour=red")
    assert graph.nodes.tolist() == [[1.25, 1, 0, 1], [30, 0, 1, 0], [-4, 1, 0, 1]]
    np.testing.assert_array_equal(graph.node_labels, [1, np.nan, 0])
    assert (graph.class_names, graph.edges) == (("a", "b"), None)


@given(
    random_graphs(STRINGS) | random_graphs(st.integers(-(10**17), 10**17)), st.sampled_from(",;\t")
)
def test_round_trip(tmp_path_factory, graph, separator):
    paths = [tmp_path_factory.mktemp("csv") / name for name in ("edges.csv", "nodes.csv")]
    decimal = "," if separator == ";" else "."
    for columns, path in zip(to_tables(graph), paths, strict=True):
        pd.DataFrame(columns).to_csv(path, index=False, sep=separator, decimal=decimal)
    if graph.node_ids.tolist() == ["7"]:
        graph = graph.replace(node_ids=[7])
    assert_graphs_equal(ks.io.read_csv(*paths, directed=True, like=graph), graph)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n10,2\n2,2\n",
        "10,2\n2,2\n",
        "# FromNodeId\tToNodeId\n10\t2\n2\t2\n",
        "to,from\n2.0,10\n2.0,2\n",
        "id,a,b\n0,10,2\n1,2,2\n",
        "10 2\n2 2\n",
        "# An edge list, from source to target\n%\n  10   2 \n#comment\n\n2\t2\n# the end\n",
        "10\t2\n# part\ttwo\n#part\tthree\n% part four\n2\t2\n",
        "#source,target\n10,2\n# 2,10\n# a, b, c\n2,2\n",
        "1.000000000000000000e+01 2.000000000000000000e+00\n" + "2.000000000000000000e+00 " * 2,
        "# to from\n2 10\n2 2\n",
        "Members, May\n\nfrom,to\n10,2\n2,2\n",
        "Members, May\n\nwho,whom\n10,2\n2,2\n",
    ],
)
def test_edge_file_without_node_file(read, text):
    graph = read(text)
    assert (graph.node_ids.tolist(), graph.nodes.tolist()) == ([2, 10], [[1], [1]])
    assert (get_edge_list(graph), graph.edges) == ([(10, 2), (2, 10), (2, 2)], None)
    assert get_edge_list(read(text, directed=True)) == [(10, 2), (2, 2)]


@pytest.mark.parametrize("text", ["# FromNodeId\tToNodeId\n0\t1\n0\t2\n", "0 1\n0 2\n"])
def test_first_edge_0_1_is_not_header(read, text):
    assert get_edge_list(read(text, directed=True)) == [(0, 1), (0, 2)]


def test_mixed_whitespace_and_typed_headers(read):
    graph = read("% asym\n26 20\t3\t1600147063\n20 7\t1\t1600147064\n", directed=True)
    assert get_edge_list(graph, "edges", "edge_times") == [
        (20, 7, [1], 1600147064),
        (26, 20, [3], 1600147063),
    ]
    graph = read(
        ":START_ID,:END_ID,weight:float,timestamp:long,label:int\n1,2,0.5,7,1\n", directed=True
    )
    assert (get_edge_list(graph, "edge_weights", "edge_times"), graph.edges) == (
        [(1, 2, 0.5, 7)],
        None,
    )


def test_ids_with_comment_prefix(read):
    text = "source,target\n#a,#b\n# c,#a\n#b,# c\n# d,#a\n"
    assert get_edge_list(read(text, directed=True)) == [("# c", "#a"), ("#a", "#b"), ("#b", "# c")]
    assert read(text, directed=True, comments=False).num_edges == 4


def test_full_width_title_and_multiline_cell(read):
    graph = read("source,target\na,b\n", 'Nodes, exported\nid,note\na,x\nb,"y\nz, w"\n')
    assert (graph.node_ids.tolist(), graph.feature_names) == (
        ["a", "b"],
        ("note=x", "note=y\nz, w"),
    )


def test_nodes_without_edges(read):
    graph = read("source,target", "name\nAda Lovelace\nBo\n")
    assert (graph.node_ids.tolist(), graph.num_edges) == (["Ada Lovelace", "Bo"], 0)


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1.234,5", None, 1234.5),
        ("1,234.5", None, 1234.5),
        ("1\u00a0234,5", None, 1234.5),
        ("\u22122e2", None, -200),
        ("1,250", None, 1.25),
        ("1.250", ",", 1250),
        ("1.250", ".", 1.25),
    ],
)
def test_number_formats(read, cell, decimal, value):
    graph = read(f"a;b;weight\nx;y;{cell}\n", decimal=decimal, directed=True)
    assert graph.edge_weights.tolist() == [value]


def test_explicit_format_options_and_gzip(read, tmp_path):
    graph = read("é y\ny z".encode("cp1252"), encoding="cp1252", separator=" ", header=False)
    assert (graph.node_ids.tolist(), graph.num_edges) == (["y", "z", "é"], 4)
    assert read("0,1\n5,6\n", header=True).node_ids.tolist() == [5, 6]
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress(EDGES.encode()))
    assert_graphs_equal(ks.io.read_csv(tmp_path / "edges.csv.gz"), read())


def test_na_is_missing_only_in_numeric_columns(read):
    graph = read("a,b\n1,2\n", "id,region,y\n1,NA,0.5\n2,EU,NA\n", label="y")
    assert graph.feature_names == ("region=EU", "region=NA")
    np.testing.assert_array_equal(graph.node_labels, [0.5, np.nan])


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("", None, "edges.csv is empty"),
        ("a\nb\n", None, "a sender and a receiver column"),
        ("source,target\n", None, "has no edges"),
        ("é,b\n".encode("cp1252"), None, "`encoding=`"),
        (INTEGER_EDGES.encode() * 2000 + b"\xe9,1\n", None, "`encoding=`"),
        (EDGES + "\n \n1,9,7\n", NODES, "'TARGET' at row 6.*not in .*nodes.csv.*Received: '9'"),
        (EDGES, NODES + "1,007,true,red,a\n", "at row 5.*must be unique.*Received: '007'"),
        (EDGES + "1,,7\n", None, "'TARGET' at row 4.*an empty cell"),
        (EDGES + ",7,7\n", None, "'Weight' at row 4.*an empty cell"),
        (EDGES + "heavy,7,7\n", None, "at row 4.*Received: 'heavy'"),
        (EDGES + "1,5,7,7\n", None, "Row 4 .* has 4 cells"),
        (EDGES + "1,7\n", None, "Row 4 .* has 2 cells"),
        ('a,b\nx,"y\nz,w\n', None, "Row 2 .* unterminated quote"),
        ("a;b;weight\nx;y;1.250\n", None, "at row 2.*`decimal=.*Received: '1.250'"),
        ("0,1\n1,2\n", None, "`header=True` or `header=False`"),
        ("ann,bo,2\nbo,cy,3\n", None, "`header=True` or `header=False`"),
        ("ann,bo\nbo,cy\n", None, "at row 2.*`header=False`.*Received: 'bo'"),
        ("ann,bo\ncy,di\n", None, "may be an edge or the header"),
        ("source,target\n1,2\nsource,target\n2,3\n", None, "row 3.*repeated header"),
        ("31 30\n" + "".join(f"{i} {i + 1}\n" for i in range(30)), None, "node and edge counts"),
        ("u1,u2\nu3,u4\n", None, "may be an edge or the header"),
        ("1 2\n1 3 4\n1 5\n", None, "Row 2 .* has 3 cells"),
        (INTEGER_EDGES + "#1,2\n", None, "at row 10.*Received: '#1'"),
        (EDGES.encode("utf-16"), None, "is UTF-16 text"),
        (EDGES.encode("utf-16-le"), None, "`encoding=`"),
        (pd.DataFrame({"a": [1]}).to_parquet(), None, "is a Parquet file"),
        (b"PK\x03\x04\x14\x00\x08\xff", None, "xlsx"),
        ("%%MatrixMarket matrix coordinate\n2 2 1\n1 2 5\n", None, "scipy.io.mmread"),
        ("1 2 {'weight': 4}\n", None, "networkx.read_edgelist"),
        (
            INTEGER_EDGES.replace("source,target", "Friends,Asia\nu,v"),
            None,
            "at row 2.*a header.*Received: 'u'",
        ),
        (INTEGER_EDGES, "id\n0\n1\n2\n3\n4\n5\n6\n7\n8\nTotal\n", "at row 11.*Received: 'Total'"),
        (INTEGER_EDGES + "1e+05,2\n", None, r"at row 10.*integers.*Received: '1e\+05'"),
        (INTEGER_EDGES + "1,#N/A\n", None, "at row 10.*Received: '#N/A'"),
        ("a,b,b\nx,y,z\n", None, "2 columns named 'b'"),
        ("a,b,\nx,y,z\n", None, "Column 3 .* no name"),
        (EDGES, NODES.replace("30", "#DIV/0!"), "'age' at row 3.*Received: '#DIV/0!'"),
        (EDGES, NODES.replace("30", "030"), "'age' at row 3.*`categorical=.*Received: '030'"),
        (EDGES, NODES.replace("30", ""), "'age' at row 3.*`fill=`.*an empty cell"),
        (EDGES, NODES.replace("30", "1e99"), "at row 3.*finite.*Received: '1e99'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rejects_invalid_files(read, edges, nodes, message):
    with pytest.raises(ValueError, match=message):
        read(edges, nodes)


def test_rejects_invalid_arguments(read, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ks.io.read_csv(tmp_path / "absent.csv")
    with pytest.raises(TypeError, match="`nodes` must be a path"):
        ks.io.read_csv("edges.csv", pd.DataFrame())
    with pytest.raises(ValueError, match=r"`label` must be a column.*'kind'.*Received: 'y'"):
        read(EDGES, NODES, label="y")
