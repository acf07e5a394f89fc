import re

import numpy as np
import pytest

import keras_sinc as ks


@pytest.mark.parametrize("level", ["node", "pair", "graph"])
def test_summary_has_every_output_shape(level, capsys):
    fields = {"edges": np.ones((1, 5)), "graph_features": [1, 2], "node_categories": [0, 1, 0]}
    graph = ks.Graph(np.eye(3), [0], [1], **fields).with_pairs([[0, 2]])
    model = ks.GNN(7, level=level, units=4, depth=1, input_dropout=0.1)
    model.embed(graph)
    model.summary(line_length=100)
    text = capsys.readouterr().out
    shapes = dict(re.findall(r"(\w+) \(\w+\) +. (\(.*?\))", text))
    assert len(shapes) == len(model.layers)
    assert (shapes["scaler"], shapes["block_0"]) == ("(nodes, 3)", "(nodes, 4)")
    assert (shapes["edge_scaler"], shapes["head"]) == ("(edges, 5)", f"({level}s, 7)")
