"""Every convolution against its dense equation, on every kind of edge set."""

import functools
import json
import re

import keras
import numpy as np
import pytest

import keras_sinc as ks
from keras_sinc.batch import buckets, codec, context
from keras_sinc.batch.padder import Padder
from keras_sinc.graph import as_dataset
from keras_sinc.layers.base import Conv
from keras_sinc.ops import grouped_matmul
from keras_sinc.ops.engines import eager
from tests import helpers
from tests.layers.cases import (
    CASES,
    GRAPH,
    UNITS,
    add_edge_fields,
    build_case,
    get_dense_arguments,
    get_named_weights,
)
from tests.layers.custom_layer import Gated

# One capacity for all batches of a case, so that it compiles once.
CAPACITY = {"node": 72, "graph": 5, "tile": 96, "reverse_tile": 96}
REPRESENTATIVE_CASES = ("sinc+edges+weights+types", "sinc-max-sym", "gatv2+edges", "egc-m")
BIPARTITE_CASES = [case for case in CASES if CASES[case][0].supports_bipartite]


def parametrize_cases(cases, quick_cases=REPRESENTATIVE_CASES):
    """Mark all but `quick_cases` as slow on XLA, which compiles each case."""
    if helpers.BACKEND == "tensorflow":  # it runs JAX's engine, and compiles four times slower
        cases = [case for i, case in enumerate(cases) if case in quick_cases or i % 4 == 0]
    marks = [] if helpers.BACKEND == "torch" else [pytest.mark.slow]
    cases = [c if c in quick_cases else pytest.param(c, marks=marks) for c in cases]
    return pytest.mark.parametrize("case", cases)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(buckets, "BLOCK_ROWS", 8)  # the hub's rows then span blocks
    monkeypatch.setattr(eager, "CPU_CHUNK_SIZE", 240)


def pad_graphs(case, graphs):
    graphs = as_dataset([add_edge_fields(case, graph) for graph in graphs])
    return Padder(None, tile_width=4, capacity=CAPACITY)(graphs)[0]


def restrict_edge_set(batch, sender_count, receiver_count):
    """Return `batch` with its edges as a bipartite set between the first rows of its nodes."""
    edges = batch.edge_set
    edges = edges._replace(
        by_receiver=edges.by_receiver._replace(owner_count=receiver_count),
        by_sender=edges.by_sender._replace(owner_count=sender_count),
        in_degrees=edges.in_degrees[:receiver_count],
        out_degrees=edges.out_degrees[:sender_count],
    )
    return batch._replace(edge_sets={"": edges})


@functools.cache
def compile_layer(layer):
    """Return a function for the outputs and for the gradients of the weights and the inputs."""

    def compute_outputs(weights, inputs, x):
        if len(inputs) == 2 and codec.is_padded(x):
            x = restrict_edge_set(codec.decode(x), *(rows.shape[0] for rows in inputs))
        with context.open_batch(x) as active:
            inputs = inputs[0] if len(inputs) == 1 else tuple(inputs)
            state = weights, layer.non_trainable_variables
            return layer.stateless_call(*state, inputs, active.fields)[0]

    def compute_outputs_and_gradients(weights, inputs, x, upstream):
        def compute_loss(weights, inputs):
            return compute_outputs(weights, inputs, x) * upstream

        gradients = keras.ops.grad(compute_loss, (0, 1))(weights, inputs)
        return compute_outputs(weights, inputs, x), *gradients

    compiled = helpers.compile_function(compute_outputs_and_gradients)

    def run_layer(x, inputs=None, upstream=None):
        inputs = [x["nodes"]] if inputs is None else inputs
        upstream = np.zeros((0, UNITS)) if upstream is None else upstream
        upstream = np.pad(upstream, [(0, len(inputs[-1]) - len(upstream)), (0, 0)]).astype("f4")
        weights = [weight.numpy() for weight in layer.trainable_weights]
        return helpers.to_numpy(compiled(*helpers.to_tensors((weights, inputs, x, upstream))))

    return run_layer


