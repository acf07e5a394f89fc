"""Heterogeneous graphs that many tests use."""

import numpy as np

import keras_sinc as ks


def make_citation_graph(seed=0, paper_count=12, author_count=7, is_timed=False, **fields):
    """Return a graph with awkward names, an empty set, and a set that receives nothing."""
    rng = np.random.default_rng(seed)

    def make_edges(source, target, count, **options):
        sizes = {"paper v1.0": paper_count, "the author": author_count, "venue": 2, "empty": 1}
        ends = (rng.integers(sizes[name], size=count) for name in (source, target))
        return ks.EdgeSet(source, target, *ends, **options)

    count = 2 * paper_count
    labels, times = rng.integers(2, size=paper_count), rng.random(count) if is_timed else None
    nodes = {
        "paper v1.0": ks.NodeSet(rng.normal(size=(paper_count, 3)), labels=labels),
        "the author": ks.NodeSet(ids=[f"a{i}" for i in range(author_count)]),
        "venue": ks.NodeSet(rng.normal(size=(2, 5))),
        "empty": ks.NodeSet(np.zeros((0, 2))),
    }
    features = rng.normal(size=(count, 2))
    edges = {
        "writes": make_edges("the author", "paper v1.0", count, features=features, times=times),
        "is.cited by": make_edges("paper v1.0", "paper v1.0", count, weights=rng.random(count)),
        "hosts": make_edges("venue", "the author", 5),
        "none": make_edges("empty", "paper v1.0", 0),
    }
    return ks.HeteroGraph(nodes, edges, **fields)


def make_shop_graph(seed=0, user_count=60, item_count=40, is_random=False, is_timed=False):
    """Return purchases, in which each user buys 6 items of their own parity."""
    rng = np.random.default_rng(seed)
    users = np.arange(user_count).repeat(6)
    pool = item_count if is_random else item_count // 2
    items = np.concatenate([rng.choice(pool, 6, replace=False) for _ in range(user_count)])
    items = items if is_random else 2 * items + users % 2
    times = rng.permutation(len(users)) if is_timed else None
    nodes = {
        "user": ks.NodeSet(ids=[f"u{i}" for i in range(user_count)]),
        "item": ks.NodeSet(np.eye(2)[np.arange(item_count) % 2], ids=np.arange(item_count) + 100),
    }
    edges = {"buys": ks.EdgeSet("user", "item", users, items, times=times)}
    return ks.HeteroGraph(nodes, edges).to_undirected()
