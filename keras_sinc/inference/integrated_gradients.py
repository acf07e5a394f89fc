"""Integrated gradients (Sundararajan et al., 2017) for node features and for edges."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from scipy import sparse

from keras_sinc.backend import backend
from keras_sinc.batch import codec, tiling
from keras_sinc.batch.padder import Padder
from keras_sinc.batch.types import EncodedBatch, Tensor
from keras_sinc.data import GraphLoader, NeighborLoader
from keras_sinc.graph import Graph, GraphDataset, checks, targets
from keras_sinc.graph.fields import Array, Level, join_key
from keras_sinc.graph.hetero import wrap_graph
from keras_sinc.inference.explanation import Explanation
from keras_sinc.ops.adjacency import gate_edges
from keras_sinc.training import keras_compat
from keras_sinc.training.schema_model import SchemaModel


class _Subject(NamedTuple):
    """The batch around one target, and by set, the indices of its real nodes and edges."""

    graph: Graph
    x: EncodedBatch
    row: int  # of the model's output
    target_nodes: Array
    node_indices: dict[str, Array]
    edge_indices: dict[str, Array]  # in the order of the batch's non-empty slots


def explain_target(
    model: SchemaModel,
    loader: GraphLoader | NeighborLoader,
    target: int,
    output: int | tuple[str, int] | str | None,
    baselines: dict[str, Array],
    steps: int,
) -> Explanation:
    """Return the scores for row `target` of `predict`. See `GraphModel.explain`."""
    name, column = output if isinstance(output, tuple) else (None, output)
    name, column = (column, None) if isinstance(column, str) else (name, column)
    classes = model._state.schema.names.get("class_names") or ()
    if isinstance(model.level, dict):
        name = checks.validate_choice("output", name or "", model.level)
    level = model.level[name or ""] if isinstance(model.level, dict) else model.level
    subject = _locate_target(loader, level, target, model._get_fields())
    compute_gradients = _get_gradient_function(model, name)
    is_dict = "" not in model._validator.infer_output_shapes(subject.x)
    masks = {key: edges.mask for key, edges in codec.decode(subject.x, np).edge_sets.items()}
    gates = {key: np.ones(len(mask), np.float32) for key, mask in masks.items()}
    features = {key: subject.x[join_key(key, "nodes")] for key in baselines}
    inputs: dict[str, Any] = {"x": subject.x, "nodes": features, "gates": gates}
    inputs |= {"row": np.int32(subject.row), "column": np.int32(0)}
    values = compute_gradients(inputs)[0]
    classes = classes[1:] if (len(classes), len(values)) == (2, 1) else classes
    classes = classes if len(classes) == len(values) and not is_dict else ()
    if name is not None and not is_dict:
        if name not in classes:
            raise ValueError(f"`output` must be a column, or one of {classes}. Received: {name!r}.")
        column = classes.index(name)
    column = int(values.argmax()) if column is None else checks.validate_count("output", column, 0)
    if column >= len(values):
        advice = " A single logit is that of the second class." * (len(values) == 1)
        raise ValueError(f"`output` must be below {len(values)}.{advice} Received: {column}.")
    inputs["column"] = np.int32(column)

    # Gauss-Legendre points are dense near 0, where a normalised message changes fastest.
    points, weights = np.polynomial.legendre.leggauss(checks.validate_count("steps", steps))
    differences = {key: (features[key] - baselines[key]).astype(np.float32) for key in features}
    totals = keras.tree.map_structure(np.zeros_like, [features, gates])
    for point, weight in zip(((points + 1) / 2).tolist(), (weights / 2).tolist(), strict=True):
        nodes = {key: features[key] - (1 - point) * differences[key] for key in features}
        scaled = {key: point * ones for key, ones in gates.items()}
        for i, changes in enumerate(({"nodes": nodes}, {"gates": scaled})):
            for key, gradient in compute_gradients(inputs | changes)[i + 1].items():
                totals[i][key] += weight * gradient

    graph, matrices, edges = subject.graph, {}, {}
    for key, rows in subject.node_indices.items():
        scores = sparse.coo_array((totals[0][key] * differences[key])[: len(rows)])
        count = graph.sets.node_sets[key].count if key else graph.num_nodes
        entries = scores.data, (rows[scores.row], scores.col)
        matrices[key] = sparse.csr_array(entries, (count, scores.shape[1]))
    for key, rows in subject.edge_indices.items():
        scores = np.bincount(rows, totals[1][key][masks[key]], graph.num_edges).astype(np.float32)
        edges[key] = scores[graph.edge_types == sorted(masks).index(key)] if key else scores
    results: tuple[Any, Any] = (edges, matrices) if graph.sets else (edges[""], matrices[""])
    value, class_name = float(values[column]), classes[column] if classes else None
    return Explanation(wrap_graph(graph), subject.target_nodes, column, value, *results, class_name)


def find_node_target(graphs: GraphDataset, node_id: Any) -> int:
    """Return the row of `predict` for the one target node with the id `node_id`."""
    graph, rows = graphs._get_graph(0), targets.get_target_rows(graphs, "node")
    ids = graph.node_ids if len(graphs) == 1 else None
    if graph.sets is not None and len(graphs) == 1:
        ids, rows = (
            graph.sets.node_sets[graph.sets.node_set].ids,
            np.asarray(graph.node_set_rows)[rows],
        )
    if ids is None:
        raise ValueError("`node_id` needs one graph with `node_ids`. Pass `target` instead.")
    try:
        return list(ids[rows].tolist()).index(node_id)
    except ValueError:
        kind = "another node" if node_id in ids.tolist() else "no node"
        raise ValueError(f"`node_id` must be a target's id, but {node_id!r} is {kind}.") from None


def _locate_target(
    loader: GraphLoader | NeighborLoader, level: Level, target: int, fields: tuple[str, ...]
) -> _Subject:
    graphs = loader.graphs
    rows = targets.get_target_rows(graphs, level)
    if checks.validate_count("target", target, 0) >= len(rows):
        raise ValueError(
            f"`target` must be a row of `predict`, below {len(rows)}. Received: {target}."
        )
    index = int(np.searchsorted(graphs.starts[level], rows[target], "right")) - 1
    graph, row = graphs._get_graph(index), int(rows[target] - graphs.starts[level][index])
    nodes = np.asarray(graph.pairs)[row] if level == "pair" else np.full(int(level == "node"), row)
    if isinstance(loader, GraphLoader):
        part, edges = graph, np.arange(graph.num_edges)
        x = GraphLoader(graph, 1, level={}, fields=fields)[0][0]
        node_indices = np.arange(graph.num_nodes)
    else:
        sample = loader.draw_target_sample(target)
        part, edges, node_indices = sample.graph, sample.edge_indices, sample.node_indices
        x = codec.drop_hops(sample.to_batch(Padder(None, fields), 0, 1)[0])
        row = 0 if level == "pair" else int(np.asarray(part.targets)[0])
    order = tiling.order_edges(part.receivers, part.senders)  # separating sets keeps this order
    if graph.sets is None:
        return _Subject(graph, x, row, nodes, {"": node_indices}, {"": edges[order]})
    categories, set_rows = np.asarray(part.node_categories), np.asarray(part.node_set_rows)
    if level == "node":
        row = int(np.count_nonzero(categories[:row] == categories[row]))
    types = np.asarray(part.edge_types)[order]
    return _Subject(
        graph,
        x,
        row,
        np.asarray(graph.node_set_rows)[nodes],
        {name: set_rows[categories == i] for i, name in enumerate(graph.sets.node_sets)},
        {name: edges[order[types == i]] for i, name in enumerate(graph.sets.edge_sets)},
    )


def _get_gradient_function(model: SchemaModel, name: str | None) -> Callable[[Any], Any]:
    """Return a function for one row of outputs, and one entry's gradients for nodes and gates."""

    def compute_gradients(inputs: dict[str, Any]) -> list[Any]:
        structure = [inputs["nodes"], inputs["gates"]]

        def compute_row(variables: list[Tensor]) -> Tensor:
            nodes, gates = keras.tree.pack_sequence_as(structure, variables)
            x = inputs["x"] | {join_key(key, "nodes"): rows for key, rows in nodes.items()}
            with gate_edges(gates):
                outputs = model(x, training=False)
            if isinstance(outputs, Mapping):
                outputs = outputs[checks.validate_choice("output", name or "", outputs)]
            return ops.cast(ops.ravel(ops.take(outputs, inputs["row"], axis=0)), "float32")

        variables = keras.tree.flatten(structure)
        values = compute_row(variables)
        upstream = ops.cast(ops.arange(values.shape[0]) == inputs["column"], "float32")
        gradients = backend.compute_vjp(compute_row, variables, upstream)
        return [values, *keras.tree.pack_sequence_as(structure, gradients)]

    compiled = keras_compat.compile_numpy_function(compute_gradients, model)
    function: Callable[[Any], Any] = model._state.activation_functions.setdefault(
        (explain_target, name), compiled
    )
    return function
