"""The best partners of nodes, from one pass of the network, and metrics of those rankings."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import sparse

from keras_sinc.batch.types import EncodedBatch, Tensor
from keras_sinc.graph import Graph, checks, links, times
from keras_sinc.graph.fields import Array, get_arrays
from keras_sinc.graph.node_groups import compute_node_groups
from keras_sinc.layers import PairScore
from keras_sinc.layers.scalers import LabelScaler
from keras_sinc.training import keras_compat, layer_patches
from keras_sinc.training.schema_model import SchemaModel

_CHUNK_SIZE = 2**22  # scores at once; with a hidden layer, its activations
_CHECKED_PAIR_COUNT = 8


class _Side(NamedTuple):
    """The nodes in one role of a pair: their joined indices, and their ids."""

    rows: slice
    ids: Array


class _Ranker:
    """The scores of all pairs of a graph, computed for a chunk of first nodes at a time."""

    def __init__(self, model: SchemaModel, graph: Graph, exclude_seen: bool) -> None:
        scorers = [x for x in keras_compat.flatten_layers(model) if isinstance(x, PairScore)]
        if model.level != "pair" or len(scorers) != 1 or scorers[0].units != 1:
            raise ValueError("Ranking needs a pair-level model with one `PairScore` of one output.")
        if "pair_history" in model._state.schema.shapes:
            raise ValueError("Ranking needs scores from two nodes alone. Omit `pair_history`.")
        (self._scorer,), self._model, (self.source, self.target) = scorers, model, _get_sides(graph)
        source, target = self.source.rows, self.target.rows
        is_link, shape = links.mask_link_edges(graph), (graph.num_nodes,) * 2
        ends = graph.senders[is_link], graph.receivers[is_link]
        seen = sparse.csr_array((np.ones(len(ends[0]), bool), ends), shape)
        self.seen = seen[source][:, target] if exclude_seen else sparse.csr_array(shape, dtype=bool)
        self._groups = self._linked_groups = None
        if graph.sets is None:  # a partner is from a group that the node's own group links to
            groups = self._groups = compute_node_groups(graph)
            self._linked_groups = np.zeros((groups.max() + 1,) * 2, bool)
            self._linked_groups[groups[ends[0]], groups[ends[1]]] = True
            self._linked_groups[~self._linked_groups.any(axis=1)] = True
        self._first, self._second = self._compute_factors(graph)

    def _compute_factors(self, graph: Graph) -> tuple[Any, Any]:
        """Return the scorer's factors of both sides, once they reproduce some of its outputs."""
        sizes, rng = [len(self.source.ids), len(self.target.ids)], np.random.default_rng(0)
        pairs = rng.integers(sizes, size=(_CHECKED_PAIR_COUNT, 2), dtype=np.int32)
        fields = dict.fromkeys(("pair_labels", "pair_weights", "pair_times", "pair_hides_edges"))
        fields["pairs"] = pairs + np.array([self.source.rows.start, self.target.rows.start], "i4")
        if (edge_times := graph.edge_times) is not None:
            latest = times.find_latest(edge_times)
            fields["pair_times"] = times.get_successors(np.full(len(pairs), latest))
        loader = self._model._make_activation_loader(graph._with_fields(fields), 1)

        def run_batch(x: EncodedBatch) -> list[Tensor]:
            factors: list[Tensor] = []

            def call_scorer(call: Callable[..., Any], inputs: Any, *args: Any, **kw: Any) -> Any:
                factors[:] = self._scorer.project_ends(inputs)
                return call(inputs, *args, **kw)

            patch = self._scorer, "call", functools.partial(call_scorer, self._scorer.call)
            with layer_patches.patch_attributes([patch]):
                outputs = self._model(x, training=False)
            return [keras.ops.cast(y, "float32") for y in (outputs, *factors)]

        compiled = keras_compat.compile_numpy_function(run_batch, self._model)
        compiled = self._model._state.activation_functions.setdefault(_Ranker, compiled)
        outputs, first, second = compiled(loader[0][0])
        rows = map(keras.ops.convert_to_tensor, (first[pairs[:, 0]], second[pairs[:, 1]]))
        actual = self.decode_scores(self._scorer.score_rows(*rows))
        if not np.allclose(actual, outputs[: len(pairs)], 0.05, 1e-3 + 0.02 * outputs.std()):
            raise ValueError("Ranking needs a model whose output is that of its `PairScore`.")
        return first[: sizes[0]], keras.ops.convert_to_tensor(second[: sizes[1]])

    def decode_scores(self, logits: Tensor) -> Array:
        """Return the model's outputs for `logits` of shape `(pairs, 1)`."""
        outputs = self._scorer.activation(keras.ops.cast(logits, "float32"))
        if isinstance(scaler := getattr(self._model, "label_scaler", None), LabelScaler):
            outputs = scaler(outputs)
        return np.asarray(keras.ops.convert_to_numpy(outputs))

    def iterate_logits(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield chunks of `rows`, each with its logits for all partners; -inf for excluded ones."""
        width = len(self.target.ids) * (self._scorer.hidden_units or 1)
        size = max(_CHUNK_SIZE // width, 1)
        for chunk in np.split(rows, range(size, len(rows), size)):
            first = keras.ops.convert_to_tensor(self._first[chunk])
            scores = self._scorer.score_all(first, self._second)
            logits = np.array(keras.ops.convert_to_numpy(scores), np.float32)
            logits[self.seen[chunk].nonzero()] = -np.inf
            if self.source.rows == self.target.rows:
                logits[np.arange(len(chunk)), chunk] = -np.inf
            if self._linked_groups is not None and self._groups is not None:
                logits[~self._linked_groups[self._groups[chunk]][:, self._groups]] = -np.inf
            yield chunk, logits


def _get_sides(graph: Graph) -> list[_Side]:
    if (layout := graph.sets) is None:
        ids = np.arange(graph.num_nodes) if graph.node_ids is None else graph.node_ids
        return [_Side(slice(0, graph.num_nodes), ids)] * 2
    ends = layout.schema.edge_sets[layout.edge_set]
    if not all(layout.node_sets[name].count for name in ends):
        raise ValueError(f"Ranking needs nodes in both {ends[0]!r} and {ends[1]!r}.")
    return [_Side(layout.ranges[name], layout.node_sets[name].get_ids()) for name in ends]


def _select_graph(model: SchemaModel, graph: Any) -> Graph:
    sets = model._state.schema.sets
    return links.select_links(graph, sets and sets.edge_set)


def _find_top(logits: Array, k: int) -> Array:
    """Return the columns of each row's `k` highest values, in descending order."""
    top = np.argpartition(logits, -min(k, logits.shape[1]), axis=1)[:, -k:]
    order = np.lexsort([top, -np.take_along_axis(logits, top, axis=1)])
    return np.take_along_axis(top, order, axis=1)


def recommend(model: SchemaModel, graph: Any, node_ids: Any, k: int, exclude_seen: bool) -> Any:
    """Implement `GraphModel.recommend`."""
    import pandas as pd

    graph, k = _select_graph(model, graph), checks.validate_count("k", k)
    ids = _get_sides(graph)[0].ids
    rows = np.arange(len(ids))
    if node_ids is not None:
        is_scalar = isinstance(node_ids, str | tuple) or not np.iterable(node_ids)
        queries = checks.validate_ids("node_ids", [node_ids] if is_scalar else list(node_ids))
        rows = pd.Index(ids, tupleize_cols=False).get_indexer(queries)
        if (rows < 0).any() or not len(rows):
            raise ValueError(
                f"`node_ids` must be among the graph's ids, such as {ids[:3].tolist()}. "
                f"Received: {queries[rows < 0][:3].tolist()}."
            )
    ranker, parts = _Ranker(model, graph, exclude_seen), []
    for chunk, logits in ranker.iterate_logits(rows):
        top = _find_top(logits, k)
        values = np.take_along_axis(logits, top, axis=1)
        indices, ranks = np.nonzero(values > -np.inf)
        parts.append((chunk[indices], ranks + 1, top[indices, ranks], values[indices, ranks]))
    sources, ranks, partners, logits = map(np.concatenate, zip(*parts, strict=True))
    columns = {"source": ids[sources], "rank": ranks, "target": ranker.target.ids[partners]}
    return pd.DataFrame(columns | {"score": ranker.decode_scores(logits[:, None])[:, 0]})


def evaluate_ranking(
    model: SchemaModel, graph: Any, k: int = 10, *, exclude_seen: bool = True
) -> dict[str, float]:
    """Rank all partners of each node with held-out links, as `GraphModel.recommend` does.

    Args:
        model: A pair-level model.
        graph: A validation or test graph from `split_links`. Its pairs labelled 1, or all if they
            have no labels, are the held-out links. With times, only earlier edges are used.
        k: The length of each node's list.
        exclude_seen: Whether a node's present partners are omitted, also among its held-out ones.

    Returns:
        `"recall"` and `"ndcg"` at `k`, and `"mrr"`, the reciprocal rank of the best held-out
        partner among all. Each is a mean over the nodes, and ties rank as their worst case.

    Example:
        >>> ring = ks.Graph(np.eye(9), np.arange(9), np.roll(np.arange(9), 1)).to_undirected()
        >>> model = ks.GNN(1, level="pair", units=4, depth=1)
        >>> ks.evaluate_ranking(model, ring.with_pairs([[0, 4]]), k=6)["recall"]
        1.0
    """
    graph, k = _select_graph(model, graph), checks.validate_count("k", k)
    pairs, labels = graph.pairs, graph.pair_labels
    if pairs is not None and labels is not None:
        labels = get_arrays(labels)[0].reshape(len(pairs), -1)
        if labels.shape[1] > 1 or not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
            raise ValueError("The pairs of `graph` must have the labels 0 and 1, or none.")
        pairs = pairs[labels[:, 0] == 1]
    if pairs is None or not len(pairs):
        raise ValueError("`graph` must have held-out links as pairs, as from `split_links`.")
    if graph.pair_times is not None and graph.edge_times is not None:
        is_earlier = graph.edge_times < graph.pair_times.min()
        graph = graph._with_fields(graph._gather_edge_fields(is_earlier))
    if graph.sets is None and not len(graph._find_one_way_edges()):
        pairs = np.concatenate([pairs, pairs[:, ::-1]])  # a link is held out for both its nodes
    with model._enter_loop():
        ranker, scores = _Ranker(model, graph, exclude_seen), []
        ends = (pairs - [ranker.source.rows.start, ranker.target.rows.start]).T
        shape = len(ranker.source.ids), len(ranker.target.ids)
        relevant = sparse.csr_array((np.ones(len(pairs), bool), tuple(ends)), shape)
        for chunk, logits in ranker.iterate_logits(np.unique(ends[0])):
            is_relevant = relevant[chunk].toarray() & (logits > -np.inf)
            scores.append(_score_rankings(logits, is_relevant, k))
    if not len(rows := np.concatenate(scores)):
        raise ValueError("All held-out links of `graph` are its edges. Pass `exclude_seen=False`.")
    return dict(zip(("recall", "ndcg", "mrr"), rows.mean(axis=0).tolist(), strict=True))


def _score_rankings(logits: Array, is_relevant: Array, k: int) -> Array:
    """Return recall, NDCG and the reciprocal rank of each row that has a relevant column."""
    has_relevant = is_relevant.any(axis=1)
    logits, is_relevant = logits[has_relevant], is_relevant[has_relevant]
    best = np.where(is_relevant, logits, -np.inf).max(axis=1, keepdims=True)
    first_ranks = 1 + ((logits >= best) & ~is_relevant).sum(axis=1)
    top = _find_top(np.where(is_relevant, np.nextafter(logits, -np.inf), logits), k)
    hits, counts = np.take_along_axis(is_relevant, top, axis=1), is_relevant.sum(axis=1)
    gains = 1 / np.log2(np.arange(top.shape[1]) + 2)
    ideal = np.cumsum(gains)[np.minimum(counts, len(gains)) - 1]
    return np.column_stack([hits.sum(axis=1) / counts, hits @ gains / ideal, 1 / first_ranks])
