"""A SavedModel for graphs of any size, written on the TensorFlow backend."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from keras_sinc.batch import context
from keras_sinc.batch.types import GraphDict, Tensor
from keras_sinc.graph.fields import ROW_KINDS, get_dtype, join_key, split_key
from keras_sinc.graph.vocabulary import join_id
from keras_sinc.training.schema import Schema
from keras_sinc.training.schema_model import SchemaModel

_REQUIRED_INPUTS = ("nodes", "senders", "receivers")


def trace_serving_function(model: SchemaModel) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return a function from a dict of tensors to float32 outputs, and a spec per needed input."""
    import tensorflow as tf

    schema = model._get_schema()

    def call_model(graph: GraphDict) -> Any:
        # In an empty context, no derived set's row count depends on an otherwise unused input.
        with context.open_batch({}):
            outputs = model(dict(graph), training=False)
        return keras.tree.map_structure(
            lambda y: tf.cast(y, tf.float32) if y.dtype.is_floating else y, outputs
        )

    shapes = schema.shapes
    specs = {
        key: tf.TensorSpec((None, *shapes[key]), get_dtype(key), name)
        for key, name in zip(shapes, _make_tensor_names(list(shapes)), strict=True)
    }
    names = _find_used_inputs(call_model, specs) | set(filter(schema.is_required, specs))
    names |= {key for key in specs if split_key(key)[1] in _REQUIRED_INPUTS}
    sizes = {key for key in specs if split_key(key)[1] == "graph_sizes"}
    names |= sizes if names & sizes else set()  # validation needs those of all node sets
    return call_model, {key: spec for key, spec in specs.items() if key in names}


def write_saved_model(model: SchemaModel, directory: Path) -> list[str]:
    """Write the endpoints `serve` and `serving_default`, and return the names of their inputs."""
    import tensorflow as tf

    schema, (call_model, signature) = model._get_schema(), trace_serving_function(model)
    vocabulary: Any = schema.vocabulary
    embedded = {}  # by the key of its ids, a set with embeddings
    for name in schema.topology.node_sets if vocabulary else ():
        dtype = tf.int32 if isinstance(vocabulary.ids, int) else tf.string
        spec, key = signature.pop(join_key(name, "embedding_rows")), join_key(name, "node_ids")
        tensor_name = spec.name.removesuffix("embedding_rows") + "node_ids"
        signature[key] = tf.TensorSpec((None,), dtype, tensor_name)
        embedded[key] = name

    # JSON writes a matrix without rows as `[]`, of rank 1, so these take any rank.
    keys = [key for key, spec in signature.items() if spec.shape.rank == 2]
    widths = {k: signature[k].shape[1] for k in keys if k not in ("nodes", "graph_features")}
    signature |= {key: tf.TensorSpec(None, get_dtype(key), signature[key].name) for key in widths}

    def serve(graph: GraphDict) -> Any:
        graph = {**graph, **{name: _as_matrix(name, graph[name], widths[name]) for name in widths}}
        for key, name in embedded.items():
            ids = tf.strings.join([join_id(name, ""), graph.pop(key)]) if name else graph.pop(key)
            graph[join_key(name, "embedding_rows")] = _find_embedding_rows(ids, vocabulary.ids)
        with tf.control_dependencies(_make_assertions(graph, schema)):
            return call_model({name: tf.identity(value) for name, value in graph.items()})

    # It discovers the weights itself. Tracking the model would add a float-indexed signature.
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serve", tf.autograph.experimental.do_not_convert(serve), [signature])
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    archive.write_out(str(directory), options, verbose=False)
    (directory / "assets.extra").mkdir()
    (directory / "assets.extra" / "names.json").write_text(json.dumps(schema.names))
    return list(signature)


def _make_tensor_names(keys: list[str]) -> list[str]:
    """Return `keys` with "_" for the characters that TensorFlow rejects, and kept distinct."""
    names = [re.sub(r"^(?=[_\-])", "x", re.sub(r"[^A-Za-z0-9_.\-]", "_", key)) for key in keys]
    return [name if names.count(name) == 1 else f"{i}{name}" for i, name in enumerate(names)]


def _find_embedding_rows(ids: Tensor, known: list[str] | int) -> Tensor:
    """Return the rows that `NodeVocabulary` assigns, from constants instead of a lookup table."""
    import tensorflow as tf

    if isinstance(known, int):
        return tf.where((ids >= 0) & (ids < known), ids + 1, 0)
    with tf.init_scope():
        hashes = tf.strings.to_hash_bucket_fast(known, 2**63 - 1).numpy()
    order = hashes.argsort().astype("int32")
    indices = tf.searchsorted(hashes[order], tf.strings.to_hash_bucket_fast(ids, 2**63 - 1))
    rows = tf.gather(order, tf.minimum(indices, len(known) - 1))
    return tf.where(tf.gather(known, rows) == ids, rows + 1, 0)


