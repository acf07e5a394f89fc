"""The output shapes that `GNN.summary` prints."""

from typing import Any

from keras_sinc.layers import TimeEncoding
from keras_sinc.training.schema_model import SchemaModel


def annotate_output_shapes(gnn: SchemaModel) -> None:
    """Set `output_shape` on each layer of a built `GNN`, with the kind of row as its first axis."""
    shapes, rows = gnn._state.schema.shapes, f"{gnn.level}s"
    hidden = gnn.encoder.units
    outputs: dict[Any, tuple[Any, ...]] = dict.fromkeys(gnn._get_body(), ("nodes", hidden))
    outputs |= {gnn.graph_readout: ("graphs", hidden)}
    outputs |= {getattr(gnn, "graph_mixer", None): (rows.replace("pair", "node"), hidden)}
    outputs |= dict.fromkeys((gnn.head, gnn.label_scaler), (rows, gnn.head.units))
    inputs = {gnn.feature_scaler: "nodes", gnn.feature_dropout: "nodes"}
    inputs |= {gnn.edge_scaler: "edges", gnn.graph_scaler: "graph_features"}
    for layer, field in inputs.items():
        outputs[layer] = (field.replace("_feature", ""), *shapes.get(field, ()))
    outputs |= {gnn.auto_settings: (), gnn.history_encoder: ("pairs", hidden)}
    outputs[gnn.age_encoder] = ("edges", TimeEncoding.units)
    for layer in filter(None, outputs):
        layer.output_shape = outputs[layer]  # Keras' summary prefers this attribute
