import contextlib
import json
import sqlite3

import numpy as np
import pandas as pd
import pytest

import keras_sinc as ks

pytestmark = pytest.mark.any_backend
RATINGS = {"userId": [7, 3, 7], "movieId": [20, 10, 10], "rating": [4.5, 1.0, 3.5]}
RATINGS["timestamp"] = [964982703, 964981247, 964982224]
MOVIES = {"movieId": [20, 10, 30], "genres": ["Action|Comedy", "Drama", "Drama|Action"]}
ENDS = ("user", "userId"), ("movie", "movieId")


def list_edges(graph, name):
    edges = graph.edge_sets[name]
    source, target = (graph.node_sets[x].ids for x in (edges.source, edges.target))
    return list(zip(source[edges.senders].tolist(), target[edges.receivers].tolist(), strict=True))


@pytest.mark.parametrize("forms", ["frame frame", "csv csv", "csv frame", "parquet csv"])
def test_tables_join_by_id_in_every_form(forms, tmp_path):
    tables = [pd.DataFrame(RATINGS), pd.DataFrame(MOVIES)]
    for i, form in enumerate(forms.split()):
        if form != "frame":
            getattr(tables[i], f"to_{form}")(tmp_path / f"{i}.{form}", index=False)
            tables[i] = tmp_path / f"{i}.{form}"
    graph = ks.io.from_tables({"movie": tables[1]}, {"rates": ks.io.EdgeTable(tables[0], *ENDS)})
    assert list_edges(graph, "rates") == [(7, 20), (3, 10), (7, 10)]
    assert list_edges(graph, "rates_reverse") == [(20, 7), (10, 3), (10, 7)]
    movies, rates = graph.node_sets["movie"], graph.edge_sets["rates"]
    assert movies.feature_names == ("genres|Action", "genres|Comedy", "genres|Drama")
    assert movies.features.tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 1]]
    assert graph.node_sets["user"].features is None
    assert (rates.feature_names, rates.times.tolist()) == (("rating",), RATINGS["timestamp"])