def _as_matrix(name: str, values: Tensor, width: int) -> Tensor:
    """Return `values` with the shape `(rows, width)`, which it must have unless it is empty."""
    import tensorflow as tf

    is_matrix = tf.equal(tf.rank(values), 2) & tf.reduce_all(tf.equal(tf.shape(values)[-1:], width))
    message = f"`{name}` must have shape (rows, {width})."
    is_valid = tf.debugging.Assert(is_matrix | tf.equal(tf.size(values), 0), [message])
    with tf.control_dependencies([is_valid]):
        return tf.reshape(values, (-1, width))


def _find_used_inputs(function: Callable[..., Any], specs: dict[str, Any]) -> set[str]:
    """Return the names of the inputs that the outputs of `function` depend on."""
    import tensorflow as tf

    traced = tf.function(function, autograph=False).get_concrete_function(specs)
    visited, stack = set(), [output.op for output in traced.outputs]
    while stack:
        operation = stack.pop()
        if operation.name not in visited:
            visited.add(operation.name)
            stack += [tensor.op for tensor in operation.inputs]
    return {n for n, x in zip(sorted(specs), traced.inputs, strict=False) if x.op.name in visited}


def _make_assertions(graph: GraphDict, schema: Schema) -> list[Any]:
    """Return the checks of each request, since gathers and segment sums accept invalid indices."""
    import tensorflow as tf

    sets, basic_rules, rules, ends, graph_count = schema.topology, {}, {}, {}, 1
    counts = {name: tf.shape(graph[join_key(name, "nodes")])[0] for name in sets.node_sets}
    for name in sets.node_sets:
        if (key := join_key(name, "graph_sizes")) in graph:
            sizes = tf.cast(graph[key], tf.int64)
            ends[name], graph_count = tf.cumsum(sizes), tf.shape(sizes)[0]
            rules[f"`{key}` must be {'at least 0' if name else 'positive'}"] = sizes >= int(
                not name
            )
            is_complete = tf.equal(tf.reduce_sum(sizes), tf.cast(counts[name], tf.int64))
            rules[f"`{key}` must add up to the number of nodes"] = is_complete
    limits: dict[str, Any] = {}  # of the node indices
    for name, pair in sets.edge_sets.items():
        keys = [join_key(name, end) for end in ("senders", "receivers")]
        limits |= {key: counts[node_set] for key, node_set in zip(keys, pair, strict=True)}
        if name == sets.edge_set:
            limits["pairs"] = tf.stack([counts[node_set] for node_set in pair])
        if ends and keys[0] in graph:
            ids = [
                tf.searchsorted(ends[node_set], tf.cast(graph[key], tf.int64), "right")
                for key, node_set in zip(keys, pair, strict=True)
            ]
            size = tf.minimum(*map(tf.size, ids))
            rule = f"`{keys[0]}` and `{keys[1]}` must be batch-wide indices, and join nodes of one "
            rules[rule + "graph"] = tf.equal(ids[0][:size], ids[1][:size])
    for key, values in graph.items():
        name, field = split_key(key)
        kind = ROW_KINDS.get(field, "graph")
        first = {"node": "nodes", "edge": "senders", "pair": "pairs"}.get(kind, "")
        reference = graph.get(join_key(name, first))
        if reference is not None or kind == "graph":
            rule = f"`{key.replace('embedding_rows', 'node_ids')}` must have one row per {kind}"
            expected = graph_count if reference is None else tf.shape(reference)[0]
            basic_rules[rule] = tf.shape(values)[0] == expected
        if values.dtype.is_floating:
            basic_rules[f"`{key}` must be finite"] = tf.math.is_finite(values)
        elif (limit := (limits | schema.counts).get(key)) is not None:
            text = schema.counts.get(key, "the number of nodes")
            basic_rules[f"`{key}` must be at least 0 and below {text}"] = (values >= 0) & (
                values < limit
            )

    # One assertion, so that the error names the most basic violated rule.
    rules = basic_rules | rules
    is_valid = tf.stack([tf.reduce_all(condition) for condition in rules.values()])
    message = tf.gather([f"{rule}." for rule in rules], tf.argmin(tf.cast(is_valid, tf.int32)))
    return [tf.debugging.Assert(tf.reduce_all(is_valid), [message])]
