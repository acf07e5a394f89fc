import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from tests.io.graphs import STRINGS, assert_graphs_equal, get_edge_list, random_graphs, to_tables

pytestmark = pytest.mark.any_backend

EDGES = pd.DataFrame({"u": [0], "v": [1]})


def convert_nodes(nodes, edges=EDGES, **arguments):
    nodes = pd.DataFrame(nodes)
    return ks.io.from_dataframes(edges, nodes.assign(id=range(len(nodes))), **arguments)


@given(random_graphs(STRINGS | st.integers(0, 9)))
def test_round_trip(graph):
    edges, nodes = map(pd.DataFrame, to_tables(graph))
    assert_graphs_equal(ks.io.from_dataframes(edges, nodes, directed=True, like=graph), graph)


def test_node_column_types():
    graph = convert_nodes(
        {
            "n": pd.array([1, None], "Int64"),
            "flag": [True, None],
            "size": pd.Categorical(["S", "L"], ["S", "M", "L"]),
            "zip": [10, 9],
            "word": [" a", ""],
            "at": [[1, 2], np.array([3, 4])],
            "nothing": [None, None],
        },
        categorical="zip",
        fill=-1,
    )
    assert dict(zip(graph.feature_names, graph.nodes.T.tolist(), strict=True)) == {
        **{"n": [1, -1], "flag": [1, -1], "size=S": [1, 0], "size=M": [0, 0], "size=L": [0, 1]},
        **{"zip=9": [0, 1], "zip=10": [1, 0], "word=a": [1, 0], "at[0]": [1, 3], "at[1]": [2, 4]},
    }


def test_edge_column_roles():
    columns = {"weight": 2, "edge_type": "cites", "timestamp": "2024-01-31T02:00+02:00", "km": 5}
    graph = ks.io.from_dataframes(EDGES.assign(**columns))
    assert get_edge_list(graph, "edge_weights", "edges") == [(0, 1, 2, [5]), (1, 0, 2, [5])]
    assert (graph.edge_type_names, graph.edge_feature_names) == (("cites",), ("km",))
    assert (graph.edge_times == np.datetime64("2024-01-31")).all()
    other = ks.io.from_dataframes(EDGES.assign(**columns), weight="km", edge_features=[])
    assert (other.edge_weights.tolist(), other.edges) == ([5, 5], None)


def test_ids_from_index():
    nodes = pd.DataFrame({"age": [5, 6]}, index=["b", "a"])
    graph = ks.io.from_dataframes(pd.DataFrame({"u": ["a"], "v": ["b"]}), nodes, directed=True)
    assert (graph.senders.tolist(), graph.nodes.tolist()) == ([1], [[5], [6]])
    graph = ks.io.from_dataframes(EDGES, nodes.set_axis([1, 0]), node_id="index")
    assert graph.node_ids.tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [object, "str", "string[python]", "category"])
def test_text_ids_of_any_dtype(dtype):
    edges = pd.DataFrame({"u": ["b", "c"], "v": ["a", "b"]}).astype(dtype)
    for nodes in (None, pd.DataFrame({"id": ["c", "b", "a"]}).astype(dtype)):
        graph = ks.io.from_dataframes(edges, nodes, directed=True)
        assert get_edge_list(graph) == [("b", "a"), ("c", "b")]
        assert "".join(graph.node_ids) == ("abc" if nodes is None else "cba")


def test_tuples_as_ids():
    graph = ks.io.from_dataframes(pd.DataFrame({"u": [(0, 1)], "v": [(1, 1)]}), directed=True)
    assert get_edge_list(graph) == [((0, 1), (1, 1))]


def test_categories_are_unicode_normalized():
    assert convert_nodes({"x": ["\u00e9", "e\u0301"]}).feature_names == ("x=\u00e9",)


def test_label_is_excluded_from_features():
    nodes = {"x": [1, 2], "Target": ["b", "a"]}
    for arguments in ({}, {"label": "target"}):
        graph = convert_nodes(nodes, **arguments)
        assert (graph.feature_names, graph.node_labels.tolist()) == (("x",), [1, 0])
    for arguments in ({"features": ["x"]}, {"like": graph}):
        with pytest.raises(ValueError, match="would leak"):
            convert_nodes(nodes, label="x", **arguments)


def test_skips_name_columns():
    names = [f"person {i}" for i in range(30)]
    graph = convert_nodes({"Label": names, "name": names})
    assert (graph.feature_names, graph.node_labels) == (("constant",), None)
    assert convert_nodes({"name": names}, features="name").nodes.shape == (30, 30)


