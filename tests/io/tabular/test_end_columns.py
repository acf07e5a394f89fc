"""Tests of endpoint column selection and of id space validation."""

import io

import numpy as np
import pandas as pd
import pytest

import keras_sinc as ks
from tests.io.graphs import get_edge_list

pytestmark = pytest.mark.any_backend

RNG = np.random.default_rng(0)


@pytest.fixture(params=["read_csv", "from_dataframes"])
def read(request, tmp_path):
    def read_text(text, **arguments):
        if request.param == "from_dataframes":
            return ks.io.from_dataframes(pd.read_csv(io.StringIO(text)), directed=True, **arguments)
        (tmp_path / "edges.csv").write_text(text)
        return ks.io.read_csv(tmp_path / "edges.csv", directed=True, **arguments)

    return read_text


def make_csv(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("edge_id,src,dst", "xst"),
        ("timestamp,src,dst", "xst"),
        ("head,relation,tail", "sxt"),
        (":START_ID,role,:END_ID", "sxt"),
        (":START_ID(User),since,:END_ID(User)", "sxt"),
        ("~id,~to,~from", "xts"),
        ("cost,target_id,sourceId", "xts"),
        ("score,node1,node2", "xst"),
        ("to_account,from_account,amount", "tsx"),
        ("date,payer,payee", "xst"),
        ("user_id,friend_id,since", "stx"),
        ("protein1,protein2,score", "stx"),
        ("payee,amount,payer", "txs"),
        ("from_address,value,to_address", "sxt"),
        ("subject,predicate,object", "sxt"),
    ],
)
def test_conventional_endpoint_names(read, header, order):
    columns = {"s": [1, 3], "t": [2, 4], "x": [2, 1]}
    assert get_edge_list(read(make_csv(header, *map(columns.get, order)))) == [(1, 2), (3, 4)]


def test_from_and_to_dates_are_not_endpoints(read):
    text = "user,friend,from,to\n1,2,2020-01-01,2021-01-01\n"
    assert get_edge_list(read(text, edge_features=[])) == [(1, 2)]


def test_unknown_names_require_overlapping_ids(read):
    first, second = RNG.integers(30, size=(2, 200))
    assert read(make_csv("who,whom,cost", first, second, RNG.random(200))).num_nodes == 30
    for other in (RNG.random(200), np.arange(200), RNG.integers(1990, 2020, 200), first % 3):
        text = make_csv("batch,who,whom", other, first, second)
        with pytest.raises(ValueError, match="`source=` and `target=`"):
            read(text)
        assert read(text, source="who", target="whom").num_nodes == 30


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId",
        "uid,iid",
        "User-ID,ISBN",
        "customer,product",
        "author_id,paper_id",
        ":START_ID(A),:END_ID(B)",
    ],
)
def test_merging_entity_types_requires_shared_ids(read, header):
    source, target = header.split(",")
    for text in (f"{header}\n1,1\n2,1\n", f"{header},rating\n1,1,4\n2,1,3\n"):
        for arguments in ({}, {"source": source, "target": target}):
            with pytest.raises(ValueError, match="two entity types.*`shared_ids=True`"):
                read(text, **arguments)
        assert read(text, shared_ids=True).num_nodes == 2
    assert read(f"{header}\nu1,m1\nu2,m1\n").num_nodes == 3


def test_detects_entity_types_with_unknown_names(read):
    with pytest.raises(ValueError, match="two entity types"):
        read("shelfId,widgetId\n1,1\n2,1\n")
    columns = RNG.integers(60, size=3000), RNG.integers(1440, size=3000)
    with pytest.raises(ValueError, match="two entity types"):
        read(make_csv("shelf,widget", *columns))
    children = np.arange(2, 200)
    assert read(make_csv("upper,lower", children // 2, children)).num_nodes == 199


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("paris\tcapital_of\tfrance\nfrance\tpart_of\teurope\n", "`source=` and `target=`"),
        ("% bip unweighted\n1 1\n2 1\n", "two entity types"),
    ],
)
def test_rejects_ambiguous_endpoints_without_header(text, message, tmp_path):
    (tmp_path / "edges.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        ks.io.read_csv(tmp_path / "edges.txt", header=False)


def test_real_files(real_data):
    graph = ks.io.read_csv(real_data / "temporal/collegemsg/CollegeMsg.txt", directed=True)
    assert (graph.num_nodes, graph.num_edges, graph.edges) == (1899, 59_835, None)
    assert graph.edge_times[0] == 1082040961
    with pytest.raises(ValueError, match="two entity types"):
        ks.io.read_csv(real_data / "hetero/movielens_small/ratings.csv")