def evaluate_equation(case, graph):
    layer, equation = build_case(case)
    x = [graph.nodes.astype(float)] * 2
    return equation(get_named_weights(layer), x, **get_dense_arguments(case, graph))


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance * max(np.abs(expected).max(), 1))


def differentiate_numerically(function, value):
    gradient = np.zeros_like(value)
    for index in np.ndindex(value.shape):
        step = np.zeros_like(value)
        step[index] = 1e-6
        gradient[index] = (function(value + step) - function(value - step)) / 2e-6
    return gradient


def assert_matches_equation(layer, equation, x, inputs, row_counts):
    """Compare the outputs and all gradients. Only the first `row_counts` rows are real."""
    upstream = np.random.default_rng(2).normal(size=(row_counts[-1], UNITS))
    outputs, weight_gradients, input_gradients = compile_layer(layer)(x, inputs, upstream)
    arguments = get_named_weights(layer)
    arguments |= {i: inputs[i][:count].astype(float) for i, count in enumerate(row_counts)}

    def evaluate(values):
        return equation(values, (values[0], values[len(inputs) - 1]))

    assert outputs.shape == (len(inputs[-1]), UNITS)
    assert_close(outputs[: row_counts[-1]], evaluate(arguments))
    for key, gradient in zip(arguments, [*weight_gradients, *input_gradients], strict=True):

        def compute_loss(value, key=key):
            return (evaluate(arguments | {key: value}) * upstream).sum()

        expected = differentiate_numerically(compute_loss, np.array(arguments[key]))
        if isinstance(key, int):
            expected = np.pad(expected, [(0, len(gradient) - len(expected)), (0, 0)])
            assert not gradient[row_counts[key] :].any()
        assert_close(gradient, expected, 1e-4)


@parametrize_cases([case for case in CASES if "types" in case])
@pytest.mark.parametrize("layout", ["tiles", "edge_list"])
def test_grouped_products_for_many_edge_types(case, layout, monkeypatch):
    monkeypatch.setattr(grouped_matmul, "is_faster", lambda *_: True)
    monkeypatch.setattr(grouped_matmul, "_GROUP_SIZE", 8)
    layer, equation = build_case.__wrapped__(case)
    x = helpers.make_unpadded_batch(add_edge_fields(case, GRAPH))
    x = pad_graphs(case, [GRAPH]) if layout == "tiles" else x
    equation = functools.partial(equation, **get_dense_arguments(case, GRAPH))
    assert_matches_equation(layer, equation, x, [x["nodes"]], [GRAPH.num_nodes])


def test_every_convolution_has_a_case():
    classes = {getattr(ks.layers, name) for name in ks.layers.__all__}
    convolutions = {cls for cls in classes if issubclass(cls, Conv)}
    tested = {case[0] for case in CASES.values()}
    assert convolutions - {ks.layers.NCMP, ks.layers.PairScore} == tested - {Gated}


@parametrize_cases(
    CASES, [c for c in CASES if not re.match("sinc-(mean|sym|max)-(sum|mean|max)", c)]
)
class TestTiles:
    def test_outputs_and_gradients(self, case):
        (layer, equation), x = build_case(case), pad_graphs(case, [GRAPH])
        equation = functools.partial(equation, **get_dense_arguments(case, GRAPH))
        assert_matches_equation(layer, equation, x, [x["nodes"]], [GRAPH.num_nodes])

    def test_permutation_equivariance(self, case):
        rng, graph = np.random.default_rng(3), add_edge_fields(case, GRAPH)
        order, edge_order = rng.permutation(graph.num_nodes), rng.permutation(graph.num_edges)
        fields = {k: np.argsort(order)[getattr(graph, k)] for k in ("senders", "receivers")}
        fields |= {k: getattr(graph, k) for k in ("edges", "edge_weights", "edge_types")}
        fields = {name: x[edge_order] for name, x in fields.items() if x is not None}
        x = pad_graphs("", [graph.replace(nodes=graph.nodes[order], **fields)])
        outputs = compile_layer(build_case(case)[0])(x)[0]
        assert_close(outputs[: graph.num_nodes], evaluate_equation(case, GRAPH)[order])

    def test_graphs_in_a_batch_are_independent(self, case):
        undirected = helpers.make_irregular_graph(1, size=9).to_undirected()
        single_node = ks.Graph([[9.0, -9, 9]], [], [])
        graphs = [undirected, GRAPH, single_node, helpers.make_irregular_graph(2)]
        expected = np.concatenate([evaluate_equation(case, graph) for graph in graphs])
        outputs = compile_layer(build_case(case)[0])(pad_graphs(case, graphs))[0]
        assert_close(outputs[: len(expected)], expected)
        assert np.isfinite(outputs).all()

    def test_edgeless_graph(self, case):
        graph = GRAPH.replace(senders=[], receivers=[])
        outputs = compile_layer(build_case(case)[0])(pad_graphs(case, [graph]))[0]
        assert_close(outputs[: graph.num_nodes], evaluate_equation(case, graph))