@pytest.mark.parametrize(
    ("values", "arguments", "labels", "names"),
    [
        ([10, 9, None], {}, [1, 0, np.nan], ("9", "10")),
        ([10, 9, None], {"regression": True}, [10, 9, np.nan], None),
        ([10, 0.5], {}, [10, 0.5], None),
        ([True, None, False], {}, [1, np.nan, 0], ("False", "True")),
        ([1, 0, -1], {"regression": False}, [2, 1, 0], ("-1", "0", "1")),
        (["NA", " ", "EU"], {"categorical": "y"}, [1, np.nan, 0], ("EU", "NA")),
        ([None, None], {}, [np.nan, np.nan], None),
    ],
)
def test_label_encoding(values, arguments, labels, names):
    graph = convert_nodes({"y": values}, label="y", **arguments)
    np.testing.assert_array_equal(graph.node_labels, labels)
    assert graph.class_names == names


def test_like_accepts_reordered_columns_and_category_subsets():
    reference = convert_nodes(
        {"a=b": ["x", "y=z"], "n": [1, 2], "code": [7, 8], "label": ["p", "q"]}, categorical="code"
    )
    columns = {"label": ["q", "q"], "extra": [0, 1], "CODE": [8.0, 8.0], "n": [3, 4], "a=b": "y=z"}
    graph = convert_nodes(columns, EDGES.assign(km=1), like=reference)
    assert (graph.feature_names, graph.class_names) == (reference.feature_names, ("p", "q"))
    assert graph.nodes.tolist() == [[0, 1, 3, 0, 1], [0, 1, 4, 0, 1]]
    assert (graph.node_labels.tolist(), graph.edges) == ([1, 1], None)
    for overrides, message in [
        ({"a=b": "w"}, r"categories of `like`.*Received: \['w'\]"),
        ({"label": ["q", "r"]}, r"categories of `like`.*Received: \['r'\]"),
        ({"n": [[1], [2]]}, r"`like` has \['n'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert_nodes(columns | overrides, like=reference)
    with pytest.raises(ValueError, match="`like` has the feature 'a=b=x'"):
        convert_nodes({"n": [1, 2]}, like=reference)


def test_like_keeps_regression_targets_and_constant_features():
    graph = convert_nodes({"label": [3, 8], "x": [1, 2]}, like=convert_nodes({"label": [0.5, 2]}))
    assert (graph.node_labels.tolist(), graph.nodes.tolist()) == ([3, 8], [[1], [1]])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"x": ["red", "Red"]}, "use one spelling"),
        ({"x": ["3 kg", "4 kg"]}, "at row 0.*numbers as text.*'3 kg'"),
        ({"x": ["2024-01-31", "2024-02-01"]}, "Convert dates to numbers"),
        ({"x": ["31 Jan 2024", "February 1, 2024"]}, "Convert dates to numbers"),
        ({"x": pd.to_datetime(["2024-01-31", "2024-02-01"])}, "Convert times to numbers"),
        ({"x": [[1, 2], [3]]}, "same length in every row"),
        ({"x": [f"w{i // 2}" for i in range(2004)]}, "1002 unique strings"),
        ({"label": range(18, 80)}, "`regression=True`"),
        ({"label": [-1, 0, 1]}, "Leave a missing label empty"),
        ({"label": ["cat", "N/A"]}, "at row 1.*Received: 'N/A'"),
        ({"label": [0, 1], "target": [0, 1]}, "has both"),
        ({"x": [1]}, "'v' at row 0.*not in `nodes`.*Received: 1"),
    ],
)
def test_rejects_ambiguous_columns(nodes, message):
    with pytest.raises(ValueError, match=message):
        convert_nodes(nodes)


def test_rejects_invalid_arguments():
    with pytest.raises(TypeError, match="`edges` must be a DataFrame"):
        ks.io.from_dataframes([[0, 1]])
    with pytest.raises(ValueError, match="`label` must be a column.*Received: 'y'"):
        ks.io.from_dataframes(EDGES, label="y")
    with pytest.raises(ValueError, match="`node_id=`"):
        ks.io.from_dataframes(EDGES, pd.DataFrame({"y": [1, 0]}), label="y")
    with pytest.raises(ValueError, match="`weight` must be a column.*Received: 'w'"):
        ks.io.from_dataframes(EDGES, weight="w")
