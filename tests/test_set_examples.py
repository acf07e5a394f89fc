"""The examples on heterogeneous graphs, on small generated files."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.hetero_data import make_shop_graph
from tests.test_examples import run_example  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.slow, pytest.mark.any_backend]


def test_acm_learns_from_shared_authors(run_example, tmp_path):  # noqa: F811
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    features = rng.normal(size=(300, 3)) + np.eye(3)[labels]  # alone, they give about 60%
    sparse.save_npz(tmp_path / "p_feat.npz", sparse.csr_array(features))
    np.save(tmp_path / "labels.npy", labels)
    for name, groups in ("pa", np.arange(300) % 6), ("ps", labels):
        np.savetxt(tmp_path / f"{name}.txt", np.column_stack([range(300), groups]), "%d")
    for name, rows in zip(
        ("train", "val", "test"), np.split(np.arange(300), [60, 180]), strict=True
    ):
        np.save(tmp_path / f"{name}_20.npy", rows)
    assert run_example("acm.py", tmp_path, "--seeds", 1) > 0.9


def test_collegemsg_learns_repeated_contacts(run_example, tmp_path):  # noqa: F811
    senders = np.random.default_rng(0).integers(100, size=2000)
    rows = np.column_stack([senders, (senders + 7) % 100, 10**9 + np.arange(2000)])
    np.savetxt(tmp_path / "messages.txt", rows, "%d")
    assert run_example("collegemsg.py", tmp_path / "messages.txt", "--epochs", 2) > 0.95


def test_movielens_learns_tastes(run_example, tmp_path):  # noqa: F811
    edges = make_shop_graph(user_count=100, item_count=52).edge_sets["buys"]
    columns = {"userId": edges.senders // 4 * 2 + edges.senders % 2, "movieId": edges.receivers}
    ratings = pd.DataFrame(columns).drop_duplicates()
    ratings = ratings.assign(rating=1.5 + 3 * (ratings["movieId"] % 2), timestamp=ratings.index)
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    pd.DataFrame({"movieId": range(52)}).to_csv(tmp_path / "movies.csv", index=False)
    assert run_example("movielens.py", tmp_path, "ratings", "--epochs", 40) < 0.5  # chance is 1.5
    assert run_example("movielens.py", tmp_path, "ranking", "--epochs", 5) > 0.8  # chance is 0.47