@parametrize_cases(CASES)
def test_edge_list_outputs_and_gradients(case):
    layer, equation = build_case(case)
    x = helpers.make_unpadded_batch(add_edge_fields(case, GRAPH))
    equation = functools.partial(equation, **get_dense_arguments(case, GRAPH))
    assert_matches_equation(layer, equation, x, [x["nodes"]], [GRAPH.num_nodes])


# XLA gets each layout and each direction once. The 16 pairs of SINC aggregators add nothing here.
@parametrize_cases([c for c in BIPARTITE_CASES if not c.startswith(("sinc-sum", "sinc-mean"))])
@pytest.mark.parametrize(
    ("layout", "sender_count", "receiver_count"),
    [("tiles", 7, 24), ("edge_list", 24, 7)]
    + [("tiles", 24, 7), ("edge_list", 7, 24)] * (helpers.BACKEND == "torch"),
)
def test_bipartite_outputs_and_gradients(case, layout, sender_count, receiver_count):
    is_kept = (GRAPH.senders < sender_count) & (GRAPH.receivers < receiver_count)
    graph = GRAPH.replace(senders=GRAPH.senders[is_kept], receivers=GRAPH.receivers[is_kept])
    shares_weights = CASES[case][0] is Gated or CASES[case][2].get("share_weights")
    width = 3 if shares_weights or layout == "edge_list" else 5
    layer, equation = build_case(case, width)
    dense_arguments = get_dense_arguments(case, graph, sender_count, receiver_count)
    receiver_x = np.random.default_rng(5).normal(size=(receiver_count, width)).astype("float32")
    if layout == "tiles":
        x = pad_graphs(case, [graph])
    else:
        x = helpers.make_unpadded_batch(add_edge_fields(case, graph))
    inputs = [graph.nodes[:sender_count], receiver_x]
    equation = functools.partial(equation, **dense_arguments)
    assert_matches_equation(layer, equation, x, inputs, [sender_count, receiver_count])


@pytest.mark.parametrize("case", CASES if helpers.BACKEND == "torch" else REPRESENTATIVE_CASES)
def test_edgeless_edge_list(case):
    graph = GRAPH.replace(senders=[], receivers=[])
    x = helpers.make_unpadded_batch(add_edge_fields(case, graph))
    assert_close(compile_layer(build_case(case)[0])(x)[0], evaluate_equation(case, graph))


@pytest.mark.any_backend
@pytest.mark.parametrize("case", CASES)
def test_config_round_trip(case):
    layer, _ = build_case(case)
    config = json.loads(json.dumps(keras.layers.serialize(layer)))
    clone = keras.layers.deserialize(config)
    assert type(clone) is type(layer)
    assert json.loads(json.dumps(clone.get_config())) == config["config"]
    clone.set_weights(layer.get_weights())
    x = helpers.make_unpadded_batch(add_edge_fields(case, GRAPH))
    assert_close(helpers.to_numpy(clone(x["nodes"], x)), evaluate_equation(case, GRAPH))
