"""From tables to predicted ratings or to recommendations, tested on each user's last tenth."""

import argparse
import math
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from scipy import sparse

import keras_sinc as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", type=Path, help="a directory with ratings.csv and movies.csv")
parser.add_argument("task", choices=["ratings", "ranking"])
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

ratings = pd.read_csv(args.path / "ratings.csv").sort_values("timestamp", kind="stable")
ranks = ratings.groupby("userId")["timestamp"].rank(method="first", pct=True)
train, val, test = (ratings[ranks.between(*x, "right")] for x in [(0, 0.85), (0.85, 0.9), (0.9, 1)])


def read_graph(rows: pd.DataFrame) -> ks.HeteroGraph:
    """Return who has rated what. The users' last tenths overlap in time, so times are omitted."""
    rates = ks.io.EdgeTable(rows[["userId", "movieId"]], ("user", "userId"), ("movie", "movieId"))
    return ks.io.from_tables({"movie": args.path / "movies.csv"}, {"rates": rates})


def find_pairs(rows: pd.DataFrame) -> np.ndarray:
    """Return the indices of each row's user and movie."""
    sets = graph.node_sets
    return np.column_stack(
        [pd.Index(sets[x].ids).get_indexer(rows[f"{x}Id"]) for x in ("user", "movie")]
    )


def select_ratings(rows: pd.DataFrame) -> ks.HeteroGraph:
    """Return the graph with `rows` as its targets."""
    return graph.with_pairs(find_pairs(rows), rows["rating"], hide_edges=False)


def fit_ratings(rows: pd.DataFrame, **options: object) -> ks.GNN:
    """Return a model of the ratings. Tastes drift, so a user's later ratings weigh more."""
    model = ks.GNN(1, level="pair", directed=True, depth=1, units=32, node_embeddings=True)
    model.compile(keras.optimizers.AdamW(0.01, weight_decay=1.0), "mse")
    weights = np.exp(2 * ranks[rows.index] / ranks[rows.index].max()).to_numpy()
    model.fit(select_ratings(rows), sample_weight=weights / weights.mean(), verbose=0, **options)
    return model


graph, known = read_graph(train), pd.concat([train, val])
if args.task == "ratings":
    best = keras.callbacks.EarlyStopping(patience=15)
    fit_ratings(train, validation_data=select_ratings(val), epochs=args.epochs, callbacks=[best])
    print(f"Validation RMSE: {math.sqrt(best.best):.4f}, at epoch {best.best_epoch + 1}")

    graph = read_graph(known)
    model = fit_ratings(known, epochs=best.best_epoch + 1)
    print(f"Test RMSE: {math.sqrt(model.evaluate(select_ratings(test), verbose=0)):.4f}")
else:
    options = {"depth": 2, "smoothing": 0.5, "node_embeddings": True}
    model = ks.GNN(1, level="pair", **options)
    model.compile(keras.optimizers.Adam(0.01), ks.losses.RankingLoss())
    model.fit(ks.data.LinkLoader(graph, negatives=2), epochs=args.epochs, verbose=0)
    print("Validation:", ks.evaluate_ranking(model, graph.with_pairs(find_pairs(val)), 20))

    graph = read_graph(known)
    model.fit(ks.data.LinkLoader(graph, negatives=2), epochs=args.epochs // 5, verbose=0)
    print(model.recommend(graph, graph.node_sets["user"].ids[:1], k=3))
    edges, shape = graph.edge_sets["rates"], [graph.node_sets[x].count for x in ("user", "movie")]
    seen = sparse.csr_array((np.ones(edges.count), (edges.senders, edges.receivers)), tuple(shape))
    unit = seen / np.sqrt(np.maximum(seen.sum(axis=0), 1))
    users, movies = find_pairs(test).T
    baselines = {"popularity": seen.sum(axis=0), "item cosine": ((seen @ unit.T) @ unit).toarray()}
    for name, scores in baselines.items():
        top = np.argsort(np.where(seen.toarray(), np.inf, -scores), axis=1)[:, :20]
        hits = pd.Series((top[users] == movies[:, None]).any(axis=1))
        print(f"Test Recall@20 of {name}: {hits.groupby(users).mean().mean():.4f}")
    metrics = ks.evaluate_ranking(model, graph.with_pairs(find_pairs(test)), 20)
    print(f"Test Recall@20: {metrics['recall']:.4f}")