def test_like_repeats_the_encoding_and_labels_are_no_features():
    def read(movies, **options):
        edges = {
            "rates": ks.io.EdgeTable(pd.DataFrame(RATINGS), *ENDS, label=options.pop("label", None))
        }
        return ks.io.from_tables({"movie": pd.DataFrame(movies)}, edges, **options)

    graph = read(MOVIES, label="rating", directed=True)
    graph.read_options.update(json.loads(json.dumps(graph.read_options)))  # as a model stores them
    new = read(MOVIES | {"genres": ["Drama", "Horror", "Comedy"]}, like=graph)
    assert new.node_sets["movie"].features.tolist() == [[0, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert list(new.edge_sets) == ["rates"] and new.edge_sets["rates"].features is None
    assert new.edge_sets["rates"].labels.tolist() == RATINGS["rating"]
    with pytest.raises(ValueError, match=r"Invalid 'movieId' at row 0 .* Received: 20"):
        read(MOVIES | {"movieId": [10, 30, 40]})


def test_node_table_that_holds_an_edge_column_does_not_leak_its_label():
    orders = pd.DataFrame({"id": [1, 2], "shop": [5, 6], "sum": [1.5, 2.5], "fraud": [0, 1]})
    edges = {"at": ks.io.EdgeTable(orders, ("order", "id"), ("shop", "shop"))}
    graph = ks.io.from_tables({"order": ks.io.NodeTable(orders, label="fraud")}, edges)
    assert graph.node_sets["order"].feature_names == ("sum",)
    assert graph.edge_sets["at"].features is None


SCRIPT = """
CREATE TABLE "odd ""name" (a TEXT, b INTEGER, photo BLOB, PRIMARY KEY (a, b));
CREATE TABLE person (id INTEGER PRIMARY KEY, boss REFERENCES PERSON, age REAL, birth_date TEXT);
CREATE TABLE sale (id INTEGER PRIMARY KEY, buyer TEXT REFERENCES person (id), a, b,
    sold_at TEXT, fraud INTEGER, FOREIGN KEY (a, b) REFERENCES "odd ""name");
CREATE TABLE friend (u REFERENCES person, v REFERENCES person, strength REAL);
INSERT INTO "odd ""name" VALUES ('x', 1, x'00'), ('x', 2, NULL);
INSERT INTO person VALUES (9007199254740993, NULL, 30, '1990-01-01'),
    (2, 9007199254740993, NULL, '2030-01-01');
INSERT INTO sale VALUES (1, '2', 'x', 2, '2024-03-01', 0), (2, '2', 'x', NULL, '2024-01-01', 1),
    (3, '99', 'x', 1, '2024-02-01', NULL);
INSERT INTO friend VALUES (2, 9007199254740993, 0.5), (2, NULL, 1.5);
"""


@pytest.fixture
def database(tmp_path):
    connection = sqlite3.connect(path := tmp_path / "my shop?.db")
    connection.executescript(SCRIPT)
    connection.close()
    return path


def test_database_keys_become_edges_and_problems_are_named(database):
    content = database.read_bytes()
    with pytest.warns(UserWarning, match=r"\['photo'\].*\['birth_date'\].*1 values of \['buyer'\]"):
        graph = ks.io.read_database(database, label="sale.fraud")
    assert list_edges(graph, "person.boss") == list_edges(graph, "friend") == [(2, 2**53 + 1)]
    assert list_edges(graph, "sale.buyer") == [(1, 2), (2, 2)]
    assert list_edges(graph, "sale.a+b") == [(1, ("x", 2)), (3, ("x", 1))]
    assert graph.node_sets["person"].features.tolist() == [[0, 1], [30, 0]]
    assert graph.node_sets["sale"].features is None and graph.class_names == ("0", "1")
    assert [path.read_bytes() for path in database.parent.iterdir()] == [content]
    with pytest.warns(UserWarning, match="match no row"):
        again = ks.io.read_database(database, like=graph)
    np.testing.assert_equal(again.node_sets["person"].features, graph.node_sets["person"].features)

    for target, expected in (0, [0, 1]), (1, [1]):  # only the later sale sees the other
        sample = ks.data.NeighborLoader(again.with_targets([target]), [-1] * 2, 1).draw_sample(0)
        is_sale = sample.graph.node_categories == list(graph.node_sets).index("sale")
        assert sorted(sample.graph.node_set_rows[is_sale]) == expected


def test_invalid_database_arguments_are_named(database, tmp_path):
    with pytest.raises(ValueError, match="`label` must be one column"):
        ks.io.read_database(database, label="id")
    with pytest.raises(FileNotFoundError):
        ks.io.read_database(tmp_path / "absent.db")
    (tmp_path / "text.db").write_text("id,x")
    with pytest.raises(ValueError, match="must be a SQLite database"):
        ks.io.read_database(tmp_path / "text.db")


@pytest.mark.filterwarnings("ignore:In ")
def test_labels_leak_neither_through_their_key_nor_through_later_rows(database):
    assert "sale.buyer" not in ks.io.read_database(database, label="sale.buyer").edge_sets
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE line (sale REFERENCES sale, price)")
        connection.execute("INSERT INTO line VALUES (2, 0.5), (NULL, 1.5), (1, 2.5)")
    graph = ks.io.read_database(database, label="line.price")
    months = graph.node_sets["line"].times.astype("datetime64[M]").astype(str)
    assert months.tolist() == ["2024-01", "2024-03", "2024-03"]
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE line SET price = NULL")
    assert ks.io.read_database(database, like=graph).node_set == "line"
    with pytest.raises(ValueError, match="`exclude`"):
        ks.io.read_database(database, label="line.price", exclude=["line"])


def test_misspelled_node_set_is_rejected():
    with pytest.raises(ValueError, match="'movies'"):
        edges = {"rates": ks.io.EdgeTable(pd.DataFrame(RATINGS), *ENDS)}
        ks.io.from_tables({"movies": pd.DataFrame(MOVIES)}, edges)
